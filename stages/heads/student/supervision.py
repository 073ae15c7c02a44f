"""Collect the student's labels from annotations, instances and a teacher, and weight the pseudo-labels."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from wsod.geometry import iou
from wsod.metrics.average_precision import MATCH_IOU
from wsod.runtime.progress import track_progress
from wsod.stages.heads.labels import Labels, convert_annotations, convert_to_pseudo_labels
from wsod.stages.heads.student import Student
from wsod.stages.localization.instances import InstanceLabels
from wsod.stages.training_set import TrainingSet
from wsod.values import Boxes

PRIOR_BOX_COUNT = 10  # the pseudo-count that shrinks a class's F1 toward that of all classes
MIN_USEFUL_F1 = 0.3
MIN_WEIGHT = 0.02  # above 0, which would turn an object into an ignored region


def collect_labels(settings: Student, data: TrainingSet) -> dict[int, Labels]:
    """Return the labels of `data` by image index, from each source that `settings` names."""
    instances = {} if settings.prefers_teacher else read_instances(settings, data)
    detections = {}
    if "teacher" in settings.inputs:
        indices = data.sample(settings.max_images)
        # Untagged images have no tags to correct the teacher, so they are at most as many as the others.
        untagged_count = min(len(indices), settings.max_images - len(indices), len(data.untagged))
        indices += np.random.default_rng(data.seed).choice(data.untagged, untagged_count, False).tolist()
        indices = sorted({*indices, *data.boxes})
        detections = {
            index: data.image(index).boxes("teacher") for index in track_progress(indices, "images")
        }
    instance_labels = _convert_detections(settings, data, instances)
    teacher_labels = _convert_detections(settings, data, detections)
    is_unchecked = np.pad(data.unchecked, ((0, len(data.untagged)), (0, 0)))
    # Pseudo-labels mark their tagged classes as incomplete, which would exclude those from the comparison.
    references = {
        index: replace(labels, is_class_incomplete=is_unchecked[index])
        for index, labels in instance_labels.items()
    }
    # The teacher merges the objects that the instances separate, and would contradict them at full weight.
    pseudo_labels = weight_by_agreement(teacher_labels, references, len(data.classes)) | instance_labels
    annotations = {
        index: convert_annotations(boxes, data.classes, is_unchecked[index], pseudo_labels.get(index))
        for index, boxes in data.boxes.items()
    }
    pseudo_labels = weight_by_agreement(pseudo_labels, annotations, len(data.classes))
    return dict(sorted((pseudo_labels | annotations).items()))


def read_instances(settings: Student, data: TrainingSet) -> dict[int, Boxes]:
    """Return by image index the boxes of the input `instances` in `data`, if `settings` names one."""
    if "instances" not in settings.inputs:
        return {}
    instances = data.model("instances", InstanceLabels)
    image_ids = (str(data.image(index).picture.image_id) for index in range(len(data)))
    return {index: instances[image_id] for index, image_id in enumerate(image_ids) if image_id in instances}


def weight_by_agreement(
    pseudo_labels: Mapping[int, Labels], references: Mapping[int, Labels], class_count: int
) -> dict[int, Labels]:
    """Scale `pseudo_labels` by `estimate_reliability`, which leaves them unchanged without `references`."""
    reliability = estimate_reliability(pseudo_labels, references, class_count)
    return {index: _apply_weights(labels, reliability) for index, labels in pseudo_labels.items()}


def estimate_reliability(
    pseudo_labels: Mapping[int, Labels], references: Mapping[int, Labels], class_count: int
) -> np.ndarray:
    """Measure how well pseudo-labels agree with better labels of the same images.

    Args:
        pseudo_labels: By image index.
        references: The better labels, by image index.
        class_count: K.

    Returns:
        (K,) weights, which rise from `MIN_WEIGHT` at an F1 of `MIN_USEFUL_F1` to 1 at an F1 of 1.
    """
    matched_counts = np.zeros(class_count)
    box_counts = np.zeros(class_count)
    for index in references.keys() & pseudo_labels.keys():
        expected = references[index]
        predicted = pseudo_labels[index]
        is_compared = (predicted.weights > 0) & ~expected.is_class_incomplete[predicted.class_ids]
        class_ids = predicted.class_ids[is_compared]
        expected_ids = expected.class_ids[expected.weights > 0]
        is_match = iou(predicted.xyxy[is_compared], expected.object_boxes) >= MATCH_IOU
        is_match &= class_ids[:, None] == expected_ids
        matched_counts += 2 * np.bincount(expected_ids, is_match.any(axis=0), class_count)
        box_counts += np.bincount(np.concatenate([class_ids, expected_ids]), minlength=class_count)
    overall_f1 = matched_counts.sum() / box_counts.sum() if box_counts.any() else 1
    f1_scores = (matched_counts + PRIOR_BOX_COUNT * overall_f1) / (box_counts + PRIOR_BOX_COUNT)
    return (((f1_scores - MIN_USEFUL_F1).clip(0) / (1 - MIN_USEFUL_F1)) ** 2).clip(MIN_WEIGHT, 1)


def _apply_weights(labels: Labels, class_weights: np.ndarray) -> Labels:
    """Scale `labels` by the (K,) `class_weights`, and their background by the least of a possible class."""
    background_weight = labels.background_weight * class_weights[labels.is_class_incomplete].min(initial=1)
    weights = (labels.weights * class_weights[labels.class_ids]).astype(np.float32)
    return replace(labels, weights=weights, background_weight=float(background_weight))


def _convert_detections(
    settings: Student, data: TrainingSet, detections: Mapping[int, Boxes]
) -> dict[int, Labels]:
    padding = ((0, len(data.untagged)), (0, 0))
    tags = np.pad(data.tags, padding)[list(detections)]
    unchecked = np.pad(data.unchecked, padding, constant_values=True)[list(detections)]
    thresholds = (settings.object_threshold, settings.ignore_threshold)
    labels = convert_to_pseudo_labels(list(detections.values()), tags, unchecked, data.classes, *thresholds)
    return dict(zip(detections, labels, strict=True))
