"""Identify the columns of a table that hold its tags, and build the parser for its rows."""

from collections.abc import Collection

from wsod.config.reader import ReaderSettings
from wsod.data.annotations.boxes import is_model_score, try_parse_number
from wsod.data.annotations.formulas import strip_spreadsheet_escape
from wsod.data.annotations.records import ImageAnnotation, SourceStatus
from wsod.data.annotations.tables import via, wildlife_insights
from wsod.data.annotations.tables.box_columns import MISSING_VALUES, BoxColumns
from wsod.data.annotations.tables.class_columns import classify_columns, make_count_parser, parse_count
from wsod.data.annotations.tables.regions import add_regions, contains_regions, contains_unlabeled_regions
from wsod.data.annotations.tables.row_parser import (
    MULTI_TAG_COLUMN_NAMES,
    TAG_COLUMN_NAMES,
    RowParser,
    format_field_question,
)
from wsod.data.annotations.tables.sheets import Sheet, normalize_header
from wsod.data.annotations.tables.tag_parser import make_tag_parser
from wsod.runtime.text import format_quoted_list

COUNT_COLUMN_NAMES = ("count", "individualcount", "numberofobjects", "quantity")
PRESENCE_COLUMN_NAMES = ("present", "presence", "ispresent")
SCORE_COLUMN_NAMES = ("confidence", "score", "conf", "probability", "prob")
TIMELAPSE_COLUMN_NAMES = ("relativepath", "deleteflag")
MIN_CONFIDENCE = 0.5


def select_row_parser(sheet: Sheet, image_columns: Collection[int], settings: ReaderSettings) -> RowParser:
    """Choose the parser for the rows of `sheet`, from `settings` and the columns not in `image_columns`."""
    headings = set(sheet.normalized_header)
    if headings.issuperset(via.HEADINGS):
        return via.make_row_parser(sheet, settings.tag_column)
    if headings.issuperset(wildlife_insights.HEADINGS) and headings.intersection(
        wildlife_insights.MARKER_HEADINGS
    ):
        return wildlife_insights.make_row_parser(sheet, settings.tag_column)
    columns = [column for column in range(len(sheet.header)) if column not in image_columns]
    shape_columns = [
        column for column in columns if contains_unlabeled_regions(_find_json_cell(sheet, column))
    ]
    parser = _select_parser(sheet, [column for column in columns if column not in shape_columns], settings)
    return _require_labels(parser, shape_columns) if shape_columns else parser


def _require_labels(parser: RowParser, shape_columns: list[int]) -> RowParser:
    """Extend `parser` so that an image with shapes in `shape_columns` and no tag is not a negative."""

    def add_row(annotation: ImageAnnotation, cells: list[str]) -> None:
        parser.add_row(annotation, cells)
        if not annotation.tags and any(contains_unlabeled_regions(cells[column]) for column in shape_columns):
            annotation.add_unlabeled_object()

    return parser._replace(add_row=add_row)


def _select_parser(sheet: Sheet, columns: list[int], settings: ReaderSettings) -> RowParser:
    if settings.tag_column:
        columns = [sheet.require_column(settings.tag_column, "reader.tag_column")]
    json_cells = {column: _find_json_cell(sheet, column) for column in columns}
    region_columns = [column for column in columns if contains_regions(json_cells[column])]
    if region_columns:
        return _make_region_parser(sheet, region_columns)
    if settings.tag_column:
        return _make_tag_column_parser(sheet, columns, settings)
    tag_columns = [column for column in sheet.find_columns(*TAG_COLUMN_NAMES) if column in columns]
    tag_columns += [
        column
        for column in columns
        if json_cells[column].startswith('{"choices"') and column not in tag_columns
    ]
    numbered_columns = [
        column for column in columns if column not in tag_columns and _is_numbered_tag_column(sheet, column)
    ]
    tag_columns = _drop_redundant_columns(sheet, tag_columns)
    if len(tag_columns) > 1:
        return _make_ambiguous_parser(sheet, tag_columns, SourceStatus.CONFIRMED)
    if tag_columns or numbered_columns:
        return _make_tag_column_parser(sheet, [*tag_columns, *numbered_columns], settings)
    return _infer_parser_from_values(sheet, columns, settings)


