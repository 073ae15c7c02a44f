"""A linear discriminant for each class: its salient patches against the other patches of the same images.

Features are centered per image, so scene context that correlates with a tag has no effect, and no negative
images are needed. Shapes: H × W patches, D principal components, K classes, T tagged classes of an image.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from wsod.nn.linalg import compute_second_moment, solve_ridge
from wsod.stages.localization.discovery import Discovery
from wsod.stages.localization.discovery.samples import AttentionSample

if TYPE_CHECKING:
    from wsod.stages.localization.discovery.seed_methods import AttentionSeeds


def fit_discriminant(
    method: AttentionSeeds, settings: Discovery, samples: Collection[AttentionSample], class_count: int
) -> tuple[Tensor, Tensor]:
    """Fit a regularized LDA to the saliency maps, and then repeatedly to its own masks.

    Args:
        method: Supplies the patch weights, the masks and the number of rounds.
        settings: Supplies the shrinkage.
        samples: The training images. There must be at least one.
        class_count: K.

    Returns:
        (D, K) weights, and the (K, D) mean foreground feature of each class, summed over its images.
    """
    second_moments = (compute_second_moment(sample.features.flatten(0, 1)) for sample in samples)
    covariance = sum(second_moments) / len(samples)
    assert isinstance(covariance, Tensor)
    ridge = settings.shrinkage * covariance.diag().mean() + 1e-9

    discriminant = None
    for _ in range(method.get_round_count(settings)):
        class_means = torch.zeros(class_count, len(covariance))
        for sample in samples:
            patch_weights = _compute_patch_weights(method, sample, discriminant).flatten(0, 1)
            patch_weights = patch_weights / (patch_weights.sum(dim=0) + 1e-9)
            class_means[sample.class_ids] += patch_weights.T @ sample.features.flatten(0, 1)
        discriminant = solve_ridge(covariance, class_means.T, ridge)
    assert discriminant is not None

    # A class without samples gets the class-agnostic discriminant.
    is_unseen = ~class_means.any(dim=1)
    discriminant[:, is_unseen] = discriminant.mean(dim=1, keepdim=True)
    return discriminant, class_means


def _compute_patch_weights(
    method: AttentionSeeds, sample: AttentionSample, discriminant: Tensor | None
) -> Tensor:
    """Return `method`'s (H, W, T) weights for `sample`, or (H, W, 1) if there is no `discriminant` yet."""
    prior = method.get_foreground_prior(sample)
    if discriminant is None:
        return (sample.saliency * prior)[..., None] ** method.saliency_power
    masks = method.compute_training_masks(sample.compute_scores(discriminant))
    return masks**2 * (sample.saliency.sqrt() * prior)[..., None]
