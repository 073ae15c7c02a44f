"""Resolve the user's settings and a preset into a validated config and its graph."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from wsod.config.schema import ALL_BOXES, BUILT_IN_DATASETS, Config
from wsod.config.settings import Settings, parse_null, validate_settings
from wsod.errors import WsodError, suggest_closest
from wsod.graph.topology import OUTPUT_NODE, Nodes, build_graph
from wsod.runtime.package import SOURCE_DIRECTORY
from wsod.stages.base import Node

PRESET_DIRECTORY = SOURCE_DIRECTORY / "workflow" / "presets"
TEMPLATE_DIRECTORY = SOURCE_DIRECTORY / "workflow" / "templates"
TEACHER_NODE = "from_tags"  # the name of a preset's `detections` once `with_boxes` replaces that node


class PresetCost(Settings):
    """A linear model of a run's time on two cores and of its disk use, for `wsod check`."""

    seconds: float
    seconds_per_image: float
    seconds_per_training_image: float
    megabytes: float
    megabytes_per_image: float
    caveat: str = ""


class Preset(Settings):
    """The contents of a preset file."""

    extends: str | None = None
    cost: PresetCost | None = None
    every: dict[str, dict[str, Any]] = {}
    nodes: dict[str, dict[str, Any] | None] = {}
    # Node changes that apply when `boxes` is set. Null drops the change that the extended preset makes.
    with_boxes: dict[str, dict[str, Any] | None] = {}


def load_config(settings: Mapping[str, Any]) -> tuple[Config, Nodes]:
    """Validate `settings` and apply them to their preset.

    Returns:
        The config, with a run name and absolute paths, and the graph in topological order.
    """
    config = validate_settings(Config, settings)
    preset = read_preset(config.preset, Path.cwd())
    node_settings = _add_box_nodes(preset) if config.boxes else preset.nodes
    nodes = build_graph(_apply_overrides(node_settings, config))
    _check_boxes_are_used(config, nodes)
    nodes = {name: _resolve_node_paths(name, node) for name, node in nodes.items()}
    resolved: dict[str, Any] = config.model_dump() | {"every": {}, "nodes": {}}
    resolved["name"] = config.name or Path(config.preset).stem
    resolved["out"] = config.out.expanduser().resolve()
    if config.data not in BUILT_IN_DATASETS:
        resolved["data"] = str(resolve_existing_path(Path(config.data), "data"))
    if config.boxes and config.boxes != ALL_BOXES:
        resolved["boxes"] = str(resolve_existing_path(Path(config.boxes), "boxes"))
    resolved["reader"] = dict(config.reader)
    if config.reader.images:
        resolved["reader"]["images"] = resolve_existing_path(config.reader.images, "reader.images")
    return validate_settings(Config, resolved), nodes


def _add_box_nodes(preset: Preset) -> dict[str, Any]:
    """Apply the `with_boxes` section of `preset`. A renamed node keeps its key."""
    new_names = {OUTPUT_NODE: TEACHER_NODE} if OUTPUT_NODE in preset.with_boxes else {}
    nodes = {new_names.get(name, name): node for name, node in preset.nodes.items()}
    return _change_nodes(nodes, preset.with_boxes)


def _check_boxes_are_used(config: Config, nodes: Nodes) -> None:
    box_readers = [name for name, node in nodes.items() if node.reads_boxes]
    if box_readers and not config.boxes:
        raise WsodError(f"nodes.{box_readers[0]} learns from box annotations. Name their file with --boxes.")
    if config.boxes and not box_readers:
        built_in = sorted(path.stem for path in PRESET_DIRECTORY.glob("*.yaml"))
        supported = [name for name in built_in if read_preset(name, PRESET_DIRECTORY).with_boxes]
        raise WsodError(
            f"boxes: no node of the preset '{config.preset}' learns from boxes. "
            f"Choose one of {', '.join(supported)}, or give your preset a `with_boxes` section."
        )


