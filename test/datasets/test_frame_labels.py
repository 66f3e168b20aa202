import json

import pytest
from support import make_noise_image

from underwater_detect import InputError
from underwater_detect.core.types import Frame
from underwater_detect.datasets.frame_labels import FrameLabels, read_frame_labels

FRAME_COUNT = 91


def infer_first_frame(numbers):
    labels = FrameLabels([], {f"frame_{number:04d}": [] for number in numbers})
    return labels.infer_first_frame(lambda: FRAME_COUNT)


def make_frame(index, file_name=None):
    name = file_name.split(".")[0] if file_name else f"{index:06d}"
    return Frame(make_noise_image(), stamp_ns=0, index=index, name=name, file_name=file_name)


@pytest.mark.parametrize(
    ("numbers", "expected"),
    [(range(91), 0), ([0, 1], 0), ([12, 40], 0), (range(1, 92), 1), ([31, 61, 91], 1)],
)
def test_infer_first_frame_unambiguous_numbers_gives_origin(numbers, expected):
    assert infer_first_frame(numbers) == expected


@pytest.mark.parametrize("numbers", [[1], [1, 2, 3], [11, 21, 31]])
def test_infer_first_frame_ambiguous_numbers_error_names_option(numbers):
    with pytest.raises(InputError, match="--first-frame"):
        infer_first_frame(numbers)


@pytest.mark.parametrize(
    ("name", "frame"),
    [("dive_1", make_frame(0, "DIVE_1.JPG")), ("frame_0012_jpg.rf.ab03", make_frame(12))],
)
def test_pop_boxes_name_variant_matches_frame(name, frame):
    assert FrameLabels([], {name: ["box"]}).pop_boxes(frame) == ["box"]


def test_pop_boxes_label_for_rotated_frame_raises(tmp_path):
    image = {"id": 0, "file_name": "0.jpg", "width": 48, "height": 64}
    (tmp_path / "a.json").write_text(json.dumps({"images": [image], "categories": []}))
    with pytest.raises(InputError, match="48×64"):
        read_frame_labels(tmp_path / "a.json", (64, 48)).pop_boxes(make_frame(0))


def test_read_frame_labels_cvat_tracks_labels_every_frame_of_task(tmp_path):
    box = '<box frame="{}" outside="{}" xtl="32" ytl="24" xbr="96" ybr="48"/>'
    (tmp_path / "a.xml").write_text(
        "<annotations><meta><task><start_frame>1</start_frame><stop_frame>5</stop_frame>"
        "<frame_filter>step=2</frame_filter></task>"
        "<original_size><width>128</width><height>96</height></original_size></meta>"
        f'<track label="fish">{box.format(3, 0)}{box.format(5, 1)}</track></annotations>'
    )
    labels = read_frame_labels(tmp_path / "a.xml", (64, 48))
    expected = [None, [], None, [("fish", (0.25, 0.25, 0.75, 0.5), False)], None, []]
    assert [labels.pop_boxes(make_frame(index)) for index in range(6)] == expected
    assert labels.first_frame == 0
