"""Run the steps of a kernel on a GPU, with one launch for each, or on Numba's simulator if that is on."""

import math
import warnings
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from wsod.kernels.backend import Array, Backend, Step
from wsod.kernels.compilation import numba_settings

# Any: what this module holds depends on whether numba-cuda or the simulator provides it.
cuda: Any = import_module("numba.cuda")

THREADS_PER_BLOCK = 128


class GpuBackend(Backend):
    """The current CUDA device. Its arrays are CuPy's, or NumPy's in the simulator."""

    strip_width = 1

    def __init__(self) -> None:
        self.xp = np if numba_settings.ENABLE_CUDASIM else import_module("cupy")

    def launch_kernel(self, kernel: Any, block_count: int, block_size: int, *arguments: Any) -> None:
        """Launch `kernel` on `arguments` asynchronously, in `block_count` blocks of `block_size` threads."""
        if block_count == 0:
            return
        with warnings.catch_warnings():
            # Small inputs cannot fill a GPU, and the caller can do nothing about that.
            warnings.filterwarnings("ignore", message=".*Grid size")
            kernel[block_count, block_size, self._get_stream()](*arguments)

    def run_step(self, step: Step, count: int, *arguments: Any, is_long: bool = False) -> None:
        block_count = math.ceil(count / THREADS_PER_BLOCK)
        self.launch_kernel(_make_step_kernel(step), block_count, THREADS_PER_BLOCK, count, arguments)

    def to_host(self, array: Array) -> np.ndarray:
        return array if self.xp is np else array.get()

    def partition_graph(self, neighbors: Array) -> tuple[Array, Array]:
        xp = self.xp
        node_count = len(neighbors)
        block_count = math.ceil(node_count / THREADS_PER_BLOCK)
        parents = xp.arange(node_count, dtype=np.int32)
        roots = xp.empty(node_count, np.int32)
        self.launch_kernel(_merge_components, block_count, THREADS_PER_BLOCK, neighbors, parents)
        self.launch_kernel(_find_roots, block_count, THREADS_PER_BLOCK, parents, roots)
        order = xp.argsort(roots, kind="stable")
        # A root is the lowest node of its component, so it comes first.
        starts = xp.flatnonzero(roots[order] == order)
        return order, xp.concatenate([starts, xp.full(1, node_count, np.int64)])

    def _get_stream(self) -> Any:
        """Return CuPy's current stream, which orders the launches with CuPy's operations."""
        pointer = 0 if numba_settings.ENABLE_CUDASIM else self.xp.cuda.get_current_stream().ptr
        return cuda.external_stream(pointer) if pointer else 0


@cache
def _make_step_kernel(step: Step) -> Any:
    def run_index(count: int, arguments: tuple) -> None:
        index = cuda.grid(1)
        if index < count:
            step(index, *arguments)

    run_index.__qualname__ = f"run_{step.__name__}"  # the kernel's name in profiles
    return cuda.jit(run_index)


@cuda.jit(device=True)
def _find_root(parents: Array, node: int) -> int:
    while parents[node] != node:
        node = parents[node]
    return node


@cuda.jit
def _merge_components(neighbors: Array, parents: Array) -> None:
    """Join each node with its `neighbors` in the union-find forest `parents`, in which parents only fall."""
    node = cuda.grid(1)
    if node >= len(neighbors):
        return
    for slot in range(neighbors.shape[1]):
        first = node
        second = neighbors[node, slot]
        if second < 0:
            break
        while first != second:
            first_root = _find_root(parents, first)
            second_root = _find_root(parents, second)
            high = max(first_root, second_root)
            first = min(first_root, second_root)
            previous_parent = cuda.atomic.min(parents, high, np.int32(first))
            # If another thread has given `high` a parent meanwhile, that parent must be joined too.
            second = first if previous_parent == high else previous_parent


@cuda.jit
def _find_roots(parents: Array, roots: Array) -> None:
    node = cuda.grid(1)
    if node < len(parents):
        roots[node] = _find_root(parents, node)
