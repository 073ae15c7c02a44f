"""Tiled inference for images much larger than the training images, with a pyramid of overlapping tiles.

Level 0, the full image, detects objects of the same relative size as in training. The finest level detects
those of the same size in pixels, and the levels between cover the rest. Still smaller objects score low, so
each low-confidence detection gets a zoom-in crop, in which it has the relative size of a training object.

The finest level has most of the tiles. By default it is replaced by larger tiles and zoom-in crops, and runs
only if those reveal many small objects.
"""

import math
from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from wsod.data.annotations.dataframes import concatenate_boxes
from wsod.data.annotations.thresholds import ClassThresholds, get_box_thresholds, select_confident_boxes
from wsod.errors import WsodError
from wsod.geometry import Size, area, intersection, iou
from wsod.kernels.suppression import nms
from wsod.stages.heads.detect import apply_per_class_nms
from wsod.values import Boxes

MIN_OBJECT_SCALE = 0.5  # the smallest object that the finest tiles target, relative to a typical one
MIN_OBJECT_FRACTION = 0.11  # of a tile's side. A smaller object covers too few patches to be reliable.
MAX_TILE_SCALE = 1.6  # the finest tiles' side, relative to a typical training image's
MIN_AUTOMATIC_TILE_SIZE = 448
MIN_REQUESTED_TILE_SIZE = 64
LEVEL_RATIO = 2.5  # the maximum ratio between the tile sizes of adjacent levels
OVERLAP_FRACTION = MIN_OBJECT_FRACTION * LEVEL_RATIO  # about the largest object that the coarser level drops
BORDER_FRACTION = 0.03  # of a tile's side, about one patch. A box this near an inner tile edge is truncated.
MIN_PART_CONTAINMENT = 0.7  # the fraction of a part's area that lies within its parent box
MIN_PARENT_SCORE_RATIO = 0.5  # the parent box's score, relative to the part's
NMS_IOU = 0.5
MIN_THRESHOLD = 1e-6  # keeps a score's ratio to its threshold finite
CROP_NMS_IOU = 0.3
MIN_CROP_SCORE_RATIO = 0.02  # the lowest score that gets a zoom-in crop, relative to the threshold
MIN_CROP_ZOOM = 1.1  # relative to the finest tiles. Less zoom gains nothing.
MAX_CROP_ZOOM = 3  # more zoom shows only blur
MAX_CROPS_PER_TILE = 0.4
MAX_COARSE_TILES = 27  # three levels for 12 megapixels. With the crops, that is under 40 passes.
COARSE_SIZE_STEPS = 32
MIN_SMALL_OBJECTS = 5  # confident boxes too small for the coarse tiles, from which the finest level runs


class Tile(NamedTuple):
    """A crop of the image, in pixels."""

    level: int  # 0 is the full image
    x1: int
    y1: int
    x2: int
    y2: int

    @property
    def xyxy(self) -> tuple[int, int, int, int]:
        return self.x1, self.y1, self.x2, self.y2

    @property
    def long_side(self) -> int:
        return max(self.x2 - self.x1, self.y2 - self.y1)


class TilePlan(NamedTuple):
    pyramid: list[Tile]  # always processed
    finest_tiles: list[Tile]  # one more level for a scene of small objects; empty if `pyramid` ends with it


def compute_finest_tile_size(object_fraction: float, image_side: float) -> int:
    """Compute a model's finest tile size in pixels, which enlarges nothing beyond its scale in training.

    Args:
        object_fraction: The side of a typical training object, as a fraction of its image's.
        image_side: The long side of a typical training image, in pixels.
    """
    tile_scale = np.clip(MIN_OBJECT_SCALE * object_fraction / MIN_OBJECT_FRACTION, 1, MAX_TILE_SCALE)
    return max(round(image_side * tile_scale), MIN_AUTOMATIC_TILE_SIZE)


def plan_tiles(image_size: Size, requested_size: int | None, default_size: int) -> TilePlan | None:
    """Choose the tiles of an image, or return None if it needs none.

    Args:
        image_size: The image's width and height.
        requested_size: The side of finest tiles that must all be processed, 0 for none, or None.
        default_size: The model's side of the finest tiles, or 0. It applies if `requested_size` is None.

    Raises:
        WsodError: `requested_size` is too small.
    """
    if requested_size is not None:
        if requested_size and requested_size < MIN_REQUESTED_TILE_SIZE:
            raise WsodError(
                f"tile={requested_size}: use at least {MIN_REQUESTED_TILE_SIZE} pixels, "
                "or 0 to disable tiling."
            )
        is_tiled = 0 < requested_size < max(image_size)
        return TilePlan(build_tile_pyramid(image_size, requested_size), []) if is_tiled else None
    if not 0 < LEVEL_RATIO * default_size < max(image_size):
        return None
    for scale in np.geomspace(1, LEVEL_RATIO, COARSE_SIZE_STEPS):
        pyramid = build_tile_pyramid(image_size, round(scale * default_size))
        if len(pyramid) <= MAX_COARSE_TILES:
            break
    finest_tiles = _build_level(image_size, default_size, pyramid[-1].level + 1) if scale > 1 else []
    return TilePlan(pyramid, finest_tiles)


