"""Imports, threads and the cache of compiled code."""

import shutil

import pytest

from tests.kernels.processes import ROOT, run_python

HELPER = """
from wsod.kernels.compilation import portable_function
@portable_function
def helper(): return {}
"""
CALLER = """
from wsod.kernels.compilation import cpu_kernel
from wsod.kernels.helper import helper
@cpu_kernel
def kernel(): return helper()
"""
CALL = "from wsod.kernels.caller import kernel; print(kernel(), len(kernel.stats.cache_hits))"


@pytest.fixture
def package(tmp_path):
    """A package with the real `compilation` and one kernel, whose helper is in another file."""
    package = tmp_path / "wsod" / "kernels"
    package.mkdir(parents=True)
    (package.parent / "__init__.py").touch()
    shutil.copy(ROOT / "kernels" / "compilation.py", package)
    (package / "helper.py").write_text(HELPER.format(1))
    (package / "caller.py").write_text(CALLER)
    return package


def call_kernel(package):
    """The kernel's result and its number of cache hits."""
    root = package.parents[1]
    return run_python(
        "-B", "-c", CALL, working_directory=root, NUMBA_CACHE_DIR=None, XDG_CACHE_HOME=root / "user"
    )


@pytest.mark.slow
def test_cache_is_invalidated_by_a_changed_helper(package):
    assert [call_kernel(package), call_kernel(package)] == ["1 0", "1 1"]
    (package / "helper.py").write_text(HELPER.format(2))
    assert call_kernel(package) == "2 0"


@pytest.mark.slow
def test_read_only_install_uses_the_user_cache_or_none(package):
    # A file in place of the directory stops even root, as permissions would not.
    (package / "__pycache__").touch()
    assert [call_kernel(package), call_kernel(package)] == ["1 0", "1 1"]
    user_cache = package.parents[1] / "user"
    shutil.rmtree(user_cache)
    user_cache.touch()
    assert call_kernel(package) == "1 0"


def test_imports_are_narrow_and_public_names_are_functions():
    code = """
import sys, wsod.kernels as kernels
kernels.roi_max_pool
assert "wsod.kernels.scoring" not in sys.modules
assert all(callable(getattr(kernels, name)) for name in kernels.__all__)
print([name for name in ("torch", "cv2", "pandas", "cupy", "numba.cuda") if name in sys.modules])
"""
    assert run_python("-c", code) == "[]"


def test_threads_follow_numba_and_do_not_nest():
    code = """
import numba
from wsod.kernels.threads import map_threads, get_thread_count
print(get_thread_count(), map_threads(lambda task: get_thread_count(), range(2)))
numba.set_num_threads(2)
print(get_thread_count())
"""
    assert run_python("-c", code, NUMBA_NUM_THREADS=3).splitlines() == ["3 [1, 1]", "2"]
