"""Settings of the dataset readers."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from wsod.config.settings import Count, Settings

Names = Annotated[
    tuple[str, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
]
Layout = Literal[
    "auto",
    "imagenet",
    "voc",
    "yolo",
    "cvat",
    "coco",
    "label_studio",
    "labelme",
    "xml",
    "camtrap_dp",
    "open_images",
    "table",
    "keywords",
    "folders",
]


class ReaderSettings(Settings):
    layout: Layout = "auto"
    """The annotation format. `xml` is VOC XML files next to the images."""
    labels: Names = ()
    """Label files or directories, relative to `data`. Several are merged. If empty, all are read."""
    images: Path | None = None
    """The image directory, if it differs from the label directory."""
    image_column: str | None = None
    """The table column that identifies the image."""
    tag_column: str | None = None
    """The table column that holds the tags, or the parent of the hierarchical keywords that are tags."""
    tag_separator: Annotated[str, Field(min_length=1)] | None = None
    """The delimiter between tags in a table cell: a character, `space`, or `none` for one tag per cell."""
    class_level: Count | None = None
    """The directory depth that holds the class names: 2 for `station/species/`."""
    classes: Names = ()
    """The tags or table columns to use as classes. If empty, all are used."""
    merge_spellings: bool | None = None
    """Merge spellings like `Red_fox` and `red fox`. If null, merge, but fail on plurals and letters."""
    test_labels: bool = True
    """If false, VOC test annotations are not read. Use it for VOC 2012, whose test labels are withheld."""
    no_object: Names = (
        "empty",
        "background",
        "blank",
        "none",
        "nothing",
        "null",
        "nan",
        "n/a",
        "-",
        "--",
        "–",
        "—",
    )
    """Tags and directory names that mark an image as a negative, with no object."""
    no_tag: Names = ("unknown", "unidentified", "unidentifiable", "unsure", "unlabeled", "unlabelled", "?")
    """Tags and directory names that mark an image as unlabeled."""
