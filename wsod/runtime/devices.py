"""Resolve the `device` setting for torch and for the kernels."""

from functools import cache
from importlib.util import find_spec
from typing import Literal

from wsod.errors import WsodError
from wsod.runtime.progress import log

Device = Literal["auto", "cpu", "cuda", "mps"]


@cache
def resolve_torch_device(requested_device: Device) -> str:
    """Return "cuda", "mps" or "cpu" for `requested_device`. An unusable "cuda" or "mps" raises WsodError."""
    if requested_device == "cpu":
        return "cpu"
    import torch

    if requested_device == "mps":
        if not torch.backends.mps.is_available():
            raise WsodError("device=mps, but torch finds no Apple GPU. Use device=auto.")
        return "mps"
    if not torch.cuda.is_available():
        if requested_device == "cuda":
            raise WsodError(f"device=cuda, but torch finds no GPU: {_explain_unavailable_cuda()}")
        return "cpu"
    try:
        # A GPU that this build does not support fails only when a kernel is launched.
        torch.ones(1, device="cuda").add(1).item()
    except RuntimeError as error:
        problem = f"torch cannot use the GPU: {str(error).strip().splitlines()[0]}"
        if requested_device == "cuda":
            raise WsodError(f"device=cuda, but {problem}. Check the driver, or use device=auto.") from None
        log.info(f"computing on the CPU, since {problem}")
        return "cpu"
    log.info(f"computing on {torch.cuda.get_device_name()}")
    return "cuda"


def _explain_unavailable_cuda() -> str:
    from wsod.runtime.gpus import explain_missing_gpu, find_torch_incompatibility, list_visible_gpus

    gpus = list_visible_gpus()
    if not gpus:
        return f"{explain_missing_gpu()}. Use device=auto to compute on the CPU."
    return find_torch_incompatibility(gpus) or "check the NVIDIA driver, or use device=auto."


@cache
def resolve_kernel_device(requested_device: Device) -> Literal["cpu", "cuda"]:
    """Return the kernels' device for `requested_device`. An unusable "cuda" raises WsodError."""
    if requested_device in ("cpu", "mps") or (requested_device == "auto" and find_spec("cupy") is None):
        return "cpu"
    from wsod.kernels.devices import cuda_problem

    problem = cuda_problem()
    if problem and requested_device == "cuda":
        raise WsodError(f"device=cuda, but the GPU kernels cannot run: {problem}")
    return "cpu" if problem else "cuda"
