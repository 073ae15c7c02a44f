"""The last job of a run: remove the entries of earlier plans, and write config.yaml and the report."""

from collections import defaultdict
from collections.abc import Iterable
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import yaml

from wsod.artifacts.directories import FORMAT_VERSION, get_file_sizes, read_json
from wsod.artifacts.run_record import update_run_record
from wsod.engine.history import discard_snapshot
from wsod.engine.plan import FINAL_ENTRY, Plan
from wsod.evaluation.measurements import measure_run, write_metrics
from wsod.graph.finished_run import Run
from wsod.report.page import render_report
from wsod.runtime.progress import log

Manifest = dict[str, Any]


def finalize_run(plan: Plan) -> None:
    """Mark the run directory of `plan` as finished, and write its config.yaml and report.html."""
    run_directory = Path(str(plan.config.name))
    final_entry = plan.entries[FINAL_ENTRY]
    manifest_paths = {
        name: list(map(Path, plan.list_manifests([name]))) for name in plan.get_distinct_tasks()
    }
    manifests = {name: list(map(read_json, paths)) for name, paths in manifest_paths.items()}
    with update_run_record(run_directory) as record:
        entry_paths = [path for entry in plan.entries.values() for path in entry.paths]
        for path in set(record.entries) - set(entry_paths):
            record.remove_entry(run_directory, path)
        record.entries = entry_paths
        record.finished = True
        record.keys = {name: key for name, key in record.keys.items() if name in plan.entries}
        record.keys.pop(FINAL_ENTRY, None)
        record.nodes = {name: plan.nodes[name].output_type for name in plan.tasks if name not in plan.implied}
        record.artifacts = [path.parent.as_posix() for paths in manifest_paths.values() for path in paths]
        record.seconds = {
            name: round(sum(shard["seconds"] for shard in shards), 1) for name, shards in manifests.items()
        }
        record.write(run_directory)
        (run_directory / "config.yaml").write_text(_render_config(plan, manifests), "utf-8")
        run = Run(run_directory)
        metrics = measure_run(run, strict=False)
        if metrics != run.metrics:
            write_metrics(run_directory, metrics, record)
            run.metrics = metrics
        (run_directory / "report.html").write_text(render_report(run), "utf-8")
        record.files |= get_file_sizes(run_directory, final_entry.paths)
        record.keys[FINAL_ENTRY] = final_entry.key
        discard_snapshot(run_directory)
    log.info(f"wrote {run_directory.resolve() / 'report.html'}")


def _render_config(plan: Plan, manifests: dict[str, list[Manifest]]) -> str:
    preset_nodes = {name: node for name, node in plan.nodes.items() if name not in plan.implied}
    content = {
        "format_version": FORMAT_VERSION,
        **plan.config.model_dump(mode="json", exclude={"every", "nodes"}),
        "nodes": {name: node.model_dump(mode="json") for name, node in preset_nodes.items()},
        "weights": {
            name: sources[0]._asdict()
            for name, sources in plan.sources.items()
            if sources and plan.nodes[name].output_type == "backbone"
        },
        "versions": {
            **{name: _get_installed_version(name) for name in ("wsod", "snakemake")},
            **_merge_versions(shard for shards in manifests.values() for shard in shards),
        },
        "made_with": {name: _merge_versions(shards) for name, shards in manifests.items()},
    }
    return yaml.safe_dump(content, sort_keys=False, allow_unicode=True)


def _merge_versions(manifests: Iterable[Manifest]) -> dict[str, str]:
    """Return each library's versions in `manifests`: several if it was upgraded between two artifacts."""
    versions = defaultdict(set)
    for manifest in manifests:
        for library, library_version in manifest["versions"].items():
            versions[library].add(library_version)
    return {library: ", ".join(sorted(values)) for library, values in versions.items()}


def _get_installed_version(library: str) -> str:
    try:
        return version(library)
    except PackageNotFoundError:
        return "not installed"
