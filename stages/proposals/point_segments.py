"""Proposals from a segmenter that is prompted with a counter's critical points."""

from typing import Annotated

import numpy as np
from pydantic import Field

from wsod.config.settings import Count, UnitInterval
from wsod.geometry import Size
from wsod.stages.base import Proposer
from wsod.stages.inputs import ImageInputs
from wsod.values import Boxes

MIN_POINT_DISTANCE = 0.06  # Chebyshev, in normalized coordinates. Closer prompts give the same masks.


class PointSegments(Proposer):
    """The boxes of a segmenter's masks at the critical points, scored by predicted IoU × stability.

    A point need only be on its object, and not at its center. The segmenter was trained on masks.
    """

    needs = {"segmenter": "segmenter", "points": "points", "boxes": "proposals"}
    optional = ("boxes",)
    uses_gpu = True

    point_count: Count = 10
    """The maximum number of points that are prompts."""
    box_count: Annotated[int, Field(ge=0)] = 4
    """The maximum number of distinct top proposals of the input `boxes` that are prompts."""
    nms: UnitInterval = 0.85
    """The box IoU above which the lower-scoring of two proposals is suppressed."""

    def compute(self, image: ImageInputs) -> Boxes:
        from wsod.stages.proposals.segmenter.masks import convert_masks_to_proposals
        from wsod.stages.proposals.segmenter.model import PromptableSegmenter
        from wsod.stages.proposals.segmenter.prompts import select_prompt_boxes

        size = image.picture.size
        points = select_distant_points(image.points().xy, size)[: self.point_count]
        boxes = select_prompt_boxes(image.boxes("boxes") if "boxes" in image else Boxes.none())
        segmenter = image.model("segmenter", PromptableSegmenter)
        mask_logits, predicted_ious = segmenter.predict_masks(
            image.picture, points, boxes.xyxy[: self.box_count]
        )
        segments = convert_masks_to_proposals(mask_logits, predicted_ious, size, self.nms)
        return Boxes(segments.xyxy, segments.scores)[segments.scores > 0]


def select_distant_points(xy: np.ndarray, image_size: Size) -> np.ndarray:
    """Drop each of the (N, 2) points `xy`, in pixels of `image_size`, that is near an earlier kept one."""
    is_near = (np.abs(xy[:, None] - xy) / image_size).max(axis=2) < MIN_POINT_DISTANCE
    keep_indices: list[int] = []
    for index in range(len(xy)):
        if not is_near[index, keep_indices].any():
            keep_indices.append(index)
    return xy[keep_indices]
