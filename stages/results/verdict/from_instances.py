"""Collect the evidence of a run that has an `instances` node."""

from collections import Counter, defaultdict

import numpy as np

from wsod.artifacts.directories import BOX_TABLE_FILE, read_json
from wsod.artifacts.tables import open_table, read_counts
from wsod.stages.inputs import Job
from wsod.stages.localization.instances import CUES_TABLE, LABELS_TABLE
from wsod.stages.localization.instances.ranking import estimate_probabilities
from wsod.stages.results.review.label_noise import score_label_noise
from wsod.stages.results.review.regions import embed_regions
from wsod.stages.results.verdict.agreement import group_boxes, measure_agreement
from wsod.stages.results.verdict.estimates import ClassEvidence
from wsod.values import Boxes


def collect_class_evidence(job: Job) -> dict[str, ClassEvidence]:
    """Measure each class on the training images of the verdict's `job`."""
    images = [image for image in job.images if image.split == "train"]
    image_ids = [image.image_id for image in images]
    classes, counts = read_counts(job.table("training_counts"), image_ids)
    thresholds = read_json(job.folder_of("label") / "labelling.json")["class_thresholds"]
    instances = group_boxes(
        open_table(job.folder_of("instances") / LABELS_TABLE / BOX_TABLE_FILE).read().to_pandas()
    )
    candidates: dict[tuple[str, str], Boxes] = {}
    if instances:
        cues = open_table(job.folder_of("instances") / CUES_TABLE / BOX_TABLE_FILE).read().to_pandas()
        candidates = group_boxes(cues.assign(score=estimate_probabilities(cues)))

    segmented_ids = {image_id for image_id, _ in candidates}
    agreements = defaultdict(list)
    for image, image_counts in zip(images, counts, strict=True):
        if image.image_id not in segmented_ids:
            continue
        detections = job.inputs(image).boxes("detections")
        for class_id in np.flatnonzero(image_counts).tolist():
            label = classes[class_id]
            is_selected = (np.asarray(detections.labels) == label) & (detections.scores >= thresholds[label])
            agreement = measure_agreement(
                detections[is_selected],
                candidates.get((image.image_id, label), Boxes.none()),
                instances.get((image.image_id, label), Boxes.none()),
                (image.width, image.height),
                image_counts[class_id],
            )
            agreements[label].append(agreement)

    # The detector has memorized its training images' classes, so they are predicted leaving each one out.
    regions = embed_regions(map(job.inputs, images), classes, counts != 0)
    predictions = [(tag, other or tag) for _, tag, _, other in score_label_noise(regions, image_ids, classes)]
    tag_counts, predicted_counts = map(Counter, zip(*predictions, strict=True))
    correct_counts = Counter(tag for tag, predicted in predictions if tag == predicted)
    return {
        label: ClassEvidence(
            agreements[label],
            classification_precision=(correct_counts[label] + 0.5) / (predicted_counts[label] + 0.5),
            classification_recall=(correct_counts[label] + 0.5) / (tag_counts[label] + 0.5),
        )
        for label in classes
    }
