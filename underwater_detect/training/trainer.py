"""The training loop: budgeted, resumable, and the same for one process or many."""

import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import closing

import numpy as np
import torch
from torch import distributed

from underwater_detect.training.checkpoint import Checkpoint
from underwater_detect.training.data.batch_dataset import BatchDataset, BatchKey
from underwater_detect.training.data.loader import echo_batches, load_batches
from underwater_detect.training.training_state import TrainingBatch, TrainingState

SAVE_INTERVAL_S = 60
MAX_STEP_DURATION_S = 30  # a longer step implies a system suspend, which must not use the budget
HISTORY_ROW_COUNT = 200


class Trainer:
    def __init__(
        self,
        checkpoint: Checkpoint,
        state: TrainingState,
        dataset: BatchDataset,
        validate: Callable[[], dict[str, float]],
        save: Callable[[], None],
    ) -> None:
        self._checkpoint, self._state, self._dataset = checkpoint, state, dataset
        self._validate, self._save = validate, save
        self._rank = distributed.get_rank() if distributed.is_initialized() else 0

    def train(self, worker_count: int, should_stop: Callable[[], bool]) -> Iterator[None]:
        """Train until the budget is used or `should_stop()` is true. Yield after each step."""
        checkpoint, losses = self._checkpoint, []
        batches = self._generate_batches(worker_count)
        save_time = time.monotonic()
        while checkpoint.progress < 1:
            start_time, previous_progress = time.monotonic(), checkpoint.progress
            total_steps = checkpoint.estimate_total_steps(self._dataset.image_count)
            losses.append(self._state.train_step(next(batches), previous_progress, total_steps))
            self._advance_progress(min(time.monotonic() - start_time, MAX_STEP_DURATION_S))
            is_validating = self._crossed_interval(previous_progress, checkpoint.recipe.validations)
            if is_validating or self._crossed_interval(previous_progress, HISTORY_ROW_COUNT):
                self._append_history_row(losses, is_validating)
                losses = []
            is_stopping = bool(_all_reduce_max(float(should_stop())))
            is_last_step = is_stopping or checkpoint.progress >= 1
            is_save_due = time.monotonic() - save_time > SAVE_INTERVAL_S
            if self._rank == 0 and (is_validating or is_last_step or is_save_due):
                self._save()
                save_time = time.monotonic()
            yield
            if is_stopping:
                return

    def _generate_batches(self, worker_count: int) -> Iterator[TrainingBatch]:
        """Yield one batch per step, from a new loader for each phase.

        `progress` is equal in all processes, so they switch at the same step, however many batches
        each has prefetched or holds for echoing.
        """
        checkpoint, recipe = self._checkpoint, self._checkpoint.recipe
        for is_final_phase, end_progress in ((False, 1 - recipe.augment.finish), (True, 1)):
            keys = (
                BatchKey(self._rank, step, is_final_phase)
                for step in itertools.count(checkpoint.step, recipe.echo.batches)
            )
            loaded = load_batches(self._dataset, keys, worker_count, self._state.device)
            prepared = itertools.starmap(self._state.prepare_batch, loaded)
            batches = echo_batches(prepared, recipe.echo.batches)
            with closing(loaded):  # stops the workers
                while checkpoint.progress < end_progress:
                    yield next(batches)

    def _advance_progress(self, duration_s: float) -> None:
        checkpoint = self._checkpoint
        checkpoint.step += 1
        checkpoint.seconds += _all_reduce_max(duration_s)
        checkpoint.progress = checkpoint.compute_progress(self._dataset.image_count)

    def _crossed_interval(self, previous_progress: float, interval_count: int) -> bool:
        """Return whether the last step completed one of `interval_count` equal parts of the run."""
        progress = self._checkpoint.progress
        return int(progress * interval_count) > int(previous_progress * interval_count)

    def _append_history_row(self, losses: list[dict[str, float]], is_validating: bool) -> None:
        checkpoint = self._checkpoint
        row = {"step": float(checkpoint.step), "minutes": checkpoint.seconds / 60}
        for name in losses[0]:
            row[f"{name} loss"] = float(np.mean([loss[name] for loss in losses]))
        if is_validating and self._rank == 0:
            row |= self._validate()
        checkpoint.history.append(row)


def _all_reduce_max(value: float) -> float:
    """Return the maximum over all processes, so that they stop and decay the rate together."""
    if not distributed.is_initialized():
        return value
    tensor = torch.tensor([value])
    distributed.all_reduce(tensor, distributed.ReduceOp.MAX)
    return float(tensor.item())
