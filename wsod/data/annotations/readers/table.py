"""Read tables with a row per image, tag or box, or a column per class. JSON records count as rows."""

import json
import re
from pathlib import Path

from wsod.config.reader import ReaderSettings
from wsod.config.schema import Config
from wsod.data.annotations.catalog import FileCatalog
from wsod.data.annotations.records import Dataset, SourceStatus
from wsod.data.annotations.tables import via
from wsod.data.annotations.tables.class_lists import resolve_class_codes
from wsod.data.annotations.tables.image_columns import (
    IMAGE_COLUMN_NAMES,
    SPECIFIC_IMAGE_COLUMN_NAMES,
    is_image_name,
)
from wsod.data.annotations.tables.row_parser import TAG_COLUMN_NAMES
from wsod.data.annotations.tables.rows import read_rows
from wsod.data.annotations.tables.sheets import (
    DELIMITERS,
    SHEET_SUFFIXES,
    MissingHeaderError,
    Sheet,
    check_file_size,
    make_header_predicate,
    normalize_header,
    read_sheet,
    records_to_sheet,
)
from wsod.data.files import read_file_prefix, wrap_read_errors
from wsod.errors import WsodError

TITLE = "a table"
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
FIRST_KEY_PATTERN = re.compile(rb'\{\s*"([^"]+)"')
PREFIX_BYTES = 1000


def read_datasets(catalog: FileCatalog, config: Config) -> list[Dataset]:
    """Read each unclaimed table in `catalog`, with the `reader` settings of `config`."""
    paths = catalog.find_unclaimed_files(*SHEET_SUFFIXES, *JSON_SUFFIXES, ".txt")
    sources = [_read_table(path, catalog, config.reader) for path in paths if _may_be_table(path, catalog)]
    for source in sources:
        resolve_class_codes(source, catalog)
    # Unrelated JSON stays unclaimed: as an unrecognized label file, it makes class directories ambiguous.
    return [
        source
        for source in sources
        if source.status is not SourceStatus.UNRELATED or source.files[0].suffix.lower() in SHEET_SUFFIXES
    ]


def _may_be_table(path: Path, catalog: FileCatalog) -> bool:
    suffix = path.suffix.lower()
    if suffix in SHEET_SUFFIXES:
        return not normalize_header(path.stem).startswith("samplesubmission")  # Kaggle's placeholder tags
    if catalog.find_images_by_name(path.stem):
        return False
    if suffix == ".txt":  # a spreadsheet's tab-delimited export
        headings = _read_first_headings(path, "\t")
        return len(headings & {*IMAGE_COLUMN_NAMES, *TAG_COLUMN_NAMES}) > 1
    if suffix != ".json" or via.JSON_KEY_PATTERN.search(read_file_prefix(path)):
        return True
    prefix = read_file_prefix(path, PREFIX_BYTES)
    if first_key := FIRST_KEY_PATTERN.match(prefix):
        name = first_key[1].decode(errors="replace").replace("\\\\", "/")
        return bool(catalog.match_name(name, path.parent).images)
    return prefix.startswith(b"[") and catalog.is_any_image_named_in(path)


def _read_first_headings(path: Path, delimiters: str) -> set[str]:
    first_line = read_file_prefix(path, PREFIX_BYTES).decode("latin-1").partition("\n")[0]
    return set(map(normalize_header, re.split(f"[{delimiters}]", first_line)))


def _read_table(path: Path, catalog: FileCatalog, settings: ReaderSettings) -> Dataset:
    source = catalog.create_source(TITLE, [path])
    try:
        sheet = (
            _read_records(path)
            if path.suffix.lower() in JSON_SUFFIXES
            else _read_sheet(path, catalog, settings)
        )
    except WsodError as error:
        source.record_error(path, error)
        source.status = _classify_unreadable_table(path, error, catalog)
        return source
    with source.collect_errors(path), wrap_read_errors(path, "a table"):
        read_rows(sheet, catalog, settings, source)
    return source


def _classify_unreadable_table(path: Path, error: WsodError, catalog: FileCatalog) -> SourceStatus:
    """Decide whether `path`, which failed with `error`, was meant to label the images of `catalog`."""
    suffix = path.suffix.lower()
    has_no_header = isinstance(error, MissingHeaderError)
    if suffix == ".json":
        return SourceStatus.UNCERTAIN
    if suffix == ".xlsx":
        return SourceStatus.UNRELATED if has_no_header else SourceStatus.CONFIRMED
    if catalog.is_any_image_named_in(path):
        return SourceStatus.UNCERTAIN if has_no_header else SourceStatus.CONFIRMED
    has_image_heading = not _read_first_headings(path, DELIMITERS).isdisjoint(SPECIFIC_IMAGE_COLUMN_NAMES)
    return SourceStatus.CONFIRMED if has_image_heading else SourceStatus.UNRELATED


def _read_sheet(path: Path, catalog: FileCatalog, settings: ReaderSettings) -> Sheet:
    return read_sheet(
        path,
        is_header=make_header_predicate(
            *IMAGE_COLUMN_NAMES, normalize_header(settings.image_column or "image")
        ),
        is_data=lambda cells: any(is_image_name(cell, catalog, path.parent) for cell in cells),
    )


def _read_records(path: Path) -> Sheet:
    """Read `path` as JSON Lines, a list of records, a VIA export, or a mapping from image name to tags."""
    with wrap_read_errors(path, "JSON records"):
        check_file_size(path)
        if path.suffix.lower() == ".json":
            content = json.loads(path.read_bytes())
            if isinstance(content, dict) and via.JSON_KEY_PATTERN.search(read_file_prefix(path)):
                content = via.convert_json(content)
            elif isinstance(content, dict):
                content = [{"image": name, "tags": tags} for name, tags in content.items()]
            return records_to_sheet(path, enumerate(content, 1))
        records = []
        for line_number, line in enumerate(path.read_text("utf-8-sig").split("\n"), 1):
            if line.strip():
                with wrap_read_errors(f"{path}, line {line_number}", "JSON"):
                    records.append((line_number, json.loads(line)))
        return records_to_sheet(path, records)
