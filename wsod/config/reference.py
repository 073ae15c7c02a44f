"""The config reference, from the schema: `python -m wsod.config.reference > docs/config.md`."""

import inspect
import json
from collections.abc import Iterator
from typing import Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from wsod.config.schedule import Schedule
from wsod.config.schema import Config
from wsod.config.settings import Settings
from wsod.stages.base import Node
from wsod.stages.registry import get_node_class, list_built_in_kinds

INTRODUCTION = """# Settings

<!-- Written by `python -m wsod.config.reference`. -->

Either command changes settings. An unknown key, a bad value or a missing path stops before any compute.

    wsod run DATA --set seed=1 --set nodes.p2.count=1000
    snakemake --cores all --config data=DATA seed=1 'nodes={p2: {count: 1000}}'

A run's `config.yaml` holds every setting, resolved. [Methods](methods.md) shows how to write a preset.
"""


def render_reference() -> str:
    lines = [INTRODUCTION, "## A run", *_render_table(Config), "## Nodes", ""]
    lines += ["A preset may change these defaults. An input in brackets is optional.", ""]
    for kind in list_built_in_kinds():
        node = get_node_class(kind)
        lines += [
            f"### `{kind}`",
            "",
            inspect.cleandoc(node.__doc__ or ""),
            "",
            _describe_inputs(node),
            *_render_table(node),
        ]
    return "\n".join(
        [*lines, "### Schedules", "", "The settings of each `train` and `probe`.", *_render_table(Schedule)]
    )


def _describe_inputs(node: type[Node]) -> str:
    inputs = [f"[`{role}`]" if role in node.optional else f"`{role}`" for role in node.needs]
    return f"Makes {node.output_type.replace('_', ' ')}." + f" Inputs: {', '.join(inputs)}." * bool(inputs)


def _render_table(schema: type[Settings]) -> list[str]:
    rows = list(_render_rows(schema))
    return ["", "| Setting | Default | Meaning |", "|---|---|---|", *rows, ""] if rows else [""]


def _render_rows(schema: type[Settings], prefix: str = "") -> Iterator[str]:
    for name, field in schema.model_fields.items():
        if isinstance(field.default, Schedule):
            changed = field.default.model_dump(exclude_defaults=True)
            default = ", ".join(f"`{key}: {value}`" for key, value in changed.items())
            yield f"| `{name}` | {default} | A [schedule](#schedules). |"
        elif isinstance(field.default, Settings):
            yield from _render_rows(type(field.default), f"{name}.")
        elif field.description:
            default = "required" if field.is_required() else f"`{json.dumps(field.default, default=str)}`"
            meaning = " ".join(field.description.split())
            yield f"| `{prefix}{name}` | {default.replace(chr(34), '')} | {meaning}{_format_choices(field)} |"


def _format_choices(field: FieldInfo) -> str:
    choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
    return f" One of {', '.join(f'`{choice}`' for choice in choices)}." * bool(choices)


if __name__ == "__main__":
    print(render_reference(), end="")
