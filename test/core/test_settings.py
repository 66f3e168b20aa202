import pytest
from support import ROOT

from tools.settings_reference import PAGE_PATH, render_page
from underwater_detect import InputError, Settings
from underwater_detect.core.schema import parse_assignments
from underwater_detect.core.settings import load_settings


def test_load_settings_shipped_yaml_equals_defaults():
    assert load_settings(ROOT / "config/detector.yaml", {}) == Settings()


def test_settings_reference_committed_page_equals_rendered_page():
    assert PAGE_PATH.read_text() == render_page(), "run: python -m tools.settings_reference"


@pytest.mark.parametrize(
    "content",
    [
        b"mask.margin: 3",
        b"\xef\xbb\xbfmask:\r\n  margin: 3\r\n",
        "mask: {margin: '3'}".encode("utf-16"),
        b"/**: {ros__parameters: {mask.margin: 3, use_sim_time: true, autostart: false}}",
        b"/a/detector: {ros__parameters: {mask: {margin: 3}}}\ncamera: {ros__parameters: {a: 9}}",
    ],
)
def test_load_settings_file_variants_give_same_settings(tmp_path, content):
    (tmp_path / "p.yaml").write_bytes(content)
    assert load_settings(tmp_path / "p.yaml", {}) == Settings(mask={"margin": 3})


def test_load_settings_overrides_take_precedence_over_file(tmp_path):
    (tmp_path / "p.yaml").write_text("confidence: 0.6\ninterval: 2")
    overrides = parse_assignments(["confidence=0.1", "classes=[fish, diver]", "mask.invert=true"])
    settings = load_settings(tmp_path / "p.yaml", overrides)
    assert (settings.confidence, settings.interval, settings.classes) == (0.1, 2, ("fish", "diver"))
    assert settings.mask.invert


@pytest.mark.parametrize(
    "assignment",
    ["confidence=2", "confidence=nan", "mask.margn=1", "device=gpu", "enhance.wavelet=x", "mask"],
)
def test_load_settings_invalid_value_error_names_setting(assignment):
    with pytest.raises(InputError, match=assignment.partition("=")[0]):
        load_settings(None, parse_assignments([assignment]))
