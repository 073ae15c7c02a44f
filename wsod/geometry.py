"""Image sizes and box overlaps. A size is (width, height), and a box is continuous (x1, y1, x2, y2)."""

import numpy as np

Size = tuple[int, int]
CORNERS = ["x1", "y1", "x2", "y2"]

# Canvas sides are multiples of this, so that a few P⁰ tables serve images of every size.
CANVAS_STEP = 32


def scaled_size(size: Size, factor: float, step: int) -> Size:
    """Multiply `size` by `factor`, and round each side to a positive multiple of `step` pixels."""
    width, height = (max(1, round(side * factor / step)) * step for side in size)
    return width, height


def scale_to_long_side(size: Size, long_side: float, step: int = 1, *, upscale: bool = True) -> Size:
    """Scale a size to a given long side, preserving its aspect ratio.

    Args:
        size: The original size.
        long_side: The requested long side in pixels.
        step: Each side is rounded to a positive multiple of this many pixels.
        upscale: If false, a size whose long side is below `long_side` is not enlarged.
    """
    factor = long_side / max(size)
    return scaled_size(size, factor if upscale else min(1, factor), step)


def canvas_size(size: Size, long_side: int) -> Size:
    """Return the size of the edge map for an image of `size`, with about `long_side` pixels."""
    return scale_to_long_side(size, long_side, CANVAS_STEP)


def rescale(boxes: np.ndarray, source: Size, target: Size) -> np.ndarray:
    """Map (N, 4) `boxes` from an image of size `source` to one of size `target`, as float32."""
    factors = np.tile(np.divide(target, source), 2)
    return (boxes * factors).astype(np.float32)


def mirror(boxes: np.ndarray, width: float) -> np.ndarray:
    """Flip (N, 4) `boxes` horizontally in an image of `width`."""
    return np.stack([width - boxes[:, 2], boxes[:, 1], width - boxes[:, 0], boxes[:, 3]], axis=1)


def area(boxes: np.ndarray) -> np.ndarray:
    """Return the (...) areas of (..., 4) `boxes`."""
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def intersection(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the element-wise intersection areas of (..., 4) boxes `first` and `second`, which broadcast."""
    width = np.minimum(first[..., 2], second[..., 2]) - np.maximum(first[..., 0], second[..., 0])
    height = np.minimum(first[..., 3], second[..., 3]) - np.maximum(first[..., 1], second[..., 1])
    return np.maximum(width, 0) * np.maximum(height, 0)


def paired_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the element-wise IoU of (..., 4) boxes `first` and `second`, which broadcast."""
    intersections = intersection(first, second)
    unions = area(first) + area(second) - intersections
    return intersections / np.maximum(unions, 1e-12)


def iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the (N, M) IoU matrix of (N, 4) boxes `first` and (M, 4) boxes `second`."""
    return paired_iou(first[:, None], second)


def first_distinct(rows: np.ndarray) -> np.ndarray:
    """Return the index of the first occurrence of each distinct row of `rows`, in ascending order."""
    _, first_indices = np.unique(rows, axis=0, return_index=True)
    return np.sort(first_indices)
