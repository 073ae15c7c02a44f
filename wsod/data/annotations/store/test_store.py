"""The test annotations of an output directory. Like its split, they are shared by all its runs."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from wsod.data.annotations.store.annotation import Annotation
from wsod.data.annotations.store.matching import MatchedAnnotations
from wsod.data.annotations.store.run_store import AnnotationStore
from wsod.data.annotations.store.table import read_annotation_rows

TEST_TABLE_NAME = "test_annotations.csv"
TEST_JOURNAL_NAME = "test_annotations-journal.jsonl"
SPLIT_COLUMN = "split"  # is `test` in every row, so that a copy of the table is recognized anywhere


class TestAnnotationStore(AnnotationStore):
    """OUT/test_annotations.csv, as seen from the run in `run_directory`."""

    __test__ = False  # not a pytest class
    is_test = True

    def __init__(self, run_directory: Path) -> None:
        super().__init__(run_directory)
        output_directory = run_directory.resolve().parent
        self.path = output_directory / TEST_TABLE_NAME
        self._journal_path = output_directory / TEST_JOURNAL_NAME

    def write(self, annotations: MatchedAnnotations, new_versions: Iterable[Annotation] = ()) -> None:
        """Save `annotations` with the test marker, and journal `new_versions`."""
        by_image = {name: _add_test_marker(annotation) for name, annotation in annotations.by_image.items()}
        unmatched = list(map(_add_test_marker, annotations.unmatched))
        super().write(replace(annotations, by_image=by_image, unmatched=unmatched), new_versions)

    def _read_rows(self) -> list[Annotation]:
        return read_annotation_rows(self.path) if self.path.exists() else []


def has_test_marker(annotation: Annotation) -> bool:
    """Return whether `annotation` was read from a row of a test annotation table, or of a copy."""
    return any(cells.get(SPLIT_COLUMN) == "test" for cells in annotation.extra_cells)


def _add_test_marker(annotation: Annotation) -> Annotation:
    missing_row_count = max(1, len(annotation.boxes)) - len(annotation.extra_cells)
    rows = [*annotation.extra_cells, *[{}] * missing_row_count]
    return replace(annotation, extra_cells=tuple({**cells, SPLIT_COLUMN: "test"} for cells in rows))
