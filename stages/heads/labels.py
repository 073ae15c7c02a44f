"""The training labels of a detector: objects, and regions that are neither object nor background."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wsod.stages.pseudo_labels import compute_best_scores, compute_typical_scores
from wsod.values import Boxes


@dataclass(frozen=True)
class Labels:
    """The M labeled boxes of one image or view, with K classes."""

    xyxy: np.ndarray  # (M, 4) float32, in its pixels
    class_ids: np.ndarray  # (M,) int64
    weights: np.ndarray  # (M,) float32 loss weights. With 0, the box is neither object nor background.
    is_class_incomplete: np.ndarray  # (K,) bool: the class may have objects without a box
    background_weight: float = 1  # the loss weight of locations outside the boxes

    @property
    def object_boxes(self) -> np.ndarray:
        """The boxes that are not ignored."""
        return self.xyxy[self.weights > 0]


def convert_annotations(
    annotations: Boxes, classes: Sequence[str], is_unchecked: np.ndarray, pseudo_labels: Labels | None
) -> Labels:
    """Convert one image's annotations to labels.

    Args:
        annotations: The image's boxes, which are complete for the classes that were checked.
        classes: The K sorted class names.
        is_unchecked: (K,) booleans: the classes that were added after the image was annotated.
        pseudo_labels: Any of the same image. Those of an unchecked class become ignored regions.
    """
    boxes = annotations.xyxy
    class_ids = annotations.get_class_ids(classes)
    if pseudo_labels:
        is_ignored = is_unchecked[pseudo_labels.class_ids]
        boxes = np.concatenate([boxes, pseudo_labels.xyxy[is_ignored]])
        class_ids = np.concatenate([class_ids, pseudo_labels.class_ids[is_ignored]])
    weights = (np.arange(len(boxes)) < len(annotations)).astype(np.float32)
    return Labels(boxes, class_ids, weights, is_unchecked)


def convert_to_pseudo_labels(
    detections: Sequence[Boxes],
    tags: np.ndarray,
    unchecked: np.ndarray,
    classes: Sequence[str],
    object_threshold: float,
    ignore_threshold: float,
) -> list[Labels]:
    """Turn a teacher's detections into pseudo-labels.

    The best box of each tagged class is an object. The thresholds apply to a score divided by the median
    score of its class's best boxes, so they do not depend on the teacher's calibration.

    Args:
        detections: The teacher's detections in each of N images, in descending order of score.
        tags: (N, K) booleans.
        unchecked: (N, K) booleans: the classes that may be present without a tag.
        classes: The K sorted class names.
        object_threshold: The relative score from which any other box is an object.
        ignore_threshold: The relative score from which a box that is not an object is ignored.

    Returns:
        The labels of each image.
    """
    if not detections:
        return []
    best_scores = compute_best_scores(detections, classes)
    typical_scores = compute_typical_scores(best_scores, tags)
    labels = []
    for index, boxes in enumerate(detections):
        box_class_ids = boxes.get_class_ids(classes)
        relative_scores = boxes.scores / typical_scores[box_class_ids]
        is_best = boxes.scores == best_scores[index, box_class_ids]
        is_object = (relative_scores >= object_threshold) | (is_best & tags[index, box_class_ids])
        is_possible = tags[index] | unchecked[index]
        keep = is_possible[box_class_ids] & (is_object | (relative_scores >= ignore_threshold))
        has_unlocated_class = (tags[index] & (best_scores[index] == 0)).any()
        weights = is_object[keep].astype(np.float32)
        labels.append(
            Labels(
                boxes.xyxy[keep], box_class_ids[keep], weights, is_possible, float(not has_unlocated_class)
            )
        )
    return labels
