"""Detect NVIDIA GPUs and whether the installed torch supports them, without the slow `import torch`."""

import os
import re
import runpy
import subprocess
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path

# Lines of `nvidia-smi -L`. A MIG profile is [<compute slices>c.]<GPU slices>g.<memory>gb.
GPU_LINE = re.compile(r"GPU (?P<index>\d+): (?P<name>.*?)(?: \(UUID: (?P<uuid>\S+)\))?\s*$")
MIG_LINE = re.compile(
    r"\s*(?P<name>MIG (?:(?P<compute_slices>\d+)c\.)?(?P<gpu_slices>\d+)g\.(?P<gigabytes>\d+)gb\S*)"
    r".*\(UUID: (?P<uuid>\S+)\)"
)
# Drivers from 610 on print "CUDA UMD Version".
DRIVER_CUDA_VERSION = re.compile(r"CUDA (?:UMD )?Version\s*: (\d+\.\d+)")
MIN_CUDA_13_CAPABILITY = 7.5
MAX_CUDA_12_6_CAPABILITY = 9.0
TORCH_INSTALL_COMMAND = (
    "pip uninstall -y torch torchvision && pip install uv && "
    "python -m uv pip install torch torchvision --torch-backend {build}"
)


@dataclass(frozen=True)
class Gpu:
    """A GPU or a MIG instance.

    Attributes:
        device_id: Its entry in CUDA_VISIBLE_DEVICES.
        name: The product name.
        uuid: Its UUID, with the prefix `GPU-` or `MIG-`.
        memory_mb: Its total memory, or 0 if the driver does not report it.
        capability: Its compute capability, or None if the driver does not report it.
        mig_instances: The instances into which it is partitioned.
    """

    device_id: str
    name: str
    uuid: str
    memory_mb: int
    capability: float | None
    mig_instances: list["Gpu"] = field(default_factory=list)


def list_visible_gpus() -> list[Gpu]:
    """Return the GPUs and MIG instances that the driver lists and CUDA_VISIBLE_DEVICES allows."""
    gpus = _list_physical_gpus()
    visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible_devices is None:
        return [instance for gpu in gpus for instance in gpu.mig_instances] or gpus
    visible_gpus = []
    for device_id in dict.fromkeys(entry.strip() for entry in visible_devices.split(",")):
        gpu = _resolve_device_id(device_id, gpus)
        if gpu is None:  # CUDA ignores an invalid entry and all that follow it.
            break
        visible_gpus.append(replace(gpu, device_id=device_id))
    return visible_gpus


def explain_missing_gpu() -> str:
    """Return why `list_visible_gpus` is empty, as a clause."""
    if _list_physical_gpus():
        return f"CUDA_VISIBLE_DEVICES={os.environ.get('CUDA_VISIBLE_DEVICES')!r} selects no GPU"
    return "nvidia-smi lists no GPU"


def find_torch_incompatibility(gpus: list[Gpu]) -> str | None:
    """Return why the installed torch cannot use `gpus` and how to fix that, or None if no reason is known."""
    torch_cuda = read_torch_cuda_version()
    driver_match = DRIVER_CUDA_VERSION.search(_run_nvidia_smi())
    driver_cuda = driver_match[1] if driver_match else None
    capabilities = [gpu.capability for gpu in gpus if gpu.capability]
    is_pre_turing = any(capability < MIN_CUDA_13_CAPABILITY for capability in capabilities)
    is_post_hopper = any(capability > MAX_CUDA_12_6_CAPABILITY for capability in capabilities)

    if torch_cuda is None:
        reason = "the installed torch is built without CUDA"
    elif driver_cuda and _parse_major(driver_cuda) < _parse_major(torch_cuda):
        reason = f"torch is built for CUDA {torch_cuda}, but the NVIDIA driver supports CUDA {driver_cuda}"
    elif is_pre_turing and _parse_major(torch_cuda) >= 13:
        reason = f"torch is built for CUDA {torch_cuda}, which dropped compute capability {min(capabilities)}"
    else:
        return None

    driver_major = _parse_major(driver_cuda) if driver_cuda else 13
    if driver_major < 12 or (driver_major == 12 and is_post_hopper):
        return f"{reason}. To use the GPU, update the driver to version 580 or later"
    build = "cu126" if driver_major == 12 or is_pre_turing else "cu130"
    return f"{reason}. To use the GPU, run: {TORCH_INSTALL_COMMAND.format(build=build)}"


