"""Context-aware RoI pooling with integral images, after ContextLocNet (Kantorov et al., 2016).

On frozen features, a discriminative part classifies as well as the whole object. Only the context separates
them: the ring around a part contains more of the object.

Shapes: an (H, W, C) feature map, R boxes, and G bins in each box's square pooling grid.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

# Indices into the second axis of the pooled features.
INSIDE = 0
RING = 1
# The L2 norm of every pooled vector. Plain means are longer in small boxes, which then win every class.
POOLED_NORM = 8
MIN_SUM_NORM = 0.1  # a smaller norm is the rounding error of an empty ring, and must not be amplified


def pool_with_context(
    features: Tensor, normalized_boxes: np.ndarray, pool_size: int, ring_ratio: float
) -> Tensor:
    """Pool each bin of each box, and the segment of the context ring that adjoins the bin.

    Args:
        features: (H, W, C) feature map, with vectors of about unit norm.
        normalized_boxes: (R, 4) xyxy, as fractions of the map's width and height.
        pool_size: The number of bins along each side, so G is its square.
        ring_ratio: The ring's thickness as a fraction of the box's side. It is at least one location.

    Returns:
        (R, 2, G, C) vectors of norm `POOLED_NORM`, or about 0 for an empty segment. The second axis is
        `INSIDE`, then `RING`.
    """
    height, width, _ = features.shape
    x1, y1, x2, y2 = (normalized_boxes * np.array([width, height] * 2, np.float32)).T
    xs = _compute_bin_edges(x1, x2, pool_size, ring_ratio)
    ys = _compute_bin_edges(y1, y2, pool_size, ring_ratio)
    corners = [(xs[j], ys[i], xs[j + 1], ys[i + 1]) for i, j in np.ndindex(pool_size, pool_size)]
    bins = np.array(corners).transpose(3, 2, 0, 1)  # (R, 2, G, 4)
    bin_sums = compute_box_sums(features, bins.reshape(-1, 4)).unflatten(0, bins.shape[:3])
    inside_sums, expanded_sums = bin_sums.unbind(dim=1)
    sums = torch.stack([inside_sums, expanded_sums - inside_sums], dim=1)
    return sums * (POOLED_NORM / sums.norm(dim=-1, keepdim=True).clamp(min=MIN_SUM_NORM))


def compute_box_sums(features: Tensor, boxes: np.ndarray) -> Tensor:
    """Integrate a piecewise-constant feature map over boxes.

    Args:
        features: (H, W, C) feature map.
        boxes: (R, 4) xyxy in feature-map locations. They may be fractional, and are clipped to the map.

    Returns:
        (R, C) sums.
    """
    height, width, _ = features.shape
    # Products with triangular matrices of ones are several times faster than cumsum along the outer axes.
    y_prefix_matrix = features.new_ones(height + 1, height).tril(-1)
    x_prefix_matrix = features.new_ones(width + 1, width).tril(-1)
    row_integrals = torch.bmm(x_prefix_matrix.expand(height, -1, -1), features)
    integral_image = (y_prefix_matrix @ row_integrals.flatten(1)).view((height + 1) * (width + 1), -1)
    columns, column_weights = _compute_integral_taps(boxes[:, 0], boxes[:, 2], width)
    rows, row_weights = _compute_integral_taps(boxes[:, 1], boxes[:, 3], height)
    tap_indices = (rows[:, None] * (width + 1) + columns).reshape(16, -1).T
    tap_weights = (row_weights[:, None] * column_weights).reshape(16, -1).T
    return F.embedding_bag(
        torch.from_numpy(tap_indices).to(features.device),
        integral_image,
        per_sample_weights=torch.from_numpy(tap_weights).to(features.device),
        mode="sum",
    )


def _compute_bin_edges(starts: np.ndarray, ends: np.ndarray, pool_size: int, ring_ratio: float) -> np.ndarray:
    """Split R intervals, from `starts` to `ends`, into `pool_size` bins.

    Returns:
        (pool_size + 1, 2, R) edges: as they are, and with the outer two expanded by `ring_ratio`.
    """
    edges = np.linspace([starts, starts], [ends, ends], pool_size + 1, dtype=np.float32)
    thickness = np.maximum(ring_ratio * (ends - starts), 1)
    edges[0, RING] -= thickness
    edges[-1, RING] += thickness
    return edges


def _compute_integral_taps(
    starts: np.ndarray, ends: np.ndarray, length: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (4, R) prefix-sum indices and weights that integrate `starts` to `ends`, within `length`."""
    bounds = np.stack([starts, ends]).clip(0, length)
    floors = np.minimum(np.floor(bounds), length - 1)
    start_fraction, end_fraction = bounds - floors
    weights = np.stack([start_fraction - 1, 1 - end_fraction, -start_fraction, end_fraction])
    return np.vstack([floors, floors + 1]).astype(np.int32), weights
