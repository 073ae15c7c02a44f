"""Kills, concurrent runs, write errors and divergence."""

import errno
import os
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest
from safetensors.torch import load_file

from tests.harness import assert_same_results, run_wsod
from wsod.errors import WsodError


def start_run(project, until_glob):
    """Start Snakemake on `project`, and return its process once a file matches `until_glob`."""
    process = subprocess.Popen(
        project.build_command(), cwd=project.checkout, start_new_session=True, stderr=subprocess.DEVNULL
    )
    while not list(project.out.glob(until_glob)):
        assert process.poll() is None
        time.sleep(0.01)
    return process


@pytest.mark.slow
def test_killed_run_resumes_to_the_results_of_an_uninterrupted_one(project, finished_project):
    plan = project.create_planner().plan
    shutil.rmtree(project.out / plan.get_artifact_directory("detector"))
    project.delete_artifacts("detect", "label", "evaluate")
    first = start_run(project, "cache/.voter-*.partial")
    os.killpg(first.pid, signal.SIGSTOP)
    assert "another run is using" in project.run_snakemake(check=False).stdout
    assert "another run is using" in run_wsod("clean", "--out", project.out).stderr
    os.killpg(first.pid, signal.SIGKILL)
    first.wait()
    second = start_run(project, "cache/detect-*/.*.partial")
    second.kill()  # its jobs keep running, beside those of the next run
    second.wait()
    project.run_snakemake()
    assert_same_results(project, finished_project)
    with suppress(ProcessLookupError):
        os.killpg(second.pid, signal.SIGKILL)


def test_write_error_leaves_no_partial_artifact(project, monkeypatch):
    def fail_to_write(path, _content):
        path.write_text("partial")
        raise OSError(errno.ENOSPC, "No space left on device")

    retrained = project.with_overrides(nodes={"detector": {"width": 4}})
    artifacts = {path for path in project.out.glob("cache/*voter*") if path.suffix != ".resume"}
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(Path, "write_bytes", fail_to_write)
        retrained.run_in_process()
    assert {path for path in project.out.glob("cache/*voter*") if path.suffix != ".resume"} == artifacts
    assert len(retrained.run_in_process().table("detections"))


def test_divergence_keeps_the_last_finite_weights(wsrpn_project):
    with pytest.raises(WsodError, match="diverged at step") as error:
        wsrpn_project.with_overrides(nodes={"detector": {"train": {"learning_rate": 1e30}}}).run_in_process()
    weights = load_file(str(error.value).split(" are in ")[1])
    assert weights
    assert all(tensor.isfinite().all() for tensor in weights.values())


@pytest.mark.slow
def test_damaged_or_deleted_results_are_restored_and_user_files_stay(project):
    project.run_in_process()
    patterns = ("cache/tables/training_tags-*", "run/detections/*", "run/model/student/w*")
    truncated_paths = [next(project.out.glob(pattern)) for pattern in patterns]
    deleted_paths = [project.run_dir / "metrics.json", project.run_dir / "pseudo_labels/boxes.parquet"]
    contents = {path: path.read_bytes() for path in (*truncated_paths, *deleted_paths)}
    for path in truncated_paths:
        path.write_bytes(contents[path][:100])
    for path in deleted_paths:
        path.unlink()
    for directory in (".", "model/student", "detections"):
        contents[project.run_dir / directory / "notes.txt"] = b"notes"
        (project.run_dir / directory / "notes.txt").write_bytes(b"notes")
    project.run_snakemake()
    assert {path: path.read_bytes() for path in contents} == contents


def test_local_weights_of_an_unknown_architecture_are_refused(project):
    with pytest.raises(WsodError, match="timm has no model 'test_resnte'. Did you mean 'test_resnet"):
        project.with_overrides(nodes={"backbone": {"name": "test_resnte"}}).run_in_process()
