"""Bring a finished run's metrics.json and report.html up to date with its annotations, without any job."""

import os
from pathlib import Path
from typing import Any

from wsod.artifacts.directories import FORMAT_VERSION, atomic_write, get_file_sizes, read_versioned_json
from wsod.artifacts.locks import is_run_active
from wsod.artifacts.run_record import RunRecord, update_run_record
from wsod.config.schema import CACHE_DIRECTORY
from wsod.evaluation.measurements import METRICS_FILE, measure_run, write_metrics
from wsod.graph.finished_run import Run

REPORT_FILE = "report.html"


def refresh_metrics(run_directory: Path, strict: bool = True) -> dict[str, Any]:
    """Score a run on its present annotations, and return all its metrics.

    The files stay as they are if the run is read-only, has an older format, or is being trained again.

    Args:
        run_directory: A finished run.
        strict: Whether an invalid annotation file raises WsodError, or only adds a warning.
    """
    original_record = RunRecord.read(run_directory)
    run = Run(run_directory)
    metrics = measure_run(run, strict)
    _, format_version = read_versioned_json(run_directory / METRICS_FILE)
    if metrics == run.metrics or format_version < FORMAT_VERSION or not os.access(run_directory, os.W_OK):
        return metrics
    from wsod.report.page import render_report  # it imports torch, which unchanged metrics do not need

    run.metrics = metrics
    report = render_report(run)
    with update_run_record(run_directory) as record:
        if record == original_record and not is_run_active(run_directory.resolve().parent / CACHE_DIRECTORY):
            write_metrics(run_directory, metrics, record)
            with atomic_write(run_directory / REPORT_FILE) as temp_path:
                temp_path.write_text(report, "utf-8")
            record.files |= get_file_sizes(run_directory, [REPORT_FILE])
    return metrics
