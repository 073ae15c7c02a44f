"""Read the image records and the legacy annotations of a stored run, of any format version."""

from pathlib import Path

from wsod.artifacts.migrations import IMAGES_FILE, read_images_table, read_legacy_boxes
from wsod.config.schema import ALL_BOXES
from wsod.data.annotations.boxes import BoxAnnotation
from wsod.data.annotations.store.annotation import DATASET_SOURCE, Annotation, round_boxes
from wsod.data.annotations.store.table import read_annotation_rows
from wsod.geometry import CORNERS
from wsod.values import ImageRecord


def read_image_records(run_directory: Path) -> list[ImageRecord]:
    """Return the images that the run in `run_directory` last published, or none if it has published none."""
    if not (run_directory / IMAGES_FILE).exists():
        return []
    rows = read_images_table(run_directory).select(ImageRecord._fields).to_pylist()
    return [ImageRecord(**row) for row in rows]


def read_legacy_annotations(run_directory: Path, table_path: Path) -> list[Annotation]:
    """Return one annotation per box that the version 2 run in `run_directory` trained on.

    That version did not copy the boxes of another file into corrections.csv. Images that the table at
    `table_path` already has are omitted.
    """
    legacy = read_legacy_boxes(run_directory, table_path)
    if legacy is None:
        return []
    corrections = read_annotation_rows(table_path) if table_path.exists() else []
    corrected_ids = {annotation.image_id for annotation in corrections}
    is_from_dataset = legacy.source == ALL_BOXES
    source = DATASET_SOURCE if is_from_dataset else legacy.source
    time = 0.0 if is_from_dataset else legacy.modified_time
    annotations = []
    for row in legacy.rows:
        if row["image_id"] in corrected_ids:
            continue
        boxes = [BoxAnnotation(row["label"], *(row[corner] for corner in CORNERS))] if row["label"] else []
        annotations.append(Annotation(row["image_id"], None, round_boxes(boxes), source, time))
    return annotations
