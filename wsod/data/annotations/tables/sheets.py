"""Read CSV, TSV, xlsx and JSON records as rows of text cells under a header."""

import csv
import io
import json
import re
import sys
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from pathlib import Path

from wsod.data.files import wrap_read_errors
from wsod.errors import WsodError, suggest_closest

SHEET_SUFFIXES = (".csv", ".tsv", ".xlsx")
DELIMITERS = ",;\t|"
# Within these limits, reading takes under 2 GB of memory.
MAX_MEGABYTES = 100
MAX_ROWS = 1_000_000
MAX_CELLS = 50_000_000
WHITESPACE = " \t\r\n\xa0\u2009\u202f\u3000\u200b\ufeff"
HEADER_SEARCH_ROWS = 30  # a title may precede the header

Row = tuple[int, list[str]]  # the 1-based row number that a spreadsheet shows, and the cells
Rows = list[Row]
RawRows = Iterable[list[str]]
RowPredicate = Callable[[list[str]], bool]

csv.field_size_limit(10**7)  # Label Studio puts all of an image's boxes in one cell


class MissingHeaderError(WsodError):
    """No row of a table can be identified as its header."""


def normalize_header(header: str) -> str:
    """Remove case, spaces and punctuation from the column name `header`."""
    return re.sub(r"[\W_]", "", header.casefold())


@dataclass(frozen=True)
class Sheet:
    """A table of text cells. Each row is at least as long as the header."""

    path: Path
    header: list[str]
    rows: Rows

    @cached_property
    def normalized_header(self) -> list[str]:
        return [normalize_header(heading) for heading in self.header]

    def find_column(self, *names: str) -> int | None:
        """Return the column index of the first of the normalized `names` that is in the header."""
        return next(iter(self.find_columns(*names)), None)

    def find_columns(self, *names: str) -> list[int]:
        """Return the column index of each of the normalized `names` that is in the header."""
        return [self.normalized_header.index(name) for name in names if name in self.normalized_header]

    def require_column(self, name: str, setting: str) -> int:
        """Return the index of the column `name`, or raise an error that names the `setting` it came from."""
        column = self.find_column(normalize_header(name))
        if column is None:
            raise WsodError(
                f"{setting}: {self.path} has no column '{name}'. {suggest_closest(name, self.header)}"
            )
        return column

    def get_column_values(self, column: int) -> list[str]:
        """Return each row's cell at the index `column`."""
        return [cells[column] for _, cells in self.rows]

    def check_row_length(self, cells: list[str]) -> None:
        """Raise WsodError if the row `cells` has a value beyond the last column."""
        if any(cells[len(self.header) :]):
            raise WsodError("it has more cells than the header. Put quotes around a cell with commas.")


def read_sheet(path: Path, is_header: RowPredicate, is_data: RowPredicate | None = None) -> Sheet:
    """Read the table at `path`. `is_header` and `is_data` locate the header, as in `stream_sheet`."""
    with wrap_read_errors(path, "a table"):
        check_file_size(path)
        return collect_sheet(path, *stream_sheet(path, is_header, is_data))


def make_header_predicate(*names: str) -> RowPredicate:
    """Return a predicate for a row that contains any of the normalized column `names`."""
    name_set = frozenset(names)
    return lambda cells: not name_set.isdisjoint(map(normalize_header, cells))


def stream_sheet(
    path: Path, is_header: RowPredicate, is_data: RowPredicate | None = None
) -> tuple[list[str], Iterator[Row]]:
    """Locate a table's header, and iterate lazily over the rows below it.

    Args:
        path: A delimited text file or an xlsx workbook.
        is_header: Recognizes the header. The last such row above the first data row is used.
        is_data: Recognizes a data row. If no header is recognized, the row above the first data row is used.

    Raises:
        MissingHeaderError: Neither rule finds a header.
    """
    parses = [(list(islice(rows, HEADER_SEARCH_ROWS)), rows) for rows in iter_candidate_parses(path)]
    for find_header in (_find_known_header, _find_row_above_data):
        for first_rows, remaining_rows in parses:
            index = find_header(first_rows, is_header, _find_first_data_row(first_rows, is_data))
            if index is not None:
                return _align_rows(path, first_rows[index][1], chain(first_rows[index + 1 :], remaining_rows))
    raise MissingHeaderError(
        f"{path} needs a header such as `image,tags`, above rows that name images. "
        "If the images are in another directory, set reader.images."
    )


