"""The environment variable that names a Fast DDS profile, which Fast DDS 3 renamed."""

import os

FAST_DDS_2_VARIABLE = "FASTRTPS_DEFAULT_PROFILES_FILE"
FAST_DDS_3_VARIABLE = "FASTDDS_DEFAULT_PROFILES_FILE"
PROFILE_VARIABLES = (FAST_DDS_2_VARIABLE, FAST_DDS_3_VARIABLE)
FAST_DDS_2_DISTRIBUTIONS = ("humble", "iron", "jazzy")


def get_profile_variable() -> str:
    """Return the name for `ROS_DISTRO`.

    Jazzy ignores the new name. Kilted reads both but warns if the old one is set, so the old one
    is the default when `ROS_DISTRO` is unset.
    """
    distribution = os.environ.get("ROS_DISTRO") or "jazzy"
    return FAST_DDS_2_VARIABLE if distribution in FAST_DDS_2_DISTRIBUTIONS else FAST_DDS_3_VARIABLE
