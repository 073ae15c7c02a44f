"""run.json: the record of what wsod published in a run directory, so that it replaces no other files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from filelock import FileLock

from wsod.artifacts.directories import read_json, write_json

RUN_FILE = "run.json"
MODEL_FILE = "model.json"
LOG_DIRECTORY = "logs"
HISTORY_DIRECTORY = "history"  # holds the replaced models, in numbered directories
PREVIOUS_FILE = ".previous.json"  # in history/: names the archive of the model that was replaced last
SNAPSHOT_DIRECTORY = ".previous"  # the last finished model, while a run is in progress
SHARD_LINK_DIRECTORY = ".shards"  # holds each per-image node's symlinks to its shards
TIMESTAMP_FILE = ".snakemake_timestamp"


@dataclass
class RunRecord:
    """The content of run.json. Its paths are relative to the run directory, except where stated."""

    entries: list[str] = field(default_factory=list)  # the published paths
    files: dict[str, int] = field(default_factory=dict)  # the size of each file at or below an entry
    keys: dict[str, str] = field(default_factory=dict)  # the content key of each publishing rule's output
    artifacts: list[str] = field(default_factory=list)  # the cache directories in use, relative to `out`
    nodes: dict[str, str] = field(default_factory=dict)  # the output type of each stored node
    seconds: dict[str, float] = field(default_factory=dict)  # the compute time of each node
    data: str = ""  # the setting `data`
    finished: bool = True  # whether all entries belong to the same plan

    @classmethod
    def read(cls, run_directory: Path) -> "RunRecord":
        """Read the record in `run_directory`. Without one, return an empty, unfinished record."""
        path = run_directory / RUN_FILE
        return cls(**read_json(path)) if path.exists() else cls(finished=False)

    def write(self, run_directory: Path) -> None:
        """Write the record to `run_directory` atomically."""
        write_json(run_directory / RUN_FILE, asdict(self))

    def list_entry_files(self, entry: str) -> list[str]:
        """Return the recorded files at or below `entry`."""
        return [file for file in self.files if Path(file).is_relative_to(entry)]

    def is_complete(self, run_directory: Path, entry: str) -> bool:
        """Return whether `entry` exists in `run_directory`, with every file at its recorded size."""
        files = self.list_entry_files(entry)
        try:
            sizes_match = all((run_directory / file).stat().st_size == self.files[file] for file in files)
        except OSError:
            return False
        return sizes_match and (run_directory / entry).exists()

    def remove_entry(self, run_directory: Path, entry: str) -> None:
        """Delete the files that wsod wrote at `entry` in `run_directory`, and keep any others there."""
        path = run_directory / entry
        if path.is_symlink() or path.is_file():
            path.unlink()
        for file in self.list_entry_files(entry):
            (run_directory / file).unlink(missing_ok=True)
            del self.files[file]
        # Format version 1 has the shard symlinks in the entry itself.
        for root in (path, run_directory / SHARD_LINK_DIRECTORY / entry):
            shard_links = [link for link in root.glob("*of*-*") if link.is_symlink()]
            for generated_path in (*shard_links, root / "zarr.json", root / TIMESTAMP_FILE):
                generated_path.unlink(missing_ok=True)
            for directory, _, _ in os.walk(root, topdown=False):
                with suppress(OSError):  # not empty
                    Path(directory).rmdir()


def list_history(run_directory: Path) -> list[Path]:
    """Return the archives of the replaced models in `run_directory`, oldest first."""
    archives = (path for path in run_directory.glob(f"{HISTORY_DIRECTORY}/*") if path.name.isdecimal())
    return sorted(archives, key=lambda path: int(path.name))


def get_enclosing_run(directory: Path) -> Path:
    """Return the run directory that `directory` is an archive of, or else `directory` itself."""
    is_archive = directory.name.isdecimal() and directory.parent.name == HISTORY_DIRECTORY
    return directory.parent.parent if is_archive and not (directory / RUN_FILE).exists() else directory


def find_previous_archive(run_directory: Path) -> Path | None:
    """Return the archive of the model that `run_directory` held before its present one, if it is kept."""
    path = run_directory / HISTORY_DIRECTORY / PREVIOUS_FILE
    archive = path.with_name(read_json(path)["archive"]) if path.exists() else None
    return archive if archive and archive.is_dir() else None


@contextmanager
def update_run_record(run_directory: Path) -> Iterator[RunRecord]:
    """Yield the record of `run_directory` under an exclusive lock, and save it even if the block raises."""
    run_directory.mkdir(parents=True, exist_ok=True)
    with FileLock(run_directory / ".lock"):
        record = RunRecord.read(run_directory)
        try:
            yield record
        finally:
            record.write(run_directory)