def _resolve_node_paths(name: str, node: Node) -> Node:
    paths: dict[str, Path | tuple[Path, ...]] = {}
    for setting in node.path_settings:
        value = getattr(node, setting)
        key = f"nodes.{name}.{setting}"
        if isinstance(value, Path):
            paths[setting] = resolve_existing_path(value, key)
        elif value:
            paths[setting] = tuple(resolve_existing_path(path, key) for path in value)
    return node.model_copy(update=paths)


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Parse `assignments` such as `a.b=1` into {"a": {"b": "1"}}. Validation converts the values."""
    settings: dict[str, Any] = {}
    for assignment in assignments:
        key_path, separator, text = assignment.partition("=")
        if not separator:
            raise WsodError(f"--set {assignment}: write it as key.path=value.")
        value: Any = None if text == "null" else text
        if text.startswith(("[", "{")):
            value = _parse_yaml(text, f"--set {assignment}")
        for key in reversed(key_path.strip().split(".")):
            value = {key: value}
        settings = merge_settings(settings, value)
    return settings


def merge_settings(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return `base` with `changes` applied. Nested mappings are merged, and other values replaced."""
    merged = dict(base)
    for key, value in changes.items():
        is_nested = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        merged[key] = merge_settings(base[key], value) if is_nested else value
    return merged


def resolve_existing_path(path: Path, key: str) -> Path:
    """Return `path` as an absolute path, or raise WsodError for the setting `key` if it does not exist."""
    absolute_path = path.expanduser().resolve()
    if absolute_path.exists():
        return absolute_path
    directory = next(parent for parent in absolute_path.parents if parent.is_dir())
    missing_name = absolute_path.relative_to(directory).parts[0]
    suggestion = suggest_closest(missing_name, (entry.name for entry in directory.iterdir()), list_all=False)
    raise WsodError(f"{key}: '{path}' does not exist: {directory} has no '{missing_name}'. {suggestion}")


def _parse_yaml(text: str | bytes, source: object) -> Any:
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise WsodError(f"{source} is not valid YAML: {error}") from None


def read_preset(preset: str, base_directory: Path, visited: tuple[Path, ...] = ()) -> Preset:
    """Read a preset and merge it into the one that it extends.

    Args:
        preset: The name of a built-in preset, or the path of a YAML file.
        base_directory: The directory against which a relative path is resolved.
        visited: The files that extend this one, to detect a cycle.
    """
    if preset.lower().endswith((".yaml", ".yml")):
        path = resolve_existing_path(base_directory / Path(preset).expanduser(), "preset")
    else:
        built_in = {file.stem: file for file in PRESET_DIRECTORY.glob("*.yaml")}
        if preset not in built_in:
            raise WsodError(f"preset: '{preset}' is not a preset. {suggest_closest(preset, built_in)}")
        path = built_in[preset]
    if path in visited:
        raise WsodError(f"preset: {path} extends itself.")
    parsed = validate_settings(Preset, _parse_yaml(path.read_bytes(), path), path.name)
    base = read_preset(parsed.extends, path.parent, (*visited, path)) if parsed.extends else Preset()
    with_boxes = merge_settings(base.with_boxes, parsed.with_boxes)
    with_boxes = {name: change for name, change in with_boxes.items() if change is not None}
    return parsed.model_copy(update={"nodes": _apply_overrides(base.nodes, parsed), "with_boxes": with_boxes})


def _apply_overrides(nodes: dict[str, Any], overrides: Config | Preset) -> dict[str, Any]:
    kinds = {node["kind"] for node in nodes.values()}
    for kind in overrides.every:
        if kind not in kinds:
            suggestion = suggest_closest(kind, kinds)
            raise WsodError(f"every.{kind}: the preset has no node of this kind. {suggestion}")
    nodes = {
        name: merge_settings(node, overrides.every.get(node["kind"], {})) for name, node in nodes.items()
    }
    return _change_nodes(nodes, overrides.nodes)


def _change_nodes(nodes: dict[str, Any], changes: Mapping[str, Mapping[str, Any] | None]) -> dict[str, Any]:
    """Apply `changes` to `nodes`. Another kind replaces a node, and null removes a node or an input."""
    nodes = dict(nodes)
    for name, change in changes.items():
        if name not in nodes and "kind" not in (change or {}):
            raise WsodError(f"nodes.{name}: the preset has no such node. {suggest_closest(name, nodes)}")
        if change is None:
            del nodes[name]
            continue
        previous = nodes.get(name, {})
        has_same_kind = "kind" not in change or change["kind"] == previous.get("kind")
        node = merge_settings(previous if has_same_kind else {}, change)
        if isinstance(node.get("inputs"), Mapping):
            inputs = node["inputs"].items()
            node["inputs"] = {role: source for role, source in inputs if parse_null(source) is not None}
        nodes[name] = node
    return nodes