def iter_candidate_parses(path: Path) -> Iterator[Iterator[Row]]:
    """Yield the rows of each worksheet at `path`, or of a text file under each delimiter.

    Parses are lazy, so only the one that the caller selects is read in full.
    """
    if path.suffix.lower() == ".xlsx":
        return map(_iter_nonempty_rows, _read_workbook(path))
    return (_iter_nonempty_rows(_read_delimited(path, delimiter)) for delimiter in DELIMITERS)


def records_to_sheet(path: Path, records: Iterable[tuple[int, dict[str, object]]]) -> Sheet:
    """Convert the numbered JSON `records` of `path` to a sheet. Nested values stay JSON, as in a CSV cell."""
    columns: dict[str, None] = {}
    rows = []
    for row_number, record in records:
        columns |= dict.fromkeys(record)
        rows.append((row_number, [_format_json_cell(record.get(column)) for column in columns]))
    if not columns:
        raise WsodError(f"{path} has no records.")
    return collect_sheet(path, *_align_rows(path, list(columns), rows))


def collect_sheet(path: Path, header: list[str], rows: Iterator[Row]) -> Sheet:
    """Load the `rows` of `path` under `header` into memory, within `MAX_ROWS` and `MAX_CELLS`."""
    max_rows = min(MAX_ROWS, MAX_CELLS // len(header))
    loaded_rows = [
        (row_number, list(map(sys.intern, cells))) for row_number, cells in islice(rows, max_rows + 1)
    ]
    if len(loaded_rows) > max_rows:
        raise WsodError(f"{path} has too many rows: with {len(header)} columns, the limit is {max_rows:,}.")
    return Sheet(path, header, loaded_rows)


def check_file_size(path: Path) -> None:
    """Raise WsodError if the uncompressed size of `path` exceeds `MAX_MEGABYTES`."""
    size = path.stat().st_size
    if path.suffix.lower() == ".xlsx":
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
    if size > MAX_MEGABYTES * 10**6:
        raise WsodError(f"{path} holds {size / 1e6:,.0f} MB of text, and the limit is {MAX_MEGABYTES} MB.")


def _find_first_data_row(rows: Rows, is_data: RowPredicate | None) -> int | None:
    return next((index for index, (_, cells) in enumerate(rows) if is_data and is_data(cells)), None)


def _find_known_header(rows: Rows, is_header: RowPredicate, data_index: int | None) -> int | None:
    indices = (
        index
        for index, (_, cells) in enumerate(rows[:data_index])
        if _has_multiple_cells(cells) and is_header(cells)
    )
    return max(indices, default=None)


def _find_row_above_data(rows: Rows, _is_header: RowPredicate, data_index: int | None) -> int | None:
    return data_index - 1 if data_index and _has_multiple_cells(rows[data_index - 1][1]) else None


def _has_multiple_cells(cells: list[str]) -> bool:
    return sum(map(bool, cells)) > 1


def _align_rows(path: Path, header: list[str], rows: Iterable[Row]) -> tuple[list[str], Iterator[Row]]:
    """Validate the `header` of `path`, pad `rows` to its length, and drop rows that repeat it."""
    while not header[-1]:
        header = header[:-1]
    for name, count in Counter(map(normalize_header, header)).items():
        if name and count > 1:
            raise WsodError(f"{path} has two columns named '{name}'.")
    padded_rows = ((row_number, cells + [""] * (len(header) - len(cells))) for row_number, cells in rows)
    return header, (row for row in padded_rows if row[1][: len(header)] != header)


def _iter_nonempty_rows(rows: RawRows) -> Iterator[Row]:
    stripped_rows = ([cell.strip(WHITESPACE) for cell in cells] for cells in rows)
    return ((row_number, cells) for row_number, cells in enumerate(stripped_rows, 1) if any(cells))


def _read_delimited(path: Path, delimiter: str) -> RawRows:
    with path.open(encoding="utf-8-sig") as file:
        yield from csv.reader(file, delimiter=delimiter, skipinitialspace=True)


def _read_workbook(path: Path) -> list[RawRows]:
    import openpyxl

    workbook = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
    for sheet in workbook.worksheets:
        sheet.reset_dimensions()  # cell formatting can inflate the range to billions of empty cells
    return [(list(map(_format_workbook_cell, row)) for row in sheet.values) for sheet in workbook.worksheets]


def _format_json_cell(value: object) -> str:
    if value is None:
        return ""
    return value.strip() if isinstance(value, str) else json.dumps(value, default=str)


def _format_workbook_cell(value: object) -> str:
    if value is None:
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
