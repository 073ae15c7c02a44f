"""SHA-256 digests of values and files, and a persistent cache of results computed from files."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from wsod.artifacts.directories import read_json, write_json
from wsod.errors import WsodError
from wsod.runtime.package import PACKAGE_DIRECTORY


def compute_digest(*parts: object) -> str:
    """Return a 16-digit hexadecimal digest of the JSON-serializable `parts`."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def compute_file_digest(path: Path) -> str:
    """Return a 32-digit hexadecimal digest of the file at `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


class FileCache:
    """A JSON cache of results computed from files.

    An entry is invalidated when its file's size or timestamps change. All entries are invalidated when the
    code that computes them changes.

    Args:
        path: The cache file. It is written only by `save`.
        source_glob: The source files of that code, relative to the package directory.
    """

    def __init__(self, path: Path, source_glob: str = "data/**/*.py") -> None:
        self._path = path
        source_files = sorted(PACKAGE_DIRECTORY.glob(source_glob))
        self._code_digest = compute_digest([compute_file_digest(file) for file in source_files])
        self._entries: dict[str, list[Any]] = {}
        self._is_modified = False
        with suppress(WsodError):  # a missing or damaged cache is recomputed
            self._entries = read_json(path).get(self._code_digest, {})

    def get_or_compute(self, path: Path, compute: Callable[[Path], Any]) -> Any:
        """Return the cached result of `compute` for the file `path`. It must be JSON-serializable."""
        status = path.stat()
        signature = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        key = f"{compute.__name__} {path}"
        entry = self._entries.get(key)
        if entry is None or entry[0] != signature:
            entry = [signature, compute(path)]
            self._entries[key] = entry
            self._is_modified = True
        return entry[1]

    def get_or_compute_by_key(self, key: str, compute: Callable[[], Any]) -> Any:
        """Return the value under the content-derived `key`, or store the JSON result of `compute`."""
        if key not in self._entries:
            self._entries[key] = [None, compute()]
            self._is_modified = True
        return self._entries[key][1]

    def save(self) -> None:
        """Write the cache file, if any entry has changed."""
        if self._is_modified:
            write_json(self._path, {self._code_digest: self._entries}, indent=None)
