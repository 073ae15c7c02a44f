"""Convert the rows of a sheet to image annotations."""

from wsod.config.reader import ReaderSettings
from wsod.data.annotations.catalog import FileCatalog
from wsod.data.annotations.records import Dataset, SourceStatus, parse_boolean
from wsod.data.annotations.tables import annotation_rows
from wsod.data.annotations.tables.image_columns import SPLIT_COLUMN_NAMES, ImageColumns
from wsod.data.annotations.tables.row_parser import TAG_COLUMN_NAMES, RowParser
from wsod.data.annotations.tables.sheets import Sheet
from wsod.data.annotations.tables.tag_columns import select_row_parser
from wsod.data.dataset.splits import infer_split_from_file, normalize_split_name
from wsod.data.images.video_suffixes import VIDEO_SUFFIXES
from wsod.data.output_markers import PREDICTION_COLUMNS
from wsod.errors import WsodError
from wsod.runtime.text import format_quoted_list, pluralize

TOTAL_ROW_NAMES = ("total", "totals", "sum", "grand total")
METADATA_COLUMN_NAMES = ("deleteflag", "annotationid", "annotator", "createdat", "updatedat")


def read_rows(
    sheet: Sheet, catalog: FileCatalog, settings: ReaderSettings, source: Dataset, row_name: str = "row"
) -> None:
    """Identify the image and tag columns of a sheet, and add its rows to a source.

    Args:
        sheet: The table.
        catalog: The images that rows may name.
        settings: The `reader` settings.
        source: Receives the annotations, the status, and the errors of single rows.
        row_name: The term for a row in messages.

    Raises:
        WsodError: The sheet holds no labels, or its format is ambiguous.
    """
    if set(sheet.normalized_header) >= PREDICTION_COLUMNS:
        source.status = SourceStatus.PREDICTED
        raise WsodError("it holds detections, not labels. If you have checked them, delete `score`.")
    image_columns = ImageColumns(sheet, catalog, settings)
    if not (image_columns.has_matches or _has_tag_table_header(sheet, image_columns)):
        source.status = SourceStatus.UNRELATED
        raise WsodError("no row names an image. If they are in another directory, set reader.images.")
    if _ends_with_totals(sheet, image_columns):  # totals would turn binary columns into counts
        source.notes.append(f"{source.name}: skipped, as totals: {row_name} {sheet.rows[-1][0]}.")
        sheet = Sheet(sheet.path, sheet.header, sheet.rows[:-1])
    if annotation_rows.has_annotation_rows(sheet) and not (settings.image_column and settings.tag_column):
        annotation_rows.check_single_image(sheet, image_columns, catalog)

    parser = select_row_parser(sheet, image_columns.columns, settings)
    source.status = parser.status
    has_splits = infer_split_from_file(source.name) or sheet.find_columns(*SPLIT_COLUMN_NAMES)
    if parser.status is SourceStatus.SPLITS_ONLY and not has_splits:
        source.status = SourceStatus.UNRELATED
        raise WsodError(
            f"none of {format_quoted_list(sheet.header, 8)} seems to hold tags. Set reader.tag_column."
        )
    if parser.ambiguity_message:
        source.problems.append(f"{sheet.path}: {parser.ambiguity_message}")
    image_columns.detect_directory_columns(parser.columns)
    source.notes.append(f"{source.name}: {_describe_columns(sheet, image_columns, parser)}")
    _add_rows(sheet, image_columns, parser, catalog, source, row_name)


def _has_tag_table_header(sheet: Sheet, image_columns: ImageColumns) -> bool:
    # Under a header such as `image,tags`, unmatched names are missing images and not an unrelated table.
    has_tag_heading = bool(sheet.find_columns(*TAG_COLUMN_NAMES))
    return image_columns.has_known_header and has_tag_heading and sheet.path.suffix.lower() != ".json"


def _ends_with_totals(sheet: Sheet, image_columns: ImageColumns) -> bool:
    if not sheet.rows:
        return False
    _, cells = sheet.rows[-1]
    return cells[0].lower() in TOTAL_ROW_NAMES and not image_columns.find_candidates(cells)


def _describe_columns(sheet: Sheet, image_columns: ImageColumns, parser: RowParser) -> str:
    metadata_columns = sheet.find_columns(*SPLIT_COLUMN_NAMES, *METADATA_COLUMN_NAMES)
    used_columns = {*image_columns.columns, *parser.columns, *metadata_columns}
    unused = [
        heading for column, heading in enumerate(sheet.header) if heading and column not in used_columns
    ]
    description = f"images in {image_columns.format_headers()}, {parser.description}."
    return f"{description} Not read: {format_quoted_list(unused, 6)}." if unused else description


def _add_rows(
    sheet: Sheet,
    image_columns: ImageColumns,
    parser: RowParser,
    catalog: FileCatalog,
    source: Dataset,
    row_name: str,
) -> None:
    file_split = infer_split_from_file(source.name)
    split_column = sheet.find_column(*SPLIT_COLUMN_NAMES)
    delete_column = sheet.find_column("deleteflag")
    has_annotation_rows = annotation_rows.has_annotation_rows(sheet)
    rows = annotation_rows.select_newest(sheet, image_columns) if has_annotation_rows else sheet.rows
    skipped_count = 0
    for row_number, cells in rows:
        try:
            sheet.check_row_length(cells)
            is_video = cells[image_columns.name_column].lower().endswith(VIDEO_SUFFIXES)
            if is_video or (delete_column is not None and parse_boolean(cells[delete_column])):
                skipped_count += 1
                source.excluded_images += image_columns.find_candidates(cells)
                continue
            split = file_split if split_column is None else normalize_split_name(cells[split_column])
            annotation = catalog.get_or_add_image(source, image_columns.resolve_row(cells, split), split)
            if has_annotation_rows:
                annotation_rows.set_provenance(annotation, sheet, cells)
            parser.add_row(annotation, cells)
        except WsodError as error:
            source.record_error(f"{sheet.path}, {row_name} {row_number}", error)
    if skipped_count:
        source.notes.append(
            f"{source.name}: skipped, as videos or marked for deletion: {pluralize(skipped_count, 'row')}."
        )
