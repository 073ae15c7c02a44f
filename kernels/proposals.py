"""Edge Boxes (Zitnick and Dollár, 2014): rank boxes by the contours that they wholly enclose."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from wsod.kernels.affinities import compute_path_affinities, link_groups
from wsod.kernels.backend import CPU, Array, Backend
from wsod.kernels.checks import as_contiguous, check_float, check_integer, check_numeric_array
from wsod.kernels.devices import is_device_array, is_gpu_requested
from wsod.kernels.enclosure import tabulate_enclosure
from wsod.kernels.groups import find_edge_groups
from wsod.kernels.scoring import Candidates, build_score_tables, search_windows
from wsod.kernels.suppression import nms
from wsod.kernels.threads import make_slices, map_threads
from wsod.kernels.windows import compute_stride_ratio, sliding_windows

Proposals = tuple[np.ndarray, np.ndarray]
# One image's edge map, orientations and windows.
ImageInput = tuple[ArrayLike, ArrayLike, ArrayLike | None]

# Maps that were normalized in float32 can overshoot their range by this much.
RANGE_TOLERANCE = 1e-5
# Bounds the GPU memory of a long batch, at about 30 bytes for each pixel.
PIXELS_PER_GPU_PASS = 2**25
# NMS at this IoU keeps almost 9 of 10 refined windows, so the lowest-scoring windows cannot reach the result.
# The count has a floor, so that a lower `max_boxes` gives a prefix of the default result.
MIN_PRUNING_IOU = 0.9
REFINED_WINDOWS_PER_BOX = 1.2
MIN_REFINED_WINDOWS = 12_000


class SearchSettings(NamedTuple):
    """The validated arguments of `edge_boxes`."""

    alpha: float
    nms_iou: float
    max_boxes: int
    min_score: float
    edge_min: float
    gamma: float
    kappa: float

    @property
    def max_refined_windows(self) -> float:
        if self.nms_iou < MIN_PRUNING_IOU:
            return math.inf
        return max(REFINED_WINDOWS_PER_BOX * self.max_boxes, MIN_REFINED_WINDOWS)


def edge_boxes(
    edges: ArrayLike,
    orientation: ArrayLike,
    windows: ArrayLike | None = None,
    *,
    alpha: float = 0.65,
    nms_iou: float = 0.9,
    max_boxes: int = 10000,
    min_score: float = 0.01,
    edge_min: float = 0.1,
    gamma: float = 2.0,
    kappa: float = 1.5,
    device: str = "cpu",
) -> Proposals:
    """Object proposals for one edge map: float32 boxes (N, 4) and scores (N,), best first.

    Args:
        edges: (H, W) thin edges in 0..1.
        orientation: (H, W) angle of each edge's normal in [0, π), from the x axis towards the y axis.
        windows: (M, 4) whole-pixel boxes inside the map, to score and refine; by default `sliding_windows`.
        alpha: IoU of neighboring windows. Refinement starts with half the stride that it implies.
        nms_iou: a box that overlaps a better one by more than this is suppressed.
        max_boxes: the maximum number of boxes.
        min_score: only windows that score above this are refined and returned.
        edge_min: only pixels above this are edges.
        gamma: exponent of the affinity between groups; higher connects fewer groups.
        kappa: exponent of the box's size, by which its score is divided; higher favours small boxes.
        device: "cpu" or "cuda". With "cuda", the maps may be CuPy arrays or CUDA tensors, and then the
            results are CuPy arrays.
    """
    return edge_boxes_batch(
        [edges],
        [orientation],
        [windows],
        alpha=alpha,
        nms_iou=nms_iou,
        max_boxes=max_boxes,
        min_score=min_score,
        edge_min=edge_min,
        gamma=gamma,
        kappa=kappa,
        device=device,
    )[0]


def edge_boxes_batch(
    edges: Sequence[ArrayLike],
    orientations: Sequence[ArrayLike],
    windows: Sequence[ArrayLike | None] | None = None,
    *,
    alpha: float = 0.65,
    nms_iou: float = 0.9,
    max_boxes: int = 10000,
    min_score: float = 0.01,
    edge_min: float = 0.1,
    gamma: float = 2.0,
    kappa: float = 1.5,
    device: str = "cpu",
) -> list[Proposals]:
    """Run `edge_boxes` on several maps of any sizes, or on (B, H, W) arrays, using the device better."""
    windows = [None] * len(edges) if windows is None else windows
    if not len(edges) == len(orientations) == len(windows):
        raise ValueError(
            "a batch needs as many edge maps as orientations and sets of windows, "
            f"not {len(edges)}, {len(orientations)} and {len(windows)}"
        )
    settings = SearchSettings(
        alpha=check_float("alpha", alpha, 0, 1, exclusive=True),
        nms_iou=check_float("nms_iou", nms_iou, 0, 1),
        max_boxes=check_integer("max_boxes", max_boxes, 0),
        min_score=check_float("min_score", min_score, 0),
        edge_min=check_float("edge_min", edge_min, 0, 1),
        gamma=check_float("gamma", gamma, 0, exclusive=True),
        kappa=check_float("kappa", kappa, 0),
    )
    inputs = list(zip(edges, orientations, windows, strict=True))
    if not is_gpu_requested(device) or not inputs:
        return map_threads(lambda image_input: _propose_on_cpu(image_input, settings), inputs)
    long_side = max(max((1, *np.shape(edge_map))) for edge_map, _, _ in inputs)
    passes = make_slices(len(inputs), math.ceil(PIXELS_PER_GPU_PASS / long_side**2))
    return [proposals for part in passes for proposals in _propose_on_gpu(inputs[part], settings)]


def _propose_on_cpu(image_input: ImageInput, settings: SearchSettings) -> Proposals:
    boxes, scores, _ = _find_candidates(CPU, [image_input], settings)
    keep_indices = nms(boxes, scores, settings.nms_iou, limit=settings.max_boxes)
    return boxes.take(keep_indices, axis=0), scores[keep_indices]


def _propose_on_gpu(inputs: Sequence[ImageInput], settings: SearchSettings) -> list[Proposals]:
    from wsod.kernels.gpu_backend import GpuBackend
    from wsod.kernels.gpu_suppression import suppress_sets

    backend = GpuBackend()
    candidates = _find_candidates(backend, inputs, settings)
    keep_indices, counts = suppress_sets(backend, *candidates, settings.nms_iou, settings.max_boxes)
    boxes = candidates.boxes[keep_indices]
    scores = candidates.scores[keep_indices]
    if not is_device_array(inputs[0][0]):
        boxes = backend.to_host(boxes)
        scores = backend.to_host(scores)
    return [(boxes[image, :count], scores[image, :count]) for image, count in enumerate(counts)]


def _find_candidates(backend: Backend, inputs: Sequence[ImageInput], settings: SearchSettings) -> Candidates:
    """Validate `inputs`, and return their refined windows on `backend`, before NMS."""
    xp = backend.xp
    edge_maps = []
    normal_maps = []
    for edge_map, normal_map, _ in inputs:
        edge_maps.append(check_numeric_array("edges", edge_map, ("H", "W"), xp))
        normal_maps.append(check_numeric_array("orientation", normal_map, edge_maps[-1].shape, xp))
    edges = _stack_maps(backend, edge_maps)
    orientation = _stack_maps(backend, normal_maps)
    _check_range("edges", edges, 1, "0..1")
    _check_range("orientation", orientation, math.pi, "0..π (radians)")
    sizes = [(edge_map.shape[1], edge_map.shape[0]) for edge_map in edge_maps]
    windows, window_ranges = _collect_windows([windows for _, _, windows in inputs], sizes, settings.alpha)

    pixels, groups = find_edge_groups(backend, edges, orientation, settings.edge_min)
    if len(groups.image) == 0 or len(windows) == 0:
        return Candidates(xp.empty((0, 4), np.float32), xp.empty(0, np.float32), [0] * len(inputs))
    paths = compute_path_affinities(backend, link_groups(backend, pixels, groups, settings.gamma))
    enclosure = tabulate_enclosure(backend, groups, paths, sizes)
    tables = build_score_tables(backend, enclosure, edges, sizes, settings.edge_min, settings.kappa)
    stride_ratio = compute_stride_ratio(settings.alpha)
    return search_windows(
        backend,
        tables,
        windows,
        window_ranges,
        stride_ratio,
        settings.min_score,
        settings.max_refined_windows,
    )


def _stack_maps(backend: Backend, maps: Sequence[Array]) -> Array:
    """Return the 2-D `maps` on `backend` as one (B, H, W) float32 array, padded with zeros."""
    shapes = [values.shape for values in maps]
    if len(set(shapes)) > 1:
        stacked = backend.xp.zeros((len(maps), *map(max, zip(*shapes, strict=True))), np.float32)
        for image, (height, width) in enumerate(shapes):
            stacked[image, :height, :width] = maps[image]
        return stacked
    if backend is CPU and len(maps) == 1:
        return as_contiguous(maps[0], np.float32)[None]
    return backend.xp.ascontiguousarray(backend.xp.stack(maps), np.float32)


def _check_range(name: str, values: Array, max_value: float, range_description: str) -> None:
    if values.size == 0:
        return
    low = float(values.min())
    high = float(values.max())
    if not -RANGE_TOLERANCE <= low <= high <= max_value + RANGE_TOLERANCE:  # also for NaN
        raise ValueError(f"{name} must lie in {range_description}, not {low:g}..{high:g}")


def _collect_windows(
    requested: Sequence[ArrayLike | None], sizes: Sequence[tuple[int, int]], alpha: float
) -> tuple[np.ndarray, np.ndarray]:
    """Concatenate the distinct sets of windows of a batch.

    Args:
        requested: Each image's windows, or None for the sliding windows at `alpha`.
        sizes: Each image's width and height.
        alpha: The IoU of adjacent sliding windows.

    Returns:
        The (M, 4) int32 windows, and each image's (B, 2) start and count.
    """
    window_sets = []
    ranges = {}
    start = 0
    keys = [(id(windows), size) for windows, size in zip(requested, sizes, strict=True)]
    for key, windows, size in zip(keys, requested, sizes, strict=True):
        if key not in ranges:
            window_set = (
                _get_sliding_windows(*size, alpha) if windows is None else _check_windows(windows, *size)
            )
            window_sets.append(window_set)
            ranges[key] = (start, len(window_set))
            start += len(window_set)
    all_windows = np.concatenate(window_sets) if len(window_sets) > 1 else window_sets[0]
    return all_windows, np.array([ranges[key] for key in keys])


@lru_cache(maxsize=16)
def _get_sliding_windows(width: int, height: int, alpha: float) -> np.ndarray:
    return sliding_windows(width, height, alpha=alpha)


def _check_windows(windows: ArrayLike, width: int, height: int) -> np.ndarray:
    windows = check_numeric_array("windows", windows, ("N", 4))
    if windows.dtype.kind == "f" and (windows != np.floor(windows)).any():
        raise ValueError("windows must have whole-pixel coordinates, and no NaN")
    x1, y1, x2, y2 = windows.T
    is_outside = (x1 < 0) | (y1 < 0) | (x2 < x1) | (y2 < y1) | (x2 > width) | (y2 > height)
    if is_outside.any():
        raise ValueError(
            f"windows must be (x1, y1, x2, y2) inside the {width}×{height} map, "
            f"unlike {windows[is_outside.argmax()].tolist()}"
        )
    return as_contiguous(windows, np.int32)
