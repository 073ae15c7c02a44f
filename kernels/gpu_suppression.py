"""Greedy non-maximum suppression on the GPU, for many sets of boxes at once.

One launch writes a bit mask for each box, of the higher-ranked boxes that overlap it. In a second launch,
one thread block for each set walks down the ranks, 64 at a time: a box is kept if its mask holds no kept box.
The masks grow quadratically, so long sets are processed in segments of ranks.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wsod.kernels.backend import Array
from wsod.kernels.compilation import portable_function
from wsod.kernels.gpu_backend import GpuBackend, cuda
from wsod.kernels.overlaps import IOU_TOLERANCE, compute_slot_overlap, round_threshold_down, store_geometry

WORD_BITS = 64
MAX_SEGMENT_WORDS = 256
MAX_MASK_BYTES = 2**28
THREADS_PER_SET = 8 * WORD_BITS


class InvalidBoxesError(ValueError):
    """A box or a score is not finite, or a box's corners are out of order."""


class Segment(NamedTuple):
    """The state of S sets while L consecutive ranks of each are processed. Slots follow the ranks."""

    offset: int  # the first rank
    set_starts: Array  # (S + 1,) each set's first slot
    masks: Array  # (S, L / 64, L) uint64; a box's own bit means that an earlier segment suppresses it
    kept_slots: Array  # (S, limit)
    kept_counts: Array  # (S + 1,) int64, of which the last is nonzero if an input is invalid


