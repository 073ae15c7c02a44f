"""GPU detection and allocation, with a mock nvidia-smi."""

import os
import re
import subprocess
import sys

import pytest

from tests.harness import ROOT
from wsod.engine.gpu_slots import DevicePlan, list_gpu_slots, plan_device
from wsod.errors import WsodError
from wsod.graph.topology import parse_nodes
from wsod.runtime.devices import resolve_torch_device
from wsod.runtime.gpus import list_visible_gpus

LOCK_GPU_SCRIPT = """
import sys, pathlib
from wsod.artifacts.locks import lock_gpus
with lock_gpus(pathlib.Path(sys.argv[1]), ["4", "7"], 1) as gpus:
    print(*gpus, flush=True)
    input()
"""
TWO_GPUS = "GPU 0: NVIDIA L4 (UUID: GPU-aa11)\nGPU 1: NVIDIA L4 (UUID: GPU-ab22)"
MIXED_GPUS = "GPU 0: NVIDIA T1000 (UUID: GPU-aa11)\nGPU 1: NVIDIA L4 (UUID: GPU-ab22)"
MIG_GPU = """GPU 0: NVIDIA A100-SXM4-80GB (UUID: GPU-aa11)
  MIG 1g.10gb     Device  0: (UUID: MIG-small)
  MIG 3g.40gb     Device  1: (UUID: MIG-large)
  MIG 1c.3g.40gb  Device  2: (UUID: MIG-shared)"""
CUDA_12_BANNER = "| NVIDIA-SMI 550.54.15   Driver Version: 550.54.15   CUDA Version: 12.4 |"
CUDA_13_BANNER = "| NVIDIA-SMI 610.43.02   KMD Version: 610.43.02   CUDA UMD Version: 13.3 |"
MOCK_NVIDIA_SMI = """#!/bin/sh
case "$1" in
  -L) echo '{listing}';;
  --query-gpu=memory.total,compute_cap) echo '{rows}';;
  "") echo '{banner}';;
  *) exit 2;;
esac
exit {exit_code}
"""


@pytest.fixture
def mock_driver(tmp_path, monkeypatch):
    def write_script(listing=TWO_GPUS, rows=("24576 MiB, 8.9",) * 2, banner=CUDA_13_BANNER, exit_code=0):
        script = MOCK_NVIDIA_SMI.format(
            listing=listing, rows="\n".join(rows), banner=banner, exit_code=exit_code
        )
        (tmp_path / "nvidia-smi").write_text(script)
        (tmp_path / "nvidia-smi").chmod(0o755)

    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.delenv("CUDA_DEVICE_ORDER", raising=False)
    monkeypatch.setattr("wsod.runtime.gpus.read_torch_cuda_version", lambda: "13.0")
    return write_script


def create_nodes(**head_settings):
    return parse_nodes({"detector": {"kind": "region_head", **head_settings}})


@pytest.mark.parametrize(
    ("visible_devices", "expected_ids"),
    [
        (None, ["0", "1"]),
        ("1", ["1"]),
        ("1, 0", ["1", "0"]),
        ("", []),
        ("-1,0", []),
        ("0,7,1", ["0"]),
        ("NoDevFiles", []),
        ("GPU-ab", ["GPU-ab"]),
        ("GPU-a", []),
    ],
)
def test_list_visible_gpus_applies_cuda_visible_devices(
    mock_driver, monkeypatch, visible_devices, expected_ids
):
    mock_driver()
    if visible_devices is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices)
    assert [gpu.device_id for gpu in list_visible_gpus()] == expected_ids


@pytest.mark.parametrize(
    ("row", "head_settings", "expected_slots"),
    [
        ("24576 MiB, 8.9", {}, ["0", "1"] * 3),
        ("143771 MiB, 9.0", {}, ["0", "1"] * 8),
        ("4096 MiB, 8.9", {}, ["0", "1"]),
        ("[N/A], [N/A]", {}, ["0", "1"]),
        ("24576 MiB, 8.9", {"finetune": True}, ["0", "1"]),
        ("24576 MiB, 8.9", {"processes": 2}, ["0", "1"]),
    ],
)
def test_gpu_slots_shares_gpus_by_memory_if_backbone_is_frozen(
    mock_driver, row, head_settings, expected_slots
):
    mock_driver(rows=[row] * 2)
    assert list_gpu_slots(create_nodes(**head_settings)) == expected_slots


@pytest.mark.parametrize(
    ("visible_devices", "expected_slots"),
    [
        (None, ["MIG-small", "MIG-large", "MIG-shared"]),
        ("0", ["0"]),
        ("MIG-small", ["MIG-small"]),
        ("MIG-large", ["MIG-large"] * 5),
        ("MIG-shared", ["MIG-shared"]),
    ],
)
def test_gpu_slots_uses_memory_of_mig_instance(mock_driver, monkeypatch, visible_devices, expected_slots):
    mock_driver(MIG_GPU, ["81920 MiB, 8.0"])
    if visible_devices is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices)
    assert list_gpu_slots(create_nodes()) == expected_slots


