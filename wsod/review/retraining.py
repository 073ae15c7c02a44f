"""Build the command that retrains a run with its original settings and the user's corrections."""

import json
from collections.abc import Mapping
from pathlib import Path

from wsod.config.schema import ALL_BOXES, Config
from wsod.errors import WsodError
from wsod.graph.finished_run import Run
from wsod.graph.presets import load_config
from wsod.runtime.shell import format_command

EXCLUDED_SETTINGS = ("data", "boxes", "preset", "name", "out", "overwrite", "every", "nodes")
Settings = Mapping[str, object]


def build_retraining_command(run: Run, corrections_path: Path) -> str:
    """Return the shell command that retrains `run` on `corrections_path`, from any working directory."""
    run_directory = run.directory.resolve()
    defaults = Config().model_dump(mode="json")
    settings = {
        key: run.config[key] for key in defaults if key in run.config and key not in EXCLUDED_SETTINGS
    }
    overrides = _diff_settings(settings, defaults)
    arguments = ["wsod", "run", run.config["data"], "--out", str(run_directory.parent)]
    try:
        preset, node_overrides = _diff_against_preset(run)
    except WsodError:  # the preset is missing or cannot train on boxes, so a new run uses the default
        arguments += ["--name", f"{run_directory.name}-corrected"]
    else:
        arguments += ["--preset", preset, "--name", run_directory.name]
        overrides |= node_overrides
    for key, value in overrides.items():
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        arguments += ["--set", f"{key}={text}"]
    return format_command([*arguments, "--boxes", str(corrections_path)])


def _diff_against_preset(run: Run) -> tuple[str, dict[str, object]]:
    """Return the preset of `run`, and the overrides that turn the preset's nodes into the run's."""
    preset = run.config["preset"]
    _, preset_nodes = load_config({"preset": preset, "boxes": ALL_BOXES if run.config.get("boxes") else None})
    node_settings = {name: node.model_dump(mode="json") for name, node in preset_nodes.items()}
    overrides = _diff_settings({"nodes": run.config["nodes"]}, {"nodes": node_settings})
    load_config({"preset": preset, "boxes": ALL_BOXES, **overrides})  # raises if it cannot train on boxes
    if Path(preset).suffix:
        preset = str(Path(preset).expanduser().resolve())
    return preset, overrides


def _diff_settings(settings: Settings, baseline: Settings) -> dict[str, object]:
    """Return the `settings` that differ from `baseline`. A node of another kind is returned in full."""
    if settings.get("kind") != baseline.get("kind"):
        return dict(settings)
    changes: dict[str, object] = {}
    for key, value in settings.items():
        baseline_value = baseline.get(key)
        if isinstance(value, dict) and isinstance(baseline_value, dict):
            removed = (
                dict.fromkeys(baseline_value.keys() - value.keys()) if key in ("nodes", "inputs") else {}
            )
            nested_changes = _diff_settings(value, baseline_value) | removed
            if nested_changes:
                changes[key] = nested_changes
        elif value != baseline_value:
            changes[key] = value
    return changes
