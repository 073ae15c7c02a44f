"""The per-image values that nodes of the graph exchange."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from wsod.geometry import first_distinct


class ImageRecord(NamedTuple):
    """A row of the data set's image table."""

    image_id: str
    path: str
    split: str
    width: int
    height: int
    digest: str  # of the file's bytes
    pixel_digest: str = ""  # of the decoded pixels, so it survives an edit of the file's metadata


@dataclass(frozen=True)
class Boxes:
    """Proposals or detections by descending score, in pixels of the upright, full-size image."""

    xyxy: np.ndarray  # (N, 4) float32
    scores: np.ndarray  # (N,) float32
    labels: np.ndarray | None = None  # (N,) class names, for detections
    masks: np.ndarray | None = None  # (N,) JSON strings of COCO run-length encodings, for segments

    @classmethod
    def none(cls) -> "Boxes":
        """Return an empty set of boxes."""
        return cls(np.zeros((0, 4), np.float32), np.zeros(0, np.float32), np.zeros(0, str))

    @classmethod
    def unscored(cls, xyxy: np.ndarray) -> "Boxes":
        """Return the (N, 4) boxes `xyxy` in their order, without duplicates and with scores of 1."""
        unique_indices = first_distinct(xyxy)
        return cls(xyxy[unique_indices].astype(np.float32), np.ones(len(unique_indices), np.float32))

    def get_class_ids(self, classes: Sequence[str]) -> np.ndarray:
        """Return the (N,) index of each label in `classes`, a sorted list that contains every label."""
        return np.searchsorted(classes, np.asarray(self.labels))

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: np.ndarray | slice) -> "Boxes":
        labels = None if self.labels is None else self.labels[rows]
        masks = None if self.masks is None else self.masks[rows]
        return Boxes(self.xyxy[rows], self.scores[rows], labels, masks)


class QuantizedMap(NamedTuple):
    """One layer's feature map with per-channel affine quantization."""

    codes: np.ndarray  # (H, W, C) int8
    grid: np.ndarray  # (2, C) float16: each channel's scale, and its value at code 0

    def dequantize(self) -> np.ndarray:
        """Return the (H, W, C) float16 feature map."""
        from wsod.kernels.float16 import dequantize_to_float16

        flat_codes = self.codes.reshape(-1, self.codes.shape[2])
        return dequantize_to_float16(flat_codes, *self.grid).reshape(self.codes.shape)


@dataclass(frozen=True)
class FeatureMap:
    """A backbone's output for one view (a scale, optionally flipped). Each map spans the whole image."""

    values: np.ndarray  # (H, W, C) float16, from the last layer
    earlier: tuple[np.ndarray, ...]  # likewise, from the requested intermediate layers
    responses: tuple[np.ndarray, ...]  # the channel mean of each CNN block, for WSRPN's Eq. 1
    flipped: bool
    attention: np.ndarray | None = None  # (H, W) class-token attention of the last block, with mean 1
    quantized: tuple[QuantizedMap, ...] = ()  # the stored form of `earlier` and `values`, if quantized

    def stacked(self) -> np.ndarray:
        """Return all layers concatenated along the channel axis."""
        return np.concatenate([*self.earlier, self.values], axis=-1)


@dataclass(frozen=True)
class EdgeMap:
    """Thinned edges at the image's canvas size."""

    strength: np.ndarray  # (H, W) uint8, where 255 represents 1
    orientation: np.ndarray  # (H, W) uint8: the angle of the normal, in steps of π / 256


@dataclass(frozen=True)
class CriticalPoints:
    """A counter's critical points by descending score, in pixels of the upright, full-size image."""

    xy: np.ndarray  # (N, 2) float32
    scores: np.ndarray  # (N,) float32: the fraction of the image's points that lie near each point
    scans: np.ndarray  # (N,) the index of the scan order that emitted each point
    count: float  # the expected number of objects, averaged over the scan orders
