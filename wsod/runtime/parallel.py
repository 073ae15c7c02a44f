"""Process several images concurrently. On a CPU that is faster than parallelizing each small operation."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Protocol, TypeVar

import torch

from wsod.kernels.threads import use_one_thread
from wsod.runtime.memory import release_freed_memory
from wsod.runtime.progress import track_progress

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
R = TypeVar("R")
MEMORY_RELEASE_INTERVAL = 128  # items


class SizedIterable(Protocol[T_co]):
    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[T_co]: ...


def thread_map(
    function: Callable[[T], R], items: SizedIterable[T], unit: str, quiet_if_quick: bool = False
) -> Iterator[R]:
    """Map a function over items on `torch.get_num_threads()` threads, and yield the results in order.

    Args:
        function: Called once per item. Torch and the kernels run single-threaded within it.
        items: The inputs, which are consumed lazily.
        unit: The text that follows the count in progress lines, such as "images".
        quiet_if_quick: Whether to omit the final progress line of a short run.
    """
    progress = track_progress(range(len(items)), unit, quiet_if_quick=quiet_if_quick)
    next(progress, None)
    for result in _iter_results(function, items):
        yield result
        next(progress, None)


def _iter_results(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    thread_count = torch.get_num_threads()
    pending: deque[Future[R]] = deque()
    try:
        with ThreadPoolExecutor(thread_count, initializer=_initialize_worker) as pool:
            for index, item in enumerate(items):
                pending.append(pool.submit(function, item))
                if (index + 1) % MEMORY_RELEASE_INTERVAL == 0:
                    release_freed_memory()
                # The first item runs alone, since it loads the models.
                if index == 0 or len(pending) > 2 * thread_count:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
    finally:
        torch.set_num_threads(thread_count)


def _initialize_worker() -> None:
    torch.set_num_threads(1)
    use_one_thread()
