"""The column headings of a box table, for every reader of such tables."""

from collections.abc import Callable, Collection
from itertools import product
from pathlib import Path
from typing import NamedTuple

from wsod.data.annotations.boxes import Corners, cxcywh_to_xyxy, xywh_to_xyxy
from wsod.data.annotations.tables.sheets import Sheet, make_header_predicate, read_sheet

# All headings are normalized with `normalize_header`, and listed in order of precedence.
IMAGE_HEADINGS = ("image", "imageid", "imagepath", "imagename", "filename", "filepath", "file", "path")
LABEL_HEADINGS = ("label", "labelname", "classname", "categoryname", "name", "class", "category", "species")
VOC_HEADINGS = ("xmin", "ymin", "xmax", "ymax")
CORNER_HEADINGS = (
    VOC_HEADINGS,
    ("x1", "y1", "x2", "y2"),
    ("x0", "y0", "x1", "y1"),
    ("left", "top", "right", "bottom"),
    ("xtl", "ytl", "xbr", "ybr"),
    ("minx", "miny", "maxx", "maxy"),
    ("bboxxmin", "bboxymin", "bboxxmax", "bboxymax"),
    ("bboxx1", "bboxy1", "bboxx2", "bboxy2"),
)
TOP_LEFT_HEADINGS = (
    ("bboxx", "bboxy"),
    ("boxx", "boxy"),
    ("bboxleft", "bboxtop"),
    ("left", "top"),
    ("xmin", "ymin"),
    ("x1", "y1"),
    ("x0", "y0"),
    ("x", "y"),
)
CENTER_HEADINGS = (
    ("xcenter", "ycenter"),
    ("xcentre", "ycentre"),
    ("centerx", "centery"),
    ("centrex", "centrey"),
    ("cx", "cy"),
    ("xc", "yc"),
)
# `width,height` is last: beside one of the other pairs, it is the image size.
SIZE_HEADINGS = (
    ("bboxwidth", "bboxheight"),
    ("bboxw", "bboxh"),
    ("boxwidth", "boxheight"),
    ("boxw", "boxh"),
    ("w", "h"),
    ("width", "height"),
)


class BoxFormat(NamedTuple):
    """Four column headings, and the conversion of their values (numbers or arrays) to xyxy."""

    headings: tuple[str, ...]
    to_corners: Callable[..., Corners]


BOX_FORMATS = (
    *(BoxFormat(headings, lambda *corners: list(corners)) for headings in CORNER_HEADINGS),
    *(BoxFormat(center + size, cxcywh_to_xyxy) for size, center in product(SIZE_HEADINGS, CENTER_HEADINGS)),
    *(BoxFormat(corner + size, xywh_to_xyxy) for size, corner in product(SIZE_HEADINGS, TOP_LEFT_HEADINGS)),
)
BOX_HEADINGS = frozenset(heading for box_format in BOX_FORMATS for heading in box_format.headings)


def find_box_format(names: Collection[str]) -> BoxFormat | None:
    """Find the box format of a table.

    Args:
        names: The table's headings, normalized with `normalize_header`.

    Returns:
        The first of `BOX_FORMATS` whose four headings are all in `names`, or None.
    """
    available = set(names)
    return next((box_format for box_format in BOX_FORMATS if available.issuperset(box_format.headings)), None)


def read_box_sheet(path: Path) -> Sheet:
    """Read the table at `path`, whose header is the row with a box coordinate's heading."""
    return read_sheet(path, make_header_predicate(*BOX_HEADINGS))
