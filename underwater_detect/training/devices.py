"""The device and the process group that a run trains on."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import distributed

from underwater_detect.core.errors import InputError

log = logging.getLogger(__name__)


def is_main_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


@contextmanager
def open_training_device(name: str, thread_count: int | None = None) -> Iterator[torch.device]:
    """Yield the device for `name`. Under torchrun, also create and destroy the process group."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device_type, _, device_index = name.partition(":")
    if device_type not in ("cpu", "cuda") or not (device_index or "0").isdigit():
        raise InputError(f"Unknown device '{name}'. Use auto, cpu, cuda or cuda:N.")
    device = torch.device("cpu")
    if device_type == "cuda":
        device = torch.device("cuda", int(device_index or os.environ.get("LOCAL_RANK", "0")))
        if device.index >= torch.cuda.device_count():
            raise InputError(f"torch finds no device {device}. Use --device cpu.")
        torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = True
    is_distributed = int(os.environ.get("WORLD_SIZE", 1)) > 1
    if is_distributed:
        distributed.init_process_group("cpu:gloo,cuda:nccl" if device_type == "cuda" else "gloo")
    if thread_count:
        torch.set_num_threads(thread_count)
    log.info("Training on %s.", device)
    try:
        yield device
    finally:
        if is_distributed:
            distributed.destroy_process_group()
