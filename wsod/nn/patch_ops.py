"""Spatial operations on (H, W, C) maps of patch features."""

import torch
from torch import Tensor
from torch.nn import functional as F

from wsod.nn.precision import mixed_precision

SIMILARITY_TEMPERATURE = 0.1
MIN_GAUSSIAN_EXPONENT = -30  # lower values give denormal floats, which are slow


def make_grid_centers(
    height: int, width: int, device: torch.device | None = None, upsampling: int = 1
) -> Tensor:
    """Compute the centers of a feature map's locations.

    Args:
        height: The feature map's height H.
        width: The feature map's width W.
        device: The device of the result.
        upsampling: The number U of locations along each side of a patch.

    Returns:
        (H × U, W × U, 2) float32 x and y, in patches.
    """
    ys = (torch.arange(height * upsampling, device=device) + 0.5) / upsampling
    xs = (torch.arange(width * upsampling, device=device) + 0.5) / upsampling
    return torch.stack(torch.meshgrid(xs, ys, indexing="xy"), dim=-1)


def smooth_by_similarity(features: Tensor, maps: Tensor) -> Tensor:
    """Average (H, W, K) `maps` over all patches, by a softmax of the cosine similarity of `features`."""
    normalized = F.normalize(features.flatten(0, 1), dim=1)
    with mixed_precision(normalized.device):
        logits = (normalized / SIMILARITY_TEMPERATURE) @ normalized.T
    affinities = logits.softmax(dim=1, dtype=maps.dtype)
    return (affinities @ maps.flatten(0, 1)).view(maps.shape)


def compute_border_prior(features: Tensor, weights: Tensor | float = 1) -> Tensor:
    """Compute each patch's similarity to the image border, as a background prior.

    Args:
        features: (H, W, C) patch features.
        weights: A scalar or (H, W) weight for the border patches.

    Returns:
        (H, W) values in [0, 1].
    """
    border_mask = torch.ones_like(features[..., 0], dtype=torch.float32)
    border_mask[1:-1, 1:-1] = 0
    border_affinity = smooth_by_similarity(features, (border_mask * weights)[..., None])[..., 0]
    return (border_affinity / border_mask.mean()).clamp(max=1)


def gaussian_pool(maps: Tensor, weights: Tensor, sigma: float) -> Tensor:
    """Smooth (H, W, K) `maps` by a normalized convolution with (H, W) `weights` and `sigma` in patches."""
    vertical_kernel = _make_gaussian_matrix(maps.shape[0], sigma, maps.device)
    horizontal_kernel = _make_gaussian_matrix(maps.shape[1], sigma, maps.device)
    weights = weights + 1e-4
    weighted_maps = maps * weights[..., None]
    sums = horizontal_kernel @ (vertical_kernel @ weighted_maps.flatten(1)).view(maps.shape)
    weight_sums = vertical_kernel @ weights @ horizontal_kernel
    return sums / weight_sums[..., None]


def _make_gaussian_matrix(length: int, sigma: float, device: torch.device) -> Tensor:
    positions = torch.arange(length, device=device) / sigma
    exponents = -0.5 * (positions[:, None] - positions) ** 2
    return exponents.clamp(min=MIN_GAUSSIAN_EXPONENT).exp()
