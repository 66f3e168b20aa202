from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import write_voc

from underwater_detect.datasets.sample import Sample
from underwater_detect.datasets.source import SourceSpec, load_source, load_source_specs
from underwater_detect.datasets.splits import assign_splits


def get_splits(stems, directory="data"):
    samples = [Sample(Path(directory, f"{stem}.jpg"), (), None) for stem in stems]
    return {sample.image_path.stem: sample.split for sample in assign_splits(samples, 2)}


def test_assign_splits_many_images_ratio_is_7_2_1():
    counts = Counter(get_splits(range(5000)).values())
    assert counts == pytest.approx({"train": 3500, "val": 1000, "test": 500}, abs=100)  # 3 sigma


@given(st.sets(st.integers(0, 999), min_size=15), st.sets(st.integers(0, 999)))
def test_assign_splits_data_set_grows_and_moves_no_image_changes_split(stems, added_stems):
    assert get_splits(stems).items() <= get_splits(stems | added_stems, "other/path").items()


@given(st.sets(st.integers(0, 999), min_size=1, max_size=3))
def test_assign_splits_tiny_data_set_has_training_image(stems):
    assert "train" in get_splits(stems).values()


@pytest.mark.parametrize(
    ("version", "expected"), [(1, [[4, 14, 16, 17], [6, 18]]), (2, [[2, 15], [5, 6]])]
)
def test_load_source_split_version_gives_pinned_held_out_images(tmp_path, version, expected):
    source = load_source(SourceSpec(path=write_voc(tmp_path, 20)), split_version=version)
    assert [
        [int(s.image_path.stem) for s in source.get_split(n)] for n in ("val", "test")
    ] == expected


def test_source_specs_same_directory_name_gives_unique_names(tmp_path):
    paths = [write_voc(tmp_path / name, 1) for name in ("a/x/data", "b/x/data", "c/data", "duo")]
    names = [load_source(spec).name for spec in load_source_specs([*paths, paths[-1]], {})]
    assert names == ["a/x/data", "b/x/data", "c/data", "duo", "duo-2"]
