"""RoI max pooling on the CPU.

Boxes overlap heavily, so the maxima of all squares of side 2, 4, 8... are computed once. A bin is then the
maximum of the few squares that cover it, however large it is.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from wsod.kernels.checks import check_finite_array, check_float, check_integer
from wsod.kernels.compilation import cpu_kernel, in_place_cpu_kernel
from wsod.kernels.threads import make_slices, map_threads

# A task writes about this many values, which takes long enough to be worth a thread.
VALUES_PER_TASK = 2**20
# Beyond this, float32 no longer tells cells apart.
MAX_COORDINATE = 2**24
MAX_LEVELS = 6
# Building one square costs about as much as reading this many, since it is written to fresh memory.
BUILDING_COST = 8.0


def roi_max_pool(features: ArrayLike, boxes: ArrayLike, size: int, scale: float) -> np.ndarray:
    """Max-pool each box of a feature map, with the values of `torchvision.ops.roi_pool`.

    Corners are rounded to the nearest location, and a bin outside the map is 0.

    Args:
        features: (H, W, C) feature map.
        boxes: (R, 4) xyxy boxes.
        size: The number of bins along each side.
        scale: The factor from box coordinates to feature-map coordinates.

    Returns:
        (R, size, size, C) float32.
    """
    features = check_finite_array("features", features, ("H", "W", "C"))
    boxes = check_finite_array("boxes", boxes, ("R", 4))
    size = check_integer("size", size, 1)
    scale = check_float("scale", scale, 0, exclusive=True)
    if len(boxes) and float(np.abs(boxes).max()) * scale > MAX_COORDINATE:
        raise ValueError(f"boxes × scale must stay within ±{MAX_COORDINATE} cells")
    height, width, channels = features.shape
    cells = boxes * np.float32(scale)
    rows = _compute_bins(cells[:, 1::2].copy(), size, height)
    columns = _compute_bins(cells[:, 0::2].copy(), size, width)
    levels = _select_level_count(rows, columns, height * width)
    # Level 0 is the features themselves. squares[level - 1] holds the squares of side 2^level, by first cell.
    squares = np.empty((levels - 1, height, width, channels), np.float32)
    for level in range(1, levels):
        smaller = squares[level - 2] if level > 1 else features
        _fill_in_threads(
            partial(_build_next_level, smaller, 1 << (level - 1), squares[level - 1]), squares[level - 1]
        )
    pooled = np.empty((len(boxes), size, size, channels), np.float32)
    _fill_in_threads(partial(_pool_boxes, features, squares, rows, columns, pooled), pooled)
    return pooled


def _fill_in_threads(fill: Callable[[int, int], None], output: np.ndarray) -> None:
    """Call `fill(start, stop)` on pieces of the first axis of `output`."""
    if output.size:
        parts = make_slices(len(output), math.ceil(VALUES_PER_TASK / output[0].size))
        map_threads(lambda part: fill(part.start, part.stop), parts)


@cpu_kernel
def _round_half_away(value: np.float32) -> int:
    """Round `value`, with halves away from zero."""
    return int(math.copysign(math.floor(abs(value) + 0.5), value))


@cpu_kernel
def _compute_bins(ends: np.ndarray, size: int, extent: int) -> np.ndarray:
    """Return (R, `size`, 2) bin limits for boxes with (R, 2) `ends`, on an axis of length `extent`."""
    bins = np.empty((len(ends), size, 2), np.int64)
    for box in range(len(ends)):
        first = _round_half_away(ends[box, 0])
        last = _round_half_away(ends[box, 1])
        step = np.float32(max(last - first + 1, 1)) / np.float32(size)
        for index in range(size):
            bins[box, index, 0] = min(max(first + math.floor(np.float32(index) * step), 0), extent)
            bins[box, index, 1] = min(max(first + math.ceil(np.float32(index + 1) * step), 0), extent)
    return bins


@cpu_kernel
def _select_level(height: int, width: int, levels: int) -> int:
    """Return which of `levels` has the largest square that fits a bin of `height` × `width`."""
    level = 0
    while level + 1 < levels and 2 << level <= min(height, width):
        level += 1
    return level


@cpu_kernel
def _select_level_count(rows: np.ndarray, columns: np.ndarray, cell_count: int) -> int:
    """Minimize the reads for a map of `cell_count`, judged by each box's central `rows` and `columns`."""
    size = rows.shape[1]
    best_levels = 1
    min_reads = math.inf
    for levels in range(1, MAX_LEVELS + 1):
        reads = BUILDING_COST * cell_count * (levels - 1)
        for box in range(len(rows)):
            height = rows[box, size // 2, 1] - rows[box, size // 2, 0]
            width = columns[box, size // 2, 1] - columns[box, size // 2, 0]
            level = _select_level(height, width, levels)
            reads += 4 * size * size * (-height >> level + 1) * (-width >> level + 1)
        if reads < min_reads:
            best_levels = levels
            min_reads = reads
    return best_levels


@cpu_kernel
def _compute_corner_max(cells: np.ndarray, y1: int, y2: int, x1: int, x2: int, channel: int) -> np.float32:
    upper = max(cells[y1, x1, channel], cells[y1, x2, channel])
    return max(upper, max(cells[y2, x1, channel], cells[y2, x2, channel]))


@in_place_cpu_kernel
def _build_next_level(smaller: np.ndarray, side: int, larger: np.ndarray, start: int, stop: int) -> None:
    """Fill rows `start` to `stop` of `larger` with maxima over four `smaller` squares of that `side`."""
    height, width, channels = smaller.shape
    for y in range(start, min(stop, height - 2 * side + 1)):
        for x in range(width - 2 * side + 1):
            for channel in range(channels):
                larger[y, x, channel] = _compute_corner_max(smaller, y, y + side, x, x + side, channel)


@in_place_cpu_kernel
def _pool_boxes(
    features: np.ndarray,
    squares: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    pooled: np.ndarray,
    start: int,
    stop: int,
) -> None:
    size = rows.shape[1]
    for box in range(start, stop):
        for i in range(size):
            for j in range(size):
                top = rows[box, i, 0]
                bottom = rows[box, i, 1]
                left = columns[box, j, 0]
                right = columns[box, j, 1]
                level = _select_level(bottom - top, right - left, len(squares) + 1)
                cells = squares[level - 1] if level else features
                _pool_bin(cells, 1 << level, top, bottom, left, right, pooled[box, i, j])


@in_place_cpu_kernel
def _pool_bin(
    cells: np.ndarray, side: int, top: int, bottom: int, left: int, right: int, result: np.ndarray
) -> None:
    if top == bottom or left == right:
        result[:] = 0
    # Two by two squares at a time, which covers most bins in one pass over the channels.
    for y in range(top, bottom, 2 * side):
        y1 = min(y, bottom - side)
        y2 = min(y + side, bottom - side)
        for x in range(left, right, 2 * side):
            x1 = min(x, right - side)
            x2 = min(x + side, right - side)
            if y == top and x == left:
                for channel in range(len(result)):
                    result[channel] = _compute_corner_max(cells, y1, y2, x1, x2, channel)
            else:
                for channel in range(len(result)):
                    result[channel] = max(
                        result[channel], _compute_corner_max(cells, y1, y2, x1, x2, channel)
                    )
