"""Load the ground truth for `wsod evaluate`, and choose the images on which a table is scored."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from wsod.api.checking import scan_uncached
from wsod.artifacts.run_record import RUN_FILE
from wsod.artifacts.tables import DATA_SCHEMAS, rows_to_table
from wsod.config.schema import Config
from wsod.data.annotations.records import UNTAGGED
from wsod.data.dataset.splits import hash_to_unit_interval
from wsod.errors import WsodError, raise_if_problems
from wsod.evaluation.ground_truth import TEST_ANNOTATIONS, GroundTruth, read_unchecked, select_ground_truth
from wsod.graph.finished_run import Run
from wsod.metrics.summary import drop_unchecked
from wsod.review.corrections import Corrections
from wsod.runtime.progress import log
from wsod.runtime.text import pluralize

CORRECTIONS_FILE = "corrections.csv"
ANNOTATED = "annotated"  # the split of a run's annotated images outside its test split
# A table for all images has boxes in this many, all inside a holdout of 20%, with probability 0.0003.
MIN_HOLDOUT_MATCHES = 5


@dataclass(frozen=True)
class EvaluationSet:
    """Ground truth, as a run's tables. AP is computed on the split `test`, and CorLoc on `train`."""

    images: pd.DataFrame
    tags: pd.DataFrame
    truth: pd.DataFrame
    unchecked: pd.DataFrame
    description: str = "the data's test split"
    is_run: bool = False

    def get_image_ids(self, split: str) -> set[str]:
        """Return the ids of the images in `split`."""
        return set(self.images.loc[self.images["split"] == split, "image_id"])

    def assign_splits(self, splits: dict[str, str], description: str) -> "EvaluationSet":
        """Keep only the images in `splits` (image id to split), whose test split `description` names."""
        tables = (self.images, self.tags, self.truth, self.unchecked)
        images, tags, truth, unchecked = (table[table["image_id"].isin(splits.keys())] for table in tables)
        images = images.assign(split=images["image_id"].map(splits))
        return EvaluationSet(images, tags, truth, unchecked, description)


def load_evaluation_set(config: Config) -> EvaluationSet:
    """Load `config.data`: a dataset, a run directory or a run's corrections.csv. No holdout is drawn."""
    path = Path(config.data)
    is_corrections = path.name == CORRECTIONS_FILE and (path.parent / RUN_FILE).is_file()
    if not is_corrections and not (path / RUN_FILE).is_file():
        return _load_dataset(config.model_copy(update={"holdout": 0}))
    if config.unchecked:
        raise WsodError("unchecked: a run is scored with its own value. Set it for `wsod run`.")
    return _load_run(Run(path.parent if is_corrections else path), annotations_only=is_corrections)


def select_test_images(
    dataset: EvaluationSet, detected_ids: set[str], config: Config, table_path: Path, use_holdout: bool
) -> EvaluationSet:
    """Choose the images on which AP and recall are computed.

    These are the data's test split, or else all labelled images. The exception is a run's own output on
    its training data, which is scored on that run's holdout.

    Args:
        dataset: The result of `load_evaluation_set`.
        detected_ids: The images in which the table has a box.
        config: The settings of the evaluation.
        table_path: The absolute path of the table.
        use_holdout: Whether the user set `config.holdout`, which is then applied as it is.

    Returns:
        `dataset` with its final splits.
    """
    if dataset.is_run:
        return _add_annotated_images(dataset, detected_ids)
    if dataset.get_image_ids("test"):
        return dataset
    for splits, description, is_requested in _list_holdouts(
        dataset, detected_ids, config, table_path, use_holdout
    ):
        test_ids = {image_id for image_id, split in splits.items() if split == "test"}
        covers_holdout = detected_ids <= test_ids and len(detected_ids) >= min(
            len(test_ids), MIN_HOLDOUT_MATCHES
        )
        if is_requested or covers_holdout:
            return dataset.assign_splits(splits, description)
    image_ids = sorted(dataset.get_image_ids("train"), key=hash_to_unit_interval)[: config.max_test_images]
    return dataset.assign_splits(
        dict.fromkeys(image_ids, "test"), "the whole dataset, which has no test split"
    )


def _list_holdouts(
    dataset: EvaluationSet, detected_ids: set[str], config: Config, table_path: Path, use_holdout: bool
) -> Iterator[tuple[dict[str, str], str, bool]]:
    """Yield each candidate's splits, its description, and whether it applies whatever the table covers."""
    if not use_holdout:
        for directory in (
            *table_path.parents,
            *(path.parent for path in sorted(config.out.glob(f"*/{RUN_FILE}"))),
        ):
            with suppress(WsodError):  # not a finished run
                run = Run(directory)
                if _is_holdout_of(run, dataset):
                    splits = run.images["split"].to_dict()
                    yield splits, f"the holdout of the run {directory}", directory in table_path.parents
    # Drawing the holdout scans the data again, so skip it for a table that covers most images.
    if config.holdout and (use_holdout or 2 * len(detected_ids) <= len(dataset.images)):
        images = _load_dataset(config).images
        splits = dict(zip(images["image_id"], images["split"], strict=True))
        yield splits, f"a holdout of {config.holdout:.0%}", use_holdout


