"""Write output files and export directories without overwriting the user's files.

A hidden file in each directory lists the digests of the files that wsod wrote there. An output that has been
edited since, such as a corrected table of predictions, no longer matches and is not replaced.
"""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from filelock import FileLock, Timeout

from wsod.artifacts.digests import compute_file_digest
from wsod.artifacts.directories import atomic_write
from wsod.data.output_markers import write_export_marker
from wsod.errors import WsodError, raise_if_problems

DIGESTS_FILE = ".wsod-written"
DIGEST_LENGTH = 16
STAGING_DIRECTORY = ".wsod-partial"
LOCK_FILE = ".wsod-lock"


def check_replaceable(paths: Iterable[Path], force: bool = False) -> None:
    """Raise `WsodError` if any of `paths` is a directory, or is the user's file and `force` is not set."""
    read_tracked_digests = cache(_read_tracked_digests)
    problems = []
    for path in paths:
        if path.is_dir():
            problems.append(f"{path} is a directory. Give a file name.")
        elif path.exists() and not force and _compute_digest(path) not in read_tracked_digests(path.parent):
            problems.append(
                f"{path} already exists, and wsod did not write it, or it has been changed since. "
                "Choose another name, or replace it with --force."
            )
    raise_if_problems(problems, max_shown=5)


@contextmanager
def write_tracked_file(path: Path) -> Iterator[Path]:
    """Like `atomic_write` to `path`, and record the digest so that wsod may replace the file later."""
    with atomic_write(path) as temp_path:
        yield temp_path
        with (path.parent / DIGESTS_FILE).open("a", encoding="utf-8") as file:
            file.write(f"{_compute_digest(temp_path)}\n")


def check_directory_empty(directory: Path) -> None:
    """Raise `WsodError` if `directory` has content. Even an export is kept, since users edit its labels."""
    has_content = any(entry.name not in (STAGING_DIRECTORY, LOCK_FILE) for entry in directory.glob("*"))
    if directory.is_file() or has_content:
        raise WsodError(f"{directory} already exists, and an export replaces nothing. Choose another --to.")


@contextmanager
def atomic_export_directory(output_directory: Path) -> Iterator[Path]:
    """Yield a staging directory whose contents move to `output_directory` if the block succeeds.

    The staging directory of a killed export is discarded, so a retry needs no cleanup.
    """
    check_directory_empty(output_directory)
    output_directory.mkdir(parents=True, exist_ok=True)
    staging_directory = output_directory / STAGING_DIRECTORY
    with _lock_directory(output_directory):
        shutil.rmtree(staging_directory, ignore_errors=True)
        staging_directory.mkdir()
        try:
            yield staging_directory
            write_export_marker(staging_directory)
            for entry in list(staging_directory.iterdir()):
                entry.rename(output_directory / entry.name)
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    """Lock `directory`. The operating system releases the lock when the process dies."""
    lock_path = directory / LOCK_FILE
    lock = FileLock(lock_path)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise WsodError(f"another export is writing to {directory}. Choose another --to.") from None
    try:
        yield
    finally:
        lock.release()  # first, since Windows cannot delete an open file
        lock_path.unlink(missing_ok=True)


def _read_tracked_digests(directory: Path) -> set[str]:
    path = directory / DIGESTS_FILE
    return set(path.read_text("utf-8").split()) if path.exists() else set()


def _compute_digest(path: Path) -> str:
    return compute_file_digest(path)[:DIGEST_LENGTH]
