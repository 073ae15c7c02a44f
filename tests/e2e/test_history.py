"""A run that replaces a finished model archives it."""

import json
import shutil
from contextlib import chdir

import pytest

from tests.harness import run_wsod
from wsod import Detector, clean
from wsod.artifacts.run_record import SNAPSHOT_DIRECTORY, list_history, update_run_record
from wsod.engine.history import archive_replaced_model
from wsod.engine.publish import publish_entry
from wsod.stages.results.verdict import VERDICT_FILE

WEIGHTS = "model/student/weights.safetensors"


def archive_model(project, **settings):
    return archive_replaced_model(project.with_overrides(**settings).create_planner().plan)


@pytest.mark.slow
def test_run_archives_the_model_and_clean_keeps_it(project):
    names = (WEIGHTS, "model/model.json", "metrics.json", "config.yaml")
    original = {name: (project.run_dir / name).read_bytes() for name in names}
    changed = project.with_overrides(nodes={"detections": {"nms": 0.11}})
    result = run_wsod("run", project.data, "--out", project.out, "--name", "run", *changed.assignments)
    archive = project.run_dir / "history/1"
    assert result.returncode == 0 and str(archive / "model") in result.stdout, result.stderr
    clean(project.out)
    assert {name: (archive / name).read_bytes() for name in names} == original
    assert (project.run_dir / "model/model.json").read_bytes() != original["model/model.json"]
    assert not (project.run_dir / SNAPSHOT_DIRECTORY).exists()
    shutil.rmtree(project.out / "cache")
    assert len(Detector.load(archive / "model")(project.create_planner().plan.images[0].path, threshold=0))


def test_archive_replaced_model_skips_an_unchanged_model(project):
    assert archive_model(project, ap="area") is None
    assert not list_history(project.run_dir)


def test_archive_replaced_model_archives_once_when_a_run_is_retried(project):
    assert archive_model(project, seed=1) == archive_model(project, seed=1)
    assert [archive.name for archive in list_history(project.run_dir)] == ["1"]


def test_archive_replaced_model_survives_a_kill_while_the_same_model_is_republished(project):
    weights = (project.run_dir / WEIGHTS).read_bytes()
    archive_model(project, ap="area")
    with update_run_record(project.run_dir) as record:
        record.finished = False
        record.remove_entry(project.run_dir, "model")
        record.remove_entry(project.run_dir, "metrics.json")
    archive_model(project, seed=1)
    assert (project.run_dir / "history/1" / WEIGHTS).read_bytes() == weights
    assert (project.run_dir / "history/1/metrics.json").is_file()


def test_archives_share_the_backbone_file(project):
    archive_model(project, seed=1)
    project.with_overrides(seed=1).run_in_process()
    archive_model(project, seed=2)
    first, second = list_history(project.run_dir)
    backbone = next((first / "model/backbone").glob("*.safetensors")).relative_to(first)
    assert (first / backbone).samefile(second / backbone)
    assert (first / WEIGHTS).read_bytes() != (second / WEIGHTS).read_bytes()


@pytest.mark.parametrize("annotated_count", [0, 7])
def test_archive_replaced_model_warns_when_boxes_are_dropped(project, annotated_count):
    path = project.run_dir / "model/model.json"
    path.write_text(path.read_text().replace('"boxed_images": 0', f'"boxed_images": {annotated_count}'))
    assert ("trained with boxes" in archive_model(project, seed=1)) == bool(annotated_count)


def test_model_json_lists_the_failed_classes(project):
    [verdict_path] = project.out.glob(f"cache/verdict-*/{VERDICT_FILE}")
    verdict = json.loads(verdict_path.read_text())
    failed_class, *other_classes = verdict["classes"]
    verdict["classes"][failed_class]["verdict"] = "failed"
    for name in other_classes:
        verdict["classes"][name]["verdict"] = "good"
    verdict_path.write_text(json.dumps(verdict))
    with chdir(project.out):
        publish_entry(project.create_planner().plan, "model")
    assert json.loads((project.run_dir / "model/model.json").read_text())["failed_classes"] == [failed_class]
