"""The stored annotation of one image, and the identity of the pixels that it refers to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from wsod.data.annotations.boxes import BoxAnnotation
from wsod.values import ImageRecord

REVIEW_SOURCE = "review"
MANUAL_SOURCE = "manual"  # rows that were typed into the table
DATASET_SOURCE = "dataset"  # `boxes=all`
MODEL_SOURCE = "model"  # predictions, which occur only in export logs
COORDINATE_DECIMALS = 2


class ImageContent(NamedTuple):
    """An image's upright size and digests. A digest is empty where it is unknown."""

    width: int
    height: int
    digest: str
    pixel_digest: str

    @classmethod
    def from_record(cls, image: ImageRecord) -> Self:
        return cls(int(image.width), int(image.height), image.digest, image.pixel_digest)

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height

    def conflicts_with(self, other: "ImageContent") -> bool:
        """Return whether `other` is known to have different pixels."""
        if self.digest and self.digest == other.digest:
            return False
        if self.size != other.size:
            return True
        if self.pixel_digest and self.pixel_digest == other.pixel_digest:
            return False
        return bool(self.digest and other.digest)


@dataclass(frozen=True)
class Annotation:
    """All the boxes of one image. No boxes means that the image has no object.

    Attributes:
        image_id: The image's last known name. It identifies the image only if `content` has no digest.
        content: The pixels that the boxes were drawn on, or None for rows that name an image alone.
        boxes: In upright pixels.
        source: `review`, `manual`, `dataset`, or the path of the file that it was imported from.
        time: POSIX time of the last edit.
        extra_cells: For each table row, the cells of columns that the user added.
    """

    image_id: str
    content: ImageContent | None
    boxes: tuple[BoxAnnotation, ...]
    source: str
    time: float
    extra_cells: tuple[Mapping[str, str], ...] = field(default=(), compare=False)

    def to_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("image_id", "content", "boxes", "source", "time")}

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Self:
        content = ImageContent(*record["content"]) if record["content"] else None
        boxes = tuple(BoxAnnotation(*box) for box in record["boxes"])
        return cls(record["image_id"], content, boxes, record["source"], record["time"])


def round_boxes(boxes: Sequence[BoxAnnotation]) -> tuple[BoxAnnotation, ...]:
    """Round `boxes` to the precision of the table, so that every reader of the store sees equal values."""
    rounded = []
    for box in boxes:
        x1, y1, x2, y2 = (round(float(value), COORDINATE_DECIMALS) for value in box.corners)
        rounded.append(BoxAnnotation(box.label, x1, y1, x2, y2, box.difficult))
    return tuple(rounded)


def are_boxes_equal(
    first: Sequence[BoxAnnotation], second: Sequence[BoxAnnotation], tolerance: float = 0.05
) -> bool:
    """Return whether `first` and `second` match in any order, with corners within `tolerance` pixels."""
    if len(first) != len(second):
        return False
    unpaired = list(second)
    for box in first:
        counterpart = next((other for other in unpaired if _is_same_box(box, other, tolerance)), None)
        if counterpart is None:
            return False
        unpaired.remove(counterpart)
    return True


def _is_same_box(box: BoxAnnotation, other: BoxAnnotation, tolerance: float) -> bool:
    differences = (abs(left - right) for left, right in zip(box.corners, other.corners, strict=True))
    return box.label == other.label and max(differences) <= tolerance