@pytest.mark.parametrize(
    ("visible_devices", "device_order", "expected_count"),
    [("GPU-ab22", "FASTEST_FIRST", 3), ("1", "PCI_BUS_ID", 3), ("1", "FASTEST_FIRST", 1)],
)
def test_gpu_slots_uses_memory_of_selected_gpu_if_unambiguous(
    mock_driver, monkeypatch, visible_devices, device_order, expected_count
):
    mock_driver(MIXED_GPUS, ["4096 MiB, 7.5", "24576 MiB, 8.9"])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices)
    monkeypatch.setenv("CUDA_DEVICE_ORDER", device_order)
    assert list_gpu_slots(create_nodes()) == [visible_devices] * expected_count


@pytest.mark.parametrize(
    ("torch_cuda", "banner", "capability", "expected_pattern"),
    [
        ("13.0", CUDA_12_BANNER, 8.9, r"CUDA 13\.0.*CUDA 12\.4.*pip install torch.* cu126$"),
        ("13.0", CUDA_12_BANNER, 12.0, "update the driver"),
        ("13.0", "CUDA Version: 11.8", 8.9, "update the driver"),
        ("13.0", CUDA_13_BANNER, 7.0, r"compute capability 7\.0.* cu126$"),
        (None, CUDA_13_BANNER, 8.9, "without CUDA.* cu130$"),
    ],
)
def test_plan_device_reports_cpu_and_fix_for_incompatible_torch(
    mock_driver, monkeypatch, torch_cuda, banner, capability, expected_pattern
):
    mock_driver(rows=[f"24576 MiB, {capability}"] * 2, banner=banner)
    monkeypatch.setattr("wsod.runtime.gpus.read_torch_cuda_version", lambda: torch_cuda)
    device_plan = plan_device("auto", create_nodes())
    assert not device_plan.uses_gpu
    assert re.match(f"the CPU, since .*{expected_pattern}", device_plan.description)
    assert plan_device("auto", create_nodes(), check_torch=False).uses_gpu


@pytest.mark.parametrize(("torch_cuda", "banner"), [("13.0", CUDA_13_BANNER), ("12.6", CUDA_12_BANNER)])
def test_plan_device_names_compatible_gpus(mock_driver, monkeypatch, torch_cuda, banner):
    mock_driver(banner=banner)
    monkeypatch.setattr("wsod.runtime.gpus.read_torch_cuda_version", lambda: torch_cuda)
    assert plan_device("auto", create_nodes()) == DevicePlan(
        True, 6, "2 × NVIDIA L4 (concurrent GPU jobs: 6)"
    )
    assert not plan_device("cpu", create_nodes()).uses_gpu


def test_plan_device_explains_missing_gpu(mock_driver, monkeypatch):
    mock_driver("Failed to initialize NVML", exit_code=9)
    assert plan_device("auto", create_nodes()).description == "the CPU, since nvidia-smi lists no GPU"
    assert plan_device("cuda", create_nodes()).uses_gpu  # A cluster's login node has none.
    mock_driver()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "CUDA_VISIBLE_DEVICES='' selects no GPU" in plan_device("auto", create_nodes()).description


def test_torch_device_error_includes_install_command(mock_driver, monkeypatch):
    mock_driver(banner=CUDA_12_BANNER)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    with pytest.raises(WsodError, match="device=cuda.*CUDA 12.4.*pip install"):
        resolve_torch_device.__wrapped__("cuda")


def test_read_torch_cuda_version_does_not_import_torch(tmp_path):
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch" / "__init__.py").write_text("raise SystemExit('torch was imported')")
    (tmp_path / "torch" / "version.py").write_text("cuda: str | None = '12.6'")
    code = "from wsod.runtime.gpus import read_torch_cuda_version; print(read_torch_cuda_version())"
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    output = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, env=environment, text=True)
    assert output == "12.6\n"


def test_lock_gpus_assigns_concurrent_jobs_distinct_gpus(tmp_path):
    command = [sys.executable, "-c", LOCK_GPU_SCRIPT, tmp_path]
    jobs = []
    assigned_ids = []
    for _ in range(3):
        jobs.append(
            subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        )
        assigned_ids.append(jobs[-1].stdout.readline().strip())
    for job in jobs:
        job.communicate("\n")
    assert assigned_ids == ["4", "7", "4 7"]


def test_workflow_requests_gpu_only_for_jobs_that_use_one(finished_project, mock_driver, tiny_weights):
    mock_driver()
    backbone = {"name": "test_resnet", "weights": str(tiny_weights)}
    fast = finished_project.with_settings(name="fast", device="cuda", nodes={"backbone": backbone})
    jobs = fast.run_snakemake("--dry-run", "--quiet", "host").stdout.split("rule compute_")[1:]
    gpu_rules = {job.partition(":")[0] for job in jobs if re.search(r"resources:.*gpu=1", job)}
    assert {"features", "refiner", "detector"} <= gpu_rules
    assert not gpu_rules & {"edges", "survey", "discovery", "p2", "label", "evaluate"}


def test_check_opencv_names_a_missing_contrib_module(finished_project, monkeypatch):
    monkeypatch.delattr("cv2.ximgproc")
    finished_project.create_planner().check_opencv()
    with pytest.raises(WsodError, match="opencv-python is installed over"):
        finished_project.with_overrides(
            nodes={"p1": {"kind": "selective_search"}}
        ).create_planner().check_opencv()
