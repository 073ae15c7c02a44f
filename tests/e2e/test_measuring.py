"""The loop of annotating, scoring and retraining, through the Python API and the commands."""

import json
import shutil
from contextlib import chdir

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import wsod
from tests.harness import write_annotation
from wsod import Run, WsodError, cli
from wsod.artifacts.run_record import RunRecord
from wsod.artifacts.tables import DETECTIONS_SCHEMA, write_rows
from wsod.data.dataset.demo import draw_scene
from wsod.engine import actions
from wsod.geometry import CORNERS
from wsod.review.server import ReviewServer
from wsod.stages.features.features import Features

BOX_COLUMNS = ["image_id", "label", *CORNERS]


def invoke_command(*arguments):
    return CliRunner().invoke(cli.app, list(map(str, arguments)), catch_exceptions=False).stdout


def write_true_boxes(project, image_ids, path):
    truth = project.read_table("truth.parquet")[BOX_COLUMNS]
    pd.DataFrame({"image_id": image_ids}).merge(truth, how="left").to_csv(path, index=False)
    return path


def replace_detections(run_directory, table_name, boxes):
    rows = boxes[BOX_COLUMNS].assign(score=1.0).itertuples(index=False)
    write_rows(run_directory / table_name / "boxes.parquet", DETECTIONS_SCHEMA, rows)


@pytest.fixture
def annotated_project(project, tmp_path):
    """All the test images have test annotations, which equal the data's boxes."""
    run = Run(project.run_dir)
    run.evaluate(write_true_boxes(project, run.test_sample, tmp_path / "test.csv"))
    return project


def test_test_annotations_are_scored_at_once_and_need_no_job(annotated_project):
    run = Run(annotated_project.run_dir)
    assert run.metrics["test_annotations"] == {"test_images": 6, **run.metrics["box_metrics"]}
    assert run.metrics["test_annotations"]["map"]["value"] == run.metrics["map"]
    assert "the test annotations of 6 of 6 test images" in str(run)
    record = RunRecord.read(run.directory)
    assert all(record.is_complete(run.directory, entry) for entry in record.entries)
    assert annotated_project.count_pending_artifacts() == {}


def test_evaluate_command_scores_a_prefix_and_says_what_would_narrow_it(project, tmp_path):
    run = Run(project.run_dir)
    truth = run.table("truth")
    replace_detections(project.run_dir, "detections", truth)
    path = write_true_boxes(project, run.test_sample[:4], tmp_path / "test.csv")
    scores = json.loads(invoke_command("evaluate", project.run_dir, "--boxes", path))["test_annotations"]
    scored_truth = truth[truth["image_id"].isin(run.test_sample[:4]) & truth["label"].isin(run.classes)]
    assert (scores["images"], scores["objects"]) == (4, len(scored_truth))
    assert scores["map"]["low"] < scores["map"]["value"] == 100
    metrics = json.loads((project.run_dir / "metrics.json").read_text()) | {"map": None, "box_metrics": None}
    (project.run_dir / "metrics.json").write_text(json.dumps(metrics))
    assert "Boxes for 2 more test images would narrow" in str(Run(project.run_dir))
    assert "--test" in str(Run(project.run_dir))


def test_review_of_the_test_sample_prints_the_scores_when_it_stops(project, monkeypatch, capsys):
    run = Run(project.run_dir)

    def annotate_and_interrupt(_server):
        write_true_boxes(project, run.test_sample[:3], project.out / "test_annotations.csv")
        raise KeyboardInterrupt

    monkeypatch.setattr(ReviewServer, "serve_forever", annotate_and_interrupt)
    run.review(test=True, port=0, browser=False)
    output = capsys.readouterr().out
    assert "the test annotations of 3 of 6 test images" in output
    assert "--boxes" not in output
    assert Run(project.run_dir).metrics["test_annotations"]["images"] == 3


def test_tag_without_a_box_is_not_scored_and_is_reported(project, tmp_path):
    run = Run(project.run_dir)
    truth = run.table("truth")
    replace_detections(project.run_dir, "detections", truth)
    path = write_true_boxes(project, run.test_sample, tmp_path / "test.csv")
    rows = pd.read_csv(path)
    image_id = rows.dropna()["image_id"].iloc[0]
    rows.loc[rows["image_id"] == image_id, ["label", *CORNERS]] = None
    rows.drop_duplicates().to_csv(path, index=False)
    metrics = run.evaluate(path)
    assert metrics["test_annotations"]["precision"]["value"] == 100
    assert image_id in metrics["annotation_warnings"][0]


def test_invalid_test_annotations_fail_evaluate_and_not_the_run(annotated_project):
    (annotated_project.out / "test_annotations.csv").write_text(
        "image,label,x1,y1,x2,y2\ntest0000,ball,1,2,x,4\n"
    )
    with pytest.raises(WsodError, match="test_annotations.csv"):
        wsod.evaluate(annotated_project.run_dir)
    with chdir(annotated_project.out):
        actions.run_publish_job(annotated_project.create_planner().plan, "publish")
    metrics = Run(annotated_project.run_dir).metrics
    assert "test_annotations" not in metrics
    assert "test_annotations.csv" in metrics["annotation_warnings"][0]


