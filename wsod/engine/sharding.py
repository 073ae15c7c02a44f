"""Assign images to shards."""

import math
import zlib
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from wsod.artifacts.digests import compute_digest
from wsod.artifacts.directories import read_json, write_json
from wsod.errors import WsodError
from wsod.values import ImageRecord

IMAGES_PER_SHARD = 1280
MIN_SHARD_COUNT = 2
MAX_SHARD_COUNT = 128
MAX_GROWTH_FACTOR = 8  # of a dataset, before it is sharded again
SIGNATURE_SIZE = 32


class ShardCounts:
    """The shard count of each dataset seen so far, which is identified by a MinHash of its image digests."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._counts_by_digest: dict[str, int] = {}
        with suppress(WsodError):
            self._counts_by_digest = read_json(path)

    def select_count(self, images: list[ImageRecord]) -> int:
        """Return a power of two that suits `images`, and stays the same as images are added or removed."""
        exponent = math.ceil(math.log2(max(MIN_SHARD_COUNT, len(images) / IMAGES_PER_SHARD)))
        ideal_count = min(MAX_SHARD_COUNT, 2**exponent)
        digests = sorted(image.digest for image in images)
        previous_count = max((self._counts_by_digest.get(digest, 0) for digest in digests), default=0)
        count = previous_count if ideal_count <= previous_count * MAX_GROWTH_FACTOR else ideal_count
        self._counts_by_digest |= dict.fromkeys(digests[:SIGNATURE_SIZE], count)
        return count

    def save(self) -> None:
        write_json(self._path, self._counts_by_digest)


def assign_shards(images: list[ImageRecord], count: int) -> dict[str, list[ImageRecord]]:
    """Distribute `images` over `count` shards by a hash of their ids.

    Returns:
        The non-empty shards, named like `03of16-KEY`. The key covers the images' ids and digests.
    """
    images_by_number = defaultdict(list)
    for image in images:
        images_by_number[zlib.crc32(image.image_id.encode()) % count + 1].append(image)
    shards = {}
    for number, shard_images in sorted(images_by_number.items()):
        key = compute_digest([(image.image_id, image.digest) for image in shard_images])
        shards[f"{number:0{len(str(count))}}of{count}-{key}"] = shard_images
    return shards
