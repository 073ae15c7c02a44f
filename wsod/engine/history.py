"""Keep each finished model that a run replaces, in RUN/history/N/.

Snakemake deletes a job's outputs before the job starts, so the snapshot is taken before any job. It stays
hidden while the planned model is the same, in case that run is interrupted and the next one differs.
"""

import shutil
from collections.abc import Sequence
from pathlib import Path

from wsod.artifacts.directories import BOX_TABLE_FILE, read_json, write_json
from wsod.artifacts.links import is_equal, link_or_copy
from wsod.artifacts.migrations import read_model_description
from wsod.artifacts.run_record import (
    HISTORY_DIRECTORY,
    MODEL_FILE,
    PREVIOUS_FILE,
    SNAPSHOT_DIRECTORY,
    RunRecord,
    list_history,
    update_run_record,
)
from wsod.engine.plan import FINAL_ENTRY, Plan
from wsod.engine.publish import list_model_nodes, serialize_inference_nodes

ARTIFACTS_FILE = ".artifacts.json"  # in a snapshot: the cache directories that its run depended on
DESCRIPTION_FILES = ("metrics.json", "config.yaml", "images.parquet", "given_boxes.parquet")
DETECTION_TABLES = ("detections", "candidates")  # with which later annotations can score the model


def archive_replaced_model(plan: Plan) -> str | None:
    """Archive the run directory's model if `plan` makes a different one, and return a message about it."""
    run_directory = plan.run_directory
    record = RunRecord.read(run_directory)
    if not record.entries or (
        record.finished and record.keys.get(FINAL_ENTRY) == plan.entries[FINAL_ENTRY].key
    ):
        return None
    snapshot = run_directory / SNAPSHOT_DIRECTORY
    with update_run_record(run_directory) as record:
        if not snapshot.exists():
            _write_snapshot(run_directory, record)
        models = _list_models(snapshot)
        if all(_is_planned(plan, snapshot, model) for model in models):
            return None
        used_boxes = any(read_model_description(snapshot / model)["boxed_images"] for model in models)
        archive = _move_to_history(snapshot, models)
        write_json(archive.with_name(PREVIOUS_FILE), {"archive": archive.name})
    message = f"The previous model is kept in {archive / models[0]}, with its metrics and settings."
    if used_boxes and not plan.config.boxes:
        return f"Warning: a model trained without boxes replaces one trained with boxes. {message}"
    return message


def _list_models(directory: Path) -> list[str]:
    """Return the relative paths of the model directories in `directory`, outermost first."""
    paths = (path.parent.relative_to(directory) for path in directory.glob(f"**/model/{MODEL_FILE}"))
    return [path.as_posix() for path in sorted(paths, key=lambda path: (len(path.parts), path))]


def _write_snapshot(run_directory: Path, record: RunRecord) -> None:
    models = [
        entry
        for entry in record.entries
        if (run_directory / entry / MODEL_FILE).is_file() and record.is_complete(run_directory, entry)
    ]
    if not models:
        return
    temp_directory = run_directory / f"{SNAPSHOT_DIRECTORY}.partial"
    shutil.rmtree(temp_directory, ignore_errors=True)
    archives = list_history(run_directory)
    for model in models:
        for source in filter(Path.is_file, (run_directory / model).rglob("*")):
            relative_path = source.relative_to(run_directory)
            # Publishing copies the backbone anew, so an equal file of an earlier archive is preferred.
            candidates = (archive / relative_path for archive in reversed(archives))
            original = next((path for path in candidates if is_equal(path, source)), source)
            _link_file(original, temp_directory / relative_path)
    if record.finished:  # otherwise these files may describe another model
        for entry in record.entries:
            if Path(entry).name in DESCRIPTION_FILES and (run_directory / entry).is_file():
                _copy_file(run_directory / entry, temp_directory / entry)
        for table in (Path(name, BOX_TABLE_FILE) for name in DETECTION_TABLES):
            if (run_directory / table).is_file():
                _link_file(run_directory / table, temp_directory / table)
    write_json(temp_directory / ARTIFACTS_FILE, {"artifacts": record.artifacts})
    temp_directory.rename(run_directory / SNAPSHOT_DIRECTORY)


def _is_planned(plan: Plan, snapshot: Path, model: str) -> bool:
    """Return whether `plan` publishes the weights and inference settings of `model` in `snapshot`."""
    entry = plan.entries.get(model)
    if entry is None:
        return False
    planned = {plan.get_artifact_directory(name).as_posix() for name in list_model_nodes(plan, entry)}
    has_same_weights = planned <= set(read_json(snapshot / ARTIFACTS_FILE)["artifacts"])
    settings = read_model_description(snapshot / model)["nodes"]
    return has_same_weights and settings == serialize_inference_nodes(plan, entry)


def _move_to_history(snapshot: Path, models: Sequence[str]) -> Path:
    """Return the archive that now holds `snapshot`. A retried run finds the one that it made before."""
    files = [path for model in models for path in (snapshot / model).rglob("*") if path.is_file()]
    archives = list_history(snapshot.parent)
    for archive in archives:
        if all(is_equal(archive / path.relative_to(snapshot), path) for path in files):
            discard_snapshot(snapshot.parent)
            return archive
    archive = snapshot.parent / HISTORY_DIRECTORY / str(int(archives[-1].name) + 1 if archives else 1)
    archive.parent.mkdir(exist_ok=True)
    snapshot.rename(archive)
    (archive / ARTIFACTS_FILE).unlink()
    return archive


def discard_snapshot(run_directory: Path) -> None:
    """Remove the hidden snapshot of `run_directory`, if any. A kill cannot leave a part of it in use."""
    temp_directory = run_directory / f"{SNAPSHOT_DIRECTORY}.partial"
    shutil.rmtree(temp_directory, ignore_errors=True)
    if (run_directory / SNAPSHOT_DIRECTORY).exists():
        shutil.rmtree((run_directory / SNAPSHOT_DIRECTORY).rename(temp_directory))


def _link_file(source: Path, target: Path) -> None:
    if source.suffix == ".json":  # an editor would change both names of a hard link
        _copy_file(source, target)
    else:
        link_or_copy(source, target)


def _copy_file(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)
