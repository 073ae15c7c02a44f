"""Tune the allocator and the garbage collector. Use it only in processes that wsod starts."""

import atexit
import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# mallopt parameters, from <malloc.h>.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None

# Frozen objects are not finalized, and extensions such as Triton's would print each as a leak at exit.
atexit.register(gc.unfreeze)


def keep_freed_memory() -> None:
    """Make glibc reuse freed buffers. By default it unmaps them after each layer, causing page faults."""
    if GLIBC:
        GLIBC.mallopt(M_TRIM_THRESHOLD, 256 << 20)
        GLIBC.mallopt(M_MMAP_THRESHOLD, 32 << 20)


def release_freed_memory() -> None:
    """Return free heap pages to the system. Small live results between freed buffers fragment the heap."""
    if GLIBC:
        GLIBC.malloc_trim(0)


@contextmanager
def suspend_garbage_collection() -> Iterator[None]:
    """Disable the GC in a block that creates many long-lived objects. Scanning them can double its time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
