"""The step numbers, the time left and the bar."""

import json
import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest

from wsod.engine.progress_events import CLEAR_LINE, JobReporter, ProgressEvent, ProgressHeader
from wsod.engine.progress_monitor import PendingJob, RunProgress, format_bar, format_time_left

JOBS = {("features", "1of1"): PendingJob(1000, True), ("detector", ""): PendingJob(1000, False)}


def test_job_reporter_numbers_steps_in_starting_order(tmp_path):
    path = tmp_path / "run.progress"
    path.write_text(json.dumps(ProgressHeader(5, False)) + "\n")
    jobs = [("features", "1of2"), ("p0", ""), ("features", "2of2")]
    assert [JobReporter(path, *job).step_label for job in jobs] == ["[1/5] ", "[2/5] ", "[1/5] "]


def test_job_reporter_writes_nothing_without_a_monitor(tmp_path):
    reporter = JobReporter(tmp_path / "run.progress", "features", "")
    reporter.report_end()
    assert (reporter.step_label, list(tmp_path.iterdir())) == ("", [])


@pytest.mark.parametrize("slowdown", [0.5, 3])
def test_seconds_left_follow_the_observed_speed(slowdown):
    progress = RunProgress(JOBS)
    progress.add_event(ProgressEvent("features", "1of1", fraction=0.5), 0)
    assert progress.estimate_seconds_left(500 * slowdown) == pytest.approx(1500 * slowdown, rel=0.1)


def test_seconds_left_are_at_least_those_of_a_training_loop():
    progress = RunProgress(JOBS)
    progress.add_event(ProgressEvent("features", "1of1", fraction=1, is_finished=True), 0)
    progress.add_event(ProgressEvent("detector", "", fraction=0.1, seconds_left=9000), 1000)
    assert progress.estimate_seconds_left(2000) == 9000
    assert progress.get_current_step() == "[2/2] detector"


@pytest.mark.parametrize(("seconds", "expected"), [(0, "10 s"), (55, "1 min"), (3590, "1 h 0 min")])
def test_format_time_left_rounds(seconds, expected):
    assert format_time_left(seconds) == f"about {expected} left"


def test_format_bar_fits_the_terminal():
    assert (
        format_bar("[1/2] features", 60, 180, 80)
        == f"{'#' * 6}{'-' * 18}  25%, about 3 min left  [1/2] features"
    )
    assert len(format_bar("[1/2] features", 60, 180, 30)) == 29


@pytest.mark.slow
def test_run_draws_a_bar_on_a_terminal_and_erases_it(project):
    project.delete_artifacts("evaluate")
    reader, terminal = pty.openpty()
    command = [sys.executable, "-m", "wsod", "run", project.data, "--out", project.out, "--name", "run"]
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(
        [*command, *project.assignments], stdout=terminal, stderr=terminal, env=environment
    ) as process:
        os.close(terminal)
        output = b""
        with suppress(OSError):  # raised when the process closes the terminal
            while chunk := os.read(reader, 4096):
                output += chunk
    os.close(reader)
    progress, _, summary = output.decode().rpartition(CLEAR_LINE)
    assert process.returncode == 0, output
    assert "left  [1/2] evaluate" in progress
    assert "[2/2] publish: wrote" in progress
    assert summary.strip().startswith("Verdict")
