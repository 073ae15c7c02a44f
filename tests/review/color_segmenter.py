"""A segmenter without a network: the object at a point is the region of that point's color."""

import cv2
import numpy as np

MASK_SIDE = 100
BACKGROUND_COLOR = (128, 128, 128)
MIN_COLOR_DISTANCE = 60


class ColorSegmenter:
    """For each point, it predicts the top half of the object, the object, and all foreground."""

    def __init__(self):
        self.embedded_sizes = []

    def embed_image(self, image):
        self.embedded_sizes.append(image.size)
        return image.resized((MASK_SIDE, MASK_SIDE)).astype(float), image.size

    def decode_masks(self, embedding, points, boxes):
        pixels, image_size = embedding
        foreground = np.linalg.norm(pixels - BACKGROUND_COLOR, axis=2) > MIN_COLOR_DISTANCE
        masks = []
        for column, row in (points / image_size * MASK_SIDE).astype(int):
            whole = foreground & (np.linalg.norm(pixels - pixels[row, column], axis=2) < MIN_COLOR_DISTANCE)
            _, top, _, height = cv2.boundingRect(whole.astype(np.uint8))
            part = whole & (np.arange(MASK_SIDE) < top + height // 2)[:, None]
            masks += [part, whole, foreground & whole.any()]
        return np.where(masks, 8, -8).astype(np.float32), np.tile([0.6, 0.9, 0.7], len(points))
