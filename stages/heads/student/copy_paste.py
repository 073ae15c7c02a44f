"""Copy-paste augmentation (Ghiasi et al., 2021), which supplies touching objects with known boxes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from PIL import Image

from wsod.data.images.decoding import LazyImage
from wsod.geometry import area, intersection, rescale, scale_to_long_side
from wsod.stages.heads.labels import Labels

MAX_PASTES = 3
MIN_CUTOUT_SIDE = 8  # in pixels
SAME_CLASS_PROBABILITY = 0.6
SCALE_RANGE = (0.6, 1.1)
MAX_RELATIVE_SIDE = 0.6  # of the view's side
# The distance between the centers of a pasted object and its neighbor, relative to the sum of their sides.
DISTANCE_RANGE = (0.3, 0.55)
MAX_OCCLUSION = 0.45  # of an object's box
MAX_ATTEMPTS = 4


class Cutout(NamedTuple):
    image: Image.Image  # RGBA, cropped to the object, at the resolution of inference
    class_id: int


def cut_out_object(image: LazyImage, box: np.ndarray, mask: np.ndarray, long_side: int) -> Image.Image | None:
    """Crop an object, with its mask as the alpha channel.

    Args:
        image: The image.
        box: The object's xyxy box, in the image's pixels.
        mask: (H, W) booleans on a grid that spans the image.
        long_side: The long side in pixels to which the image is resized.

    Returns:
        The RGBA crop, or None if a side is below `MIN_CUTOUT_SIDE`.
    """
    size = scale_to_long_side(image.size, long_side)
    resized = Image.fromarray(image.resized(size))
    resized.putalpha(Image.fromarray(mask.astype(np.uint8) * 255).resize(size, Image.Resampling.BILINEAR))
    crop = resized.crop(rescale(box, image.size, size).tolist())
    return crop if min(crop.size) >= MIN_CUTOUT_SIDE else None


def paste_objects(
    pixels: np.ndarray, labels: Labels, cutouts: Sequence[Cutout], rng: np.random.Generator
) -> tuple[np.ndarray, Labels]:
    """Paste up to `MAX_PASTES` objects into a view, each touching one of its objects.

    Args:
        pixels: The view's (height, width, 3) uint8 pixels.
        labels: The view's labels.
        cutouts: The objects to draw from.
        rng: The source of randomness.

    Returns:
        The new pixels and labels.
    """
    canvas = Image.fromarray(pixels)
    view_size = np.array(canvas.size)
    cutout_class_ids = np.array([cutout.class_id for cutout in cutouts])
    for _ in range(rng.integers(1, MAX_PASTES + 1) if len(labels.object_boxes) else 0):
        neighbor_index = rng.choice(np.flatnonzero(labels.weights))
        is_same_class = cutout_class_ids == labels.class_ids[neighbor_index]
        uses_same_class = is_same_class.any() and rng.random() < SAME_CLASS_PROBABILITY
        cutout = cutouts[rng.choice(np.flatnonzero(is_same_class | (not uses_same_class)))]
        size = np.array(cutout.image.size)
        scale = np.sqrt(area(labels.xyxy[neighbor_index]) / size.prod()) if uses_same_class else 1
        scale = min(scale * rng.uniform(*SCALE_RANGE), *(MAX_RELATIVE_SIDE * view_size / size))
        size = np.maximum(np.round(size * scale), 1).astype(int)
        box = _sample_adjacent_box(size, labels.xyxy[neighbor_index], labels.object_boxes, view_size, rng)
        if box is None:
            continue
        resized = cutout.image.resize(size.tolist(), Image.Resampling.BICUBIC)
        if rng.random() < 0.5:
            resized = resized.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        canvas.paste(resized, box[:2].astype(int).tolist(), resized)
        labels = replace(
            labels,
            xyxy=np.vstack([labels.xyxy, box]),
            class_ids=np.append(labels.class_ids, cutout.class_id),
            weights=np.append(labels.weights, np.float32(1)),
        )
    return np.array(canvas), labels


def _sample_adjacent_box(
    size: np.ndarray,
    neighbor: np.ndarray,
    object_boxes: np.ndarray,
    view_size: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray | None:
    """Draw a box of `size` beside `neighbor` and within `view_size`, that hides none of `object_boxes`."""
    for _ in range(MAX_ATTEMPTS):
        angle = rng.uniform(0, 2 * np.pi)
        distance = rng.uniform(*DISTANCE_RANGE) * (neighbor[2:] - neighbor[:2] + size)
        center = (neighbor[:2] + neighbor[2:]) / 2 + distance * [np.cos(angle), np.sin(angle)]
        corner = np.round(center - size / 2).clip(0, view_size - size)
        box = np.concatenate([corner, corner + size]).astype(np.float32)
        if (intersection(object_boxes, box) <= MAX_OCCLUSION * area(object_boxes)).all():
            return box
    return None
