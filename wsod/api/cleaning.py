"""Remove cached artifacts that no run uses, and on request the replaced models."""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from wsod.api.settings import PathLike
from wsod.artifacts.directories import MANIFEST_FILE, get_resume_directory, read_json
from wsod.artifacts.locks import lock_run_and_jobs
from wsod.artifacts.run_record import RUN_FILE, list_history
from wsod.config.schema import CACHE_DIRECTORY
from wsod.engine.plan import PLAN_DIRECTORY, Plan
from wsod.errors import WsodError
from wsod.runtime.progress import ensure_logging, log
from wsod.runtime.text import pluralize

KEY_GLOB = "[0-9a-f]" * 16
MANIFEST_GLOBS = (f"*-{KEY_GLOB}/{MANIFEST_FILE}", f"*-{KEY_GLOB}/*-{KEY_GLOB}/{MANIFEST_FILE}")
OTHER_GLOBS = (
    f"*-{KEY_GLOB}.resume",
    f".*-{KEY_GLOB}.partial",
    f"*-{KEY_GLOB}/.*-{KEY_GLOB}.partial",
    f"tables/*-{KEY_GLOB}.parquet",
)


def clean(out: PathLike = "results", *, dry_run: bool = False, history: bool = False) -> list[Path]:
    """Remove the cached artifacts that no run uses, as `wsod clean` does. Annotations and splits always stay.

    Args:
        out: The output directory.
        dry_run: Whether to only list what would be removed.
        history: Whether to remove the replaced models in each run's history too.

    Returns:
        The paths of the artifacts and archives that were removed, or would be.
    """
    ensure_logging()
    output_directory = Path(out).expanduser()
    cache = output_directory / CACHE_DIRECTORY
    if not (cache / "tables").is_dir():
        raise WsodError(f"{output_directory} is not an output directory of wsod. Name one with --out.")
    with lock_run_and_jobs(cache):
        used_paths = {output_directory / path for path in _iter_used_artifacts(output_directory)}
        unused_paths = [path for path in _list_artifacts(cache) if path not in used_paths]
        files = [file for path in unused_paths for file in _list_artifact_files(path)]
        megabytes = sum(file.stat().st_size for file in files) / 1e6
        record_paths = sorted(output_directory.glob(f"*/{RUN_FILE}"))
        archives = [archive for path in record_paths for archive in list_history(path.parent)]
        removed_archives = archives if history else []
        if not dry_run:
            _delete_files(cache, files)
            for archive in removed_archives:
                shutil.rmtree(archive)
    verb = "would remove" if dry_run else "removed"
    log.info(f"{verb} {len(unused_paths)} artifacts, {megabytes:,.1f} MB")
    if archives:
        models = pluralize(len(archives), "replaced model")
        log.info(f"{verb} {models}" if history else f"kept {models}, which --history removes")
    return [*unused_paths, *removed_archives]


def _delete_files(cache: Path, files: list[Path]) -> None:
    for file in files:
        file.unlink()
        for directory in file.relative_to(cache).parents[:-1]:
            with suppress(OSError):  # it is not empty
                (cache / directory).rmdir()


def _iter_used_artifacts(output_directory: Path) -> Iterator[str | Path]:
    """Yield what each run in `output_directory` has published, and what its latest plan needs."""
    for record_path in output_directory.glob(f"*/{RUN_FILE}"):
        yield from read_json(record_path)["artifacts"]
    for plan_path in (output_directory / CACHE_DIRECTORY / PLAN_DIRECTORY).glob("*.json"):
        if (output_directory / plan_path.stem).exists():
            plan = Plan.read(plan_path)
            yield from plan.tables.values()
            for manifest in plan.list_manifests(plan.tasks):
                directory = Path(manifest).parent
                yield from (directory, get_resume_directory(directory))


def _list_artifacts(cache: Path) -> list[Path]:
    complete = [manifest.parent for pattern in MANIFEST_GLOBS for manifest in cache.glob(pattern)]
    others = [path for pattern in OTHER_GLOBS for path in cache.glob(pattern)]
    return sorted([*complete, *others])


def _list_artifact_files(path: Path) -> list[Path]:
    """Return the files that wsod wrote for the artifact at `path`, and none that a user added."""
    if (path / MANIFEST_FILE).exists():
        files = [path / name for name in (*read_json(path / MANIFEST_FILE)["files"], MANIFEST_FILE)]
    else:
        files = [path, *path.rglob("*")]
    return [file for file in files if file.is_file() and file.resolve().is_relative_to(path.resolve())]
