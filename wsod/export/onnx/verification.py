"""Compare an exported model's detections with the run's."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from wsod.data.annotations.dataframes import group_boxes_by_image
from wsod.data.annotations.thresholds import ClassThresholds, get_box_thresholds
from wsod.data.images.decoding import LazyImage
from wsod.errors import WsodError
from wsod.geometry import iou
from wsod.graph.finished_run import Run
from wsod.graph.runner import GraphRunner, ImageValues
from wsod.stages.inputs import check_type
from wsod.values import Boxes

MIN_IOU = 0.5
MIN_SCORE_RATIO = 0.5  # of a counterpart's score to that of the detection


class Agreement(NamedTuple):
    """How many detections of either model have a counterpart among those of the other."""

    matched_count: int
    detection_count: int

    @property
    def fraction(self) -> float:
        return self.matched_count / self.detection_count if self.detection_count else 1.0


def iter_readable_images(run: Run, splits: Iterable[str]) -> Iterator[tuple[str, LazyImage]]:
    """Yield the id and image of each unchanged file of `run`, in a fixed random order in each of `splits`."""
    for split in splits:
        for image_id in np.random.default_rng(0).permutation(run.images.index[run.images["split"] == split]):
            with suppress(WsodError):
                yield image_id, run.open_image(image_id)


def iter_reference_detections(
    run: Run, runner: GraphRunner, output: str
) -> Iterator[tuple[LazyImage, Boxes]]:
    """Yield images of `run` with its stored detections, or else with those of node `output` of `runner`."""
    stored_detections = group_boxes_by_image(run.table("detections"))
    for image_id, image in iter_readable_images(run, ("test", "train")):
        detections = stored_detections.get(image_id)
        if detections is None:
            with suppress(WsodError):  # a model on imported proposals cannot detect by itself
                detections = check_type(ImageValues(runner, image)[output], Boxes)
        if detections is not None:
            yield image, detections


def measure_agreement(pairs: Iterable[tuple[Boxes, Boxes]], thresholds: ClassThresholds) -> Agreement:
    """Match two models' detections in both directions, so that missing and additional boxes both count.

    Args:
        pairs: The detections of each model in each image, at any score and by descending score.
        thresholds: The score of each class from which a detection needs a counterpart. An image's top
            detection always does, so that a high threshold cannot leave nothing to compare.
    """
    matched_count = 0
    detection_count = 0
    for first, second in pairs:
        for boxes, others in ((first, second), (second, first)):
            is_required = boxes.scores >= get_box_thresholds(boxes, thresholds)
            is_required[:1] = True
            matched_count += _count_matched(boxes[is_required], others)
            detection_count += int(is_required.sum())
    return Agreement(matched_count, detection_count)


def _count_matched(boxes: Boxes, others: Boxes) -> int:
    is_same_class = np.asarray(boxes.labels)[:, None] == np.asarray(others.labels)
    is_overlapping = iou(boxes.xyxy, others.xyxy) >= MIN_IOU
    is_confident = others.scores >= MIN_SCORE_RATIO * boxes.scores[:, None]
    return int((is_same_class & is_overlapping & is_confident).any(axis=1).sum())
