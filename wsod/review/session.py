"""The data that the review page displays, and the changes that it may save."""

import hashlib
import io
from typing import Annotated

from PIL import Image
from pydantic import BaseModel, Field, FiniteFloat

from wsod.data.annotations.labeled_images import LabeledBox, to_labeled_boxes
from wsod.errors import WsodError, suggest_closest
from wsod.evaluation.descriptions import describe_narrowing, describe_scores
from wsod.evaluation.measurements import measure_run
from wsod.evaluation.test_annotations import DEFAULT_SAMPLE_SIZE, TestAnnotations
from wsod.geometry import scale_to_long_side
from wsod.graph.finished_run import Run
from wsod.graph.run_annotations import RunAnnotations
from wsod.review.corrections import Corrections
from wsod.review.queue import read_review_queue
from wsod.review.retraining import build_retraining_command
from wsod.review.run_labels import list_failed_classes, read_predictions, read_tags_by_image
from wsod.values import Boxes

TRAINING_ROUND_SIZE = 20  # the images to annotate before retraining
MAX_DISPLAY_SIDE = 2400
MAX_BOXES_PER_IMAGE = 2000
Json = dict[str, object]


class PageBox(BaseModel):
    """A box as the page sends it, with xyxy `corners` in image pixels."""

    label: str
    corners: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]


class BoxUpdate(BaseModel):
    """Replace the annotation that has `version` with `boxes`, or delete it if `boxes` is None."""

    version: str
    boxes: Annotated[list[PageBox], Field(max_length=MAX_BOXES_PER_IMAGE)] | None


class RequestError(WsodError):
    """The request would fail again, so the page does not retry it."""


class ConflictError(RequestError):
    """The stored annotation is not the version that the change replaces."""


