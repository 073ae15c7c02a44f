"""The ONNX form of `Blend`. `DenseDetector` needs none, because torch exports its `forward`."""

from onnxscript import FLOAT, INT64, script
from onnxscript import opset18 as op

from wsod.nn.onnx_ops import box_iou


@script()
def fuse_detections(
    boxes: FLOAT,
    scores: FLOAT,
    teacher_boxes: FLOAT,
    teacher_scores: FLOAT,
    teacher_labels: INT64,
    teacher_weights: FLOAT,
    teacher_scales: FLOAT,
    iou_threshold: FLOAT,
) -> tuple[FLOAT, FLOAT]:
    """Weight and fuse two sets of detections, as `Blend.compute` does before NMS.

    Args:
        boxes: (R, 4) xyxy boxes of the dense head.
        scores: (R, K) class scores of `boxes`.
        teacher_boxes: (T, 4) xyxy boxes of the teacher.
        teacher_scores: (T,) scores of `teacher_boxes`.
        teacher_labels: (T,) class ids of `teacher_boxes`.
        teacher_weights: (K,) fusion weights of the teacher, in [0, 1].
        teacher_scales: (K,) factors that calibrate the teacher's scores to the dense head's.
        iou_threshold: Pairs above this IoU are fused.

    Returns:
        (R + T + P, 4) boxes and their (R + T + P, K) scores, for P pairs.
    """
    weighted_scores = scores - scores * teacher_weights
    calibrated_scores = op.Min(teacher_scores * op.Gather(teacher_scales, teacher_labels), 1.0)
    weighted_teacher_scores = calibrated_scores * op.Gather(teacher_weights, teacher_labels)
    one_hot = op.OneHot(teacher_labels, op.Shape(teacher_weights), op.Constant(value_floats=[0.0, 1.0]))

    pairs = op.NonZero(box_iou(boxes, teacher_boxes) > iou_threshold)
    head_indices = pairs[0]
    teacher_indices = pairs[1]
    paired_one_hot = op.Gather(one_hot, teacher_indices)
    paired_teacher_scores = op.Unsqueeze(op.Gather(weighted_teacher_scores, teacher_indices), [1])
    paired_head_scores = op.ReduceSum(op.Gather(weighted_scores, head_indices) * paired_one_hot, [1])
    score_sums = paired_head_scores + paired_teacher_scores
    paired_boxes = op.Gather(boxes, head_indices)
    offsets = op.Gather(teacher_boxes, teacher_indices) - paired_boxes
    fused_boxes = paired_boxes + paired_teacher_scores / op.Max(score_sums, 1e-12) * offsets

    teacher_class_scores = one_hot * op.Unsqueeze(weighted_teacher_scores, [1])
    all_scores = op.Concat(weighted_scores, teacher_class_scores, paired_one_hot * score_sums, axis=0)
    return op.Concat(boxes, teacher_boxes, fused_boxes, axis=0), all_scores
