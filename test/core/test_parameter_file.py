import pytest

from underwater_detect import InputError, Settings
from underwater_detect.core.parameter_file import validate_parameter_files
from underwater_detect.core.settings import load_settings

DEFAULTS = "/**: {ros__parameters: {confidence: 0.5, interval: 2}}\n"
CAMERA = "camera: {ros__parameters: {device: /dev/video0}}\n"


def format_section(node, parameters="interval: 3"):
    return f"{node}: {{ros__parameters: {{{parameters}}}}}\n"


def write_parameters(tmp_path, text):
    (tmp_path / "params.yaml").write_text(text)
    return tmp_path / "params.yaml"


@pytest.mark.parametrize(
    "text",
    [
        DEFAULTS + format_section("front"),
        DEFAULTS + CAMERA + format_section("/rov/front"),
        DEFAULTS + format_section("/rov/**", "interval: 4") + format_section("/rov/detector"),
        DEFAULTS + format_section("/left/detector") + format_section("/right/detector"),
        DEFAULTS + "rov: {front: {ros__parameters: {interval: 3}}}",
        format_section("/**", "confidence: 0.5") + format_section("/**"),
        "confidence: 0.5\ninterval: 3\ninterval: 3",
        "<<: {confidence: 0.5, interval: 2}\ninterval: 3",
    ],
)
def test_load_settings_unambiguous_sections_are_all_applied(tmp_path, text):
    settings = load_settings(write_parameters(tmp_path, text), {})
    assert settings == Settings(confidence=0.5, interval=3)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("interval: 2\nconfidence: 0.5\ninterval: 3", "'interval' is repeated.*lines 1 and 3"),
        ("mask: {margin: 2}\nmask: {margin: 3}", "'margin' is repeated"),
        ("mask: {margin: 2}\nmask.margin: 3", "'mask.margin' is repeated"),
        (format_section("detector") + format_section("/detector", "interval: 4"), "'interval'"),
        (format_section("detector") + format_section("rear", "interval: 4"), "/detector, /rear"),
        (format_section("/a/detector") + format_section("/b/detector", "stills: true"), "/b/det"),
        (DEFAULTS + format_section("front", "confidense: 0.1"), "confidense"),
        ("/**:\n  ros__parameters:\n    confidence:0.1", "space after each colon"),
        (format_section("/***", "confidence: 0.1") + format_section("detector"), "not a node"),
    ],
)
def test_load_settings_conflicting_file_error_names_key_or_node(tmp_path, text, expected_message):
    with pytest.raises(InputError, match=expected_message):
        load_settings(write_parameters(tmp_path, text), {})


def validate_for_front_node(tmp_path, text):
    argv = ["node", "--ros-args", "--params-file", str(write_parameters(tmp_path, text))]
    return validate_parameter_files(argv, "/rov/front", ["interval", "device", "classes"])


@pytest.mark.parametrize("node", ["detector", "front", "/rov/detector", "/*"])
def test_validate_parameter_files_section_that_ros_ignores_error_names_node(tmp_path, node):
    with pytest.raises(InputError, match="this node is /rov/front"):
        validate_for_front_node(tmp_path, DEFAULTS + format_section(node))


@pytest.mark.parametrize(
    "text",
    [
        DEFAULTS + CAMERA,
        format_section("/**/front") + format_section("/rov/rear"),
        format_section("/*/front"),
        format_section("/rov/front", "classes: !!python/tuple [fish]"),  # as launch_ros writes it
    ],
)
def test_validate_parameter_files_matching_sections_are_accepted(tmp_path, text):
    assert validate_for_front_node(tmp_path, text) is None
