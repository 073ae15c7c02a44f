"""Spread calls of compiled kernels over as many threads as Numba is allowed.

These are plain threads, not `prange`: starting Numba's OpenMP pool resets torch's thread count, and the pool
survives no fork.
"""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numba

from wsod.kernels.compilation import numba_settings

Task = TypeVar("Task")
Result = TypeVar("Result")

_thread_state = threading.local()


def get_thread_count() -> int:
    """Return what `numba.set_num_threads` or NUMBA_NUM_THREADS allows, or 1 inside `map_threads`."""
    if getattr(_thread_state, "is_worker", False):
        return 1
    try:
        numba.threading_layer()
    except ValueError:  # Nobody has set a count, and asking for it would start the pool.
        return int(numba_settings.NUMBA_NUM_THREADS)
    return int(numba.get_num_threads())


def use_one_thread() -> None:
    """Keep the kernels that this thread calls single-threaded, since it is one of several workers."""
    _thread_state.is_worker = True


def map_threads(function: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    """Return the result of `function` for each of `tasks`, in order."""
    worker_count = min(get_thread_count(), len(tasks)) if len(tasks) > 1 else 1
    if worker_count == 1:
        return [function(task) for task in tasks]
    with ThreadPoolExecutor(worker_count, initializer=use_one_thread) as pool:
        return list(pool.map(function, tasks))


def make_slices(count: int, size: int) -> list[slice]:
    """Cut `range(count)` into pieces of at most `size`."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]
