import json
import shutil
from collections import Counter

import cv2
import numpy as np
import PIL.Image
import pytest
import yaml
from support import make_noise_image, write_voc

from underwater_detect import InputError
from underwater_detect.datasets.source import SourceSpec, load_source, load_source_specs

EXPECTED_XYXY = pytest.approx((0.25, 0.25, 0.75, 0.5), abs=0.01)
SEABED_CLASSES = ["holothurian", "echinus", "scallop", "starfish"]
VOC = (
    "<annotation>\n<object><name>urchin</name><bndbox><xmin>16</xmin><ymin>12</ymin>"
    "<xmax>48</xmax><ymax>{}</ymax></bndbox></object></annotation>"
)
COCO = {
    "images": [{"id": 0, "file_name": "C:\\data\\a.jpg"}],
    "categories": [{"id": 7, "name": "urchin"}],
    "annotations": [{"image_id": 0, "category_id": 7, "bbox": [16, 12, 32, 12]}],
}
YOLO_LINE = "1 0.5 0.375 0.5 0.25"
CVAT = '<annotations>\n<image name="a.jpg" width="64" height="48">{}</image></annotations>'
CVAT_BOX = '<box label="urchin" xtl="16" ytl="12" xbr="48" ybr="24"/>'
CVAT_SHAPES = {
    "box": CVAT_BOX,
    "rotated": '<box label="urchin" xtl="26" ytl="2" xbr="38" ybr="34" rotation="90"/>',
    "polygon": '<polygon label="urchin" points="16,12;48,12;30,24"/>',
    "ellipse": '<ellipse label="urchin" cx="32" cy="18" rx="16" ry="6"/>',
    "mask": '<mask label="urchin" rle="0, 384" left="16" top="12" width="32" height="12"/>',
}
YOLO_CONFIG = "train: images\nnames: [x, urchin]\n"
LAYOUTS = {
    "yolo": {
        "d.yaml": "train: images/train\nnames: {0: x, 1: urchin}",
        "images/train/a.jpg": 0,
        "labels/train/a.txt": YOLO_LINE,
    },
    "roboflow": {
        "data.yaml": "train: ../train/images\nnames: [x, urchin]",
        "train/images/a.jpg": 0,
        "train/labels/a.txt": f"\ufeff{YOLO_LINE}\r\n\r\n",
    },
    "polygon": {"classes.txt": "x\nurchin\n", "a.jpg": 0, "a.txt": "1 .25 .25 .75 .25 .5 .5"},
    "coco": {"annotations/instances_train.json": json.dumps(COCO), "images/train/a.jpg": 0},
    "voc": {"box/a.xml": VOC.format(24), "image/a.jpg": 0, "__MACOSX/._a.xml": "invalid"},
    "pose": {
        "d.yaml": f"{YOLO_CONFIG}kpt_shape: [2, 2]",
        "images/a.jpg": 0,
        "labels/a.txt": f"{YOLO_LINE} .3 .3 .4 .4",
    },
    "pose_without_shape": {
        "classes.txt": "x\nurchin",
        "a.jpg": 0,
        "a.txt": f"{YOLO_LINE} .3 .3 2 .4 .4 1",
    },
    "yolo_name_case": {"d.yaml": YOLO_CONFIG, "images/DIVE.JPG": 0, "labels/dive.TXT": YOLO_LINE},
    "yolo_directory_case": {
        "d.yaml": YOLO_CONFIG,
        "Images/X/a.jpg": 0,
        "LABELS/x/a.txt": YOLO_LINE,
    },
    "yolo_decomposed_name": {"Classes.TXT": "x\nurchin", "e\u0301.jpg": 0, "\u00e9.txt": YOLO_LINE},
    "coco_name_case": {"train.json": json.dumps(COCO), "A.JPG": 0},
    "voc_name_case": {"box/a.XML": VOC.format(24), "image/A.jpg": 0},
    **{
        f"cvat_{name}": {"annotations.xml": CVAT.format(shape), "images/a.jpg": 0}
        for name, shape in CVAT_SHAPES.items()
    },
}


