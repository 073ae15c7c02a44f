"""Each expected value is derived in the comment beside it."""

import numpy as np
import pandas as pd
import pytest

from wsod.metrics.average_precision import compute_class_aps
from wsod.metrics.corloc import compute_central_box_corloc, compute_class_corlocs
from wsod.metrics.counting import compute_counter_metrics
from wsod.metrics.recall import compute_best_overlaps, compute_proposal_recall
from wsod.metrics.summary import compute_metrics
from wsod.values import Boxes, CriticalPoints

A = (0, 0, 10, 10)
B = (20, 0, 30, 10)
C = (40, 0, 50, 10)
BACKGROUND = (70, 70, 80, 80)


def build_table(last_column, rows):
    columns = ["image_id", "label", "x1", "y1", "x2", "y2", last_column]
    return pd.DataFrame([(image, label, *box, value) for image, label, box, value in rows], columns=columns)


def build_truth(*boxes, difficult=()):
    return build_table("difficult", [("i", "cat", box, box in difficult) for box in boxes])


def rank_detections(*boxes):
    return build_table("score", [("i", "cat", box, 1 - rank / 10) for rank, box in enumerate(boxes)])


@pytest.mark.parametrize(
    ("detections", "objects", "eleven_point", "area"),
    [
        (rank_detections(A, B), build_truth(A, B), 1, 1),
        # Precision 1 up to recall 1/3 (levels 0 to 0.3), 2/3 up to 2/3 (0.4 to 0.6), then nothing.
        (rank_detections(A, BACKGROUND, B), build_truth(A, B, C), (4 + 3 * 2 / 3) / 11, (1 + 2 / 3) / 3),
        # Interpolation raises the first true positive's precision, 1/2, to the second's, 2/3.
        (rank_detections(BACKGROUND, A, B), build_truth(A, B), 2 / 3, 2 / 3),
        # A duplicate is a false positive: precision 1 up to recall 0.5 (six levels), then 2/3.
        (rank_detections(A, A, B), build_truth(A, B), (6 + 5 * 2 / 3) / 11, (1 + 2 / 3) / 2),
        # Matches of a difficult object are ignored, including duplicates.
        (rank_detections(B, B, A), build_truth(A, B, difficult=[B]), 1, 1),
        # IoU must reach 0.5: 49/100 does not, and 50/100 does.
        (rank_detections((0, 0, 10, 4.9)), build_truth(A), 0, 0),
        (rank_detections((0, 0, 10, 5)), build_truth(A), 1, 1),
        # The second box overlaps the matched object most, so it is a duplicate despite an unmatched one.
        (rank_detections(A, (0, 0, 10, 10.5)), build_truth(A, (0, 0, 10, 13)), 6 / 11, 1 / 2),
        (rank_detections(), build_truth(A), 0, 0),
    ],
)
def test_class_aps_match_the_voc_protocol(detections, objects, eleven_point, area):
    expected = {"11-point": 100 * eleven_point, "area": 100 * area}
    assert compute_class_aps(detections, objects)["cat"] == pytest.approx(expected)


def test_class_aps_match_only_within_an_image_and_class():
    detections = build_table("score", [("j", "cat", A, 0.9), ("i", "dog", A, 0.8), ("i", "cat", A, 0.7)])
    assert compute_class_aps(detections, build_truth(A)) == {"cat": {"11-point": 50, "area": 50}}


def test_corloc_counts_images_and_includes_difficult_objects():
    objects = build_table(
        "difficult",
        [
            (image_id, "cat", box, image_id == "2")
            for image_id, box in zip("11234", [A, B, A, A, A], strict=True)
        ],
    )
    # The top box matches image 1's second object and image 2's difficult one, but not in 3. Image 4 has none.
    top_boxes = build_table(
        "score", [("1", "cat", B, 1), ("2", "cat", A, 1), ("3", "cat", A, 0.1), ("3", "cat", C, 0.2)]
    )
    assert compute_class_corlocs(top_boxes, objects) == {"cat": 50}


def test_central_box_corloc_uses_the_best_box_size():
    images = pd.DataFrame({"image_id": ["1", "2"], "width": [100, 200], "height": [100, 100]})
    objects = build_table("difficult", [("1", "cat", (40, 40, 60, 60), False), ("2", "cat", A, False)])
    assert compute_central_box_corloc(images, objects) == 50


def test_tag_ap_needs_a_test_image_without_the_class():
    images = pd.DataFrame({"image_id": ["i", "j", "k"], "split": ["test", "test", "untagged"]})
    tags = pd.DataFrame({"image_id": ["i", "j", "j"], "label": ["cat", "cat", "dog"]})
    detections = build_table("score", [("i", "cat", A, 0.9), ("i", "dog", A, 0.8), ("j", "dog", A, 0.7)])
    metrics = compute_metrics(images, tags, build_truth(A)[:0], [detections], detections[:0], {}, "area")
    # The dog's image comes second of two.
    assert (metrics["classes"]["cat"]["tag_ap"], metrics["tag_map"]) == (None, 50)


def test_proposal_recall_depends_on_the_count_and_the_iou_threshold():
    proposals = np.array([(0, 0, 10, 6), BACKGROUND, B], float)  # IoU 0.6 with A, and 1 with B
    objects = build_truth(A, B, C, difficult=[C])
    proposals_by_image = dict.fromkeys(["no such image", *objects["image_id"]], Boxes.unscored(proposals))
    recall = compute_proposal_recall(compute_best_overlaps(proposals_by_image.items(), objects), objects)
    assert [recall[count][iou] for count in ("1", "10") for iou in ("0.6", "0.65")] == [50, 0, 100, 50]


def test_counter_metrics_include_the_baselines():
    images = pd.DataFrame({"image_id": ["a", "b"], "split": ["train", "test"], "width": 120, "height": 120})
    tags = pd.DataFrame({"image_id": ["a", "b", "b"], "label": ["cat", "cat", "dog"], "count": [1, 1, 3]})
    boxes = pd.DataFrame([{"image_id": "b", "x1": 0, "y1": 0, "x2": 30, "y2": 120}])
    points = CriticalPoints(np.array([[12, 50], [90, 90]]), np.array([0.9, 0.1]), np.zeros(2), 3.2)
    assert compute_counter_metrics({"b": points}, images, tags, boxes) == {
        "nine_points_on_object": 33.33,
        "objects_centred": 100,
        "objects_centred_by_nine_points": 0,
        "count_error": 1,
        "count_error_of_a_constant": 3,
        "strongest_on_object": 100,
        "points_on_object": 50,
        "centre_on_object": 0,
        "any_cell_on_object": 25,
    }
