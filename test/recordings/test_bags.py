import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from rosbags import rosbag1, rosbag2
from support import FRAME_PERIOD_NS, make_noise_image, write_bag

from underwater_detect import InputError
from underwater_detect.core.types import Frame
from underwater_detect.messages.builder import MessageBuilder
from underwater_detect.messages.image_decoder import IMAGE
from underwater_detect.messages.typestores import get_ros1_typestore, get_ros2_typestore
from underwater_detect.recordings.bags.bag import Bag
from underwater_detect.recordings.factory import open_recording

IMAGES = [make_noise_image(320, 240, seed) for seed in range(12)]
TYPESTORE = get_ros2_typestore()
MESSAGE_BUILDER = MessageBuilder(
    TYPESTORE.types.__getitem__, lambda data: np.frombuffer(data, np.uint8)
)
BAG_FORMATS = [
    "mcap",
    "mcap storage",
    "mcap file",
    "mcap message",
    "sqlite3",
    "sqlite3 file",
    "ros1",
    "ros1 lz4",
    "ros1 bz2",
]


def write_test_bag(path, bag_format, start=0, stop=12):
    """Return the bag's path and its storage file."""
    storage, _, compression = bag_format.upper().partition(" ")
    if storage == "ROS1":
        path = path.with_suffix(".bag")
        writer, typestore = rosbag1.Writer(path), get_ros1_typestore()
        if compression:
            writer.set_compression(writer.CompressionFormat[compression])
    else:
        writer, typestore = (
            rosbag2.Writer(path, version=8, storage_plugin=rosbag2.StoragePlugin[storage]),
            TYPESTORE,
        )
        if compression:
            writer.set_compression(
                rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD
            )
    with writer:
        connection = writer.add_connection("/cam", IMAGE, typestore=typestore)
        for index in range(start, stop):
            image = MESSAGE_BUILDER.build_image(
                MESSAGE_BUILDER.build_header(index + 1, "c"), IMAGES[index]
            )
            image.header.seq = index  # only ROS 1 has it
            serialize = typestore.serialize_ros1 if storage == "ROS1" else typestore.serialize_cdr
            writer.write(connection, (index + 1) * FRAME_PERIOD_NS, serialize(image, IMAGE))
    return path, path if path.is_file() else next(f for f in path.iterdir() if f.suffix != ".yaml")


def verify_frames(path):
    """Assert the frames' stamps and pixels. Return the frame count and the damage description."""
    recording = open_recording(path)
    frames = [frame for frame in recording.read_frames() if isinstance(frame, Frame)]
    assert [frame.stamp_ns for frame in frames] == list(range(1, len(frames) + 1))
    assert all(np.array_equal(f.image, image) for f, image in zip(frames, IMAGES, strict=False))
    return len(frames), " ".join(recording.damage)


def read_file_contents(directory):
    return {file: file.read_bytes() for file in directory.rglob("*") if file.is_file()}


@pytest.mark.parametrize("bag_format", BAG_FORMATS)
def test_bag_directory_or_storage_file_reads_without_modification(tmp_path, bag_format):
    bag, file = write_test_bag(tmp_path / "dive", bag_format)
    before = read_file_contents(tmp_path)
    assert verify_frames(bag) == verify_frames(file) == (12, "")
    assert read_file_contents(tmp_path) == before


@pytest.mark.parametrize(
    "bag_format", [bag_format for bag_format in BAG_FORMATS if bag_format != "ros1 bz2"]
)
@pytest.mark.parametrize("kept_fraction", [0.3, 0.55, 0.9])
def test_bag_truncated_returns_complete_frames_and_reports_damage(
    tmp_path, bag_format, kept_fraction
):
    bag, file = write_test_bag(tmp_path / "dive", bag_format)
    file.write_bytes(file.read_bytes()[: int(kept_fraction * file.stat().st_size)])
    (tmp_path / "dive/metadata.yaml").unlink(missing_ok=True)
    frame_count, damage = verify_frames(bag)
    assert "truncated" in damage
    if kept_fraction == 0.3 and "sqlite3" in bag_format:
        return  # SQLite had moved the start of each of these rows to a page after the truncation
    max_lost_count = 1 if " " in bag_format else 0  # a partial compressed block cannot be decoded
    assert frame_count >= int(12 * kept_fraction) - max_lost_count


def test_bag_without_metadata_or_definitions_reads_all_frames(tmp_path):
    bag, file = write_test_bag(tmp_path / "dive", "sqlite3")
    with closing(sqlite3.connect(file)) as database:
        database.execute("DROP TABLE message_definitions")
    (bag / "metadata.yaml").unlink()
    frame_count, damage = verify_frames(bag)
    assert frame_count == 12 and "metadata.yaml" in damage


def test_bag_split_reads_files_in_numerical_order(tmp_path):
    (tmp_path / "dive").mkdir()
    for index in range(12):
        shutil.move(
            write_test_bag(tmp_path / f"{index}", "mcap", index, index + 1)[1],
            tmp_path / f"dive/dive_{index}.mcap",
        )
    assert verify_frames(tmp_path / "dive")[0] == 12


def test_open_recording_several_topics_requires_selection(tmp_path):
    bag = write_bag(tmp_path / "dive", IMAGES[:2], ["/left", "/right"])
    for topic in (None, "/middle"):
        with pytest.raises(
            InputError, match=r"(?s)--topic.*/left \(sensor_msgs/msg/Image\).*/right"
        ):
            open_recording(bag, topic)
    assert len(list(open_recording(bag, "right").read_frames())) == 2


@pytest.mark.parametrize("name", ["a.mcap", "a.db3", "a.bag", "a.mp4", "a.txt"])
@pytest.mark.parametrize("content", [b"", b"not a recording\n" * 99])
def test_open_recording_invalid_content_raises_input_error(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=name):
        open_recording(tmp_path / name)


def test_bag_public_samples_match_reference_reader(data_directory):
    for name in ("rosbag2_mcap_talker", "rosbag2_sqlite3_talker"):
        with pytest.raises(InputError, match="/topic"):
            open_recording(data_directory / "bags" / name)
    for file in (data_directory / "bags").glob("*.bag"):
        with rosbag1.Reader(file) as reference:
            counts = {name: topic.msgcount for name, topic in reference.topics.items()}
        topics = [name for name, topic in Bag(file).topics.items() if topic.type.endswith("Image")]
        assert topics
        for topic in topics:
            frames = list(open_recording(file, topic).read_frames())
            assert len(frames) == counts[topic] and all(frame.image.max() > 30 for frame in frames)
