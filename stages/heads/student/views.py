"""Augmented views of the training images, at a resolution that suits the objects."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageEnhance

from wsod.data.images.decoding import LazyImage
from wsod.geometry import Size, area, mirror, rescale, scaled_size
from wsod.stages.heads.labels import Labels

# Sizes in backbone strides.
MIN_SIDE = 18
MAX_VIEW_SIDE = 24
MAX_LONG_SIDE = 56

SMALL_OBJECT_PERCENTILE = 25
LARGE_OBJECT_PERCENTILE = 90
VIEW_MARGIN = 1.1
MAX_ZOOM = 1.5
MAX_STRETCH = 1.15
MAX_OVERHANG = 0.1  # of the view's side
MAX_COLOR_CHANGE = 0.3
OBJECT_FOCUS_PROBABILITY = 0.7
MIN_VISIBLE_FRACTION = 0.3
PADDING_COLOR = (114, 114, 114)


class Resolution(NamedTuple):
    """In pixels."""

    long_side: int  # of a whole image at inference
    view_size: Size  # of a training view


def select_resolution(
    labels: Sequence[Labels],
    image_sizes: Sequence[Size],
    stride: int,
    object_side: float,
    fixed_long_side: int | None = None,
) -> Resolution:
    """Select the resolution at which small objects span a few patches, if large ones still fit in a view.

    Args:
        labels: The labels of each training image, with at least one object among them.
        image_sizes: Each image's (width, height) in pixels.
        stride: The backbone's stride in pixels.
        object_side: The side of a small object at that resolution, in patches.
        fixed_long_side: A long side in pixels to use instead.
    """
    boxes = np.concatenate(
        [image.object_boxes / max(size) for image, size in zip(labels, image_sizes, strict=True)]
    )
    small_fraction = np.percentile(np.sqrt(area(boxes)), SMALL_OBJECT_PERCENTILE)
    large_fraction = np.percentile((boxes[:, 2:] - boxes[:, :2]).max(axis=1), LARGE_OBJECT_PERCENTILE)
    long_side = min(object_side / small_fraction, MAX_VIEW_SIDE / large_fraction)
    long_side = fixed_long_side / stride if fixed_long_side else np.clip(long_side, MIN_SIDE, MAX_LONG_SIDE)
    view_side = np.clip(VIEW_MARGIN * large_fraction * long_side, MIN_SIDE, min(long_side, MAX_VIEW_SIDE))
    # A view is no larger than the median image, since padding costs as much as pixels.
    median_size = long_side * np.median([np.divide(size, max(size)) for size in image_sizes], axis=0)
    width, height = (stride * max(1, round(side)) for side in np.minimum(median_size, view_side))
    return Resolution(stride * round(long_side), (width, height))


@dataclass(frozen=True)
class View:
    """A crop of a resized image, possibly mirrored, with its colors changed."""

    image_size: Size
    resized_size: Size
    origin: tuple[int, int]  # xy of the crop in the resized image; negative where it is padded
    size: Size
    is_flipped: bool
    color_factors: tuple[float, ...]  # of saturation, contrast and brightness

    def render_pixels(self, image: LazyImage) -> np.ndarray:
        """Return this view of `image` as (height, width, 3) uint8."""
        resized = Image.fromarray(image.resized(self.resized_size))
        enhancers = (ImageEnhance.Color, ImageEnhance.Contrast, ImageEnhance.Brightness)
        for enhancer, factor in zip(enhancers, self.color_factors, strict=True):
            resized = enhancer(resized).enhance(factor)
        canvas = Image.new("RGB", self.size, PADDING_COLOR)
        canvas.paste(resized, (-self.origin[0], -self.origin[1]))
        pixels = np.array(canvas)
        return pixels[:, ::-1].copy() if self.is_flipped else pixels

    def transform_labels(self, labels: Labels) -> Labels:
        """Return the image's `labels` in this view's pixels. An object that is mostly cut off is ignored."""
        boxes = rescale(labels.xyxy, self.image_size, self.resized_size) - np.tile(self.origin, 2)
        clipped = boxes.clip(0, np.tile(self.size, 2)).astype(np.float32)
        weights = labels.weights * (area(clipped) >= MIN_VISIBLE_FRACTION * area(boxes))
        is_visible = area(clipped) > 0
        if self.is_flipped:
            clipped = mirror(clipped, self.size[0])
        return replace(
            labels,
            xyxy=clipped[is_visible],
            class_ids=labels.class_ids[is_visible],
            weights=weights[is_visible],
        )


def sample_view(image_size: Size, labels: Labels, resolution: Resolution, rng: np.random.Generator) -> View:
    """Draw a random zoom, stretch, crop, flip and color change.

    Args:
        image_size: The image's (width, height) in pixels.
        labels: The image's labels. Most crops of an image that exceeds the view contain one of its objects.
        resolution: The scale around which the zoom varies, and the view's size.
        rng: The source of randomness.
    """
    scale = resolution.long_side / max(image_size) * MAX_ZOOM ** rng.uniform(-1, 1)
    stretch = MAX_STRETCH ** rng.uniform(-1, 1)
    resized_size = (
        scaled_size(image_size, scale * stretch, 1)[0],
        scaled_size(image_size, scale / stretch, 1)[1],
    )
    size = np.array(resolution.view_size)
    excess = np.subtract(resized_size, size)
    min_origin = np.minimum(excess, 0) - MAX_OVERHANG * size
    max_origin = np.maximum(excess, 0) + MAX_OVERHANG * size
    origin = rng.uniform(min_origin, max_origin)
    object_boxes = rescale(labels.object_boxes, image_size, resized_size)
    if len(object_boxes) and rng.random() < OBJECT_FOCUS_PROBABILITY:
        box = rng.choice(object_boxes)
        focused_origin = (box[:2] + box[2:]) / 2 - size * rng.uniform(0.25, 0.75, 2)
        origin = np.where(excess > 0, focused_origin.clip(min_origin, max_origin), origin)
    return View(
        image_size=image_size,
        resized_size=resized_size,
        origin=(round(origin[0]), round(origin[1])),
        size=resolution.view_size,
        is_flipped=rng.random() < 0.5,
        color_factors=tuple(1 + rng.uniform(-MAX_COLOR_CHANGE, MAX_COLOR_CHANGE, 3)),
    )
