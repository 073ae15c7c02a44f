"""A file system that really fills up. Mounting one needs root."""

import os
import shutil
import subprocess

import pytest

from tests.harness import assert_same_results


@pytest.fixture
def small_disk(tmp_path):
    mount_point = tmp_path / "disk"
    mount_point.mkdir()
    command = ["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", mount_point]
    if not shutil.which("mount") or subprocess.run(command, capture_output=True).returncode:
        pytest.skip("a file system cannot be mounted here")
    yield mount_point
    subprocess.run(["umount", "--lazy", mount_point], check=True)


@pytest.mark.slow
def test_run_resumes_once_disk_space_is_freed(finished_project, small_disk):
    project = finished_project.copy_to(small_disk / "project")
    project.delete_artifacts("label", "evaluate")
    filler_path = small_disk / "filler"
    for free_bytes in (0, 40_000):  # the first fails in planning, and the second in a job
        with filler_path.open("wb") as file:
            os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(small_disk).free - free_bytes)
        process = project.run_snakemake(check=False)
        assert process.returncode
        assert "No space left" in process.stdout
        filler_path.unlink()
    project.run_snakemake()
    assert_same_results(project, finished_project)
