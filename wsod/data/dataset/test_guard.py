"""Recognize test annotations among the boxes that training is given, whatever their file or present split."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from wsod.data.annotations.boxes import BoxAnnotation
from wsod.data.annotations.store.annotation import Annotation, ImageContent, are_boxes_equal
from wsod.data.annotations.store.export_log import ExportLog
from wsod.data.annotations.store.matching import ImageMatcher, match_annotations
from wsod.data.annotations.store.test_store import TestAnnotationStore, has_test_marker
from wsod.data.images.metadata import read_image_metadata
from wsod.data.images.near_duplicates import build_duplicate_graph
from wsod.values import ImageRecord

COPIED_BOX_TOLERANCE = 0.02  # as a fraction of the image's side


class TestAnnotationGuard:
    """Decides which annotations training must not read.

    An image is reserved once it has a test annotation or was exported to get one. Training reads no box of
    a reserved image or of its duplicates, since the source of a box cannot be known from the box.

    Args:
        store: The test annotations of the output directory.
        export_logs: The exports of all its runs.
        matcher: The images of the run that is being planned.
    """

    __test__ = False  # not a pytest class

    def __init__(
        self, store: TestAnnotationStore, export_logs: Sequence[ExportLog], matcher: ImageMatcher
    ) -> None:
        self._matcher = matcher
        stored = match_annotations(store.read(), matcher)
        exported = [entry for log in export_logs if log.is_test for entry in log.annotations.values()]
        self._stored = stored.by_image
        self._reserved_keys = {
            key for entry in (*stored.current, *exported) for key in _list_keys(entry.content)
        }

    def is_reserved(self, annotation: Annotation) -> bool:
        """Return whether `annotation` is a test annotation, or could be a copy of one."""
        if has_test_marker(annotation) or not self._reserved_keys.isdisjoint(_list_keys(annotation.content)):
            return True
        image = self._matcher.match(annotation) if self._reserved_keys else None
        if image is None:
            return False
        if not self._reserved_keys.isdisjoint(_list_keys(ImageContent.from_record(image))):
            return True
        return any(_are_near_duplicates(image, other) for other in self._find_equal_boxes(annotation, image))

    def _find_equal_boxes(self, annotation: Annotation, image: ImageRecord) -> Iterator[ImageRecord]:
        """Yield the images whose test annotation has the boxes that `annotation` has in `image`."""
        boxes = _normalize_boxes(annotation, image)
        for image_id, test_annotation in self._stored.items():
            if boxes and len(boxes) == len(test_annotation.boxes):
                test_image = self._matcher.by_id[image_id]
                if are_boxes_equal(
                    boxes, _normalize_boxes(test_annotation, test_image), COPIED_BOX_TOLERANCE
                ):
                    yield test_image


def _list_keys(content: ImageContent | None) -> list[str]:
    return list(filter(None, (content.digest, content.pixel_digest))) if content else []


def _normalize_boxes(annotation: Annotation, image: ImageRecord) -> list[BoxAnnotation]:
    return [
        BoxAnnotation(
            "", box.x1 / image.width, box.y1 / image.height, box.x2 / image.width, box.y2 / image.height
        )
        for box in annotation.boxes
    ]


def _are_near_duplicates(first: ImageRecord, second: ImageRecord) -> bool:
    graph = build_duplicate_graph([read_image_metadata(Path(image.path)) for image in (first, second)])
    return bool(graph.edges.size)
