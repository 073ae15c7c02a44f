"""Train the model of an attention-based seed method: first its discriminant, then its object classifier."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from wsod.runtime.parallel import thread_map
from wsod.stages.localization.discovery import Discovery
from wsod.stages.localization.discovery.classification import fit_object_classifier
from wsod.stages.localization.discovery.discriminant import fit_discriminant
from wsod.stages.localization.discovery.model import CLASSIFIER_BIAS_KEY, CLASSIFIER_WEIGHT_KEY, SeedModel
from wsod.stages.localization.discovery.samples import (
    AttentionSample,
    compute_principal_components,
    load_attention_samples,
    sample_tagged_images,
)
from wsod.stages.localization.masks import MASK_THRESHOLD, measure_largest_component
from wsod.stages.training_set import TrainingSet

if TYPE_CHECKING:
    from wsod.stages.localization.discovery.seed_methods import AttentionSeeds

POOLING_SIGMA_RATIO = 0.25  # relative to the median object side
MIN_POOLING_SIGMA = 0.7  # in patches


def train_seed_model(method: AttentionSeeds, settings: Discovery, data: TrainingSet) -> SeedModel:
    """Train the model of `method` with `settings` on the images and tags of `data`."""
    components = compute_principal_components(data, settings.channels)
    samples = load_attention_samples(data, settings.attended_images, components).values()
    discriminant, _ = fit_discriminant(method, settings, samples, len(data.classes))

    object_side = _compute_median_object_side(method, samples, discriminant)
    pooling_sigma = max(MIN_POOLING_SIGMA, POOLING_SIGMA_RATIO * object_side)
    model = SeedModel(method, pooling_sigma, {"components": components, "discriminant": discriminant})

    weights, biases = _train_classifier(model, settings, data)
    model.tensors[CLASSIFIER_WEIGHT_KEY] = weights
    model.tensors[CLASSIFIER_BIAS_KEY] = biases
    return model


def _compute_median_object_side(
    method: AttentionSeeds, samples: Iterable[AttentionSample], discriminant: Tensor
) -> float:
    largest_sides = []
    for sample in samples:
        masks = method.compute_masks(sample.compute_scores(discriminant))
        foreground = masks.amax(dim=2) > MASK_THRESHOLD
        largest_sides.append(measure_largest_component(foreground.numpy()))
    return float(np.median(largest_sides))


def _train_classifier(model: SeedModel, settings: Discovery, data: TrainingSet) -> tuple[Tensor, Tensor]:
    def embed_objects(image_index: int) -> Tensor:
        view = data.image(image_index).features()[0]
        return model.find_objects(view, np.flatnonzero(data.tags[image_index])).embeddings

    image_indices = sample_tagged_images(data, settings.max_images)
    embeddings_per_image = list(thread_map(embed_objects, image_indices, "images embedded"))
    object_counts = torch.tensor([len(embeddings) for embeddings in embeddings_per_image])
    embeddings = torch.cat(embeddings_per_image)
    scales = _compute_layer_scales(embeddings, len(model.tensors["components"]))
    weights, biases = fit_object_classifier(
        embeddings * scales,
        torch.repeat_interleave(object_counts),
        torch.from_numpy(data.tags[image_indices]),
        settings.naming_ridge,
        torch.from_numpy(data.unchecked[image_indices]),
    )
    return weights * scales[:, None], biases


def _compute_layer_scales(embeddings: Tensor, channels_per_layer: int) -> Tensor:
    """Return (L,) factors that scale each layer of (N, L) `embeddings` to a variance of 1 / layer count.

    Each layer has `channels_per_layer` channels. After scaling, one ridge suits every backbone.
    """
    layers = embeddings.view(len(embeddings), -1, channels_per_layer)
    layer_count = layers.shape[1]
    variances = layers.var(dim=0, correction=0).mean(dim=1) * layer_count
    return (variances + 1e-9).rsqrt().repeat_interleave(channels_per_layer)
