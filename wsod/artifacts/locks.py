"""File locks in the cache of an output directory. The operating system releases them when a process dies."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from wsod.artifacts.digests import compute_digest
from wsod.errors import WsodError

LOCK_DIRECTORY = ".locks"
RUN_LOCK = "run"
CLEANING_LOCK = "cleaning"
ARTIFACT_LOCK_PREFIX = "artifact-"
RUN_LOCK_TIMEOUT_SECONDS = 0.5  # `is_run_active` holds the lock for a moment

_held_run_locks: dict[str, BaseFileLock] = {}  # by the real path of the cache


def lock_run(cache_directory: Path) -> None:
    """Lock `cache_directory` until this process ends."""
    key = os.path.realpath(cache_directory)
    if key not in _held_run_locks:
        _held_run_locks[key] = _acquire_or_refuse(cache_directory, RUN_LOCK)


@contextmanager
def lock_run_and_jobs(cache_directory: Path) -> Iterator[None]:
    """Exclude runs and jobs from `cache_directory` within the block, or raise WsodError if one is active."""
    with ExitStack() as stack:
        for name in (RUN_LOCK, CLEANING_LOCK):
            stack.callback(_acquire_or_refuse(cache_directory, name).release)
        for path in (cache_directory / LOCK_DIRECTORY).glob(f"{ARTIFACT_LOCK_PREFIX}*"):
            _acquire_or_refuse(cache_directory, path.name).release()
            path.unlink(missing_ok=True)
        yield


def is_run_active(cache_directory: Path) -> bool:
    """Return whether another process holds the run lock of `cache_directory`."""
    is_own_run = os.path.realpath(cache_directory) in _held_run_locks
    if is_own_run or not (cache_directory / LOCK_DIRECTORY / RUN_LOCK).exists():
        return False
    try:
        with _create_lock(cache_directory, RUN_LOCK).acquire(blocking=False):
            return False
    except Timeout:
        return True
    except OSError:  # the directory is read-only
        return False


@contextmanager
def lock_artifact(cache_directory: Path, artifact_directory: Path) -> Iterator[bool]:
    """Lock `artifact_directory` in `cache_directory` within the block, waiting if necessary.

    Yields:
        Whether it waited, which happens when a job of a terminated run is computing the same artifact.
    """
    lock = _create_lock(cache_directory, ARTIFACT_LOCK_PREFIX + compute_digest(artifact_directory.as_posix()))
    has_waited = False
    try:
        lock.acquire(blocking=False)
    except Timeout:
        has_waited = True
        lock.acquire()
    try:
        with _create_lock(cache_directory, CLEANING_LOCK):
            pass  # a cleaning that started before the lock was taken has now ended
        yield has_waited
    finally:
        lock.release()


@contextmanager
def lock_gpus(cache_directory: Path, gpus: Sequence[str], count: int) -> Iterator[list[str]]:
    """Lock and yield `count` of `gpus` that are free in `cache_directory`, or yield all if too few are."""
    with ExitStack() as stack:
        locked_gpus = []
        for slot_index, gpu in enumerate(gpus):
            with suppress(Timeout):
                stack.enter_context(
                    _create_lock(cache_directory, f"gpu-{slot_index}").acquire(blocking=False)
                )
                locked_gpus.append(gpu)
            if len(locked_gpus) == count:
                break
        yield locked_gpus if len(locked_gpus) == count else list(dict.fromkeys(gpus))


def _acquire_or_refuse(cache_directory: Path, name: str) -> BaseFileLock:
    lock = _create_lock(cache_directory, name)
    try:
        lock.acquire(RUN_LOCK_TIMEOUT_SECONDS)
    except Timeout:
        raise WsodError(f"another run is using {cache_directory.parent}. Wait for it to end.") from None
    return lock


def _create_lock(cache_directory: Path, name: str) -> BaseFileLock:
    directory = cache_directory.absolute() / LOCK_DIRECTORY
    directory.mkdir(parents=True, exist_ok=True)
    return FileLock(directory / name, thread_local=False)
