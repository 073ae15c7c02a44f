"""Jobs share a worker's imports, and keep their own exit codes, logs and thread counts."""

import json
import os
import subprocess
import sys

import pytest

from tests.harness import ROOT
from wsod.engine import worker_pool
from wsod.engine.plan import get_plan_path
from wsod.engine.worker_pool import WorkerPool, list_job_modules

requires_fork = pytest.mark.skipif(not worker_pool.CAN_FORK, reason="this platform has no fork server")

PRELOAD_SCRIPT = """
import json, os, sys
import numba, numpy, torch
from threadpoolctl import threadpool_info
from wsod.engine.worker import preload_modules
from wsod.runtime.threads import set_thread_count

driver_calls = []
torch._C._cuda_getDeviceCount = lambda: driver_calls.append("device count") or 0
set_thread_count(1)
preload_modules(sys.argv[1:])
set_thread_count(3)

import cv2, pyarrow
from wsod.kernels.threads import get_thread_count

counts = [torch.get_num_threads(), cv2.getNumThreads(), pyarrow.cpu_count(), get_thread_count()]
counts += [pool["num_threads"] for pool in threadpool_info() if "numpy" in pool["filepath"]]
print(json.dumps({"driver_calls": driver_calls, "counts": counts, "has_timm": "timm" in sys.modules}))
"""
KILLED_MODULE = "import os, signal\nos.kill(os.getpid(), signal.SIGTERM)\n"


@pytest.fixture(params=[pytest.param(True, id="fork", marks=requires_fork), pytest.param(False, id="reuse")])
def pool(request, monkeypatch, tmp_path):
    monkeypatch.setattr(worker_pool, "CAN_FORK", request.param)
    pool = WorkerPool({"PYTHONPATH": os.pathsep.join([str(ROOT), str(tmp_path)])})
    yield pool
    pool.close()


def test_pool_reports_each_jobs_exit_code_and_writes_its_own_log(pool, project, tmp_path):
    project.run_in_process()
    plan = project.create_planner().plan
    plan_path = str(get_plan_path(plan.config))
    (project.run_dir / "tags.parquet").unlink()
    exit_codes = []
    for index, entry in enumerate(["p0", "missing", "publish_data"]):
        arguments = [plan_path, "publish", entry, "--log", str(tmp_path / f"{index}.log")]
        exit_codes.append(pool.run_job(arguments, ["wsod.engine.actions"]))
    assert exit_codes == [0, 2, 0]
    assert (project.run_dir / "tags.parquet").is_file()
    logs = [(tmp_path / f"{index}.log").read_text("utf-8") for index in range(3)]
    assert ["no entry 'missing'" in log for log in logs] == [False, True, False]


@requires_fork
def test_pool_fails_the_job_of_a_dead_server_and_starts_another(tmp_path):
    (tmp_path / "killed.py").write_text(KILLED_MODULE, "utf-8")
    pool = WorkerPool({"PYTHONPATH": os.pathsep.join([str(ROOT), str(tmp_path)])})
    assert pool.run_job(["--help"], ["killed"]) == -15
    assert pool.run_job(["--help"], []) == 0
    pool.close()


def test_list_job_modules_has_torch_only_for_jobs_with_a_network(finished_project):
    plan = finished_project.create_planner().plan
    heavy_jobs = {name for name in plan.tasks if "timm" in list_job_modules(plan, "compute", name)}
    assert {"backbone", "features", "student", "detections"} <= heavy_jobs
    assert not heavy_jobs & {"p0", "edges", "p1", "label", "evaluate"}
    assert "timm" not in list_job_modules(plan, "publish", "model")


@pytest.mark.slow
@requires_fork
def test_preloading_leaves_cuda_untouched_and_thread_counts_adjustable(finished_project):
    modules = list_job_modules(finished_project.create_planner().plan, "compute", "student")
    output = subprocess.check_output([sys.executable, "-c", PRELOAD_SCRIPT, *modules], cwd=ROOT)
    result = json.loads(output)
    assert result["has_timm"]
    assert result["driver_calls"] == []
    assert result["counts"] == [3] * 5
