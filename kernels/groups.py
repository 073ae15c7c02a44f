"""Group the edge pixels of a batch of maps into smooth contour segments."""

import math
from typing import NamedTuple

import numpy as np

from wsod.kernels.backend import Array, Backend
from wsod.kernels.compilation import portable_function

MAX_GROUP_ANGLE = math.pi / 2
MIN_GROUP_MAGNITUDE = 0.5
# Label maps have this margin of empty pixels, so that a pixel's surroundings are read without a bounds test.
MARGIN = 2

NO_PIXEL = -1
# The seeds of pixels that have no group.
UNVISITED = -1
UNASSIGNED = -2

# A frontier entry packs the angle, in these units, above the pixel's index, so that entries sort by angle.
ANGLE_UNIT = 2.0**-20
PIXEL_BITS = 40


class EdgePixels(NamedTuple):
    """P edge pixels, in raster order."""

    location: Array  # (P, 3) int32 image, row and column
    strength: Array  # (P,) float32
    normal: Array  # (P,) float32 angle in radians
    neighbors: Array  # (P, 9) int32 indices of the 8-connected edge pixels, terminated by NO_PIXEL


class EdgeGroups(NamedTuple):
    """G groups of 8-connected edge pixels, ordered by image."""

    labels: Array  # (B, H + 2 MARGIN, W + 2 MARGIN) each pixel's group, or NO_PIXEL
    image: Array  # (G,)
    pixel_count: Array  # (G,)
    magnitude: Array  # (G,) summed over the group's pixels
    extent: Array  # (G, 4) first column, first row, last column, last row
    pose: Array  # (G, 4) the mean x and y, and the unit tangent
    first_pixel: Array  # (G,) the head of a linked list of the group's pixels, in raster order
    next_pixel: Array  # (P,) the lists' links, terminated by NO_PIXEL


class GroupingState(NamedTuple):
    """(P,) arrays. A part of the graph uses its own pixels' entries, and its own range of the last two."""

    seeds: Array  # the pixel from which each pixel's group grew
    queued_by: Array  # the last seed on whose frontier each pixel was
    first_pixel: Array  # by seed
    next_pixel: Array
    queue: Array
    frontier: Array  # a binary min-heap


def find_edge_groups(
    backend: Backend, edges: Array, orientation: Array, edge_min: float
) -> tuple[EdgePixels, EdgeGroups]:
    """Find the edge pixels and the edge groups of Edge Boxes.

    Args:
        backend: The device of the arrays.
        edges: (B, H, W) float32 edge magnitudes, already validated.
        orientation: (B, H, W) float32 angles of the edge normals, in radians.
        edge_min: The magnitude above which a pixel is an edge.
    """
    xp = backend.xp
    image_count, height, width = edges.shape
    flat_indices = xp.flatnonzero(edges > np.float32(edge_min))
    pixel_count = len(flat_indices)
    pixels = EdgePixels(
        location=xp.empty((pixel_count, 3), np.int32),
        strength=edges.take(flat_indices),
        normal=orientation.take(flat_indices),
        neighbors=xp.empty((pixel_count, 9), np.int32),
    )
    # This map holds the pixels' indices at first, and their groups in the end.
    labels = xp.full((image_count, height + 2 * MARGIN, width + 2 * MARGIN), NO_PIXEL, np.int32)
    backend.run_step(_locate_pixel, pixel_count, flat_indices, pixels.location, labels)
    backend.run_step(_list_neighbors, pixel_count, pixels, labels)

    state = GroupingState(
        seeds=xp.full(pixel_count, UNVISITED, np.int32),
        queued_by=xp.full(pixel_count, NO_PIXEL, np.int32),
        first_pixel=xp.full(pixel_count, NO_PIXEL, np.int32),
        next_pixel=xp.empty(pixel_count, np.int32),
        queue=xp.empty(pixel_count, np.int32),
        frontier=xp.empty(pixel_count, np.int64),
    )
    # No group leaves its connected component, so the result is the same for every partition.
    order, part_starts = backend.partition_graph(pixels.neighbors)
    backend.run_step(_group_pixels, len(part_starts) - 1, order, part_starts, pixels, state, labels)

    first_pixel = state.first_pixel[state.first_pixel != NO_PIXEL]
    group_count = len(first_pixel)
    groups = EdgeGroups(
        labels=labels,
        image=xp.empty(group_count, np.int64),
        pixel_count=xp.empty(group_count, np.int64),
        magnitude=xp.empty(group_count, np.float64),
        extent=xp.empty((group_count, 4), np.int32),
        pose=xp.empty((group_count, 4), np.float64),
        first_pixel=first_pixel,
        next_pixel=state.next_pixel,
    )
    backend.run_step(_summarize_group, group_count, pixels, groups)
    return pixels, groups


