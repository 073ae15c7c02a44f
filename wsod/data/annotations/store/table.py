"""The table format of the annotation store: one row per box, or one row without a box for no object."""

import csv
import os
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path

from wsod.artifacts.directories import atomic_write
from wsod.data.annotations.boxes import parse_number
from wsod.data.annotations.formulas import escape_formula, unescape_formula
from wsod.data.annotations.records import make_box_annotation, parse_boolean
from wsod.data.annotations.store.annotation import MANUAL_SOURCE, Annotation, ImageContent, round_boxes
from wsod.data.annotations.tables.headings import (
    IMAGE_HEADINGS,
    LABEL_HEADINGS,
    BoxFormat,
    find_box_format,
    read_box_sheet,
)
from wsod.data.annotations.tables.sheets import normalize_header
from wsod.errors import WsodError, raise_if_problems
from wsod.geometry import CORNERS

TEXT_HEADINGS = {"image": IMAGE_HEADINGS, "label": LABEL_HEADINGS}
BOX_COLUMNS = (*TEXT_HEADINGS, *CORNERS)
METADATA_COLUMNS = ("image_width", "image_height", "digest", "pixel_digest", "source", "time")
DIGEST_PREFIX = "sha256:"  # keeps a spreadsheet from converting a digest such as 12e45 to a number


def read_annotation_rows(path: Path) -> list[Annotation]:
    """Parse the table at `path` into one annotation per row.

    A row without metadata, as older releases and people write them, gets the file's modification time.
    """
    sheet = read_box_sheet(path)
    columns = {name: sheet.find_column(*headings) for name, headings in TEXT_HEADINGS.items()}
    box_format = find_box_format(sheet.normalized_header)
    if None in columns.values() or box_format is None:
        raise WsodError(f"{path} needs the columns image, label, x1, y1, x2 and y2.")
    columns |= {name: sheet.find_column(name) for name in box_format.headings}
    columns |= {name: sheet.find_column(normalize_header(name)) for name in METADATA_COLUMNS}
    extra_columns = {
        heading: index
        for index, heading in enumerate(sheet.header)
        if heading and index not in columns.values()
    }
    modified_time = path.stat().st_mtime
    annotations = []
    problems = []
    for row_number, cells in sheet.rows:
        values = {
            name: "" if index is None else unescape_formula(cells[index]) for name, index in columns.items()
        }
        extra_cells = {heading: unescape_formula(cells[index]) for heading, index in extra_columns.items()}
        try:
            sheet.check_row_length(cells)
            annotations.append(_parse_row(values, box_format, extra_cells, modified_time))
        except WsodError as error:
            problems.append(f"{path}, row {row_number}: {error}")
    raise_if_problems(problems, 5)
    return annotations


def has_digest_column(path: Path) -> bool:
    """Return whether `path` is a table in the store's format, such as a copy of corrections.csv."""
    try:
        return read_box_sheet(path).find_column("pixeldigest") is not None
    except WsodError:
        return False


def _parse_row(
    values: dict[str, str], box_format: BoxFormat, extra_cells: dict[str, str], default_time: float
) -> Annotation:
    if not values["image"]:
        raise WsodError("the image cell is empty.")
    boxes = []
    if any(values[name] for name in ("label", *box_format.headings)):
        corners = box_format.to_corners(*(parse_number(name, values[name]) for name in box_format.headings))
        boxes.append(
            make_box_annotation(values["label"], corners, parse_boolean(extra_cells.get("difficult")))
        )
    content = None
    if values["digest"]:
        width, height = (int(parse_number(name, values[name])) for name in ("image_width", "image_height"))
        digest, pixel_digest = (
            values[name].removeprefix(DIGEST_PREFIX) for name in ("digest", "pixel_digest")
        )
        content = ImageContent(width, height, digest, pixel_digest)
    time = _parse_time(values["time"]) if values["time"] else default_time
    source = values["source"] or MANUAL_SOURCE
    return Annotation(values["image"], content, round_boxes(boxes), source, time, (extra_cells,))


def _parse_time(text: str) -> float:
    try:
        return datetime.fromisoformat(text).timestamp()
    except ValueError:
        raise WsodError(f"time is '{text}'. Write it as 2027-01-31T09:30:00Z, or clear the cell.") from None


def write_annotation_table(path: Path, annotations: Iterable[Annotation]) -> None:
    """Replace the table at `path` with `annotations`, atomically and durably."""
    rows = [row for annotation in annotations for row in _format_rows(annotation)]
    header = dict.fromkeys([*BOX_COLUMNS, *METADATA_COLUMNS, *(heading for row in rows for heading in row)])
    with atomic_write(path) as temp_path, temp_path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, header, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
        file.flush()
        os.fsync(file.fileno())


def _format_rows(annotation: Annotation) -> Iterator[dict[str, object]]:
    time = datetime.fromtimestamp(annotation.time, UTC).isoformat(timespec="microseconds")
    image_cells: dict[str, object] = {
        "image": annotation.image_id,
        "source": annotation.source,
        "time": time.replace("+00:00", "Z"),
    }
    content = annotation.content
    if content and content.digest:
        image_cells |= {
            "image_width": content.width,
            "image_height": content.height,
            "digest": DIGEST_PREFIX + content.digest,
            "pixel_digest": content.pixel_digest and DIGEST_PREFIX + content.pixel_digest,
        }
    box_cells = [
        dict(zip(BOX_COLUMNS, (annotation.image_id, *box), strict=False)) for box in annotation.boxes
    ]
    for cells, box in zip(box_cells, annotation.boxes, strict=True):
        if box.difficult:
            cells["difficult"] = 1
    for index, cells in enumerate(box_cells or [{}]):
        extra_cells = annotation.extra_cells[index] if index < len(annotation.extra_cells) else {}
        yield {
            heading: escape_formula(str(value))
            for heading, value in {**extra_cells, **image_cells, **cells}.items()
        }
