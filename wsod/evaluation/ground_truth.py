"""The boxes that a run's detections can be scored against: the data's own, or a person's annotations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from wsod.artifacts.tables import GROUND_TRUTH_SCHEMA, UNCHECKED_SCHEMA, rows_to_table
from wsod.data.annotations.boxes import BoxAnnotation
from wsod.evaluation.test_annotations import TestAnnotations
from wsod.graph.finished_run import Run
from wsod.metrics.summary import find_unannotated_images
from wsod.runtime.text import format_quoted_list, format_truncated_list, pluralize

DATASET_BOXES = "the data's boxes"
TEST_ANNOTATIONS = "test annotations"
TRAINING_ANNOTATIONS = "training annotations"


@dataclass(frozen=True)
class GroundTruth:
    """Fully annotated images of a run.

    Attributes:
        source: Where the boxes come from, as a phrase for messages.
        image_ids: The images, including those with no object.
        truth: Rows of `image_id`, `label`, corners and `difficult`.
        unchecked: Rows of `image_id` and `label` for the classes that are not scored in an image.
        warnings: What was left out, and why.
    """

    source: str
    image_ids: list[str]
    truth: pd.DataFrame
    unchecked: pd.DataFrame
    warnings: tuple[str, ...] = ()


def select_ground_truth(run: Run) -> GroundTruth | None:
    """Return the data's test boxes or the test annotations of `run`, whichever cover more images."""
    candidates = filter(None, (read_dataset_truth(run), read_test_truth(run)))
    return max(candidates, key=lambda candidate: candidate.truth["image_id"].nunique(), default=None)


def read_dataset_truth(run: Run) -> GroundTruth | None:
    """Return the test images of `run` that its data has boxes for, or None if it has no test box."""
    truth = run.table("truth")
    test_ids = run.images.index[run.images["split"] == "test"]
    image_ids = test_ids.difference(find_unannotated_images(run.table("tags"), truth))
    truth = truth[truth["image_id"].isin(image_ids)]
    return GroundTruth(DATASET_BOXES, list(image_ids), truth, read_unchecked(run)) if len(truth) else None


def read_test_truth(run: Run) -> GroundTruth | None:
    """Return the annotated test images of `run`, or None if there are none."""
    test_annotations = TestAnnotations(run)
    annotations = test_annotations.read_annotations()
    scored = {name: annotations[name] for name in test_annotations.sample if name in annotations}
    return build_ground_truth(run, scored, TEST_ANNOTATIONS) if scored else None


def build_ground_truth(
    run: Run, annotations: Mapping[str, Sequence[BoxAnnotation]], source: str
) -> GroundTruth:
    """Convert `annotations` of the images of `run`, which `source` names, to ground truth.

    A class is not scored in an image that has its tag and no box of it, since the annotation may be older
    than the class. Nor is it scored where the run's setting `unchecked` says that nobody looked for it.
    """
    classes = set(run.classes)
    rows = [(image_id, *box) for image_id, boxes in annotations.items() for box in boxes]
    annotated_pairs = {(image_id, label) for image_id, label, *_ in rows}
    tags = run.table("tags")
    conflicts = _list_pairs(tags[tags["image_id"].isin(annotations.keys()) & tags["label"].isin(classes)])
    conflicts -= annotated_pairs
    unchecked_pairs = (_list_pairs(read_unchecked(run)) - annotated_pairs) | conflicts
    warnings = []
    if conflicts:
        names = [f"{image_id} ({label})" for image_id, label in sorted(conflicts)]
        warnings.append(
            f"The {source} lack a box for {pluralize(len(conflicts), 'tag')}, so that class is not scored in "
            f"that image: {format_truncated_list(names)}. Add the box, or correct the tag."
        )
    if unknown_labels := sorted({label for _, label in annotated_pairs} - classes):
        warnings.append(
            f"The {source} of {format_quoted_list(unknown_labels)} are not scored: it is not a class."
        )
    truth = rows_to_table(GROUND_TRUTH_SCHEMA, [row for row in rows if row[1] in classes]).to_pandas()
    unchecked = rows_to_table(UNCHECKED_SCHEMA, sorted(unchecked_pairs)).to_pandas()
    return GroundTruth(source, list(annotations), truth, unchecked, tuple(warnings))


def read_unchecked(run: Run) -> pd.DataFrame:
    """Return the rows of `image_id` and `label` that the setting `unchecked` of `run` names."""
    path = run.directory / "unchecked.parquet"
    return pd.read_parquet(path) if path.exists() else UNCHECKED_SCHEMA.empty_table().to_pandas()


def _list_pairs(table: pd.DataFrame) -> set[tuple[str, str]]:
    return set(zip(table["image_id"], table["label"], strict=True))
