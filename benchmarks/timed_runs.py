"""Run and time `wsod` in a subprocess."""

import subprocess
import sys
import time
from collections.abc import Iterable

WSOD_COMMAND = [sys.executable, "-m", "wsod"]


def build_set_options(assignments: Iterable[str]) -> list[str]:
    """Return a `--set` option for each KEY.PATH=VALUE in `assignments`."""
    return [f"--set={assignment}" for assignment in assignments]


def time_command(*command: object) -> float:
    """Run `command` with its output on standard error, and return its wall time in seconds."""
    start_time = time.perf_counter()
    subprocess.run(list(map(str, command)), check=True, stdout=sys.stderr)
    return time.perf_counter() - start_time


def time_wsod_command(*arguments: object) -> float:
    return time_command(*WSOD_COMMAND, *arguments)
