"""A detector of pure red and green rectangles, and frames for it."""

import numpy as np
from scipy import ndimage

from wsod import Detector
from wsod.values import Boxes

SCORES = {"green": 0.4, "red": 0.9}
CHANNELS = {"green": 1, "red": 0}


class ColorDetector(Detector):
    def __init__(self, **options):
        super().__init__(None, "detections", ["blue", "green", "red"], threshold=0.3, **options)
        self.batch_lengths = []

    def _detect_untiled(self, images):
        self.batch_lengths.append(len(images))
        return [detect_rectangles(image.resized(image.size)) for image in images]


def detect_rectangles(pixels):
    boxes = []
    labels = []
    for label in ("red", "green"):
        components, _ = ndimage.label(pixels[..., CHANNELS[label]] > 160)
        for rows, columns in ndimage.find_objects(components):
            boxes.append((columns.start, rows.start, columns.stop, rows.stop))
            labels.append(label)
    scores = np.float32([SCORES[label] for label in labels])
    return Boxes(np.float32(boxes).reshape(-1, 4), scores, np.array(labels, str))


def draw_frame(*objects):
    """Return RGB pixels with a 20-pixel square for each (label, x, y) of `objects`."""
    pixels = np.zeros((120, 320, 3), np.uint8)
    for label, x, y in objects:
        pixels[y : y + 20, x : x + 20, CHANNELS[label]] = 255
    return pixels
