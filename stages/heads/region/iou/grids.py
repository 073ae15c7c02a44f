"""Describe a box by its mean feature, and by class-agnostic maps pooled over it and its surroundings.

Shapes: an (H, W, C) feature map, R boxes, and G × G bins.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from wsod.nn.patch_ops import compute_border_prior

# As fractions of the box's side. The bins are narrowest at the sides, where a good box has a sharp change.
BIN_EDGES = (-0.5, -0.2, 0, 0.15, 0.38, 0.62, 0.85, 1, 1.2, 1.5)
# The weights of the bins in the box's mean feature. The outer bins of a tight box hold much background.
EMBEDDING_BIN_WEIGHTS = (0, 0, 1, 3, 3, 3, 1, 0, 0)
MAP_GAINS = (3, 2, 2, 1)  # give the maps similar ranges
GRID_SHAPE = (len(MAP_GAINS), len(BIN_EDGES) - 1, len(BIN_EDGES) - 1)
MIN_BIN_SIDE = 1e-3


def describe_boxes(features: Tensor, attention: Tensor, normalized_boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Pool the inputs of the classifier and of the IoU predictor.

    Args:
        features: (H, W, C) centered unit vectors.
        attention: (H, W) class-token attention, or zeros.
        normalized_boxes: (R, 4) xyxy, as fractions of the map's width and height.

    Returns:
        (R, C) unit embeddings, and (R, 4, G, G) bin means of: the cosine similarity to the box's embedding,
        the similarity to the image border, the attention, and the indicator of the image's area.
    """
    height, width, _ = features.shape
    x1, y1, x2, y2 = normalized_boxes.T
    column_weights = _compute_bin_weights(x1 * width, x2 * width, width)
    row_weights = _compute_bin_weights(y1 * height, y2 * height, height)
    bin_weights = features.new_tensor(EMBEDDING_BIN_WEIGHTS)
    windows = (bin_weights @ row_weights)[:, :, None] * (bin_weights @ column_weights)[:, None]
    embeddings = F.normalize(windows.flatten(1) @ features.flatten(0, 1), dim=1)
    similarities = (embeddings @ features.flatten(0, 1).T).view(-1, height, width)
    maps = [similarities, compute_border_prior(features), attention.log1p(), torch.ones_like(attention)]
    grids = [
        gain * (row_weights @ values @ column_weights.mT)
        for gain, values in zip(MAP_GAINS, maps, strict=True)
    ]
    return embeddings, torch.stack(grids, dim=1)


def _compute_bin_weights(starts: Tensor, ends: Tensor, length: int) -> Tensor:
    """Return the (R, G, `length`) fraction of each bin of `starts` to `ends` that each location covers."""
    edges = torch.lerp(starts[:, None], ends[:, None], starts.new_tensor(BIN_EDGES))[..., None]
    locations = torch.arange(length, device=starts.device)
    overlaps = torch.minimum(edges[:, 1:], locations + 1) - torch.maximum(edges[:, :-1], locations)
    return overlaps.clamp(min=0) / edges.diff(dim=1).clamp(min=MIN_BIN_SIDE)
