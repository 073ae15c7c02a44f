"""Compile kernels with a disk cache that cannot go stale.

Numba checks only the file of the function that it caches, and misses a changed helper or constant in another.
So the cache directory is named by a hash of every source file of this package.
"""

import hashlib
import os
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

PACKAGE_DIRECTORY = Path(__file__).resolve().parent
# Any: Numba creates its settings at run time, where a type checker cannot see them.
numba_settings: Any = numba.config


def cpu_kernel(function: Function, **options: Any) -> Function:
    """Compile `function` on its first call with Numba `options`, without the GIL or bounds checks."""
    directory = find_cache_directory()
    # Numba reads the setting when it decorates, so other users of Numba in this process keep their own.
    previous_directory = numba_settings.CACHE_DIR
    numba_settings.CACHE_DIR = str(directory or previous_directory)
    try:
        jit = numba.njit(cache=directory is not None, nogil=True, error_model="numpy", **options)
        return cast(Function, jit(function))
    finally:
        numba_settings.CACHE_DIR = previous_directory


def in_place_cpu_kernel(function: Function) -> Function:
    """Like `cpu_kernel`, for a `function` that allocates no array and so needs no reference counting."""
    return cpu_kernel(function, _nrt=False)


def portable_function(function: Function) -> Function:
    """Register `function` as a helper that CPU kernels, GPU kernels and plain Python can all call."""
    return cast(Function, register_jitable(forceinline=True, error_model="numpy")(function))


@cache
def find_cache_directory() -> Path | None:
    """Return the first writable cache directory, or None: then each process compiles for itself."""
    source_hash = hashlib.sha256()
    for source in sorted(PACKAGE_DIRECTORY.glob("*.py")):
        source_hash.update(source.read_bytes())
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111 (Path.home can raise)
    for root in filter(
        None, [numba_settings.CACHE_DIR, PACKAGE_DIRECTORY / "__pycache__", Path(user_cache, "wsod")]
    ):
        directory = Path(root, f"kernels-{source_hash.hexdigest()[:16]}")
        try:
            directory.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=directory).close()
        except OSError:
            continue
        return directory
    return None
