"""Zarr stores of edge maps and feature maps, one store per shard.

Zarr reads a missing chunk as zeros, so each image has a CRC-32 checksum.
"""

import math
import zlib
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.codecs import ZstdCodec

from wsod.artifacts.directories import FORMAT_VERSION, ZARR_STORE, check_version
from wsod.artifacts.migrations import upgrade_feature_entry
from wsod.values import EdgeMap, FeatureMap, QuantizedMap

EDGE_ARRAY_NAMES = ("edges", "orientation")
EDGE_MAPS_PER_FILE = 128
FEATURE_CHUNK_SIZE = 1 << 19  # elements
FEATURE_FILE_SIZE = 30 * FEATURE_CHUNK_SIZE  # the allocator would not reuse larger buffers


def _compute_checksum(*arrays: np.ndarray) -> int:
    checksum = 0
    for array in arrays:
        checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
    return checksum


def write_edges(directory: Path, image_ids: Sequence[str], edge_maps: Iterable[EdgeMap], side: int) -> None:
    """Write edge strengths and orientations as two (N, side, side) uint8 arrays.

    Args:
        directory: The shard's artifact directory.
        image_ids: The N images.
        edge_maps: One per image. Each is padded with zeros at the right and at the bottom.
        side: The maximum height and width of an edge map, in pixels.
    """
    group = zarr.open_group(directory / ZARR_STORE, mode="w")
    image_count = len(image_ids)
    maps_per_file = min(image_count, EDGE_MAPS_PER_FILE)
    layout = {
        "shape": (image_count, side, side),
        "chunks": (1, side, side),
        "shards": (maps_per_file, side, side),
    }
    arrays = [group.create_array(name, dtype="uint8", **layout) for name in EDGE_ARRAY_NAMES]
    # A Zarr shard is written in one assignment, since each assignment rewrites the whole file.
    buffer = np.zeros((2, maps_per_file, side, side), np.uint8)
    entries = []
    for index, edge_map in enumerate(edge_maps):
        buffer_index = index % maps_per_file
        height, width = edge_map.strength.shape
        buffer[:, buffer_index, :height, :width] = edge_map.strength, edge_map.orientation
        checksum = _compute_checksum(edge_map.strength, edge_map.orientation)
        entries.append({"shape": [height, width], "crc32": checksum})
        if buffer_index + 1 == maps_per_file or index + 1 == image_count:
            for array, buffered_maps in zip(arrays, buffer, strict=True):
                array[index - buffer_index : index + 1] = buffered_maps[: buffer_index + 1]
            buffer.fill(0)
    group.attrs.update(format_version=FORMAT_VERSION, image_ids=list(image_ids), images=entries)


def write_features(
    directory: Path, image_ids: Sequence[str], features: Iterable[Sequence[FeatureMap]]
) -> None:
    """Write feature maps to two flat arrays, float16 and int8, with each image's offsets and shapes.

    Args:
        directory: The shard's artifact directory.
        image_ids: The N images.
        features: For each image, the feature map of each view (a scale and a flip).
    """
    group = zarr.open_group(directory / ZARR_STORE, mode="w")
    float_writer = _FlatArrayWriter(group, "values", np.float16, compressors=None)
    code_writer = _FlatArrayWriter(group, "codes", np.int8, compressors=ZstdCodec(level=1))
    entries = []
    for views in features:
        float_arrays = [array for view in views for array in _list_float_arrays(view)]
        code_arrays = [layer.codes for view in views for layer in view.quantized]
        entry = {
            "offset": float_writer.length,
            "codes_offset": code_writer.length,
            "views": [_describe_layout(view) for view in views],
            "crc32": _compute_checksum(*float_arrays, *code_arrays),
        }
        entries.append(entry)
        float_writer.extend(float_arrays)
        code_writer.extend(code_arrays)
    float_writer.flush()
    code_writer.flush()
    group.attrs.update(format_version=FORMAT_VERSION, image_ids=list(image_ids), images=entries)


def _list_float_arrays(view: FeatureMap) -> list[np.ndarray]:
    layers = [layer.grid for layer in view.quantized] or [view.values, *view.earlier]
    attention = [] if view.attention is None else [view.attention]
    return [*layers, *view.responses, *attention]