def detect_coarse_to_fine(
    plan: TilePlan,
    detect_tiles: Callable[[list[Tile], str], list[Boxes]],
    thresholds: ClassThresholds,
    object_fraction: float,
) -> Boxes:
    """Detect objects in the tiles of an image and in zoom-in crops, and merge the detections.

    Args:
        plan: The image's tiles.
        detect_tiles: Returns the detections of each tile in its pixels, given the unit for progress lines.
        thresholds: The score of each class from which a detection is confident.
        object_fraction: The side of a typical training object, as a fraction of its image's.
    """
    tiles: list[Tile] = []
    tile_detections: list[Boxes] = []

    def add_tiles(new_tiles: list[Tile], unit: str) -> Boxes:
        tiles.extend(new_tiles)
        tile_detections.extend(detect_tiles(new_tiles, unit))
        return merge_tile_detections(tiles, tile_detections, thresholds)

    def add_tiles_and_crops(new_tiles: list[Tile]) -> Boxes:
        detections = add_tiles(new_tiles, "tiles")
        return add_tiles(select_zoom_crops(tiles, detections, thresholds, object_fraction), "zoom-in crops")

    detections = add_tiles_and_crops(plan.pyramid)
    is_small = _is_too_small(select_confident_boxes(detections, thresholds), plan.pyramid[-1])
    if plan.finest_tiles and is_small.sum() >= MIN_SMALL_OBJECTS:
        return add_tiles_and_crops(plan.finest_tiles)
    return detections


def build_tile_pyramid(image_size: Size, finest_tile_size: int) -> list[Tile]:
    """Cover an image of `image_size` at each level, from the full image down to `finest_tile_size` pixels."""
    width, height = image_size
    max_zoom = max(image_size) / finest_tile_size
    finest_level = math.ceil(math.log(max_zoom, LEVEL_RATIO)) if max_zoom > 1 else 0
    tiles = [Tile(0, 0, 0, width, height)]
    for level in range(1, finest_level + 1):
        tile_size = round(max(image_size) / max_zoom ** (level / finest_level))
        tiles += _build_level(image_size, tile_size, level)
    return tiles


def _build_level(image_size: Size, tile_size: int, level: int) -> list[Tile]:
    column_spans, row_spans = (_compute_spans(length, tile_size) for length in image_size)
    return [Tile(level, x1, y1, x2, y2) for (y1, y2), (x1, x2) in product(row_spans, column_spans)]


def _compute_spans(length: int, tile_size: int) -> list[tuple[int, int]]:
    """Cover `length` with evenly spaced, overlapping intervals of `tile_size`."""
    if length <= tile_size:
        return [(0, length)]
    step_count = math.ceil((length - tile_size) / (tile_size * (1 - OVERLAP_FRACTION)))
    starts = np.linspace(0, length - tile_size, step_count + 1).round().astype(int)
    return [(start, start + tile_size) for start in starts.tolist()]


