"""Add the near-duplicates that thumbnails miss, by verifying a bounded number of pairs with keypoints."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from wsod.artifacts.digests import compute_digest
from wsod.data.images.metadata import THUMBNAIL_SIDE, ImageMetadata
from wsod.data.images.near_duplicates import MAX_ANGLE, DuplicateGraph, decode_thumbnails, get_content_key
from wsod.runtime.progress import track_progress

SCENE_DISTANCE = MAX_ANGLE + 1  # a keypoint match is a weaker link than any between thumbnails
NEIGHBOR_COUNT = 8
MAX_VERIFIED_PAIRS = 1500
# Candidates are ranked, so after this many misses in a row the remaining matches are too few to bias metrics.
MAX_CONSECUTIVE_MISSES = 400
MIN_IMAGE_SIDE = 100  # a smaller image has too few keypoints
QUANTILE_STRIDE = 12  # every 12th of a channel's sorted thumbnail values describes its colors
THREAD_COUNT = 4

Memoize = Callable[[str, Callable[[], Any]], Any]


def add_scene_matches(
    graph: DuplicateGraph,
    paths: Sequence[Path],
    images: Sequence[ImageMetadata],
    is_test: np.ndarray | None,
    memoize: Memoize,
) -> DuplicateGraph:
    """Return `graph` with an edge for each candidate pair that shows one scene.

    Args:
        graph: The N images' edges so far. Pairs that it already connects are not verified.
        paths: Each image's file, in the order of the image ids.
        images: Each image's size, digests and thumbnail.
        is_test: (N,) mask of a fixed split, across which alone pairs are verified. None verifies any pair.
        memoize: Returns the value cached under a key, or else calls the function and caches its result.
    """

    def find_matches() -> list[list[int]]:
        candidates = _select_candidates(graph, images, is_test).tolist()
        return _verify_pairs(candidates, paths, images, memoize) if candidates else []

    # The whole search is cached, so that planning on unchanged data does not repeat it.
    content_keys = [get_content_key(image) for image in images]
    search_key = compute_digest(content_keys, None if is_test is None else is_test.tolist())
    matches = memoize(f"scene_matches {search_key}", find_matches)
    return graph.add_edges(np.array(matches, int).reshape(-1, 2).T, SCENE_DISTANCE)


def _verify_pairs(
    pairs: list[list[int]], paths: Sequence[Path], images: Sequence[ImageMetadata], memoize: Memoize
) -> list[list[int]]:
    """Return the matches among the ranked `pairs`, stopping after `MAX_CONSECUTIVE_MISSES`."""
    from wsod.data.images import keypoints  # imports OpenCV, which is slow

    @cache
    def get_features(index: int) -> keypoints.SceneFeatures:
        return keypoints.extract_scene_features(paths[index], max(images[index].width, images[index].height))

    def verify_pair(pair: list[int]) -> bool:
        # Ordered by content, so that renaming a file cannot change the result.
        first, second = sorted(pair, key=lambda index: get_content_key(images[index]))
        key = f"is_same_scene {get_content_key(images[first])} {get_content_key(images[second])}"
        return memoize(key, lambda: keypoints.is_same_scene(get_features(first), get_features(second)))

    matches = []
    miss_count = 0
    with keypoints.disable_opencv_threads(), ThreadPoolExecutor(THREAD_COUNT) as pool:
        results = pool.map(verify_pair, pairs)
        for pair in track_progress(pairs, "image pairs compared", quiet_if_quick=True):
            if next(results):
                matches.append(pair)
                miss_count = 0
            else:
                miss_count += 1
            if miss_count == MAX_CONSECUTIVE_MISSES:
                pool.shutdown(cancel_futures=True)
                break
    return matches


def _select_candidates(
    graph: DuplicateGraph, images: Sequence[ImageMetadata], is_test: np.ndarray | None
) -> np.ndarray:
    """Return (M, 2) image indices: neighbors in color or in file order, the closest in color first."""
    indices = np.flatnonzero(
        [bool(image.thumbnail) and min(image.width, image.height) >= MIN_IMAGE_SIDE for image in images]
    )
    if len(indices) < 2:
        return np.empty((0, 2), int)
    from scipy.spatial import KDTree

    # Color quantiles are invariant to rotation and mirroring, and change little with a shift or a crop.
    pixels = decode_thumbnails([images[index].thumbnail for index in indices.tolist()])
    sorted_channels = np.sort(pixels.reshape(len(indices), THUMBNAIL_SIDE**2, 3), axis=1)
    quantiles = sorted_channels[:, 1::QUANTILE_STRIDE].reshape(len(indices), -1).astype(np.float32)
    # A k-d tree slows down on repeated points.
    _, distinct = np.unique(quantiles, axis=0, return_index=True)
    # In a large set, distant neighbors would not be among the verified pairs anyway.
    neighbor_count = np.clip(NEIGHBOR_COUNT * MAX_VERIFIED_PAIRS // len(indices), 1, NEIGHBOR_COUNT)
    neighbor_ranks = range(1, min(neighbor_count + 1, len(distinct)) + 1)
    tolerance = 0 if len(indices) <= MAX_VERIFIED_PAIRS else 3
    _, neighbors = KDTree(quantiles[distinct]).query(quantiles, neighbor_ranks, eps=tolerance, workers=-1)
    rows = np.arange(len(indices))
    targets = np.column_stack([distinct[neighbors], np.roll(rows, 1)])
    sources = np.broadcast_to(rows[:, None], targets.shape)
    pair_codes = np.unique(np.minimum(sources, targets) * len(rows) + np.maximum(sources, targets))
    first, second = np.divmod(pair_codes, len(rows))
    distances = np.linalg.norm(quantiles[first] - quantiles[second], axis=1)
    pairs = indices[np.column_stack([first, second])[np.argsort(distances, kind="stable")]]
    components = graph.label_components()
    is_informative = components[pairs[:, 0]] != components[pairs[:, 1]]
    if is_test is not None:
        is_informative &= is_test[pairs[:, 0]] != is_test[pairs[:, 1]]
    return pairs[is_informative][:MAX_VERIFIED_PAIRS]
