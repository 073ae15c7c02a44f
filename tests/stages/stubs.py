"""Stand-ins for the inputs of per-image nodes."""

import numpy as np
from PIL import Image

from wsod.data.images.decoding import LazyImage
from wsod.stages.base import Head
from wsod.stages.inputs import ImageInputs

# The first two have an IoU of 0.9, and the third overlaps neither.
BOXES = np.array([(0, 0, 10, 10), (0, 0, 10, 9), (20, 20, 30, 30)], np.float32)


class ConstantHead(Head):
    """Predicts `BOXES` with the given (3,) or (3, K) probabilities for every image."""

    classes = ["cat"]

    def __init__(self, probabilities):
        self.probabilities = np.array(probabilities, np.float32).reshape(len(BOXES), -1)

    def predict(self, views, proposals, size):
        return BOXES, self.probabilities


def build_inputs(pixels=None, **values):
    """Build the inputs of an image with RGB `pixels`, and with `values` by role."""
    image = Image.new("RGB", (9, 9)) if pixels is None else Image.fromarray(pixels)
    return ImageInputs(LazyImage(image), {role: role for role in values}, values.get)
