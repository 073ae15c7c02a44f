"""A stand-in for CuPy in the CUDA simulator, which fails where CuPy would: on mixing in a host array."""

import numpy as np

from wsod.kernels.gpu_backend import GpuBackend


def iter_arrays(value):
    if isinstance(value, list | tuple):
        for item in value:
            yield from iter_arrays(item)
    elif isinstance(value, np.ndarray):
        yield value


def call_on_device(function, *arguments, **options):
    assert all(isinstance(array, DeviceArray) for array in iter_arrays(arguments)), (
        f"host array in {function}"
    )
    if "out" in options:
        options["out"] = view_on_host(options["out"])
    result = function(*view_on_host(arguments), **options)
    return result.view(DeviceArray) if isinstance(result, np.ndarray) else result


def view_on_host(value):
    if isinstance(value, list | tuple):
        items = [view_on_host(item) for item in value]
        return value._make(items) if hasattr(value, "_make") else type(value)(items)
    return value.view(np.ndarray) if isinstance(value, np.ndarray) else value


class DeviceArray(np.ndarray):
    __cuda_array_interface__ = {}

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return call_on_device(getattr(ufunc, method), *inputs, **options)

    def get(self):
        return np.array(self)


class MockCupy:
    def asarray(self, values):
        return np.asarray(values).view(DeviceArray)

    def __getattr__(self, name):
        return lambda *arguments, **options: call_on_device(getattr(np, name), *arguments, **options)


def install_mock_cupy():
    """Make `GpuBackend` use the mock, and return the list to which each launched kernel is appended."""
    launch_kernel = GpuBackend.launch_kernel
    launches = []

    def launch_on_device(backend, kernel, *arguments):
        launches.append(kernel)
        call_on_device(launch_kernel, backend, kernel, *arguments)

    GpuBackend.__init__ = lambda backend: setattr(backend, "xp", MockCupy())
    GpuBackend.launch_kernel = launch_on_device
    return launches