def read_torch_cuda_version() -> str | None:
    """Return `torch.version.cuda`, such as "13.0", without importing torch."""
    spec = find_spec("torch")
    assert spec and spec.origin
    return runpy.run_path(str(Path(spec.origin).with_name("version.py")))["cuda"]


def _parse_major(version: str) -> int:
    return int(version.partition(".")[0])


def _run_nvidia_smi(*arguments: str) -> str:
    """Return the standard output of nvidia-smi with `arguments`, or "" if there is no working driver."""
    command = ["nvidia-smi", *arguments]
    try:
        return subprocess.run(command, capture_output=True, timeout=20, check=True).stdout.decode(
            errors="replace"
        )
    except (OSError, subprocess.SubprocessError):
        return ""


def _list_physical_gpus() -> list[Gpu]:
    listing = _run_nvidia_smi("-L")
    if not listing:
        return []
    rows = iter(_run_nvidia_smi("--query-gpu=memory.total,compute_cap", "--format=csv,noheader").splitlines())
    gpus: list[Gpu] = []
    for line in listing.splitlines():
        if match := GPU_LINE.match(line):
            gpus.append(_parse_gpu(match, next(rows, "")))
        elif match := MIG_LINE.match(line):
            gpus[-1].mig_instances.append(_parse_mig_instance(match, gpus[-1]))
    return gpus


def _parse_gpu(match: re.Match[str], row: str) -> Gpu:
    """Combine a `GPU_LINE` `match` with its CSV `row`, in which either value may be "[N/A]"."""
    memory_match = re.search(r"(\d+) MiB", row)
    capability_match = re.search(r", (\d+\.\d+)", row)
    memory_mb = int(memory_match[1]) if memory_match else 0
    capability = float(capability_match[1]) if capability_match else None
    return Gpu(match["index"], match["name"], match["uuid"] or "", memory_mb, capability)


def _parse_mig_instance(match: re.Match[str], parent: Gpu) -> Gpu:
    memory_mb = int(match["gigabytes"]) * 1000
    if match["compute_slices"]:  # Compute instances share the memory of their GPU instance.
        memory_mb = memory_mb * int(match["compute_slices"]) // int(match["gpu_slices"])
    return Gpu(match["uuid"], f"{parent.name} {match['name']}", match["uuid"], memory_mb, parent.capability)


def _resolve_device_id(device_id: str, gpus: list[Gpu]) -> Gpu | None:
    """Return the device of `gpus` that `device_id`, an index or a unique UUID prefix, selects."""
    if device_id.isdecimal():
        if int(device_id) >= len(gpus):
            return None
        # By default CUDA numbers the fastest GPU first, while nvidia-smi numbers them by PCI bus.
        is_pci_order = os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
        if not is_pci_order and len({gpu.name for gpu in gpus}) > 1:
            names = " or ".join(dict.fromkeys(gpu.name for gpu in gpus))
            memory_mb = min(_get_default_instance(gpu).memory_mb for gpu in gpus)
            return Gpu(device_id, names, uuid="", memory_mb=memory_mb, capability=None)
        return _get_default_instance(gpus[int(device_id)])
    if not device_id.startswith(("GPU-", "MIG-")):
        return None
    devices = [device for gpu in gpus for device in (gpu, *gpu.mig_instances)]
    matching_devices = [device for device in devices if device.uuid.startswith(device_id)]
    return _get_default_instance(matching_devices[0]) if len(matching_devices) == 1 else None


def _get_default_instance(gpu: Gpu) -> Gpu:
    """Selecting a partitioned `gpu` selects its first MIG instance."""
    return gpu.mig_instances[0] if gpu.mig_instances else gpu
