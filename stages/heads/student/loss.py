"""The assignment of patches to objects, and the losses of the student's box head.

Objectness learns from a few patches of each object, by task-aligned assignment (Feng et al., 2021, TOOD).
Boxes learn from all of its patches, since all of them vote.

Shapes: B images with at most M labeled boxes, A patches.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import box_iou, generalized_box_iou_loss

from wsod.stages.heads.labels import Labels
from wsod.stages.heads.student.box_head import BoxPredictions

POSITIVES_PER_OBJECT = 5
SCORE_EXPONENT = 0.5
IOU_EXPONENT = 6.0
# Keeps the alignment of a patch inside a box above that of every patch outside it.
MIN_ALIGNMENT = 1e-20
CENTERNESS_DECAY = 0.7
DENSE_IOU_OFFSET = 0.1  # lets centerness decide between boxes that a vote hardly overlaps
ALIGNED_LOSS_WEIGHT = 2.5
DENSE_LOSS_WEIGHT = 3
PADDING_WEIGHT = -1


class LabelBatch(NamedTuple):
    boxes: Tensor  # (B, M, 4) xyxy
    weights: Tensor  # (B, M), which is 0 for an ignored region and negative for padding
    background_weights: Tensor  # (B,)
    offsets: Tensor  # (B, M, A, 2) from each box's center to each patch, and ±1 at the box's edges

    @property
    def is_inside(self) -> Tensor:
        """(B, M, A) booleans: the patch lies in the box."""
        return (self.offsets.abs() <= 1).all(dim=3)


class AlignedTargets(NamedTuple):
    scores: Tensor  # (B, A) in [0, 1], and 0 for background
    boxes: Tensor  # (B, A, 4) xyxy, which counts only where a score is positive
    weights: Tensor  # (B, A) loss weights


def stack_labels(labels: Sequence[Labels], locations: Tensor) -> LabelBatch:
    """Pad and stack `labels`, for the (A, 2) patch `locations`, of which the first is half a stride."""
    box_count = max(len(image.xyxy) for image in labels) or 1
    padded_boxes = np.tile(np.array([0, 0, 1, 1], np.float32), (len(labels), box_count, 1))
    weights = np.full((len(labels), box_count), PADDING_WEIGHT, np.float32)
    for index, image in enumerate(labels):
        padded_boxes[index, : len(image.xyxy)] = image.xyxy
        weights[index, : len(image.xyxy)] = image.weights
    boxes = locations.new_tensor(padded_boxes)
    centers = (boxes[..., :2] + boxes[..., 2:]) / 2
    # An object smaller than a patch must still contain one.
    half_sizes = torch.maximum(boxes[..., 2:] - centers, locations[0])
    return LabelBatch(
        boxes=boxes,
        weights=locations.new_tensor(weights),
        background_weights=locations.new_tensor([image.background_weight for image in labels]),
        offsets=(locations - centers[:, :, None]) / half_sizes[:, :, None],
    )


@torch.no_grad()
def assign_aligned_targets(predictions: BoxPredictions, labels: LabelBatch) -> AlignedTargets:
    """Assign to each object of `labels` the patches inside it whose `predictions` align best with it.

    Returns:
        Targets in which an object's highest score is the best IoU that its patches reach.
    """
    is_inside = labels.is_inside
    is_candidate = is_inside & (labels.weights > 0)[..., None]
    ious = _compute_ious(labels.boxes, predictions.boxes)
    alignments = predictions.logits[:, None].sigmoid() ** SCORE_EXPONENT * ious**IOU_EXPONENT
    alignments = (alignments + MIN_ALIGNMENT) * is_candidate
    thresholds = alignments.topk(min(POSITIVES_PER_OBJECT, ious.shape[2])).values[..., -1:]
    is_positive = is_candidate & (alignments >= thresholds)

    # A patch that several objects select goes to the one that its box overlaps most.
    object_indices, is_assigned = _select_objects(torch.where(is_positive, ious, -1))
    is_positive &= is_assigned
    alignments = alignments * is_positive
    best_ious = (ious * is_positive).amax(dim=2, keepdim=True)
    scores = alignments / alignments.amax(dim=2, keepdim=True).clamp(min=MIN_ALIGNMENT) * best_ious

    in_ignored_region = (is_inside & (labels.weights == 0)[..., None]).any(dim=1)
    weights = labels.background_weights[:, None] * ~in_ignored_region
    weights = torch.maximum(weights, (labels.weights[..., None] * is_candidate).amax(dim=1))
    weights = torch.where(is_positive.any(dim=1), labels.weights.gather(1, object_indices), weights)
    target_boxes = labels.boxes.take_along_dim(object_indices[..., None], dim=1)
    return AlignedTargets(scores.sum(dim=1), target_boxes, weights)


@torch.no_grad()
def assign_dense_targets(votes: Tensor, labels: LabelBatch) -> tuple[Tensor, Tensor]:
    """Assign each patch to the object of `labels` around it that best fits its position and its vote.

    Args:
        votes: (B, A, 4) xyxy boxes.
        labels: The labels, in the same pixels.

    Returns:
        (B, A, 4) target boxes, and (B, A) weights. An object's total weight grows with its side.
    """
    is_candidate = labels.is_inside & (labels.weights > 0)[..., None]
    centerness = (-CENTERNESS_DECAY * labels.offsets.square().sum(dim=3)).exp() * is_candidate
    ious = _compute_ious(labels.boxes, votes)
    object_indices, is_assigned = _select_objects(centerness * (ious + DENSE_IOU_OFFSET))
    weights = centerness * is_assigned
    weights = weights / weights.sum(dim=2, keepdim=True).clamp(min=1).sqrt() * labels.weights[..., None]
    return labels.boxes.take_along_dim(object_indices[..., None], dim=1), weights.sum(dim=1)


def compute_losses(predictions: BoxPredictions, labels: Sequence[Labels]) -> dict[str, Tensor]:
    """Compute binary cross-entropy on IoU-aware targets, and the GIoU losses.

    Args:
        predictions: The box head's output.
        labels: The labels of each image, in the same pixels.

    Returns:
        The scalar losses `objectness`, `box` and `vote`.
    """
    batch = stack_labels(labels, predictions.locations)
    aligned = assign_aligned_targets(predictions, batch)
    aligned_weights = aligned.scores * aligned.weights
    objectness_loss = F.binary_cross_entropy_with_logits(
        predictions.logits, aligned.scores, aligned.weights, reduction="sum"
    )
    aligned_loss = _compute_box_loss(predictions.boxes, aligned.boxes, aligned_weights)
    dense_targets = assign_dense_targets(predictions.votes, batch)
    dense_loss = _compute_box_loss(predictions.boxes, *dense_targets)
    return {
        "objectness": objectness_loss / aligned_weights.sum().clamp(min=1),
        "box": ALIGNED_LOSS_WEIGHT * aligned_loss + DENSE_LOSS_WEIGHT * dense_loss,
        "vote": DENSE_LOSS_WEIGHT * _compute_box_loss(predictions.votes, *dense_targets),
    }


def _compute_box_loss(boxes: Tensor, target_boxes: Tensor, weights: Tensor) -> Tensor:
    return (weights * generalized_box_iou_loss(boxes, target_boxes)).sum() / weights.sum().clamp(min=1)


def _compute_ious(label_boxes: Tensor, boxes: Tensor) -> Tensor:
    """Return the (B, M, A) IoUs of (B, M, 4) `label_boxes` and (B, A, 4) `boxes`."""
    return torch.stack(list(map(box_iou, label_boxes, boxes)))


def _select_objects(priorities: Tensor) -> tuple[Tensor, Tensor]:
    """Return each patch's best object by the (B, M, A) `priorities`, as (B, A) indices and as a mask."""
    object_indices = priorities.argmax(dim=1)
    all_indices = torch.arange(priorities.shape[1], device=priorities.device)
    return object_indices, object_indices[:, None] == all_indices[:, None]
