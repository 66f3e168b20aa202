import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from support import make_noise_image

from underwater_detect.enhance import Enhancement, enhance
from underwater_detect.enhance.lcahe_wt import compute_band_gains, equalize_luminance
from underwater_detect.enhance.wavelet import BandGains, correct_haar, correct_with_pywavelets


def make_tinted_image(bgr):
    return (np.array(bgr) + make_noise_image(64, 48) // 8).astype(np.uint8)


@given(
    arrays(np.uint8, array_shapes(min_dims=2, max_dims=2, max_side=21), fill=st.nothing()),
    st.floats(0.5, 2),
    st.floats(0, 1),
    st.floats(1, 2),
)
def test_correct_haar_any_gains_matches_pywavelets(plane, contrast, hl, overall):
    gains = BandGains("haar", contrast, hl, overall)
    difference = correct_haar(plane, gains).astype(int) - correct_with_pywavelets(plane, gains)
    assert abs(difference).max() <= 1


@pytest.mark.parametrize("shape", [(1, 1, 3), (3, 2), (33, 47, 3), (48, 64)])
@pytest.mark.parametrize("mode", ["auto", "deep", "shallow", "none"])
@pytest.mark.parametrize("wavelet", ["haar", "db2"])
def test_enhance_uniform_image_stays_uniform_with_same_shape(shape, mode, wavelet):
    enhanced = enhance(np.zeros(shape, np.uint8), Enhancement(mode=mode, wavelet=wavelet))
    assert (enhanced.shape, enhanced.dtype) == (shape, np.uint8)
    assert enhanced.min() == enhanced.max()


def test_enhance_shallow_amplifies_red_and_deep_attenuates_green_edges():
    image = make_tinted_image((120, 130, 60))
    deep, shallow = (
        enhance(image, Enhancement(mode=mode, clip_limit=0)) for mode in ("deep", "shallow")
    )
    assert shallow[..., 2].mean() == pytest.approx(1.2 * image[..., 2].mean(), abs=0.5)
    assert deep[..., 2].mean() == pytest.approx(image[..., 2].mean(), abs=0.5)
    stripes = np.full((8, 8, 3), 100, np.uint8)
    stripes[:, ::2] = 140
    attenuated = enhance(stripes, Enhancement(mode="deep", clip_limit=0))
    assert (attenuated[0, 0] - attenuated[0, 1]).tolist() == [40, 28, 40]


def test_band_gains_auto_mode_is_continuous():
    def compute_gains(red_level):
        _, green, red = compute_band_gains(
            list(cv2.split(make_tinted_image((150, 140, red_level)))), Enhancement()
        )
        return green.hl, red.overall

    gains = np.array([compute_gains(red_level) for red_level in range(220)])
    assert gains[0].tolist() == [0.7, 1] and gains[95].tolist() == [1, 1.2]
    assert abs(np.diff(gains, axis=0)).max() < 0.02


def test_equalize_luminance_bgr_matches_ycrcb_clahe():
    image = make_tinted_image((110, 120, 90))
    y, cr, cb = cv2.split(cv2.cvtColor(image, cv2.COLOR_BGR2YCrCb))
    expected = cv2.cvtColor(
        cv2.merge([cv2.createCLAHE(2, (8, 8)).apply(y), cr, cb]), cv2.COLOR_YCrCb2BGR
    )
    assert abs(equalize_luminance(image, 2).astype(int) - expected).mean() < 0.6
