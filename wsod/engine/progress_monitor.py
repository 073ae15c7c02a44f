"""Show a run's step and overall time left: as a bar on a terminal, and as lines elsewhere."""

import json
import math
import os
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple, TextIO

from wsod.artifacts.directories import is_complete
from wsod.engine.plan import FINAL_ENTRY, Plan, get_plan_path
from wsod.engine.progress_events import (
    CLEAR_LINE,
    ProgressEvent,
    ProgressHeader,
    get_events_path,
    parse_events,
)
from wsod.graph.cost import divide_seconds, estimate_run_seconds
from wsod.graph.presets import PresetCost
from wsod.runtime.progress import log

JOB_START_SECONDS = 5  # for its imports, and for publishing its result
REPORT_SECONDS = 4
PRIOR_SECONDS = 15  # the observed speed outweighs the expected one after this much work
MAX_UNMEASURED_FRACTION = 0.9
POLL_SECONDS = 0.25
LOG_INTERVAL_SECONDS = 60
BAR_WIDTH = 24

JobKey = tuple[str, str]  # the step and the shard


class PendingJob(NamedTuple):
    seconds: float  # expected
    has_one_loop: bool  # whether the fraction of its loop is that of the whole job


class RunProgress:
    """Estimates the time left from the events of `jobs`. All times are seconds since the run started."""

    def __init__(self, jobs: Mapping[JobKey, PendingJob]) -> None:
        self._jobs = jobs
        self._start_times: dict[JobKey, float] = {}
        self._events: dict[JobKey, ProgressEvent] = {}
        self._slowdown = 1.0
        self.planned_step_count = len({step for step, _ in jobs})

    def add_event(self, event: ProgressEvent, now: float) -> None:
        self._start_times.setdefault((event.step, event.shard), now)
        self._events[event.step, event.shard] = event

    def list_steps(self) -> list[str]:
        """Return the label of each step that has started, such as "[3/12] features"."""
        steps = list(dict.fromkeys(step for step, _ in self._events))
        step_count = max(self.planned_step_count, len(steps))
        return [f"[{number}/{step_count}] {step}" for number, step in enumerate(steps, 1)]

    def get_current_step(self) -> str:
        """Return the label of the latest step that is running, or else of the latest to start."""
        labels = self.list_steps()
        running = {event.step for event in self._events.values() if not event.is_finished}
        running_labels = [label for label in labels if label.partition(" ")[2] in running]
        return (running_labels or labels or ["starting"])[-1]

    def estimate_seconds_left(self, now: float) -> float:
        """Scale the expected time of the remaining work by the speed of the work so far."""
        completed = {key: self._estimate_completed_seconds(key, now) for key in self._jobs}
        self._slowdown = (now + PRIOR_SECONDS) / (sum(completed.values()) + PRIOR_SECONDS)
        seconds_left = 0.0
        for key, job in self._jobs.items():
            loop_seconds = (
                self._events[key].seconds_left if key in self._events and not job.has_one_loop else 0
            )
            seconds_left += max((job.seconds - completed[key]) * self._slowdown, loop_seconds)
        return seconds_left

    def _estimate_completed_seconds(self, key: JobKey, now: float) -> float:
        job = self._jobs[key]
        event = self._events.get(key)
        if event is None:
            return 0
        if event.is_finished or (job.has_one_loop and event.fraction):
            return job.seconds * event.fraction
        return min((now - self._start_times[key]) / self._slowdown, MAX_UNMEASURED_FRACTION * job.seconds)


def list_pending_jobs(plan: Plan, cost: PresetCost | None) -> dict[JobKey, PendingJob]:
    """Return the jobs of `plan` whose artifacts are missing, with durations from the preset's `cost`."""
    tasks = plan.get_distinct_tasks()
    seconds = divide_seconds(
        estimate_run_seconds(cost, plan.images), {name: plan.nodes[name] for name in tasks}
    )
    jobs = {}
    for name, task in tasks.items():
        is_per_image = task.job_type == "per_image"
        shards = list(plan.shards) if is_per_image else [""]
        for shard in shards:
            if not is_complete(plan.config.out / plan.get_artifact_directory(name, shard)):
                jobs[name, shard] = PendingJob(JOB_START_SECONDS + seconds[name] / len(shards), is_per_image)
    return jobs | {(FINAL_ENTRY, ""): PendingJob(REPORT_SECONDS, False)}


def format_time_left(seconds: float) -> str:
    """Round `seconds` to the precision that an estimate deserves: `about 40 s left`, `about 3 min left`."""
    if seconds <= 50:
        return f"about {10 * max(1, math.ceil(seconds / 10))} s left"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"about {hours} h {minutes} min left" if hours else f"about {minutes} min left"


def format_bar(step: str, elapsed_seconds: float, seconds_left: float, width: int) -> str:
    """Return a line of under `width` characters, for a run in `step` with the given times."""
    fraction = elapsed_seconds / max(elapsed_seconds + seconds_left, POLL_SECONDS)
    bar = ("#" * int(fraction * BAR_WIDTH)).ljust(BAR_WIDTH, "-")
    return f"{bar} {fraction:4.0%}, {format_time_left(seconds_left)}  {step}"[: width - 1]


class ProgressMonitor:
    """Follows a run's jobs in a thread.

    Args:
        cost: The preset's measured cost, if it has one.
        terminal: The stream to draw a bar on, or None to log a line for each step.
    """

    def __init__(self, cost: PresetCost | None, terminal: TextIO | None) -> None:
        self._cost = cost
        self._terminal = terminal
        self._stop_requested = threading.Event()
        self._thread: threading.Thread | None = None
        self._logged_step_count = 0
        self._next_log_time = math.inf

    def start(self, plan: Plan) -> None:
        """Follow the jobs of `plan`. The caller holds the run's lock."""
        self._progress = RunProgress(list_pending_jobs(plan, self._cost))
        self._path = get_events_path(get_plan_path(plan.config))
        header = ProgressHeader(self._progress.planned_step_count, self._terminal is not None)
        self._path.write_text(json.dumps(header) + "\n", "utf-8")
        self._thread = threading.Thread(target=self._follow_events, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Stop following, and erase the bar."""
        if self._thread is None:
            return
        self._stop_requested.set()
        self._thread.join()
        self._path.unlink(missing_ok=True)
        if self._terminal:
            print(CLEAR_LINE, end="", file=self._terminal, flush=True)

    def _follow_events(self) -> None:
        start_time = time.monotonic()
        with suppress(OSError), self._path.open("rb") as file:
            file.readline()
            partial_line = b""
            while not self._stop_requested.wait(POLL_SECONDS):
                now = time.monotonic() - start_time
                *lines, partial_line = (partial_line + file.read()).split(b"\n")
                for event in parse_events(lines):
                    self._progress.add_event(event, now)
                self._show_progress(now)

    def _show_progress(self, now: float) -> None:
        steps = self._progress.list_steps()
        if not steps:
            return
        seconds_left = self._progress.estimate_seconds_left(now)
        current_step = self._progress.get_current_step()
        if self._terminal:
            width = os.get_terminal_size(self._terminal.fileno()).columns or 80
            bar = format_bar(current_step, now, seconds_left, width)
            print(CLEAR_LINE, bar, "\r", sep="", end="", file=self._terminal, flush=True)
            return
        reminder = [current_step] if now >= self._next_log_time else []
        for step in steps[self._logged_step_count :] or reminder:
            log.info(f"{time.strftime('%H:%M:%S')} {step}: {format_time_left(seconds_left)} in the run")
            self._next_log_time = now + LOG_INTERVAL_SECONDS
        self._logged_step_count = len(steps)