def _is_holdout_of(run: Run, dataset: EvaluationSet) -> bool:
    """Check that `dataset` has most test images of `run`, under their ids and by path or file digest."""
    test_images = run.images[run.images["split"] == "test"]
    pairs = test_images.merge(dataset.images, on="image_id", suffixes=("_in_run", ""))
    is_same = (pairs["path_in_run"] == pairs["path"]) | (pairs["digest_in_run"] == pairs["digest"])
    return bool(2 * is_same.sum() > len(test_images))


def _add_annotated_images(dataset: EvaluationSet, detected_ids: set[str]) -> EvaluationSet:
    """Score a run's test split and its annotated images, each only if the table has a box in it."""
    splits = dict.fromkeys(dataset.get_image_ids("train"), "train")
    descriptions = []
    for split, description in (("test", dataset.description), (ANNOTATED, "the run's annotated images")):
        image_ids = dataset.get_image_ids(split)
        if image_ids & detected_ids:
            splits |= dict.fromkeys(image_ids, "test")
            descriptions.append(description)
        elif image_ids:
            log.info(f"Not scored, since the table has no box in any of them: {description}.")
    return dataset.assign_splits(splits, " and ".join(descriptions))


def _load_dataset(config: Config) -> EvaluationSet:
    scan = scan_uncached(config)
    raise_if_problems(scan.problems)
    rows = scan.build_table_rows()
    images, tags, truth, unchecked = (
        _to_frame(name, rows[name]) for name in ("images", "tags", "truth", "unchecked")
    )
    return EvaluationSet(images, tags, truth, unchecked)


def _to_frame(table_name: str, rows: list[tuple]) -> pd.DataFrame:
    return rows_to_table(DATA_SCHEMAS[table_name], rows).to_pandas()


def _load_run(run: Run, annotations_only: bool) -> EvaluationSet:
    """An annotation replaces the tags and ground truth that the run read for its image."""
    corrections = Corrections(run)
    annotations = corrections.read_boxes()
    for warning in corrections.get_warnings():
        log.warning(warning)
    if annotations_only and not annotations:
        raise WsodError(f"{corrections.path} annotates no image of the run.")
    truth_rows = [
        (image_id, box.label, *box.corners, False) for image_id, boxes in annotations.items() for box in boxes
    ]
    splits = {} if annotations_only else run.images["split"].to_dict()
    splits |= {image_id: ANNOTATED for image_id in annotations if splits.get(image_id) != "test"}
    annotated_ids = set(annotations)
    unchecked = read_unchecked(run)
    description = "the run's test split"
    if sample := None if annotations_only else _read_test_sample(run):
        # Other test images would count only where they show no object, which is not a random sample.
        splits = {name: split for name, split in splits.items() if split != "test"}
        splits |= dict.fromkeys(sample.image_ids, "test")
        truth_rows = [row for row in truth_rows if splits.get(row[0]) != "test"]
        truth_rows += sample.truth.itertuples(index=False, name=None)
        annotated_ids.update(sample.image_ids)
        unchecked = sample.unchecked
        description = "the test annotations"
    boxed_pairs = _to_frame("unchecked", [row[:2] for row in truth_rows])
    tag_rows = sorted({(image_id, label, None) for image_id, label, *_ in truth_rows})
    tables = []
    for name, rows in (("tags", tag_rows), ("truth", truth_rows)):
        stored = run.table(name)
        stored = stored[~stored["image_id"].isin(annotated_ids)]
        annotated = _to_frame(name, rows)
        tables.append(pd.concat([stored, annotated], ignore_index=True) if len(stored) else annotated)

    images = run.images.assign(split=run.images["image_id"].map(splits).fillna(UNTAGGED))
    if (run.directory / "given_boxes.parquet").exists():
        trained_count = len(annotations.keys() & set(run.table("given_boxes")["image_id"]))
        if trained_count:
            log.warning(
                f"The run was trained on the annotations of {pluralize(trained_count, 'image')}, "
                "so its own detections score too high on them."
            )
    tags, truth = tables
    unchecked = drop_unchecked(unchecked, boxed_pairs)
    return EvaluationSet(images.reset_index(drop=True), tags, truth, unchecked, description, is_run=True)


def _read_test_sample(run: Run) -> GroundTruth | None:
    """Return the test annotations of `run`, unless its data has boxes for more test images."""
    ground_truth = select_ground_truth(run)
    return ground_truth if ground_truth and ground_truth.source == TEST_ANNOTATIONS else None
