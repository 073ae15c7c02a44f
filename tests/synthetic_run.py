"""A run directory written from fixed boxes, without training, for tests of the code that reads runs."""

import json

import pandas as pd
import yaml
from PIL import Image

from wsod import Run
from wsod.artifacts.run_record import RunRecord
from wsod.artifacts.tables import IMAGES_SCHEMA
from wsod.data.images.metadata import read_image_metadata
from wsod.graph.presets import load_config

CORNERS = ["x1", "y1", "x2", "y2"]
SIZE = (400, 300)
THRESHOLD = 0.5
CLASSES = ["cat", "dog", "=<b>fox</b>"]
SPLITS = {"a.jpg": "train", "b é.jpg": "train", "=c.png": "train", "new.jpg": "untagged", "held.jpg": "test"}
QUEUE = ["b é.jpg", "new.jpg", "a.jpg", "=c.png"]
TAGS = [("a.jpg", "cat"), ("b é.jpg", "dog"), ("=c.png", CLASSES[2]), ("held.jpg", "cat")]
CANDIDATES = [
    ("a.jpg", "cat", 10, 20, 110, 120, 0.9),
    ("a.jpg", "cat", 200, 20, 300, 120, 0.6),
    ("a.jpg", "cat", 200, 150, 300, 250, 0.3),
    ("b é.jpg", "dog", 100, 100, 200, 200, 0.4),
    ("b é.jpg", "cat", 0, 0, 50, 50, 0.7),
    ("=c.png", CLASSES[2], 5, 5, 55, 55, 0.8),
    ("new.jpg", "dog", 30, 30, 90, 90, 0.7),
    ("new.jpg", "cat", 130, 30, 190, 90, 0.2),
]
PSEUDO_LABELS = [CANDIDATES[row] for row in (0, 1, 3, 5, 6)]


def write_synthetic_run(root, failed_classes=(), box_annotations=None, **settings):
    """Write images and a finished run, and return the `Run`.

    Args:
        root: The directory for the data and for `out`.
        failed_classes: The classes whose verdict is "failed".
        box_annotations: The (image_id, label, x1, y1, x2, y2) rows that the run trained on. Such a run has
            format version 2, in which they are stored only in given_boxes.parquet.
        **settings: Further settings of the run.
    """
    data_directory = root / "my photo's"
    run_directory = root / "out" / "run"
    for path in (data_directory, run_directory / "model"):
        path.mkdir(parents=True)
    for index, name in enumerate(SPLITS):
        Image.new("RGB", SIZE, (128, 128, 100 + 8 * index)).save(data_directory / name)
    if box_annotations:
        boxes = pd.DataFrame(box_annotations, columns=["image_id", "label", *CORNERS])
        boxes_path = root / "given.csv"
        boxes.to_csv(boxes_path, index=False)
        boxes.to_parquet(run_directory / "given_boxes.parquet")
    box_columns = ["image_id", "label", *CORNERS, "score"]
    images = []
    for name, split in SPLITS.items():
        metadata = read_image_metadata(data_directory / name)
        images.append(
            (name, str(data_directory / name), split, *SIZE, metadata.digest, metadata.pixel_digest, False)
        )
    image_columns = IMAGES_SCHEMA.names
    if box_annotations:
        image_columns = image_columns[:5]
        images = [row[:5] for row in images]
    tables = {
        "images": (images, image_columns),
        "tags": (TAGS, ["image_id", "label"]),
        "truth": ([], box_columns[:-1]),
        "review": ([(name, 1, "unlike the others") for name in QUEUE], ["image_id", "priority", "reason"]),
        "suspect_tags": ([("a.jpg", "cat", 0.9, "dog")], ["image_id", "label", "suspicion", "likelier"]),
        "candidates/boxes": (CANDIDATES, box_columns),
        "pseudo_labels/boxes": (PSEUDO_LABELS, box_columns),
        "detections/boxes": ([("held.jpg", "cat", 1, 2, 30, 40, 0.8)], box_columns),
    }
    for name, (rows, columns) in tables.items():
        (run_directory / name).parent.mkdir(exist_ok=True)
        pd.DataFrame(rows, columns=columns).to_parquet(run_directory / f"{name}.parquet")

    config, nodes = load_config(
        {"data": str(data_directory), "out": str(run_directory.parent), "name": "run", **settings}
    )
    stored_config = config.model_dump(mode="json", exclude={"every"})
    if box_annotations:
        stored_config["boxes"] = str(boxes_path)
    stored_config["nodes"] = {name: node.model_dump(mode="json") for name, node in nodes.items()}
    (run_directory / "config.yaml").write_text(yaml.safe_dump(stored_config))
    verdicts = {name: {"verdict": "failed" if name in failed_classes else "good"} for name in CLASSES}
    (run_directory / "metrics.json").write_text(json.dumps({"format_version": 1, "classes": verdicts}))
    model = {"format_version": 1, "classes": CLASSES, "threshold": THRESHOLD}
    (run_directory / "model" / "model.json").write_text(json.dumps(model))
    RunRecord().write(run_directory)
    return Run(run_directory)
