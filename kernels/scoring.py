"""The Edge Boxes score of a box, and its greedy local refinement."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from wsod.kernels.backend import Array, Backend
from wsod.kernels.compilation import portable_function
from wsod.kernels.enclosure import (
    HIGH,
    INFLUENCE_START,
    INFLUENCE_STOP,
    LOW,
    ORIGIN,
    START,
    STOP,
    WEIGHT_QUANTUM,
    Enclosure,
)
from wsod.kernels.lanes import sum_lane_minima

MIN_STEP = 2
NO_SIDE = -1

Box = tuple[int, int, int, int]
# A box, the quanta that it encloses, and its score.
ScoredBox = tuple[Box, int, float]


class ScoreTables(NamedTuple):
    """All that scoring reads of a batch of B images."""

    enclosure: Enclosure
    integral: Array  # (B, H + 1, W + 1) quanta of edge magnitude above and left of each corner
    size_weight: Array  # (H + W + 1,) score for each quantum, by a box's width + height
    sizes: Array  # (B, 2) each image's width and height


class ScoredWindows(NamedTuple):
    """The windows of B images, each of which has at most N."""

    boxes: Array  # (M, 4) int32, shared by images with the same windows
    ranges: Array  # (B, 2) each image's start and count in `boxes`
    scores: Array  # (B, N) float32, and 0 for a rejected window
    enclosed: Array  # (B, N) int64 quanta, for the windows that are not rejected


class Candidates(NamedTuple):
    """R refined windows, ordered by image."""

    boxes: Array  # (R, 4) float32
    scores: Array  # (R,) float32
    counts: list[int]  # by image


def build_score_tables(
    backend: Backend,
    enclosure: Enclosure,
    edges: Array,
    sizes: Sequence[tuple[int, int]],
    edge_min: float,
    kappa: float,
) -> ScoreTables:
    """Complete the tables of a batch.

    Args:
        backend: The device of the arrays.
        enclosure: The weights of the batch's edge groups.
        edges: (B, H, W) float32 edge magnitudes.
        sizes: Each image's width and height.
        edge_min: The magnitude above which a pixel is an edge.
        kappa: The exponent of a box's size, by which its score is divided.
    """
    xp = backend.xp
    image_count, height, width = edges.shape
    integral = xp.empty((image_count, height + 1, width + 1), np.int64)
    strip_count = math.ceil((width + 1) / backend.strip_width)
    backend.run_step(_accumulate_row, image_count * height, edges, np.float32(edge_min), integral)
    backend.run_step(_accumulate_strip, image_count * strip_count, strip_count, backend.strip_width, integral)
    half_sizes = np.maximum(np.arange(height + width + 1), 1) / 2
    return ScoreTables(
        enclosure, integral, xp.asarray(WEIGHT_QUANTUM * half_sizes**-kappa), xp.asarray(sizes)
    )


def search_windows(
    backend: Backend,
    tables: ScoreTables,
    boxes: np.ndarray,
    ranges: np.ndarray,
    stride_ratio: float,
    min_score: float,
    max_count: float,
) -> Candidates:
    """Score the windows of a batch, and refine the best of each image.

    Args:
        backend: The device of `tables` and of the result.
        tables: The batch's tables.
        boxes: (M, 4) int32 windows on the host, with M > 0.
        ranges: (B, 2) each image's start and count in `boxes`, on the host.
        stride_ratio: The windows' stride relative to their side, which sets the first step.
        min_score: Only windows that score above this are refined.
        max_count: The maximum number of an image's windows to refine, apart from ties.
    """
    xp = backend.xp
    shape = (len(ranges), int(ranges[:, 1].max()))
    scores = xp.zeros(shape, np.float32)
    windows = ScoredWindows(xp.asarray(boxes), xp.asarray(ranges), scores, xp.empty(shape, np.int64))
    backend.run_step(_score_window, scores.size, tables, windows, min_score, is_long=True)

    is_selected = scores > 0
    if shape[1] > max_count:
        rank = shape[1] - int(max_count)
        is_selected &= scores >= xp.partition(scores, rank, axis=1)[:, rank : rank + 1]
    selected = xp.flatnonzero(is_selected)
    refined_boxes = xp.empty((len(selected), 4), np.float32)
    refined_scores = xp.empty(len(selected), np.float32)
    arguments = (selected, tables, windows, stride_ratio, refined_boxes, refined_scores)
    backend.run_step(_refine_window, len(selected), *arguments, is_long=True)
    return Candidates(refined_boxes, refined_scores, backend.to_host(is_selected.sum(axis=1)).tolist())


@portable_function
def _accumulate_row(index: int, edges: Array, edge_min: np.float32, integral: Array) -> None:
    image = index // edges.shape[1]
    row = index % edges.shape[1]
    integral[image, row + 1, 0] = row_sum = 0
    for column in range(edges.shape[2]):
        strength = edges[image, row, column]
        row_sum += np.int64(strength / WEIGHT_QUANTUM) * (strength > edge_min)
        integral[image, row + 1, np.uint64(column + 1)] = row_sum


@portable_function
def _accumulate_strip(index: int, strip_count: int, strip_width: int, integral: Array) -> None:
    image = index // strip_count
    start = np.uint64(index % strip_count * strip_width)
    stop = np.uint64(min((index % strip_count + 1) * strip_width, integral.shape[2]))
    for column in range(start, stop):
        integral[image, 0, column] = 0
    for row in range(1, integral.shape[1] - 1):
        for column in range(start, stop):
            integral[image, row + 1, column] += integral[image, row, column]


@portable_function
def _get_weight_row(spans: Array, block: int, side: int, box: Box) -> int:
    line = box[side] - side // 2
    return spans[block, side, ORIGIN] + min(max(line, spans[block, side, LOW]), spans[block, side, HIGH])


@portable_function
def _sum_block_weights(enclosure: Enclosure, block: int, box: Box) -> int:
    rows = (
        _get_weight_row(enclosure.spans, block, 0, box),
        _get_weight_row(enclosure.spans, block, 1, box),
        _get_weight_row(enclosure.spans, block, 2, box),
        _get_weight_row(enclosure.spans, block, 3, box),
    )
    return sum_lane_minima(enclosure.weights, rows) * enclosure.scales[block]


@portable_function
def _score_box(tables: ScoreTables, image: np.uint64, box: Box, enclosed: int) -> ScoredBox:
    integral = tables.integral[image]
    x1, y1, x2, y2 = box
    margin_x = (x2 - x1) >> 2
    margin_y = (y2 - y1) >> 2
    # Unsigned indices spare Numba's test for negative ones.
    left = np.uint64(x1 + margin_x)
    top = np.uint64(y1 + margin_y)
    right = np.uint64(x2 - margin_x)
    bottom = np.uint64(y2 - margin_y)
    central = integral[bottom, right] - integral[bottom, left] - integral[top, right] + integral[top, left]
    return box, enclosed, (enclosed - central) * tables.size_weight[np.uint64(x2 - x1 + y2 - y1)]


@portable_function
def _get_affected_range(table: Array, axis: int, outer: Box, inner: Box, side: int) -> tuple[int, int]:
    """Return the range of `table` along `axis` that moving `side` from `inner` to `outer` can affect."""
    start = table[np.uint64(outer[axis]), START]
    stop = table[np.uint64(outer[axis + 2] - 1), STOP]
    if side == axis:
        stop = min(stop, table[np.uint64(inner[axis]), INFLUENCE_STOP])
    if side == axis + 2:
        start = max(start, table[np.uint64(inner[axis + 2] - 1), INFLUENCE_START])
    return start, stop


@portable_function
def _sum_enclosed_weights(
    enclosure: Enclosure, image: np.uint64, outer: Box, middle: Box, inner: Box, side: int
) -> tuple[int, int, int]:
    """Sum the weights of `image` in `enclosure` for the nested boxes `outer`, `middle` and `inner`.

    The boxes differ in `side`. Blocks that are equal in all three are skipped, unless that is NO_SIDE.
    """
    outer_sum = middle_sum = inner_sum = 0
    first_band, band_stop = _get_affected_range(enclosure.band_ranges[image], 1, outer, inner, side)
    for band in range(first_band, band_stop):
        first_block, block_stop = _get_affected_range(enclosure.block_ranges[band], 0, outer, inner, side)
        for block in range(first_block, block_stop):
            outer_sum += _sum_block_weights(enclosure, block, outer)
            middle_sum += _sum_block_weights(enclosure, block, middle)
            inner_sum += _sum_block_weights(enclosure, block, inner)
    return outer_sum, middle_sum, inner_sum


@portable_function
def _move_side(box: Box, side: int, step: int, width: int, height: int) -> Box:
    """Move `side` of `box` outwards by `step`, keeping it non-empty and inside `width` × `height`."""
    x1, y1, x2, y2 = box
    if side == 0:
        return min(max(x1 - step, 0), x2 - 1), y1, x2, y2
    if side == 1:
        return x1, min(max(y1 - step, 0), y2 - 1), x2, y2
    if side == 2:
        return x1, y1, max(min(x2 + step, width), x1 + 1), y2
    return x1, y1, x2, max(min(y2 + step, height), y1 + 1)


@portable_function
def _try_side(tables: ScoreTables, image: np.uint64, best: ScoredBox, side: int, step: int) -> ScoredBox:
    """Move `side` of `best` outwards by `step` if that scores higher in `image` of `tables`, else inwards."""
    box, enclosed, score = best
    width = tables.sizes[image, 0]
    height = tables.sizes[image, 1]
    outer = _move_side(box, side, step, width, height)
    inner = _move_side(box, side, -step, width, height)
    outer_sum, box_sum, inner_sum = _sum_enclosed_weights(tables.enclosure, image, outer, box, inner, side)
    grown = _score_box(tables, image, outer, enclosed + outer_sum - box_sum)
    shrunk = _score_box(tables, image, inner, enclosed + inner_sum - box_sum)
    if grown[2] > score:
        return grown
    return shrunk if shrunk[2] > score else best


@portable_function
def _get_window(windows: ScoredWindows, image: np.uint64, window: np.uint64) -> Any:
    box = windows.boxes[np.uint64(windows.ranges[image, 0]) + window]
    return np.int64(box[0]), np.int64(box[1]), np.int64(box[2]), np.int64(box[3])


@portable_function
def _split_index(windows: ScoredWindows, index: int) -> tuple[np.uint64, np.uint64]:
    """Return the image and the window at the flat `index` of `windows.scores`."""
    window_count = np.uint64(windows.scores.shape[1])
    return np.uint64(index) // window_count, np.uint64(index) % window_count


@portable_function
def _score_window(index: int, tables: ScoreTables, windows: ScoredWindows, min_score: float) -> None:
    image, window = _split_index(windows, index)
    if window >= np.uint64(windows.ranges[image, 1]):
        return
    box = _get_window(windows, image, window)
    if box[0] < box[2] and box[1] < box[3]:
        enclosed = _sum_enclosed_weights(tables.enclosure, image, box, box, box, NO_SIDE)[0]
        score = _score_box(tables, image, box, enclosed)[2]
        windows.enclosed[image, window] = enclosed
        windows.scores[image, window] = score if score > min_score else 0.0


@portable_function
def _refine_window(
    index: int,
    selected: Array,
    tables: ScoreTables,
    windows: ScoredWindows,
    stride_ratio: float,
    boxes: Array,
    scores: Array,
) -> None:
    """Try each side of window `selected[index]` in turn, halving a step that starts from `stride_ratio`."""
    image, window = _split_index(windows, selected[index])
    box = _get_window(windows, image, window)
    best = _score_box(tables, image, box, windows.enclosed[image, window])
    step_x = int((box[2] - box[0]) * stride_ratio) >> 1
    step_y = int((box[3] - box[1]) * stride_ratio) >> 1
    while max(step_x, step_y) > MIN_STEP:
        # Not a loop, so that each side is compiled with its own constants.
        best = _try_side(tables, image, best, 0, max(1, step_x))
        best = _try_side(tables, image, best, 1, max(1, step_y))
        best = _try_side(tables, image, best, 2, max(1, step_x))
        best = _try_side(tables, image, best, 3, max(1, step_y))
        step_x = step_x >> 1
        step_y = step_y >> 1
    boxes[index, 0], boxes[index, 1], boxes[index, 2], boxes[index, 3] = best[0]
    scores[index] = best[2]
