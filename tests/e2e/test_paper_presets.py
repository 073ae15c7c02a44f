"""The papers' presets have the papers' settings, and run end to end at a reduced size."""

import shutil
from copy import deepcopy

import pytest
import timm
import torch
from timm.models.vgg import VGG, ConvMlp, cfgs

from tests.harness import ROOT, Project
from wsod import Detector
from wsod.artifacts.checkpoints import read_checkpoint
from wsod.data.dataset.demo import write_demo
from wsod.graph.presets import PRESET_DIRECTORY, load_config
from wsod.stages.heads.region import RegionHead

TWO_STEPS = {"train": {"steps": 2, "batch": 2}}
REDUCED_SETTINGS = {
    "features": {"scales": [48, 64]},
    "windows": {"size": 128},
    "edges": {"size": 128},
    "edge_boxes": {"count": 40},
    "selective_search": {"size": 64},
    "region_head": {"width": 32, **TWO_STEPS},
    "pcl": {"width": 32, **TWO_STEPS},
    "counter": {"grid": 4, **TWO_STEPS},
    "iou_head": TWO_STEPS,
    "student": {"long_side": 56, "patch_count": 1, **TWO_STEPS},
    "class_maps": {"probe": {"steps": 2}, **TWO_STEPS},
}


PAPER_PRESETS = sorted(
    path.stem
    for path in PRESET_DIRECTORY.glob("*.yaml")
    if not path.stem.startswith(("fast", "best", "edge"))
)


@pytest.fixture(scope="module")
def narrow_vgg_project(tmp_path_factory):
    """Four images, and a VGG16 of 16 channels in place of the pretrained one."""
    torch.manual_seed(0)
    network = VGG([layer if layer == "M" else 16 for layer in cfgs["vgg16"]], num_classes=0)
    network.pre_logits = ConvMlp(16, 64, 7, drop_rate=0)
    network.pretrained_cfg = timm.get_pretrained_cfg("vgg16").to_dict()
    create_model = timm.create_model

    def create_narrow_model(name, **options):
        return deepcopy(network) if name.startswith("vgg") else create_model(name, **options)

    project = Project(tmp_path_factory.mktemp("papers"), {"shards": 1})
    write_demo(project.data, seed=1, train_images=3, test_images=1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(timm, "create_model", create_narrow_model)
        yield project
    shutil.rmtree(project.directory)


@pytest.mark.slow
@pytest.mark.parametrize("preset", PAPER_PRESETS)
def test_preset_trains_and_its_model_predicts(narrow_vgg_project, tiny_weights, tiny_segmenter, preset):
    nodes = load_config({"preset": preset})[1].values()
    kinds = {node.kind for node in nodes}
    every = {kind: REDUCED_SETTINGS[kind] for kind in kinds & REDUCED_SETTINGS.keys()}
    if any(node.kind == "backbone" and node.name.startswith("vgg") for node in nodes):
        every["backbone"] = {"weights": str(tiny_weights)}  # only hashed, in place of a download
    if "segmenter" in kinds:
        every["segmenter"] = {"size": 256, "weights": str(tiny_segmenter)}
    run = narrow_vgg_project.with_overrides(preset=preset, name=preset, every=every).run_in_process()
    assert run.metrics["supervision"].split(",")[0] == ("tags and counts" if "counter" in kinds else "tags")
    detections = Detector.load(run.directory / "model")(run.image("test0000"), threshold=0)
    assert len(detections) == len(run.table("detections")) > 0


@pytest.mark.slow
def test_alternating_preset_runs_round_2_on_the_blocks_that_round_1_tuned(narrow_vgg_project):
    preset = "wsrpn-dino-alternating"
    kinds = ("features", "windows", "edges", "edge_boxes", "region_head")
    every = {kind: REDUCED_SETTINGS[kind] for kind in kinds} | {"region_head": TWO_STEPS}
    run = narrow_vgg_project.with_overrides(preset=preset, name="rounds", every=every).run_in_process()
    pretrained = read_checkpoint(run.directory / "round1" / "backbone").tensors
    tuned = read_checkpoint(run.directory / "model" / "backbone").tensors
    changed_names = [name for name in tuned if not torch.equal(tuned[name], pretrained[name])]
    assert {name.split(".")[2] for name in changed_names if ".blocks." in name} == {"10", "11"}


@pytest.mark.parametrize(
    ("preset", "batch", "steps", "drop"),
    [("wsrpn-voc12", 2, 80_000, 60_000), ("wsrpn-imagenet", 32, 20_000, 15_000)],
)
def test_wsrpn_variant_has_the_papers_schedule(preset, batch, steps, drop):
    schedules = [
        node.train for node in load_config({"preset": preset})[1].values() if node.output_type == "head"
    ]
    assert [
        (schedule.batch, schedule.steps, schedule.drop_at * schedule.steps) for schedule in schedules
    ] == [(batch, steps, drop)] * 4


def test_lstm_cctc_has_the_papers_hyperparameters():
    _, nodes = load_config({"preset": "lstm-cctc"})
    counter = nodes["counter"]
    joint = nodes["detector"].train
    assert (counter.scans, counter.width, counter.start, counter.train.epochs) == (4, 256, "gaussian", 20)
    assert counter.train.epochs + joint.drop_at * joint.epochs == 200
    assert (joint.optimizer, joint.batch, joint.learning_rate, joint.weight_decay) == (
        "sgd",
        2,
        0.001,
        0.0005,
    )


def test_wsrpn_heads_have_a_warmup():
    heads = [
        node for node in load_config({"preset": "wsrpn-ensemble"})[1].values() if node.output_type == "head"
    ]
    assert {head.train.warmup_steps for head in heads} == {500}


VARIANTS = [*sorted(ROOT.glob("benchmarks/methods/*.yaml")), ROOT / "benchmarks/wsddn-vgg16.yaml"]


@pytest.mark.parametrize(
    "preset", [*PAPER_PRESETS, *map(str, VARIANTS)], ids=lambda preset: preset.split("/")[-1]
)
def test_every_head_has_context_or_pretrained_layers(preset):
    for node in load_config({"preset": preset})[1].values():
        assert not isinstance(node, RegionHead) or node.context or "start" in node.inputs


@pytest.mark.parametrize(
    ("preset", "proposer", "method"),
    [
        ("wsrpn-edge-boxes", "edge_boxes", "oicr"),
        ("wsrpn-selective-search", "selective_search", "oicr"),
        ("wsrpn-unrefined", "edge_boxes", "oicr"),
        ("lstm-cctc-edge-boxes", "edge_boxes", "c-midn"),
        ("lstm-cctc-selective-search", "selective_search", "c-midn"),
    ],
)
def test_ablation_trains_its_head_on_2000_baseline_proposals(preset, proposer, method):
    _, nodes = load_config({"preset": preset})
    proposals = nodes[nodes["detector"].inputs["proposals"]]
    assert (proposals.kind, proposals.count, nodes["detector"].method) == (proposer, 2000, method)
