"""A spatial index that finds the candidates which can overlap a box by more than an IoU threshold.

Two boxes with IoU above t have heights within a factor t of each other, and left sides closer than (1 − t)
times the width of the one further left. So boxes are sorted into cells, by a bin of their height and then a
column of their left side, and a box's candidates lie in one range of slots for each of a few height bins.
"""

import math
from typing import NamedTuple

import numpy as np

from wsod.kernels.compilation import cpu_kernel, portable_function

# The index searches at a slightly lower threshold, so that it finds pairs that pass only through rounding.
IOU_TOLERANCE = 1e-4
MAX_HEIGHT_BINS = 64
MAX_COLUMNS = 4096
BOXES_PER_CELL = 2
# Ranges are extended to a multiple of this, which spares a vectorized loop its scalar remainder.
VECTOR_WIDTH = 8

# Columns of `OverlapIndex.search_ranges`.
FIRST_CELL, RANGE_COUNT, CELLS_PER_RANGE, CELLS_PER_HEIGHT_BIN = range(4)


class OverlapIndex(NamedTuple):
    """N boxes in slots, ordered by cell. A box's rank is its index in the order of scores."""

    geometry: np.ndarray  # (5, N + VECTOR_WIDTH) x1, y1, x2, y2 and area of each slot, padded with zeros
    slots_by_rank: np.ndarray  # (N,) the slot of each rank
    cell_starts: np.ndarray  # (cells + 1,) the first slot of each cell
    search_ranges: np.ndarray  # (N, 4) the cells that hold the candidates of each rank


@portable_function
def get_candidate_range(
    cell_starts: np.ndarray, search_ranges: np.ndarray, rank: int, range_index: int
) -> tuple[int, int]:
    """Return the slots of range `range_index` of box `rank`, from `search_ranges` and `cell_starts`."""
    cell = search_ranges[rank, FIRST_CELL] + range_index * search_ranges[rank, CELLS_PER_HEIGHT_BIN]
    start = cell_starts[np.uint64(cell)]
    length = np.int64(cell_starts[np.uint64(cell + search_ranges[rank, CELLS_PER_RANGE])]) - np.int64(start)
    return np.uint64(start), np.uint64(start + ((length + VECTOR_WIDTH - 1) & -VECTOR_WIDTH))  # type: ignore[return-value]


@portable_function
def store_geometry(geometry: np.ndarray, slot: int, boxes: np.ndarray, box: int) -> None:
    """Write the corners and the area of `boxes[box]` to column `slot` of (5, N) `geometry`."""
    for side in range(4):
        geometry[side, slot] = boxes[box, side]
    geometry[4, slot] = (boxes[box, 2] - boxes[box, 0]) * (boxes[box, 3] - boxes[box, 1])


@portable_function
def compute_slot_overlap(geometry: np.ndarray, first: int, second: int) -> tuple[float, float]:
    """Return the intersection and the union of slots `first` and `second` in `geometry`, as torchvision."""
    width = min(geometry[2, first], geometry[2, second]) - max(geometry[0, first], geometry[0, second])
    height = min(geometry[3, first], geometry[3, second]) - max(geometry[1, first], geometry[1, second])
    # Clamping after the product keeps a GPU from fusing it with the subtraction and rounding differently.
    intersection = max(max(width, np.float32(0)) * height, np.float32(0))
    return intersection, geometry[4, first] + geometry[4, second] - intersection  # type: ignore[return-value]


def round_threshold_down(iou: float, dtype: np.dtype) -> np.floating:
    """Return the threshold in `dtype` that the same values of `dtype` exceed as exceed `iou`."""
    threshold = dtype.type(iou)
    return threshold if float(threshold) <= iou else np.nextafter(threshold, dtype.type(0))


@cpu_kernel
def _get_bin_index(value: float, bins_per_unit: float, count: int) -> int:
    position = value * bins_per_unit
    return int(min(position, count - 1)) if position > 0 else 0


