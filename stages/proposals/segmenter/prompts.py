"""Point and box prompts for a promptable segmenter."""

import cv2
import numpy as np

from wsod.geometry import Size, area
from wsod.kernels.suppression import nms
from wsod.values import Boxes

CANDIDATE_GRID_SIDE = 64
MAX_DETECTION_COUNT = 30
MIN_RELATIVE_SCORE = 0.05
DUPLICATE_IOU = 0.7
# Points stay in the central part of a box, since its corners are mostly background.
INNER_FRACTION = 0.85
CENTER_WEIGHT = 1.2
OUTSIDE_WEIGHT = 0.5  # relative to that of the best box


def select_prompt_boxes(detections: Boxes) -> Boxes:
    """Return the distinct, confident `detections` of any class, in descending order of score."""
    distinct = detections[nms(detections.xyxy, detections.scores, DUPLICATE_IOU, limit=MAX_DETECTION_COUNT)]
    is_confident = distinct.scores > MIN_RELATIVE_SCORE * distinct.scores.max(initial=0)
    return distinct[is_confident & (area(distinct.xyxy) > 0)]


def sample_points(
    boxes: Boxes, image_size: Size, point_count: int, class_map: np.ndarray | None = None
) -> np.ndarray:
    """Sample points inside `boxes` by weighted farthest-point sampling.

    The weight of a point rises with the score of its box and falls with the box's size, so that a small
    object is prompted before a large one is prompted again.

    Args:
        boxes: The regions to cover, in pixels. If there are none, the whole image is covered.
        image_size: The image's (width, height) in pixels.
        point_count: The number of points, P.
        class_map: (H, W) weights in [0, 1] that span the image. They keep points off the gaps in a group,
            and draw some to objects outside `boxes`.

    Returns:
        (P, 2) xy coordinates in pixels. Any prefix is the sample of that length.
    """
    if not len(boxes):
        boxes = Boxes.unscored(np.array([[0, 0, *image_size]]))
    steps = (np.arange(CANDIDATE_GRID_SIDE) + 0.5) / CANDIDATE_GRID_SIDE
    grid = np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2) * image_size
    centers = (boxes.xyxy[:, :2] + boxes.xyxy[:, 2:]) / 2
    half_sizes = np.maximum(boxes.xyxy[:, 2:] - centers, max(image_size) / 100)
    is_inside = (np.abs(grid - centers[:, None]) <= INNER_FRACTION * half_sizes[:, None]).all(axis=2)
    box_weights = np.sqrt(boxes.scores) / half_sizes.prod(axis=1) ** 0.25
    candidates = np.concatenate([centers, grid])
    grid_weights = (is_inside * box_weights[:, None]).max(axis=0)
    if class_map is not None:
        grid_map = cv2.resize(class_map, (CANDIDATE_GRID_SIDE,) * 2, interpolation=cv2.INTER_CUBIC)
        grid_weights = grid_weights.clip(OUTSIDE_WEIGHT * box_weights.max()) * grid_map.ravel().clip(0)
    weights = np.concatenate([CENTER_WEIGHT * box_weights, grid_weights])

    distances = np.full(len(candidates), np.hypot(*image_size))
    points = np.empty((point_count, 2), np.float32)
    for index in range(point_count):
        points[index] = candidates[np.argmax(distances * weights)]
        distances = np.minimum(distances, np.linalg.norm(candidates - points[index], axis=1))
    return points
