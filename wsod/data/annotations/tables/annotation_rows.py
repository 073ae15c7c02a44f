"""Read Label Studio's tables, which have a row per annotation of a task, or one row if it has none."""

from datetime import UTC, datetime
from pathlib import Path

from wsod.data.annotations.boxes import try_parse_number
from wsod.data.annotations.catalog import FileCatalog
from wsod.data.annotations.records import UNTAGGED, ImageAnnotation, parse_boolean
from wsod.data.annotations.tables.image_columns import ImageColumns
from wsod.data.annotations.tables.sheets import Row, Rows, Sheet
from wsod.data.files import is_image
from wsod.errors import WsodError
from wsod.runtime.text import format_quoted_list

PREDICTION_ID = "prediction"  # the annotation id of a row that holds a prediction


def has_annotation_rows(sheet: Sheet) -> bool:
    """Return whether `sheet` is a Label Studio export."""
    return "annotationid" in sheet.normalized_header and "annotator" in sheet.normalized_header


def parse_timestamp(value: object) -> float | None:
    """Convert `value`, an ISO 8601 time (UTC if it has no offset) or POSIX time, to POSIX time, or None."""
    try:
        parsed = datetime.fromisoformat(str(value))
    except ValueError:
        return try_parse_number(value)
    return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()


def check_single_image(sheet: Sheet, image_columns: ImageColumns, catalog: FileCatalog) -> None:
    """Reject `sheet` if a column besides `image_columns` names another image of `catalog`."""
    for _, cells in sheet.rows[:1]:
        names = {column: cell for column, cell in enumerate(cells) if is_image(cell.partition("&")[0])}
        matches = {
            column: catalog.match_name(name, sheet.path.parent).images for column, name in names.items()
        }
        task_images = image_columns.find_candidates(cells)
        other_columns = [
            column for column, paths in matches.items() if paths and set(paths).isdisjoint(task_images)
        ]
        if task_images and other_columns:
            headings = format_quoted_list(
                [sheet.header[column] for column in (image_columns.name_column, *other_columns)]
            )
            raise WsodError(
                f"a task has several images ({headings}), and this format does not say which one a label is "
                "on. Export the project as JSON."
            )


def select_newest(sheet: Sheet, image_columns: ImageColumns) -> Rows:
    """Return the newest uncancelled row of `sheet` for each image that `image_columns` match."""

    def rank_row(row: Row) -> tuple[bool, bool, float]:
        _, cells = row
        annotation_id = _get_annotation_id(sheet, cells)
        return bool(annotation_id), annotation_id != PREDICTION_ID, _read_time(sheet, cells) or 0

    newest: dict[tuple[Path, ...] | int, Row] = {}
    for row_number, cells in sorted(sheet.rows, key=rank_row):
        key = tuple(image_columns.find_candidates(cells)) or row_number  # unmatched rows are reported later
        newest[key] = (row_number, cells)
    return sorted(newest.values())


def set_provenance(annotation: ImageAnnotation, sheet: Sheet, cells: list[str]) -> None:
    """Record in `annotation` whether and when a person annotated it, from the row `cells` of `sheet`."""
    annotation_id = _get_annotation_id(sheet, cells)
    annotation.is_prediction = annotation_id == PREDICTION_ID
    if not annotation_id:
        annotation.split = UNTAGGED
    elif not annotation.is_prediction:
        annotation.annotated_at = _read_time(sheet, cells)


def _get_annotation_id(sheet: Sheet, cells: list[str]) -> str:
    if any(parse_boolean(cells[column]) for column in sheet.find_columns("wascancelled", "cancelled")):
        return ""
    return cells[sheet.normalized_header.index("annotationid")]


def _read_time(sheet: Sheet, cells: list[str]) -> float | None:
    times = (parse_timestamp(cells[column]) for column in sheet.find_columns("updatedat", "createdat"))
    return next(filter(None, times), None)
