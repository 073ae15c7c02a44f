"""Copy-paste augmentation: images of touching objects of one class, whose instance masks are known.

Sizes, centers and positions are (x, y), in pixels.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageOps

from wsod.geometry import Size
from wsod.stages.localization.masks import PackedMask, mask_to_box

# By tiles along the long and the short side. Tiling makes small objects from large ones with good masks.
TILING_PROBABILITIES = {(1, 1): 0.4, (2, 1): 0.12, (2, 2): 0.36, (3, 3): 0.12}
NEIGHBOR_COUNT_PROBABILITIES = (0.15, 0.35, 0.3, 0.2)  # of 0 to 3 neighbors
DUPLICATE_PROBABILITY = 0.25  # a neighbor that is a copy, so that only the boundary separates the two
FLIP_PROBABILITY = 0.5
CLASS_FREQUENCY_POWER = 0.7  # a class is sampled in proportion to this power of its instance count

OBJECT_SIZE_RANGE = (0.25, 0.85)  # relative to the tile
MAX_SCALE = 1.5
# An object wider than this fraction of the tile leaves little space for neighbors. It is therefore usually
# scaled down and pasted onto another image.
WIDE_OBJECT_FRACTION = 0.6
SOURCE_BACKGROUND_PROBABILITY = 0.15  # for such an object

NEIGHBOR_SCALE_LOGNORMAL = (-0.08, 0.22)  # mean and standard deviation of the log, relative to the first
NEIGHBOR_ANGLE_STD = 0.45  # radians from the horizontal
NEIGHBOR_DISTANCE_RANGE = (0.45, 0.95)  # between centers, in object sizes
MIN_CENTER_DISTANCE = 0.35  # likewise, to every other object
MAX_PLACEMENT_ATTEMPTS = 10

ANTIALIAS_BELOW_SCALE = 0.7
ANTIALIAS_SIGMA = 0.4  # in output pixels

SourceInstances = Mapping[int, Sequence[tuple[int, PackedMask]]]  # class id → (image index, mask) pairs


class Cutout(NamedTuple):
    """An object in its source image, or placed on a tile."""

    pixels: np.ndarray  # (H, W, 3) uint8, of the entire image or tile
    mask: np.ndarray  # (H, W) uint8, 255 on the object
    box_center: np.ndarray
    box_size: np.ndarray


class CopyPaste:
    """Generates copy-paste images.

    Args:
        instances: The objects to paste, by class. Every class has at least one.
        tags: (N, K) booleans for the training images. A background never has the pasted class's tag.
        load_image: Returns the (H, W, 3) uint8 pixels of a training image, by its index.
        rng: The source of all randomness.
    """

    def __init__(
        self,
        instances: SourceInstances,
        tags: np.ndarray,
        load_image: Callable[[int], np.ndarray],
        rng: np.random.Generator,
    ) -> None:
        self._instances = instances
        self._tags = tags
        self._load_image = load_image
        self._rng = rng
        instance_counts = np.array([len(class_instances) for class_instances in instances.values()])
        class_weights = instance_counts**CLASS_FREQUENCY_POWER
        self._class_probabilities = class_weights / class_weights.sum()

    def generate_image(self) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return an (H, W, 3) image of a random training image's size, and each object's visible mask."""
        image = self._load_image(int(self._rng.integers(len(self._tags)))).copy()
        height, width = image.shape[:2]
        tilings = list(TILING_PROBABILITIES)
        tiling = tilings[self._rng.choice(len(tilings), p=list(TILING_PROBABILITIES.values()))]
        column_count, row_count = tiling[::-1] if height > width else tiling
        tile_width = width // column_count
        tile_height = height // row_count

        masks = []
        for column, row in product(range(column_count), range(row_count)):
            left = column * tile_width
            top = row * tile_height
            tile = np.s_[top : top + tile_height, left : left + tile_width]
            image[tile], instance_ids = self._generate_tile((tile_width, tile_height))
            for instance_id in range(1, instance_ids.max() + 1):
                visible_pixels = (instance_ids == instance_id).view(np.uint8)
                mask = np.zeros((height, width), np.uint8)
                mask[tile] = cv2.morphologyEx(visible_pixels, cv2.MORPH_OPEN, None)
                masks.append(mask)
        return image, masks

    def _generate_tile(self, tile_size: Size) -> tuple[np.ndarray, np.ndarray]:
        """Return the pixels of a tile of `tile_size`, and their instance ids, with 0 as background."""
        rng = self._rng
        class_id = int(rng.choice(list(self._instances), p=self._class_probabilities))
        first_cutout = self._sample_cutout(class_id)
        first_layer, background = self._place_first_object(first_cutout, class_id, tile_size)
        layers = [first_layer]
        neighbor_count = rng.choice(len(NEIGHBOR_COUNT_PROBABILITIES), p=NEIGHBOR_COUNT_PROBABILITIES)
        for _ in range(neighbor_count):
            cutout = first_cutout if rng.random() < DUPLICATE_PROBABILITY else self._sample_cutout(class_id)
            neighbor = self._place_neighbor(cutout, layers, tile_size)
            if neighbor is not None:
                layers.append(neighbor)
        return _composite_layers(background, layers)

    def _sample_cutout(self, class_id: int) -> Cutout:
        class_instances = self._instances[class_id]
        image_index, packed_mask = class_instances[int(self._rng.integers(len(class_instances)))]
        pixels = self._load_image(image_index)
        image_size = pixels.shape[1::-1]
        mask = packed_mask.to_mask()
        corners = mask_to_box(mask).reshape(2, 2) * np.divide(image_size, mask.shape[::-1])
        resized_mask = cv2.resize(mask * np.uint8(255), image_size)
        return Cutout(pixels, resized_mask, corners.mean(axis=0), corners[1] - corners[0])

    def _place_first_object(
        self, cutout: Cutout, class_id: int, tile_size: Size
    ) -> tuple[Cutout, np.ndarray]:
        """Place `cutout` on a tile of `tile_size`, and return it with the tile's background.

        The background is a crop of the source image, or else an image without `class_id`.
        """
        rng = self._rng
        relative_size = np.exp(rng.uniform(*np.log(OBJECT_SIZE_RANGE)))
        scale = min(MAX_SCALE, relative_size * (tile_size / cutout.box_size).min())
        scaled_box_size = cutout.box_size * scale
        center = scaled_box_size / 2 + rng.random(2) * (tile_size - scaled_box_size)
        flip = rng.random() < FLIP_PROBABILITY

        source_size = np.array(cutout.pixels.shape[1::-1])
        covering_scale = (tile_size / source_size).max()  # at which the source image covers the tile
        is_wide = cutout.box_size[0] * covering_scale >= WIDE_OBJECT_FRACTION * tile_size[0]
        negative_indices = np.flatnonzero(~self._tags[:, class_id])
        if len(negative_indices) and is_wide and rng.random() > SOURCE_BACKGROUND_PROBABILITY:
            negative_image = Image.fromarray(self._load_image(int(rng.choice(negative_indices))))
            background = np.array(ImageOps.fit(negative_image, tile_size))
            return _warp_cutout(cutout, scale, center, flip, tile_size), background

        # Restrict the center to positions at which the source image still covers the tile.
        scale = max(scale, covering_scale)
        max_center = np.where([flip, False], source_size - cutout.box_center, cutout.box_center) * scale
        min_center = tile_size - (source_size * scale - max_center)
        layer = _warp_cutout(cutout, scale, center.clip(min_center, max_center), flip, tile_size)
        return layer, layer.pixels

    def _place_neighbor(self, cutout: Cutout, layers: Sequence[Cutout], tile_size: Size) -> Cutout | None:
        """Place `cutout` beside one of `layers`, or return None if no position within `tile_size` fits."""
        rng = self._rng
        matching_scale = np.sqrt(layers[0].box_size.prod() / cutout.box_size.prod())
        scale = min(MAX_SCALE, matching_scale * rng.lognormal(*NEIGHBOR_SCALE_LOGNORMAL))
        for _ in range(MAX_PLACEMENT_ATTEMPTS):
            anchor = layers[int(rng.integers(len(layers)))]
            angle = rng.choice([0, np.pi]) + rng.normal(0, NEIGHBOR_ANGLE_STD)
            radii = rng.uniform(*NEIGHBOR_DISTANCE_RANGE) * (anchor.box_size + cutout.box_size * scale) / 2
            center = anchor.box_center + radii * [np.cos(angle), np.sin(angle)]
            distances = ((abs(center - layer.box_center) / layer.box_size).max() for layer in layers)
            is_separate = all(distance > MIN_CENTER_DISTANCE for distance in distances)
            is_inside = (center > 0).all() and (center < tile_size).all()
            if is_separate and is_inside:
                flip = rng.random() < FLIP_PROBABILITY
                return _warp_cutout(cutout, scale, center, flip, tile_size)
        return None


