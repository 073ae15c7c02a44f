"""The model of an attention-based seed method: a discriminant finds objects, and a classifier labels them.

Shapes: H × W patches, C channels of the last layer and L of all layers, D principal components, K classes,
T tagged classes of an image, P peaks.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from wsod.nn.patch_ops import gaussian_pool
from wsod.stages.localization.discovery.classification import assign_tags
from wsod.stages.localization.discovery.samples import project_and_center
from wsod.stages.localization.masks import MASK_THRESHOLD, normalize_by_peak
from wsod.values import FeatureMap

if TYPE_CHECKING:
    from wsod.stages.localization.discovery.seed_methods import AttentionSeeds

MAX_PEAKS_PER_IMAGE = 40
# Keys of the object classifier's tensors in stored checkpoints.
CLASSIFIER_WEIGHT_KEY = "namer"
CLASSIFIER_BIAS_KEY = "namer_bias"


class DiscoveredObjects(NamedTuple):
    """The objects in one image, each represented by a local maximum of the discriminant's scores."""

    masks: Tensor  # (H, W, T) in [0, 1]; classes may overlap
    peak_positions: Tensor  # (P, 2) row and column, highest score first
    embeddings: Tensor  # (P, L)


@dataclass
class SeedModel:
    """Predicts the seed masks of a tagged image.

    Attributes:
        method: Converts the discriminant's scores to masks.
        pooling_sigma: The Gaussian over which an object's embedding is pooled, in patches.
        tensors: (C, D) `components` and (D, K) `discriminant`. `predict_masks` also needs the classifier's
            (L, K) weights and (K,) biases.
    """

    method: AttentionSeeds
    pooling_sigma: float
    tensors: dict[str, Tensor]

    def find_objects(self, view: FeatureMap, class_ids: np.ndarray) -> DiscoveredObjects:
        """Find at least one object in `view`, using the discriminants of the (T,) `class_ids`."""
        projected = project_and_center(view.values, self.tensors["components"])
        scores = projected @ self.tensors["discriminant"][:, class_ids]
        masks = self.method.compute_masks(scores)
        objectness = masks.amax(dim=2)

        heights = normalize_by_peak(scores).amax(dim=2)
        is_candidate = (objectness > MASK_THRESHOLD) | (heights == heights.max())
        is_local_maximum = heights == F.max_pool2d(heights[None], 3, stride=1, padding=1)[0]
        is_peak = is_candidate & is_local_maximum
        order = heights[is_peak].argsort(descending=True, stable=True)
        positions = is_peak.nonzero()[order[:MAX_PEAKS_PER_IMAGE]]

        pooled = gaussian_pool(torch.from_numpy(view.stacked()).float(), objectness, self.pooling_sigma)
        return DiscoveredObjects(masks, positions, pooled[positions[:, 0], positions[:, 1]])

    def predict_masks(self, view: FeatureMap, class_ids: np.ndarray) -> np.ndarray:
        """Predict a mask for each tag. Each patch gets the class probabilities of the nearest peak.

        Args:
            view: The image's features.
            class_ids: (T,) tagged classes.

        Returns:
            (H, W, T) masks, each with a maximum of 1.
        """
        if not len(class_ids):
            return np.zeros((*view.values.shape[:2], 0), np.float32)
        masks, peak_positions, embeddings = self.find_objects(view, class_ids)

        weights = self.tensors[CLASSIFIER_WEIGHT_KEY][:, class_ids]
        biases = self.tensors[CLASSIFIER_BIAS_KEY][class_ids]
        image_indices = torch.zeros(len(peak_positions), dtype=torch.long)
        tags = torch.ones(1, len(class_ids), dtype=torch.bool)
        probabilities = assign_tags(embeddings @ weights + biases, image_indices, tags)

        patch_positions = torch.ones(masks.shape[:2]).nonzero()
        nearest_peaks = torch.cdist(patch_positions.float(), peak_positions.float()).argmin(dim=1)
        masks = masks * probabilities[nearest_peaks].view(masks.shape)
        return normalize_by_peak(masks, 1e-12).numpy()
