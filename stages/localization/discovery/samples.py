"""The training samples of the discriminant: PCA features and attention maps of tagged images.

Shapes: H × W patches with C channels, D principal components, K classes, T tagged classes of an image.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from wsod.nn.linalg import compute_principal_axes
from wsod.nn.patch_ops import compute_border_prior, smooth_by_similarity
from wsod.runtime.parallel import thread_map
from wsod.stages.training_set import TrainingSet

PCA_IMAGE_COUNT = 64
# Over this range of attention, a border patch changes from background to part of a truncated object.
TRUNCATION_ATTENTION_RANGE = (1 / 3, 1)


class AttentionSample(NamedTuple):
    """One tagged image.

    Attributes:
        features: (H, W, D) principal components, minus their mean over the image.
        saliency: (H, W) attention of the class token, with a mean of 1.
        foreground_prior: (H, W) dissimilarity to the image border, in [0, 1].
        close_up_prior: The same, except that salient border patches do not count as background if the image
            has a single tag, since it may then be a close-up.
        class_ids: (T,) tagged classes.
    """

    features: Tensor
    saliency: Tensor
    foreground_prior: Tensor
    close_up_prior: Tensor
    class_ids: np.ndarray

    def compute_scores(self, discriminant: Tensor) -> Tensor:
        """Return the (H, W, T) scores of the tagged classes under the (D, K) weights `discriminant`."""
        return self.features @ discriminant[:, self.class_ids]


def sample_tagged_images(data: TrainingSet, max_images: int) -> list[int]:
    """Return the indices of the tagged images in a sample of at most `max_images` from `data`."""
    return [index for index in data.sample(max_images) if data.tags[index].any()]


def load_last_layer(data: TrainingSet, image_index: int) -> Tensor:
    """Return the (H, W, C) float32 last-layer features of image `image_index` of `data`."""
    return torch.from_numpy(data.image(image_index).features()[0].values).float()


def compute_principal_components(data: TrainingSet, count: int) -> Tensor:
    """Return the (C, `count`) principal axes of the last-layer patch features of `data`."""
    image_indices = data.sample(PCA_IMAGE_COUNT)
    patches = torch.cat([load_last_layer(data, index).flatten(0, 1) for index in image_indices])
    _, axes = compute_principal_axes(patches.T.cov(), count)
    return axes


def project_and_center(features: np.ndarray, components: Tensor) -> Tensor:
    """Project (H, W, C) `features` onto (C, D) `components`, and subtract the mean over the image."""
    projected = torch.from_numpy(features).float() @ components
    return projected - projected.mean(dim=(0, 1))


def load_attention_samples(
    data: TrainingSet, max_images: int, components: Tensor
) -> dict[int, AttentionSample]:
    """Load at most `max_images` tagged images of `data` by index, projected onto (C, D) `components`."""

    def load_sample(image_index: int) -> AttentionSample:
        view = data.image(image_index).features()[0]
        saliency = torch.from_numpy(view.attention).float()
        features = torch.from_numpy(view.values).float()
        class_ids = np.flatnonzero(data.tags[image_index])
        prior = 1 - compute_border_prior(features)
        close_up_prior = _compute_close_up_prior(features, saliency) if len(class_ids) == 1 else prior
        projected = project_and_center(view.values, components)
        return AttentionSample(projected, saliency, prior, close_up_prior, class_ids)

    image_indices = sample_tagged_images(data, max_images)
    samples = thread_map(load_sample, image_indices, "attention maps")
    return dict(zip(image_indices, samples, strict=True))


def _compute_close_up_prior(features: Tensor, saliency: Tensor) -> Tensor:
    smoothed_saliency = smooth_by_similarity(features, saliency[..., None])[..., 0]
    objectness = (smoothed_saliency - TRUNCATION_ATTENTION_RANGE[0]) / np.ptp(TRUNCATION_ATTENTION_RANGE)
    return 1 - compute_border_prior(features, 1 - objectness.clamp(0, 1))
