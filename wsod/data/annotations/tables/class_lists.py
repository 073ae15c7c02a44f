"""Resolve the class codes or numbers in a table to names, from a class list beside it."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from wsod.data.annotations.catalog import FileCatalog
from wsod.data.annotations.class_names import rename_classes
from wsod.data.annotations.records import Dataset
from wsod.data.annotations.tables.sheets import check_file_size, iter_candidate_parses
from wsod.data.files import is_image, read_lines, wrap_read_errors
from wsod.errors import WsodError
from wsod.runtime.text import format_quoted_list

CODE_PATTERN = re.compile(r"/[mg]/\w+|n\d{8}|\d+", re.IGNORECASE)  # Open Images MID, WordNet id, or number
CLASS_LIST_PATTERN = re.compile(
    r".*(class|categor|label|synset|names|description).*\.(csv|tsv|txt|xlsx)", re.IGNORECASE
)


def resolve_class_codes(source: Dataset, catalog: FileCatalog) -> None:
    """If all classes of `source` are codes, rename them by the first list in `catalog` that covers them."""
    codes = source.get_class_names()
    if not codes or not all(map(CODE_PATTERN.fullmatch, codes)):
        return
    for path in catalog.other_files:
        if not CLASS_LIST_PATTERN.fullmatch(path.name):
            continue
        if path in source.files or catalog.find_images_by_name(path.stem):
            continue
        with suppress(WsodError):  # the file is later reported as unread
            names = _read_names(path)
            # Open Images' list of boxable classes lacks some of the image-level ones.
            if codes <= names.keys() or any(code.startswith("/") for code in codes & names.keys()):
                for annotation in source.annotations.values():
                    rename_classes(annotation, names)
                source.files.append(path)
                source.notes.append(f"The class names are from {catalog.get_relative_path(path)}.")
                break
    unresolved_codes = sorted(code for code in source.get_class_names() if code.startswith("/"))
    if unresolved_codes:
        source.warnings.append(f"No class descriptions in UTF-8 name {format_quoted_list(unresolved_codes)}.")


def _read_names(path: Path) -> dict[str, str]:
    with wrap_read_errors(path, "a list of classes"):
        check_file_size(path)
        parses = (_parse_code_names(cells for _, cells in rows) for rows in iter_candidate_parses(path))
        names = max(parses, key=len)
    if path.suffix.lower() != ".txt":
        return names
    lines = read_lines(path)
    names = names or _parse_code_names(line.split(maxsplit=1) for line in lines)
    if not names and path.name.lower() == "classes.txt":
        return {str(index): line for index, line in enumerate(lines)}
    return names


def _parse_code_names(rows: Iterable[list[str]]) -> dict[str, str]:
    """Map the code in each of `rows` to its first text cell. Return {} if they are not a class list."""
    names: dict[str, str] = {}
    for cells in rows:
        if any(map(is_image, cells)):  # a table of tags
            return {}
        codes = sorted(filter(CODE_PATTERN.fullmatch, cells), key=str.isdigit)  # a row index ranks last
        texts = [cell for cell in cells if cell and not CODE_PATTERN.fullmatch(cell)]
        if codes and texts and names.setdefault(codes[0].lower(), texts[0]) != texts[0]:
            return {}
    return names
