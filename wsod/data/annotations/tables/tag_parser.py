"""Parse the tags in a table cell."""

import ast
import json
import re
from collections.abc import Callable, Sequence

from wsod.errors import WsodError

SEPARATOR_PATTERN = r"[,;|\n]"


def make_tag_parser(
    cells: Sequence[str], is_multi_tag: bool, separator: str | None
) -> Callable[[str], list[str]]:
    """Create a function that splits a cell into its distinct tags.

    Args:
        cells: All cells of the column, from which the separator is inferred.
        is_multi_tag: Whether the heading implies several tags per cell, as `tags` does.
        separator: A literal separator, "space", "none", or None to infer it.

    Raises:
        WsodError: The separator is ambiguous.
    """
    if separator:
        pattern = {"space": r"\s+", "none": None}.get(separator, re.escape(separator))
    else:
        pattern = _infer_pattern({cell for cell in cells if _parse_list(cell) is None}, is_multi_tag)

    def parse_tags(cell: str) -> list[str]:
        tags = _parse_list(cell)
        if tags is None:
            tags = re.split(pattern, cell) if pattern else [cell]
        return list(dict.fromkeys(tag.strip() for tag in tags if tag.strip()))

    return parse_tags


def _parse_list(cell: str) -> list[str] | None:
    """Parse `cell` as a JSON or Python list, or as Label Studio's {"choices": [...]}, or return None."""
    if not cell.startswith(("[", "{")):
        return None
    for parse in (json.loads, ast.literal_eval):
        try:
            value = parse(cell)
        except (ValueError, SyntaxError, RecursionError):
            continue
        tags = _read_choices(value)
        if not isinstance(tags, list | set) or not all(isinstance(tag, str | int) for tag in tags):
            raise WsodError(f"'{cell[:60]}' is not a list of tags.")
        return [str(tag) for tag in tags]
    return None


def _read_choices(value: object) -> object:
    """Flatten Label Studio's choices and taxonomy paths in `value`, which may be a list of regions."""
    if isinstance(value, dict):
        return [path[-1] for path in value["taxonomy"]] if "taxonomy" in value else value.get("choices")
    if not isinstance(value, list):
        return value
    entries = [_read_choices(entry) if isinstance(entry, dict) else entry for entry in value]
    return [tag for entry in entries for tag in (entry if isinstance(entry, list) else [entry])]


def _infer_pattern(cells: set[str], is_multi_tag: bool) -> str | None:
    separated_cells = sorted(cell for cell in cells if re.search(SEPARATOR_PATTERN, cell))
    if separated_cells:
        tags = {piece.strip() for cell in separated_cells for piece in re.split(SEPARATOR_PATTERN, cell)}
        if is_multi_tag or tags & cells:
            return SEPARATOR_PATTERN
        raise _make_ambiguity_error(
            separated_cells[0], repr(re.findall(SEPARATOR_PATTERN, separated_cells[0])[0])
        )
    for cell in sorted(cells):
        words = cell.split()
        if len(words) > 1 and (is_multi_tag or set(words) <= cells):
            raise _make_ambiguity_error(cell, "space")
    return None


def _make_ambiguity_error(cell: str, separator: str) -> WsodError:
    return WsodError(
        f"is '{cell}' one tag or several? Set reader.tag_separator=none for one, "
        f"or reader.tag_separator={separator} for several."
    )
