"""WSRPN's Algorithm 2 at a reduced size, on the real VGG16 (a download of 530 MB)."""

import shutil

import pytest
import torch
from safetensors.torch import load_file

from tests.harness import Project
from wsod import Detector
from wsod.data.dataset.demo import write_demo
from wsod.graph.presets import load_config

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def wsrpn_run(tmp_path_factory):
    every = {
        "features": {"scales": [64, 80]},
        "edge_boxes": {"count": 60},
        "rescore": {"count": 20},
        "region_head": {"width": 256, "train": {"steps": 2}},
    }
    project = Project(tmp_path_factory.mktemp("wsrpn"), {"preset": "wsrpn", "shards": 1, "every": every})
    write_demo(project.data, seed=1, train_images=4, test_images=1)
    yield project.run_in_process()
    shutil.rmtree(project.directory)


def read_convolutions(wsrpn_run, name, prefix=""):
    tensors = load_file(wsrpn_run.directory / name / "weights.safetensors")
    return {
        key.removeprefix(prefix): tensor
        for key, tensor in tensors.items()
        if key.startswith(f"{prefix}blocks.")
    }


@pytest.mark.parametrize("head", ["round1/refiner", "round1/detector"])
def test_round_1_fine_tunes_blocks_3_to_5(wsrpn_run, head):
    pretrained = read_convolutions(wsrpn_run, "round1/backbone")
    tuned = read_convolutions(wsrpn_run, head, "trunk.")
    changed = {key.split(".")[1] for key in pretrained if not torch.equal(pretrained[key], tuned[key])}
    assert changed == {"2", "3", "4"}


def test_round_2_shares_the_first_detectors_convolutions_unchanged(wsrpn_run):
    tuned = read_convolutions(wsrpn_run, "round1/detector", "trunk.")
    shared = read_convolutions(wsrpn_run, "model/backbone")
    assert len(tuned) == 26 and all(torch.equal(tuned[key], shared[key]) for key in tuned)
    for head in ("model/refiner", "model/detector"):
        assert not read_convolutions(wsrpn_run, head, "trunk.")
    nodes = wsrpn_run.config["nodes"]
    assert {nodes[name]["inputs"]["features"] for name in ("edges", "refiner", "p2", "detector")} == {
        "features"
    }
    assert nodes["features"]["inputs"] == {"backbone": "backbone"}


def test_round_2_recomputes_the_edge_maps(wsrpn_run):
    assert (
        wsrpn_run.edges("test0000").strength != wsrpn_run.stored("round1/edges", "test0000").strength
    ).any()


@pytest.mark.parametrize("group", ["", "round1/"])
def test_model_of_each_round_reproduces_its_detections(wsrpn_run, group):
    detections = Detector.load(wsrpn_run.directory / f"{group}model")(
        wsrpn_run.image("test0000"), threshold=0
    )
    expected = wsrpn_run.table(f"{group}detections", "test0000")
    assert len(detections)
    assert detections.score.to_numpy() == pytest.approx(expected.score.to_numpy(), rel=1e-2)


def test_wsrpn_has_the_papers_hyperparameters():
    _, nodes = load_config({"preset": "wsrpn"})
    for group in ("", "round1/"):
        features, p1, refiner, p2, detector, detections = (
            nodes[group + name] for name in ("features", "p1", "refiner", "p2", "detector", "detections")
        )
        assert features.scales == (480, 576, 688, 864, 1024)
        assert features.flip
        assert (p1.count, p2.count, p1.nms, p2.nms, detections.nms) == (10_000, 2000, 0.9, 0.75, 0.3)
        assert (refiner.pool, refiner.width, detector.pool, detector.width) == (3, 256, 7, 4096)
        for train in (refiner.train, detector.train):
            assert (train.optimizer, train.batch, train.steps, train.drop_at) == ("sgd", 2, 50_000, 0.8)
            assert (train.learning_rate, train.momentum, train.weight_decay) == (0.001, 0.9, 0.0005)
