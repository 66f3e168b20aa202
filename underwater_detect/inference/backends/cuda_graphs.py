"""Run a tensor function on batches of host tensors, through a CUDA graph if the shape recurs.

On a CPU the same buffers and policy are used, and a replay calls the function again.
"""

from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor

from underwater_detect.inference.backends.protocols import SHAPE_CACHE_SIZE

BatchFunction = Callable[[Tensor], list[Tensor]]

# A capture costs as much as tens of eager calls. It happens once a key accounts for
# CAPTURE_MIN_CALLS of the last CAPTURE_WINDOW eager calls, which assorted sizes seldom do.
CAPTURE_MIN_CALLS, CAPTURE_WINDOW = 8, 32
WARM_UP_CALLS = 2  # cuDNN and cuBLAS create plans and workspaces, which they cannot in a capture


class CapturedGraph(NamedTuple):
    function: BatchFunction  # owns the constants that the graph reads
    static_input: Tensor
    replay: Callable[[], list[Tensor]]


class GraphRunner:
    """Call `run` from one thread at a time."""

    def __init__(self, device: torch.device, disable_tf32: bool = False) -> None:
        self._device, self._disable_tf32 = device, disable_tf32
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._graphs: dict[Hashable, CapturedGraph] = {}
        self._recent_keys: deque[Hashable] = deque(maxlen=CAPTURE_WINDOW)
        self._memory_pool: Any = None
        self.capture_count = 0

    def run(
        self,
        key: Hashable,
        build_function: Callable[[], BatchFunction],
        inputs: Sequence[Tensor],
        force_capture: bool = False,
    ) -> list[Tensor]:
        """Stack the host `inputs` on the device, apply the function, and return new host tensors.

        `key` identifies the function and the inputs' shape. The batch is padded to a power of
        two, to limit the number of graphs; the outputs are not.
        """
        batch_size = 1 << (len(inputs) - 1).bit_length()
        key = key, batch_size
        with torch.no_grad(), torch.cuda.stream(self._stream) if self._stream else nullcontext():
            if graph := self._graphs.get(key):
                _upload_batch(inputs, graph.static_input)
                outputs = graph.replay()
            else:
                function = build_function()
                shape = batch_size, *inputs[0].shape
                batch = torch.zeros(shape, dtype=inputs[0].dtype, device=self._device)
                _upload_batch(inputs, batch)
                self._recent_keys.append(key)
                with configure_kernels(self._disable_tf32):
                    if force_capture or self._recent_keys.count(key) >= CAPTURE_MIN_CALLS:
                        outputs = self._capture_graph(key, function, batch).replay()
                    else:
                        outputs = function(batch)
            host_outputs = [
                output[: len(inputs)].to("cpu", non_blocking=True) for output in outputs
            ]
            if self._stream:
                self._stream.synchronize()
        return host_outputs

    def _capture_graph(
        self, key: Hashable, function: BatchFunction, batch: Tensor
    ) -> CapturedGraph:
        if len(self._graphs) >= SHAPE_CACHE_SIZE:
            self._graphs.clear()  # the shared memory pool is freed only with its last graph
        if self._stream:
            replay = self._capture_cuda_graph(self._stream, function, batch)
        else:

            def replay() -> list[Tensor]:
                return function(batch)

        self.capture_count += 1
        self._recent_keys = deque((k for k in self._recent_keys if k != key), CAPTURE_WINDOW)
        self._graphs[key] = CapturedGraph(function, batch, replay)
        return self._graphs[key]

    def _capture_cuda_graph(
        self, stream: torch.cuda.Stream, function: BatchFunction, batch: Tensor
    ) -> Callable[[], list[Tensor]]:
        for _ in range(WARM_UP_CALLS):
            function(batch)
        stream.synchronize()
        # The graphs may overwrite each other's outputs, which `run` downloads after each replay.
        if not self._graphs:
            self._memory_pool = torch.cuda.graph_pool_handle()
        graph = torch.cuda.CUDAGraph()
        # thread_local lets other threads allocate pinned memory during the capture.
        with torch.cuda.graph(
            graph, pool=self._memory_pool, stream=stream, capture_error_mode="thread_local"
        ):
            outputs = function(batch)

        def replay() -> list[Tensor]:
            graph.replay()
            return outputs

        return replay


def _upload_batch(inputs: Sequence[Tensor], batch: Tensor) -> None:
    for index, host_tensor in enumerate(inputs):
        batch[index].copy_(host_tensor, non_blocking=True)


@contextmanager
def configure_kernels(disable_tf32: bool) -> Iterator[None]:
    """Disable cuDNN's algorithm search, which takes seconds per shape, and optionally TF32."""
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    flags: list[tuple[object, str]] = [(cudnn, "benchmark")]
    if disable_tf32:
        flags += [(cudnn, "allow_tf32"), (matmul, "allow_tf32")]
    with ExitStack() as stack:
        for owner, name in flags:
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, False)
        yield
