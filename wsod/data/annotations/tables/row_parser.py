"""The interface of a table's row parser, and the selection of the field that holds the class."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from wsod.data.annotations.records import ImageAnnotation, SourceStatus
from wsod.data.annotations.tables.sheets import normalize_header
from wsod.errors import WsodError
from wsod.runtime.text import format_quoted_list

MULTI_TAG_COLUMN_NAMES = ("tags", "labels", "classes", "categories", "keywords", "objects")
SINGLE_TAG_COLUMN_NAMES = (
    "label",
    "tag",
    "class",
    "labelname",
    "classname",
    "category",
    "choice",
    "choices",
    "species",
)
OTHER_TAG_COLUMN_NAMES = ("commonname", "scientificname", "categoryname", "classid", "categoryid", "labelid")
TAG_COLUMN_NAMES = (*MULTI_TAG_COLUMN_NAMES, *SINGLE_TAG_COLUMN_NAMES, *OTHER_TAG_COLUMN_NAMES)
MAX_FIELDS_OFFERED = 8

AddRow = Callable[[ImageAnnotation, list[str]], None]


class RowParser(NamedTuple):
    """How to read the rows of one table.

    Attributes:
        add_row: Adds the labels in a row's cells to its image's annotation.
        description: What is read, for a note to the user.
        columns: The indices of the columns that are read.
        status: Whether these columns are known to hold labels.
        ambiguity_message: If not empty, an error that asks the user to select the columns.
    """

    add_row: AddRow
    description: str
    columns: list[int]
    status: SourceStatus = SourceStatus.CONFIRMED
    ambiguity_message: str = ""


def format_field_question(values_by_field: Mapping[str, Collection[str]], noun: str) -> str:
    """Ask which field holds the tags, showing some of `values_by_field`. `noun` is what a field is called."""
    lines = [f"which {noun} holds the tags? Set one:"]
    for field, values in list(values_by_field.items())[:MAX_FIELDS_OFFERED]:
        examples = sorted({value[:30] for value in values if value})
        lines.append(f"    reader.tag_column={field} reads {format_quoted_list(examples)}")
    return "\n".join(lines)


def find_field(fields: Collection[str], name: str | None) -> str | None:
    """Return the one of `fields` that equals `name`, ignoring case and punctuation."""
    return next(
        (field for field in fields if name and normalize_header(field) == normalize_header(name)), None
    )


def choose_class_field(values_by_field: Mapping[str, Collection[str]], noun: str) -> str | None:
    """Choose the attribute of a region that holds its class.

    Args:
        values_by_field: The values of each attribute, over all regions.
        noun: What the format calls an attribute, for the error message.

    Returns:
        The only attribute, or the only one with a name such as `label`. None if there is no attribute.

    Raises:
        WsodError: Several attributes may hold the class.
    """
    candidates = [field for field in values_by_field if normalize_header(field) in TAG_COLUMN_NAMES]
    candidates = candidates or list(values_by_field)
    if len(candidates) > 1:
        raise WsodError(format_field_question(values_by_field, noun))
    return candidates[0] if candidates else None