def _is_numbered_tag_column(sheet: Sheet, column: int) -> bool:
    """Return whether `column` of `sheet` has a heading such as `label2`, and values other than counts."""
    if sheet.normalized_header[column].rstrip("0123456789") not in TAG_COLUMN_NAMES:
        return False
    return any(parse_count(cell) is None for cell in set(sheet.get_column_values(column)))


def _find_json_cell(sheet: Sheet, column: int) -> str:
    """Return the first non-empty JSON list or object in `column` of `sheet`, or ""."""
    values = (cells[column] for _, cells in sheet.rows)
    return next((value for value in values if value.startswith(("[", "{")) and len(value) > 2), "")


def _drop_redundant_columns(sheet: Sheet, columns: list[int]) -> list[int]:
    """Drop the `columns` of `sheet` that are empty, are ids beside names, or duplicate an earlier one."""
    values = {column: sheet.get_column_values(column) for column in columns}

    def has_text(column: int) -> bool:
        return any(value and not value.isdigit() for value in set(values[column]))

    def is_one_to_one(first: int, second: int) -> bool:
        pairs = set(zip(values[first], values[second], strict=True))
        return len(pairs) == len(set(values[first])) == len(set(values[second]))

    nonempty_columns = [column for column in columns if any(values[column])] or columns[:1]
    candidates = list(filter(has_text, nonempty_columns)) or nonempty_columns
    return [
        column
        for index, column in enumerate(candidates)
        if not any(is_one_to_one(column, earlier) for earlier in candidates[:index])
    ]


def _infer_parser_from_values(sheet: Sheet, columns: list[int], settings: ReaderSettings) -> RowParser:
    """Choose the parser for `sheet` when neither `settings` nor the headings of `columns` name the tags."""
    are_classes_listed = any(normalize_header(name) in sheet.normalized_header for name in settings.classes)
    box_columns = None if are_classes_listed else BoxColumns.from_sheet(sheet)
    if box_columns:
        columns = [column for column in columns if column not in box_columns.columns]
    class_columns, ambiguous_columns, text_columns = classify_columns(sheet, columns, settings.classes)
    if ambiguous_columns:
        class_names = ", ".join(sheet.header[column] for column in class_columns)
        message = (
            f"is {_format_headings(sheet, ambiguous_columns)} a class? "
            f"List the columns that are, as in reader.classes=[{class_names}]."
        )
        return RowParser(_ignore_row, "", [], SourceStatus.UNCERTAIN, message)
    if len(class_columns) > 1 or (class_columns and (settings.classes or not text_columns)):
        description = f"a column for each of {len(class_columns)} classes"
        status = SourceStatus.CONFIRMED if len(class_columns) > 1 else SourceStatus.UNCERTAIN
        return RowParser(make_count_parser(sheet, class_columns), description, class_columns, status)
    if class_columns or len(text_columns) > 1:
        return _make_ambiguous_parser(sheet, sorted([*text_columns, *class_columns]), SourceStatus.UNCERTAIN)
    if text_columns:
        return _make_tag_column_parser(sheet, text_columns, settings)._replace(status=SourceStatus.UNCERTAIN)
    if box_columns:
        message = "its boxes have no class label. Add a column `label`, or set reader.tag_column."
        return RowParser(
            _ignore_row, "boxes with no class", box_columns.columns, SourceStatus.UNCERTAIN, message
        )
    if "annotationid" in sheet.normalized_header:  # a Label Studio export in which every annotation is empty
        return RowParser(_ignore_row, "no objects", [])
    return RowParser(_ignore_row, "no tags", [], SourceStatus.SPLITS_ONLY)


