"""The affinities between edge groups: of adjacent groups, and along the strongest path between any two."""

from typing import NamedTuple

import numpy as np

from wsod.kernels.backend import Array, Backend
from wsod.kernels.compilation import portable_function
from wsod.kernels.groups import MARGIN, NO_PIXEL, EdgeGroups, EdgePixels, get_label_index, get_shifted_label

LINK_DISTANCE = MARGIN
MIN_PATH_AFFINITY = np.float32(0.05)
# A search has room for this many groups at first. One that overflows is repeated with a multiple of it.
INITIAL_PATH_CAPACITY = 16
CAPACITY_GROWTH = 4
OVERFLOW = -1
EMPTY_SLOT = -1
HASH_MULTIPLIER = 40503


class Affinities(NamedTuple):
    """A sparse G × G matrix with no value under MIN_PATH_AFFINITY. Row g is at `start[g]:stop[g]`."""

    start: Array  # (G,) int64
    stop: Array  # (G,) int64
    target: Array  # int32 columns
    value: Array  # float32


def link_groups(backend: Backend, pixels: EdgePixels, groups: EdgeGroups, gamma: float) -> Affinities:
    """Return the affinities of the `groups` of `pixels` within LINK_DISTANCE, to the power `gamma`."""
    xp = backend.xp
    # A group's first pixel has side² − 1 others in reach, and each further pixel adds at most 2 side − 2.
    side = 2 * LINK_DISTANCE + 1
    capacities = groups.pixel_count * (2 * side - 2) + (side - 1) ** 2
    row_ends = xp.cumsum(capacities)
    size = int(row_ends[-1])
    links = Affinities(row_ends - capacities, row_ends, xp.empty(size, np.int32), xp.empty(size, np.float32))
    backend.run_step(_link_group, len(capacities), pixels.location, groups, gamma, links)
    return links


def compute_path_affinities(backend: Backend, links: Affinities) -> Affinities:
    """Return each group's maximum product of `links` along a path to every group, including itself."""
    xp = backend.xp
    start = xp.empty_like(links.start)
    stop = xp.empty_like(links.stop)
    targets = []
    values = []
    sources = xp.arange(len(start))
    capacity = INITIAL_PATH_CAPACITY
    offset = 0
    while len(sources):
        targets.append(xp.empty(len(sources) * capacity, np.int32))
        values.append(xp.empty(len(sources) * capacity, np.float32))
        hash_tables = xp.full((len(sources), 2 * capacity), EMPTY_SLOT, np.int32)
        paths = Affinities(start, stop, targets[-1], values[-1])
        backend.run_step(_search_paths, len(sources), sources, links, hash_tables, offset, paths)
        offset += len(sources) * capacity
        sources = sources[stop[sources] == OVERFLOW]
        capacity *= CAPACITY_GROWTH
    return Affinities(start, stop, xp.concatenate(targets), xp.concatenate(values))


@portable_function
def _compute_affinity(pose: Array, first: int, second: int, gamma: float) -> np.float32:
    """Return how well groups `first` and `second` of `pose` continue each other, to the power `gamma`."""
    dx = pose[second, 0] - pose[first, 0]
    dy = pose[second, 1] - pose[first, 1]
    if dx == 0 and dy == 0:
        return np.float32(0)
    alignment = (pose[first, 2] * dx + pose[first, 3] * dy) * (pose[second, 2] * dx + pose[second, 3] * dy)
    return np.float32(min(1.0, abs(alignment) / (dx * dx + dy * dy)) ** gamma)


@portable_function
def _link_group(group: int, location: Array, groups: EdgeGroups, gamma: float, links: Affinities) -> None:
    start = links.start[group]
    candidate_stop = start
    previous = group
    pixel = groups.first_pixel[group]
    while pixel != NO_PIXEL:
        index = get_label_index(location, pixel)
        for dy in range(-LINK_DISTANCE, LINK_DISTANCE + 1):
            for dx in range(-LINK_DISTANCE, LINK_DISTANCE + 1):
                other = get_shifted_label(groups.labels, index, dx, dy)
                if (other != NO_PIXEL) & (other != group) & (other != previous):
                    previous = other
                    candidate = candidate_stop - 1
                    while candidate >= start and links.target[candidate] != other:
                        candidate -= 1
                    if candidate < start:
                        links.target[candidate_stop] = other
                        candidate_stop += 1
        pixel = groups.next_pixel[pixel]

    stop = start
    for candidate in range(start, candidate_stop):
        links.target[stop] = links.target[candidate]
        links.value[stop] = _compute_affinity(groups.pose, group, links.target[stop], gamma)
        stop += links.value[stop] >= MIN_PATH_AFFINITY
    links.stop[group] = stop


@portable_function
def _find_slot(hash_table: Array, targets: Array, group: int) -> int:
    """Return the slot of `hash_table` that holds the index of `group` in `targets`, or else a free one."""
    mask = len(hash_table) - 1
    slot = np.int64(group) * HASH_MULTIPLIER & mask
    while hash_table[slot] != EMPTY_SLOT and targets[hash_table[slot]] != group:
        slot = (slot + 1) & mask
    return slot  # type: ignore[return-value]


@portable_function
def _search_paths(
    row: int, sources: Array, links: Affinities, hash_tables: Array, offset: int, paths: Affinities
) -> None:
    """Relax `links` from `sources[row]` until no entry of `paths` improves. Pending entries are negative.

    The entries of `paths` will be concatenated at `offset`. Each of `hash_tables` is twice a row's capacity.
    """
    source = sources[row]
    hash_table = hash_tables[row]
    capacity = len(hash_table) // 2
    start = row * capacity
    stop = start + 1
    paths.target[start] = source
    paths.value[start] = -1
    hash_table[_find_slot(hash_table, paths.target, source)] = start
    next_entry = start
    while next_entry < stop:
        entry = next_entry
        next_entry += 1
        affinity = -paths.value[entry]
        if affinity < 0:
            continue
        paths.value[entry] = affinity
        group = paths.target[entry]
        for link in range(links.start[group], links.stop[group]):
            product = affinity * links.value[link]
            if product < MIN_PATH_AFFINITY:
                continue
            slot = _find_slot(hash_table, paths.target, links.target[link])
            if hash_table[slot] == EMPTY_SLOT:
                if stop == start + capacity:
                    paths.stop[source] = OVERFLOW
                    return
                hash_table[slot] = stop
                paths.target[stop] = links.target[link]
                paths.value[stop] = -product
                stop += 1
            elif product > abs(paths.value[hash_table[slot]]):
                paths.value[hash_table[slot]] = -product
                next_entry = min(next_entry, hash_table[slot])
    paths.start[source] = offset + start
    paths.stop[source] = offset + stop
