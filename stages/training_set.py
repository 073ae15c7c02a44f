"""Everything that training may read: image tags, any box annotations, and the node's inputs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from wsod.artifacts.resume import ResumeStore
from wsod.data.images.decoding import LazyImage
from wsod.stages.base import Node
from wsod.stages.inputs import ImageInputs, check_type
from wsod.values import Boxes

T = TypeVar("T")
MAX_MEMOIZED_BYTES = 1_500_000_000


def memoize(compute: Callable[..., T]) -> Callable[..., T]:
    """Cache the first results of a function, up to `MAX_MEMOIZED_BYTES`.

    Nothing is evicted: over shuffled epochs, no eviction policy has a higher hit rate.

    Args:
        compute: Takes hashable positional arguments. Returns an object with `nbytes`, or a dict of such.
    """
    results: dict[tuple, T] = {}
    remaining_bytes = MAX_MEMOIZED_BYTES

    def get_or_compute(*key: Any) -> T:
        nonlocal remaining_bytes
        if key in results:
            return results[key]
        value = compute(*key)
        arrays: Any = value.values() if isinstance(value, dict) else [value]
        remaining_bytes -= sum(array.nbytes for array in arrays)
        if remaining_bytes >= 0:
            results[key] = value
        return value

    return get_or_compute


@dataclass(frozen=True)
class TrainingSet:
    """The argument of `TrainedNode.fit`. It has no test image, and no box unless the user supplied it.

    Image indices 0 to N - 1 are the tagged training images, where N is `len(data)`. The indices in `untagged`
    follow them. K is the number of classes.

    Attributes:
        classes: The K class names, sorted.
        tags: (N, K) bool: whether each image is tagged with each class.
        counts: (N, K) int: the number of instances. It is 0 without a tag, and -1 if the tag has no count
            or `Node.reads_counts` is false.
        inputs_of: Returns the node's inputs for an image index. See also `image`.
        nodes: The settings of each input's node, by role.
        folders: The artifact directory of each input, such as a backbone, by role. Uncached inputs have none.
        load: Returns the loaded model of an input, given its role. See also `model`.
        seed: The run's random seed.
        device: The torch device to train on.
        resume: Stores the state from which interrupted training resumes. Pass it to `train_model`.
        inputs_of_new: Computes the node's inputs for an image outside the data set, such as an augmented one.
        untagged: The indices of the untagged images. Empty unless `Node.reads_untagged` is true.
        boxes: The complete box annotations of each annotated image, in image pixels, by image index. Empty
            unless `Node.reads_boxes` is true.
        unchecked_mask: The value of `unchecked`, or None if every class was checked in every image.
    """

    classes: list[str]
    tags: np.ndarray
    counts: np.ndarray
    inputs_of: Callable[[int], ImageInputs]
    nodes: Mapping[str, Node]
    folders: Mapping[str, Path]
    load: Callable[[str], object]
    seed: int
    device: str
    resume: ResumeStore
    inputs_of_new: Callable[[LazyImage], ImageInputs] | None = None
    untagged: range = range(0)
    boxes: Mapping[int, Boxes] = field(default_factory=dict)
    unchecked_mask: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.tags)

    @cached_property
    def unchecked(self) -> np.ndarray:
        """(N, K) bool: the classes that were not checked in each image, where no tag is no negative label."""
        if self.unchecked_mask is None:
            return np.zeros_like(self.tags, bool)
        return self.unchecked_mask

    @cached_property
    def totals(self) -> np.ndarray:
        """(N,) int: each image's instance count over all classes, or -1 if any class's count is unknown."""
        is_unknown = ((self.counts < 0) | self.unchecked).any(axis=1)
        return np.where(is_unknown, -1, self.counts.sum(axis=1))

    @cached_property
    def image(self) -> Callable[[int], ImageInputs]:
        """`inputs_of` with the last result cached, because one training step may request an image twice."""
        return lru_cache(maxsize=1)(self.inputs_of)

    def model(self, role: str, kind: type[T]) -> T:
        """Return the loaded model of input `role`. Raises `TypeError` unless it is an instance of `kind`."""
        return check_type(self.load(role), kind)

    def settings(self, role: str, kind: type[T]) -> T:
        """Return the node of input `role`. Raises `TypeError` unless it is an instance of `kind`."""
        return check_type(self.nodes[role], kind)

    def sample(self, most: int) -> list[int]:
        """Sample tagged images without replacement, weighted by the inverse frequency of their rarest tag.

        The sample depends only on `tags` and `seed`, and a larger sample contains every smaller one.

        Args:
            most: The maximum number of images.

        Returns:
            Image indices in ascending order.
        """
        image_indices, class_ids = np.nonzero(self.tags)
        weights = np.full(len(self), 1 / len(self))
        np.maximum.at(weights, image_indices, 1 / np.bincount(class_ids)[class_ids])
        sort_keys = np.random.default_rng(self.seed).exponential(size=len(self)) / weights
        return sorted(np.argsort(sort_keys)[:most].tolist())
