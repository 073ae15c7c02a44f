"""Statistics of the images' salient foreground and attention peaks.

Shapes: H × W patches with C channels, D principal components, K classes, T tagged classes of an image.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from wsod.nn.patch_ops import smooth_by_similarity
from wsod.runtime.parallel import thread_map
from wsod.stages.localization.discovery import Discovery
from wsod.stages.localization.discovery.discriminant import fit_discriminant
from wsod.stages.localization.discovery.samples import (
    compute_principal_components,
    load_attention_samples,
    load_last_layer,
)
from wsod.stages.localization.discovery.seed_methods import PEAK_SEEDS, SUBJECT_SEEDS
from wsod.stages.localization.masks import MASK_THRESHOLD, measure_largest_component
from wsod.stages.localization.survey.clutter import (
    compute_class_prototypes,
    compute_clutter_fraction,
    normalize_patches,
)
from wsod.stages.training_set import TrainingSet

# A peak's surround is a ring, in patches. It starts after a gap, as adjacent patches overlap the peak.
SURROUND_GAP = 1
SURROUND_WIDTH = 2


class SurveyStatistics(NamedTuple):
    """The survey's measurements. The field names are keys of the stored metadata.

    Attributes:
        leak: Affinity leakage: the mean fraction of the foreground's patch affinity that goes outside it.
        clutter: Mean fraction of the foreground in components that are dissimilar to the tagged classes.
        halo: Median ratio of the attention in the peaks' surround to the attention beyond it.
        contrast: Median cosine distance between the features of the peaks and of their surround.
        side: Median side of an image's largest peak, in patches.
        kinship: Inter-class similarity: the mean cosine similarity of two classes' centered mean features.
        tags: Mean number of tags of a tagged image.
    """

    leak: float
    clutter: float
    halo: float
    contrast: float
    side: float
    kinship: float
    tags: float


def compute_statistics(data: TrainingSet, max_images: int, settings: Discovery) -> SurveyStatistics:
    """Measure at most `max_images` of `data`, on the masks that `settings` would discover."""
    components = compute_principal_components(data, settings.channels)
    samples = load_attention_samples(data, max_images, components)
    class_count = len(data.classes)
    subject_weights, class_means = fit_discriminant(SUBJECT_SEEDS, settings, samples.values(), class_count)
    peak_weights, _ = fit_discriminant(PEAK_SEEDS, settings, samples.values(), class_count)
    prototypes = compute_class_prototypes(data, samples, subject_weights)

    def measure_image(image_index: int) -> tuple[float, ...]:
        sample = samples[image_index]
        features = load_last_layer(data, image_index)

        subject_masks = SUBJECT_SEEDS.compute_masks(sample.compute_scores(subject_weights)) > MASK_THRESHOLD
        leakage = _compute_affinity_leakage(features, subject_masks.float())
        clutter = compute_clutter_fraction(features, subject_masks.any(dim=2), prototypes[sample.class_ids])

        peak_mask = PEAK_SEEDS.compute_masks(sample.compute_scores(peak_weights)).amax(dim=2) > MASK_THRESHOLD
        surround_ratio, contrast = _measure_surround(features, sample.saliency, peak_mask.float())
        return leakage, clutter, surround_ratio, contrast, measure_largest_component(peak_mask.numpy())

    measurements = list(thread_map(measure_image, list(samples), "images measured"))
    leakages, clutters, surround_ratios, contrasts, peak_sides = np.transpose(measurements)
    statistics = SurveyStatistics(
        leak=leakages.mean(),
        clutter=clutters.mean(),
        halo=np.median(surround_ratios),
        contrast=np.median(contrasts),
        side=np.median(peak_sides),
        kinship=_compute_interclass_similarity(class_means),
        tags=data.tags.sum() / data.tags.any(axis=1).sum(),
    )
    return SurveyStatistics(*(round(float(value), 3) for value in statistics))


def _compute_affinity_leakage(features: Tensor, masks: Tensor) -> float:
    """Return the mean fraction of each of the (H, W, T) `masks` that smoothing by `features` removes."""
    retained_areas = (smooth_by_similarity(features, masks) * masks).sum(dim=(0, 1))
    areas = masks.sum(dim=(0, 1)).clamp(min=1)
    return 1 - (retained_areas / areas).mean().item()


def _measure_surround(features: Tensor, saliency: Tensor, peak_mask: Tensor) -> tuple[float, float]:
    """Return the surround's `saliency` ratio and its contrast in `features`, for an (H, W) `peak_mask`."""
    inner_mask = _dilate_mask(peak_mask, SURROUND_GAP)
    outer_mask = _dilate_mask(peak_mask, SURROUND_GAP + SURROUND_WIDTH)
    regions = torch.stack([peak_mask, outer_mask - inner_mask, 1 - outer_mask]).flatten(1)
    pooling_weights = F.normalize(regions, p=1, dim=1)
    _, surround_saliency, distant_saliency = (pooling_weights @ saliency.flatten()).tolist()
    peak_feature, surround_feature, _ = F.normalize(pooling_weights @ normalize_patches(features), dim=1)
    return surround_saliency / (distant_saliency + 1e-3), 1 - (peak_feature @ surround_feature).item()


def _dilate_mask(mask: Tensor, radius: int) -> Tensor:
    return F.max_pool2d(mask[None], 2 * radius + 1, stride=1, padding=radius)[0]


def _compute_interclass_similarity(class_means: Tensor) -> float:
    """Return the mean cosine similarity of distinct nonzero rows of (K, D) `class_means`, or 1 if none."""
    directions = F.normalize(class_means[class_means.any(dim=1)], dim=1)
    is_off_diagonal = ~torch.eye(len(directions), dtype=torch.bool)
    similarities = (directions @ directions.T)[is_off_diagonal]
    return similarities.mean().item() if len(similarities) else 1
