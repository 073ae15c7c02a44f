"""Split the mask of a tagged class into instances. Boxes are xyxy, in patches of an H × W grid."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from wsod.geometry import area, intersection, iou
from wsod.stages.heads.voter.box_voting import PSEUDO_LABEL_SUPPORT, vote_boxes
from wsod.stages.localization.masks import (
    MASK_PIXELS_PER_PATCH,
    MASK_THRESHOLD,
    PackedMask,
    compute_patch_coverage,
    label_components,
    mask_to_box,
)

MIN_COMPONENT_AREA_RATIO = 0.15  # relative to the mask's largest connected component
# Two boxes are one instance if their intersection covers this fraction of the smaller box.
NESTED_OVERLAP = 0.75
MIN_ASSIGNMENT_IOU = 0.1  # between a patch's vote and the box of its instance


@dataclass(frozen=True)
class Instance:
    """An object in a training image, estimated without box annotations.

    Attributes:
        mask: At `MASK_PIXELS_PER_PATCH` times the grid's resolution.
        patch_indices: Row-major indices of the patches whose regression target is its box.
        confidence: In [0, 1].
    """

    mask: PackedMask
    patch_indices: np.ndarray
    confidence: float

    @cached_property
    def box(self) -> np.ndarray:
        return _compute_grid_box(self.mask.to_mask())


@dataclass(frozen=True)
class ClassMask:
    """The foreground of one tagged class in a training image.

    Attributes:
        class_id: The class.
        grid_shape: (H, W).
        patch_indices: (N,) row-major indices of the foreground patches.
        patch_weights: (N,) their values in the soft mask.
        pixel_mask: At `MASK_PIXELS_PER_PATCH` times the grid's resolution.
    """

    class_id: int
    grid_shape: tuple[int, ...]
    patch_indices: np.ndarray
    patch_weights: np.ndarray
    pixel_mask: PackedMask

    @classmethod
    def from_masks(cls, class_id: int, soft_mask: np.ndarray, pixel_mask: np.ndarray) -> "ClassMask":
        """Combine the (H, W) `soft_mask` of `class_id` with its upsampled boolean `pixel_mask`."""
        patch_indices = np.flatnonzero(soft_mask >= MASK_THRESHOLD)
        patch_weights = soft_mask.ravel()[patch_indices]
        return cls(class_id, soft_mask.shape, patch_indices, patch_weights, PackedMask.from_mask(pixel_mask))

    def split_by_connectivity(self) -> Iterator[Instance]:
        """Yield each connected component as an instance. Objects that touch remain merged."""
        component_ids, is_large = _find_large_components(self.pixel_mask.to_mask())
        for component_id in np.flatnonzero(is_large):
            mask = component_ids == component_id
            coverage = compute_patch_coverage(mask, self.grid_shape).ravel()
            patch_indices = self.patch_indices[coverage[self.patch_indices] > 0]
            if len(patch_indices):
                yield Instance(PackedMask.from_mask(mask), patch_indices, confidence=1)

    def split_by_votes(self, votes: np.ndarray, min_score: float, count: int = -1) -> Iterator[Instance]:
        """Group the patches into instances by their votes.

        Each instance's box comes from its part of the mask, so boxes cannot drift during self-training.

        Args:
            votes: (H × W, 4) box that each patch predicts.
            min_score: The score that instances after the first must exceed. Ignored if `count` is known.
            count: The number of objects, or -1 if it is unknown.
        """
        votes = votes[self.patch_indices]
        if not len(votes):
            return
        boxes, scores = vote_boxes(votes, votes, self.patch_weights, PSEUDO_LABEL_SUPPORT)
        boxes, scores = _drop_nested_boxes(boxes, scores, min_score if count < 0 else 0, count)

        ious = iou(votes, boxes)
        is_assigned = ious.max(axis=1) > MIN_ASSIGNMENT_IOU
        patch_indices = self.patch_indices[is_assigned]
        instance_ids = ious[is_assigned].argmax(axis=1)

        # Each mask pixel goes to the instance whose upsampled one-hot assignment is the highest.
        pixel_mask = self.pixel_mask.to_mask()
        assignments = np.zeros((len(boxes), *self.grid_shape), np.float32)
        assignments.reshape(len(boxes), -1)[instance_ids, patch_indices] = 1
        pixel_assignments = [cv2.resize(assignment, pixel_mask.shape[::-1]) for assignment in assignments]
        max_assignments = np.maximum.reduce(pixel_assignments)
        assigned_pixels = pixel_mask & (max_assignments > 0)

        for instance_id in np.unique(instance_ids):
            instance_pixels = assigned_pixels & (pixel_assignments[instance_id] == max_assignments)
            component_ids, is_large = _find_large_components(instance_pixels)
            if not is_large.any():
                continue
            mask = is_large[component_ids]
            mask_iou = iou(boxes[instance_id, None], _compute_grid_box(mask)).item()
            confidence = float(scores[instance_id] * mask_iou) ** 2
            yield Instance(PackedMask.from_mask(mask), patch_indices[instance_ids == instance_id], confidence)


def _compute_grid_box(pixel_mask: np.ndarray) -> np.ndarray:
    return mask_to_box(pixel_mask) / MASK_PIXELS_PER_PATCH


def _find_large_components(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the component id of each pixel of `mask`, and for each id whether the component is large."""
    component_ids, areas = label_components(mask)
    return component_ids, areas > MIN_COMPONENT_AREA_RATIO * areas.max()


def _drop_nested_boxes(
    boxes: np.ndarray, scores: np.ndarray, min_score: float, max_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Keep the first of the sorted `boxes`, and others with `scores` above `min_score` that are not nested.

    At most `max_count` are kept, unless it is negative.
    """
    keep_indices = [0]
    for index in np.flatnonzero(scores > min_score):
        if len(keep_indices) == max_count:
            break
        smaller_areas = np.minimum(area(boxes[index]), area(boxes[keep_indices]))
        if (intersection(boxes[index], boxes[keep_indices]) < NESTED_OVERLAP * smaller_areas).all():
            keep_indices.append(int(index))
    return boxes[keep_indices], scores[keep_indices]
