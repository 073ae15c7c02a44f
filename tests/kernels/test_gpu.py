import sys
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.kernels.scenes import make_clustered_boxes, make_outline_scene
from tests.kernels.processes import run_python
from wsod.kernels import cuda_problem, edge_boxes, nms
from wsod.kernels.backend import Backend
from wsod.kernels.devices import is_gpu_faster

CASES = ["check_edge_boxes", "check_device_arrays", "check_nms"]


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_simulator_matches_the_cpu_kernels(case):
    code = f"from tests.kernels.gpu_cases import run_in_simulator; run_in_simulator({case!r})"
    run_python("-c", code, NUMBA_ENABLE_CUDASIM=1)


@pytest.mark.parametrize("case", CASES)
def test_gpu_matches_the_cpu_kernels(case):
    if problem := cuda_problem():
        pytest.skip(problem)
    from tests.kernels import gpu_cases

    getattr(gpu_cases, case)()


@pytest.mark.slow
def test_gpu_benchmark_runs_in_the_simulator_without_the_pipeline_packages():
    hide_packages = "import sys; sys.modules.update(zarr=None, snakemake=None, pydantic=None, cv2=None)"
    report = run_python(
        "-c", f"{hide_packages}; from benchmarks.gpu import main; main()", NUMBA_ENABLE_CUDASIM=1
    )
    assert report.count("| yes |") == 2


@pytest.fixture
def compiled_kernels(monkeypatch):
    """Make each launch compile its kernel and run its step on the CPU. Yields each kernel's name and PTX."""
    if find_spec("numba_cuda") is None:
        pytest.skip("compiling to PTX needs numba-cuda")
    from numba import cuda
    from numba.cuda.typing.typeof import typeof

    from wsod.kernels.gpu_backend import GpuBackend

    # Compiling a helper asks for the current device, even when the target is given.
    device = SimpleNamespace(compute_capability=(9, 0))
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: device)
    monkeypatch.setattr("wsod.kernels.devices.cuda_problem", lambda: None)
    kernels = {}
    launch_step = GpuBackend.run_step
    partition_on_gpu = GpuBackend.partition_graph

    def compile_kernel(backend, kernel, block_count, block_size, *arguments):
        name = kernel.py_func.__qualname__
        if name not in kernels:
            kernels[name], _ = cuda.compile_ptx(kernel.py_func, tuple(map(typeof, arguments)), cc=(9, 0))

    def run_step(backend, *arguments, **options):
        launch_step(backend, *arguments, **options)
        Backend().run_step(*arguments, **options)

    def partition_graph(backend, neighbors):
        partition_on_gpu(backend, neighbors)
        return Backend().partition_graph(neighbors)

    monkeypatch.setattr(GpuBackend, "__init__", lambda backend: None)
    for method in (run_step, partition_graph):
        monkeypatch.setattr(GpuBackend, method.__name__, method)
    monkeypatch.setattr(GpuBackend, "launch_kernel", compile_kernel)
    yield kernels
    for name, ptx in kernels.items():
        assert ".target sm_90" in ptx, name
        # Fused or approximate float32 arithmetic would round unlike the CPU's, which the simulator hides.
        for instruction in ("fma.rn.f32", ".approx.f32", "div.full"):
            assert instruction not in ptx, name


@pytest.mark.slow
def test_edge_boxes_kernels_compile_to_ptx(compiled_kernels):
    edge_boxes(*make_outline_scene(64, 64, 0)[:2], device="cuda")
    assert "atom.global.min" in compiled_kernels["_merge_components"]
    assert "st.global.f32" in compiled_kernels["run__refine_window"]
    assert "div.rn.f32" in compiled_kernels["run__compute_mask_word"]
    assert "bar.sync" in compiled_kernels["_select_boxes"]


@pytest.mark.slow
def test_float64_nms_kernels_compile_to_ptx(compiled_kernels):
    boxes, scores = make_clustered_boxes(10, 0)
    nms(boxes.astype(float), scores, 0.5, device="cuda")
    assert "div.rn.f64" in compiled_kernels["run__compute_mask_word"]


def test_is_gpu_faster_only_from_a_measured_size(monkeypatch):
    monkeypatch.setattr("wsod.kernels.devices.MIN_GPU_EDGE_PIXELS", None)
    assert not is_gpu_faster(10**12)
    monkeypatch.setattr("wsod.kernels.devices.MIN_GPU_EDGE_PIXELS", 100)
    assert [is_gpu_faster(99), is_gpu_faster(100)] == [False, True]


@pytest.mark.parametrize(
    "cupy, reason",
    [
        (None, "CuPy cannot be imported .* `cuda13` extra"),
        (SimpleNamespace(zeros=lambda size: 1 / 0), "no usable CUDA device.*ZeroDivisionError"),
    ],
)
def test_unusable_gpu_raises_with_the_reason(monkeypatch, request, cupy, reason):
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setitem(sys.modules, "numba_cuda", SimpleNamespace())
    cuda_problem.cache_clear()
    request.addfinalizer(cuda_problem.cache_clear)
    with pytest.raises(RuntimeError, match=reason):
        nms([[0, 0, 1, 1]], [1], 0.5, device="cuda")
    with pytest.raises(RuntimeError, match=reason):
        edge_boxes(np.zeros((9, 9)), np.zeros((9, 9)), device="cuda")
