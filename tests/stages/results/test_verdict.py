import numpy as np
import pytest

from wsod.stages.results.verdict.evidence import TrainingImage, collect_evidence, drop_score_measures
from wsod.stages.results.verdict.rule import BOX_SUPERVISED_RULE, compute_verdicts
from wsod.values import Boxes

OBJECT = (40, 40, 160, 160)
PART = (80, 80, 120, 120)
LEFT_HALF = (40, 40, 100, 160)
RIGHT_HALF = (100, 40, 160, 160)
WHOLE_IMAGE = (0, 0, 200, 200)
THRESHOLD = 0.4
FEATURES = np.tile(np.float16([1, 0]), (20, 20, 1))
FEATURES[4:16, 4:16] = (0.3, 1)


def measure_boxes(*boxes, classes=("cat", "dog"), features=FEATURES, count=-1, threshold=THRESHOLD):
    """Each box is (class, corners, score), and is repeated in ten images tagged with all `classes`."""
    labels, corners, scores = zip(*boxes, strict=True)
    detections = Boxes(np.float32(corners), np.float32(scores), np.array(labels))
    image = TrainingImage(detections, (200, 200), features)
    return collect_evidence(lambda _: image, classes, np.full((10, len(classes)), count), threshold)


def assess_cats(*boxes, **options):
    return compute_verdicts(measure_boxes(*boxes, classes=["cat"], **options))


def test_verdict_is_good_for_a_confident_whole_object_and_states_its_estimate_and_scope():
    result = assess_cats(("cat", OBJECT, 0.6))
    assert (result["verdict"], result["classes"]["cat"]["verdict_reason"]) == ("good", "")
    assert result["estimated_corloc"] == result["classes"]["cat"]["estimated_corloc"] > 62
    assert result["verdict_reason"] == f"Estimated CorLoc: about {result['estimated_corloc']:.0f}."
    assert "does not measure box precision or recall" in result["verdict_scope"]


@pytest.mark.parametrize(
    ("boxes", "reason"),
    [
        ([("cat", OBJECT, 0.001)], "low confidence"),
        ([("cat", PART, 0.3)], "low feature contrast"),
        ([("cat", WHOLE_IMAGE, 0.3)], "low feature contrast"),
        ([("cat", OBJECT, 0.6), ("cat", PART, 0.5)], "nested"),
        ([("cat", OBJECT, 0.3), ("dog", OBJECT, 0.3)], "the same box"),
        ([("dog", OBJECT, 0.6)], "not detected"),
    ],
)
def test_verdict_reason_names_each_failure_mode(boxes, reason):
    cat = compute_verdicts(measure_boxes(*boxes))["classes"]["cat"]
    assert cat["verdict"] != "good"
    assert reason in cat["verdict_reason"]


def test_failed_verdict_has_a_reason_and_advice():
    evidence = measure_boxes(("cat", WHOLE_IMAGE, 0.05), ("dog", WHOLE_IMAGE, 0.05), features=None)
    result = compute_verdicts(evidence)
    assert result["verdict"] == "failed"
    assert "Different classes get the same box" in result["verdict_reason"]
    assert "Correct the boxes" in result["verdict_advice"]


def test_verdict_detects_a_box_around_two_detections_below_the_threshold():
    result = assess_cats(("cat", OBJECT, 0.8), ("cat", LEFT_HALF, 0.3), ("cat", RIGHT_HALF, 0.3))
    assert result["verdict"] == result["classes"]["cat"]["verdict"] == "doubtful"
    assert "merged instances: in 100%" in result["classes"]["cat"]["verdict_reason"]
    assert "1 of 1 classes: cat" in result["verdict_reason"]
    assert "one box for each instance" in result["verdict_advice"]


@pytest.mark.parametrize(
    "inner_boxes",
    [
        [("cat", LEFT_HALF, 0.3)],
        [("cat", LEFT_HALF, 0.3), ("cat", (50, 40, 110, 160), 0.3)],
        [("cat", LEFT_HALF, 0.002), ("cat", RIGHT_HALF, 0.002)],
        [("dog", LEFT_HALF, 0.3), ("dog", RIGHT_HALF, 0.3)],
        [("cat", (0, 0, 39, 200), 0.3), ("cat", (161, 0, 200, 200), 0.3)],
    ],
    ids=["single", "overlapping", "low-scoring", "other class", "outside"],
)
def test_verdict_reports_no_merging_without_two_separate_confident_inner_detections(inner_boxes):
    assert assess_cats(("cat", OBJECT, 0.8), *inner_boxes)["verdict"] == "good"


def test_verdict_compares_the_box_count_with_the_tag_count():
    assert assess_cats(("cat", OBJECT, 0.8), count=1)["verdict"] == "good"
    result = assess_cats(("cat", OBJECT, 0.8), count=4)
    assert result["verdict"] == "doubtful"
    assert "at most 25% of the instances" in result["classes"]["cat"]["verdict_reason"]


def test_verdict_without_score_measures_ignores_low_scores_and_nesting():
    evidence = measure_boxes(("cat", OBJECT, 0.001), ("cat", PART, 0.001), classes=["cat"], threshold=0)
    assert compute_verdicts(evidence)["verdict"] == "failed"
    assert compute_verdicts({"cat": drop_score_measures(evidence["cat"])})["verdict"] == "good"


def test_verdict_with_box_annotations_ignores_contrast():
    evidence = measure_boxes(("rust", PART, 0.5), classes=["rust"])
    assert compute_verdicts(evidence)["verdict"] == "doubtful"
    assert compute_verdicts(evidence, BOX_SUPERVISED_RULE)["verdict"] == "good"


def test_verdict_without_scores_or_contrast_is_doubtful_and_has_no_estimate():
    result = compute_verdicts({"cat": {"sharing": 0}})
    assert (result["verdict"], result["estimated_corloc"]) == ("doubtful", None)
    assert "Estimated" not in result["verdict_reason"]


@pytest.mark.parametrize(("count", "expected"), [(-1, True), (1, False)])
def test_verdict_scope_warns_of_undetected_merging_only_without_counts(count, expected):
    scope = assess_cats(("cat", OBJECT, 0.8), count=count)["verdict_scope"]
    assert ("may go undetected" in scope) == expected
