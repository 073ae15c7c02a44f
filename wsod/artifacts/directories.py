"""Atomic writes of files and artifact directories, and JSON files with a format version."""

import json
import os
import shutil
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from wsod.errors import WsodError

FORMAT_VERSION = 3  # migrations.py describes each version
METADATA_FILE = "facts.json"
MANIFEST_FILE = "_artifact.json"  # the underscore hides it from Parquet readers
BOX_TABLE_FILE = "boxes.parquet"
ZARR_STORE = "maps.zarr"
SHARD_INDEX_FILE = "_images.json"  # a shard's image ids, image digests and content key
MODULES_BY_LIBRARY = {
    **{name: name for name in ("torch", "torchvision", "timm", "numba", "numpy", "zarr", "pyarrow")},
    "pillow": "PIL",
    "opencv": "cv2",
}


def check_version(version: int, source: Path) -> None:
    """Raise `WsodError` if the format `version` of the file `source` is newer than `FORMAT_VERSION`."""
    if version > FORMAT_VERSION:
        raise WsodError(
            f"{source} has format version {version}, and this wsod reads up to {FORMAT_VERSION}. "
            "Upgrade wsod."
        )


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path, whose file replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temp_path = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield temp_path
        temp_path.replace(path)
    finally:
        temp_path.unlink(missing_ok=True)


def write_json(path: Path, content: dict[str, Any], indent: int | None = 2) -> None:
    """Write `content` and the format version to `path` atomically, with `indent` as in `json.dumps`."""
    text = json.dumps({"format_version": FORMAT_VERSION, **content}, indent=indent)
    with atomic_write(path) as temp_path:
        temp_path.write_text(text + "\n", "utf-8")


def read_versioned_json(path: Path) -> tuple[dict[str, Any], int]:
    """Return the content and the format version of the file that `write_json` wrote to `path`.

    Raises:
        WsodError: If the file is missing, is invalid or has a newer format.
    """
    try:
        content = json.loads(path.read_bytes())
        version = content.pop("format_version")
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise WsodError(f"{path} cannot be read: {error}") from None
    check_version(version, path)
    return content, version


def read_json(path: Path) -> dict[str, Any]:
    """Return the content that `write_json` wrote to `path`, without migrating it."""
    return read_versioned_json(path)[0]


@contextmanager
def atomic_directory(directory: Path) -> Iterator[Path]:
    """Yield a temporary directory, which gets a manifest and replaces `directory` if the block succeeds."""
    start_time = time.monotonic()
    temp_directory = directory.with_name(f".{directory.name}.partial")
    shutil.rmtree(temp_directory, ignore_errors=True)
    temp_directory.mkdir(parents=True)
    try:
        yield temp_directory
        manifest = {
            "seconds": round(time.monotonic() - start_time, 1),
            "versions": _get_imported_library_versions(),
            "files": get_file_sizes(temp_directory, ["."]),
        }
        write_json(temp_directory / MANIFEST_FILE, manifest)
        shutil.rmtree(directory, ignore_errors=True)
        temp_directory.rename(directory)
    finally:
        shutil.rmtree(temp_directory, ignore_errors=True)


def _get_imported_library_versions() -> dict[str, str]:
    return {
        library: str(sys.modules[module].__version__)
        for library, module in MODULES_BY_LIBRARY.items()
        if module in sys.modules
    }


def get_resume_directory(artifact_directory: Path) -> Path:
    """Return the directory for the state of an unfinished training of `artifact_directory`."""
    return artifact_directory.with_suffix(".resume")


def get_file_sizes(directory: Path, entries: Iterable[str]) -> dict[str, int]:
    """Return the size in bytes of each file at or below `entries` of `directory`, excluding symlinks."""
    paths = [directory / entry for entry in entries if not (directory / entry).is_symlink()]
    paths += [child for path in paths for child in path.rglob("*") if not child.is_symlink()]
    return {path.relative_to(directory).as_posix(): path.stat().st_size for path in paths if path.is_file()}


def is_complete(directory: Path) -> bool:
    """Return whether every file in the manifest of `directory` exists with its recorded size."""
    try:
        file_sizes = read_json(directory / MANIFEST_FILE)["files"]
        return all((directory / name).stat().st_size == size for name, size in file_sizes.items())
    except (OSError, KeyError, WsodError):
        return False
