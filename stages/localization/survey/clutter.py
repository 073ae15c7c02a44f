"""Clutter: the fraction of a foreground mask that belongs to none of the image's tagged classes.

Otsu's threshold separates every object from the background. A distant object has a discriminant score as
low as clutter has, but its features still resemble its class.

Shapes: H × W patches with C channels, D principal components, K classes, T tagged classes of an image.
"""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional as F

from wsod.stages.localization.discovery.samples import AttentionSample, load_last_layer
from wsod.stages.localization.masks import label_components
from wsod.stages.training_set import TrainingSet

SCORE_POWER = 4  # concentrates a prototype on each image's top-scoring patches
# A component matches a class from this fraction of the similarity of the image's most similar component.
MIN_RELATIVE_SIMILARITY = 0.6


def compute_class_prototypes(
    data: TrainingSet, samples: Mapping[int, AttentionSample], discriminant: Tensor
) -> Tensor:
    """Average the top-scoring patch features of each class.

    Args:
        data: The training set.
        samples: The sampled images, by their index in `data`.
        discriminant: (D, K) weights that score the patches.

    Returns:
        (K, C) unit vectors. A class that no sample has gets zeros.
    """
    sums = torch.zeros(len(data.classes), load_last_layer(data, 0).shape[2])
    for image_index, sample in samples.items():
        scores = sample.compute_scores(discriminant).flatten(0, 1).clamp(min=0)
        weights = F.normalize(F.normalize(scores, dim=0) ** SCORE_POWER, p=1, dim=0)
        sums[sample.class_ids] += weights.T @ normalize_patches(load_last_layer(data, image_index))
    return F.normalize(sums, dim=1)


def compute_clutter_fraction(features: Tensor, mask: Tensor, prototypes: Tensor) -> float:
    """Compute the fraction of a mask's area in connected components that match no prototype.

    Args:
        features: (H, W, C) feature map.
        mask: (H, W) boolean foreground.
        prototypes: (T, C) unit vectors.
    """
    if not mask.any():
        return 0
    component_ids, _ = label_components(mask.numpy())
    membership = F.one_hot(torch.from_numpy(component_ids).flatten().long())[:, 1:].float()
    component_features = F.normalize(membership.T @ normalize_patches(features), dim=1)
    similarities = (component_features @ prototypes.T).clamp(min=0)
    is_clutter = (similarities < MIN_RELATIVE_SIMILARITY * similarities.amax(dim=0)).all(dim=1)
    return float(membership[:, is_clutter].sum() / membership.sum())


def normalize_patches(features: Tensor) -> Tensor:
    """Flatten (H, W, C) `features` to (H × W, C) unit vectors."""
    return F.normalize(features.flatten(0, 1), dim=1)
