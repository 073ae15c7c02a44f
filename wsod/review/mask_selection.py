"""Choose among a segmenter's masks: the extents of a clicked object, and the objects in a merged box.

Boxes are xyxy, as fractions of the width and height that the masks span.
"""

import cv2
import numpy as np

from wsod.geometry import area, iou
from wsod.stages.proposals.segmenter.masks import (
    compute_mask_boxes,
    compute_stability_scores,
    remove_small_components,
)

UPSAMPLING_FACTOR = 4  # the stride of the masks in the segmenter's input
DUPLICATE_IOU = 0.9

SPLIT_POINT_COUNT = 32
MIN_INSTANCE_SCORE = 0.5
BOX_MARGIN_FRACTION = 0.05  # of each side, since a merged box may truncate its objects
MIN_INSIDE_FRACTION = 0.85  # of a mask's area. Masks of the background extend beyond the box.
MAX_BORDER_FRACTION = 0.3  # of the image's border. This rejects the background if the box fills the image.
MAX_OVERLAP_FRACTION = 0.25  # of the smaller of two instances
MIN_RELATIVE_AREA = 0.2  # to the largest instance. Smaller masks are parts, such as stems.
MAX_MEMBER_AREA = 0.7  # relative to a mask that covers a whole group of objects


def select_extents(mask_logits: np.ndarray, predicted_ious: np.ndarray) -> tuple[np.ndarray, int]:
    """Convert the masks of one point prompt to distinct boxes, from the part to the whole.

    Args:
        mask_logits: (N, H, W) logits.
        predicted_ious: The segmenter's (N,) estimates of the masks' IoU with their objects.

    Returns:
        (M, 4) boxes by ascending area, and the index of the most probable one. M is 0 if all masks are empty.
    """
    scores = predicted_ious * compute_stability_scores(mask_logits)
    boxes = _compute_boxes(mask_logits[np.argsort(-scores)])
    boxes = boxes[area(boxes) > 0]
    is_duplicate = np.tril(iou(boxes, boxes) > DUPLICATE_IOU, -1).any(axis=1)
    boxes = boxes[~is_duplicate]
    order = np.argsort(area(boxes))
    return boxes[order], int(order.argmin()) if len(order) else 0


def sample_grid_points(box: np.ndarray) -> np.ndarray:
    """Return (P, 2) evenly spaced xy points in `box`, which is in pixels. P is about `SPLIT_POINT_COUNT`."""
    size = box[2:] - box[:2]
    column_count = np.clip(round(np.sqrt(SPLIT_POINT_COUNT * size[0] / size[1])), 2, SPLIT_POINT_COUNT // 2)
    row_count = round(SPLIT_POINT_COUNT / column_count)
    steps = [(np.arange(count) + 0.5) / count for count in (column_count, row_count)]
    return box[:2] + size * np.stack(np.meshgrid(*steps), axis=-1).reshape(-1, 2)


def select_instances(mask_logits: np.ndarray, predicted_ious: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Select the disjoint objects inside a box.

    Args:
        mask_logits: (N, H, W) logits of point prompts in the box.
        predicted_ious: The segmenter's (N,) estimates of the masks' IoU with their objects.
        box: The (4,) box to split.

    Returns:
        The objects' (M, 4) boxes.
    """
    scores = predicted_ious * compute_stability_scores(mask_logits)
    masks = mask_logits > 0
    border_pixels = np.hstack([masks[:, 0], masks[:, -1], masks[:, :, 0], masks[:, :, -1]])
    is_object = _compute_inside_fractions(masks, box) >= MIN_INSIDE_FRACTION
    is_object &= border_pixels.mean(axis=1) <= MAX_BORDER_FRACTION
    order = np.argsort(-scores)
    mask_logits = mask_logits[order[(is_object & (scores >= MIN_INSTANCE_SCORE))[order]]]
    if not len(mask_logits):
        return np.zeros((0, 4))
    pixels = (mask_logits > 0).reshape(len(mask_logits), -1).astype(np.float32)
    intersections = pixels @ pixels.T
    areas = intersections.diagonal()
    indices = _select_objects(areas > 0, intersections)
    if len(indices) == 1:  # The best mask may cover the whole group.
        members = _select_objects(areas <= MAX_MEMBER_AREA * areas[indices[0]], intersections)
        indices = members if len(members) > 1 else indices
    return _compute_boxes(mask_logits[indices])


def _compute_inside_fractions(masks: np.ndarray, box: np.ndarray) -> np.ndarray:
    margin = BOX_MARGIN_FRACTION * (box[2:] - box[:2])
    grid_size = masks.shape[:0:-1]
    x1, y1 = np.floor((box[:2] - margin).clip(0) * grid_size).astype(int)
    x2, y2 = np.ceil((box[2:] + margin) * grid_size).astype(int)
    return masks[:, y1:y2, x1:x2].sum(axis=(1, 2)) / np.maximum(masks.sum(axis=(1, 2)), 1)


def _select_objects(is_candidate: np.ndarray, intersections: np.ndarray) -> list[int]:
    """Repeat `_select_disjoint` without the masks that are too small beside its largest result."""
    areas = intersections.diagonal()
    max_area = areas[_select_disjoint(is_candidate, intersections)].max(initial=0)
    return _select_disjoint(is_candidate & (areas >= MIN_RELATIVE_AREA * max_area), intersections)


def _select_disjoint(is_candidate: np.ndarray, intersections: np.ndarray) -> list[int]:
    """Greedily select candidates that hardly overlap, given the masks' (N, N) `intersections`, best first."""
    areas = intersections.diagonal()
    indices: list[int] = []
    for index in np.flatnonzero(is_candidate).tolist():
        max_overlaps = MAX_OVERLAP_FRACTION * np.minimum(areas[index], areas[indices])
        if (intersections[index, indices] <= max_overlaps).all():
            indices.append(index)
    return indices


def _compute_boxes(mask_logits: np.ndarray) -> np.ndarray:
    """Return the (N, 4) boxes of (N, H, W) `mask_logits`. Interpolation locates edges between mask pixels."""
    size = UPSAMPLING_FACTOR * np.array(mask_logits.shape[:0:-1])
    masks = [remove_small_components(cv2.resize(logits, size) > 0) for logits in mask_logits]
    return compute_mask_boxes(np.array(masks)) / np.tile(size, 2)