@pytest.mark.slow
def test_retraining_compares_with_the_previous_model_and_clean_keeps_it(annotated_project):
    project = annotated_project
    old_map = Run(project.run_dir).metrics["map"]
    run = project.with_overrides(seed=1).run_in_process()
    change = run.metrics["previous_model"]
    assert (change["model"], change["images"]) == ("history/1", 6)
    assert [change["map"][side]["value"] for side in ("before", "after")] == [old_map, run.metrics["map"]]
    assert "test_annotations" in run.metrics

    [archive] = run.history
    replace_detections(run.directory, "detections", run.table("truth"))
    assert "to 100.0, +" in invoke_command("compare", archive, run.directory)
    assert wsod.compare(archive, run)["map"]["difference"]["low"] > 0
    assert "worse" in str(wsod.compare(run, archive))
    with pytest.raises(WsodError, match="history"):
        wsod.compare(run, run.directory)

    assert archive not in wsod.clean(project.out)
    assert archive in wsod.clean(project.out, history=True, dry_run=True)
    assert (archive / "model/model.json").exists()
    invoke_command("clean", "--out", project.out, "--history")
    assert run.history == []
    assert "previous_model" not in run.evaluate()
    assert len(run.load_detector().classes)


def test_before_training_estimate_uses_the_model_that_had_not_seen_the_boxes(project):
    run = Run(project.run_dir)
    truth = run.table("truth").query("image_id.str.startswith('train')")
    image_ids = list(truth["image_id"].unique()[:5])
    archive = project.run_dir / "history/1"
    for name in ("model", "candidates"):
        shutil.copytree(project.run_dir / name, archive / name)
    shutil.copy(project.run_dir / "images.parquet", archive)
    replace_detections(archive, "candidates", truth.assign(x2=truth["x1"] + 1))
    replace_detections(project.run_dir, "candidates", truth)
    truth[truth["image_id"].isin(image_ids[:3])].to_parquet(project.run_dir / "given_boxes.parquet")
    write_true_boxes(project, image_ids, run.corrections_path)
    metrics = run.evaluate()
    estimates = [
        (entry["model"], entry["images"], entry["map"]["value"]) for entry in metrics["before_training"]
    ]
    assert estimates == [("history/1", 3, 0), ("model", 2, 100)]
    assert "not a random sample" in str(metrics)


@pytest.mark.slow
def test_second_batch_with_a_new_class_reuses_features_and_annotations(annotated_project, monkeypatch):
    project = annotated_project
    new_ids = {"trainval": ["new0", "new1"], "test": ["new2"]}
    generator = np.random.default_rng(7)
    for split, image_ids in new_ids.items():
        for image_id in image_ids:
            draw_scene(generator)[0].save(project.data / f"JPEGImages/{image_id}.jpg")
            write_annotation(project.data / f"Annotations/{image_id}.xml", ("kite", 20, 20, 120, 120))
            with (project.data / f"ImageSets/Main/{split}.txt").open("a") as file:
                file.write(f"{image_id}\n")
    computed_ids = set()
    compute_batch = Features.compute_batch

    def record_batch(node, images):
        computed_ids.update(image.picture.image_id for image in images)
        return compute_batch(node, images)

    monkeypatch.setattr(Features, "compute_batch", record_batch)
    run = project.with_overrides(unchecked={"kite": ["trainval*", "test*"]}).run_in_process()
    assert computed_ids & set(run.images.index) == {"new0", "new1", "new2"}
    assert "kite" in run.classes
    scores = run.metrics["test_annotations"]
    assert (scores["images"], scores["test_images"]) == (6, 7)
    assert "kite" not in scores["classes"]
    change = run.metrics["previous_model"]
    assert (change["images"], change["omitted_classes"]) == (6, ["kite"])


@pytest.mark.slow
def test_run_scores_edited_test_annotations_without_any_job(annotated_project, capsys):
    project = annotated_project
    wsod.train(**project.config)
    assert "[1/1] publish: about" in capsys.readouterr().err
    path = write_true_boxes(
        project, Run(project.run_dir).test_sample[:2], project.out / "test_annotations.csv"
    )
    content = path.read_bytes()
    assert wsod.train(**project.config).metrics["test_annotations"]["images"] == 2
    assert project.count_jobs() == {}
    assert path.read_bytes() == content


def test_notebook_display_escapes_class_names(project):
    path = project.run_dir / "metrics.json"
    run = Run(project.run_dir)
    label = next(iter(run.metrics["box_metrics"]["classes"]))
    path.write_text(path.read_text().replace(f'"{label}"', '"<b>x</b>"'))
    html = Run(project.run_dir)._repr_html_()
    assert "<td>&lt;b&gt;x&lt;/b&gt;</td>" in html
    assert "<b>" not in html
