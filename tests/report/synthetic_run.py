"""A run directory written from known boxes, whose metrics all differ. Nothing is trained."""

import json
import re

import numpy as np
import pandas as pd
import yaml
from PIL import Image

from wsod import Run
from wsod.artifacts.run_record import RunRecord
from wsod.artifacts.tables import DETECTIONS_SCHEMA, GROUND_TRUTH_SCHEMA, write_rows
from wsod.geometry import CORNERS, rescale
from wsod.metrics.summary import compute_metrics
from wsod.stages.proposals.segmenter.masks import encode_mask
from wsod.stages.results.verdict.rule import compute_verdicts

IMAGE_SIZE = (400, 300)
MASK_SIDE = 100
THRESHOLD = 0.5
LEFT = (10, 10, 60, 60)
MIDDLE = (100, 10, 150, 60)
RIGHT = (200, 10, 250, 60)
TOP_OF_LEFT = (10, 10, 60, 25)
BACKGROUND = (300, 200, 350, 250)
OBJECTS = {
    "train0": ("cat", [LEFT]),
    "train1": ("cat", [LEFT]),
    "train2": ("cat", [LEFT]),
    "train3": ("dog", [LEFT]),
    "test0": ("cat", [LEFT, MIDDLE, RIGHT]),
    "test1": ("cat", [LEFT, MIDDLE]),
    "test2": ("cat", [LEFT]),
    "test3": ("cat", [LEFT]),
    "test4": ("dog", [LEFT]),
    "test5": ("dog", [LEFT]),
}
GRAY_LEVELS = {image_id: 20 * index for index, image_id in enumerate(OBJECTS, 1)}
TRAINING_DETECTIONS = [
    ("train0", "cat", *LEFT, 0.9),
    ("train1", "cat", *LEFT, 0.8),
    ("train2", "cat", *BACKGROUND, 0.1),
    ("train3", "dog", *LEFT, 0.7),
]
TEST_DETECTIONS = [
    ("test0", "cat", *LEFT, 0.95),
    ("test4", "cat", *LEFT, 0.9),  # classification error
    ("test0", "cat", *LEFT, 0.85),  # duplicate
    ("test1", "cat", *LEFT, 0.8),
    ("test4", "dog", *LEFT, 0.75),
    ("test5", "cat", *BACKGROUND, 0.7),
    ("test2", "cat", *TOP_OF_LEFT, 0.6),  # localization error
    ("test5", "dog", *LEFT, 0.2),  # below the threshold
]


def write_run(
    directory,
    annotated=OBJECTS,
    objects=OBJECTS,
    private=(),
    evidence=None,
    unchecked=(),
    detections=TEST_DETECTIONS,
    image_paths=None,
):
    """Write a finished run.

    Args:
        directory: Receives the images and the run directory.
        annotated: The IDs of the images that have ground truth.
        objects: Each image's class and boxes, by ID.
        private: The IDs of the images that are marked private.
        evidence: The measures from which every class's verdict is computed.
        unchecked: Pairs of an image ID and a class that was not checked in that image.
        detections: The rows of the test images' detections.
        image_paths: Files of `IMAGE_SIZE` that the images repeat. By default each gets a gray file.
    """
    run_directory = directory / "run"
    (run_directory / "model").mkdir(parents=True)
    images = pd.DataFrame({"image_id": list(objects), "width": IMAGE_SIZE[0], "height": IMAGE_SIZE[1]})
    if image_paths is None:
        image_paths = [directory / f"{image_id}.jpg" for image_id in objects]
        for path in image_paths:
            Image.new("RGB", IMAGE_SIZE, (GRAY_LEVELS.get(path.stem, 255),) * 3).save(path)
    images["path"] = np.resize(list(map(str, image_paths)), len(objects))
    images["split"] = images["image_id"].str.rstrip("0123456789")
    images["private"] = images["image_id"].isin(private)
    tags = pd.DataFrame({"image_id": list(objects), "label": [label for label, _ in objects.values()]})
    images.to_parquet(run_directory / "images.parquet")
    tags.to_parquet(run_directory / "tags.parquet")
    unchecked_table = pd.DataFrame(list(unchecked), columns=["image_id", "label"])
    if unchecked:
        unchecked_table.to_parquet(run_directory / "unchecked.parquet")
    truth_rows = [
        (image_id, label, *box, False)
        for image_id, (label, boxes) in objects.items()
        if image_id in annotated
        for box in boxes
    ]
    write_rows(run_directory / "truth.parquet", GROUND_TRUTH_SCHEMA, truth_rows)
    training_detections = [row for row in TRAINING_DETECTIONS if row[0] in objects]
    tables = {
        "detections": [row for row in detections if row[0] in objects],
        "candidates": training_detections,
        "pseudo_labels": training_detections,
    }
    for name, rows in tables.items():
        (run_directory / name).mkdir()
        write_rows(run_directory / name / "boxes.parquet", DETECTIONS_SCHEMA, rows)

    truth, test_detections, top_boxes = (
        pd.read_parquet(run_directory / name) for name in ("truth.parquet", "detections", "candidates")
    )
    thresholds = dict.fromkeys(tags["label"], THRESHOLD)
    metrics = compute_metrics(
        images, tags, truth, [test_detections], top_boxes, {}, "area", unchecked_table, thresholds
    )
    verdict = compute_verdicts(dict.fromkeys(metrics["classes"], evidence or {"score": -0.9}))
    for label, class_verdict in verdict.pop("classes").items():
        metrics["classes"][label] |= class_verdict
    metrics |= verdict | {"format_version": 1, "supervision": "tags", "warnings": []}
    (run_directory / "metrics.json").write_text(json.dumps(metrics))
    model = {"format_version": 1, "classes": list(metrics["classes"]), "threshold": THRESHOLD}
    (run_directory / "model/model.json").write_text(json.dumps(model))
    config = {"name": "run", "preset": "fast", "data": str(directory), "boxes": None, "ap": "area"}
    (run_directory / "config.yaml").write_text(yaml.safe_dump(config))
    RunRecord().write(run_directory)
    return Run(run_directory)


def write_masks(run, name, rows):
    """Write the table `name` from `rows` of an image ID, a class or None, and a box or None for no mask."""
    records = []
    for image_id, label, box in rows:
        mask = np.zeros((MASK_SIDE, MASK_SIDE), bool)
        x1, y1, x2, y2 = rescale(np.array(box or LEFT), IMAGE_SIZE, mask.shape).round().astype(int)
        mask[y1:y2, x1:x2] = True
        records.append((image_id, *(box or LEFT), 0.9, label, box and encode_mask(mask)))
    table = pd.DataFrame(records, columns=["image_id", *CORNERS, "score", "label", "mask"])
    (run.directory / name).mkdir()
    table.dropna(axis="columns", how="all").to_parquet(run.directory / name / "1of1.parquet")


def parse_browser_data(page):
    return json.loads(re.search(r'<script id="browser-data"[^>]*>(.*?)</script>', page, re.S)[1])
