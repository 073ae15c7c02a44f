import pandas as pd

from wsod.geometry import CORNERS
from wsod.metrics.average_precision import match_detections, match_tags
from wsod.report.errors import analyze_box_errors, analyze_tag_errors

CAT = (0, 0, 10, 10)
DOG = (20, 0, 30, 10)
DIFFICULT_DOG = (40, 0, 50, 10)
TRUTH = pd.DataFrame(
    [("a", "cat", *CAT, False), ("a", "dog", *DOG, False), ("a", "dog", *DIFFICULT_DOG, True)],
    columns=["image_id", "label", *CORNERS, "difficult"],
)


def build_detections(*rows):
    ranked = [(image, label, *box, 1 - rank / 10) for rank, (image, label, box) in enumerate(rows)]
    return pd.DataFrame(ranked, columns=["image_id", "label", *CORNERS, "score"])


def analyze_cat_boxes(*boxes):
    detections = build_detections(*(("a", "cat", box) for box in boxes))
    return analyze_box_errors(match_detections(detections, TRUTH), TRUTH)


def test_analyze_box_errors_assigns_each_false_positive_its_type():
    errors = analyze_cat_boxes(CAT, CAT, DOG, (0, 0, 10, 3), (70, 70, 80, 80))
    expected = ["duplicate", "classification error", "localization error", "background"]
    assert list(errors.false_positives.error_type) == expected


def test_analyze_box_errors_excludes_difficult_objects_from_false_negatives():
    assert analyze_cat_boxes(CAT).false_negatives[CORNERS].values.tolist() == [list(DOG)]


def test_count_confusions_counts_each_class_pair():
    assert analyze_cat_boxes(CAT, DOG, DOG).count_confusions(5) == [("dog", "cat", 2)]


def test_analyze_box_errors_without_detections_lists_every_object_as_false_negative():
    assert list(analyze_cat_boxes().false_negatives.label) == ["cat", "dog"]


def test_analyze_tag_errors_pairs_a_false_positive_with_a_false_negative_in_its_image():
    tags = pd.DataFrame({"image_id": ["a", "b"], "label": ["dog", "dog"]})
    detections = build_detections(("a", "cat", CAT), ("b", "cat", CAT), ("b", "dog", DOG))
    errors = analyze_tag_errors(match_tags(detections, tags), tags)
    assert list(errors.false_negatives.image_id) == ["a"]
    assert errors.count_confusions(5) == [("dog", "cat", 1)]
