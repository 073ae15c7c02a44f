"""Box voting in ONNX Script: a transcription of `Votes.decode_detections` without proposals.

torch cannot export its loops, whose lengths depend on the image. Each loop carries a single value, because
ONNX Script 0.7 can permute several. Boxes are xyxy, in patches. Shapes: V votes, R boxes, K classes.
"""

from onnxscript import FLOAT, INT64, script
from onnxscript import opset18 as op

from wsod.kernels.votes import (
    DISTANCE_OFFSET,
    DISTANCE_POWER,
    FULL_AGREEMENT_IOU,
    VOTE_AVERAGING_IOU,
    ZERO_AGREEMENT_IOU,
)
from wsod.nn.onnx_ops import box_area, box_iou
from wsod.stages.heads.voter.box_voting import (
    CANDIDATE_NMS_IOU,
    DETECTION_NMS_IOU,
    MAX_CANDIDATES,
    MAX_DETECTIONS,
    MIN_SCORE,
    SUPPRESSION_FRACTIONS,
    SUPPRESSION_IOUS,
)
from wsod.stages.heads.voter.votes import EDGE_REFINEMENT_PASSES, MIN_CLASS_PROBABILITY

ZERO_SUPPRESSION_IOU, FULL_SUPPRESSION_IOU = SUPPRESSION_IOUS
MAX_SUPPRESSION = SUPPRESSION_FRACTIONS[1]


@script()
def apply_linear_ramp(values: FLOAT, low: float, high: float) -> FLOAT:
    """Map `values` linearly from 0 at `low` to 1 at `high`, and clip them to that range."""
    return op.Clip((values - low) / (high - low), 0.0, 1.0)


@script()
def average_nearby_votes(boxes: FLOAT, ious: FLOAT, votes: FLOAT, masses: FLOAT) -> FLOAT:
    """Move (R, 4) `boxes` to the mean of the `votes` with high (R, V) `ious`, weighted by (V,) `masses`."""
    weights = op.Where(ious > VOTE_AVERAGING_IOU, masses, 0.0)
    total_weights = op.ReduceSum(weights, [1])
    return op.Where(total_weights > 0.0, op.MatMul(weights, votes) / total_weights, boxes)


@script()
def compute_support_score(support: FLOAT, areas: FLOAT, fill: FLOAT, half_score_votes: FLOAT) -> FLOAT:
    """Compute `SupportRule(fill, half_score_votes).compute_score(support, areas)`."""
    coverage = op.Min(support / (fill * areas + 1.0), 1.0)
    return op.Sqrt(coverage) * support / (support + half_score_votes)


@script()
def generate_candidates(votes: FLOAT, masses: FLOAT, fill: FLOAT, half_score_votes: FLOAT) -> FLOAT:
    """Mean-shift `votes` twice by `masses`, and apply NMS with scores from `fill` and `half_score_votes`."""
    shifted_boxes = average_nearby_votes(votes, box_iou(votes, votes), votes, masses)
    ious = box_iou(shifted_boxes, votes)
    boxes = average_nearby_votes(shifted_boxes, ious, votes, masses)
    support = op.MatMul(apply_linear_ramp(ious, ZERO_AGREEMENT_IOU, FULL_AGREEMENT_IOU), masses)
    scores = op.Unsqueeze(compute_support_score(support, box_area(boxes), fill, half_score_votes), [0, 1])
    selected = op.NonMaxSuppression(op.Unsqueeze(boxes, [0]), scores, MAX_CANDIDATES, CANDIDATE_NMS_IOU)
    return op.Gather(boxes, selected[:, 2])


@script()
def select_best_score(scores: FLOAT) -> FLOAT:
    """Return a (1, 2) row with the index and the value of the maximum of (R,) `scores`."""
    best_index = op.CastLike(op.ArgMax(scores), scores)
    return op.Unsqueeze(op.Concat(best_index, op.ReduceMax(scores), axis=0), [0])


@script()
def vote_boxes(
    votes: FLOAT, weights: FLOAT, patch_area: FLOAT, fill: FLOAT, half_score_votes: FLOAT
) -> tuple[FLOAT, FLOAT]:
    """Compute `vote_boxes(votes, votes, weights, SupportRule(fill, half_score_votes), patch_area)`."""
    masses = weights * patch_area
    candidates = generate_candidates(votes, masses, fill, half_score_votes)
    areas = box_area(candidates)
    vote_ious = box_iou(candidates, votes)
    agreements = apply_linear_ramp(vote_ious, ZERO_AGREEMENT_IOU, FULL_AGREEMENT_IOU)
    confidences = op.MatMul(agreements, weights) / (op.ReduceSum(agreements, [1], keepdims=0) + 1e-6)
    survives_nms = op.Cast(box_iou(candidates, candidates) < DETECTION_NMS_IOU, to=FLOAT.dtype)
    suppression = MAX_SUPPRESSION * apply_linear_ramp(vote_ious, ZERO_SUPPRESSION_IOU, FULL_SUPPRESSION_IOU)
    retention = 1.0 - suppression

    initial_scores = compute_support_score(op.MatMul(agreements, masses), areas, fill, half_score_votes)
    selections = select_best_score(initial_scores * confidences)
    should_continue = op.Size(selections) > 0
    while should_continue:
        selected_indices = op.Cast(selections[:, 0], to=INT64.dtype)
        remaining_masses = masses * op.ReduceProd(op.Gather(retention, selected_indices), [0], keepdims=0)
        is_eligible = op.ReduceProd(op.Gather(survives_nms, selected_indices), [0], keepdims=0)
        scores = compute_support_score(op.MatMul(agreements, remaining_masses), areas, fill, half_score_votes)
        best = select_best_score(scores * (confidences * is_eligible))
        selections = op.Concat(selections, best, axis=0)
        should_continue = op.And(best[0, 1] >= MIN_SCORE, op.Size(selected_indices) < MAX_DETECTIONS)
    accepted = selections[:-1]  # the last selection failed the loop condition
    return op.Gather(candidates, op.Cast(accepted[:, 0], to=INT64.dtype)), accepted[:, 1]


