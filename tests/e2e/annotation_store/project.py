"""A project whose planning, review and export run in process, without training."""

import json
import os
import time
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import yaml
from PIL import Image

from wsod import Run
from wsod.artifacts.digests import FileCache
from wsod.artifacts.run_record import RunRecord
from wsod.artifacts.tables import DATA_SCHEMAS, write_rows
from wsod.data.annotations.labeled_images import LabeledBox
from wsod.data.dataset.scan import scan_dataset
from wsod.data.dataset.training_annotations import TrainingAnnotations
from wsod.export.run_export import export_run
from wsod.graph.presets import load_config
from wsod.review.corrections import Corrections

CLASSES = ["cat", "dog"]
HEADER = "image,label,x1,y1,x2,y2\n"
PREDICTED_CORNERS = [(2, 2, 20, 20), (24, 10, 44, 30)]


def write_noise_image(path, seed, size=(64, 48), **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    blocks = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)
    Image.fromarray(blocks).resize(size, Image.Resampling.NEAREST).save(path, **options)


def set_modified_time(path, offset_seconds=0):
    """File times come from a coarser clock than `time.time`, which would reorder quick steps."""
    now = time.time() + offset_seconds
    os.utime(path, (now, now))
    return path


class AnnotatedProject:
    def __init__(self, root, names=("cat/a.jpg", "cat/c.jpg", "dog/a.jpg", "dog/b.jpg")):
        self.root = root
        self.data = root / "dataset"
        self.output_directory = root / "out"
        self.name = "run"
        self.failed_classes = []
        for seed, name in enumerate(names):
            write_noise_image(self.data / name, seed)

    @property
    def run_directory(self):
        return self.output_directory / self.name

    @property
    def table_path(self):
        return self.run_directory / "corrections.csv"

    def plan_run(self, boxes=None, **settings):
        """Plan and publish a run, and return the boxes that training would get, by image id."""
        paths = {"data": str(self.data), "out": str(self.output_directory), "boxes": boxes and str(boxes)}
        config, _ = load_config({**paths, "name": self.name, "holdout": 0, **settings})
        self.scan = scan_dataset(config, FileCache(self.root / "memo.json"))
        assert not self.scan.problems
        annotations = TrainingAnnotations(config, self.scan)
        rows = annotations.get_rows()
        annotations.save()
        self._publish_run(config)
        boxes_by_image = {image_id: [] for image_id, *_ in rows}
        for image_id, *box in rows:
            boxes_by_image[image_id] += [tuple(box)] if box[0] else []
        return boxes_by_image

    def _publish_run(self, config):
        rows = self.scan.build_table_rows()
        for name in ("images", "tags", "truth"):
            write_rows(self.run_directory / f"{name}.parquet", DATA_SCHEMAS[name], rows[name])
        predictions = [
            (annotation.image_id, next(iter(annotation.tags), "cat"), *corners, 0.9)
            for annotation in self.scan.annotations
            for corners in PREDICTED_CORNERS
        ]
        table = pd.DataFrame(predictions, columns=["image_id", "label", "x1", "y1", "x2", "y2", "score"])
        for name, part in {"pseudo_labels": table, "detections": table[:0]}.items():
            (self.run_directory / name).mkdir(exist_ok=True)
            part.to_parquet(self.run_directory / name / "boxes.parquet")
        verdicts = {
            name: {"verdict": "failed" if name in self.failed_classes else "good"} for name in CLASSES
        }
        documents = {"metrics.json": {"classes": verdicts}, "model/model.json": {"classes": CLASSES}}
        (self.run_directory / "model").mkdir(exist_ok=True)
        for name, content in documents.items():
            (self.run_directory / name).write_text(
                json.dumps({"format_version": 2, "threshold": 0.5, **content})
            )
        (self.run_directory / "config.yaml").write_text(yaml.safe_dump(config.model_dump(mode="json")))
        RunRecord().write(self.run_directory)

    def review_image(self, image_id, *boxes):
        with Corrections(Run(self.run_directory)).edit_boxes() as annotations:
            annotations[image_id] = [LabeledBox(label, list(corners), 1.0) for label, *corners in boxes]

    def reset_image(self, image_id):
        with Corrections(Run(self.run_directory)).edit_boxes() as annotations:
            del annotations[image_id]

    def read_corrections(self):
        annotations = Corrections(Run(self.run_directory)).read_boxes()
        return {name: [(box.label, *box.corners) for box in boxes] for name, boxes in annotations.items()}

    def export_labels(self, export_format, queue=20):
        target = self.root / f"export{len(list(self.root.glob('export*')))}"
        export_run(Run(self.run_directory), export_format, target, queue=queue)
        return target

    def write_file(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return set_modified_time(path)


class CvatTask:
    """An export after CVAT's importer, which sets every `source` to `file`."""

    def __init__(self, export_directory, keep_attributes=True):
        self.root = ElementTree.parse(export_directory / "annotations.xml").getroot()
        sources = pd.read_csv(export_directory / "sources.csv")
        image_ids = dict(zip(sources["file"], sources["image_id"].str.lstrip("'"), strict=True))
        self.images = {image_ids[image.get("name")]: image for image in self.root.iter("image")}
        for image in self.images.values():
            for shape in list(image):
                shape.set("source", "file")
                if not keep_attributes:
                    shape[:] = []
                    if shape.tag == "tag":
                        image.remove(shape)

    def draw_boxes(self, image_id, *boxes):
        image = self.images[image_id]
        image[:] = image.findall("tag")
        for label, *corners in boxes:
            attributes = dict(zip(("xtl", "ytl", "xbr", "ybr"), map(str, corners), strict=True))
            ElementTree.SubElement(image, "box", attributes, label=label, source="manual")

    def delete_first_box(self, image_id):
        self.images[image_id].remove(self.images[image_id].find("box"))

    def mark_reviewed(self, image_id):
        ElementTree.SubElement(self.images[image_id], "tag", label="wsod_reviewed", source="manual")

    def save_xml(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        ElementTree.ElementTree(self.root).write(path)
        return set_modified_time(path)
