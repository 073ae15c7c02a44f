"""The segmenter's proposals and the student in whole runs, on tiny networks with random weights."""

import json
from unittest.mock import Mock

import numpy as np
import pytest
import torch
import yaml
from pycocotools import mask as coco_mask

from tests.harness import Project, assert_predicts_as_pipeline, assert_same_results
from wsod import Detector, Run
from wsod.artifacts.checkpoints import read_checkpoint
from wsod.data.dataset.demo import write_demo
from wsod.errors import WsodError
from wsod.geometry import CORNERS
from wsod.stages.heads.detect import Detect


@pytest.fixture(scope="module")
def student_project(tmp_path_factory, tiny_weights, tiny_segmenter):
    """A region head on segments teaches a student, which also gets the annotations of one image."""
    directory = tmp_path_factory.mktemp("student")
    head_inputs = {"features": "features", "proposals": "segments"}
    nodes = {
        "backbone": {"kind": "backbone", "name": "test_resnet", "weights": str(tiny_weights)},
        "features": {"kind": "features", "inputs": {"backbone": "backbone"}, "scales": [128]},
        "segmenter": {
            "kind": "segmenter",
            "size": 256,
            "weights": str(tiny_segmenter),
        },
        "segments": {"kind": "segments", "inputs": {"segmenter": "segmenter"}, "point_count": 5},
        "head": {"kind": "region_head", "inputs": head_inputs, "width": 16, "train": {"steps": 2}},
        "teacher": {"kind": "detect", "inputs": {"head": "head", **head_inputs}},
        "prompted": {
            "kind": "segments",
            "inputs": {"segmenter": "segmenter", "prompts": "teacher"},
            "point_count": 1,
            "nms": 1,
            "min_score": 0,
        },
        "student": {
            "kind": "student",
            "inputs": {"backbone": "backbone", "teacher": "teacher"},
            "given_boxes": True,
            "patch_count": 2000,
            "width": 8,
            "train": {"steps": 3},
        },
        "detections": {"kind": "student_detections", "inputs": {"head": "student", "backbone": "backbone"}},
    }
    (directory / "student.yaml").write_text(yaml.safe_dump({"nodes": nodes}))
    project = Project(
        directory, {"preset": str(directory / "student.yaml"), "boxes": str(directory / "boxes.csv")}
    )
    write_demo(project.data, seed=0, train_images=5, test_images=2)
    label = (project.data / "Annotations/trainval0000.xml").read_text().split("<name>")[1].split("<")[0]
    (directory / "boxes.csv").write_text(f"image,label,x1,y1,x2,y2\ntrainval0000.jpg,{label},20,20,90,90\n")
    return project


@pytest.fixture(scope="module")
def run(student_project):
    return student_project.run_in_process()


def test_segments_table_holds_masks_that_match_its_boxes(run):
    segments = run.table("segments", "test0000")
    assert len(segments)
    image_size = np.tile(run.image("test0000").size, 2)
    xywh = coco_mask.toBbox([json.loads(mask) for mask in segments["mask"]])
    expected = np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]]) / 64 * image_size
    np.testing.assert_allclose(segments[CORNERS], expected, atol=1e-3)
    assert run.stored("segments", "test0000").masks.tolist() == segments["mask"].tolist()


def test_segments_adds_box_prompts_from_detections(run):
    masks_of_one_point = 3
    assert len(run.table("prompted", "test0000")) > masks_of_one_point


def test_outputs_state_the_annotations_and_the_weights_trained_on_masks(run):
    expected = "tags and the boxes of 1 image, with a segmenter trained on masks"
    assert run.metrics["supervision"] == expected
    assert json.loads((run.directory / "model/model.json").read_text())["supervision"] == expected


def test_student_model_reproduces_the_detections_without_its_teacher(run):
    model_directory = run.directory / "model"
    assert {path.name for path in model_directory.iterdir() if path.is_dir()} == {"backbone", "student"}
    expected = run.table("detections", "test0000")
    detections = Detector.load(model_directory)(run.image("test0000"), 0)
    assert len(expected)
    np.testing.assert_allclose(detections[[*CORNERS, "score"]], expected[[*CORNERS, "score"]], atol=1e-3)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ({"student": {"given_boxes": False, "inputs": {"teacher": None}}}, "student: it has no labels"),
        ({"segmenter": {"weights": "."}}, "segmenter.weights: .* must be a directory with config.json"),
        (
            {
                "other": {"kind": "backbone", "name": "resnet18"},
                "detections": {"inputs": {"backbone": "other"}},
            },
            "head 'student' was trained on backbone 'backbone'",
        ),
    ],
)
def test_planning_rejects_invalid_settings(student_project, nodes, message):
    with pytest.raises(WsodError, match=message):
        student_project.with_overrides(nodes=nodes).create_planner()


