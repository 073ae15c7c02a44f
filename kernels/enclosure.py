"""Tabulate, once for each image, the weight of every edge group for each possible side of a box.

A group contributes its magnitude × (1 − its highest path affinity to a group on the box's boundary). That
is the highest affinity to any of the four sides, so the group's weight for a box is the minimum of its
weights for the sides, and each of those depends on one coordinate. The weight is 0 for a side that the group
is not strictly inside. Scoring a box is then a sum of minima, with no path search.

Nearby groups share a block of LANES, whose weights for one side fill one cache line. A block stores only
the lines on which those weights change, so memory grows with the groups, not with groups × pixels.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wsod.kernels.affinities import Affinities
from wsod.kernels.backend import Array, Backend
from wsod.kernels.compilation import portable_function
from wsod.kernels.groups import EdgeGroups
from wsod.kernels.lanes import LANES, MAX_WEIGHT

# Weights are integer multiples of this magnitude, so their sum is exact in any order and on any device.
WEIGHT_QUANTUM = 2.0**-20
CACHE_LINE = 64
NO_GROUP = -1

# Columns of `Enclosure.spans`.
LOW, HIGH, ORIGIN = range(3)
# Rows of a table of bounds, after LOW and HIGH: the lowest center of a block's or a band's groups.
FIRST_CENTER = 2
# Columns of the range tables. A box from line a to line b can enclose only START at a..STOP at b.
# Growing it past a changes no weight from INFLUENCE_STOP at a, and past b none before INFLUENCE_START at b.
START, STOP, INFLUENCE_START, INFLUENCE_STOP = range(4)


class Enclosure(NamedTuple):
    """The blocks of B images, in bands from top to bottom and from left to right in each band.

    Sides are numbered as a box's coordinates, and a side's line is its outermost row or column of pixels.
    """

    band_ranges: Array  # (B, H, 4) the bands that affect a side on each row
    block_ranges: Array  # (bands, W, 4) the blocks of a band that affect a side on each column
    spans: Array  # (blocks, 4, 3) a side's weights are in row ORIGIN + its line clamped to LOW..HIGH
    scales: Array  # (blocks,) quanta per unit of the block's weights
    weights: Array  # (rows, LANES / 4) int64, each holding four uint16 weights


class BlockLayout(NamedTuple):
    members: Array  # (blocks, LANES) groups, padded with NO_GROUP
    band_starts: Array  # (bands + 1,) the first block of each band
    image_starts: Array  # (B + 1,) the first band of each image


def tabulate_enclosure(
    backend: Backend, groups: EdgeGroups, paths: Affinities, sizes: Sequence[tuple[int, int]]
) -> Enclosure:
    """Build the weight tables of a batch.

    Args:
        backend: The device of the arrays.
        groups: At least one group.
        paths: The groups' path affinities.
        sizes: Each image's width and height.
    """
    xp = backend.xp
    width, height = map(max, zip(*sizes, strict=True))
    layout = _assign_blocks(backend, groups, sizes)
    block_count = len(layout.members)
    band_count = len(layout.band_starts) - 1

    spans = xp.empty((block_count, 4, 3), np.int32)
    scales = xp.empty(block_count, np.int64)
    block_bounds = xp.empty((2, 3, block_count), np.int32)  # for x and for y
    backend.run_step(
        _measure_span, 4 * block_count, layout.members, groups, paths, spans, scales, block_bounds
    )
    row_ends = xp.cumsum((spans[..., HIGH] - spans[..., LOW] + 1).ravel(), dtype=np.int64)
    spans[..., ORIGIN] = row_ends.reshape(block_count, 4) - spans[..., HIGH] - 1
    weights = _allocate_aligned_rows(backend, int(row_ends[-1]))
    fill_arguments = (layout.members, groups, paths, spans, scales, weights)
    backend.run_step(_fill_weights, 4 * LANES * block_count, *fill_arguments)

    band_bounds = xp.empty((3, band_count), np.int32)
    block_ranges = xp.empty((band_count, width, 4), np.uint32)
    band_ranges = xp.empty((len(sizes), height, 4), np.uint32)
    backend.run_step(_index_band, band_count, layout.band_starts, block_bounds, band_bounds, block_ranges)
    backend.run_step(_fill_range_table, len(sizes), layout.image_starts, band_bounds, band_ranges)
    return Enclosure(band_ranges, block_ranges, spans, scales, weights.view(np.int64))


def _assign_blocks(backend: Backend, groups: EdgeGroups, sizes: Sequence[tuple[int, int]]) -> BlockLayout:
    """Pack the `groups` of each image, whose width and height are in `sizes`, into roughly square blocks."""
    xp = backend.xp
    group_starts = backend.to_host(xp.searchsorted(groups.image, xp.arange(len(sizes) + 1))).tolist()
    slot_offsets = []
    band_starts: list[int] = []
    image_starts = [0]
    block_stop = 0
    for image, (width, height) in enumerate(sizes):
        block_count = math.ceil((group_starts[image + 1] - group_starts[image]) / LANES)
        blocks_per_band = max(1, round(math.sqrt(block_count * width / max(height, 1))))
        slot_offsets.append(block_stop * LANES - group_starts[image])
        band_starts += range(block_stop, block_stop + block_count, blocks_per_band)
        image_starts.append(len(band_starts))
        block_stop += block_count
    members = xp.full((block_stop, LANES), NO_GROUP, np.int32)
    layout = BlockLayout(members, xp.asarray([*band_starts, block_stop]), xp.asarray(image_starts))

    slots = xp.arange(len(groups.image)) + xp.asarray(slot_offsets)[groups.image]
    slot_bands = xp.searchsorted(layout.band_starts * LANES, slots, side="right")
    centers = (groups.extent[:, :2] + groups.extent[:, 2:]) // 2
    order = xp.argsort(groups.image << 32 | centers[:, 1], kind="stable")
    order = order[xp.argsort(slot_bands << 32 | centers[:, 0][order], kind="stable")]
    members.reshape(-1)[slots] = order.astype(np.int32)
    return layout


def _allocate_aligned_rows(backend: Backend, count: int) -> Array:
    """Return uint16 zeros (`count`, LANES) on `backend`, with no row split between two cache lines."""
    memory = backend.xp.zeros(count * LANES + CACHE_LINE, np.uint16)
    # CuPy's allocations are aligned already.
    offset = -memory.ctypes.data % CACHE_LINE // memory.itemsize if isinstance(memory, np.ndarray) else 0
    return memory[offset : offset + count * LANES].reshape(count, LANES)


@portable_function
def _measure_span(
    index: int,
    members: Array,
    groups: EdgeGroups,
    paths: Affinities,
    spans: Array,
    scales: Array,
    bounds: Array,
) -> None:
    """Find the lines on which one side changes a block's weights, and the block's scale and bounds."""
    block = index >> 2
    side = index & 3
    axis = side & 1
    extent = groups.extent
    # Measured inwards, a side goes from just clear of every connected group to touching every member.
    direction = 1 if side < 2 else -1
    clear = touching = direction * extent[members[block, 0], side]
    first_center = np.int64(extent[members[block, 0], axis + 2])
    max_magnitude = 0.0
    for lane in range(LANES):
        group = members[block, lane]
        if group == NO_GROUP:
            break
        first_center = min(first_center, (extent[group, axis] + extent[group, axis + 2]) >> 1)
        max_magnitude = max(max_magnitude, groups.magnitude[group])
        touching = max(touching, direction * extent[group, side])
        for path in range(paths.start[group], paths.stop[group]):
            clear = min(clear, direction * extent[paths.target[path], side] - 1)
    if side < 2:
        spans[block, side, LOW] = bounds[axis, LOW, block] = clear
        spans[block, side, HIGH] = touching
        bounds[axis, FIRST_CENTER, block] = first_center
    else:
        spans[block, side, LOW] = -touching
        spans[block, side, HIGH] = bounds[axis, HIGH, block] = -clear
    if side == 0:
        scales[block] = math.ceil(max_magnitude / (WEIGHT_QUANTUM * MAX_WEIGHT))


@portable_function
def _fill_weights(
    index: int,
    members: Array,
    groups: EdgeGroups,
    paths: Affinities,
    spans: Array,
    scales: Array,
    weights: Array,
) -> None:
    """Write one lane of the weights of one side of a block."""
    lane = index % LANES
    side = index // LANES & 3
    block = index // LANES >> 2
    group = members[block, lane]
    if group == NO_GROUP:
        return
    extent = groups.extent
    origin = spans[block, side, ORIGIN]
    # The lines that the group is strictly behind.
    first = spans[block, side, LOW] if side < 2 else extent[group, side] + 1
    last = extent[group, side] - 1 if side < 2 else spans[block, side, HIGH]
    full_weight = groups.magnitude[group] / (scales[block] * WEIGHT_QUANTUM)
    for line in range(first, last + 1):
        weights[np.uint64(origin + line), lane] = np.uint16(full_weight + 0.5)
    for path in range(paths.start[group], paths.stop[group]):
        # A connected group touches every line between its first and its last.
        other = paths.target[path]
        weight = np.uint16(full_weight * (1 - np.float64(paths.value[path])) + 0.5)
        for line in range(max(first, extent[other, side & 1]), min(last, extent[other, side | 2]) + 1):
            row = np.uint64(origin + line)
            weights[row, lane] = min(weights[row, lane], weight)


@portable_function
def _index_band(
    band: int, band_starts: Array, block_bounds: Array, band_bounds: Array, tables: Array
) -> None:
    """Fill the range table of a band's blocks along x, and combine their bounds along y."""
    _fill_range_table(band, band_starts, block_bounds[0], tables)
    for bound in range(3):
        value = block_bounds[1, bound, band_starts[band]]
        for block in range(band_starts[band], band_starts[band + 1]):
            other = block_bounds[1, bound, block]
            value = max(value, other) if bound == HIGH else min(value, other)
        band_bounds[bound, band] = value


@portable_function
def _fill_range_table(index: int, starts: Array, bounds: Array, tables: Array) -> None:
    """Fill `tables[index]` for the blocks or bands from `starts[index]`, which have the (3, N) `bounds`."""
    first = starts[index]
    end = starts[index + 1]
    line_count = tables.shape[1]
    start = stop = influence_start = first
    for line in range(line_count):
        while start + 1 < end and bounds[FIRST_CENTER, start + 1] <= line:
            start += 1
        while stop < end and bounds[FIRST_CENTER, stop] < line:
            stop += 1
        while influence_start < end and bounds[HIGH, influence_start] <= line:
            influence_start += 1
        tables[index, line, START] = start
        tables[index, line, STOP] = stop
        tables[index, line, INFLUENCE_START] = influence_start
    influence_stop = end
    for line in range(line_count - 1, -1, -1):
        while influence_stop > first and bounds[LOW, influence_stop - 1] >= line:
            influence_stop -= 1
        tables[index, line, INFLUENCE_STOP] = influence_stop
