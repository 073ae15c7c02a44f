"""The images.csv of Wildlife Insights, whose `class` is a taxonomic rank and `species` an epithet."""

from wsod.data.annotations.records import UNTAGGED, ImageAnnotation, parse_boolean
from wsod.data.annotations.tables.class_columns import parse_count
from wsod.data.annotations.tables.row_parser import RowParser
from wsod.data.annotations.tables.sheets import Sheet
from wsod.errors import WsodError

HEADINGS = ("genus", "species", "commonname")
MARKER_HEADINGS = ("isblank", "witaxonid")
UNIDENTIFIED_LABELS = ("", "no cv result", "unknown", "unknown species", "animal", "cv needed", "cv failed")
BLANK_LABELS = ("blank", "misfire")
MACHINE_IDENTIFIER = "computer vision"


def make_row_parser(sheet: Sheet, tag_column: str | None) -> RowParser:
    """Return the parser for `sheet`, with the class in `tag_column`, or else the common name."""
    class_column = sheet.require_column(tag_column or "common_name", "reader.tag_column")
    is_epithet = sheet.normalized_header[class_column] == "species"
    record_ids: dict[str, str] = {}  # by the file's image id

    def add_row(annotation: ImageAnnotation, cells: list[str]) -> None:
        record = dict(zip(sheet.normalized_header, cells, strict=False))
        record_id = record.get("imageid", "")
        other_id = record_ids.setdefault(annotation.image_id, record_id)
        if other_id != record_id:
            raise WsodError(
                f"the image_ids {other_id} and {record_id} both name {annotation.image_id}. "
                "Name each file by its image_id, or put it in a directory named by its deployment_id."
            )
        annotation.is_prediction |= record.get("identifiedby", "").lower() == MACHINE_IDENTIFIER
        common_name = record["commonname"].lower()
        label = cells[class_column]
        if common_name in BLANK_LABELS or (not common_name and parse_boolean(record.get("isblank"))):
            return
        if label.lower() in UNIDENTIFIED_LABELS:
            annotation.split = UNTAGGED
            return
        count = parse_count(record.get("numberofobjects", ""))
        annotation.add_tag(f"{record['genus']} {label}" if is_epithet else label, count or None)

    columns = [class_column, *sheet.find_columns("isblank", "numberofobjects", "identifiedby")]
    return RowParser(add_row, f"Wildlife Insights identifications in '{sheet.header[class_column]}'", columns)