def test_default_run_publishes_instances_of_tagged_classes_with_masks(finished_project):
    run = Run(finished_project.run_dir)
    instances = run.table("instances/labels")
    assert instances["mask"].notna().any()
    assert set(instances["image_id"]) <= set(run.images.index[run.images["split"] == "train"])
    assert len(instances.merge(run.table("tags"))) == len(instances)
    assert run.metrics["supervision"] == "tags, with a segmenter trained on masks"
    assert not (run.directory / "model/segmenter").exists()


def test_default_run_estimates_precision_and_recall_of_each_class(finished_project):
    for result in Run(finished_project.run_dir).metrics["classes"].values():
        for name in ("estimated_precision", "estimated_recall"):
            lower, upper = result[f"{name}_interval"]
            assert 0 <= lower <= result[name] <= upper <= 100
        assert result["verdict"] != "good"


@pytest.mark.parametrize(
    ("node", "nodes", "interrupted_function"),
    [
        (
            "instances",
            {"instances": {"max_images": 1999}},
            "localization.instances.training.select_candidates",
        ),
        ("student", {"student": {"max_images": 2999}}, "heads.student.training.train_model"),
    ],
)
def test_interrupted_node_resumes_without_running_its_network_again(
    project, finished_project, monkeypatch, node, nodes, interrupted_function
):
    retrained = project.with_overrides(nodes=nodes)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(f"wsod.stages.{interrupted_function}", Mock(side_effect=KeyboardInterrupt))
        retrained.run_in_process()
    network_calls = {
        "instances": "localization.instances.training.find_candidates",
        "student": "heads.student.training._encode_pixels",
    }
    monkeypatch.setattr(f"wsod.stages.{network_calls[node]}", Mock(side_effect=AssertionError))
    retrained.run_in_process()
    assert_same_results(project, finished_project)


def test_edge_preset_ships_a_tuned_backbone_without_its_teacher(project, tiny_weights):
    nodes = {
        "mobile_backbone": {"name": "test_resnet", "weights": str(tiny_weights)},
        "mobile_student": {"patch_count": 200, "long_side": 96, "width": 8, "train": {"steps": 3}},
    }
    run = project.with_overrides(name="edge", preset="edge", nodes=nodes).run_in_process()
    model_directory = run.directory / "model"
    assert {path.name for path in model_directory.iterdir() if path.is_dir()} == {
        "mobile_student",
        "tuned_backbone",
    }
    pretrained, tuned = (
        read_checkpoint(run.directory / name).tensors for name in ("mobile_backbone", "tuned_backbone")
    )
    assert any(not torch.equal(tensor, pretrained[name]) for name, tensor in tuned.items())
    assert_predicts_as_pipeline(run, "test0000")


def test_voter_runs_at_inference_only_for_the_cue_tags(project, monkeypatch):
    image = Run(project.run_dir).image("test0000")
    with monkeypatch.context() as patch:
        patch.setattr(Detect, "compute", Mock(side_effect=AssertionError))
        assert len(Detector.load(project.run_dir / "model")(image, 0))

    run = project.with_overrides(nodes={"survey": {"cue": "tags"}}).run_in_process()
    teacher = run.table("from_tags", "test0000").groupby("label", observed=True)["score"].max()
    fused = run.table("detections", "test0000").groupby("label", observed=True)["score"].max()
    weight = run.config["nodes"]["teacher_weights"]["weight"]
    assert len(teacher)
    assert (fused[teacher.index] >= weight * teacher - 1e-6).all()
    assert_predicts_as_pipeline(run, "test0000")


def test_best_trains_its_student_on_two_voters(project):
    small_features = {"scales": [192], "earlier": [0.5]}
    nodes = {"fine_features": small_features, "fine_maps": project.settings["nodes"]["class_maps"]}
    run = project.with_overrides(name="best", preset="best", nodes=nodes).run_in_process()
    assert not run.table("from_tags").equals(project.read_table("from_tags"))
    assert_predicts_as_pipeline(run, "test0000")


def test_voter_preset_with_boxes_trains_a_student_without_a_segmenter(project):
    nodes = dict(project.settings["nodes"])
    del nodes["segmenter"], nodes["instances"]
    settings = project.settings | {"name": "voter", "preset": "fast-voter", "boxes": "all", "nodes": nodes}
    run = project.with_settings(**settings).run_in_process()
    assert run.metrics["supervision"] == "tags and the boxes of 10 images"
    assert (run.directory / "model/student").is_dir()
