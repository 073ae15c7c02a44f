"""Each proposer and each region head trains and predicts, through the interface that they all share."""

from itertools import cycle

import pytest

from tests.harness import assert_predicts_as_pipeline
from wsod.errors import WsodError
from wsod.report.points import draw_points

FEATURES_INPUT = {"features": "features"}
COUNTER_NODES = {
    "counter": {"kind": "counter", "inputs": FEATURES_INPUT, "grid": 4, "width": 8, "train": {"steps": 3}},
    "points": {"kind": "points", "inputs": {**FEATURES_INPUT, "counter": "counter"}},
    "grown": {"kind": "point_boxes", "inputs": {"points": "points"}},
}
SEARCH_NODES = {"search": {"kind": "selective_search", "size": 64}}
PROPOSER_NODES = {
    "p1": {},
    "p2": {},
    "search": SEARCH_NODES,
    "edge_boxes": {
        "gradient": {"kind": "edges", "source": "gradient", "size": 192},
        "edge_boxes": {"kind": "edge_boxes", "inputs": {"windows": "p0", "edges": "gradient"}, "count": 100},
    },
    "grown": COUNTER_NODES,
    "union": {**SEARCH_NODES, "union": {"kind": "union", "inputs": {"first": "p2", "second": "search"}}},
}
CLASS_MAPS = {"kind": "class_maps", "inputs": FEATURES_INPUT, "probe": {"steps": 3}, "train": {"steps": 3}}
TEACHER = {"kind": "detect", "inputs": {**FEATURES_INPUT, "head": "refiner", "proposals": "p1"}}
METHOD_INPUTS = {
    "wsddn": {},
    "oicr": {},
    "mist": {},
    "c-midn": {"class_maps": CLASS_MAPS},
    "fast-rcnn": {"pseudo_labels": TEACHER},
}


@pytest.fixture(scope="module")
def shared_project(wsrpn_finished, tmp_path_factory):
    return wsrpn_finished.copy_to(tmp_path_factory.mktemp("methods") / "project")


@pytest.mark.parametrize(("proposer", "method"), list(zip(PROPOSER_NODES, cycle(METHOD_INPUTS))))
def test_proposer_and_head_train_and_predict(shared_project, proposer, method):
    input_nodes = {f"input_{role}": node for role, node in METHOD_INPUTS[method].items()}
    inputs = {"proposals": proposer, **{role: f"input_{role}" for role in METHOD_INPUTS[method]}}
    head_nodes = {
        "detector": {"method": method, "inputs": inputs},
        "detections": {"inputs": {"proposals": proposer}},
    }
    run = shared_project.with_overrides(
        nodes=PROPOSER_NODES[proposer] | input_nodes | head_nodes
    ).run_in_process()
    assert run.config["nodes"]["detector"]["method"] == method
    assert len(run.losses("detector")) == 6
    assert proposer in run.metrics["recall"]
    assert_predicts_as_pipeline(run, "test0001")


def test_joint_training_updates_the_counter(shared_project):
    joint_nodes = {
        "detector": {"inputs": {"proposals": "grown", "counter": "counter"}},
        "joint_points": {"kind": "points", "inputs": {**FEATURES_INPUT, "head": "detector"}},
        "joint_boxes": {"kind": "point_boxes", "inputs": {"points": "joint_points"}},
        "detections": {"inputs": {"proposals": "joint_boxes"}},
    }
    run = shared_project.with_overrides(nodes=COUNTER_NODES | joint_nodes).run_in_process()
    assert {"count", "image"} <= set(run.losses("detector"))
    assert run.metrics["supervision"] == "tags and counts"
    assert list(run.table("points")) == ["image_id", "x", "y", "score", "scan", "count"]
    assert run.table("points")["score"].max() != run.table("joint_points")["score"].max()
    assert_predicts_as_pipeline(run, "test0001")


def test_pcl_head_trains_and_predicts(shared_project):
    inputs = {**FEATURES_INPUT, "proposals": "p2"}
    head = {"kind": "pcl", "inputs": inputs, "pool": 1, "context": 0.25, "width": 0, "train": {"steps": 6}}
    assert_predicts_as_pipeline(
        shared_project.with_overrides(nodes={"detector": head}).run_in_process(), "test0001"
    )


def test_iou_head_retrains_on_the_proposals_of_a_local_counter(shared_project):
    inputs = {**FEATURES_INPUT, "proposals": "grown", "pseudo_labels": "teacher"}
    nodes = COUNTER_NODES | {
        "counter": COUNTER_NODES["counter"] | {"emission": "local"},
        "teacher": TEACHER,
        "detector": {"kind": "iou_head", "inputs": inputs, "regress": True, "train": {"steps": 6}},
        "detections": {"inputs": {"proposals": "grown"}},
    }
    run = shared_project.with_overrides(nodes=nodes).run_in_process()
    assert {"classes", "iou", "boxes"} <= set(run.losses("detector"))
    assert_predicts_as_pipeline(run, "test0001")


def test_counter_points_are_drawn_and_compared_with_a_fixed_grid(shared_project):
    counter = COUNTER_NODES["counter"] | {"centres": True}
    nodes = COUNTER_NODES | {"counter": counter, "grid": {"kind": "point_boxes"}}
    run = shared_project.with_overrides(nodes=nodes).run_in_process()
    assert run.metrics["recall"]["grid"] != run.metrics["recall"]["grown"]
    drawing = draw_points(run, "test0001")
    x, y = run.stored("points", "test0001").xy[-1] * drawing.size / run.picture("test0001").size
    assert drawing.getpixel((int(x), int(y))) == (255, 0, 0)


def test_counter_is_refused_without_counts(shared_project, tmp_path):
    (tmp_path / "tags.csv").write_text("image,tags\ntrainval0000,ball\ntrainval0001,\n")
    settings = {
        "data": str(tmp_path / "tags.csv"),
        "reader": {"images": str(shared_project.data)},
        "holdout": 0,
    }
    with pytest.raises(WsodError, match="nodes.counter learns from counts, and no training image has them"):
        shared_project.with_overrides(**settings, nodes=COUNTER_NODES).run_in_process()


@pytest.mark.slow
def test_fine_tuning_runs_in_two_processes(wsrpn_project):
    nodes = {"features": {"cache": False}, "detector": {"finetune": True, "processes": 2}}
    project = wsrpn_project.with_overrides(nodes=nodes)
    project.run_snakemake("--until", "detector")
    assert "6 steps in" in (project.run_dir / "logs" / "detector.log").read_text()
    assert len(project.run_in_process().table("detections"))
