"""Time wsod's implementation of an operation against a baseline library's."""

import sys
import time
from collections.abc import Callable
from typing import Any

import numba
import torch

from benchmarks.tables import format_check, format_milliseconds, format_speedup
from benchmarks.timing import time_call


class Comparison:
    """Times pairs of implementations, and records the cases in which their outputs disagree."""

    def __init__(self, thread_count: int) -> None:
        self.thread_count = thread_count
        self.failed_cases: list[str] = []
        self.time_columns = ["Baseline, ms", "wsod, ms", "Speedup"]
        if thread_count > 1:
            self.time_columns += [f"On {thread_count} threads, ms", "Speedup"]

    def compare_timings(
        self, run_baseline: Callable[[], Any], run_wsod: Callable[[], Any], image_count: int = 1
    ) -> tuple[Any, Any, list[str]]:
        """Time two implementations on one thread, and then wsod's on `thread_count` threads.

        Single-threaded calls are measured in CPU time, which is the least sensitive to other load.

        Args:
            run_baseline: Calls the baseline.
            run_wsod: Calls wsod's implementation.
            image_count: The number of images per call. Times are reported per image.

        Returns:
            The baseline's output, wsod's output, and the table cells for `time_columns`.
        """
        numba.set_num_threads(1)
        torch.set_num_threads(1)
        run_wsod()  # compiles the kernels
        expected, baseline_seconds = time_call(run_baseline, time.process_time)
        actual, seconds = time_call(run_wsod, time.process_time)
        cells = [
            format_milliseconds(baseline_seconds / image_count),
            format_milliseconds(seconds / image_count),
            format_speedup(baseline_seconds, seconds),
        ]
        if self.thread_count > 1:
            numba.set_num_threads(self.thread_count)
            _, seconds = time_call(run_wsod)
            cells += [format_milliseconds(seconds / image_count), format_speedup(baseline_seconds, seconds)]
        return expected, actual, cells

    def record_agreement(self, agrees: bool, case: str) -> str:
        """Record whether the output of `case` `agrees` with the baseline's, and return the table cell."""
        if not agrees:
            self.failed_cases.append(case)
        return format_check(agrees)


def exit_on_disagreement(*comparisons: Comparison) -> None:
    failed_cases = [case for comparison in comparisons for case in comparison.failed_cases]
    if failed_cases:
        sys.exit(f"wsod and the baseline disagree: {'; '.join(failed_cases)}")
