"""Selective Search (Uijlings et al., 2013), in OpenCV's implementation."""

import ctypes
import sys
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from wsod.config.settings import Count
from wsod.geometry import rescale, scale_to_long_side
from wsod.stages.base import Proposer
from wsod.stages.inputs import ImageInputs
from wsod.values import Boxes

MIN_BOX_SIDE_RATIO = 0.04  # of the image's long side: the authors' 20 pixels in 500


class SelectiveSearch(Proposer):
    """OpenCV's Selective Search. It ranks boxes without scoring them, so every score is 1."""

    mode: Literal["fast", "quality"] = "fast"
    """The set of diversification strategies, as named in the paper."""
    size: Annotated[int, Field(ge=64, le=2048)] = 500
    """The long side to which the image is resized, in pixels."""
    count: Count = 2000
    """The maximum number of proposals per image."""

    def compute(self, image: ImageInputs) -> Boxes:
        from wsod.runtime.opencv import require_ximgproc

        image_size = image.picture.size
        search_size = scale_to_long_side(image_size, self.size)
        min_box_side = MIN_BOX_SIDE_RATIO * self.size
        if min(search_size) < min_box_side:
            return Boxes.unscored(np.zeros((0, 4)))
        search = require_ximgproc().segmentation.createSelectiveSearchSegmentation()
        bgr_pixels = image.picture.resized(search_size)[..., ::-1]
        search.setBaseImage(np.ascontiguousarray(bgr_pixels))
        if self.mode == "fast":
            search.switchToSelectiveSearchFast()
        else:
            search.switchToSelectiveSearchQuality()
        # OpenCV ranks boxes with C's rand(). Unseeded, the ranking would depend on the preceding images.
        ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None).srand(1)
        top_lefts, box_sizes = np.hsplit(np.reshape(search.process(), (-1, 4)), 2)
        boxes = np.hstack([top_lefts, top_lefts + box_sizes])[box_sizes.min(axis=1) >= min_box_side]
        return Boxes.unscored(rescale(boxes, search_size, image_size))[: self.count]
