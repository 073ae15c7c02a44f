"""Classify discovered objects from image tags, by multiple-instance learning.

Every object belongs to one of its image's tagged classes, and every tag has at least one object.
Shapes: N objects, C channels, K classes, M images.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from wsod.nn.linalg import compute_leave_one_out, solve_ridge

# Softmax temperatures for regression outputs whose targets are 0 and 1. Annealing hardens the assignments.
INITIAL_TEMPERATURE = 0.1
FINAL_TEMPERATURE = 0.05
EM_ITERATIONS = 40
BALANCING_ITERATIONS = 5
# Probabilities are divided by this power of the class's object count in the image. Otherwise a frequent
# class absorbs the rare ones.
BALANCING_POWER = 0.3


def assign_tags(
    scores: Tensor,
    image_indices: Tensor,
    tags: Tensor,
    temperature: float = FINAL_TEMPERATURE,
    unchecked: Tensor | None = None,
) -> Tensor:
    """Softly assign objects to their images' tags, with Sinkhorn-like balancing.

    Args:
        scores: (N, K) classifier outputs.
        image_indices: (N,) row of `tags` for each object.
        tags: (M, K) booleans.
        temperature: Softmax temperature.
        unchecked: (M, K) booleans for classes that an image may contain but need not.

    Returns:
        (N, K) probabilities. Each row sums to 1.
    """
    if unchecked is None:
        unchecked = torch.zeros_like(tags)
    is_optional = unchecked[image_indices]
    is_allowed = tags[image_indices] | is_optional
    probabilities = (scores / temperature).masked_fill(~is_allowed, -torch.inf).softmax(dim=1)
    for _ in range(BALANCING_ITERATIONS):
        image_counts = torch.zeros(tags.shape).index_add_(0, image_indices, probabilities)
        counts = image_counts[image_indices].clamp(min=1e-9)
        counts = torch.where(is_optional, counts.clamp(min=1), counts)
        divisors = torch.minimum(counts, counts**BALANCING_POWER)
        probabilities = F.normalize(probabilities / divisors, p=1, dim=1)
    return probabilities


def fit_object_classifier(
    embeddings: Tensor, image_indices: Tensor, tags: Tensor, ridge: float, unchecked: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Fit a linear classifier by expectation maximization over a weighted ridge regression.

    The E-step uses leave-one-out predictions. Otherwise each object would confirm its current assignment.

    Args:
        embeddings: (N, C) object features.
        image_indices: (N,) row of `tags` for each object.
        tags: (M, K) booleans. Every image has at least one tag.
        ridge: L2 penalty, relative to the total sample weight.
        unchecked: As in `assign_tags`.

    Returns:
        (C, K) weights and (K,) biases.
    """
    mean = embeddings.mean(dim=0)
    inputs = F.pad(embeddings - mean, (0, 1), value=1)
    object_tags = tags[image_indices].float()
    # An object in an image with few tags has a less ambiguous label, and a higher weight.
    weighted_inputs = inputs / object_tags.sum(dim=1, keepdim=True)
    total_weight = weighted_inputs[:, -1].sum()
    pseudo_inverse = solve_ridge(weighted_inputs.T @ inputs, weighted_inputs.T, ridge * total_weight)
    leverage = (inputs * pseudo_inverse.T).sum(dim=1, keepdim=True)

    probabilities = F.normalize(object_tags, p=1, dim=1)
    for temperature in np.geomspace(INITIAL_TEMPERATURE, FINAL_TEMPERATURE, EM_ITERATIONS):
        predictions = inputs @ (pseudo_inverse @ probabilities)
        scores = compute_leave_one_out(predictions, probabilities, leverage)
        probabilities = assign_tags(scores, image_indices, tags, temperature, unchecked)

    coefficients = pseudo_inverse @ probabilities
    weights = coefficients[:-1]
    return weights, coefficients[-1] - mean @ weights
