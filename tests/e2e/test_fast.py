"""The default method: its accuracy on the real DINOv2 at a small size, and its options on a tiny ViT."""

from unittest.mock import Mock

import pytest
from PIL import Image

from tests.harness import assert_predicts_as_pipeline, assert_same_results, write_annotation
from wsod import Detector, Run
from wsod.data.annotations.readers.voc import read_annotation

SHORT_VOTERS = {"voter": {"rounds": 1, "min_scenes": 8, "train": {"min_steps": 300}}}
MIN_MAP = 70


@pytest.fixture(scope="module")
def voter_run(demo):
    return demo.with_overrides(preset="fast-voter", every=SHORT_VOTERS).run_in_process()


@pytest.fixture(scope="module")
def student_run(demo):
    nodes = {
        "instances": {"min_images": 12, "image_fraction": 0, "point_count": 4, "max_rounds": 2},
        "student": {"long_side": 196, "patch_count": 25_000, "width": 32, "train": {"min_steps": 400}},
    }
    return demo.with_overrides(name="student", every=SHORT_VOTERS, nodes=nodes).run_in_process()


@pytest.fixture(scope="module")
def best_project(demo):
    nodes = {"fine_features": {"scales": [322]}, "fine_maps": demo.settings["nodes"]["class_maps"]}
    return demo.with_overrides(name="best", preset="best-voter", every=SHORT_VOTERS, nodes=nodes)


@pytest.mark.slow
def test_fast_learns_the_demo_with_the_pretrained_segmenter(student_run):
    assert student_run.metrics["map"] > MIN_MAP
    assert student_run.metrics["verdict"] != "failed"
    assert student_run.table("instances/labels")["image_id"].nunique() == 12
    assert Detector.load(student_run.directory / "model")(Image.new("RGB", (300, 200), "gray")).empty


@pytest.mark.slow
def test_voter_learns_the_demo_from_tags(voter_run):
    metrics = voter_run.metrics
    assert metrics["map"] > MIN_MAP
    assert metrics["corloc"] > MIN_MAP
    assert metrics["recall"]["p2"]["10"]["0.5"] > metrics["recall"]["p1"]["10"]["0.5"]


@pytest.mark.slow
def test_verdict_does_not_fail_a_class_with_high_corloc(voter_run):
    verdicts = [
        result["verdict"] for result in voter_run.metrics["classes"].values() if result["corloc"] > 70
    ]
    assert len(verdicts) >= 2
    assert set(verdicts) <= {"good", "doubtful"}


@pytest.mark.slow
def test_detector_finds_nothing_in_a_blank_image(voter_run):
    assert_predicts_as_pipeline(voter_run, voter_run.table("truth").image_id.iloc[0])
    detector = Detector.load(voter_run.directory / "model")
    for size in ((300, 200), (1, 1), (3000, 20)):
        assert detector(Image.new("RGB", size, "gray")).empty


@pytest.mark.slow
def test_two_voters_reuse_the_first_and_learn_the_demo(best_project, voter_run):
    best_run = best_project.run_in_process()
    assert (best_run.directory / "detector").resolve() == (voter_run.directory / "detector").resolve()
    assert best_run.metrics["map"] > MIN_MAP
    assert get_score_difference(best_run, voter_run) > 0.01
    assert_predicts_as_pipeline(best_run, voter_run.table("truth").image_id.iloc[0])


@pytest.mark.slow
def test_zoomed_run_learns_the_demo(demo):
    nodes = {"survey": {"zooms": True}, "zoom": {"scales": [322]}}
    run = demo.with_overrides(
        name="zoomed", preset="fast-voter", every=SHORT_VOTERS, nodes=nodes
    ).run_in_process()
    assert run.metrics["map"] > MIN_MAP


def get_score_difference(run, other_run):
    """Return the largest difference between the two runs' top scores in one image."""
    top_scores = [each.table("detections").groupby("image_id")["score"].max() for each in (run, other_run)]
    return (top_scores[0] - top_scores[1]).abs().max()


def test_zoomed_run_predicts_from_the_larger_feature_map(project):
    assert Run(project.run_dir).stored("zoom", "test0000") == []
    run = project.with_overrides(nodes={"survey": {"zooms": True}}).run_in_process()
    [view] = run.stored("zoom", "test0000")
    assert max(view.values.shape[:2]) == 14
    assert_predicts_as_pipeline(run, "test0000")


def test_counts_are_read_and_reported_only_when_enabled(project, finished_project):
    # Each image now counts three objects per class, so a voter that reads counts learns something else.
    for annotation in project.data.glob("Annotations/trainval*.xml"):
        labels = {box.label for box in read_annotation(annotation)}
        write_annotation(annotation, *((label, 1, 1, 9, 9) for label in sorted(labels) * 3))
    assert "detector" not in project.count_pending_artifacts()
    run = project.with_overrides(nodes={"detector": {"counts": True}}).run_in_process()
    reference = Run(finished_project.run_dir)
    assert reference.metrics["supervision"].startswith("tags, with")
    assert run.metrics["supervision"].startswith("tags and counts, with")
    assert get_score_difference(run, reference) > 1e-4


def test_interrupted_voter_resumes_after_its_last_phase(project, finished_project, monkeypatch, caplog):
    retrained = project.with_overrides(nodes={"detector": {"max_images": 5999}})
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("wsod.stages.heads.voter.training.train_voter", Mock(side_effect=KeyboardInterrupt))
        retrained.run_in_process()
    with caplog.at_level("INFO", "wsod"):
        retrained.run_in_process()
    assert "resuming after" in caplog.text
    assert_same_results(project, finished_project)


def test_unchecked_class_is_published_and_changes_training(project):
    label = Run(project.run_dir).classes[0]
    marked = project.with_overrides(unchecked={label: ["trainval000[0-4]", "test000[0-2]"]})
    assert "class_maps" in marked.count_pending_artifacts()
    assert set(marked.run_in_process().table("unchecked")["label"]) == {label}
