"""The verdict's estimates of precision and recall, and the score thresholds of classes."""

import numpy as np
import pytest

from wsod.stages.results.thresholds import select_class_thresholds
from wsod.stages.results.verdict import estimates
from wsod.stages.results.verdict.agreement import measure_agreement
from wsod.stages.results.verdict.estimates import ClassEvidence, compute_verdicts
from wsod.values import Boxes

LEFT = [0, 0, 30, 30]
RIGHT = [31, 0, 61, 30]
PAIR = [0, 0, 61, 30]
FRAME = [0, 0, 100, 100]
SMALL = [80, 80, 88, 88]


def make_boxes(boxes, scores=0.9, label="cat"):
    scores = np.broadcast_to(np.float32(scores), len(boxes))
    return Boxes(np.float32(boxes).reshape(-1, 4), scores, np.full(len(boxes), label))


def assess_cats(detections, instances, image_count=50, accuracy=1, tag_count=-1, has_annotations=False):
    instances = make_boxes(instances)
    agreement = measure_agreement(make_boxes(detections), instances, instances, (100, 100), tag_count)
    return compute_verdicts(
        {"cat": ClassEvidence([agreement] * image_count, accuracy, accuracy)}, has_annotations
    )


def test_agreement_on_every_object_is_good():
    result = assess_cats([LEFT, RIGHT], [LEFT, RIGHT])
    assert (result["verdict"], result["estimated_precision"], result["estimated_recall"]) == ("good", 90, 100)


@pytest.mark.parametrize(
    ("detections", "instances", "options", "expected_failure"),
    [
        ([PAIR], [LEFT, RIGHT], {}, estimates.MERGED),
        ([[5, 5, 15, 15]], [LEFT], {}, estimates.PART),
        ([FRAME], [FRAME], {}, estimates.WHOLE_FRAME),
        ([LEFT], [LEFT, SMALL], {}, estimates.MISSED_SMALL),
        ([LEFT], [LEFT], {"accuracy": 0.5}, estimates.CONFUSED),
    ],
)
def test_verdict_names_the_failure_and_is_not_good(detections, instances, options, expected_failure):
    result = assess_cats(detections, instances, **options)
    assert result["classes"]["cat"]["likely_failure"] == expected_failure
    assert expected_failure in result["verdict_reason"]
    assert result["verdict"] != "good"


def test_few_images_widen_the_interval_and_are_never_good():
    few, many = (assess_cats([LEFT], [LEFT], image_count=count) for count in (3, 300))
    assert (few["verdict"], many["verdict"]) == ("doubtful", "good")
    assert few["estimated_precision_interval"][0] < many["estimated_precision_interval"][0]


def test_counts_lower_the_estimated_recall():
    assert assess_cats([LEFT], [LEFT], tag_count=3)["estimated_recall"] == 30


@pytest.mark.parametrize(("has_annotations", "expected"), [(False, "failed"), (True, "doubtful")])
def test_disagreement_fails_only_a_run_without_annotations(has_annotations, expected):
    assert assess_cats([RIGHT], [LEFT], has_annotations=has_annotations)["verdict"] == expected


def test_class_threshold_rises_above_the_false_positives_of_that_class_alone():
    annotations = {}
    detections = {}
    for index in range(100):
        annotations |= {f"cat{index}": make_boxes([LEFT]), f"dog{index}": make_boxes([LEFT], label="dog")}
        detections[f"cat{index}"] = make_boxes([LEFT, RIGHT], [0.8, 0.405])
        detections[f"dog{index}"] = make_boxes([LEFT], 0.3, "dog")
    assert select_class_thresholds(detections, annotations, ["cat", "dog"], 0.2) == {"cat": 0.41, "dog": 0.2}


def test_class_thresholds_are_the_default_without_annotated_objects():
    assert select_class_thresholds({"a": make_boxes([LEFT])}, {"a": Boxes.none()}, ["cat"], 0.3) == {
        "cat": 0.3
    }
