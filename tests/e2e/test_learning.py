"""Each head, and the counter, learns the demo scenes from the real DINOv2's features."""

import pytest

pytestmark = pytest.mark.slow
FEATURES_INPUT = {"features": "features"}
HEAD = {
    "kind": "region_head",
    "inputs": {**FEATURES_INPUT, "proposals": "p1"},
    "pool": 1,
    "context": 0.25,
    "width": 0,
    "sample": 200,
    "ignore_iou": 0,
    "refinement_rate": 0.2,
    "train": {"learning_rate": 0.02, "batch": 4, "steps": 200},
}
TEACHER = {
    "refiner": HEAD,
    "teacher": {"kind": "detect", "inputs": {**FEATURES_INPUT, "head": "refiner", "proposals": "p1"}},
}


def train_detector(demo, detector, **other_nodes):
    nodes = {"refiner": None, "p2": None, "p1": {"count": 300}, "detections": {"inputs": {"proposals": "p1"}}}
    return demo.with_overrides(
        name="learning", preset="fast-voter", nodes=nodes | {"detector": detector} | other_nodes
    ).run_in_process()


@pytest.mark.parametrize(
    ("method", "inputs"),
    [
        ("wsddn", {}),
        ("oicr", {}),
        ("mist", {}),
        ("c-midn", {"class_maps": "class_maps"}),
        ("fast-rcnn", {"pseudo_labels": "teacher"}),
    ],
)
def test_region_head_learns_the_demo(demo, method, inputs):
    detector = HEAD | {"method": method, "inputs": HEAD["inputs"] | inputs}
    metrics = train_detector(demo, detector, **TEACHER if "pseudo_labels" in inputs else {}).metrics
    assert metrics["map"] > 40 and metrics["corloc"] > 40, metrics["corloc"]


def test_counter_learns_the_demo(demo):
    counting = {
        "counter": {
            "kind": "counter",
            "inputs": FEATURES_INPUT,
            "width": 32,
            "scans": 2,
            "train": {"steps": 200},
        },
        "points": {"kind": "points", "inputs": {**FEATURES_INPUT, "counter": "counter"}},
    }
    metrics = train_detector(demo, HEAD, **counting).metrics["counting"]["points"]
    assert metrics["count_error"] < 0.7 * metrics["count_error_of_a_constant"], metrics
    assert metrics["strongest_on_object"] > 2 * metrics["any_cell_on_object"], metrics
