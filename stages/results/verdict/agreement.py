"""Estimate each class's precision and recall over all objects, from the agreement of independent methods.

The node `instances` gives each of its candidates a probability of being an object, from a segmenter and a
voter. A detection is as likely to be correct as the candidate that it matches, and the selected candidates'
probabilities add up to the expected number of objects.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from wsod.geometry import CORNERS, Size, area, intersection, iou
from wsod.metrics.average_precision import MATCH_IOU
from wsod.stages.results.verdict.instances import MAX_AREA_RATIO, MIN_CONTAINMENT, find_merged_boxes
from wsod.values import Boxes

AGREEMENT_IOU = 0.6
UNMATCHED_PROBABILITY = 0.1  # that a detection is correct although no candidate agrees with it
MIN_OBJECT_PROBABILITY = 0.1
CONFIDENT_PROBABILITY = 0.4
WHOLE_FRAME_FRACTION = 0.6  # of the image's area
SMALL_SIDE_FRACTION = 0.1  # of the image's long side


class ImageAgreement(NamedTuple):
    """The measures of one class in one of its images. The first four are expected counts."""

    detection_count: int
    correct_count: float
    object_count: float
    missed_small_count: float
    top_box_probability: float
    is_merged: bool
    is_part: bool
    is_whole_frame: bool


def measure_agreement(
    detections: Boxes, candidates: Boxes, instances: Boxes, size: Size, tag_count: int
) -> ImageAgreement:
    """Compare the detections of one class in one image with the segmenter's boxes.

    Args:
        detections: Those that reach the threshold.
        candidates: All candidates of the class, with their probabilities as scores.
        instances: The selected candidates, likewise.
        size: The image's size.
        tag_count: The number of objects that the tag gives, or -1 if it has no count.
    """
    agreeing_scores = (iou(detections.xyxy, candidates.xyxy) >= AGREEMENT_IOU) * candidates.scores
    probabilities = agreeing_scores.max(axis=1, initial=UNMATCHED_PROBABILITY)
    is_duplicate = np.tril(iou(detections.xyxy, detections.xyxy) > MATCH_IOU, -1).any(axis=1)
    correct_count = probabilities[~is_duplicate].sum()

    instances = instances[instances.scores >= MIN_OBJECT_PROBABILITY]
    is_missed = (iou(instances.xyxy, detections.xyxy) < MATCH_IOU).all(axis=1)
    is_small = np.sqrt(area(instances.xyxy)) < SMALL_SIDE_FRACTION * max(size)
    object_count = tag_count if tag_count > 0 else max(1, correct_count + instances.scores[is_missed].sum())

    top_box = detections.xyxy[:1]
    confident = instances[instances.scores >= CONFIDENT_PROBABILITY]
    is_contained = intersection(top_box[:, None], confident.xyxy) >= MIN_CONTAINMENT * area(top_box)[:, None]
    is_contained &= area(top_box)[:, None] <= MAX_AREA_RATIO * area(confident.xyxy)
    return ImageAgreement(
        detection_count=len(detections),
        correct_count=min(correct_count, object_count),
        object_count=object_count,
        missed_small_count=instances.scores[is_missed & is_small].sum(),
        top_box_probability=probabilities[:1].sum(),
        is_merged=bool(find_merged_boxes(detections, confident).any()),
        is_part=bool(is_contained.any()),
        is_whole_frame=bool((area(top_box) >= WHOLE_FRAME_FRACTION * np.prod(size)).any()),
    )


def group_boxes(table: pd.DataFrame) -> dict[tuple[str, str], Boxes]:
    """Return the boxes of `table` by image ID and label."""
    boxes = Boxes(table[CORNERS].to_numpy(np.float32), table["score"].to_numpy(np.float32))
    return {key: boxes[rows] for key, rows in table.groupby(["image_id", "label"]).indices.items()}