def _describe_layout(view: FeatureMap) -> dict[str, object]:
    return {
        "flipped": view.flipped,
        "shapes": [array.shape for array in _list_float_arrays(view)],
        "codes": [layer.codes.shape for layer in view.quantized],
        "attention": view.attention is not None,
    }


class _FlatArrayWriter:
    """Appends to a one-dimensional Zarr array through a buffer, so that each file is written once."""

    def __init__(self, group: zarr.Group, name: str, dtype: type, compressors: ZstdCodec | None) -> None:
        self._array = group.create_array(
            name,
            shape=(0,),
            dtype=dtype,
            chunks=(FEATURE_CHUNK_SIZE,),
            shards=(FEATURE_FILE_SIZE,),
            compressors=compressors,
            config={"write_empty_chunks": True},  # detecting empty chunks is slower than writing them
        )
        self._buffer: np.ndarray = np.empty(FEATURE_FILE_SIZE, dtype)
        self._buffered_count = 0
        self.length = 0

    def extend(self, arrays: Iterable[np.ndarray]) -> None:
        for remaining in map(np.ravel, arrays):
            self.length += len(remaining)
            while len(remaining):
                count = min(len(remaining), FEATURE_FILE_SIZE - self._buffered_count)
                self._buffer[self._buffered_count : self._buffered_count + count] = remaining[:count]
                self._buffered_count += count
                remaining = remaining[count:]
                if self._buffered_count == FEATURE_FILE_SIZE:
                    self.flush()

    def flush(self) -> None:
        self._array.append(self._buffer[: self._buffered_count])
        self._buffered_count = 0


class _StoreReader:
    def __init__(self, directory: Path) -> None:
        group = zarr.open_group(directory / ZARR_STORE, mode="r")
        self._version: int = group.attrs["format_version"]
        check_version(self._version, directory)
        self._entries: list[dict[str, Any]] = group.attrs["images"]
        self._get_array = cache(group.__getitem__)

    def _verify_checksum(self, index: int, *arrays: np.ndarray) -> None:
        if _compute_checksum(*arrays) != self._entries[index]["crc32"]:
            raise ValueError(f"the checksum of image {index} does not match")


class EdgeReader(_StoreReader):
    """Reads the output of `write_edges` by image index."""

    def __getitem__(self, index: int) -> EdgeMap:
        height, width = self._entries[index]["shape"]
        arrays = [self._get_array(name)[index, :height, :width] for name in EDGE_ARRAY_NAMES]
        self._verify_checksum(index, *arrays)
        return EdgeMap(*arrays)


class FeatureReader(_StoreReader):
    """Reads the output of `write_features` by image index."""

    def __getitem__(self, index: int) -> list[FeatureMap]:
        entry = upgrade_feature_entry(self._entries[index], self._version)
        views = entry["views"]
        float_arrays = self._read_arrays("values", entry["offset"], [view["shapes"] for view in views])
        code_arrays = self._read_arrays("codes", entry["codes_offset"], [view["codes"] for view in views])
        self._verify_checksum(index, *chain(*float_arrays, *code_arrays))
        return list(map(_assemble_feature_map, views, float_arrays, code_arrays))

    def _read_arrays(self, name: str, offset: int, shapes: list[list[list[int]]]) -> list[list[np.ndarray]]:
        """Split the flat array `name`, from `offset` on, into arrays with each view's `shapes`."""
        ends = np.cumsum([math.prod(shape) for shape in chain(*shapes)])
        flat = self._get_array(name)[offset : offset + int(ends[-1])] if len(ends) else np.empty(0)
        segments = iter(np.split(flat, ends))
        return [[next(segments).reshape(shape) for shape in view_shapes] for view_shapes in shapes]


def _assemble_feature_map(
    layout: dict[str, Any], float_arrays: list[np.ndarray], code_arrays: list[np.ndarray]
) -> FeatureMap:
    attention = float_arrays.pop() if layout["attention"] else None
    quantized = tuple(map(QuantizedMap, code_arrays, float_arrays))
    unquantized = float_arrays[len(quantized) :]
    if quantized:
        *earlier, values = (layer.dequantize() for layer in quantized)
    else:
        values, *earlier = (array for array in unquantized if array.ndim == 3)
    responses = tuple(array for array in unquantized if array.ndim == 2)
    return FeatureMap(values, tuple(earlier), responses, layout["flipped"], attention, quantized)
