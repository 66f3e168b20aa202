import os

import pytest

from underwater_detect.ros import entry


@pytest.mark.parametrize(
    ("environment", "expected_variables"),
    [
        ({}, ["FASTRTPS_DEFAULT_PROFILES_FILE"]),
        ({"ROS_DISTRO": "humble"}, ["FASTRTPS_DEFAULT_PROFILES_FILE"]),
        ({"ROS_DISTRO": "jazzy"}, ["FASTRTPS_DEFAULT_PROFILES_FILE"]),
        ({"ROS_DISTRO": "kilted"}, ["FASTDDS_DEFAULT_PROFILES_FILE"]),
        ({"ROS_DISTRO": "rolling"}, ["FASTDDS_DEFAULT_PROFILES_FILE"]),
        ({"ROS_DISTRO": "kilted", "FASTRTPS_DEFAULT_PROFILES_FILE": "own.xml"}, []),
    ],
)
def test_profile_per_distribution_sets_supported_variable(
    monkeypatch, environment, expected_variables
):
    monkeypatch.setattr(os, "environ", dict(environment))
    monkeypatch.setattr(entry, "MIN_SHARED_MEMORY_BYTES", 0)
    entry.use_shared_memory_profile()
    assert os.environ == environment | dict.fromkeys(
        expected_variables, str(entry.SHARED_MEMORY_PROFILE)
    )
