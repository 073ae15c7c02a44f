"""Log each export, so that an import can distinguish edits from predictions and identify the images."""

import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from wsod.artifacts.directories import read_json, write_json
from wsod.data.annotations.store.annotation import Annotation

LOG_DIRECTORY = ".exports"


class ExportLog(NamedTuple):
    format: str
    time: float
    annotations: dict[str, Annotation]  # by the image's name in the export, without a suffix
    is_test: bool  # whether the images were exported to get test annotations


def write_export_log(
    run_directory: Path, export_format: str, annotations: Mapping[str, Annotation], is_test: bool
) -> None:
    """Log an export.

    Args:
        run_directory: The exported run.
        export_format: The format of the export.
        annotations: The exported boxes, by the image's name in the export.
        is_test: Whether the images were exported to get test annotations.
    """
    now = time.time_ns()
    records = {name: annotation.to_json() for name, annotation in annotations.items()}
    content = {"format": export_format, "time": now / 1e9, "test": is_test, "annotations": records}
    with suppress(PermissionError):  # a read-only run can be exported, and cannot be trained again
        write_json(run_directory / LOG_DIRECTORY / f"{now}.json", content, indent=None)


def read_export_logs(output_directory: Path) -> list[ExportLog]:
    """Return the logs of every run in `output_directory`, oldest first."""
    logs = []
    for path in output_directory.glob(f"*/{LOG_DIRECTORY}/*.json"):
        content = read_json(path)
        annotations = {name: Annotation.from_json(record) for name, record in content["annotations"].items()}
        logs.append(ExportLog(content["format"], content["time"], annotations, content.get("test", False)))
    return sorted(logs, key=lambda log: log.time)
