"""A run's annotation store: corrections.csv, and a journal of every version that it has held."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from filelock import FileLock

from wsod.data.annotations.store.annotation import Annotation, ImageContent
from wsod.data.annotations.store.matching import ImageMatcher, MatchedAnnotations, bind_to_image
from wsod.data.annotations.store.stored_runs import read_image_records, read_legacy_annotations
from wsod.data.annotations.store.table import read_annotation_rows, write_annotation_table
from wsod.data.images.metadata import read_image_metadata
from wsod.errors import WsodError
from wsod.values import ImageRecord

TABLE_NAME = "corrections.csv"
JOURNAL_NAME = "corrections-journal.jsonl"


class AnnotationStore:
    """The annotations of the run in `run_directory`. Every read sees the file as it is now."""

    is_test = False

    def __init__(self, run_directory: Path) -> None:
        self.run_directory = run_directory.absolute()
        self.path = self.run_directory / TABLE_NAME
        self._journal_path = self.run_directory / JOURNAL_NAME

    @cached_property
    def matcher(self) -> ImageMatcher:
        """The images that the run last published, to which rows without a digest refer."""
        return ImageMatcher(read_image_records(self.run_directory))

    def read(self) -> list[Annotation]:
        """Return the stored annotations, bound to image content wherever the run knows their image."""
        rows = self._read_rows()
        return group_rows(rows, self.matcher) if rows else []

    def _read_rows(self) -> list[Annotation]:
        rows = read_annotation_rows(self.path) if self.path.exists() else []
        if not self._journal_path.exists():  # nothing has migrated the run yet
            rows = [*read_legacy_annotations(self.run_directory, self.path), *rows]
        return rows

    def read_journal(self) -> list[Annotation]:
        """Return every version that was saved or imported, oldest first."""
        if not self._journal_path.exists():
            return []
        versions = []
        for line in self._journal_path.read_bytes().splitlines():
            with suppress(ValueError):  # a line truncated by a killed process
                versions.append(Annotation.from_json(json.loads(line)))
        return versions

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Exclude other writers between a read and the write that is based on it."""
        with FileLock(self.path.with_name(f".{self.path.stem}.lock")):
            yield

    def write(self, annotations: MatchedAnnotations, new_versions: Iterable[Annotation] = ()) -> None:
        """Save `annotations`, and journal `new_versions` and every annotation that the table drops."""
        if self._journal_path.exists():
            self._append_to_journal([*annotations.superseded, *new_versions])
            write_annotation_table(self.path, annotations.current)
        else:  # the journal marks the migration as done, so it must follow the table
            write_annotation_table(self.path, annotations.current)
            self._append_to_journal([*annotations.superseded, *new_versions])

    def _append_to_journal(self, versions: Sequence[Annotation]) -> None:
        lines = [f"\n{json.dumps(version.to_json())}" for version in versions]
        with self._journal_path.open("a", encoding="utf-8") as file:
            file.writelines(lines)


def group_rows(rows: Sequence[Annotation], matcher: ImageMatcher) -> list[Annotation]:
    """Merge the `rows` of each image, after binding those without a digest to the images of `matcher`."""
    names_by_digest: dict[str, set[str]] = {}
    for row in rows:
        if row.content:
            names_by_digest.setdefault(row.content.digest, set()).add(row.image_id)
    groups: dict[tuple[str, str], Annotation] = {}
    for row in rows:
        name = row.image_id
        if row.content is None or _is_copied_row(row, names_by_digest[row.content.digest], matcher):
            image = matcher.match_name(name)
            row = replace(row, content=None)
            row = bind_to_image(row, ensure_digests(image)) if image else row
        key = (name, row.content.digest if row.content else "")
        if earlier := groups.get(key):
            # A row without a box has no position among the boxes, so its extra cells would shift the rest.
            rows_with_boxes = [part for part in (earlier, row) if part.boxes] or [earlier]
            extra_cells = tuple(cells for part in rows_with_boxes for cells in part.extra_cells)
            newest = max(earlier, row, key=lambda part: part.time)
            row = replace(newest, boxes=earlier.boxes + row.boxes, extra_cells=extra_cells)
        groups[key] = row
    return list(groups.values())


def _is_copied_row(row: Annotation, names_with_digest: set[str], matcher: ImageMatcher) -> bool:
    """Return whether `row` was copied from another image and renamed, keeping that image's digest.

    Then the digest fits another of `names_with_digest` among the images of `matcher`, but not its own.
    """
    if len(names_with_digest) < 2 or row.content is None:
        return False
    conflicts = {
        name: row.content.conflicts_with(ImageContent.from_record(matcher.by_id[name]))
        for name in names_with_digest & matcher.by_id.keys()
    }
    return conflicts.get(row.image_id, False) and not all(conflicts.values())


def ensure_digests(image: ImageRecord) -> ImageRecord:
    """Return `image` with the digests that an older run did not record, if its file is still unchanged."""
    if image.digest and image.pixel_digest:
        return image
    with suppress(WsodError, OSError):
        metadata = read_image_metadata(Path(image.path))
        content = ImageContent(metadata.width, metadata.height, metadata.digest, metadata.pixel_digest)
        if not content.conflicts_with(ImageContent.from_record(image)):
            return image._replace(digest=metadata.digest, pixel_digest=metadata.pixel_digest)
    return image
