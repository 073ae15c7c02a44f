"""Publish an entry of the run directory: links to cached artifacts, and copies of the results."""

import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from wsod.artifacts.directories import (
    BOX_TABLE_FILE,
    FORMAT_VERSION,
    MANIFEST_FILE,
    ZARR_STORE,
    get_file_sizes,
    read_json,
    write_json,
)
from wsod.artifacts.links import can_symlink, create_symlink, link_or_copy
from wsod.artifacts.run_record import MODEL_FILE, SHARD_LINK_DIRECTORY, TIMESTAMP_FILE, update_run_record
from wsod.engine.plan import Plan, RunEntry
from wsod.graph.topology import describe_supervision, get_group_prefix, list_inference_nodes
from wsod.stages.base import ResultNode
from wsod.stages.results.verdict import VERDICT_FILE, Verdict

TRAINING_ONLY_FILES = ("hidden_layers.safetensors",)
ZARR_OUTPUT_TYPES = ("features", "edges")


def publish_entry(plan: Plan, name: str) -> None:
    """Write the entry `name` of `plan`, and record it in the run record."""
    entry = plan.entries[name]
    run_directory = Path(str(plan.config.name))
    copies = dict(_iter_copies(plan, entry))
    with update_run_record(run_directory) as record:
        links = dict(_iter_links(plan, entry))
        has_symlinks = bool(links) and can_symlink(run_directory)
        hard_links = {} if has_symlinks else dict(_iter_linked_files(links))
        record.finished = False
        record.data = plan.config.data
        record.keys.pop(name, None)
        for path in entry.paths:
            record.remove_entry(run_directory, path)
        # Recorded before they are written, so that the files of a killed job are known to be wsod's.
        record.entries = sorted({*record.entries, *entry.paths})
        record.files |= dict.fromkeys([*copies, *hard_links], 0)
        artifacts = (Path(manifest).parent.as_posix() for manifest in plan.list_manifests(entry.inputs))
        record.artifacts = sorted({*record.artifacts, *artifacts})
        record.write(run_directory)
        for file, source in copies.items():
            (run_directory / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, run_directory / file)
        if entry.publish_mode == "model":
            description = f"{entry.paths[0]}/{MODEL_FILE}"
            _write_model_description(plan, entry, run_directory / description)
            record.files |= get_file_sizes(run_directory, [description])
        for file, source in hard_links.items():
            link_or_copy(source, run_directory / file)
        if has_symlinks:
            _create_symlinks(run_directory, entry, links)
        if entry.publish_mode == "shards" and plan.nodes[name].output_type in ZARR_OUTPUT_TYPES:
            _write_zarr_group(run_directory / name)
        record.files |= get_file_sizes(run_directory, [*copies, *hard_links])
        record.keys[name] = entry.key


def _iter_copies(plan: Plan, entry: RunEntry) -> Iterator[tuple[str, Path]]:
    """Yield the relative path and the source of each file that `entry` of `plan` copies."""
    if entry.publish_mode == "data":
        yield from ((path, Path(plan.tables[Path(path).stem])) for path in entry.paths)
    elif entry.publish_mode == "copy":
        for path in entry.paths:
            source = plan.get_artifact_directory(entry.node) / Path(path).name
            for file in source.iterdir() if source.is_dir() else [source]:
                yield Path(path, file.relative_to(source)).as_posix(), file
    elif entry.publish_mode == "model":
        for model in list_model_nodes(plan, entry):
            directory = plan.get_artifact_directory(model)
            for file in read_json(directory / MANIFEST_FILE)["files"]:
                if file not in TRAINING_ONLY_FILES:
                    yield f"{entry.paths[0]}/{model}/{file}", directory / file


def list_model_nodes(plan: Plan, entry: RunEntry) -> list[str]:
    """Return the nodes of `plan` whose weights the model `entry` contains."""
    return [name for name in entry.inputs if not isinstance(plan.nodes[name], ResultNode)]


def serialize_inference_nodes(plan: Plan, entry: RunEntry) -> dict[str, dict[str, object]]:
    """Return the settings of each node of `plan` that inference with the model `entry` runs."""
    model_nodes = list_model_nodes(plan, entry)
    settings = {}
    for name in list_inference_nodes(plan.nodes, entry.node):
        node = plan.nodes[name]
        excluded = set(node.path_settings) if name in model_nodes else None
        settings[name] = node.model_dump(mode="json", exclude=excluded)
    return settings


def _write_model_description(plan: Plan, entry: RunEntry, target: Path) -> None:
    group = get_group_prefix(entry.node)
    label_metadata = read_json(plan.get_artifact_directory(f"{group}label") / "labelling.json")
    description = {
        **label_metadata,
        "failed_classes": list(_find_failed_classes(plan, entry)),
        "supervision": describe_supervision(plan.nodes, entry.node, label_metadata["boxed_images"]),
        "output": entry.node,
        "nodes": serialize_inference_nodes(plan, entry),
    }
    write_json(target, description)


def _find_failed_classes(plan: Plan, entry: RunEntry) -> Iterator[str]:
    for name in entry.inputs:
        if isinstance(plan.nodes[name], Verdict):
            verdicts = read_json(plan.get_artifact_directory(name) / VERDICT_FILE)["classes"]
            yield from (label for label, result in verdicts.items() if result["verdict"] == "failed")


def _iter_links(plan: Plan, entry: RunEntry) -> Iterator[tuple[str, Path]]:
    """Yield the relative path and the source of each file or directory that `entry` of `plan` links to."""
    if entry.publish_mode == "link":
        yield entry.node, plan.get_artifact_directory(entry.node)
    elif entry.publish_mode == "shards":
        for shard in plan.shards:
            directory = plan.get_artifact_directory(entry.node, shard)
            if plan.nodes[entry.node].output_type in ZARR_OUTPUT_TYPES:
                yield f"{entry.node}/{shard}", directory / ZARR_STORE
            else:
                yield f"{entry.node}/{shard}.parquet", directory / BOX_TABLE_FILE


def _iter_linked_files(links: dict[str, Path]) -> Iterator[tuple[str, Path]]:
    """Yield the relative path and the source of each file at or below `links`."""
    for link, source in links.items():
        for file in get_file_sizes(source, ["."]):
            if file != TIMESTAMP_FILE:
                yield Path(link, file).as_posix(), source / file


def _create_symlinks(run_directory: Path, entry: RunEntry, links: dict[str, Path]) -> None:
    sources = {run_directory / link: source for link, source in links.items()}
    if entry.publish_mode == "shards":  # the entry itself is one link, to a directory of the shards' links
        link_directory = run_directory / SHARD_LINK_DIRECTORY
        sources = {link_directory / link: source for link, source in links.items()}
        sources[run_directory / entry.node] = link_directory / entry.node
    for link, source in sources.items():
        create_symlink(source, link)
        # Snakemake dates a link by its target, and rules that read this one must see it as new.
        os.utime(source)


def _write_zarr_group(directory: Path) -> None:
    """Write the metadata by hand, since importing zarr would take most of this job's time."""
    group = {"zarr_format": 3, "node_type": "group", "attributes": {"format_version": FORMAT_VERSION}}
    (directory / "zarr.json").write_text(json.dumps(group), "utf-8")
