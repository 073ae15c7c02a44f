"""Tiled inference, with a mock model that detects white squares."""

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from wsod import Detector
from wsod.errors import WsodError
from wsod.geometry import CORNERS
from wsod.inference.tiling import (
    Tile,
    build_tile_pyramid,
    compute_finest_tile_size,
    merge_tile_detections,
    plan_tiles,
    select_zoom_crops,
)
from wsod.values import Boxes

IMAGE_SIZE = (2000, 1500)
OBJECT_BOXES = [(0, 0, 50, 50), (375, 280, 435, 340), (700, 100, 850, 200), (1100, 600, 1900, 1400)]


def make_detections(boxes, scores):
    return Boxes(np.float32(boxes).reshape(-1, 4), np.float32(scores), np.full(len(boxes), "blob"))


class BlobDetector(Detector):
    """Scores a white blob 0.9 from 10% of the image's long side, and 0.2 from 6%."""

    def __init__(self, tile):
        super().__init__(None, "detections", ["blob"], threshold=0.5, object_fraction=0.3)
        self.tile = tile
        self.tile_sizes = []

    def _detect_untiled(self, images):
        self.tile_sizes += [max(image.size) for image in images]
        return [self._detect_blobs(image) for image in images]

    def _detect_blobs(self, image):
        components, _ = ndimage.label(image.resized(image.size)[..., 0])
        boxes = []
        scores = []
        for rows, columns in ndimage.find_objects(components):
            relative_size = max(rows.stop - rows.start, columns.stop - columns.start) / max(image.size)
            if relative_size >= 0.06:
                boxes.append((columns.start, rows.start, columns.stop, rows.stop))
                scores.append(0.9 if relative_size >= 0.1 else 0.2)
        return make_detections(boxes, scores)


def draw_boxes(boxes):
    image = Image.new("L", IMAGE_SIZE)
    for box in boxes:
        image.paste(255, box)
    return image


def get_sorted_boxes(table):
    return sorted(map(tuple, table[CORNERS].to_numpy(int).tolist()))


def test_tiled_detector_returns_each_object_once_and_untruncated():
    assert get_sorted_boxes(BlobDetector(tile=400)(draw_boxes(OBJECT_BOXES))) == OBJECT_BOXES


def test_zoom_crop_detects_an_object_too_small_for_the_finest_tiles():
    small_boxes = [(1965, 700, 1995, 730)]
    assert get_sorted_boxes(BlobDetector(tile=400)(draw_boxes(small_boxes), tile=400)) == small_boxes


def make_squares(count, side):
    return [
        (100 + 220 * index, 100 + 150 * index, 100 + 220 * index + side, 100 + 150 * index + side)
        for index in range(count)
    ]


def test_default_tiling_finds_a_few_small_objects_without_the_finest_level():
    detector = BlobDetector(tile=250)
    assert get_sorted_boxes(detector(draw_boxes(make_squares(4, 36)))) == make_squares(4, 36)
    assert len(detector.tile_sizes) < 40


def test_default_tiling_runs_the_finest_level_for_many_small_objects():
    detector = BlobDetector(tile=250)
    boxes = [*make_squares(5, 36), (1800, 200, 1826, 226)]  # the last is invisible in the coarse tiles
    assert get_sorted_boxes(detector(draw_boxes(boxes))) == boxes
    assert detector.tile_sizes.count(250) > 80


def test_requested_tile_size_processes_every_finest_tile():
    boxes = [(1800, 200, 1826, 226)]
    assert get_sorted_boxes(BlobDetector(tile=250)(draw_boxes(boxes), tile=250)) == boxes


@pytest.mark.parametrize("image_size", [(4000, 3000), (3024, 4032), (4608, 2592), (4256, 2832), (3464, 3464)])
@pytest.mark.parametrize("tile_size", [448, 500, 800, 1136])
def test_default_tiles_and_crops_of_12_megapixels_are_under_40(image_size, tile_size):
    pyramid = plan_tiles(image_size, None, tile_size).pyramid
    corners = np.random.default_rng(0).uniform(0, 2500, (300, 2))
    detections = make_detections(np.hstack([corners, corners + 80]), [0.2] * 300)
    crops = select_zoom_crops(pyramid, detections, {"blob": 0.5}, 0.3)
    assert len(crops) > 5
    assert len(pyramid) + len(crops) < 40


def test_select_zoom_crops_ranks_a_box_within_a_confident_one_last():
    tiles = [Tile(0, 0, 0, 2000, 2000), Tile(1, 0, 0, 800, 800)]
    boxes = [(0, 0, 600, 600), (100, 100, 220, 220), (1500, 1500, 1620, 1620)]
    [crop] = select_zoom_crops(tiles, make_detections(boxes, [0.9, 0.4, 0.1]), {"blob": 0.5}, 0.3)
    assert crop.xyxy == (1360, 1360, 1760, 1760)


def test_tile_zero_disables_tiling():
    table = BlobDetector(tile=400)(draw_boxes(OBJECT_BOXES), tile=0)
    assert get_sorted_boxes(table) == OBJECT_BOXES[-1:]


@pytest.mark.parametrize(("tile", "expected_count"), [(None, 1), (900, 3)])
def test_detector_tiles_an_image_near_the_training_size_only_on_request(tile, expected_count):
    assert len(BlobDetector(tile=900)(draw_boxes(OBJECT_BOXES), tile=tile)) == expected_count


def test_detector_rejects_a_tile_below_the_minimum_size():
    with pytest.raises(WsodError, match="tile=2: use at least 64 pixels"):
        BlobDetector(tile=0)(draw_boxes([]), tile=2)


@pytest.mark.parametrize("size", [(4000, 3000), (5000, 40), (801, 800)])
def test_build_tile_pyramid_covers_the_image_exactly_at_the_finest_level(size):
    tiles = build_tile_pyramid(size, 800)
    finest_tiles = [tile for tile in tiles if tile.level == tiles[-1].level]
    is_covered = np.zeros(size[::-1], bool)
    for tile in finest_tiles:
        is_covered[tile.y1 : tile.y2, tile.x1 : tile.x2] = True
    assert is_covered.all()
    assert (max(tile.x2 for tile in finest_tiles), max(tile.y2 for tile in finest_tiles)) == size
    assert {tile.long_side for tile in finest_tiles} == {800}


def test_merge_tile_detections_drops_a_part_and_keeps_a_neighbor():
    tiles = [Tile(0, 0, 0, 1000, 1000), Tile(1, 0, 0, 400, 400)]
    parent = [200, 200, 900, 900]
    part = [220, 220, 380, 380]
    neighbor = [20, 20, 120, 120]
    tile_detections = [make_detections([parent], [0.8]), make_detections([part, neighbor], [0.9, 0.7])]
    assert merge_tile_detections(tiles, tile_detections, {"blob": 0.5}).xyxy.tolist() == [parent, neighbor]


@pytest.mark.parametrize(("object_fraction", "expected"), [(0.05, 1000), (0.4, 1600)])
def test_compute_finest_tile_size_grows_with_the_object_size(object_fraction, expected):
    assert compute_finest_tile_size(object_fraction, 1000) == expected
