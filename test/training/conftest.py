import pytest
from support import TINY_RECIPE_OVERRIDES, make_set_arguments, write_voc


@pytest.fixture(scope="session")
def voc_directory(tmp_path_factory):
    """24 generated images with VOC labels, of which 19 are for training. Read-only."""
    return write_voc(tmp_path_factory.mktemp("voc"))


@pytest.fixture
def make_train_arguments(voc_directory):
    """Return a function that builds a `train` command for a small run on `voc_directory`."""

    def make_arguments(run_directory, budget, overrides=None):
        values = TINY_RECIPE_OVERRIDES | {"budget.amount": budget, "keep_classes": "false"}
        options = make_set_arguments(values | (overrides or {}))
        return ["train", voc_directory, "-o", run_directory, "--threads", "1", *options]

    return make_arguments