@script()
def refine_box_edges(boxes: FLOAT, votes: FLOAT, centers: FLOAT, weights: FLOAT, quantile: FLOAT) -> FLOAT:
    """Compute the kernel `refine_box_edges(boxes, votes, centers, weights, quantile)`."""
    outward_signs = op.Constant(value_floats=[-1.0, -1.0, 1.0, 1.0])
    ious = box_iou(boxes, votes)
    assigned_weights = op.Hardmax(ious, axis=0) * op.Where(ious > ZERO_AGREEMENT_IOU, weights, 0.0)
    distances = op.Relu(outward_signs * (op.Unsqueeze(boxes, [1]) - op.Tile(centers, [1, 2])))  # (R, V, 4)
    edge_weights = op.Unsqueeze(assigned_weights, [2]) / op.Pow(distances + DISTANCE_OFFSET, DISTANCE_POWER)

    sorted_edges, order = op.TopK(outward_signs * votes, op.Shape(weights), axis=0, largest=0)
    sorted_weights = op.GatherElements(edge_weights, op.Expand(order, op.Shape(edge_weights)), axis=1)
    cumulative_weights = op.CumSum(sorted_weights, 1)
    total_weights = op.ReduceMax(cumulative_weights, [1])
    upper_edges = op.Where(cumulative_weights >= quantile * total_weights, sorted_edges, 1e9)
    refined_boxes = outward_signs * op.ReduceMin(upper_edges, [1], keepdims=0)

    has_votes = op.ReduceMin(total_weights, [2], keepdims=0) > 0.0
    has_area = op.ReduceMin(refined_boxes[:, 2:] - refined_boxes[:, :2], [1]) > 0.0
    return op.Where(op.And(has_votes, has_area), refined_boxes, boxes)


@script()
def decode_detections(
    votes: FLOAT,
    centers: FLOAT,
    probabilities: FLOAT,
    patch_area: FLOAT,
    voting_share: FLOAT,
    fill: FLOAT,
    half_score_votes: FLOAT,
    side_quantile: FLOAT,
) -> tuple[FLOAT, FLOAT]:
    """Run box voting for each class.

    Args:
        votes: (V, 4) box that each patch predicts.
        centers: (V, 2) xy center of each patch.
        probabilities: (V, K) class probabilities.
        patch_area: The grid area per vote.
        voting_share: The `voter` setting.
        fill: The `voter` setting.
        half_score_votes: The `voter` setting.
        side_quantile: The `voter` setting.

    Returns:
        (R, 4) boxes, and (R, K) scores that are zero outside each box's class.
    """
    max_probabilities = op.ReduceMax(probabilities, [0], keepdims=0)
    class_ids = op.Range(0, op.Size(max_probabilities), 1)
    one_hot = op.Cast(op.Equal(op.Unsqueeze(class_ids, [1]), class_ids), to=FLOAT.dtype)
    fallback_boxes = op.Gather(votes, op.ArgMax(probabilities, axis=0, keepdims=0))
    fallback_scores = op.Where(
        max_probabilities < MIN_CLASS_PROBABILITY,
        max_probabilities * MIN_CLASS_PROBABILITY * max_probabilities,
        0.0,
    )
    detections = op.Concat(fallback_boxes, one_hot * fallback_scores, axis=1)

    probable_class_ids = op.Compress(class_ids, max_probabilities >= MIN_CLASS_PROBABILITY)
    for index in range(op.Size(probable_class_ids)):
        class_id = op.Gather(probable_class_ids, index)
        max_probability = op.Gather(max_probabilities, class_id)
        class_probabilities = op.Gather(probabilities, class_id, axis=1)
        is_voting = class_probabilities >= voting_share * max_probability
        class_votes = op.Compress(votes, is_voting, axis=0)
        class_centers = op.Compress(centers, is_voting, axis=0)
        weights = op.Compress(class_probabilities, is_voting)
        boxes, support_scores = vote_boxes(class_votes, weights, patch_area, fill, half_score_votes)
        for _ in range(EDGE_REFINEMENT_PASSES):
            boxes = refine_box_edges(boxes, class_votes, class_centers, weights, side_quantile)
        scores = op.Unsqueeze(support_scores * max_probability, [1]) * op.Gather(one_hot, class_id)
        detections = op.Concat(detections, op.Concat(boxes, scores, axis=1), axis=0)
    return detections[:, :4], detections[:, 4:]
