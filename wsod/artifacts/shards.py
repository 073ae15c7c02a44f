"""Shards of per-image nodes: the outputs for a subset of the images, and an index of those images."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, Protocol

from wsod.artifacts import arrays, box_tables, tables
from wsod.artifacts.directories import SHARD_INDEX_FILE, read_json, write_json
from wsod.errors import WsodError
from wsod.runtime.shell import REMOVE_COMMAND, format_command
from wsod.values import ImageRecord


class Shard(Protocol):
    def __getitem__(self, index: int) -> object: ...


SHARD_READERS: dict[str, Callable[[Path], Shard]] = {
    "features": arrays.FeatureReader,
    "edges": arrays.EdgeReader,
    "points": box_tables.PointReader,
    "proposals": box_tables.BoxReader,
    "detections": box_tables.BoxReader,
}
SHARD_WRITERS: dict[str, Callable[..., None]] = {
    "features": arrays.write_features,
    "points": box_tables.write_points,
    "proposals": partial(box_tables.write_boxes, schema=tables.PROPOSALS_SCHEMA),
    "detections": partial(box_tables.write_boxes, schema=tables.DETECTIONS_SCHEMA),
}


def write_shard_index(directory: Path, images: Sequence[ImageRecord], content_key: str | None) -> None:
    """Record in `directory` the ids and digests of its `images`, and the `content_key` of its node."""
    index = {"image_ids": [image.image_id for image in images], "digests": [image.digest for image in images]}
    write_json(directory / SHARD_INDEX_FILE, index | {"recipe": content_key}, indent=None)


def read_shard_index(directory: Path) -> dict[str, Any]:
    """Read what `write_shard_index` wrote to `directory`."""
    return read_json(directory / SHARD_INDEX_FILE)


class ShardReaders:
    """Reads per-image outputs from any shard, and opens each shard once."""

    def __init__(self) -> None:
        self._open_shard = cache(lambda directory, output_type: SHARD_READERS[output_type](directory))

    def read_value(self, directory: Path, output_type: str, index: int) -> object:
        """Return the `output_type` value of the image at `index` in the shard `directory`."""
        try:
            return self._open_shard(directory, output_type)[index]
        except (
            OSError,
            ValueError,
            RuntimeError,
            KeyError,
        ) as error:  # each codec has its own exception types
            raise WsodError(
                f"{directory} is damaged ({str(error).strip()}). Run again after: "
                f"{format_command([*REMOVE_COMMAND, str(directory.resolve())])}"
            ) from None
