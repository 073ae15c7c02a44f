"""The ONNX form of the post-processing in detect.py."""

from onnxscript import FLOAT, INT64, script
from onnxscript import opset18 as op

from wsod.nn.onnx_ops import box_iou


@script()
def select_detections(
    boxes: FLOAT, scores: FLOAT, iou_threshold: FLOAT, max_count: INT64
) -> tuple[FLOAT, FLOAT, INT64]:
    """Select the top detections after per-class NMS.

    Args:
        boxes: (R, 4) xyxy boxes.
        scores: (R, K) class scores. A score of 0 gives no detection.
        iou_threshold: The IoU threshold of NMS.
        max_count: (1,) maximum number of detections N.

    Returns:
        (N, 4) boxes, (N,) descending scores and (N,) class ids.
    """
    class_scores = op.Unsqueeze(op.Transpose(scores), [0])
    # Each row holds a batch index, a class id and a box index.
    keep_indices = op.NonMaxSuppression(op.Unsqueeze(boxes, [0]), class_scores, max_count, iou_threshold, 0.0)
    count = op.Min(op.Shape(keep_indices, end=1), max_count)
    top_scores, order = op.TopK(op.GatherND(class_scores, keep_indices), count)
    top_indices = op.Gather(keep_indices, order)
    return op.Gather(boxes, top_indices[:, 2]), top_scores, top_indices[:, 1]


@script()
def apply_box_voting(
    detections: FLOAT, labels: INT64, boxes: FLOAT, scores: FLOAT, iou_threshold: FLOAT
) -> FLOAT:
    """Move each detection to the score-weighted mean of its neighbors.

    Args:
        detections: (N, 4) xyxy boxes after NMS.
        labels: (N,) class ids of `detections`.
        boxes: (R, 4) xyxy boxes before NMS.
        scores: (R, K) class scores of `boxes`.
        iou_threshold: A box votes for the detections with which its IoU exceeds this.
    """
    class_scores = op.Gather(op.Transpose(scores), labels)
    weights = op.Where(box_iou(detections, boxes) > iou_threshold, class_scores, 0.0)
    weight_sums = op.ReduceSum(weights, [1])
    return op.Where(weight_sums > 0.0, op.MatMul(weights, boxes) / weight_sums, detections)