@portable_function
def get_label_index(location: Array, pixel: int) -> tuple[np.uint64, np.uint64, np.uint64]:
    """Return the index in a label map of `pixel` of `location`."""
    # Unsigned indices spare Numba's test for negative ones.
    row = np.uint64(location[pixel, 1] + MARGIN)
    column = np.uint64(location[pixel, 2] + MARGIN)
    return np.uint64(location[pixel, 0]), row, column


@portable_function
def get_shifted_label(labels: Array, index: tuple[np.uint64, ...], dx: int, dy: int) -> int:
    """Return the entry of `labels` at `index`, shifted by `dx` and `dy`."""
    return labels[index[0], np.uint64(np.int64(index[1]) + dy), np.uint64(np.int64(index[2]) + dx)]


@portable_function
def _locate_pixel(pixel: int, flat_indices: Array, location: Array, labels: Array) -> None:
    height = labels.shape[1] - 2 * MARGIN
    width = labels.shape[2] - 2 * MARGIN
    line = flat_indices[pixel] // width
    location[pixel, 0] = line // height
    location[pixel, 1] = line % height
    location[pixel, 2] = flat_indices[pixel] - line * width
    labels[get_label_index(location, pixel)] = pixel


@portable_function
def _list_neighbors(pixel: int, pixels: EdgePixels, labels: Array) -> None:
    index = get_label_index(pixels.location, pixel)
    count = 0
    for dy in range(-1, 2):
        for dx in range(-1, 2):
            other = get_shifted_label(labels, index, dx, dy)
            pixels.neighbors[pixel, np.uint64(count)] = other
            count += (other != NO_PIXEL) & (other != pixel)
    pixels.neighbors[pixel, count] = NO_PIXEL


@portable_function
def _group_pixels(
    part: int, order: Array, part_starts: Array, pixels: EdgePixels, state: GroupingState, labels: Array
) -> None:
    start = part_starts[part]
    stop = part_starts[part + 1]
    for position in range(start, stop):
        if state.seeds[order[position]] == UNVISITED:
            _grow_group(order[position], start, pixels, state)
    _merge_weak_groups(order, start, stop, pixels, state)
    for position in range(stop - 1, start - 1, -1):
        pixel = order[position]
        seed = state.seeds[pixel]
        if seed == UNASSIGNED:
            labels[get_label_index(pixels.location, pixel)] = NO_PIXEL
        else:
            state.next_pixel[pixel] = state.first_pixel[seed]
            state.first_pixel[seed] = pixel


@portable_function
def _compute_angle_difference(normal: Array, first: int, second: int) -> np.float64:
    """Return the angle between the undirected lines at the angles `normal[first]` and `normal[second]`."""
    difference = abs(np.float64(normal[first]) - np.float64(normal[second]))
    return min(difference, abs(math.pi - difference))


@portable_function
def _grow_group(seed: int, start: int, pixels: EdgePixels, state: GroupingState) -> None:
    """Grow a group greedily from `seed` over `pixels`, until the normal has turned by MAX_GROUP_ANGLE.

    A weak group's pixels become UNASSIGNED in `state`, whose queue and frontier are free from `start`.
    """
    pixel = seed
    member_stop = start
    frontier_size = 0
    total_angle = 0.0
    magnitude = 0.0
    while total_angle < MAX_GROUP_ANGLE:
        state.seeds[pixel] = seed
        state.queue[member_stop] = pixel
        member_stop += 1
        magnitude += np.float64(pixels.strength[pixel])
        for slot in range(8):
            other = np.int64(pixels.neighbors[pixel, slot])
            if other == NO_PIXEL:
                break
            if state.seeds[other] == UNVISITED and state.queued_by[other] != seed:
                state.queued_by[other] = seed
                angle = np.int64(_compute_angle_difference(pixels.normal, pixel, other) / ANGLE_UNIT)  # type: ignore[arg-type]
                _push_heap(state.frontier, start, frontier_size, angle << PIXEL_BITS | other)  # type: ignore[arg-type]
                frontier_size += 1
        if frontier_size == 0:
            break
        entry = _pop_heap(state.frontier, start, frontier_size)
        frontier_size -= 1
        pixel = entry & ((1 << PIXEL_BITS) - 1)
        total_angle += (entry >> PIXEL_BITS) * ANGLE_UNIT
    if magnitude <= MIN_GROUP_MAGNITUDE:
        for member in range(start, member_stop):
            state.seeds[state.queue[member]] = UNASSIGNED


