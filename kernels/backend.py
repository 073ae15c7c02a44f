"""Run the steps of a kernel on the CPU. `GpuBackend` runs the same steps on a GPU.

A step is a `portable_function` whose first parameter is an index. It allocates nothing, and calls with
different indices are independent. Between steps, the caller uses the backend's array library.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from wsod.kernels.compilation import in_place_cpu_kernel
from wsod.kernels.threads import make_slices, map_threads

Step = Callable[..., None]
# Any: a NumPy or a CuPy array.
Array = Any

INDICES_PER_TASK = 4096


class Backend:
    """The CPU.

    Attributes:
        xp: The array library, NumPy or CuPy.
        strip_width: The number of adjacent columns that one call of a step should process.
    """

    xp: Any = np
    strip_width = 2**30

    def run_step(self, step: Step, count: int, *arguments: Any, is_long: bool = False) -> None:
        """Call `step(index, *arguments)` for each index below `count`, on several threads if it `is_long`."""
        run_range = _compile_loop(step)
        if is_long:
            parts = make_slices(count, INDICES_PER_TASK)
            map_threads(lambda part: run_range(part.start, part.stop, arguments), parts)
        else:
            run_range(0, count, arguments)

    def to_host(self, array: Array) -> np.ndarray:
        """Return `array` in host memory."""
        return array

    def partition_graph(self, neighbors: Array) -> tuple[Array, Array]:
        """Partition a graph into unions of connected components, which can be processed in parallel.

        Args:
            neighbors: (N, K) int32 adjacency lists, each terminated by a negative value.

        Returns:
            The (N,) int64 nodes, ordered by part and then by index, and the parts' (parts + 1,) offsets.
        """
        return np.arange(len(neighbors)), np.array([0, len(neighbors)])


CPU = Backend()


@cache
def _compile_loop(step: Step) -> Callable[[int, int, tuple], None]:
    def run_range(start: int, stop: int, arguments: tuple) -> None:
        for index in range(start, stop):
            step(index, *arguments)

    # Numba names its cache files by this, and processes that compile different steps must not share one.
    run_range.__qualname__ = f"run_{step.__name__}"
    return in_place_cpu_kernel(run_range)
