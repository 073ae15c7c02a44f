"""The file through which jobs report their progress to `wsod run`: a header, then one JSON line an event."""

import json
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

CLEAR_LINE = "\r\x1b[K"
MIN_EVENT_INTERVAL_SECONDS = 1


class ProgressHeader(NamedTuple):
    step_count: int
    has_bar: bool  # whether `wsod run` draws a bar on the terminal's last line


class ProgressEvent(NamedTuple):
    step: str
    shard: str
    fraction: float = 0  # of the job's present loop
    seconds_left: float = 0  # in that loop
    is_finished: bool = False


def get_events_path(plan_path: Path) -> Path:
    return plan_path.with_suffix(".progress")


def parse_events(lines: list[bytes]) -> list[ProgressEvent]:
    """Parse the event `lines`, and skip any that concurrent writers on a network file system have damaged."""
    events = []
    for line in lines:
        with suppress(ValueError, TypeError):
            events.append(ProgressEvent(*json.loads(line)))
    return events


class JobReporter:
    """Reports the job for `step` and `shard` to the file at `path`, if `wsod run` has created it.

    Attributes:
        step_label: The step's number, as in "[3/12] ", or "" if nothing is listening.
        has_bar: Whether log lines must first erase a progress bar.
    """

    def __init__(self, path: Path, step: str, shard: str) -> None:
        self._path = path
        self._event = ProgressEvent(step, shard)
        self._next_event_time = 0.0
        self.step_label = ""
        self.has_bar = False
        self._append(self._event)
        with suppress(OSError, ValueError, TypeError):
            header_line, *lines = path.read_bytes().splitlines()
            step_count, self.has_bar = ProgressHeader(*json.loads(header_line))
            steps = list(dict.fromkeys(event.step for event in parse_events(lines)))
            self.step_label = f"[{steps.index(step) + 1}/{max(step_count, len(steps))}] "

    def report_loop(self, fraction: float, seconds_left: float) -> None:
        """Report the completed `fraction` of the present loop, and its `seconds_left`."""
        if time.monotonic() >= self._next_event_time:
            self._next_event_time = time.monotonic() + MIN_EVENT_INTERVAL_SECONDS
            self._append(self._event._replace(fraction=fraction, seconds_left=seconds_left))

    def report_end(self) -> None:
        self._append(self._event._replace(fraction=1, is_finished=True))

    def _append(self, event: ProgressEvent) -> None:
        with suppress(OSError):  # progress must never fail a job
            if self._path.exists():
                with self._path.open("ab", buffering=0) as file:
                    file.write(json.dumps(event).encode() + b"\n")
