"""Read a table of detections or proposals, with the data readers' sheet parser, numbers and headings."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from wsod.data.annotations.boxes import try_parse_number
from wsod.data.annotations.formulas import unescape_formula
from wsod.data.annotations.tables.headings import (
    BOX_HEADINGS,
    IMAGE_HEADINGS,
    LABEL_HEADINGS,
    find_box_format,
    read_box_sheet,
)
from wsod.data.annotations.tables.sheets import normalize_header
from wsod.data.files import wrap_read_errors
from wsod.errors import WsodError
from wsod.geometry import CORNERS

# Normalized with `normalize_header`, in order of precedence.
HEADINGS = {
    "image_id": ("imageid", *IMAGE_HEADINGS),  # the column that wsod writes takes precedence
    "label": LABEL_HEADINGS,
    "score": ("score", "scores", "confidence", "conf", "probability", "prob", "objectness"),
}
IGNORED_HEADINGS = {"", "unnamed0", "id", "index", "rank", "area", "split", "difficult", *BOX_HEADINGS}


def read_box_table(path: Path) -> pd.DataFrame:
    """Read a table with one box in each row.

    Args:
        path: A CSV, TSV, xlsx, JSON or Parquet file, or a directory of Parquet files.

    Returns:
        The columns `image_id`, `x1`, `y1`, `x2`, `y2` and `score` (1 if absent), and `label` if present.
    """
    with wrap_read_errors(path, "a table of boxes"):
        cells = _read_cells(path)
    headings_by_key = {normalize_header(str(heading)): heading for heading in cells.columns}
    columns = {
        name: next(headings_by_key[key] for key in keys if key in headings_by_key)
        for name, keys in HEADINGS.items()
        if not headings_by_key.keys().isdisjoint(keys)
    }
    box_format = find_box_format(headings_by_key)
    missing = [] if "image_id" in columns else ["image_id"]
    if box_format is None:
        missing += [corner for corner in CORNERS if corner not in headings_by_key]
    if missing or box_format is None:
        raise WsodError(f"{path} lacks the columns {', '.join(missing)}.")
    _check_unknown_columns(cells, columns, path)

    table = pd.DataFrame(index=cells.index)
    for name in ("image_id", "label"):
        if name in columns:
            table[name] = _parse_names(cells[columns[name]], path)
    coordinates = [_parse_numbers(cells[headings_by_key[heading]], path) for heading in box_format.headings]
    for corner, values in zip(CORNERS, box_format.to_corners(*coordinates), strict=True):
        table[corner] = np.asarray(values, np.float32)
    scores = _parse_numbers(cells[columns["score"]], path) if "score" in columns else np.ones(len(table))
    table["score"] = scores.astype(np.float32)
    inverted = table.index[(table["x2"] < table["x1"]) | (table["y2"] < table["y1"])]
    if len(inverted):
        raise WsodError(f"{path}, row {inverted[0]}: x2 and y2 must not be less than x1 and y1.")
    return table.reset_index(drop=True)


def _read_cells(path: Path) -> pd.DataFrame:
    """Read the unparsed table at `path`, indexed by row number for error messages."""
    if path.is_dir() or path.suffix.lower() == ".parquet":
        cells = pd.read_parquet(path)
    elif path.suffix.lower() == ".json":
        cells = pd.DataFrame(json.loads(path.read_bytes()) or None)
    else:
        return _read_sheet_cells(path)
    return cells.set_axis(pd.RangeIndex(1, len(cells) + 1))


def _read_sheet_cells(path: Path) -> pd.DataFrame:
    sheet = read_box_sheet(path)
    columns = {}
    for index, heading in enumerate(sheet.header):
        values = sheet.get_column_values(index)
        is_text = normalize_header(heading) in (*HEADINGS["image_id"], *HEADINGS["label"])
        columns[heading] = list(map(unescape_formula, values)) if is_text else values
    return pd.DataFrame(columns, index=[row_number for row_number, _ in sheet.rows], dtype=object)


def _parse_names(column: pd.Series, path: Path) -> pd.Series:
    empty_rows = column.index[column.isna() | (column == "")]
    if len(empty_rows):
        raise WsodError(f"{path}, row {empty_rows[0]}: its {column.name} is empty.")
    return column.astype(str)


def _parse_numbers(column: pd.Series, path: Path) -> np.ndarray:
    numbers = _to_floats(column)
    invalid = column[~np.isfinite(numbers)]
    if len(invalid):
        raise WsodError(
            f"{path}, row {invalid.index[0]}: {column.name} is {invalid.tolist()[0]!r}, "
            "not a number like 1024 or 12.5."
        )
    return numbers


def _to_floats(column: pd.Series) -> np.ndarray:
    """Convert `column` to float64, with NaN for each cell that `try_parse_number` rejects."""
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(np.float64, na_value=np.nan)
    return np.array(list(map(try_parse_number, column.tolist())), np.float64)


def _check_unknown_columns(cells: pd.DataFrame, columns: dict[str, str], path: Path) -> None:
    """Reject a column of `cells` from `path` that may be the score or label that `columns` lacks.

    Ignoring it would change every metric.
    """
    if columns.keys() == HEADINGS.keys():
        return
    for heading in cells.columns.difference(list(columns.values())):
        if normalize_header(str(heading)) in IGNORED_HEADINGS or cells[heading].astype(str).eq("").all():
            continue
        has_numbers = np.isfinite(_to_floats(cells[heading])).any()
        for name in ("score", "label") if has_numbers else ("label",):
            if name not in columns:
                raise WsodError(
                    f"{path} has no column `{name}`, and one named '{heading}'. "
                    f"Rename it to `{name}` if it holds that, or else remove it."
                )
