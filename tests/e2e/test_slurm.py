"""The SLURM profile on a real cluster. It submits jobs, so it runs only with WSOD_TEST_SLURM=1."""

import os
import shutil
import subprocess

import pytest

pytestmark = pytest.mark.skipif(not os.environ.get("WSOD_TEST_SLURM"), reason="WSOD_TEST_SLURM is not set")
POLL_OPTIONS = ["--slurm-init-seconds-before-status-checks", "1", "--seconds-between-status-checks", "1"]


def test_slurm_run_gives_the_local_results(project, finished_project):
    # One job of each type: training, per-image and once.
    shutil.rmtree(project.out / project.create_planner().plan.get_artifact_directory("detector"))
    project.delete_artifacts("detect", "evaluate")
    command = project.build_command(
        "--profile", "profiles/slurm", "--slurm-status-command", "squeue", *POLL_OPTIONS
    )
    process = subprocess.run(
        ["timeout", "-k", "10", "900", *command], cwd=project.checkout, capture_output=True, text=True
    )
    assert process.returncode == 0 and "SLURM jobid" in process.stderr, process.stderr
    for name in ("model/student/weights.safetensors", "detections/boxes.parquet", "metrics.json"):
        assert (project.run_dir / name).read_bytes() == (finished_project.run_dir / name).read_bytes()
