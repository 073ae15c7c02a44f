"""Read Open Images: label and box tables for millions of images, of which only some are downloaded."""

from collections.abc import Iterator
from pathlib import Path

from wsod.config.schema import Config
from wsod.data.annotations.boxes import try_parse_number
from wsod.data.annotations.catalog import FileCatalog
from wsod.data.annotations.records import Dataset
from wsod.data.annotations.tables.class_lists import resolve_class_codes
from wsod.data.annotations.tables.rows import read_rows
from wsod.data.annotations.tables.sheets import (
    Row,
    Sheet,
    collect_sheet,
    make_header_predicate,
    normalize_header,
    stream_sheet,
)
from wsod.data.files import read_file_prefix, wrap_read_errors
from wsod.errors import WsodError
from wsod.runtime.text import pluralize

TITLE = "Open Images"
HEADINGS = ("imageid", "labelname", "confidence")


def read_datasets(catalog: FileCatalog, config: Config) -> list[Dataset]:
    """Read all Open Images tables in `catalog` as one source, with the `reader` settings of `config`."""
    paths = list(filter(_has_open_images_header, catalog.find_unclaimed_files(".csv", ".tsv")))
    if not paths:
        return []
    tables = [catalog.create_source(TITLE, [path]) for path in paths]
    verified_absent = set()
    for path, table in zip(paths, tables, strict=True):
        with table.collect_errors(path), wrap_read_errors(path, "a table"):
            header, rows = stream_sheet(path, make_header_predicate("labelname"))
            image_column = list(map(normalize_header, header)).index("imageid")
            sheet = collect_sheet(path, header, _filter_downloaded_rows(rows, image_column, catalog, table))
            if sheet.rows:
                read_rows(sheet, catalog, config.reader, table)
                verified_absent |= _find_verified_absent(sheet)
    dataset = catalog.create_source(TITLE, paths)
    _merge_tables(dataset, tables)
    # Human verification overrides the table of machine-generated labels.
    for annotation in dataset.annotations.values():
        for label in annotation.tags.keys() - {box.label for box in annotation.boxes}:
            if (annotation.path.stem, label) in verified_absent:
                del annotation.tags[label]
    with dataset.collect_errors(paths[0]):
        if not (dataset.annotations or dataset.problems):
            raise WsodError(
                "it names none of the images. If they are in another directory, set reader.images."
            )
        resolve_class_codes(dataset, catalog)
    return [dataset]


def _merge_tables(dataset: Dataset, tables: list[Dataset]) -> None:
    # Box tables come first, since they give counts. Label tables add the classes without boxes.
    def has_boxes(table: Dataset) -> bool:
        return any(annotation.boxes for annotation in table.annotations.values())

    for table in sorted(tables, key=has_boxes, reverse=True):
        dataset.merge_messages(table)
        for image_id, annotation in table.annotations.items():
            merged = dataset.annotations.setdefault(image_id, annotation)
            merged.split = merged.split or annotation.split
            for label in annotation.tags:
                merged.ensure_tag(label)


def _find_verified_absent(sheet: Sheet) -> set[tuple[str, str]]:
    """Return the (ImageID, LabelName) of each row of `sheet` with Confidence 0."""
    columns = (sheet.get_column_values(sheet.normalized_header.index(heading)) for heading in HEADINGS)
    rows = zip(*columns, strict=True)
    return {(image_id, label) for image_id, label, confidence in rows if try_parse_number(confidence) == 0}


def _has_open_images_header(path: Path) -> bool:
    prefix = normalize_header(read_file_prefix(path, 1000).decode("latin-1"))
    return all(heading in prefix for heading in HEADINGS)


def _filter_downloaded_rows(
    rows: Iterator[Row], image_column: int, catalog: FileCatalog, source: Dataset
) -> Iterator[Row]:
    missing_ids: dict[str, None] = {}  # an ordered set
    for row_number, cells in rows:
        if catalog.find_images_by_name(cells[image_column]):
            yield row_number, cells
        else:
            missing_ids[cells[image_column]] = None
    if missing_ids:
        source.notes.append(
            f"{source.name}: skipped, as not downloaded: {pluralize(len(missing_ids), 'image')}, "
            f"such as {next(iter(missing_ids))}."
        )
