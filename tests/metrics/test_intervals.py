"""The bootstrap against literal resampling, and its intervals against known answers."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

from wsod.metrics.average_precision import compute_class_aps
from wsod.metrics.bootstrap import draw_image_weights
from wsod.metrics.scores import bootstrap_boxes, summarize_change, summarize_scores

OBJECT = (0, 0, 10, 10)
BACKGROUND = (50, 50, 60, 60)
BOX_COLUMNS = ["image_id", "label", "x1", "y1", "x2", "y2"]


def build_tables(detection_rows, truth_rows):
    detections = pd.DataFrame(detection_rows, columns=[*BOX_COLUMNS, "score"])
    return detections, pd.DataFrame(truth_rows, columns=BOX_COLUMNS).assign(difficult=False)


def simulate_images(generator, image_count, class_count, hit_rate=0.6):
    """One object an image, a detection that may miss it, and three detections of background."""
    detection_rows = []
    truth_rows = []
    for image_id in range(image_count):
        label, *other_labels = generator.integers(class_count, size=4).astype(str)
        truth_rows.append((image_id, label, *OBJECT))
        box = OBJECT if generator.random() < hit_rate else BACKGROUND
        detection_rows.append((image_id, label, *box, generator.normal(0.6, 0.15)))
        detection_rows += [
            (image_id, name, *BACKGROUND, generator.normal(0.3, 0.15)) for name in other_labels
        ]
    return build_tables(detection_rows, truth_rows)


def bootstrap_hits(hits):
    """One class, with one object and one detection in each image."""
    rows = [(index, "cat", *(OBJECT if hit else BACKGROUND), 0.9) for index, hit in enumerate(hits)]
    tables = build_tables(rows, [(index, "cat", *OBJECT) for index in range(len(hits))])
    return bootstrap_boxes(*tables, range(len(hits)), {"cat": 0.5}, "area")


@pytest.mark.parametrize("ap_form", ["area", "11-point"])
def test_bootstrap_replicates_equal_the_ap_of_resampled_images(ap_form):
    detections, truth = simulate_images(np.random.default_rng(0), 12, 3)
    bootstrap = bootstrap_boxes(detections, truth, range(12), {}, ap_form)
    for replicate, weights in enumerate(draw_image_weights(12).T[:6]):
        drawn = pd.DataFrame({"image_id": np.repeat(range(12), weights.astype(int)), "copy": range(12)})
        resampled = (
            table.merge(drawn).assign(image_id=lambda rows: rows["copy"]) for table in (detections, truth)
        )
        expected = {label: forms[ap_form] for label, forms in compute_class_aps(*resampled).items()}
        actual = {label: 100 * values.ap[replicate] for label, values in bootstrap.classes.items()}
        assert {label: ap for label, ap in actual.items() if not np.isnan(ap)} == pytest.approx(expected)


@pytest.mark.parametrize("hit_count", [0, 70, 97, 100])
def test_recall_interval_is_near_wilsons_for_independent_objects(hit_count):
    recall = summarize_scores(bootstrap_hits(np.arange(100) < hit_count))["recall"]
    expected = binomtest(hit_count, 100).proportion_ci(method="wilson")
    assert recall["value"] == hit_count
    assert [recall["low"], recall["high"]] == pytest.approx(
        [100 * expected.low, 100 * expected.high], abs=0.7
    )


def test_recall_interval_counts_images_when_their_objects_agree():
    boxes = [(20 * index, 0, 20 * index + 10, 10) for index in range(10)]
    truth_rows = [(image_id, "cat", *box) for image_id in range(20) for box in boxes]
    tables = build_tables([(*row, 0.9) for row in truth_rows[:100]], truth_rows)
    scores = summarize_scores(bootstrap_boxes(*tables, range(20), {}, "area"))
    expected = summarize_scores(bootstrap_hits(np.arange(20) < 10))["recall"]
    assert (scores["objects"], scores["recall"]) == (200, expected)


def test_precision_and_recall_use_each_class_threshold():
    rows = [(0, "cat", *OBJECT, 0.4), (1, "dog", *OBJECT, 0.4), (1, "fox", *OBJECT, 0.9)]
    tables = build_tables(rows, [(0, "cat", *OBJECT), (1, "dog", *OBJECT)])
    scores = summarize_scores(bootstrap_boxes(*tables, [0, 1], {"cat": 0.3, "dog": 0.5, "fox": 0.5}, "area"))
    assert [scores[name]["value"] for name in ("map", "precision", "recall")] == [100, 50, 50]
    assert (scores["classes"]["dog"]["precision"], scores["classes"]["fox"]["ap"]) == (None, None)


def test_scores_of_images_without_objects_are_undefined():
    scores = summarize_scores(bootstrap_boxes(*build_tables([], []), [0, 1], {}, "area"))
    assert [scores[name] for name in ("objects", "map", "precision", "recall")] == [0, None, None, None]


def test_interval_of_one_image_excludes_nothing():
    assert summarize_scores(bootstrap_hits([True]))["map"] == {"value": 100, "low": 0, "high": 100}


def test_map_interval_covers_the_true_value_with_few_objects_per_class():
    generator = np.random.default_rng(0)
    detections, truth = simulate_images(generator, 1500, 12)
    true_map = np.mean([forms["area"] for forms in compute_class_aps(detections, truth).values()])
    samples = generator.permutation(1500).reshape(50, 30)
    estimates = [
        summarize_scores(bootstrap_boxes(detections, truth, ids, {}, "area"))["map"] for ids in samples
    ]
    assert sum(estimate["low"] <= true_map <= estimate["high"] for estimate in estimates) >= 45
    assert np.mean([estimate["high"] - estimate["low"] for estimate in estimates]) < 50


def test_paired_interval_detects_a_gain_within_overlapping_intervals():
    recall = summarize_change(bootstrap_hits(np.arange(40) < 18), bootstrap_hits(np.arange(40) < 26))[
        "recall"
    ]
    assert recall["before"]["high"] > recall["after"]["low"]
    assert 0 < recall["difference"]["low"] < recall["difference"]["value"] == 20


def test_paired_interval_of_equal_models_has_a_width():
    difference = summarize_change(bootstrap_hits([True] * 10), bootstrap_hits([True] * 10))["map"][
        "difference"
    ]
    assert difference["low"] < difference["value"] == 0 < difference["high"]
