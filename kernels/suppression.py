"""Greedy non-maximum suppression."""

import numpy as np
from numpy.typing import ArrayLike

from wsod.kernels.backend import Array
from wsod.kernels.checks import check_finite_array, check_float, check_integer, check_numeric_array
from wsod.kernels.compilation import cpu_kernel
from wsod.kernels.devices import is_device_array, is_gpu_requested
from wsod.kernels.overlaps import (
    RANGE_COUNT,
    OverlapIndex,
    build_overlap_index,
    compute_slot_overlap,
    get_candidate_range,
    round_threshold_down,
)


def nms(
    boxes: ArrayLike, scores: ArrayLike, iou: float, *, limit: int | None = None, device: str = "cpu"
) -> np.ndarray:
    """Greedy non-maximum suppression, with the result of `torchvision.ops.nms` on the CPU.

    Args:
        boxes: (N, 4) xyxy boxes. float32 is compared in float32, and every other type in float64.
        scores: (N,) scores. Equal scores keep their order.
        iou: A box is suppressed if its IoU with a higher-scoring kept box exceeds this.
        limit: The maximum number of boxes to keep.
        device: "cpu" or "cuda". With "cuda", the inputs may be CuPy arrays or CUDA tensors.

    Returns:
        The int64 indices of the kept boxes, by descending score: a CuPy array if `boxes` is on the GPU.
    """
    iou = check_float("iou", iou, 0, 1)
    limit = None if limit is None else check_integer("limit", limit, 0)
    if is_gpu_requested(device):
        return _suppress_on_gpu(boxes, scores, iou, limit)
    order, index = _rank_and_index(boxes, scores, iou)
    threshold = round_threshold_down(iou, index.geometry.dtype)
    return order[_suppress_greedily(*index, threshold, len(order[:limit]))]  # type: ignore[arg-type]


def _suppress_on_gpu(boxes: ArrayLike, scores: ArrayLike, iou: float, limit: int | None) -> Array:
    from wsod.kernels.gpu_backend import GpuBackend
    from wsod.kernels.gpu_suppression import InvalidBoxesError, suppress_sets

    backend = GpuBackend()
    device_boxes = check_numeric_array("boxes", boxes, ("N", 4), backend.xp)
    device_scores = check_numeric_array("scores", scores, (len(device_boxes),), backend.xp)
    device_boxes = backend.xp.ascontiguousarray(device_boxes, _select_dtype(device_boxes))
    device_scores = backend.xp.ascontiguousarray(device_scores, _select_dtype(device_scores))
    try:
        indices, [count] = suppress_sets(
            backend, device_boxes, device_scores, [len(device_boxes)], iou, limit
        )
    except InvalidBoxesError:
        _rank_and_index(backend.to_host(device_boxes), backend.to_host(device_scores), iou)  # names the cause
        raise
    keep_indices = indices[0, :count]
    return keep_indices if is_device_array(boxes) else backend.to_host(keep_indices)


def _rank_and_index(boxes: ArrayLike, scores: ArrayLike, iou: float) -> tuple[np.ndarray, OverlapIndex]:
    boxes = np.asarray(boxes)
    scores = np.asarray(scores)
    boxes = check_finite_array("boxes", boxes, ("N", 4), _select_dtype(boxes))
    order = _argsort_descending(check_finite_array("scores", scores, (len(boxes),), _select_dtype(scores)))
    return order, build_overlap_index(boxes, order, iou)


def _select_dtype(values: np.ndarray) -> type:
    return np.float32 if values.dtype == np.float32 else np.float64


def _argsort_descending(scores: np.ndarray) -> np.ndarray:
    """Return a stable descending argsort of `scores`."""
    if scores.dtype != np.float32:
        return np.argsort(-scores, kind="stable")
    # NumPy sorts distinct integers several times faster than it sorts floats stably.
    keys = _make_sort_keys(scores.view(np.int32))
    keys.sort()
    return keys & 0xFFFFFFFF


@cpu_kernel
def _make_sort_keys(score_bits: np.ndarray) -> np.ndarray:
    """Return integers that ascend as the float32 `score_bits` descend, with the index in the low half."""
    keys = np.empty(len(score_bits), np.int64)
    for index in range(len(keys)):
        magnitude = score_bits[index] & 0x7FFFFFFF
        keys[index] = (magnitude if score_bits[index] < 0 else -magnitude) << 32 | index
    return keys


@cpu_kernel
def _suppress_greedily(
    geometry: np.ndarray,
    slots_by_rank: np.ndarray,
    cell_starts: np.ndarray,
    search_ranges: np.ndarray,
    iou: float,
    limit: int,
) -> np.ndarray:
    """Return the first `limit` ranks that survive. The loop over candidates is vectorized."""
    is_suppressed = np.zeros(geometry.shape[1], np.int32)
    keep_ranks = np.empty(limit, np.int64)
    count = 0
    for rank in range(len(slots_by_rank)):
        slot = slots_by_rank[rank]
        if count == limit:
            break
        if is_suppressed[slot]:
            continue
        keep_ranks[count] = rank
        count += 1
        for range_index in range(search_ranges[rank, RANGE_COUNT]):
            start, stop = get_candidate_range(cell_starts, search_ranges, rank, range_index)
            for candidate in range(start, stop):
                intersection, union = compute_slot_overlap(geometry, slot, candidate)
                is_suppressed[candidate] |= intersection / union > iou
    return keep_ranks[:count]
