"""Read a table with one column per class, and distinguish those columns from metadata."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from wsod.data.annotations.boxes import try_parse_number
from wsod.data.annotations.records import ImageAnnotation
from wsod.data.annotations.tables.row_parser import AddRow
from wsod.data.annotations.tables.sheets import Sheet, normalize_header
from wsod.errors import WsodError

FLAG_VALUES = {"": 0, "false": 0, "no": 0, "n": 0, "-": 0, "true": 1, "yes": 1, "y": 1, "x": 1, "✓": 1}
METADATA_HEADING_PATTERN = re.compile(
    r"|id|index|idx|row|unnamed\d+|(image|img)?(width|height)|k?fold|split|subset|unlabell?ed|is(valid|val|train|test|blank|empty)"
    r"|annotator|annotationid|createdat|updatedat|leadtime"  # Label Studio's
    r"|rootfolder|folder|relativepath|datetime|deleteflag|imagequality|dark"  # Timelapse's
    r"|time(stamp)?|notes?|comments?|remarks?|captions?|prompt|description|url|source|licen[cs]e|author|photographer"
    r"|observer|lat(itude)?|lo?ng?|longitude|filesize|md5|sha\d*|hash|total|sum|(image|file|photo)id"
)
# Usually metadata, but some of these are also object classes.
LIKELY_METADATA_HEADING_PATTERN = re.compile(
    r"(cam(era)?|site|station|location|plot|transect|deployment|trap|session|sequence|seq|batch|frame|patient"
    r"|subject|event|group|video)(id|no|nr|num|number)?|text|date|year|month|day|week|hour|minute|season|night|flash"
    r"|temp(erature)?[cf]?|altitude|elevation|depth|iso|exposure|rating|stars|quality|age|size|score|confidence"
    r"|[xy](min|max|\d)?|checked|reviewed|verified|blurry|favou?rite"
)
ID_HEADING_PATTERN = re.compile(r"[_ .-](?i:id|uuid)$|[a-z]I[Dd]$")
ROBOFLOW_FILE_NAME = "_classes.csv"  # in which every numeric column is a class
MIN_ROWS = 10  # to classify a column by the distribution of its values
MIN_ZERO_FRACTION = 0.2  # of the rows, for a count column among binary columns


class ColumnGroups(NamedTuple):
    """Column indices by content. `ambiguous_columns` are numeric, and may be class counts or metadata."""

    class_columns: list[int]
    ambiguous_columns: list[int]
    text_columns: list[int]


def parse_count(cell: str, heading: str | None = None) -> int | None:
    """Parse `cell` as a count or a flag. An invalid value gives None, or an error that names `heading`."""
    text = cell.lower()
    if text in FLAG_VALUES:
        return FLAG_VALUES[text]
    count = try_parse_number(text)
    if count is not None and count >= 0 and count.is_integer():
        return int(count)
    if heading:
        raise WsodError(f"{heading} is '{cell}', and must be 0, 1 or a count.")
    return None


def classify_columns(sheet: Sheet, columns: Sequence[int], classes: Collection[str]) -> ColumnGroups:
    """Group columns by their headings and values. Metadata columns are in no group.

    Args:
        sheet: The table.
        columns: The indices of the columns to classify.
        classes: `reader.classes`. If any of them is a heading, exactly those are the class columns.
    """
    class_headings = set(map(normalize_header, classes))
    listed_columns = [column for column in columns if sheet.normalized_header[column] in class_headings]
    if listed_columns:
        return ColumnGroups(listed_columns, [], [])
    text_columns = []
    histograms = {}
    for column in columns:
        heading = sheet.normalized_header[column]
        if METADATA_HEADING_PATTERN.fullmatch(heading):
            continue
        cell_counts = Counter(sheet.get_column_values(column))
        histogram = _compute_count_histogram(cell_counts)
        nonempty_count = len(sheet.rows) - cell_counts[""]
        if 2 * histogram[None] <= nonempty_count:
            if sheet.path.name == ROBOFLOW_FILE_NAME or not ID_HEADING_PATTERN.search(sheet.header[column]):
                histograms[column] = histogram
        elif not (
            LIKELY_METADATA_HEADING_PATTERN.fullmatch(heading) or _is_numeric_or_free_text(cell_counts)
        ):
            text_columns.append(column)
    return ColumnGroups(*_classify_count_columns(sheet, histograms), text_columns)


def _compute_count_histogram(cell_counts: Counter[str]) -> Counter[int | None]:
    """Convert `cell_counts` to the number of rows with each parsed count. None stands for invalid cells."""
    histogram: Counter[int | None] = Counter()
    for cell, row_count in cell_counts.items():
        histogram[0 if cell == "-1" else parse_count(cell)] += row_count
    return histogram


def _classify_count_columns(
    sheet: Sheet, histograms: dict[int, Counter[int | None]]
) -> tuple[list[int], list[int]]:
    """Return the class columns and the ambiguous columns of `sheet`, from their `histograms`."""
    binary_columns = [column for column, histogram in histograms.items() if histogram.keys() <= {0, 1, None}]
    has_enough_rows = len(sheet.rows) >= MIN_ROWS
    is_mostly_binary = has_enough_rows and 2 * len(binary_columns) >= len(histograms)
    class_columns = []
    ambiguous_columns = []
    for column, histogram in histograms.items():
        is_likely_metadata = sheet.path.name != ROBOFLOW_FILE_NAME and bool(
            LIKELY_METADATA_HEADING_PATTERN.fullmatch(sheet.normalized_header[column])
        )
        if column in binary_columns:
            if is_likely_metadata and len(histogram) == 1:
                continue
            is_ambiguous = is_likely_metadata
        else:
            is_never_zero = has_enough_rows and not histogram[0] and len(histograms) > 1
            if is_likely_metadata or (is_never_zero and is_mostly_binary):
                continue
            is_rarely_zero = histogram[0] < MIN_ZERO_FRACTION * len(sheet.rows)
            is_ambiguous = is_never_zero or (is_mostly_binary and is_rarely_zero)
        if is_ambiguous:
            ambiguous_columns.append(column)
        else:
            class_columns.append(column)
    return class_columns, ambiguous_columns


def _is_numeric_or_free_text(cell_counts: Counter[str]) -> bool:
    if all(re.fullmatch(r"[-+\d.,:/eETZ ]*", cell) for cell in cell_counts):  # measurements or timestamps
        return True
    is_mostly_unique = len(cell_counts) >= MIN_ROWS and len(cell_counts) > 0.9 * cell_counts.total()
    return is_mostly_unique and not any(re.search(r"[,;|\[]", cell) for cell in cell_counts)


def make_count_parser(sheet: Sheet, columns: list[int]) -> AddRow:
    """Create a function that adds a tag for each nonzero cell of a row in the class `columns` of `sheet`."""
    values = {cell for column in columns for cell in sheet.get_column_values(column)}
    # If no value exceeds 1, the columns are presence flags and the counts are unknown.
    has_counts = any((parse_count(cell) or 0) > 1 for cell in values)
    absent_values = {cell for cell in values if parse_count(cell) == 0}
    if values <= {"-1", "1"}:
        absent_values.add("-1")

    def add_row(annotation: ImageAnnotation, cells: list[str]) -> None:
        for column in columns:
            if cells[column] not in absent_values:
                count = parse_count(cells[column], sheet.header[column])
                annotation.add_tag(sheet.header[column], count if has_counts else None)

    return add_row