@portable_function
def _push_heap(heap: Array, start: int, size: int, entry: int) -> None:
    """Add `entry` to the min-heap of `size` entries at `start` in `heap`."""
    node = size
    while node > 0 and heap[start + ((node - 1) >> 1)] > entry:
        parent = (node - 1) >> 1
        heap[start + node] = heap[start + parent]
        node = parent
    heap[start + node] = entry


@portable_function
def _pop_heap(heap: Array, start: int, size: int) -> int:
    """Remove and return the minimum of the min-heap of `size` entries at `start` in `heap`."""
    minimum = heap[start]
    last = heap[start + size - 1]
    node = 0
    while 2 * node + 2 < size:
        child = 2 * node + 1
        child += heap[start + child + 1] < heap[start + child]
        if last <= heap[start + child]:
            break
        heap[start + node] = heap[start + child]
        node = child
    heap[start + node] = last
    return minimum


@portable_function
def _merge_weak_groups(order: Array, start: int, stop: int, pixels: EdgePixels, state: GroupingState) -> None:
    """Give each unassigned pixel of `order[start:stop]` in `state` the group of its most similar neighbor.

    After a pass in raster order, a queue revisits the `pixels` that have gained an assigned neighbor.
    """
    queue_stop = start
    position = start
    while position < stop + queue_stop - start:
        pixel = order[position] if position < stop else state.queue[start + position - stop]
        position += 1
        if state.seeds[pixel] != UNASSIGNED:
            continue
        min_angle = math.pi
        for slot in range(8):
            other = pixels.neighbors[pixel, slot]
            if other == NO_PIXEL:
                break
            angle = _compute_angle_difference(pixels.normal, pixel, other)
            if state.seeds[other] >= 0 and angle < min_angle:
                min_angle = angle
                state.seeds[pixel] = state.seeds[other]
        for slot in range(8):
            other = pixels.neighbors[pixel, slot]
            if other == NO_PIXEL or state.seeds[pixel] == UNASSIGNED:
                break
            if state.seeds[other] == UNASSIGNED and state.queued_by[other] != UNASSIGNED:
                state.queued_by[other] = UNASSIGNED
                state.queue[queue_stop] = other
                queue_stop += 1


@portable_function
def _summarize_group(group: int, pixels: EdgePixels, groups: EdgeGroups) -> None:
    # All arithmetic is in float64, so that the devices' differences vanish when results are rounded.
    pixel = groups.first_pixel[group]
    groups.image[group] = pixels.location[pixel, 0]
    top = bottom = pixels.location[pixel, 1]
    left = right = pixels.location[pixel, 2]
    pixel_count = 0
    magnitude = x_sum = y_sum = cos_sum = sin_sum = 0.0
    while pixel != NO_PIXEL:
        groups.labels[get_label_index(pixels.location, pixel)] = group
        bottom = pixels.location[pixel, 1]
        x = pixels.location[pixel, 2]
        left = min(left, x)
        right = max(right, x)
        weight = np.float64(pixels.strength[pixel])
        pixel_count += 1
        magnitude += weight
        x_sum += weight * x
        y_sum += weight * bottom
        # Doubled angles average correctly across the wrap from π to 0.
        doubled_angle = 2 * np.float64(pixels.normal[pixel])
        cos_sum += weight * math.cos(doubled_angle)
        sin_sum += weight * math.sin(doubled_angle)
        pixel = groups.next_pixel[pixel]
    normal = math.atan2(sin_sum, cos_sum) / 2
    groups.pixel_count[group] = pixel_count
    groups.magnitude[group] = magnitude
    groups.extent[group, 0] = left
    groups.extent[group, 1] = top
    groups.extent[group, 2] = right
    groups.extent[group, 3] = bottom
    groups.pose[group, 0] = x_sum / magnitude
    groups.pose[group, 1] = y_sum / magnitude
    groups.pose[group, 2] = -math.sin(normal)
    groups.pose[group, 3] = math.cos(normal)
