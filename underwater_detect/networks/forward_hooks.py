"""Observing the inputs of a network's layers with forward pre-hooks."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack

from torch import Tensor, nn


def run_with_input_hooks(
    module: nn.Module,
    layers: Iterable[nn.Conv2d],
    inputs: Iterable[Tensor],
    hook: Callable[[nn.Conv2d, tuple[Tensor]], None],
) -> None:
    """Run `module` on each of `inputs`, calling `hook(layer, arguments)` before each layer."""
    with ExitStack() as handles:
        for layer in layers:
            handles.enter_context(layer.register_forward_pre_hook(hook))
        for image in inputs:
            module(image)
