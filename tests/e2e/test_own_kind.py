"""Kinds from outside the package, including the example of docs/architecture.md."""

import re
import sys

import pytest
import yaml

from tests.harness import ROOT
from wsod import Detector
from wsod.artifacts import code_digests
from wsod.errors import WsodError
from wsod.stages.registry import get_node_class

PAGE = (ROOT / "docs/architecture.md").read_text("utf-8").partition("## A kind of your own")[2]
PROPOSER, PRESET = re.findall(r"```\w+\n(.*?)```", PAGE, re.DOTALL)
HEAD = """
import numpy as np
import torch
from wsod.artifacts.checkpoints import Checkpoint, read_checkpoint
from wsod.stages.base import Head, HeadNode

class PriorHead(Head):
    def __init__(self, classes, frequencies):
        self.classes = classes
        self.frequencies = frequencies

    def predict(self, views, proposals, size):
        return proposals.xyxy, np.tile(self.frequencies, (len(proposals), 1))

class Prior(HeadNode):
    def fit(self, data):
        frequencies = torch.tensor(data.tags.mean(axis=0)).float()
        return Checkpoint({"frequencies": frequencies}, {"classes": data.classes})

    def load(self, directory, device):
        stored = read_checkpoint(directory)
        return PriorHead(stored.facts["classes"], stored.tensors["frequencies"].numpy())
"""


@pytest.fixture
def kind_directory(tmp_path, monkeypatch):
    directory = tmp_path / "mykinds"
    directory.mkdir()
    (directory / "blobs.py").write_text(PROPOSER)
    (directory / "prior.py").write_text(HEAD)
    monkeypatch.syspath_prepend(tmp_path)
    yield directory
    for cached in (get_node_class, code_digests.find_import_root, code_digests._find_source_file):
        cached.cache_clear()
    for name in [name for name in sys.modules if name.startswith("mykinds")]:
        del sys.modules[name]


@pytest.fixture
def blob_project(wsrpn_project, kind_directory):
    nodes = wsrpn_project.settings["nodes"] | yaml.safe_load(PRESET)["nodes"]
    return wsrpn_project.with_settings(**wsrpn_project.settings | {"nodes": nodes})


def test_documented_proposer_runs_in_training_and_prediction(blob_project):
    run = blob_project.run_in_process()
    detections = Detector.load(run.directory / "model")(run.image("test0000"), 0)
    proposals = run.table("p1", "test0000")
    assert len(detections)
    assert set(detections.x1) <= set(proposals.x1)
    assert (proposals.score == 1).all()


def test_external_kinds_code_is_in_its_key(blob_project, kind_directory):
    blob_project.run_in_process()
    (kind_directory / "blobs.py").write_text(PROPOSER.replace("-area(", "area("))
    pending = blob_project.count_pending_artifacts().keys()
    assert {"p1", "detector"} <= pending
    assert "edges" not in pending


def test_external_head_needs_one_module(wsrpn_project, kind_directory):
    run = wsrpn_project.with_overrides(nodes={"detector": {"kind": "mykinds.prior"}}).run_in_process()
    tags = run.table("tags").query("image_id.str.startswith('train')")
    frequencies = tags.label.value_counts() / run.metrics["images"]["train"]
    assert run.table("detections").groupby("label").score.max().to_dict() == pytest.approx(
        frequencies.to_dict()
    )


def test_module_without_a_node_class_is_refused(project):
    with pytest.raises(WsodError, match="'json.decoder' must define one subclass of Node"):
        project.with_overrides(nodes={"p1": {"kind": "json.decoder"}}).count_pending_artifacts()
