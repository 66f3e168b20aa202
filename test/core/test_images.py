import io
import warnings

import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest

from underwater_detect.core.concurrency import map_threaded
from underwater_detect.core.images import decode_image, read_image_size, write_png


def test_read_image_size_in_threads_keeps_warning_filters(tmp_path):
    write_png(tmp_path / "a.png", np.zeros((8, 8, 3), np.uint8))
    expected_filters = list(warnings.filters)
    assert set(map_threaded(read_image_size, [tmp_path / "a.png"] * 500)) == {(8, 8)}
    assert warnings.filters == expected_filters


@pytest.mark.parametrize("orientation", range(1, 9))
def test_decode_image_webp_orientation_equals_pillow(orientation):
    pixels = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
    exif, stream = PIL.Image.Exif(), io.BytesIO()
    exif[PIL.ExifTags.Base.Orientation] = orientation
    PIL.Image.fromarray(pixels).save(stream, "WEBP", lossless=True, exif=exif)
    expected = np.array(PIL.ImageOps.exif_transpose(PIL.Image.open(stream)))
    assert np.array_equal(decode_image(stream.getvalue())[..., ::-1], expected)
