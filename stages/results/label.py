"""Write the detections by split, and select the score thresholds and the pseudo-labels."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from wsod.artifacts.directories import write_json
from wsod.geometry import area
from wsod.stages.base import ResultNode
from wsod.stages.inputs import Job
from wsod.stages.pseudo_labels import select_pseudo_labels, select_score_threshold, select_top_box_per_class
from wsod.values import Boxes, ImageRecord


class Label(ResultNode):
    """Writes box tables from its input `detections`. Box annotations replace an image's pseudo-labels."""

    output_type = "labels"
    reads = ("training_tags", "given_boxes")
    publishes = ("detections", "pseudo_labels", "top_boxes", "candidates")

    def build(self, job: Job, directory: Path) -> None:
        from wsod.artifacts.box_tables import read_boxes_by_image, write_boxes
        from wsod.artifacts.tables import DETECTIONS_SCHEMA, read_counts, read_unchecked
        from wsod.data.annotations.thresholds import get_box_thresholds, select_confident_boxes
        from wsod.stages.results.thresholds import select_class_thresholds

        tagged_images = [image for image in job.images if image.split == "train"]
        untagged_images = [image for image in job.images if image.split == "untagged"]
        test_images = [image for image in job.images if image.split == "test"]
        training_images = tagged_images + untagged_images
        tagged_ids = [image.image_id for image in tagged_images]
        classes, counts = read_counts(job.table("training_tags"), tagged_ids)
        unchecked_mask = read_unchecked(job.table("training_tags"), tagged_ids, classes)
        class_names = np.array(classes)
        tags = [class_names[row != 0] for row in counts]
        unchecked = [class_names[row] for row in unchecked_mask]

        checked_top_boxes = map(_drop_classes, _iter_top_boxes(job, tagged_images), unchecked)
        threshold = select_score_threshold(checked_top_boxes, tags)
        annotations = read_boxes_by_image(job.table("given_boxes"))
        annotated_images = [image for image in training_images if image.image_id in annotations]
        annotated_detections = {
            image.image_id: job.inputs(image).boxes("detections") for image in annotated_images
        }
        thresholds = select_class_thresholds(annotated_detections, annotations, classes, threshold)
        predicted_labels = [
            select_pseudo_labels(
                detections, tags[index], get_box_thresholds(detections, thresholds), unchecked[index]
            )
            for index, detections in enumerate(_iter_detections(job, tagged_images))
        ]
        for detections in _iter_detections(job, untagged_images):
            predicted_labels.append(select_confident_boxes(detections, thresholds))
        pseudo_labels = [
            annotations.get(image.image_id, boxes)
            for image, boxes in zip(training_images, predicted_labels, strict=True)
        ]

        tables = {
            "detections": (test_images, _iter_detections(job, test_images)),
            "top_boxes": (tagged_images, _iter_top_boxes(job, tagged_images)),
            "candidates": (training_images, _iter_detections(job, training_images)),
            "pseudo_labels": (training_images, pseudo_labels),
        }
        for name, (images, boxes) in tables.items():
            (directory / name).mkdir()
            write_boxes(directory / name, [image.image_id for image in images], boxes, DETECTIONS_SCHEMA)
        metadata = {
            "classes": classes,
            "threshold": threshold,
            "class_thresholds": thresholds,
            "boxed_images": len(annotations),
        }
        metadata |= _compute_median_sizes(training_images, pseudo_labels)
        write_json(directory / "labelling.json", metadata)


def _iter_detections(job: Job, images: Sequence[ImageRecord]) -> Iterator[Boxes]:
    return (job.inputs(image).boxes("detections") for image in images)


def _iter_top_boxes(job: Job, images: Sequence[ImageRecord]) -> Iterator[Boxes]:
    return map(select_top_box_per_class, _iter_detections(job, images))


def _drop_classes(boxes: Boxes, class_names: np.ndarray) -> Boxes:
    return boxes[~np.isin(np.asarray(boxes.labels), class_names)]


def _compute_median_sizes(images: Sequence[ImageRecord], pseudo_labels: Sequence[Boxes]) -> dict[str, float]:
    """Measure the scale of the training `images` and their `pseudo_labels`, which determines tile sizes.

    Returns:
        "object_share", the median of a box's √area over its image's long side, and "image_side", the median
        long side in pixels.
    """
    long_sides = [max(image.width, image.height) for image in images]
    relative_sides = np.concatenate(
        [np.sqrt(area(boxes.xyxy)) / side for boxes, side in zip(pseudo_labels, long_sides, strict=True)]
    )
    return {
        "object_share": round(float(np.median(relative_sides)), 4) if len(relative_sides) else 1,
        "image_side": round(float(np.median(long_sides))),
    }
