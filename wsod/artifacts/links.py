"""Links from a run directory into the cache, also where symbolic links cannot be created."""

import filecmp
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from wsod.artifacts.directories import get_file_sizes


def create_symlink(source: Path, link: Path) -> None:
    """Point `link` at `source` by a relative path, so that both can move together."""
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(os.path.relpath(source, link.parent), target_is_directory=source.is_dir())


def can_symlink(directory: Path) -> bool:
    """Return whether symbolic links work in `directory`. Windows needs a privilege, and exFAT has none."""
    link = directory / ".link-test"
    link.unlink(missing_ok=True)
    try:
        link.symlink_to("missing")
    except OSError:
        return False
    link.unlink()
    return True


def link_or_copy(source: Path, target: Path) -> None:
    """Make `target` a hard link to the file `source`, or a copy if the file system has no hard links."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        target.hardlink_to(source)
    except OSError:
        shutil.copyfile(source, target)


def find_link_source(path: Path, candidates: Iterable[Path]) -> Path | None:
    """Return the target of the link `path`. If it is a copy, return the equal one of `candidates`, if any."""
    if path.is_symlink():
        return path.resolve()
    file_sizes = get_file_sizes(path, ["."])
    matches = [candidate for candidate in candidates if get_file_sizes(candidate, ["."]) == file_sizes]
    if len(matches) > 1:
        matches = [
            match for match in matches if all(is_equal(match / name, path / name) for name in file_sizes)
        ]
    return next(iter(matches), None)


def is_equal(path: Path, other: Path) -> bool:
    """Return whether `path` is a file with the content of the file `other`."""
    return path.is_file() and (path.samefile(other) or filecmp.cmp(path, other, shallow=False))
