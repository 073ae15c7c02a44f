import os

import pytest
import timm
import torch
from safetensors.torch import save_file

from tests.harness import Project
from tests.tiny_segmenter import write_tiny_segmenter
from wsod.data.dataset.demo import write_demo

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
torch.set_num_threads(1)  # each core runs a pytest worker

SHORT_SCHEDULE = {"steps": 40, "warmup_steps": 0, "learning_rate": 0.01}


def write_random_weights(model_name, tmp_path_factory):
    torch.manual_seed(0)
    path = tmp_path_factory.mktemp("weights") / "tiny.safetensors"
    save_file(timm.create_model(model_name).state_dict(), path)
    return path


def train_project(directory, settings):
    project = Project(directory, settings)
    write_demo(project.data, seed=0, train_images=10, test_images=6)
    project.run_in_process()
    return project


@pytest.fixture(scope="session")
def tiny_weights(tmp_path_factory):
    """A small CNN with random weights, so that most tests need no download."""
    return write_random_weights("test_resnet", tmp_path_factory)


@pytest.fixture(scope="session")
def tiny_segmenter(tmp_path_factory):
    """The directory of a small SAM 2 with random weights."""
    return write_tiny_segmenter(tmp_path_factory.mktemp("weights") / "sam")


def build_tiny_nodes(weights, segmenter):
    """The node settings of the default preset on a tiny ViT."""
    return {
        "backbone": {"name": "test_vit", "weights": str(weights)},
        "features": {"scales": [160], "earlier": [0.5]},
        "zoom": {"scales": [224], "earlier": [0.5]},
        "p0": {"size": 192},
        "edges": {"size": 192},
        "p1": {"count": 200},
        "p2": {"count": 60},
        "survey": {"cue": "peaks", "zooms": False},
        "discovery": {"channels": 8},
        "class_maps": {"width": 8, "probe": {"steps": 10}, "train": SHORT_SCHEDULE},
        "segmenter": {"size": 256, "weights": str(segmenter)},
        "instances": {"point_count": 2, "box_count": 1, "max_rounds": 2},
        "student": {
            "long_side": 160,
            "patch_count": 1500,
            "earlier": [0.5],
            "width": 8,
            "train": SHORT_SCHEDULE,
        },
    }


@pytest.fixture(scope="session")
def finished_project(tmp_path_factory, tiny_segmenter):
    """A finished run of the default preset on a tiny ViT. Tests that change it use `project`."""
    weights = write_random_weights("test_vit", tmp_path_factory)
    nodes = build_tiny_nodes(weights, tiny_segmenter)
    voter = {"width": 8, "min_scenes": 2, "scenes": 0.1, "rounds": 1, "train": SHORT_SCHEDULE}
    return train_project(tmp_path_factory.mktemp("fast"), {"nodes": nodes, "every": {"voter": voter}})


@pytest.fixture
def project(finished_project, tmp_path):
    """A copy of `finished_project` under a path with spaces and braces."""
    return finished_project.copy_to(tmp_path / "a project {moved}")


@pytest.fixture(scope="session")
def wsrpn_finished(tmp_path_factory, tiny_weights):
    """A finished run of `wsrpn-cpu` on a tiny CNN. Tests that change it use `wsrpn_project`."""
    nodes = {
        "backbone": {"name": "test_resnet", "weights": str(tiny_weights)},
        "features": {"scales": [128, 160], "flip": True},
        "p0": {"size": 192},
        "edges": {"size": 192, "blocks": [1, 2]},
        "p1": {"count": 200},
        "p2": {"count": 60},
    }
    head = {"width": 16, "sample": 50, "train": {"steps": 6}}
    settings = {"preset": "wsrpn-cpu", "nodes": nodes, "every": {"region_head": head}}
    return train_project(tmp_path_factory.mktemp("wsrpn"), settings)


@pytest.fixture
def wsrpn_project(wsrpn_finished, tmp_path):
    """A copy of `wsrpn_finished` under a path with spaces and braces."""
    return wsrpn_finished.copy_to(tmp_path / "a project {moved}")


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """Learnable scenes, for the presets on the real DINOv2 at a small size. Its runs share one cache."""
    nodes = {
        "features": {"scales": [252]},
        "edges": {"size": 256},
        "p0": {"size": 256},
        "class_maps": {"probe": {"min_steps": 150}, "train": {"min_steps": 100}},
    }
    project = Project(tmp_path_factory.mktemp("demo"), {"nodes": nodes})
    write_demo(project.data, seed=5, train_images=60, test_images=20)
    return project
