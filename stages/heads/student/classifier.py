"""Fit the student's box classifier, by logistic regression with partial labels.

A box that matches no label can still teach: it is of no class that the image is known to lack.

Shapes: N sampled boxes, C feature channels, K classes. The background is the last of K + 1 columns.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wsod.geometry import iou
from wsod.kernels.suppression import nms
from wsod.nn.linalg import compute_std_mean
from wsod.nn.partial_labels import compute_partial_label_losses
from wsod.stages.heads.labels import Labels
from wsod.stages.heads.student.model import StudentDetector, pool_boxes

SAMPLES_PER_VIEW = 16
SAMPLING_NMS = 0.5
MIN_OBJECTNESS = 0.03
POSITIVE_IOU = 0.5
NEGATIVE_IOU = 0.2
MIN_SAMPLE_WEIGHT = 0.1
MIN_RELIABLE_WEIGHT = 0.25
SOLVER_ITERATIONS = 60


class BoxSamples(NamedTuple):
    features: Tensor  # (N, C)
    is_possible: Tensor  # (N, K + 1) bool: the box is of one of these classes
    weights: Tensor  # (N,)


@torch.no_grad()
def sample_boxes(student: StudentDetector, features: Tensor, labels: Labels) -> BoxSamples:
    """Sample the labeled objects of a view, and the boxes that `student` predicts in it.

    Args:
        student: Has a trained box head.
        features: The view's (H, W, C) features.
        labels: The view's labels.
    """
    predictions = student.box_head(features[None])
    boxes = predictions.boxes[0].cpu().numpy()
    scores = predictions.logits[0].sigmoid().cpu().numpy()
    indices = nms(boxes, scores, SAMPLING_NMS, limit=SAMPLES_PER_VIEW)
    indices = indices[scores[indices] >= MIN_OBJECTNESS]
    boxes = np.concatenate([labels.object_boxes, boxes[indices]])
    weights = np.concatenate([labels.weights[labels.weights > 0], scores[indices]])

    is_possible = np.tile(np.append(labels.is_class_incomplete, True), (len(boxes), 1))
    ious = iou(boxes, labels.xyxy)
    box_indices, label_indices = np.nonzero(ious > NEGATIVE_IOU)
    is_possible[box_indices, labels.class_ids[label_indices]] = True
    is_match = (ious >= POSITIVE_IOU) & (labels.weights > 0)
    is_possible[is_match.any(axis=1)] = False
    box_indices, label_indices = np.nonzero(is_match)
    is_possible[box_indices, labels.class_ids[label_indices]] = True

    # Where the pseudo-labels are unreliable, the head's own best box is taken for the tagged object.
    object_count = len(labels.object_boxes)
    if labels.background_weight < MIN_RELIABLE_WEIGHT and object_count and len(indices):
        is_possible[object_count] = np.append(labels.is_class_incomplete, False)

    patch_boxes = torch.from_numpy(boxes / student.box_head.stride).to(features)
    return BoxSamples(
        pool_boxes(features[None], patch_boxes[None])[0],
        torch.from_numpy(is_possible).to(features.device),
        torch.from_numpy(weights).to(features).clamp(min=MIN_SAMPLE_WEIGHT),
    )


def fit_classifier(classifier: nn.Linear, samples: Iterable[BoxSamples], regularization: float) -> None:
    """Set the weights of `classifier` to those that maximize the likelihood of the possible classes.

    Args:
        classifier: Maps C raw channels to K + 1 logits.
        samples: The boxes of each view.
        regularization: The L2 penalty on the weights of standardized features, relative to the mean loss.
    """
    features, is_possible, weights = map(torch.cat, zip(*samples, strict=True))
    std, mean = compute_std_mean(features)
    features = (features - mean) / std
    weight = nn.Parameter(torch.zeros_like(classifier.weight))
    bias = nn.Parameter(torch.zeros_like(classifier.bias))
    solver = torch.optim.LBFGS([weight, bias], max_iter=SOLVER_ITERATIONS, line_search_fn="strong_wolfe")

    def compute_loss() -> Tensor:
        solver.zero_grad()
        losses = compute_partial_label_losses(F.linear(features, weight, bias), is_possible)
        loss = losses @ weights / weights.sum() + regularization * weight.square().sum()
        loss.backward()
        return loss.detach()

    solver.step(compute_loss)
    with torch.no_grad():
        classifier.weight.copy_(weight / std)
        classifier.bias.copy_(bias - classifier.weight @ mean)
