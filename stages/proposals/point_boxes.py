"""LSTM-CCTC's proposals: boxes of several scales and aspect ratios, centered on the critical points."""

import math
from typing import Annotated

import numpy as np
from pydantic import Field

from wsod.config.settings import Count
from wsod.geometry import Size, area, first_distinct
from wsod.metrics.baselines import NINE_POINTS
from wsod.stages.base import Proposer
from wsod.stages.inputs import ImageInputs
from wsod.values import Boxes, CriticalPoints

ASPECT_RATIOS = np.array([1, 2, 1 / 2, 3, 1 / 3])


class PointBoxes(Proposer):
    """Boxes of five aspect ratios around each critical point, enlarged until they reach the image border.

    Without the input `points`, the centers are a fixed 3 × 3 grid, which is a baseline for a counter.
    """

    needs = {"points": "points"}
    optional = ("points",)

    first: Annotated[float, Field(ge=0.01, le=1)] = 0.12
    """The side of the smallest square box, as a fraction of the geometric mean of the image's sides."""
    growth: Annotated[float, Field(ge=1.05, le=4)] = 1.3
    """The ratio between the sides of consecutive scales."""
    count: Count = 2000
    """The maximum number of proposals per image."""

    def compute(self, image: ImageInputs) -> Boxes:
        size = image.picture.size
        points = image.points() if "points" in image else _build_baseline_points(size)
        return self.generate_boxes(points, size)

    def generate_boxes(self, points: CriticalPoints, image_size: Size) -> Boxes:
        """Generate proposals. For each point and aspect ratio, the first to cross the border is the last.

        Args:
            points: The box centers, in image pixels.
            image_size: The image's (width, height) in pixels.

        Returns:
            Boxes clipped to the image, by descending score: the point's score times the box's relative side.
        """
        size = np.array(image_size)
        unique_indices = first_distinct(points.xy)
        # These broadcast to (points, aspect ratios, scales, 2).
        centers = points.xy[unique_indices, None, None]
        scales = self.first * self.growth ** np.arange(math.log(1 / self.first, self.growth) + 1)
        base_sizes = np.sqrt(np.column_stack([ASPECT_RATIOS, 1 / ASPECT_RATIOS]) * size.prod())
        half_sizes = base_sizes[:, None] * scales[:, None] / 2
        is_inside = (half_sizes <= np.minimum(centers, size - centers)).all(axis=-1)
        keep_mask = np.pad(is_inside[..., :-1], [(0, 0), (0, 0), (1, 0)], constant_values=True)
        boxes = np.concatenate([centers - half_sizes, centers + half_sizes], axis=-1)
        boxes = boxes[keep_mask].clip(0, np.tile(size, 2))
        point_scores = points.scores[unique_indices][keep_mask.nonzero()[0]]
        # Larger boxes score higher, because a head without a prior converges on discriminative parts.
        scores = point_scores * np.sqrt(area(boxes) / size.prod())
        top_indices = np.argsort(-scores, kind="stable")[: self.count]
        return Boxes(boxes.astype(np.float32), scores.astype(np.float32))[top_indices]


def _build_baseline_points(size: Size) -> CriticalPoints:
    xy = (NINE_POINTS * size).astype(np.float32)
    return CriticalPoints(xy, np.ones(len(xy), np.float32), np.zeros(len(xy), int), 1)
