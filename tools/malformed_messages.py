"""Malformed sensor_msgs/Image messages, as a faulty camera driver might publish."""

from array import array

from underwater_detect.messages.image_decoder import ENCODINGS, PLANAR_ENCODINGS

ENCODING_VALUES = [*ENCODINGS, *PLANAR_ENCODINGS, "", "32FC1", "BGR8 ", "h264", "%s{}", "é" * 300]
BOUNDARY_VALUES = [0, 1, 2, 3, 7, 65535, 2**31 - 1, 2**32 - 1]


def generate_malformed_fields(rng):
    """Return an Image's fields with one to three randomized. A few results are still valid."""
    fields = {"width": 64, "height": 48, "step": 192, "encoding": "bgr8", "is_bigendian": 0}
    data_length = 192 * 48
    for field_name in rng.sample([*fields, "data"], rng.randint(1, 3)):
        if field_name == "data":
            data_length = rng.randrange(data_length)
        elif field_name == "encoding":
            fields[field_name] = rng.choice(ENCODING_VALUES)
        else:
            fields[field_name] = rng.choice(
                BOUNDARY_VALUES[:4] if field_name == "is_bigendian" else BOUNDARY_VALUES
            )
    return fields | {"data": array("B", rng.randbytes(data_length))}
