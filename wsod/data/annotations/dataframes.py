"""Convert boxes to and from pandas tables, and write such tables."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from wsod.data.annotations.formulas import escape_formula
from wsod.data.output_files import write_tracked_file
from wsod.errors import WsodError
from wsod.geometry import CORNERS
from wsod.values import Boxes

TABLE_SUFFIXES = (".parquet", ".csv", ".json")


def boxes_to_dataframe(boxes: Boxes) -> pd.DataFrame:
    """Convert `boxes` to the columns `label` (if they have labels), `x1`, `y1`, `x2`, `y2` and `score`."""
    table = pd.DataFrame(boxes.xyxy, columns=CORNERS).assign(score=boxes.scores)
    if boxes.labels is not None:
        table.insert(0, "label", pd.Series(boxes.labels, dtype=str))
    return table


def concatenate_boxes(detections: Sequence[Boxes]) -> Boxes:
    """Concatenate `detections`, a non-empty sequence of labeled boxes."""
    xyxy = np.concatenate([boxes.xyxy for boxes in detections])
    scores = np.concatenate([boxes.scores for boxes in detections])
    labels = np.concatenate([np.asarray(boxes.labels) for boxes in detections])
    return Boxes(xyxy, scores, labels)


def stack_detections(image_keys: Sequence[Mapping[str, object]], detections: Sequence[Boxes]) -> pd.DataFrame:
    """Build one table from the detections of several images.

    Args:
        image_keys: The leading columns for each image, such as `image_id` and `frame`.
        detections: The labeled boxes of each image.
    """
    keys = pd.DataFrame(image_keys)
    if "frame" in keys:
        keys = keys.astype({"frame": "Int64"})
    box_counts = [len(boxes) for boxes in detections]
    repeated_keys = keys.loc[keys.index.repeat(box_counts)].reset_index(drop=True)
    return pd.concat([repeated_keys, boxes_to_dataframe(concatenate_boxes(detections))], axis=1)


def group_boxes_by_image(table: pd.DataFrame) -> dict[str, Boxes]:
    """Group the rows of `table` by `image_id`, each group in descending order of score."""
    ranked = table.sort_values("score", ascending=False, kind="stable")
    labels = ranked["label"].to_numpy(str) if "label" in ranked else None
    boxes = Boxes(ranked[CORNERS].to_numpy(), ranked["score"].to_numpy(), labels)
    return {image_id: boxes[rows] for image_id, rows in ranked.groupby("image_id").indices.items()}


def check_table_path(path: Path) -> None:
    """Raise WsodError unless `write_dataframe` can write to `path`."""
    if path.suffix.lower() not in TABLE_SUFFIXES or path.is_dir():
        raise WsodError(f"{path}: name a file that ends in {', '.join(TABLE_SUFFIXES)}.")


def write_dataframe(table: pd.DataFrame, path: Path) -> None:
    """Write `table` to `path` as Parquet, JSON or CSV, by its suffix."""
    with write_tracked_file(path) as temp_path:
        match path.suffix.lower():
            case ".parquet":
                table.to_parquet(temp_path, index=False)
            case ".json":
                table.to_json(temp_path, orient="records", indent=1, force_ascii=False, double_precision=6)
            case _:
                escape_formulas(table).to_csv(temp_path, index=False)


def escape_formulas(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with `escape_formula` applied to each text cell."""
    escaped = table.copy()
    for name, column in table.items():
        if not pd.api.types.is_numeric_dtype(column):
            escaped[name] = column.map(lambda cell: escape_formula(cell) if isinstance(cell, str) else cell)
    return escaped