def select_zoom_crops(
    tiles: Sequence[Tile], detections: Boxes, thresholds: ClassThresholds, object_fraction: float
) -> list[Tile]:
    """Center additional tiles of the finest level on small, low-confidence detections.

    Args:
        tiles: The tiles by ascending level, starting with the full image.
        detections: The merged detections of `tiles`.
        thresholds: The score of each class from which a detection needs no crop.
        object_fraction: The side of a typical training object, as a fraction of its image's.
    """
    image_size = np.array([tiles[0].x2, tiles[0].y2])
    finest_tile = tiles[-1]
    score_ratios = detections.scores / np.maximum(get_box_thresholds(detections, thresholds), MIN_THRESHOLD)
    confident_boxes = detections.xyxy[score_ratios >= 1]
    zooms = object_fraction * finest_tile.long_side / np.sqrt(area(detections.xyxy) + 1)
    is_candidate = (score_ratios >= MIN_CROP_SCORE_RATIO) & (score_ratios < 1) & (zooms >= MIN_CROP_ZOOM)
    boxes = detections.xyxy[is_candidate]
    crop_sides = np.round(finest_tile.long_side / np.minimum(zooms[is_candidate], MAX_CROP_ZOOM))
    crop_sizes = np.minimum(crop_sides[:, None], image_size)
    centers = (boxes[:, :2] + boxes[:, 2:]) / 2
    top_lefts = np.floor((centers - crop_sizes / 2).clip(0, image_size - crop_sizes))
    crops = np.hstack([top_lefts, top_lefts + crop_sizes]).astype(int)
    # A box within a confident one is usually a part or a duplicate of it, so it comes last.
    is_contained = _find_contained(boxes, confident_boxes).any(axis=1)
    priorities = score_ratios[is_candidate] - is_contained
    max_count = math.ceil(MAX_CROPS_PER_TILE * len(tiles))
    keep_indices = nms(crops, priorities, CROP_NMS_IOU, limit=max_count)  # one crop serves every class
    return [Tile(finest_tile.level, *crop) for crop in crops[keep_indices].tolist()]


def merge_tile_detections(
    tiles: Sequence[Tile], tile_detections: Sequence[Boxes], thresholds: ClassThresholds
) -> Boxes:
    """Merge the tiles' detections, without truncated boxes, parts of larger objects and duplicates.

    Args:
        tiles: The tiles by ascending level, starting with the full image.
        tile_detections: The detections of each tile, in its pixels.
        thresholds: The score of each class from which a detection suppresses its parts at finer levels.

    Returns:
        The detections by descending score, in pixels of the full image.
    """
    finest_level = tiles[-1].level
    merged = Boxes.none()
    for level in range(finest_level + 1):
        indices = [index for index, tile in enumerate(tiles) if tile.level == level]
        detections = concatenate_boxes(
            [_shift_complete_boxes(tile_detections[index], tiles[index], tiles[0]) for index in indices]
        )
        if level < finest_level:  # the next level detects the small objects better
            detections = detections[~_is_too_small(detections, tiles[indices[0]])]
        is_part = _find_parts(detections, select_confident_boxes(merged, thresholds))
        merged = concatenate_boxes([merged, detections[~is_part]])
    keep_indices = apply_per_class_nms(merged.xyxy, merged.scores, np.asarray(merged.labels), NMS_IOU)
    merged = merged[np.sort(keep_indices)]  # equal scores stay in the order of their tiles
    return merged[np.argsort(-merged.scores, kind="stable")]


def _is_too_small(detections: Boxes, tile: Tile) -> np.ndarray:
    """Return the mask of the `detections` that are too small to be reliable in a tile as large as `tile`."""
    long_sides = (detections.xyxy[:, 2:] - detections.xyxy[:, :2]).max(axis=1)
    return long_sides < MIN_OBJECT_FRACTION * tile.long_side


def _find_contained(boxes: np.ndarray, containers: np.ndarray) -> np.ndarray:
    """Return the (N, M) mask of which xyxy `boxes` (N, 4) lie mostly within which `containers` (M, 4)."""
    return intersection(boxes[:, None], containers) >= MIN_PART_CONTAINMENT * area(boxes)[:, None]


def _find_parts(detections: Boxes, parents: Boxes) -> np.ndarray:
    """Return the mask of the `detections` that lie within a much larger box of their class in `parents`."""
    is_contained = _find_contained(detections.xyxy, parents.xyxy)
    is_distinct = iou(detections.xyxy, parents.xyxy) <= NMS_IOU  # NMS keeps the better of two duplicates
    is_same_class = np.asarray(detections.labels)[:, None] == parents.labels
    is_parent_confident = parents.scores >= MIN_PARENT_SCORE_RATIO * detections.scores[:, None]
    return (is_contained & is_distinct & is_same_class & is_parent_confident).any(axis=1)


def _shift_complete_boxes(detections: Boxes, tile: Tile, full_image: Tile) -> Boxes:
    """Shift `detections` from `tile` to `full_image`, and drop those that an inner tile edge truncates."""
    boxes = detections.xyxy + np.array([tile.x1, tile.y1] * 2, np.float32)
    is_inner_edge = np.not_equal(tile.xyxy, full_image.xyxy)
    touches_edge = np.abs(boxes - tile.xyxy) < BORDER_FRACTION * tile.long_side
    is_truncated = (touches_edge & is_inner_edge).any(axis=1)
    return Boxes(boxes, detections.scores, detections.labels)[~is_truncated]