class ReviewSession:
    """A review session. It loads the run's tables once, so it keeps working during retraining.

    Args:
        run: A finished run.
        test: Whether to annotate the random sample of test images instead of the review queue. Such a
            session reads no prediction, tag or verdict, since those would bias the annotations.
    """

    def __init__(self, run: Run, test: bool = False) -> None:
        self.run = run
        self.is_test = test
        self.corrections: RunAnnotations
        if test:
            self.corrections = TestAnnotations(run)
            self.corrections.check_sample()
            self._reasons = dict.fromkeys(self.corrections.sample, "")
        else:
            self.corrections = Corrections(run)
            self._reasons = read_review_queue(run)
        self.retraining_command = "" if test else build_retraining_command(run, self.corrections.path)
        self._predictions = {} if test else read_predictions(run)
        self._tags = {} if test else read_tags_by_image(run)
        self._failed_classes = [] if test else list_failed_classes(run)
        suspects = [] if test else _read_suspect_tags(run)
        self._suspects = [row for row in suspects if row["image_id"] in self._reasons]
        self.corrections.read_boxes()  # Report an invalid file before the user annotates anything.

    def get_overview(self) -> Json:
        """Return the classes, the review queue, the progress, warnings and the retraining command."""
        annotations = self.corrections.read_boxes()
        return {
            "name": self.run.directory.resolve().name,
            "is_test": self.is_test,
            "round_size": DEFAULT_SAMPLE_SIZE if self.is_test else TRAINING_ROUND_SIZE,
            "classes": self.run.classes,
            "failed_classes": self._failed_classes,
            "queue": list(self._reasons),
            "annotated_ids": [image_id for image_id in annotations if image_id in self._reasons],
            "suspects": self._suspects,
            "warnings": self.corrections.get_warnings(),
            "corrections_path": str(self.corrections.path),
            "command": self.retraining_command,
        }

    def describe_test_score(self) -> list[str]:
        """Score the model on the test annotations, and return sentences on the result. Nothing is written."""
        try:
            metrics = measure_run(self.run)
        except (WsodError, OSError) as error:
            return [f"The annotations cannot be scored now: {error}"]
        warnings = [f"Warning: {warning}" for warning in metrics.get("annotation_warnings", [])]
        scores = metrics.get("test_annotations")
        if not scores:
            return warnings
        coverage = f"{scores['images']:,} of {scores['test_images']:,} test images"
        advice = describe_narrowing(scores, scores["test_images"], self.run.classes)
        return [describe_scores(scores, coverage), *advice, *warnings]

    def has_image(self, image_id: str) -> bool:
        """Return whether `image_id` is in the queue, which has either only test images or none."""
        return image_id in self._reasons

    def get_image(self, image_id: str) -> Json:
        """Return the metadata, predictions and annotation of `image_id`."""
        return self._describe_image(image_id, self.corrections.read_boxes().get(image_id))

    def encode_image(self, image_id: str) -> bytes:
        """Return `image_id` as a JPEG, decoded as in training so that the boxes match its pixels.

        Raises:
            RequestError: The file is missing, is corrupt or has changed since the run.
        """
        try:
            image = self.run.open_image(image_id)
            pixels = image.resized(scale_to_long_side(image.size, MAX_DISPLAY_SIDE, upscale=False))
        except (WsodError, OSError) as error:
            raise RequestError(str(error)) from None
        buffer = io.BytesIO()
        Image.fromarray(pixels).save(buffer, "JPEG", quality=92)
        return buffer.getvalue()

    def apply_change(self, image_id: str, change: BoxUpdate) -> Json:
        """Save `change` to the annotation of `image_id`, and return the image as `get_image` does.

        Raises:
            ConflictError: `change.version` is outdated.
            RequestError: A box is invalid, or the image file is missing or has changed since the run.
        """
        try:
            self.run.open_image(image_id)
        except (WsodError, OSError) as error:
            raise RequestError(str(error)) from None
        boxes = None if change.boxes is None else [_round_box(box) for box in change.boxes]
        with self.corrections.edit_boxes() as annotations:
            stored_boxes = annotations.get(image_id)
            # The page repeats a change whose response was lost; it then equals the stored annotation.
            accepted_versions = (change.version, self._compute_version(image_id, boxes))
            if self._compute_version(image_id, stored_boxes) not in accepted_versions:
                raise ConflictError(f"{image_id} was changed in another tab or program.")
            if boxes is None:
                annotations.pop(image_id, None)
            else:
                self._validate_boxes(image_id, boxes, stored_boxes or [])
                annotations[image_id] = boxes
        return self._describe_image(image_id, boxes)

    def _validate_boxes(self, image_id: str, boxes: list[LabeledBox], stored_boxes: list[LabeledBox]) -> None:
        """Check the labels and corners of `boxes`. Values that `stored_boxes` already has are valid."""
        width, height = self._get_size(image_id)
        valid_labels = {*self.run.classes, *(box.label for box in stored_boxes)}
        stored_corners = [_round_box(box).corners for box in stored_boxes]
        for box in boxes:
            if box.label not in valid_labels:
                raise RequestError(
                    f"'{box.label}' is not a class. {suggest_closest(box.label, self.run.classes)}"
                )
            x1, y1, x2, y2 = box.corners
            if not (0 <= x1 < x2 <= width and 0 <= y1 < y2 <= height) and box.corners not in stored_corners:
                raise RequestError(
                    f"the box {box.corners} of '{box.label}' is empty, "
                    f"or exceeds the {width} × {height} pixels of {image_id}."
                )

    def _get_size(self, image_id: str) -> tuple[int, int]:
        record = self.run.get_image_record(image_id)
        return int(record["width"]), int(record["height"])

    def _compute_version(self, image_id: str, boxes: list[LabeledBox] | None) -> str:
        """Hash `boxes` with the image's content, since an open page can outlive the run that it shows."""
        image_digest = self.run.get_image_record(image_id).get("digest")
        serialized_boxes = None if boxes is None else _serialize_boxes(boxes)
        return hashlib.sha256(repr((image_digest, serialized_boxes)).encode()).hexdigest()[:16]

    def _describe_image(self, image_id: str, annotation: list[LabeledBox] | None) -> Json:
        size = self._get_size(image_id)
        predictions = to_labeled_boxes(self._predictions.get(image_id, Boxes.none()), size)
        shows_tags = self.run.get_image_record(image_id)["split"] == "train"
        return {
            "id": image_id,
            "size": size,
            "tags": list(self._tags.get(image_id, [])) if shows_tags else None,
            "reason": self._reasons[image_id],
            "predictions": _serialize_boxes([box for box in predictions if _has_area(box)]),
            "annotation": None if annotation is None else _serialize_boxes(annotation),
            "version": self._compute_version(image_id, annotation),
        }


def _round_box(box: LabeledBox | PageBox) -> LabeledBox:
    """Round the corners of `box` to the precision of corrections.csv."""
    return LabeledBox(str(box.label), [round(float(value), 2) for value in box.corners], 1.0)


def _serialize_boxes(boxes: list[LabeledBox]) -> list[Json]:
    return [{"label": box.label, "corners": box.corners} for box in map(_round_box, boxes)]


def _has_area(box: LabeledBox) -> bool:
    x1, y1, x2, y2 = box.corners
    return x1 < x2 and y1 < y2


def _read_suspect_tags(run: Run) -> list[Json]:
    """Return the tags on which another class scores higher, by descending suspicion."""
    if not (run.directory / "suspect_tags.parquet").exists():
        return []
    suspects = run.table("suspect_tags").dropna(subset=["likelier", "suspicion"])
    return suspects[["image_id", "label", "likelier", "suspicion"]].to_dict("records")
