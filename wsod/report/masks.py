"""The masks in a run's tables, as SVG outlines."""

import json
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import cv2
import pandas as pd
import pyarrow.dataset as ds
from faster_coco_eval.core import mask as coco_mask

from wsod.geometry import CORNERS
from wsod.graph.finished_run import Run

MAX_TOTAL_CHARACTERS = 3_000_000  # of all outlines, which bounds the page's size
ROW_CHARACTERS = 50  # what a row takes besides its outline
OUTLINE_TOLERANCE = 0.5  # in mask pixels
COLUMNS = ["image_id", "label", *CORNERS, "score", "table", "outline", "grid_side"]


def read_mask_outlines(run: Run, image_ids: set[str]) -> pd.DataFrame:
    """Trace the masks of `image_ids` in each table of `run` that has a `mask` column.

    Returns:
        Rows of `COLUMNS`, for as many whole images as the size limit allows. `outline` is SVG path data on a
        square grid of `grid_side` that spans the image. It is empty for a row without a mask.
    """
    datasets = {name: _open_dataset(path) for name, path in sorted(run.find_tables().items())}
    datasets = {name: dataset for name, dataset in datasets.items() if "mask" in dataset.schema.names}
    rows = []
    for name, dataset in datasets.items():
        remaining_characters = MAX_TOTAL_CHARACTERS // len(datasets)
        for image_rows in _iter_image_outlines(dataset, image_ids):
            remaining_characters -= sum(len(row["outline"]) + ROW_CHARACTERS for row in image_rows)
            if remaining_characters < 0:
                break
            rows += [row | {"table": name} for row in image_rows]
    return pd.DataFrame(rows, columns=COLUMNS)


def _open_dataset(path: Path) -> ds.Dataset:
    files = sorted(path.glob("*.parquet")) if path.is_dir() else [path]
    return ds.dataset([str(file) for file in files])


def _iter_image_outlines(dataset: ds.Dataset, image_ids: set[str]) -> Iterator[list[dict[str, Any]]]:
    rows = (row for batch in dataset.to_batches() for row in batch.to_pylist())
    for image_id, image_rows in groupby(rows, itemgetter("image_id")):
        if image_id in image_ids:
            yield [row | _trace_outline(row["mask"]) for row in image_rows]


def _trace_outline(encoded_mask: str | None) -> dict[str, Any]:
    if encoded_mask is None:
        return {"outline": "", "grid_side": 1}
    mask = coco_mask.decode(json.loads(encoded_mask))
    contours, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    polygons = [cv2.approxPolyDP(contour, OUTLINE_TOLERANCE, closed=True) for contour in contours]
    outline = "".join(f"M{' '.join(map(str, polygon.ravel().tolist()))}Z" for polygon in polygons)
    return {"outline": outline, "grid_side": len(mask)}
