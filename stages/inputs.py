"""What a node receives when it runs: the inputs for one image, or a job's view of the data set.

A role is a key of the node's `needs` and `inputs`, such as "features" or "proposals".
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, TypeVar, cast

if TYPE_CHECKING:
    from wsod.data.images.decoding import LazyImage
    from wsod.runtime.devices import Device
    from wsod.stages.base import Head
    from wsod.values import Boxes, CriticalPoints, EdgeMap, FeatureMap, ImageRecord

T = TypeVar("T")


@dataclass(frozen=True)
class ImageInputs:
    """One image and the values of a node's inputs for it, each read or computed on first access.

    It has no tags, so no per-image computation can depend on them. Test for an optional input with
    `role in image`; the accessors raise `KeyError` for a role that the preset omits.

    Attributes:
        picture: The upright image. `picture.size` is its (width, height) in pixels, and
            `picture.resized(size)` decodes it to an (H, W, 3) uint8 RGB array.
        roles: The name of the node that supplies each input, by role.
        value_of: Returns a node's value for this image, given the node's name.
        device: The device that the job was assigned.
    """

    picture: LazyImage
    roles: Mapping[str, str]
    value_of: Callable[[str], object]
    device: Device = "cpu"

    def __contains__(self, role: str) -> bool:
        """Whether the node has the input `role`."""
        return role in self.roles

    def features(self, role: str = "features") -> Sequence[FeatureMap]:
        """Return the (H, W, C) float16 feature maps of input `role`, one for each scale and flip."""
        return cast("Sequence[FeatureMap]", self._get_value(role))

    def edges(self, role: str = "edges") -> EdgeMap:
        """Return the (H, W) uint8 edge strength and orientation of input `role`, at the canvas's size."""
        return cast("EdgeMap", self._get_value(role))

    def points(self, role: str = "points") -> CriticalPoints:
        """Return the (N, 2) critical points of input `role`, in image pixels, by descending score."""
        return cast("CriticalPoints", self._get_value(role))

    def boxes(self, role: str) -> Boxes:
        """Return the (R, 4) xyxy boxes of input `role`, in image pixels, by descending score."""
        return cast("Boxes", self._get_value(role))

    def head(self, role: str = "head") -> Head:
        """Return the loaded detection head of input `role`."""
        return cast("Head", self._get_value(role))

    def model(self, role: str, kind: type[T]) -> T:
        """Return the loaded model of input `role`. Raises `TypeError` unless it is an instance of `kind`."""
        return check_type(self._get_value(role), kind)

    def _get_value(self, role: str) -> object:
        return self.value_of(self.roles[role])


class Job(Protocol):
    """The data set and the inputs, as `ModelNode.build` and `ResultNode.build` receive them."""

    @property
    def images(self) -> Sequence[ImageRecord]:
        """The images of every split, sorted by ID."""

    @property
    def source_files(self) -> Sequence[Path]:
        """The paths that `Node.source_files` returned during planning."""

    def table(self, name: str) -> Path:
        """Return the Parquet file of the data set's table `name`, which must be in `ResultNode.reads`."""

    def folder_of(self, role: str) -> Path:
        """Return the artifact directory of input `role`, which must not be a per-image node."""

    def inputs(self, image: ImageRecord) -> ImageInputs:
        """Return the node's inputs for `image`, which is one of `images`."""

    def each_image(self) -> Iterator[tuple[str, ImageInputs]]:
        """Yield each image's ID and inputs. One shard is open at a time, which bounds memory."""


def check_type(value: object, kind: type[T]) -> T:
    """Return `value`. Raises `TypeError` unless it is an instance of `kind`."""
    if not isinstance(value, kind):
        raise TypeError(f"expected an input of type {kind.__name__}, but got {type(value).__name__}")
    return value
