"""Loading batches in worker processes, and echoing them (Choi et al., arXiv 1907.05550)."""

import os
import signal
import sys
import warnings
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from typing import TypeVar

import cv2
import torch
from torch.utils.data import DataLoader

from underwater_detect.training.data.batch_dataset import BatchDataset, BatchKey
from underwater_detect.training.losses.detection_loss import Targets

T = TypeVar("T")

# Forked workers share the decoded images. Any other start method gives each worker a copy.
WORKERS_SHARE_CACHE = sys.platform == "linux"
ECHO_DELAY = 12  # new batches between two uses of a batch


def load_batches(
    dataset: BatchDataset, keys: Iterable[BatchKey], worker_count: int, device: torch.device
) -> Generator[tuple[torch.Tensor, Targets], None, None]:
    """Yield the images and targets of each key, on `device`."""
    loader = DataLoader(
        dataset,
        batch_size=None,
        sampler=keys,
        num_workers=worker_count,
        worker_init_fn=_initialize_worker,
        pin_memory=device.type == "cuda",
        multiprocessing_context="fork" if worker_count and WORKERS_SHARE_CACHE else None,
    )
    with warnings.catch_warnings():  # the workers use none of this process's thread pools
        warnings.filterwarnings("ignore", ".*use of fork", DeprecationWarning)
        host_batches = iter(loader)
    for images, targets in host_batches:
        yield (
            images.to(device, non_blocking=True),
            Targets(*(tensor.to(device, non_blocking=True) for tensor in targets)),
        )


def echo_batches(batches: Iterable[T], use_count: int) -> Iterator[T]:
    """Yield each batch `use_count` times, ECHO_DELAY new batches apart."""
    recent: deque[T] = deque(maxlen=(use_count - 1) * ECHO_DELAY + 1)
    for batch in batches:
        recent.appendleft(batch)
        yield from list(recent)[::ECHO_DELAY]


def _initialize_worker(_: int) -> None:
    """Avoid the signals that stop a run: the main process needs its workers until it has saved."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform != "win32":
        # torchrun and `timeout` send SIGTERM to the process group. It cannot be ignored, because
        # multiprocessing uses it to end the workers at exit.
        os.setpgrp()
    cv2.setNumThreads(0)
