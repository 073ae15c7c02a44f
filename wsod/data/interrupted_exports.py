"""Let a retry replace the partial export of an interrupted command, unless the user has changed it."""

import json
import shutil
from pathlib import Path

INTERRUPTED_MARKER_FILE = ".wsod-interrupted"


def mark_interrupted(output_directory: Path) -> None:
    """Record the present state of the partial export in `output_directory`."""
    (output_directory / INTERRUPTED_MARKER_FILE).write_text(_describe_files(output_directory), "utf-8")


def is_unchanged_partial_export(output_directory: Path) -> bool:
    """Return whether `output_directory` is exactly as `mark_interrupted` recorded it."""
    marker = output_directory / INTERRUPTED_MARKER_FILE
    return marker.is_file() and marker.read_text("utf-8") == _describe_files(output_directory)


def remove_partial_export(output_directory: Path) -> None:
    """Empty `output_directory` if it is an unchanged partial export."""
    if is_unchanged_partial_export(output_directory):
        for entry in list(output_directory.iterdir()):
            if entry.is_dir():
                shutil.rmtree(entry)
            else:
                entry.unlink()


def _describe_files(directory: Path) -> str:
    paths = [
        path
        for path in sorted(directory.rglob("*"))
        if path.is_file() and path.name != INTERRUPTED_MARKER_FILE
    ]
    statuses = {path.relative_to(directory).as_posix(): path.stat() for path in paths}
    return json.dumps({name: [status.st_size, status.st_mtime_ns] for name, status in statuses.items()})
