"""The schemas of the Parquet tables, and readers with bounded memory."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from wsod.artifacts.directories import FORMAT_VERSION, atomic_write, check_version
from wsod.geometry import CORNERS

VERSION_KEY = b"wsod_format_version"


def _make_schema(*fields: tuple[str, pa.DataType]) -> pa.Schema:
    return pa.schema(fields, metadata={VERSION_KEY: str(FORMAT_VERSION)})


_ID = ("image_id", pa.string())
_LABEL = ("label", pa.string())
_SCORE = ("score", pa.float32())
_SIZE = [("width", pa.int32()), ("height", pa.int32())]
_BOX = [(corner, pa.float32()) for corner in CORNERS]
_DIGESTS = [("digest", pa.string()), ("pixel_digest", pa.string())]

IMAGES_SCHEMA = _make_schema(
    _ID, ("path", pa.string()), ("split", pa.string()), *_SIZE, *_DIGESTS, ("private", pa.bool_())
)
TAGS_SCHEMA = _make_schema(_ID, _LABEL, ("count", pa.int32()))
UNCHECKED_SCHEMA = _make_schema(_ID, _LABEL)  # the image was not annotated for the class
GROUND_TRUTH_SCHEMA = _make_schema(_ID, _LABEL, *_BOX, ("difficult", pa.bool_()))
BOX_ANNOTATIONS_SCHEMA = _make_schema(_ID, _LABEL, *_BOX)  # an image with no object has one row, of nulls
DATA_SCHEMAS = {
    "images": IMAGES_SCHEMA,
    "tags": TAGS_SCHEMA,
    "training_tags": TAGS_SCHEMA,
    "training_counts": TAGS_SCHEMA,
    "truth": GROUND_TRUTH_SCHEMA,
    "unchecked": UNCHECKED_SCHEMA,
    "given_boxes": BOX_ANNOTATIONS_SCHEMA,
}
REVIEW_SCHEMA = _make_schema(_ID, ("priority", pa.float32()), ("reason", pa.string()))
SUSPECT_TAGS_SCHEMA = _make_schema(_ID, _LABEL, ("suspicion", pa.float32()), ("likelier", pa.string()))
WINDOWS_SCHEMA = _make_schema(*_SIZE, *_BOX, _SCORE)
PROPOSALS_SCHEMA = _make_schema(_ID, *_BOX, _SCORE)
SEGMENTS_SCHEMA = _make_schema(_ID, *_BOX, _SCORE, ("mask", pa.string()))
DETECTIONS_SCHEMA = _make_schema(_ID, _LABEL, *_BOX, _SCORE)
INSTANCES_SCHEMA = _make_schema(_ID, _LABEL, *_BOX, _SCORE, ("mask", pa.string()))  # a mask may be null
POINTS_SCHEMA = _make_schema(
    _ID, ("x", pa.float32()), ("y", pa.float32()), _SCORE, ("scan", pa.int8()), ("count", pa.float32())
)
ROWS_PER_BATCH = 1 << 20


def rows_to_table(schema: pa.Schema, rows: Iterable[Sequence[Any]]) -> pa.Table:
    """Build a table with `schema` from `rows`, which may be empty."""
    columns = list(zip(*rows, strict=True)) or [()] * len(schema)
    return pa.table([list(column) for column in columns], schema=schema)


def write_rows(path: Path, schema: pa.Schema, rows: Iterable[Sequence[Any]]) -> None:
    """Write `rows` to `path` atomically, as a table with `schema`."""
    with atomic_write(path) as temp_path:
        pq.write_table(rows_to_table(schema, rows), temp_path)


def open_table(path: Path) -> pq.ParquetFile:
    """Open the table at `path`, checking its format version and, as they are read, its page checksums."""
    file = pq.ParquetFile(path, page_checksum_verification=True)
    check_version(int(file.schema_arrow.metadata[VERSION_KEY]), path)
    return file


def read_matching_rows(path: Path, keys_path: Path) -> pa.Table:
    """Read the rows at `path` whose image id and label occur in the table at `keys_path`, in batches."""
    key_columns = ["image_id", "label"]
    file = open_table(path)
    keys = open_table(keys_path).read(key_columns)
    batches = file.iter_batches(ROWS_PER_BATCH)
    matches = (pa.table(batch).join(keys, key_columns, join_type="left semi") for batch in batches)
    return pa.concat_tables([file.schema_arrow.empty_table(), *matches])


def iter_class_batches(path: Path) -> Iterator[pa.Table]:
    """Yield the table at `path` in batches of about `ROWS_PER_BATCH` rows, never splitting a class."""
    file = open_table(path)
    row_counts = Counter[str]()
    for batch in file.iter_batches(ROWS_PER_BATCH, columns=["label"]):
        value_counts = batch["label"].value_counts().to_pylist()
        row_counts.update({entry["values"]: entry["counts"] for entry in value_counts})
    labels = np.array(sorted(row_counts), str)
    batch_indices = np.cumsum([row_counts[label] for label in labels]) // ROWS_PER_BATCH
    for batch_index in np.unique(batch_indices) if row_counts else [0]:
        batch_labels = pa.array(labels[batch_indices == batch_index], pa.string())
        matches = (
            batch.filter(pc.is_in(batch["label"], batch_labels))
            for batch in file.iter_batches(ROWS_PER_BATCH)
        )
        yield pa.Table.from_batches(matches, file.schema_arrow)


def read_counts(path: str | Path, image_ids: Sequence[str]) -> tuple[list[str], np.ndarray]:
    """Read a table of tags as a matrix of object counts.

    Args:
        path: The table `training_tags` or `training_counts`.
        image_ids: The N images, which must include all those in the table.

    Returns:
        The K sorted class names, and (N, K) int32 counts, in which -1 is a tag without a count.
    """
    table = open_table(Path(path)).read()
    classes, class_ids = np.unique(table["label"].to_pylist(), return_inverse=True)
    indices_by_id = {image_id: index for index, image_id in enumerate(image_ids)}
    image_indices = [indices_by_id[image_id] for image_id in table["image_id"].to_pylist()]
    counts = np.zeros((len(image_ids), len(classes)), np.int32)
    counts[image_indices, class_ids] = table["count"].fill_null(-1).to_numpy()
    return classes.tolist(), counts


def read_unchecked(path: str | Path, image_ids: Sequence[str], classes: Sequence[str]) -> np.ndarray:
    """Read which classes each image was not annotated for. The table marks them with a count of 0.

    Args:
        path: The table `training_tags` or `training_counts`.
        image_ids: The N training images.
        classes: The K classes of that table.

    Returns:
        An (N, K) boolean mask.
    """
    table = open_table(Path(path)).read()
    table = table.filter(pc.equal(table["count"], 0))
    rows = pc.index_in(table["image_id"], pa.array(image_ids, pa.string()))
    columns = pc.index_in(table["label"], pa.array(classes, pa.string()))
    unchecked = np.zeros((len(image_ids), len(classes)), bool)
    unchecked[rows.to_numpy(), columns.to_numpy()] = True
    return unchecked