def suppress_sets(
    backend: GpuBackend, boxes: Array, scores: Array, counts: Sequence[int], iou: float, limit: int | None
) -> tuple[Array, list[int]]:
    """Run NMS on S consecutive sets of boxes.

    Args:
        backend: The device of the arrays.
        boxes: (N, 4) contiguous float32 or float64 xyxy boxes.
        scores: (N,) contiguous float32 or float64 scores.
        counts: The size of each set.
        iou: A box is suppressed if its IoU with a higher-scoring kept box exceeds this.
        limit: The maximum number of boxes to keep of a set.

    Returns:
        The (S, K) indices of the kept boxes by descending score, padded with valid indices, and their counts.

    Raises:
        InvalidBoxesError: If `boxes` or `scores` has an invalid value.
    """
    xp = backend.xp
    set_count = len(counts)
    max_count = max(counts)
    limit = max_count if limit is None else min(limit, max_count)
    if limit == 0:
        return xp.empty((set_count, 0), np.int64), [0] * set_count
    set_starts = xp.asarray(np.cumsum([0, *counts]))
    order = xp.argsort(-scores, kind="stable")
    if set_count > 1:
        order = order[xp.argsort(xp.searchsorted(set_starts, order, side="right"), kind="stable")]
    geometry = xp.empty((5, len(boxes)), boxes.dtype)
    kept_counts = xp.zeros(set_count + 1, np.int64)
    backend.run_step(_gather_box, len(boxes), boxes, scores, order, geometry, kept_counts)

    affordable_words = max(1, math.isqrt(MAX_MASK_BYTES * 8 // set_count) // WORD_BITS)
    word_count = min(math.ceil(max_count / WORD_BITS), MAX_SEGMENT_WORDS, affordable_words)
    masks = xp.empty((set_count, word_count, word_count * WORD_BITS), np.uint64)
    kept_slots = xp.zeros((set_count, limit), np.int64)
    threshold = round_threshold_down(iou, boxes.dtype)
    lower_iou = boxes.dtype.type(iou * (1 - IOU_TOLERANCE))
    for offset in range(0, max_count, word_count * WORD_BITS):
        segment = Segment(offset, set_starts, masks, kept_slots, kept_counts)
        backend.run_step(_compute_mask_word, masks.size, segment, geometry, lower_iou, threshold)
        backend.launch_kernel(_select_boxes, set_count, THREADS_PER_SET, *segment)
    keep_indices = order[kept_slots]
    *host_counts, is_invalid = backend.to_host(kept_counts).tolist()
    if is_invalid:
        raise InvalidBoxesError("boxes and scores must be finite, with x1 <= x2 and y1 <= y2")
    return keep_indices, host_counts


@portable_function
def _gather_box(slot: int, boxes: Array, scores: Array, order: Array, geometry: Array, status: Array) -> None:
    box = order[slot]
    store_geometry(geometry, slot, boxes, box)
    is_valid = (
        math.isfinite(scores[box]) and boxes[box, 0] <= boxes[box, 2] and boxes[box, 1] <= boxes[box, 3]
    )
    for side in range(4):
        is_valid = is_valid and math.isfinite(boxes[box, side])
    if not is_valid:
        status[len(status) - 1] = 1


@portable_function
def _get_bit(index: int) -> np.uint64:
    return np.uint64(1) << np.uint64(index)


@portable_function
def _exceeds_iou(geometry: Array, first: int, second: int, lower_iou: float, iou: float) -> bool:
    """Whether slots `first` and `second` of `geometry` overlap by more than `iou`.

    A test against the slightly lower `lower_iou` spares most pairs the division.
    """
    intersection, union = compute_slot_overlap(geometry, np.uint64(first), np.uint64(second))  # type: ignore[arg-type]
    return intersection > 0 and intersection >= lower_iou * union and intersection / union > iou


@portable_function
def _compute_mask_word(index: int, segment: Segment, geometry: Array, lower_iou: float, iou: float) -> None:
    # Adjacent threads have adjacent rows and the same word, so they read the same boxes.
    _, word_count, row_count = segment.masks.shape
    row = index % row_count
    word = index // row_count % word_count
    set_index = index // row_count // word_count
    first_slot = segment.set_starts[set_index] + segment.offset
    slot = first_slot + row
    column = word * WORD_BITS
    if column > row or slot >= segment.set_starts[set_index + 1]:
        return
    mask = np.uint64(0)
    for bit in range(min(WORD_BITS, row - column)):
        if _exceeds_iou(geometry, slot, first_slot + column + bit, lower_iou, iou):
            mask |= _get_bit(bit)
    if row - column < WORD_BITS:
        for position in range(segment.kept_counts[set_index]):
            if _exceeds_iou(geometry, slot, segment.kept_slots[set_index, position], lower_iou, iou):
                mask |= _get_bit(row - column)
                break
    segment.masks[set_index, word, row] = mask


@cuda.jit
def _select_boxes(
    offset: int, set_starts: Array, masks: Array, kept_slots: Array, kept_counts: Array
) -> None:
    """Append the surviving boxes of a `Segment` to `kept_slots`. Several threads share each box's mask."""
    kept_words = cuda.shared.array(MAX_SEGMENT_WORDS, np.uint64)
    diagonal = cuda.shared.array(WORD_BITS, np.uint64)
    suppressed_in_word = cuda.shared.array(WORD_BITS, np.int32)  # stamps, which need no reset
    set_index = cuda.blockIdx.x
    thread = cuda.threadIdx.x
    lane = thread % WORD_BITS
    first_slot = set_starts[set_index] + offset
    row_count = min(set_starts[set_index + 1] - first_slot, masks.shape[2])
    limit = kept_slots.shape[1]
    kept_count = kept_counts[set_index]
    if thread < WORD_BITS:
        suppressed_in_word[lane] = -1
    cuda.syncthreads()

    word = 0
    while word * WORD_BITS < row_count and kept_count < limit:
        row = word * WORD_BITS + lane
        if row < row_count:
            conflicts = np.uint64(0)
            for earlier_word in range(thread // WORD_BITS, word, THREADS_PER_SET // WORD_BITS):
                conflicts |= masks[set_index, earlier_word, row] & kept_words[earlier_word]
            if conflicts:
                suppressed_in_word[lane] = word
        if thread < WORD_BITS:
            diagonal[lane] = masks[set_index, word, row] if row < row_count else _get_bit(lane)
        cuda.syncthreads()

        if thread == 0:
            kept = np.uint64(0)
            for bit in range(WORD_BITS):
                with_box = kept | _get_bit(bit)
                is_kept = (suppressed_in_word[bit] != word) & (diagonal[bit] & with_box == np.uint64(0))
                kept = with_box if is_kept else kept
            kept_words[word] = kept
        cuda.syncthreads()

        kept = kept_words[word]
        position = kept_count + np.int64(cuda.popc(kept & (_get_bit(lane) - np.uint64(1))))
        if thread < WORD_BITS and kept & _get_bit(lane) and position < limit:
            kept_slots[set_index, position] = first_slot + row
        kept_count += np.int64(cuda.popc(kept))
        word += 1
    if thread == 0:
        kept_counts[set_index] = min(kept_count, limit)
