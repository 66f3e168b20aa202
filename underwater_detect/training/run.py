"""A training run in a directory: starting or resuming it, and the files that it writes."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import torch
from filelock import FileLock, Timeout
from torch import distributed

from underwater_detect.core.errors import InputError
from underwater_detect.core.output_directory.manifest import OutputWriter
from underwater_detect.datasets.source import Source, load_source
from underwater_detect.evaluation.plots import plot_training
from underwater_detect.inference.backends.torch_backend import TorchBackend
from underwater_detect.inference.detector import Detector
from underwater_detect.networks.base import Network
from underwater_detect.networks.factory import build_network
from underwater_detect.training.checkpoint import FILE_NAME, Checkpoint
from underwater_detect.training.data.batch_dataset import BatchDataset
from underwater_detect.training.data.class_selection import resolve_classes
from underwater_detect.training.data.loader import WORKERS_SHARE_CACHE
from underwater_detect.training.devices import is_main_process
from underwater_detect.training.initial_weights import (
    build_initial_network,
    load_retained_model,
    load_trained_network,
    match_class_ids,
    prune_initial_network,
)
from underwater_detect.training.losses.distillation import Teacher
from underwater_detect.training.losses.feature_matching import FeatureTeacher
from underwater_detect.training.losses.retention import RetentionTeacher
from underwater_detect.training.output_files import encode_csv, open_updated_files, update_file
from underwater_detect.training.recipe import Recipe
from underwater_detect.training.resume import compute_data_digest, update_checkpoint
from underwater_detect.training.trainer import Trainer
from underwater_detect.training.training_state import TrainingState
from underwater_detect.training.validation import validate_detector

log = logging.getLogger(__name__)

HISTORY_FILE, CURVES_FILE = "history.csv", "curves.png"


class TrainingRun:
    """A new or resumed run. `open_run` creates it."""

    def __init__(
        self, directory: Path, recipe: Recipe, sources: Sequence[Source], device: torch.device
    ) -> None:
        self._directory, self._device, self.sources = directory, device, sources
        self._writer: OutputWriter | None = None
        stored = _load_shared_checkpoint(directory)
        if stored and stored.split_version == 1:  # format 1 had neither hashed splits nor retention
            self.sources = [load_source(source.spec, split_version=1) for source in sources]
            recipe = recipe.model_copy(update={"keep_classes": False})
        weights, metadata = (
            (stored.retained_weights, stored.retained_metadata)
            if stored and stored.retained_metadata
            else load_retained_model(recipe)
        )
        recipe = resolve_classes(recipe, self.sources, metadata)
        torch.manual_seed(recipe.seed)
        if stored:
            if not recipe.network.hidden_channels:
                recipe = _replace_hidden_channels(recipe, stored.recipe.network.hidden_channels)
            update_checkpoint(stored, directory, recipe, self.sources)
            self.checkpoint = stored
            self._network = build_network(recipe.network, len(recipe.classes))
            log.info("Resuming at step %d.", stored.step)
        else:
            self.checkpoint, self._network = _start_run(recipe, self.sources)
        self.checkpoint.retained_weights, self.checkpoint.retained_metadata = weights, metadata

    def attach_writer(self, writer: OutputWriter) -> None:
        """Write HISTORY_FILE and CURVES_FILE through `writer`, starting with a resumed history."""
        self._writer = writer
        if self.checkpoint.history:
            self._write_history()

    def train(self, worker_count: int, should_stop: Callable[[], bool]) -> Iterator[None]:
        """Use the rest of the budget, and yield after each step."""
        checkpoint, recipe = self.checkpoint, self.checkpoint.recipe
        if checkpoint.progress >= 1:
            if recipe.validations and not checkpoint.best_scores and is_main_process():
                self._network.load_state_dict(checkpoint.get_export_weights())
                self._validate_network(self._network)
                self._save_files()
            return
        teacher = self._load_teacher()
        cache_count = 1 if WORKERS_SHARE_CACHE else worker_count + 1
        replay = teacher.load_replay(len(recipe.classes)) if teacher else None
        dataset = BatchDataset(self.sources, recipe, cache_count, replay)
        state = TrainingState(self._network, recipe, self._device, teacher)
        if checkpoint.learner:
            state.load_state_dict(checkpoint.learner)

        def save_state() -> None:
            checkpoint.learner = state.state_dict()
            self._save_files()

        trainer = Trainer(
            checkpoint,
            state,
            dataset,
            validate=lambda: self._validate_network(state.get_export_network()),
            save=save_state,
        )
        yield from trainer.train(worker_count, should_stop)

    def _load_teacher(self) -> Teacher | None:
        """Return `teacher`, or `start` if the run prunes it or leaves a kept class unlabelled."""
        checkpoint, recipe = self.checkpoint, self.checkpoint.recipe
        if recipe.teacher:
            network, metadata = load_trained_network(recipe.teacher)
            if not (class_ids := match_class_ids(recipe, metadata)):
                raise InputError(
                    f"teacher={recipe.teacher} has the classes {metadata.classes}, and none of "
                    f"{recipe.classes}. Choose another teacher, or match the names with --rename."
                )
            credits = [*checkpoint.inherited_credits, *metadata.credits]
            checkpoint.inherited_credits = list(dict.fromkeys(credits))
            return Teacher(network, class_ids, self._device, recipe.compile)
        if retained := checkpoint.retained_metadata:
            class_ids = match_class_ids(recipe, retained)
            labelled_ids = {
                class_id
                for source in self.sources
                for class_id in source.get_class_ids(recipe.classes).values()
            }
            has_unlabelled_class = bool(class_ids.keys() - labelled_ids)
            if has_unlabelled_class or (class_ids and retained.network != recipe.network):
                assert retained.network
                network = build_network(retained.network, len(retained.classes))
                network.load_state_dict(checkpoint.retained_weights)
                teacher_class = RetentionTeacher if has_unlabelled_class else FeatureTeacher
                return teacher_class(network, class_ids, self._device, recipe.compile)
        return None

    def _validate_network(self, network: Network) -> dict[str, float]:
        """Score `network`, and keep its weights if they are the best so far."""
        checkpoint = self.checkpoint
        detector = Detector(checkpoint.build_metadata(), TorchBackend(network, str(self._device)))
        scores = validate_detector(detector, self.sources)
        if scores and scores["score"] >= checkpoint.best_scores.get("score", 0):
            checkpoint.best_scores = scores
            checkpoint.best_weights = {n: value.cpu() for n, value in network.state_dict().items()}
        return scores

    def _save_files(self) -> None:
        self.checkpoint.save(self._directory)
        self._write_history()

    def _write_history(self) -> None:
        assert self._writer
        update_file(self._writer, HISTORY_FILE, encode_csv(self.checkpoint.history))
        update_file(self._writer, CURVES_FILE, plot_training(self.checkpoint.history))


@contextmanager
def open_run(
    directory: Path, recipe: Recipe, sources: Sequence[Source], device: torch.device
) -> Iterator[TrainingRun]:
    """Lock `directory`, and start a run in it or resume the one that it holds."""
    with ExitStack() as stack:
        if is_main_process():
            directory.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(FileLock(directory / ".lock", timeout=0))
            except Timeout as error:
                raise InputError(
                    f"Another process is training in {directory}. Stop it first."
                ) from error
        run = TrainingRun(directory, recipe, sources, device)
        if is_main_process():
            is_resumed = run.checkpoint.step > 0
            files = open_updated_files(directory, "train", (HISTORY_FILE, CURVES_FILE), is_resumed)
            run.attach_writer(stack.enter_context(files))
        yield run


def _load_shared_checkpoint(directory: Path) -> Checkpoint | None:
    """Only the main process reads it: the other machines need not share `directory`."""
    is_stored = is_main_process() and (directory / FILE_NAME).exists()
    shared = [Checkpoint.load(directory) if is_stored else None]
    if distributed.is_initialized():
        distributed.broadcast_object_list(shared, device=torch.device("cpu"))
    return shared[0]


def _start_run(recipe: Recipe, sources: Sequence[Source]) -> tuple[Checkpoint, Network]:
    start = build_initial_network(recipe)
    parameter_count = sum(parameter.numel() for parameter in start.network.parameters())
    counts = f"{start.transferred_count:,} of {parameter_count:,} parameters"
    if recipe.blend and start.transferred_count < parameter_count:
        raise InputError(
            f"blend needs a start with this network and every class, but {recipe.start} gives "
            f"only {counts}. Set blend=0."
        )
    percentage = 100 * start.transferred_count / parameter_count
    log.info("Starting from %s: transferred %s (%.0f%%).", recipe.start, counts, percentage)
    if not recipe.network.hidden_channels:
        recipe = _replace_hidden_channels(recipe, start.architecture.hidden_channels)
    elif recipe.network != start.architecture:
        prune_initial_network(start, recipe, sources)
    checkpoint = Checkpoint(
        recipe=recipe,
        sources=[source.spec for source in sources],
        data_digest=compute_data_digest(sources),
        inherited_credits=start.credits,
        inherited_effort=start.history,
    )
    return checkpoint, start.network


def _replace_hidden_channels(recipe: Recipe, counts: tuple[int, ...]) -> Recipe:
    return recipe.model_copy(update={"network": recipe.network.with_hidden_channels(counts)})
