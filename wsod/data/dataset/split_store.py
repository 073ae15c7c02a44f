"""The holdout assignments of an output directory, keyed by image content, which all its runs share."""

import csv
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import yaml

from wsod.artifacts.directories import atomic_write
from wsod.artifacts.migrations import read_legacy_splits
from wsod.artifacts.run_record import RUN_FILE
from wsod.errors import WsodError
from wsod.values import ImageRecord

SPLITS_FILE = "splits.csv"
SPLIT_NAMES = {"train", "test"}


class Assignment(NamedTuple):
    """A row of the file."""

    path: str  # where the image was last seen
    split: str
    holdout: float
    digest: str
    pixel_digest: str


class SplitStore:
    """Reads and extends `splits.csv` in `output_directory`, for one value of the setting `holdout`."""

    def __init__(self, output_directory: Path, holdout: float) -> None:
        self.path = output_directory / SPLITS_FILE
        self._holdout = holdout

    @cached_property
    def _assignments(self) -> list[Assignment]:
        return [row for row in self._read_assignments() if row.holdout == self._holdout]

    def get_splits_by_path(self) -> dict[str, str]:
        """Return the split of the latest image that was stored under each path, whatever lies there now."""
        return {row.path: row.split for row in self._assignments}

    def find_splits(self, images: Sequence[ImageRecord]) -> list[str | None]:
        """Return the stored "train" or "test" of each of `images`, or None where it has no assignment."""
        splits = _match_assignments(images, self._assignments)
        if any(
            split is None and image.split in SPLIT_NAMES for image, split in zip(images, splits, strict=True)
        ):
            for run_file in sorted(self.path.parent.glob(f"*/{RUN_FILE}")):
                run_splits = self._read_run_splits(run_file.parent, images)
                splits = [split or run_split for split, run_split in zip(splits, run_splits, strict=True)]
        return splits

    def save_splits(self, images: Iterable[ImageRecord]) -> None:
        """Record the split of each of `images`. The rows of absent images stay, in case they return."""
        current = [
            Assignment(image.path, image.split, self._holdout, image.digest, image.pixel_digest)
            for image in images
        ]
        current_keys = {(row.holdout, row.digest) for row in current}
        stored = self._read_assignments()
        absent = [row for row in stored if (row.holdout, row.digest) not in current_keys]
        # Absent rows come first, so that the latest row of a path is its last.
        rows = [*absent, *current]
        if set(rows) == set(stored):
            return
        with atomic_write(self.path) as temp_path, temp_path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([Assignment._fields, *rows])

    def _read_assignments(self) -> list[Assignment]:
        if not self.path.is_file():
            return []
        assignments = []
        with self.path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            reader = csv.reader(file)
            next(reader, None)
            try:
                for path, split, holdout, digest, pixel_digest in filter(any, reader):
                    if split not in SPLIT_NAMES:
                        raise ValueError(f"split is '{split}'")
                    assignments.append(Assignment(path, split, float(holdout), digest, pixel_digest))
            except (ValueError, csv.Error) as error:
                raise WsodError(
                    f"{self.path}, line {reader.line_num}: expected {','.join(Assignment._fields)} with "
                    f"split 'train' or 'test' ({error}). Fix the row, or delete the file to redraw the split."
                ) from None
        return assignments

    def _read_run_splits(self, run_directory: Path, images: Sequence[ImageRecord]) -> list[str | None]:
        """Return the splits of `images` in a run from before `splits.csv`, if it held some of them out."""
        with suppress(OSError, ValueError, WsodError, yaml.YAMLError):  # a damaged run has no split to keep
            splits = _match_assignments(images, self._read_run_assignments(run_directory, images))
            if set(splits) >= SPLIT_NAMES:  # otherwise `images` is one part of a split that the data gave
                return splits
        return [None] * len(images)

    def _read_run_assignments(
        self, run_directory: Path, images: Sequence[ImageRecord]
    ) -> Iterator[Assignment]:
        # Without the run's cache, an image is recognized by its id and size.
        current_digests = {(image.image_id, image.width, image.height): image.digest for image in images}
        for row in read_legacy_splits(run_directory, self._holdout):
            digest = row["digest"] or current_digests.get((row["image_id"], row["width"], row["height"]), "")
            if row["split"] in SPLIT_NAMES:
                yield Assignment(row["path"], row["split"], self._holdout, digest, "")


def _match_assignments(images: Sequence[ImageRecord], assignments: Iterable[Assignment]) -> list[str | None]:
    """Match by content. The path only decides between duplicates that were assigned to different sides."""
    splits_by_key = defaultdict(set)
    for row in assignments:
        for key in _list_keys(row):
            splits_by_key[key].add(row.split)

    def find_split(image: ImageRecord) -> str | None:
        for key in _list_keys(image):
            splits = splits_by_key.get(key, ())
            if key and len(splits) == 1:
                return next(iter(splits))
        return None

    return list(map(find_split, images))


def _list_keys(image: ImageRecord | Assignment) -> tuple[str, ...]:
    return image.digest + image.path, image.digest, image.pixel_digest