@cpu_kernel
def build_overlap_index(boxes: np.ndarray, order: np.ndarray, iou: float) -> OverlapIndex:
    """Index finite (N, 4) `boxes`, ranked by `order`, for searches above `iou`."""
    count = len(order)
    search_iou = iou * (1 - IOU_TOLERANCE)
    max_log_height_ratio = -math.log(search_iou) if search_iou > 0 else math.inf

    log_height = np.empty(count)
    min_log_height = math.inf
    max_log_height = -math.inf
    min_left = math.inf
    max_left = -math.inf
    max_width = 0.0
    for rank in range(count):
        box = order[rank]
        if boxes[box, 2] < boxes[box, 0] or boxes[box, 3] < boxes[box, 1]:
            raise ValueError("boxes must be (x1, y1, x2, y2) with x1 <= x2 and y1 <= y2")
        log_height[rank] = math.log(boxes[box, 3] - boxes[box, 1])
        if math.isfinite(log_height[rank]):
            min_log_height = min(min_log_height, log_height[rank])
            max_log_height = max(max_log_height, log_height[rank])
        min_left = min(min_left, boxes[box, 0])
        max_left = max(max_left, boxes[box, 0])
        max_width = max(max_width, boxes[box, 2] - boxes[box, 0])

    height_bins = 1 + _get_bin_index(
        max_log_height - min_log_height, 1 / max_log_height_ratio, MAX_HEIGHT_BINS
    )
    columns = 1 + min(count // (height_bins * BOXES_PER_CELL), MAX_COLUMNS)
    bins_per_log = height_bins / (max_log_height - min_log_height)
    bins_per_pixel = columns / (max_left - min_left)

    cells_by_rank = np.empty(count, np.int32)
    cell_starts = np.zeros(height_bins * columns + 2, np.uint32)
    search_ranges = np.empty((count, 4), np.int32)
    for rank in range(count):
        box = order[rank]
        level = log_height[rank] - min_log_height
        left = boxes[box, 0] - min_left
        width = boxes[box, 2] - boxes[box, 0]
        cells_by_rank[rank] = _get_bin_index(level, bins_per_log, height_bins) * columns + _get_bin_index(
            left, bins_per_pixel, columns
        )
        cell_starts[cells_by_rank[rank] + 2] += 1
        max_candidate_width = min(max_width, width / search_iou) if search_iou > 0 else max_width
        first_column = _get_bin_index(
            left - (1 + IOU_TOLERANCE - iou) * max_candidate_width, bins_per_pixel, columns
        )
        last_column = _get_bin_index(left + (1 + IOU_TOLERANCE - iou) * width, bins_per_pixel, columns)
        first_height_bin = _get_bin_index(level - max_log_height_ratio, bins_per_log, height_bins)
        search_ranges[rank, FIRST_CELL] = first_height_bin * columns + first_column
        search_ranges[rank, RANGE_COUNT] = (
            _get_bin_index(level + max_log_height_ratio, bins_per_log, height_bins) - first_height_bin + 1
        )
        search_ranges[rank, CELLS_PER_RANGE] = last_column - first_column + 1
        search_ranges[rank, CELLS_PER_HEIGHT_BIN] = columns

    # A counting sort: entry c + 1 moves from the start of cell c to its end as the cell fills.
    for cell in range(2, len(cell_starts)):
        cell_starts[cell] += cell_starts[cell - 1]
    geometry = np.zeros((5, count + VECTOR_WIDTH), boxes.dtype)
    slots_by_rank = np.empty(count, np.uint32)
    for rank in range(count):
        slots_by_rank[rank] = slot = cell_starts[cells_by_rank[rank] + 1]
        cell_starts[cells_by_rank[rank] + 1] += 1
        store_geometry(geometry, slot, boxes, order[rank])
    return OverlapIndex(geometry, slots_by_rank, cell_starts[:-1], search_ranges)
