"""Post-process a head's scores into detections. They never depend on the image's tags."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from wsod.config.settings import Count, NonNegative, UnitInterval
from wsod.geometry import iou
from wsod.stages.base import Node, PerImageNode
from wsod.stages.inputs import ImageInputs
from wsod.values import Boxes


class Detect(PerImageNode[Boxes]):
    """Detections: the head's scores, averaged over the views, after per-class NMS.

    With a `second_head`, it is an ensemble. Two region heads average their scores for the same proposals,
    and two voters pool their votes. The second head reads `second_features` if that input is set.
    """

    output_type = "detections"
    needs = {
        "head": "head",
        "features": "features",
        "proposals": "proposals",
        "second_head": "head",
        "second_features": "features",
    }
    optional = ("proposals", "second_head", "second_features")

    count: Count = 100
    """The maximum number of detections per image. Each class's top detection is kept in addition."""
    nms: UnitInterval = 0.3
    """The IoU threshold of per-class NMS."""
    objectness: NonNegative = 0
    """The head's scores are multiplied by each proposal's score, relative to the top one, to this power."""
    voting: UnitInterval | None = None
    """Box voting: move each detection to the score-weighted mean of the boxes above this IoU with it."""

    def validate_inputs(self, nodes: Mapping[str, Node]) -> Iterator[str]:
        head_name = self.inputs["head"]
        head = nodes[head_name]
        second_name = self.inputs.get("second_head", head_name)
        if nodes[second_name].kind != head.kind:
            yield (
                f".inputs.second_head: an ensemble takes two heads of one kind, but '{head_name}' is a "
                f"{head.kind} and '{second_name}' is a {nodes[second_name].kind}."
            )
        if "proposals" not in self.inputs and not head.finds_boxes:
            yield f".inputs.proposals: head '{head_name}' needs proposals. Name the node that makes them."
        if self.objectness and head.finds_boxes:
            yield (
                f".objectness={self.objectness}: head '{head_name}' predicts its own boxes, which have no "
                "proposal scores. Set it to 0."
            )

    def compute(self, image: ImageInputs) -> Boxes:
        head = image.head()
        views = image.features()
        proposals = image.boxes("proposals") if "proposals" in image else Boxes.none()
        size = image.picture.size
        if "second_head" in image:
            second_views = image.features("second_features") if "second_features" in image else views
            boxes, scores = head.predict_with(image.head("second_head"), views, second_views, proposals, size)
        else:
            boxes, scores = head.predict(views, proposals, size)
        if self.objectness and proposals.scores.any():
            relative_scores = proposals.scores / proposals.scores.max()
            scores = scores * relative_scores[:, None] ** self.objectness
        detections = select_detections(boxes, scores, head.classes, self.nms, self.count)
        if self.voting is None:
            return detections
        return apply_box_voting(detections, boxes, scores, head.classes, self.voting)


def apply_per_class_nms(
    boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray, iou_threshold: float, limit: int | None = None
) -> np.ndarray:
    """Apply non-maximum suppression separately to the boxes of each class.

    Args:
        boxes: (N, 4) xyxy boxes.
        scores: (N,) scores.
        labels: (N,) class ids or class names.
        iou_threshold: A box is suppressed by a higher-scoring box of its class above this IoU.
        limit: The maximum number of boxes to keep per class.

    Returns:
        The indices to keep, by ascending label and then by descending score.
    """
    from wsod.kernels.suppression import nms

    order = np.argsort(labels, kind="stable")
    sorted_labels = labels[order]
    class_starts = np.flatnonzero(sorted_labels[1:] != sorted_labels[:-1]) + 1
    keep_indices = []
    for indices in np.split(order, class_starts):
        if len(indices) > 1:
            indices = indices[nms(boxes[indices], scores[indices], iou_threshold, limit=limit)]
        keep_indices.append(indices)
    return np.concatenate(keep_indices)


def select_detections(
    boxes: np.ndarray, scores: np.ndarray, classes: Sequence[str], iou_threshold: float, max_count: int
) -> Boxes:
    """Select the top detections after per-class NMS.

    Args:
        boxes: (R, 4) xyxy boxes.
        scores: (R, K) class scores. A score of 0 gives no detection.
        classes: The K class names.
        iou_threshold: The IoU threshold of NMS.
        max_count: The number of detections to keep. Each class's top one is kept in addition, for CorLoc.
    """
    class_ids, box_indices = np.nonzero(scores.T > 0)
    candidate_boxes = boxes[box_indices]
    candidate_scores = scores[box_indices, class_ids]
    keep_indices = apply_per_class_nms(candidate_boxes, candidate_scores, class_ids, iou_threshold, max_count)
    is_class_top = np.diff(class_ids[keep_indices], prepend=-1) > 0
    order = np.argsort(-candidate_scores[keep_indices], kind="stable")
    is_selected = (np.arange(len(order)) < max_count) | is_class_top[order]
    selected = keep_indices[order[is_selected]]
    labels = np.array(classes)[class_ids[selected]]
    return Boxes(candidate_boxes[selected], candidate_scores[selected], labels)


def apply_box_voting(
    detections: Boxes, boxes: np.ndarray, scores: np.ndarray, classes: Sequence[str], iou_threshold: float
) -> Boxes:
    """Move each detection to the score-weighted mean of its neighbors (Gidaris and Komodakis, 2015).

    Args:
        detections: The detections after NMS.
        boxes: (R, 4) xyxy boxes before NMS.
        scores: (R, K) class scores of `boxes`.
        classes: The K class names, sorted.
        iou_threshold: A box votes for the detections with which its IoU exceeds this.
    """
    class_scores = scores[:, detections.get_class_ids(classes)].T.astype(np.float64)
    weights = class_scores * (iou(detections.xyxy, boxes) > iou_threshold)
    weight_sums = weights.sum(axis=1, keepdims=True)
    voted_boxes = detections.xyxy.astype(np.float64)
    np.divide(weights @ boxes, weight_sums, out=voted_boxes, where=weight_sums > 0)
    return Boxes(voted_boxes.astype(np.float32), detections.scores, detections.labels)
