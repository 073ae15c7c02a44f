"""Revision pinning of pretrained weights, with a temporary Hugging Face cache and no network."""

import huggingface_hub
import pytest

from wsod.graph.presets import load_config
from wsod.stages.features.backbone.download import HUB_FILE, PINNED_REVISIONS, fetch_weights

NEWER_REVISION = "f" * 40


@pytest.fixture
def add_snapshot(tmp_path, monkeypatch):
    def write_snapshot(model_name, revision):
        """Cache `revision` of `model_name`, and point the main branch at it."""
        repository_directory = tmp_path / f"models--timm--{model_name}"
        weights_path = repository_directory / "snapshots" / revision / HUB_FILE
        weights_path.parent.mkdir(parents=True)
        weights_path.touch()
        (repository_directory / "refs").mkdir(exist_ok=True)
        (repository_directory / "refs" / "main").write_text(revision)
        return weights_path

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    return write_snapshot


def get_backbone_name(preset):
    _, nodes = load_config({"preset": preset})
    return nodes["backbone"].name


@pytest.mark.parametrize("preset", ["fast", "best", "oicr"])
def test_fetch_weights_prefers_pinned_snapshot_to_main_branch(add_snapshot, preset):
    model_name = get_backbone_name(preset)
    expected_path = add_snapshot(model_name, PINNED_REVISIONS[f"timm/{model_name}"])
    add_snapshot(model_name, NEWER_REVISION)
    assert fetch_weights("nodes.backbone", model_name) == expected_path


def test_fetch_weights_downloads_pinned_revision_when_another_is_cached(add_snapshot, monkeypatch):
    model_name = get_backbone_name("fast")
    add_snapshot(model_name, NEWER_REVISION)
    monkeypatch.setattr(
        huggingface_hub, "hf_hub_download", lambda repository, filename, revision: f"{revision}/{filename}"
    )
    assert fetch_weights("nodes.backbone", model_name).parent.name == PINNED_REVISIONS[f"timm/{model_name}"]


def test_fetch_weights_uses_main_branch_of_unpinned_model(add_snapshot):
    expected_path = add_snapshot("resnet18.a1_in1k", NEWER_REVISION)
    assert fetch_weights("nodes.backbone", "resnet18.a1_in1k") == expected_path
