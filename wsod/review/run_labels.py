"""A run's labels: the user's annotations where they exist, and the model's predictions elsewhere."""

from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np

from wsod.artifacts.migrations import read_metrics
from wsod.data.annotations.dataframes import group_boxes_by_image
from wsod.data.annotations.labeled_images import LabeledImage, LabelSource, to_labeled_boxes
from wsod.data.annotations.thresholds import get_box_thresholds, resolve_thresholds
from wsod.data.output_markers import make_export_names
from wsod.errors import WsodError
from wsod.graph.finished_run import Run
from wsod.review.corrections import Corrections
from wsod.stages.pseudo_labels import select_pseudo_labels
from wsod.values import Boxes

NO_TAGS = np.zeros(0, str)


def collect_labeled_images(
    run: Run, threshold: float | None = None, excluded_classes: Collection[str] = ()
) -> list[LabeledImage]:
    """Return every image of a run with its boxes.

    Args:
        run: A finished run.
        threshold: The minimum score of a prediction, as in `read_predictions`.
        excluded_classes: The classes whose predictions are dropped. The user's boxes are always kept.
    """
    annotations = Corrections(run).read_boxes()
    predictions = read_predictions(run, threshold)
    names = make_export_names(zip(run.images["image_id"], run.images["path"], strict=True))
    images = []
    for name, row in zip(names, run.images.itertuples(), strict=True):
        size = (row.width, row.height)
        source: LabelSource = "user" if row.image_id in annotations else "model"
        if source == "user":
            boxes = annotations[row.image_id]
        else:
            boxes = to_labeled_boxes(predictions.get(row.image_id, Boxes.none()), size)
            boxes = [box for box in boxes if box.label not in excluded_classes]
        split = "val" if row.split == "test" else "train"
        images.append(LabeledImage(row.image_id, name, Path(row.path), split, *size, boxes, source))
    return images


def read_predictions(run: Run, threshold: float | None = None) -> dict[str, Boxes]:
    """Return a run's predictions by image id. Those of a tagged image are limited to its tags.

    Args:
        run: A finished run.
        threshold: The minimum score. With None each class's threshold applies, and each tag keeps its
            highest-scoring box even below it.
    """
    thresholds = resolve_thresholds(threshold, run.class_thresholds)
    tags = read_tags_by_image(run)
    candidates = _read_training_predictions(run, threshold) | group_boxes_by_image(run.table("detections"))
    untagged_ids = set(run.images.loc[run.images["split"] == "untagged", "image_id"])
    predictions = {}
    for image_id, boxes in candidates.items():
        if image_id not in untagged_ids:
            min_scores = get_box_thresholds(boxes, thresholds)
            boxes = select_pseudo_labels(boxes, tags.get(image_id, NO_TAGS), min_scores)
        predictions[image_id] = boxes if threshold is None else boxes[boxes.scores >= threshold]
    return predictions


def read_tags_by_image(run: Run) -> Mapping[str, np.ndarray]:
    """Return the class names of each image of `run` that has any, by image id."""
    tags = run.table("tags")
    labels = tags["label"].to_numpy(str)
    return {image_id: labels[rows] for image_id, rows in tags.groupby("image_id").indices.items()}


def list_failed_classes(run: Run) -> list[str]:
    """Return the classes of `run` whose verdict is "failed"."""
    class_metrics = read_metrics(run.directory)["classes"]
    return [label for label, metrics in class_metrics.items() if metrics["verdict"] == "failed"]


def _read_training_predictions(run: Run, threshold: float | None) -> dict[str, Boxes]:
    max_threshold = max(run.class_thresholds.values())
    if threshold is None or threshold >= max_threshold:
        return group_boxes_by_image(run.table("pseudo_labels"))
    if not (run.directory / "candidates").is_dir():
        raise WsodError(
            f"--threshold={threshold}: this run stores its training images' boxes only for scores of at "
            f"least {max_threshold}. Run it again to store all of them."
        )
    return group_boxes_by_image(run.table("candidates"))