def _make_ambiguous_parser(sheet: Sheet, columns: list[int], status: SourceStatus) -> RowParser:
    values_by_heading = {sheet.header[column]: sheet.get_column_values(column) for column in columns}
    return RowParser(
        _ignore_row, "tags unknown", columns, status, format_field_question(values_by_heading, "column")
    )


def _ignore_row(_annotation: ImageAnnotation, _cells: list[str]) -> None:
    pass


def _format_headings(sheet: Sheet, columns: list[int]) -> str:
    return format_quoted_list([sheet.header[column] for column in columns])


def _make_region_parser(sheet: Sheet, columns: list[int]) -> RowParser:
    def add_row(annotation: ImageAnnotation, cells: list[str]) -> None:
        for column in columns:
            add_regions(annotation, cells[column])

    return RowParser(add_row, f"objects in {_format_headings(sheet, columns)}", columns)


def _make_tag_column_parser(sheet: Sheet, columns: list[int], settings: ReaderSettings) -> RowParser:
    """Build the parser for tags in `columns` of `sheet`, with any box, count, presence and score columns."""
    count_column = sheet.find_column(*COUNT_COLUMN_NAMES) if len(columns) == 1 else None
    presence_column = sheet.find_column(*PRESENCE_COLUMN_NAMES) if len(columns) == 1 else None
    box_columns = BoxColumns.from_sheet(sheet)
    score_column = sheet.find_column(*SCORE_COLUMN_NAMES) if box_columns else sheet.find_column("confidence")
    default_separator = "none" if box_columns or count_column is not None else None
    parse_tags = make_tag_parser(
        cells=[cell for column in columns for cell in sheet.get_column_values(column)],
        is_multi_tag=sheet.normalized_header[columns[0]] in MULTI_TAG_COLUMN_NAMES,
        separator=settings.tag_separator or default_separator,
    )
    # Timelapse's counters default to 0, so there 0 means that the species was not counted.
    is_zero_uncounted = bool(sheet.find_columns(*TIMELAPSE_COLUMN_NAMES))

    def is_absent(cells: list[str]) -> bool:
        if presence_column is not None and cells[presence_column]:
            return cells[presence_column].lower() == "absent" or parse_count(cells[presence_column]) == 0
        score = try_parse_number(cells[score_column]) if score_column is not None else None
        return score == 0 or (not box_columns and score is not None and score < MIN_CONFIDENCE)

    def add_row(annotation: ImageAnnotation, cells: list[str]) -> None:
        if is_absent(cells):
            return
        labels = [tag for column in columns for tag in parse_tags(strip_spreadsheet_escape(cells[column]))]
        if box_columns and box_columns.has_box(cells):
            annotation.is_prediction |= score_column is not None and is_model_score(cells[score_column])
            if not labels:
                annotation.add_unlabeled_object()
            for label in labels:
                box_columns.add_box(annotation, label, cells)
        else:
            count_cell = "" if count_column is None else cells[count_column]
            _add_counted_tags(annotation, labels, count_cell, is_zero_uncounted)

    description = f"tags in {_format_headings(sheet, columns)}"
    used_columns = list(columns)
    if box_columns:
        description += ", with boxes"
        used_columns += box_columns.columns
    if count_column is not None:
        description += ", with counts"
    used_columns += [column for column in (count_column, presence_column, score_column) if column is not None]
    return RowParser(add_row, description, used_columns)


def _add_counted_tags(
    annotation: ImageAnnotation, labels: list[str], count_cell: str, is_zero_uncounted: bool
) -> None:
    if not labels:
        if parse_count(count_cell):
            annotation.add_unlabeled_object()
        return
    is_missing = count_cell.lower() in MISSING_VALUES and count_cell != "-"  # a dash is a count of 0
    count = None if is_missing else parse_count(count_cell, "count")
    if count == 0 and not is_zero_uncounted:
        return
    for label in labels:
        annotation.add_tag(label, count or None)
