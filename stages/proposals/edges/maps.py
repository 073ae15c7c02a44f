"""Compute edge maps from CNN responses, from feature dissimilarity or from color gradients."""

from collections.abc import Sequence

import cv2
import numpy as np

from wsod.errors import WsodError
from wsod.geometry import Size, canvas_size
from wsod.kernels.float16 import convert_float16_to_float32
from wsod.kernels.thinning import thin_edges
from wsod.stages.inputs import ImageInputs
from wsod.stages.proposals.edges import Edges
from wsod.values import EdgeMap

EPSILON = 1e-12


def compute_edge_map(settings: Edges, image: ImageInputs) -> EdgeMap:
    """Compute the response of `image` that `settings.source` names, thin it, and quantize it to uint8."""
    canvas = canvas_size(image.picture.size, settings.size)
    if settings.source == "responses":
        response = compute_block_response(image.features()[0].responses, settings.blocks, canvas)
    else:
        response = compute_color_gradient(image.picture.resized(canvas))
        if settings.source == "likeness":
            dissimilarity = compute_feature_dissimilarity(image.features()[0].stacked(), canvas)
            response = np.sqrt(response) * dissimilarity
    strength, angle = thin_edges(response)
    orientation = np.rint(angle * (256 / np.pi)).astype(np.int16).astype(np.uint8)  # π wraps to 0
    return EdgeMap(np.rint(strength * 255).astype(np.uint8), orientation * (strength > 0))


def compute_block_response(
    responses: Sequence[np.ndarray], blocks: Sequence[int], canvas: Size
) -> np.ndarray:
    """Divide each block's response map by its maximum, resize it, and sum the maps (WSRPN, Eq. 1).

    Args:
        responses: The 2-D mean over channels of each CNN block's output.
        blocks: The blocks to sum, counted from 1.
        canvas: The output's (width, height).

    Returns:
        (height, width) float32.

    Raises:
        WsodError: If `blocks` has a block that the backbone lacks.
    """
    if max(blocks) > len(responses):
        raise WsodError(
            f"the edges node's `blocks` includes {max(blocks)}, but the backbone has {len(responses)} CNN "
            "blocks. Change `blocks`, or set `source` to likeness."
        )
    resized_maps = []
    for block in blocks:
        response = responses[block - 1].astype(np.float32)
        resized_maps.append(cv2.resize(response / max(np.abs(response).max(), EPSILON), canvas))
    return np.sum(resized_maps, axis=0)


def compute_color_gradient(pixels: np.ndarray) -> np.ndarray:
    """Return the (H, W) Sobel gradient magnitude of (H, W, 3) uint8 RGB `pixels`, in smoothed CIELAB."""
    lab = cv2.cvtColor(pixels, cv2.COLOR_RGB2Lab).astype(np.float32)
    lab = cv2.GaussianBlur(lab, (0, 0), 1)
    dx = cv2.Sobel(lab, -1, 1, 0)
    dy = cv2.Sobel(lab, -1, 0, 1)
    return np.sqrt(cv2.transform(dx * dx + dy * dy, np.ones((1, 3), np.float32)))


def compute_feature_dissimilarity(features: np.ndarray, canvas: Size) -> np.ndarray:
    """Sum the cosine distances of horizontally and vertically adjacent features, at their boundaries.

    Args:
        features: (H, W, C) feature map.
        canvas: The output's (width, height).

    Returns:
        (height, width) float32, from 0 to 4.
    """
    normalized = convert_float16_to_float32(features)
    normalized /= np.sqrt(np.einsum("hwc,hwc->hw", normalized, normalized))[..., None] + EPSILON
    x_distances = 1 - np.einsum("hwc,hwc->hw", normalized[:, 1:], normalized[:, :-1])
    y_distances = 1 - np.einsum("hwc,hwc->hw", normalized[1:], normalized[:-1])
    x_response = _upsample_column_boundaries(x_distances, canvas)
    y_response = _upsample_column_boundaries(y_distances.T, canvas[::-1]).T
    return np.maximum(x_response + y_response, 0)


def _upsample_column_boundaries(distances: np.ndarray, canvas: Size) -> np.ndarray:
    """Interpolate (H, W - 1) `distances`, located between a feature map's columns, over `canvas`."""
    if not distances.size:
        return np.zeros(canvas[::-1], np.float32)
    x_scale = (distances.shape[1] + 1) / canvas[0]
    y_scale = distances.shape[0] / canvas[1]
    inverse_transform = np.array([[x_scale, 0, x_scale / 2 - 1], [0, y_scale, y_scale / 2 - 0.5]])
    return cv2.warpAffine(
        np.ascontiguousarray(distances),
        inverse_transform,
        canvas,
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )
