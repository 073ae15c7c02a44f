"""Measure the accuracy and the forward passes of tiled inference on 12-megapixel images.

    python -m benchmarks.tiles RUN [--classes CLASS ...] [--mosaics 2] [--close-ups 2]

In a mosaic, 12 objects from a run's test images, 100 to 600 pixels long, are pasted on an image without their
classes. A close-up is an upscaled test image, on which tiling can only reduce accuracy. "Every tile" is
`tile=detector.tile`. The zoom-in crops were tuned on the first mosaic of VOC.
"""

import argparse
import threading
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import numpy as np
import pandas as pd
from PIL import Image

from benchmarks.run_results import get_split_image_ids
from benchmarks.tables import print_header, print_row
from wsod import Detector, Run
from wsod.data.images.decoding import LazyImage
from wsod.geometry import CORNERS, rescale, scale_to_long_side, scaled_size
from wsod.metrics.average_precision import find_best_matches
from wsod.values import Boxes

IMAGE_SIZE = (4000, 3000)
GRID_SIZE = (4, 3)
OBJECT_LENGTHS = np.geomspace(100, 600, 12)
VOC_ANIMALS = ["bird", "cat", "cow", "dog", "horse", "sheep"]
PASSES = "Maximum passes"
PASS_COUNT_LOCK = threading.Lock()
CROP_MARGIN = 0.1  # on each side, as a fraction of the object's size

Sample = tuple[Image.Image, pd.DataFrame]
ImageLoader = Callable[[str], Image.Image]


def iter_mosaics(load_image: ImageLoader, ground_truth: pd.DataFrame, classes: list[str]) -> Iterator[Sample]:
    """Yield mosaics and their boxes, endlessly.

    Args:
        load_image: Returns the image with an id.
        ground_truth: The boxes of the source images. Objects are cropped from images with exactly one box.
        classes: The classes to paste. Backgrounds are images with none of them.
    """
    rng = np.random.default_rng(0)
    cell_size = np.divide(IMAGE_SIZE, GRID_SIZE)
    image_ids = ground_truth["image_id"]
    is_target = ground_truth["label"].isin(classes)
    candidates = ground_truth[is_target & ~image_ids.duplicated(keep=False) & ~ground_truth["difficult"]]
    background_ids = image_ids[~image_ids.isin(image_ids[is_target])].unique()
    object_count = len(OBJECT_LENGTHS)
    while True:
        mosaic = load_image(rng.choice(background_ids)).resize(IMAGE_SIZE)
        objects = candidates.sample(object_count, replace=len(candidates) < object_count, random_state=rng)
        lengths = rng.permutation(OBJECT_LENGTHS)
        rows = []
        for cell, length, source in zip(np.ndindex(GRID_SIZE), lengths, objects.itertuples(), strict=True):
            source_box = np.array([source.x1, source.y1, source.x2, source.y2])
            crop, box = _crop_object(load_image(source.image_id), source_box, length)
            offset = (cell_size * cell + rng.random(2) * (cell_size - crop.size)).astype(int)
            mosaic.paste(crop, tuple(offset))
            rows.append((source.label, *(box + np.tile(offset, 2))))
        yield mosaic, pd.DataFrame(rows, columns=["label", *CORNERS])


def _crop_object(image: Image.Image, box: np.ndarray, length: float) -> tuple[Image.Image, np.ndarray]:
    """Return a crop of `image` around `box`, scaled so that the box's long side is `length`, and that box."""
    box_size = box[2:] - box[:2]
    window = (box + np.concatenate([-box_size, box_size]) * CROP_MARGIN).clip(0, image.size * 2).round()
    crop = image.crop(tuple(window))
    size = scaled_size(crop.size, length / box_size.max(), 1)
    return crop.resize(size), rescale(box - np.tile(window[:2], 2), crop.size, size)


def iter_close_ups(load_image: ImageLoader, ground_truth: pd.DataFrame, count: int) -> Iterator[Sample]:
    rng = np.random.default_rng(0)
    for image_id in rng.choice(ground_truth["image_id"].unique(), count, replace=False):
        image = load_image(image_id)
        size = scale_to_long_side(image.size, max(IMAGE_SIZE))
        boxes = ground_truth[ground_truth["image_id"] == image_id].copy()
        boxes[CORNERS] = rescale(boxes[CORNERS].to_numpy(), image.size, size)
        yield image.resize(size), boxes


def count_matches(detections: pd.DataFrame, ground_truth: pd.DataFrame, classes: list[str]) -> dict[str, int]:
    """Match one image's `detections` to its `ground_truth`.

    Only `classes` count, since a mosaic's background contains objects of other classes.
    """
    detections = detections[detections["label"].isin(classes)]
    matches = find_best_matches(detections.assign(image_id=""), ground_truth.assign(image_id=""))
    true_positive_count = matches["target"].nunique()
    return {
        "Objects": len(ground_truth),
        "True positives": true_positive_count,
        "False positives": len(detections) - true_positive_count,
    }


class CountingDetector(Detector):
    pass_count = 0

    def _detect_untiled(self, images: Sequence[LazyImage]) -> list[Boxes]:
        with PASS_COUNT_LOCK:
            self.pass_count += len(images)
        return super()._detect_untiled(images)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.tiles", description=__doc__)
    parser.add_argument("run", type=Run)
    parser.add_argument("--classes", nargs="+", default=VOC_ANIMALS, help="the classes to paste")
    parser.add_argument("--mosaics", type=int, default=2)
    parser.add_argument("--close-ups", type=int, default=2)
    arguments = parser.parse_args()
    if not set(arguments.classes) < set(arguments.run.classes):
        parser.error(f"--classes must name some, but not all, of {', '.join(arguments.run.classes)}.")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    run = arguments.run
    detector = CountingDetector.load(run.directory / "model")
    ground_truth = run.table("truth")
    ground_truth = ground_truth[ground_truth["image_id"].isin(get_split_image_ids(run, "test"))]
    mosaics = iter_mosaics(run.image, ground_truth, arguments.classes)
    scenarios = {
        "Mosaics": (islice(mosaics, arguments.mosaics), arguments.classes),
        "Close-ups": (iter_close_ups(run.image, ground_truth, arguments.close_ups), run.classes),
    }
    rows = []
    for scenario, (samples, classes) in scenarios.items():
        for image, boxes in samples:
            for mode, tile in {"None": 0, "Default": None, "Every tile": detector.tile}.items():
                detector.pass_count = 0
                counts = count_matches(detector(image, tile=tile), boxes, classes)
                rows.append({"Images": scenario, "Tiling": mode, **counts, PASSES: detector.pass_count})
    groups = pd.DataFrame(rows).groupby(["Images", "Tiling"], sort=False)
    table = groups.sum().assign(**{PASSES: groups[PASSES].max()}).reset_index()
    print_header(f"{run.directory.parent.name}, with tiles of {detector.tile} pixels", *table.columns)
    for row in table.itertuples(index=False):
        print_row(*row)


if __name__ == "__main__":
    main()
