"""Parquet tables of boxes and points, written and read one image at a time.

The rows of an image are never split across row groups.
"""

import json
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from wsod.artifacts.directories import BOX_TABLE_FILE
from wsod.artifacts.tables import POINTS_SCHEMA, WINDOWS_SCHEMA, open_table
from wsod.geometry import CORNERS, Size
from wsod.values import Boxes, CriticalPoints

# Each row group costs kilobytes of memory and a fixed read time, so images with few rows are grouped.
ROW_GROUP_SIZE = 8192
ROW_COUNTS_KEY = b"wsod_rows_of_each_image"

Columns = dict[str, np.ndarray]


def write_boxes(directory: Path, image_ids: Sequence[str], boxes: Iterable[Boxes], schema: pa.Schema) -> None:
    """Write the `boxes` of each of `image_ids` to a table with `schema` in `directory`."""
    _write_columns(directory, schema, image_ids, map(_convert_boxes_to_columns, boxes))


def write_points(directory: Path, image_ids: Sequence[str], points: Iterable[CriticalPoints]) -> None:
    """Write the critical `points` of each of `image_ids` to a table in `directory`."""
    _write_columns(directory, POINTS_SCHEMA, image_ids, map(_convert_points_to_columns, points))


def write_windows(directory: Path, windows: Iterable[tuple[Size, np.ndarray]]) -> None:
    """Write `windows`, pairs of a canvas size and (R, 4) xyxy boxes, to `directory` as one row group each."""
    with _open_writer(directory, WINDOWS_SCHEMA) as writer:
        for canvas_size, xyxy in windows:
            count = len(xyxy)
            if count:
                columns = [*(np.full(count, side) for side in canvas_size), *xyxy.T, np.ones(count)]
                writer.write_table(pa.table(columns, schema=WINDOWS_SCHEMA), row_group_size=count)


def read_boxes_by_image(path: Path) -> dict[str, Boxes]:
    """Read the labeled boxes in the table at `path`, by image id.

    A row of nulls gives an image without boxes. Scores are 1 if the table has none.
    """
    table = open_table(path).read()
    boxes_by_image = dict.fromkeys(table["image_id"].to_pylist(), Boxes.none())
    table = table.filter(table["label"].is_valid())
    xyxy = _read_corners(table)
    labels = np.array(table["label"].to_pylist(), str)
    scores = table["score"].to_numpy() if "score" in table.column_names else np.ones(len(table), np.float32)
    masks = np.array(table["mask"].to_pylist(), object) if "mask" in table.column_names else None
    boxes = Boxes(xyxy, scores, labels, masks)
    rows_by_image = defaultdict(list)
    for row, image_id in enumerate(table["image_id"].to_pylist()):
        rows_by_image[image_id].append(row)
    for image_id, rows in rows_by_image.items():
        boxes_by_image[image_id] = boxes[np.array(rows)]
    return boxes_by_image


def _convert_boxes_to_columns(boxes: Boxes) -> Columns:
    columns = dict(zip(CORNERS, boxes.xyxy.T, strict=True), score=boxes.scores)
    optional_columns = {"label": boxes.labels, "mask": boxes.masks}
    return columns | {name: values for name, values in optional_columns.items() if values is not None}


def _convert_points_to_columns(points: CriticalPoints) -> Columns:
    arrays = (*points.xy.T, points.scores, points.scans, np.full(len(points.xy), points.count))
    return dict(zip(POINTS_SCHEMA.names[1:], arrays, strict=True))


def _open_writer(directory: Path, schema: pa.Schema) -> pq.ParquetWriter:
    # Coordinates repeat, which suits dictionary encoding. Scores do not, but their high bytes compress.
    return pq.ParquetWriter(
        directory / BOX_TABLE_FILE,
        schema,
        use_dictionary=[name for name in schema.names if name != "score"],
        use_byte_stream_split=["score"],
        compression={"score": "zstd"},
        write_statistics=["image_id", "width", "height"],
        write_page_checksum=True,
    )


