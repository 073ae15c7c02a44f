"""The parsed form of a label source, which every reader produces."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import lru_cache
from pathlib import Path

from wsod.data.annotations.boxes import BoxAnnotation, CoordinateFrame
from wsod.errors import WsodError

CONTROL_CHARACTER_PATTERN = re.compile(r"[\x00-\x1f]")  # not allowed in XML exports
ZERO_WIDTH_PATTERN = re.compile("[\u200b\ufeff]")
UNTAGGED = "untagged"


class MissingImageError(WsodError):
    """A label refers to an image that does not exist."""


class SourceStatus(Enum):
    """Whether a source is known to hold the user's labels."""

    CONFIRMED = auto()
    UNCERTAIN = auto()  # it names images, but its other content may not be tags
    SPLITS_ONLY = auto()
    PREDICTED = auto()  # a table of wsod's detections
    UNRELATED = auto()


def make_box_annotation(
    label: object, corners: Sequence[float], difficult: bool = False, one_based: bool = False
) -> BoxAnnotation:
    """Build a box annotation.

    Args:
        label: The class name. None becomes "", which `ImageAnnotation.add_box` treats as unlabeled.
        corners: x and y of two opposite corners, in either order.
        difficult: Whether evaluation ignores the box.
        one_based: Whether pixel indices start at 1 and include both ends, as in VOC.
    """
    x1, y1, x2, y2 = corners
    return BoxAnnotation(
        _normalize_label(label),
        min(x1, x2) - one_based,
        min(y1, y2) - one_based,
        max(x1, x2),
        max(y1, y2),
        difficult,
    )


def clean_class_name(label: object) -> str:
    """Return `label` with normalized whitespace and Unicode form. It must not be empty."""
    name = _normalize_label(label)
    if not name:
        raise WsodError("an object has no class name.")
    return name


def _normalize_label(label: object) -> str:
    return "" if label is None else _normalize_text(str(label))


@lru_cache(maxsize=4096)
def _normalize_text(text: str) -> str:
    words = ZERO_WIDTH_PATTERN.sub("", CONTROL_CHARACTER_PATTERN.sub(" ", text)).split()
    return unicodedata.normalize("NFC", " ".join(words))


def parse_boolean(flag: object) -> bool:
    """Return whether `flag` is 1, true or yes, in any case."""
    return str(flag).strip().lower() in ("1", "1.0", "true", "yes")


@dataclass(slots=True)
class ImageAnnotation:
    """The labels of one image.

    Attributes:
        image_id: The image's path relative to the data root, or its id in the format.
        path: The image file.
        split: The split as the data names it. After split assignment: "train", "test" or "untagged".
        tags: The instance count of each class that is present, or None where it is unknown.
        boxes: Boxes in the units of `coordinate_frame`.
        coordinate_frame: The image's (width, height) in the boxes' units, if the labels state it.
        is_prediction: Whether the labels are a model's uncorrected output.
        is_reviewed: Whether a person has confirmed the boxes, even if they are unchanged or absent.
        label_file: The image's label file, in formats with one file per image.
        annotated_at: POSIX time of the last edit, if the format records it.
        is_private: Whether the data marks the image as not for publication.
        has_unlabeled_object: Whether an object is annotated without a class.
    """

    image_id: str
    path: Path
    split: str | None
    tags: dict[str, int | None] = field(default_factory=dict)
    boxes: list[BoxAnnotation] = field(default_factory=list)
    coordinate_frame: CoordinateFrame | None = None
    is_prediction: bool = False
    is_reviewed: bool = False
    label_file: Path | None = None
    annotated_at: float | None = None
    is_private: bool = False
    has_unlabeled_object: bool = False

    def add_tag(self, label: str, count: int | None = None) -> None:
        """Add `count` instances of `label`. An unknown count, None, makes the total unknown."""
        label = clean_class_name(label)
        previous_count = self.tags.get(label, 0)
        self.tags[label] = None if count is None or previous_count is None else previous_count + count

    def ensure_tag(self, label: str) -> None:
        """Add the tag `label` if it is absent. An existing count is unchanged."""
        self.tags.setdefault(clean_class_name(label), None)

    def add_box(self, box: BoxAnnotation) -> None:
        """Add `box` and count it. A difficult box gives no tag."""
        if not box.label:
            self.add_unlabeled_object()
            return
        self.boxes.append(box)
        if not box.difficult:
            self.add_tag(box.label, 1)

    def add_unlabeled_object(self) -> None:
        """Make the image untagged: the object may be of any class, so the image is a negative for none."""
        self.has_unlabeled_object = True
        self.split = UNTAGGED


@dataclass
class Dataset:
    """The content of one label source, or of several merged sources.

    Attributes:
        layout: The display name of the format.
        files: The files that were read.
        name: The relative path of the file or directory that identifies the source.
        status: Whether the source is known to hold the user's labels.
        annotations: The labels by image id.
        excluded_images: Images that are not used. A note gives the reason.
        notes: How the data was interpreted, and what was excluded.
        warnings: Suspected mistakes that do not stop a run.
        problems: Errors that stop a run.
        bad_images: Errors that `skip_bad_images` turns into exclusions.
        splits_chosen: Whether the reader has already assigned the train and test splits.
        has_random_holdout: Whether the test images were sampled at random.
    """

    layout: str
    files: list[Path] = field(default_factory=list)
    name: str = ""
    status: SourceStatus = SourceStatus.CONFIRMED
    annotations: dict[str, ImageAnnotation] = field(default_factory=dict)
    excluded_images: list[Path] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    bad_images: list[str] = field(default_factory=list)
    splits_chosen: bool = False
    has_random_holdout: bool = False

    def get_or_add_image(self, image_id: str, path: Path, split: str | None) -> ImageAnnotation:
        """Return the annotation of `image_id`, created for `path` if new. `split` must not conflict."""
        annotation = self.annotations.get(image_id)
        if annotation is None:
            annotation = ImageAnnotation(image_id, path, split)
            self.annotations[image_id] = annotation
        elif annotation.split is None:
            annotation.split = split
        elif split and annotation.split not in (split, UNTAGGED):
            raise WsodError(f"{image_id} is in two splits, {annotation.split} and {split}.")
        return annotation

    def get_class_names(self) -> set[str]:
        """Return the classes that occur as tags."""
        return {label for annotation in self.annotations.values() for label in annotation.tags}

    def merge_messages(self, other: "Dataset") -> None:
        """Append the notes, warnings and errors of `other`."""
        self.notes += other.notes
        self.warnings += other.warnings
        self.problems += other.problems
        self.bad_images += other.bad_images

    def record_error(self, location: object, error: WsodError) -> None:
        """Record `error`, prefixed with its `location`, such as a file and row."""
        message = str(error) if str(error).startswith(str(location)) else f"{location}: {error}"
        messages = self.bad_images if isinstance(error, MissingImageError) else self.problems
        messages.append(message)

    @contextmanager
    def collect_errors(self, location: object) -> Iterator[None]:
        """Record a WsodError at `location` and continue, so that all errors are reported together."""
        try:
            yield
        except WsodError as error:
            self.record_error(location, error)
