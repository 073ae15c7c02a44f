"""Time function calls, and identify the processor."""

import math
import platform
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

# A call is repeated for at least this long, so that short calls are timed reliably.
MIN_TOTAL_SECONDS = 0.15
# The first call may incur page faults, so it is repeated unless that exceeds `SLOW_CALL_SECONDS`.
MIN_CALL_COUNT = 3
SLOW_CALL_SECONDS = 1.5


def time_call(function: Callable[[], T], clock: Callable[[], float] = time.perf_counter) -> tuple[T, float]:
    """Call `function` repeatedly, and return its result and its minimum time in seconds on `clock`."""
    total_seconds = 0.0
    min_seconds = math.inf
    call_count = 0
    while total_seconds < (MIN_TOTAL_SECONDS if call_count >= MIN_CALL_COUNT else SLOW_CALL_SECONDS):
        start_time = clock()
        result = function()
        seconds = clock() - start_time
        total_seconds += seconds
        min_seconds = min(min_seconds, seconds)
        call_count += 1
    return result, min_seconds


def get_processor_name() -> str:
    cpuinfo_path = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.*)", cpuinfo_path.read_text()) if cpuinfo_path.exists() else None
    return match[1] if match else platform.processor() or platform.machine()