def _write_columns(
    directory: Path, schema: pa.Schema, image_ids: Sequence[str], image_columns: Iterable[Columns]
) -> None:
    row_counts: list[int] = []
    with _open_writer(directory, schema) as writer:
        for group in _iter_row_groups(zip(image_ids, image_columns, strict=True)):
            group_ids, images = zip(*group, strict=True)
            group_row_counts = [len(image["score"]) for image in images]
            id_column = pa.array(group_ids).take(np.arange(len(images)).repeat(group_row_counts))
            if len(id_column):
                columns = [np.concatenate([image[name] for image in images]) for name in schema.names[1:]]
                table = pa.table([id_column, *columns], schema=schema)
                writer.write_table(table, row_group_size=len(table))
            row_counts += group_row_counts
        writer.add_key_value_metadata({ROW_COUNTS_KEY: json.dumps(row_counts)})


def _iter_row_groups(images: Iterable[tuple[str, Columns]]) -> Iterator[list[tuple[str, Columns]]]:
    group = []
    row_count = 0
    for image_id, columns in images:
        group.append((image_id, columns))
        row_count += len(columns["score"])
        if row_count >= ROW_GROUP_SIZE:
            yield group
            group = []
            row_count = 0
    if group:
        yield group


def _read_corners(table: pa.Table) -> np.ndarray:
    # Column-major, in which box overlaps are computed fastest.
    return np.stack([table[corner].to_numpy() for corner in CORNERS]).T


class _TableReader:
    def __init__(self, directory: Path) -> None:
        self._file = open_table(directory / BOX_TABLE_FILE)
        self._column_names = self._file.schema.names[1:]
        footer = self._file.metadata
        group_sizes = [footer.row_group(index).num_rows for index in range(footer.num_row_groups)]
        self._group_offsets = np.cumsum([0, *group_sizes])
        self._image_offsets = np.cumsum([0, *json.loads(footer.metadata[ROW_COUNTS_KEY])])
        self._cached_group: tuple[int, pa.Table] = (-1, None)  # one attribute, so threads see a matching pair

    def _read_rows(self, image_index: int) -> pa.Table:
        start, end = self._image_offsets[image_index : image_index + 2]
        if start == end:
            return self._file.schema_arrow.empty_table()
        group_index = int(self._group_offsets.searchsorted(start, "right")) - 1
        cached_index, table = self._cached_group
        if cached_index != group_index:
            table = self._file.read_row_group(group_index, self._column_names, use_threads=False)
            self._cached_group = (group_index, table)
        return table.slice(start - self._group_offsets[group_index], end - start)


class BoxReader(_TableReader):
    """Reads the output of `write_boxes` by image index."""

    def __getitem__(self, index: int) -> Boxes:
        rows = self._read_rows(index)
        labels = rows["label"].to_numpy().astype(str) if "label" in self._column_names else None
        masks = rows["mask"].to_numpy() if "mask" in self._column_names else None
        return Boxes(_read_corners(rows), rows["score"].to_numpy().copy(), labels, masks)


class PointReader(_TableReader):
    """Reads the output of `write_points` by image index."""

    def __getitem__(self, index: int) -> CriticalPoints:
        x, y, scores, scans, counts = (column.to_numpy() for column in self._read_rows(index).columns)
        return CriticalPoints(np.column_stack([x, y]), scores, scans, float(counts[0]))


class WindowReader(dict[Size, np.ndarray]):
    """The (R, 4) xyxy sliding windows (P⁰) by canvas size, each read on first access."""

    def __init__(self, directory: Path) -> None:
        self._file = open_table(directory / BOX_TABLE_FILE)
        self._lock = threading.Lock()
        groups = [self._file.metadata.row_group(index) for index in range(self._file.num_row_groups)]
        self._sizes = [(group.column(0).statistics.min, group.column(1).statistics.min) for group in groups]

    def __missing__(self, size: Size) -> np.ndarray:
        if size not in self._sizes:  # too narrow for any window
            return np.zeros((0, 4), np.int32)
        with self._lock:  # `wsod predict` reads from several threads
            table = self._file.read_row_group(self._sizes.index(size), CORNERS, use_threads=False)
        return self.setdefault(size, _read_corners(table).astype(np.int32))