def write_files(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            (root / name).write_text(content, "utf-8", newline="")
        else:
            cv2.imwrite(
                str(root / name), content if isinstance(content, np.ndarray) else make_noise_image()
            )
    return root


def load_dataset(path, **options):
    return load_source(SourceSpec(path=path, **options))


def count_boxes(source):
    return Counter(box.label for sample in source.samples for box in sample.boxes)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_load_source_each_format_gives_same_box(tmp_path, layout):
    source = load_dataset(write_files(tmp_path, LAYOUTS[layout]))
    (sample,) = source.get_split("train")
    assert [
        (source.get_class_ids(SEABED_CLASSES)[box.label], box.xyxy) for box in sample.boxes
    ] == [(1, EXPECTED_XYXY)]
    assert not source.skipped


@pytest.mark.parametrize(
    ("layout", "file", "content"),
    [
        ("yolo", "labels/train/b.txt", YOLO_LINE),
        ("yolo", "labels/valid/a.txt", YOLO_LINE),
        ("roboflow", "train/label/b.txt", YOLO_LINE),
        ("polygon", "a.jpg.txt", YOLO_LINE),
        ("voc", "box/b.xml", VOC.format(24)),
        ("cvat_box", "annotations.xml", CVAT.format('<points label="x" points="1,1"/>')),
    ],
)
def test_load_source_unused_label_is_reported(tmp_path, layout, file, content):
    files = LAYOUTS[layout] | {file: content, "labels/README.txt": "1 2 3", "list.txt": "a.jpg"}
    (message,) = load_dataset(write_files(tmp_path, files)).skipped
    assert file in message


def test_load_source_images_differ_only_in_case_label_goes_to_exact_name(tmp_path):
    source = load_dataset(write_files(tmp_path, LAYOUTS["polygon"] | {"A.jpg": 0}))
    assert {s.image_path.stem: len(s.boxes) for s in source.samples} == {"a": 1, "A": 0}


def test_load_source_suim_names_differ_in_case_pairs_masks_and_reports_rest(tmp_path):
    files = {"Images/A.jpg": 0, "MASKS/a.bmp": 0, "MASKS/b.bmp": 0}
    source = load_dataset(write_files(tmp_path, files))
    assert source.samples[0].color_mask_path.name == "a.bmp" and "b.bmp" in source.skipped[0]


def test_load_source_cvat_file_with_subset_gives_split(tmp_path):
    text = CVAT.format(CVAT_BOX).replace("<image ", '<image subset="Validation" ')
    files = {"annotations.xml": text, "images/Train/a.jpg": 0, "images/Validation/a.jpg": 0}
    (sample,) = load_dataset(write_files(tmp_path, files) / "annotations.xml").samples
    assert (sample.split, sample.image_path.parent.name) == ("val", "Validation")


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
@pytest.mark.parametrize(
    ("declared_wh", "expected_corners"),
    [((64, 48), [(0, 0), (0, 0)]), ((48, 64), [(0, -1), (-1, -1)])],
)
def test_load_source_exif_rotation_follows_declared_size(
    tmp_path, suffix, declared_wh, expected_corners
):
    pixels, images = np.zeros((48, 64), np.uint8), []
    pixels[:16, :16] = 255
    for orientation, (width, height) in ((6, declared_wh), (3, (64, 48))):  # 90° and 180°
        exif, name = PIL.Image.Exif(), f"{orientation}.{suffix}"
        exif[PIL.ExifTags.Base.Orientation] = orientation
        PIL.Image.fromarray(pixels).save(tmp_path / name, exif=exif)
        images.append({"id": orientation, "file_name": name, "width": width, "height": height})
    (tmp_path / "val.json").write_text(json.dumps({"images": images, "categories": []}))
    decoded = [sample.read_image() for sample in load_dataset(tmp_path).samples]
    assert decoded[0].shape[1::-1] == declared_wh
    assert all(i[corner].min() > 200 for i, corner in zip(decoded, expected_corners, strict=True))


def test_load_source_label_for_rotated_copy_is_reported(tmp_path):
    images = [{"id": 0, "file_name": "a.jpg", "width": 48, "height": 64}]
    with pytest.raises(InputError, match="is 64×48, but its label declares the transposed"):
        load_dataset(
            write_files(tmp_path, {"a.json": json.dumps(COCO | {"images": images}), "a.jpg": 0})
        )


def test_load_source_suim_mask_gives_box_and_dynamic_mask(tmp_path):
    mask = np.full((48, 64, 3), (255, 0, 255), np.uint8)
    mask[12:24, 16:48] = 3, 250, 252
    source = load_dataset(
        write_files(tmp_path, {"train_val/images/a.jpg": 0, "train_val/masks/a.bmp": mask})
    )
    assert [box[:2] for box in source.samples[0].boxes] == [("fish", EXPECTED_XYXY)]
    assert (
        source.load_dynamic_mask(source.samples[0], (64, 48), ["dynamic"], ["dynamic"]).sum()
        == 12 * 32
    )


@pytest.mark.parametrize(
    ("layout", "file", "content", "expected_message"),
    [
        ("yolo", "labels/train/a.txt", f"{YOLO_LINE}\n1 0,5 0,5 0,1 0,1", r"a\.txt, line 2"),
        ("yolo", "labels/train/a.txt", "2 .5 .5 .1 .1", r"a\.txt, line 1: class 2"),
        ("yolo", "labels/train/a.txt", "1 32 18 32 12", r"a\.txt, line 1.*outside"),
        ("voc", "box/a.xml", VOC.format("?"), r"a\.xml, line 2"),
        ("pose", "labels/a.txt", f"{YOLO_LINE} .3 .3", r"a\.txt, line 1.*kpt_shape"),
        ("pose", "d.yaml", f"{YOLO_CONFIG}kpt_shape: 2", r"d\.yaml: kpt_shape"),
        ("cvat_box", "annotations.xml", CVAT.format(CVAT_BOX.replace("16", "1,6")), "line 2: xtl"),
        ("cvat_box", "annotations.xml", CVAT.format(CVAT_BOX.replace("48", "480")), "2.*outside"),
        ("voc", "box/a.xml", VOC[:60], r"a\.xml, line 2"),
        ("coco", "annotations/instances_train.json", '{"images": [\n', r"train\.json.*line 2"),
        (
            "coco",
            "annotations/instances_train.json",
            json.dumps(COCO).replace("urchin", " "),
            "0.name",
        ),
        ("yolo", "d.yaml", "names: !!python/object/apply:os.getcwd []", r"d\.yaml"),
    ],
)
def test_load_source_malformed_label_error_names_file_and_line(
    tmp_path, layout, file, content, expected_message
):
    with pytest.raises(InputError, match=expected_message):
        load_dataset(write_files(tmp_path, LAYOUTS[layout] | {file: content}))


def test_load_source_download_entry_is_not_executed(tmp_path):
    text = (
        f"train: images/train\nval: missing\nnames: [x, y]\ndownload: open('{tmp_path}/ran', 'w')"
    )
    source = load_dataset(write_files(tmp_path, LAYOUTS["yolo"] | {"d.yaml": text}))
    assert "missing" in source.skipped[0] and not (tmp_path / "ran").exists()


def test_load_source_mix_file_applies_rename_and_absent(tmp_path):
    write_voc(tmp_path / "a", 2)
    (tmp_path / "mix.yaml").write_text(
        "sources: [{path: a, rename: {Buoy: shark, pipe: ''}, absent: [echinus]}]"
    )
    source = load_source(*load_source_specs([tmp_path / "mix.yaml"], {}))
    assert count_boxes(source) == {"shark": 2} and source.get_class_ids(["dynamic"]) == {"shark": 0}
    assert source.get_known_class_flags(["fish", "echinus", "scallop"]) == [True, True, False]


def test_load_source_published_voc_files_gives_all_boxes(data_directory, tmp_path):
    shutil.copytree(
        data_directory / "label-samples/voc", tmp_path / "v", copy_function=shutil.copyfile
    )
    files = sorted((tmp_path / "v").glob("*.xml"))
    for file in (file for file in files if not file.with_suffix(".jpg").exists()):
        cv2.imwrite(str(file.with_suffix(".jpg")), np.zeros((2160, 3840), np.uint8))
    source = load_dataset(tmp_path / "v")
    assert len(source.samples) == len(files)
    assert count_boxes(source).total() == 42  # of 43: one has no height
    assert source.get_class_ids(SEABED_CLASSES)[
        "urchin"
    ] == 1 and "waterweeds" not in source.get_class_ids(SEABED_CLASSES)


def test_load_source_published_yolo_and_coco_files_gives_all_boxes(data_directory, tmp_path):
    samples_directory = data_directory / "label-samples"
    for name in ("urpcB", "roboflow-aquarium-data"):
        text = (samples_directory / f"yolo/{name}.yaml").read_text()
        image_directory = "/".join(yaml.safe_load(text)["train"].strip("/").split("/")[-2:])
        label_directory = image_directory.replace("images", "labels")
        files = {"d.yaml": text, f"{image_directory}/a.jpg": 0, f"{image_directory}/b.jpg": 0}
        files |= {
            f"{label_directory}/a.txt": (samples_directory / "yolo/uodd-000050.txt").read_text(),
            f"{label_directory}/b.txt": "",
        }
        source, lines = (
            load_dataset(write_files(tmp_path / name, files)),
            files[f"{label_directory}/a.txt"].splitlines(),
        )
        names = yaml.safe_load(text)["names"]
        assert [[b.label for b in s.boxes] for s in source.samples] == [
            [names[int(x[0])] for x in lines],
            [],
        ]
    text = (samples_directory / "coco/uodd-instances_val.json").read_text()
    coco = json.loads(text)
    files = {f"val/{image['file_name']}": 0 for image in coco["images"]}
    source = load_dataset(
        write_files(tmp_path / "coco", files | {"annotations/instances_val.json": text})
    )
    assert count_boxes(source).total() == len(coco["annotations"])
    assert source.labels == ["0B", "1B", "2B"] and not source.get_class_ids(SEABED_CLASSES)
    renamed = load_dataset(tmp_path / "coco", rename={"1B": "urchin"})
    assert renamed.get_class_ids(SEABED_CLASSES) == {"urchin": 1}