def _warp_cutout(cutout: Cutout, scale: float, center: np.ndarray, flip: bool, tile_size: Size) -> Cutout:
    scales = np.array([-scale if flip else scale, scale])
    transform = np.column_stack([np.diag(scales), center - scales * cutout.box_center])
    pixels = cutout.pixels
    if scale < ANTIALIAS_BELOW_SCALE:  # warpAffine does not antialias
        pixels = cv2.GaussianBlur(pixels, (0, 0), ANTIALIAS_SIGMA / scale)
    pixels = cv2.warpAffine(pixels, transform, tile_size, borderMode=cv2.BORDER_REFLECT)
    mask = cv2.warpAffine(cutout.mask, transform, tile_size)
    return Cutout(pixels, mask, center, cutout.box_size * scale)


def _composite_layers(background: np.ndarray, layers: Sequence[Cutout]) -> tuple[np.ndarray, np.ndarray]:
    """Alpha-blend `layers` onto `background`. Return the pixels and their instance ids."""
    pixels = background
    instance_ids = np.zeros(background.shape[:2], np.uint8)
    # An object with a lower bottom edge is nearer to the camera, so it occludes the others.
    back_to_front = sorted(layers, key=lambda layer: layer.box_center[1] + layer.box_size[1] / 2)
    for instance_id, layer in enumerate(back_to_front, 1):
        alpha = cv2.GaussianBlur(layer.mask, (0, 0), 1) / np.float32(255)
        pixels = cv2.blendLinear(layer.pixels, pixels, alpha, 1 - alpha)
        instance_ids[layer.mask > 127] = instance_id
    return pixels, instance_ids
