"""Mask operations: normalization, upsampling, and connected components."""

from dataclasses import dataclass

import cv2
import numpy as np
from torch import Tensor

from wsod.data.images.decoding import LazyImage
from wsod.runtime.opencv import require_ximgproc

MASK_PIXELS_PER_PATCH = 7  # along each side of a patch
MASK_THRESHOLD = 0.5  # binarizes a soft mask whose maximum is 1
SMOOTHER_LAMBDA = 1000
SMOOTHER_COLOR_SIGMA = 4


def normalize_by_peak(maps: Tensor, epsilon: float = 1e-9) -> Tensor:
    """Divide each channel of (H, W, T) `maps` by its maximum, or by `epsilon` if that is larger."""
    return maps / maps.amax(dim=(0, 1)).clamp(min=epsilon)


def upsample_masks(image: LazyImage, masks: np.ndarray, sharpen: bool = True) -> np.ndarray:
    """Upsample soft patch masks and binarize each relative to its maximum.

    Args:
        image: The image that the masks cover.
        masks: (H, W, T) masks in [0, 1].
        sharpen: Whether to apply edge-aware smoothing guided by `image`. Patches beside an object take on
            its class, and smoothing within regions of uniform color removes that margin.

    Returns:
        (T, H × MASK_PIXELS_PER_PATCH, W × MASK_PIXELS_PER_PATCH) booleans.
    """
    height, width = masks.shape[:2]
    size = (width * MASK_PIXELS_PER_PATCH, height * MASK_PIXELS_PER_PATCH)
    upsampled = [cv2.resize(np.ascontiguousarray(mask), size) for mask in masks.transpose(2, 0, 1)]
    if sharpen:
        smoother = require_ximgproc().createFastGlobalSmootherFilter(
            image.resized(size), SMOOTHER_LAMBDA, SMOOTHER_COLOR_SIGMA
        )
        upsampled = [smoother.filter(mask) for mask in upsampled]
    return np.array([mask >= MASK_THRESHOLD * mask.max() for mask in upsampled])


def compute_patch_coverage(pixel_mask: np.ndarray, grid_shape: tuple[int, ...]) -> np.ndarray:
    """Return the (H, W) fraction of each patch that `pixel_mask` covers, for `grid_shape` (H, W, ...)."""
    height, width = grid_shape[:2]
    return cv2.resize(pixel_mask.astype(np.float32), (width, height), interpolation=cv2.INTER_AREA)


def mask_to_box(mask: np.ndarray) -> np.ndarray:
    """Return the (4,) xyxy bounding box of a binary (H, W) `mask`, or zeros if it is empty."""
    x, y, width, height = cv2.boundingRect(mask.astype(np.uint8))
    return np.array([x, y, x + width, y + height], np.float32)


def label_components(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Label the 4-connected components of a binary (H, W) `mask`.

    Returns:
        The (H, W) component ids, and the area of each id. The background has id 0 and counts as area 0.
    """
    _, component_ids, statistics, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8), connectivity=4)
    return component_ids, np.append(0, statistics[1:, cv2.CC_STAT_AREA])


def measure_largest_component(mask: np.ndarray) -> float:
    """Return the square root of the area of the largest connected component of a binary (H, W) `mask`."""
    _, areas = label_components(mask)
    return float(areas.max() ** 0.5)


@dataclass(frozen=True)
class PackedMask:
    """A binary (H, W) mask, stored in one bit per pixel."""

    bits: np.ndarray
    width: int

    @classmethod
    def from_mask(cls, mask: np.ndarray) -> "PackedMask":
        return cls(np.packbits(mask, axis=1), mask.shape[1])

    @property
    def nbytes(self) -> int:
        return self.bits.nbytes

    def to_mask(self) -> np.ndarray:
        return np.unpackbits(self.bits, axis=1, count=self.width).view(bool)
