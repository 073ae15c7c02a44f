"""Whether the GPU kernels can run, and why not."""

from functools import cache
from importlib import import_module

from wsod.kernels.compilation import numba_settings

# The smallest batch, in edge map pixels, on which `python -m benchmarks.gpu` has shown Edge Boxes to be
# faster on a GPU than on its host's cores. It is None while there is no such measurement.
MIN_GPU_EDGE_PIXELS: int | None = None


@cache
def cuda_problem() -> str | None:
    """Return why the GPU kernels cannot run here, or None if they can."""
    if numba_settings.ENABLE_CUDASIM:
        return None
    for module, package in (("cupy", "CuPy"), ("numba_cuda", "numba-cuda")):
        try:
            import_module(module)
        except ImportError as error:
            return f"{package} cannot be imported ({error}); install wsod with its `cuda12` or `cuda13` extra"
    try:
        import_module("cupy").zeros(1)
        import_module("numba.cuda").current_context()
        import_module("numba.cuda.cudadrv.nvvm").NVVM()
        # numba-cuda loads most of itself only to compile, and then fails beside a NumPy that is too new.
        import_module("numba.cuda").compile_ptx_for_current_device(lambda: None, ())
    except Exception as error:  # Drivers and toolkits fail with types of their own.
        return f"no usable CUDA device, driver or compiler ({type(error).__name__}: {error})"
    return None


def is_gpu_requested(device: str) -> bool:
    """Whether `device` names the GPU. Asking for one that cannot be used is an error, never a fallback."""
    if device == "cpu":
        return False
    if device != "cuda":
        raise ValueError(f"device must be 'cpu' or 'cuda', not {device!r}")
    if problem := cuda_problem():
        raise RuntimeError(f"device 'cuda' cannot be used: {problem}")
    return True


def is_gpu_faster(edge_pixel_count: int) -> bool:
    """Whether a GPU has been measured to win at Edge Boxes on a batch of `edge_pixel_count` pixels."""
    return MIN_GPU_EDGE_PIXELS is not None and edge_pixel_count >= MIN_GPU_EDGE_PIXELS


def is_device_array(values: object) -> bool:
    """Whether `values` is in GPU memory, as a CuPy array or a CUDA tensor is."""
    return hasattr(values, "__cuda_array_interface__")
