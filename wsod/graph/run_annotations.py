"""A finished run's annotations by image id, as review, export and evaluation use them."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from wsod.data.annotations.boxes import BoxAnnotation, convert_to_pixels
from wsod.data.annotations.labeled_images import LabeledBox, LabeledImage
from wsod.data.annotations.store.annotation import (
    MODEL_SOURCE,
    REVIEW_SOURCE,
    Annotation,
    ImageContent,
    round_boxes,
)
from wsod.data.annotations.store.export_log import write_export_log
from wsod.data.annotations.store.importing import ClassNames
from wsod.data.annotations.store.matching import MatchedAnnotations, describe_unmatched, match_annotations
from wsod.data.annotations.store.run_store import AnnotationStore, ensure_digests
from wsod.errors import WsodError
from wsod.graph.finished_run import Run

BoxesByImage = dict[str, list[LabeledBox]]  # by image id. An empty list is an image with no object.


class RunAnnotations:
    """The annotations in `store`, matched to the images of `run`."""

    def __init__(self, run: Run, store: AnnotationStore) -> None:
        self._store = store
        self._matcher = self._store.matcher  # read now, so that it stays that of `run` during retraining
        self._class_names = ClassNames(run.classes)
        self.path = self._store.path

    def read_boxes(self) -> BoxesByImage:
        """Read the file again, since another page or a spreadsheet may have changed it."""
        return self._get_boxes(self._read_matched())

    def read_annotations(self) -> dict[str, list[BoxAnnotation]]:
        """Read the boxes as `read_boxes` does, with their `difficult` flags."""
        return self._clip_boxes(self._read_matched())

    def get_warnings(self) -> list[str]:
        """Return messages that name the annotations whose image has changed or is not in the run."""
        return describe_unmatched(self._read_matched().unmatched, self._matcher, self.path.name)

    @contextmanager
    def edit_boxes(self) -> Iterator[BoxesByImage]:
        """Yield the boxes under a lock, and save the block's changes to them if it succeeds."""
        with self._store.lock():
            annotations = self._read_matched()
            before = self._get_boxes(annotations)
            after = {image_id: list(boxes) for image_id, boxes in before.items()}
            yield after
            for image_id in before.keys() - after.keys():
                annotations.superseded.append(annotations.by_image.pop(image_id))
            new_versions = []
            for image_id, boxes in after.items():
                if boxes != before.get(image_id):
                    new_versions.append(self._create_annotation(image_id, boxes, REVIEW_SOURCE))
                    annotations.by_image[image_id] = new_versions[-1]
            self._store.write(annotations, new_versions)

    def record_export(self, export_format: str, images: Iterable[LabeledImage]) -> None:
        """Log that `images` were exported as `export_format`, for the import of their corrections."""
        stored = self._read_matched().by_image
        exported = {
            image.name: stored.get(image.image_id)
            or self._create_annotation(image.image_id, image.boxes, MODEL_SOURCE)
            for image in images
        }
        write_export_log(self._store.run_directory, export_format, exported, self._store.is_test)

    def _read_matched(self) -> MatchedAnnotations:
        return match_annotations(self._store.read(), self._matcher)

    def _get_boxes(self, annotations: MatchedAnnotations) -> BoxesByImage:
        return {
            image_id: [LabeledBox(box.label, list(box[1:5]), 1.0) for box in boxes]
            for image_id, boxes in self._clip_boxes(annotations).items()
        }

    def _clip_boxes(self, annotations: MatchedAnnotations) -> dict[str, list[BoxAnnotation]]:
        boxes_by_image = {}
        for image_id, annotation in annotations.by_image.items():
            image = self._matcher.by_id[image_id]
            boxes = self._class_names.normalize(annotation.boxes)
            try:
                boxes_by_image[image_id] = convert_to_pixels(boxes, None, (image.width, image.height))
            except WsodError as error:
                raise WsodError(f"{self.path}, {image_id}: {error}") from None
        return boxes_by_image

    def _create_annotation(self, image_id: str, boxes: Iterable[LabeledBox], source: str) -> Annotation:
        content = ImageContent.from_record(ensure_digests(self._matcher.by_id[image_id]))
        rounded_boxes = round_boxes([BoxAnnotation(box.label, *box.corners) for box in boxes])  # type: ignore[arg-type]
        return Annotation(image_id, content, rounded_boxes, source, round(time.time(), 6))
