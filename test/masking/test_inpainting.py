import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import make_noise_image, write_images

from underwater_detect.masking.inpainting import inpaint_masked_regions
from underwater_detect.simulation.textures import seabed


def compute_distance_to_mask(mask):
    return cv2.distanceTransform(255 - mask, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)


@given(st.integers(1, 200), st.integers(1, 200), st.integers(0, 999), st.integers(4, 40))
def test_inpaint_any_mask_hides_masked_pixels_and_keeps_distant_ones(width, height, seed, feather):
    image, mask = make_noise_image(width, height, seed), np.zeros((height, width), np.uint8)
    for x, y, radius in (
        np.random.default_rng(seed).integers(0, (width, height, 30), (3, 3)).tolist()
    ):
        cv2.circle(mask, (x, y), radius, 255, -1)
    inpainted = inpaint_masked_regions(image, mask, feather)
    is_distant = compute_distance_to_mask(mask) > feather + 1
    assert np.array_equal(inpainted[is_distant], image[is_distant])
    altered_image = image.copy()
    altered_image[mask > 0] ^= 255
    assert np.array_equal(inpaint_masked_regions(altered_image, mask, feather), inpainted)


def test_inpaint_masked_region_has_no_orb_corners(dive_views):
    image, mask = cv2.cvtColor(seabed(640, 2)[:360], cv2.COLOR_BGR2GRAY), dive_views[0].mask
    mask = cv2.dilate(mask, np.ones((17, 17)))

    distance = compute_distance_to_mask(mask)

    def count_corners_near_mask(image):
        corners = cv2.ORB.create(1500).detect(image)
        return sum(distance[int(corner.pt[1]), int(corner.pt[0])] <= 4 for corner in corners)

    assert count_corners_near_mask(cv2.bitwise_and(image, 255 - mask)) > 100
    assert count_corners_near_mask(inpaint_masked_regions(image, mask, 16)) == 0


def test_colmap_masked_region_has_no_keypoints(run_cli, dive_views, tmp_path):
    pycolmap = pytest.importorskip("pycolmap")
    input_directory = write_images(tmp_path / "in", [dive_views[0].image])
    run_cli("run", input_directory, "-o", tmp_path / "out", "--save", "colmap,masks")
    options = pycolmap.ImageReaderOptions(mask_path=tmp_path / "out/colmap/masks")
    pycolmap.extract_features(
        tmp_path / "db", input_directory, reader_options=options, device=pycolmap.Device.cpu
    )
    x, y = pycolmap.Database.open(tmp_path / "db").read_keypoints(1)[:, :2].astype(int).T
    mask = cv2.imread(str(tmp_path / "out/masks/0.png"), cv2.IMREAD_GRAYSCALE)
    assert mask.any() and len(x) > 100 and not mask[y, x].any()
