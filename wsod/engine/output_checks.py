"""Refuse a run that would write into the dataset, or replace files that wsod did not write."""

import os
from pathlib import Path

from wsod.artifacts.directories import SHARD_INDEX_FILE, read_json
from wsod.artifacts.migrations import read_data_setting
from wsod.artifacts.run_record import LOG_DIRECTORY, RUN_FILE, TIMESTAMP_FILE, RunRecord
from wsod.config.schema import DEMO_DATASET, Config
from wsod.engine.plan import Plan, RunEntry
from wsod.errors import WsodError


def check_output_directory(config: Config) -> None:
    """Raise WsodError if `config.out` or the run's directory in it cannot be used."""
    out_and_parents = (config.out, *config.out.parents)
    if Path(config.data) in out_and_parents:
        raise WsodError(f"out: {config.out} lies inside the data, which is never written to. Choose another.")
    existing_path = next(path for path in out_and_parents if path.exists())
    if not os.access(existing_path, os.W_OK):
        raise WsodError(f"out: {existing_path} is not writable.")
    if not existing_path.is_dir():
        raise WsodError(f"out: {existing_path} is a file, not a directory.")
    run_directory = config.out / str(config.name)
    if not (run_directory / RUN_FILE).exists() and _has_user_files(run_directory):
        raise WsodError(f"name: {run_directory} exists and is not a wsod run. Choose another name or out.")


def _has_user_files(run_directory: Path) -> bool:
    # Snakemake creates the directories of a job's outputs before the job starts, so only files count.
    files = (path for path in run_directory.rglob("*") if not path.is_dir())
    top_level_names = (file.relative_to(run_directory).parts[0] for file in files)
    return run_directory.is_file() or any(
        name != LOG_DIRECTORY and not name.startswith(".") for name in top_level_names
    )


def check_run_directory(plan: Plan) -> None:
    """Raise WsodError if `plan` would replace a user's file, or a run on another dataset.

    Snakemake deletes a job's outputs before the job starts, so every file there must be wsod's.
    """
    run_directory = plan.run_directory
    record = RunRecord.read(run_directory)
    for entry in plan.entries.values():
        for path in entry.paths:
            if user_files := _list_user_files(run_directory, record, entry, path):
                raise WsodError(f"{user_files[0]} was not written by wsod, and would be replaced. Move it.")
    if not plan.config.overwrite and (previous_data := _find_different_dataset(plan, record)):
        raise WsodError(
            f"{run_directory} holds a run on other data, {previous_data}. Give this run another name with "
            "`--name NAME` (name=NAME), or replace that one with `--set overwrite=true`."
        )


def _list_user_files(run_directory: Path, record: RunRecord, entry: RunEntry, path: str) -> list[Path]:
    target = run_directory / path
    is_directory = target.is_dir() and not target.is_symlink()
    files = [file for file in target.rglob("*") if not file.is_dir()] if is_directory else [target]
    if path not in record.entries:
        return [file for file in files if os.path.lexists(file)]
    if is_directory and entry.publish_mode in ("link", "shards"):  # a link will replace the directory
        published_files = {run_directory / file for file in record.list_entry_files(path)}
        published_files |= {target / TIMESTAMP_FILE, target / "zarr.json"}
        return [file for file in files if not file.is_symlink() and file not in published_files]
    return []


def _find_different_dataset(plan: Plan, record: RunRecord) -> str | None:
    """Return the `data` of `record` if it shares at most half of its images with that of `plan`."""
    previous_data = read_data_setting(plan.run_directory, record)
    if previous_data in ("", DEMO_DATASET, plan.config.data):
        return None
    index_paths = (plan.config.out / artifact / SHARD_INDEX_FILE for artifact in record.artifacts)
    previous_digests = {
        digest for path in index_paths if path.exists() for digest in read_json(path)["digests"]
    }
    digests = {image.digest for image in plan.images}
    is_same_dataset = 2 * len(previous_digests & digests) > min(len(previous_digests), len(digests))
    return None if is_same_dataset else previous_data
