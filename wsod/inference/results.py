"""The results of detection as tables, as counts and as supervision's `Detections`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from wsod.data.annotations.dataframes import stack_detections
from wsod.errors import WsodError
from wsod.geometry import CORNERS
from wsod.inference.sources import ImageLike
from wsod.values import Boxes

if TYPE_CHECKING:
    import supervision


@dataclass(frozen=True)
class FrameResult:
    """The result for one frame of `Detector.stream`.

    Attributes:
        frame: The frame's index in its source, from 0.
        seconds: The time since the first frame of a video or camera, and otherwise None.
        image: The PIL image of a video or camera, and otherwise the item of the iterable.
        detections: A table of `label, x1, y1, x2, y2, score`, and with tracking, `track_id`.
        counts: The number of detections of each class, zeros included.
        unique_counts: With tracking, the number of distinct objects of each class so far. Otherwise None.
    """

    frame: int
    seconds: float | None
    image: ImageLike
    detections: pd.DataFrame
    counts: dict[str, int]
    unique_counts: dict[str, int] | None = None


def count_boxes(boxes: Boxes, classes: Sequence[str]) -> dict[str, int]:
    """Return the number of `boxes` of each of `classes`."""
    counts = Counter(np.asarray(boxes.labels).tolist())
    return {label: counts[label] for label in classes}


class DetectionTable:
    """Collects a row for each detection of several images or frames. Its length is the number of images."""

    def __init__(self) -> None:
        self._keys: list[Mapping[str, object]] = []
        self._boxes: list[Boxes] = []
        self._track_ids: list[np.ndarray | None] = []

    def __len__(self) -> int:
        return len(self._keys)

    def add_image(self, keys: Mapping[str, object], boxes: Boxes, track_ids: np.ndarray | None) -> None:
        """Append the rows of one image.

        Args:
            keys: Its leading columns, such as `image_id` and `frame`.
            boxes: Its N detections.
            track_ids: Their (N,) track ids, if it is a tracked frame.
        """
        self._keys.append(keys)
        self._boxes.append(boxes)
        self._track_ids.append(track_ids)

    def to_dataframe(self) -> pd.DataFrame:
        """Return the keys, `label, x1, y1, x2, y2, score`, and if any frame was tracked, `track_id`."""
        table = stack_detections(self._keys, self._boxes)
        if all(track_ids is None for track_ids in self._track_ids):
            return table
        columns = [
            np.full(len(boxes), np.nan) if track_ids is None else track_ids
            for boxes, track_ids in zip(self._boxes, self._track_ids, strict=True)
        ]
        return table.assign(track_id=pd.array(np.concatenate(columns), "Int64"))


class CountTable:
    """Collects a row for each image or frame and each of `classes`."""

    def __init__(self, classes: Sequence[str]) -> None:
        self._classes = list(classes)
        self._keys: list[Mapping[str, object]] = []
        self._counts: list[int] = []
        self._unique_counts: list[int | None] = []

    def __len__(self) -> int:
        return len(self._keys)

    def add_image(
        self,
        keys: Mapping[str, object],
        counts: Mapping[str, int],
        unique_counts: Mapping[str, int] | None = None,
    ) -> None:
        """Append the rows of one image.

        Args:
            keys: Its leading columns, such as `image_id` and `frame`.
            counts: The number of detections of each class.
            unique_counts: The number of tracks of each class so far, if it is a tracked frame.
        """
        self._keys.append(keys)
        self._counts.extend(counts[label] for label in self._classes)
        self._unique_counts.extend(map((unique_counts or {}).get, self._classes))

    def to_dataframe(self) -> pd.DataFrame:
        """Return the keys, `label`, `count`, and if any frame was tracked, `unique_count`."""
        keys = pd.DataFrame(self._keys)
        if "frame" in keys:
            keys = keys.astype({"frame": "Int64"})
        table = keys.loc[keys.index.repeat(len(self._classes))].reset_index(drop=True)
        table["label"] = pd.array(self._classes * len(keys), str)
        table["count"] = np.array(self._counts, np.int64)
        unique_counts = pd.array(self._unique_counts, "Int64")
        return table if unique_counts.isna().all() else table.assign(unique_count=unique_counts)


def convert_to_supervision(table: pd.DataFrame, classes: Sequence[str]) -> "supervision.Detections":
    """Convert the detections in `table`. A class id is the index of a label in `classes`."""
    try:
        import supervision
    except ModuleNotFoundError:
        raise WsodError("supervision is not installed. Run: pip install supervision") from None
    class_ids = pd.Index(classes).get_indexer(table["label"])
    if (class_ids < 0).any():
        raise WsodError(f"the model has no class '{table['label'].iloc[class_ids.argmin()]}'.")
    return supervision.Detections(
        xyxy=table[CORNERS].to_numpy(np.float32, copy=True),
        confidence=table["score"].to_numpy(np.float32, copy=True),
        class_id=class_ids,
        tracker_id=table["track_id"].to_numpy(np.int64, copy=True) if "track_id" in table else None,
        data={"class_name": table["label"].to_numpy(str)},
    )
