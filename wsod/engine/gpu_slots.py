"""Decide at planning time whether jobs request a GPU, and how many may share one."""

from collections import Counter
from dataclasses import dataclass

from wsod.graph.topology import Nodes
from wsod.runtime.devices import Device
from wsod.runtime.gpus import Gpu, explain_missing_gpu, find_torch_incompatibility, list_visible_gpus

MEMORY_PER_JOB_MB = 8000
MAX_JOBS_PER_GPU = 8


@dataclass(frozen=True)
class DevicePlan:
    """Whether jobs request a GPU, how many can run locally at once, and a `description` for the user."""

    uses_gpu: bool
    slot_count: int
    description: str


def plan_device(requested_device: Device, nodes: Nodes, check_torch: bool = True) -> DevicePlan:
    """Resolve the `device` setting against the local GPUs.

    Args:
        requested_device: The `device` setting.
        nodes: The run's graph.
        check_torch: False if jobs run in another environment, whose torch may differ from this one's.
    """
    if requested_device == "cpu":
        return DevicePlan(False, 0, "the CPU (device=cpu)")
    if requested_device == "mps":  # jobs share it, as they share the memory
        return DevicePlan(False, 0, "Apple's GPU (device=mps)")
    gpus = list_visible_gpus()
    problem = None
    if not gpus:
        problem = explain_missing_gpu()
    elif check_torch:
        problem = find_torch_incompatibility(gpus)
    if problem and requested_device == "cuda":  # Jobs may run on a cluster, so this is not an error yet.
        return DevicePlan(True, 0, f"a GPU is required (device=cuda), but on this machine {problem}")
    if problem:
        return DevicePlan(False, 0, f"the CPU, since {problem}")
    slot_count = len(_allocate_slots(gpus, nodes))
    names = ", ".join(f"{count} × {name}" for name, count in Counter(gpu.name for gpu in gpus).items())
    return DevicePlan(True, slot_count, f"{names} (concurrent GPU jobs: {slot_count})")


def list_gpu_slots(nodes: Nodes) -> list[str]:
    """Return each visible GPU's device ID, repeated once for each job of `nodes` that it can hold."""
    return _allocate_slots(list_visible_gpus(), nodes)


def _allocate_slots(gpus: list[Gpu], nodes: Nodes) -> list[str]:
    """Jobs on a frozen backbone need little memory, so they share a GPU. Fine-tuning needs all of it."""
    device_ids = [gpu.device_id for gpu in gpus]
    if not gpus or any(node.tunes_backbone or node.devices > 1 for node in nodes.values()):
        return device_ids
    jobs_per_gpu = min(gpu.memory_mb for gpu in gpus) // MEMORY_PER_JOB_MB
    return device_ids * min(max(jobs_per_gpu, 1), MAX_JOBS_PER_GPU)
