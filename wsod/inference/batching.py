"""Evaluate a model on batches of images."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar, cast

from wsod.data.images.decoding import LazyImage
from wsod.graph.runner import GraphRunner, ImageValues
from wsod.runtime.parallel import SizedIterable, thread_map
from wsod.runtime.progress import track_progress
from wsod.stages.base import PerImageNode

T = TypeVar("T")
R = TypeVar("R")
GPU_BATCH_SIZE = 8
CONCURRENT_BATCH_COUNT = 4  # overlaps decoding and post-processing with the GPU, in bounded memory


class _BatchedImageValues(ImageValues):
    """One image's values. A missing one is computed for every image of `batch` if its node takes batches."""

    def __init__(self, runner: GraphRunner, image: LazyImage, batch: Sequence[ImageValues]) -> None:
        super().__init__(runner, image)
        self._batch = batch

    def __missing__(self, name: str) -> object:
        node = self._runner.nodes[name]
        if not isinstance(node, PerImageNode) or min(node.batch, len(self._batch)) == 1:
            return super().__missing__(name)
        for chunk in split_into_batches(self._batch, node.batch):
            results = node.compute_batch([values.get_node_inputs(name) for values in chunk])
            for values, result in zip(chunk, results, strict=True):
                values[name] = result
        return self[name]


def compute_node_values(runner: GraphRunner, name: str, images: Sequence[LazyImage]) -> list[object]:
    """Return the value of node `name` of `runner` for each of `images`, computing only the nodes it reads."""
    batch: list[ImageValues] = []
    batch.extend(_BatchedImageValues(runner, image, batch) for image in images)
    try:
        return [values[name] for values in batch]
    finally:
        batch.clear()  # the reference cycle would keep the features in memory


def split_into_batches(items: Iterable[T], batch_size: int) -> Iterator[list[T]]:
    """Yield lists of `batch_size` consecutive `items`. The last may be shorter."""
    iterator = iter(items)
    while batch := list(islice(iterator, batch_size)):
        yield batch


def map_batches(
    function: Callable[[list[T]], Sequence[R]], items: Iterable[T], batch_size: int, unit: str
) -> Iterator[R]:
    """Apply a function to batches of items, and yield each item's result in order.

    Args:
        function: Returns one result for each item of a batch.
        items: The inputs. If they have a length, they are read ahead and processed in threads. Otherwise
            they may be live or endless, so a batch is read only after the previous results are consumed.
        batch_size: The maximum number of items in a batch.
        unit: The text that follows the count in progress lines.
    """
    if not isinstance(items, Sized):
        for batch in split_into_batches(items, batch_size):
            yield from function(batch)
    elif batch_size == 1:
        sized_items = cast("SizedIterable[T]", items)
        yield from thread_map(lambda item: function([item])[0], sized_items, unit, quiet_if_quick=True)
    else:
        progress = track_progress(range(len(items)), unit, quiet_if_quick=True)
        next(progress, None)
        for results in _map_concurrently(function, split_into_batches(items, batch_size)):
            for result in results:
                yield result
                next(progress, None)


def _map_concurrently(function: Callable[[T], R], batches: Iterator[T]) -> Iterator[R]:
    with ThreadPoolExecutor(CONCURRENT_BATCH_COUNT) as pool:
        futures = (pool.submit(function, batch) for batch in batches)
        pending: deque[Future[R]] = deque(islice(futures, CONCURRENT_BATCH_COUNT))
        while pending:
            pending.extend(islice(futures, 1))
            yield pending.popleft().result()
