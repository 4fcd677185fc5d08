"""Records a GPU's kernels as CUDA graphs. Replaying a graph launches all of them with one call."""

import gc
from collections.abc import Callable, Sequence

import torch

Work = Callable[[], None]


class Recorder:
    """Records graphs that share their memory, so one list of them must end before another is replayed.

    They must be dropped together too, since freeing one frees the cuBLAS workspace that all of them use.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        if device.type == "cuda":
            self._stream = torch.cuda.Stream(device)
            self._pool = torch.cuda.graph_pool_handle()

    def record(self, stages: Sequence[Work]) -> list[Work]:
        """For each stage, a function that repeats its kernels on the same tensors. Without CUDA, that is the stage.

        The stages are first run once, in order, which compiles and loads their kernels but uses up no random numbers.
        """
        if self._device.type != "cuda":
            with torch.random.fork_rng([]):
                for stage in stages:
                    stage()
            return list(stages)
        torch.cuda.synchronize(self._device)
        with torch.cuda.stream(self._stream), torch.random.fork_rng([self._device]):
            for stage in stages:
                stage()
            return [self._capture(stage) for stage in stages]

    def _capture(self, stage: Work) -> Work:
        graph = torch.cuda.CUDAGraph()
        was_collecting = gc.isenabled()
        gc.disable()  # freeing an earlier trial's graph would spoil this one
        try:
            with torch.cuda.graph(graph, self._pool, self._stream):
                stage()
        finally:
            if was_collecting:
                gc.enable()
        return graph.replay
