"""Select the annotations that `boxes` passes to training. Test images and test annotations never train."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

from wsod.artifacts.run_record import update_run_record
from wsod.config.schema import ALL_BOXES, Config
from wsod.data.annotations.boxes import convert_to_pixels
from wsod.data.annotations.store.annotation import (
    DATASET_SOURCE,
    Annotation,
    ImageContent,
    are_boxes_equal,
    round_boxes,
)
from wsod.data.annotations.store.export_log import ExportLog, read_export_logs
from wsod.data.annotations.store.importing import ClassNames, import_source
from wsod.data.annotations.store.matching import (
    ImageMatcher,
    MatchedAnnotations,
    describe_unmatched,
    match_annotations,
)
from wsod.data.annotations.store.run_store import TABLE_NAME, AnnotationStore
from wsod.data.annotations.store.test_store import TestAnnotationStore
from wsod.data.dataset.scan import DatasetScan
from wsod.data.dataset.test_guard import TestAnnotationGuard
from wsod.errors import WsodError, raise_if_problems
from wsod.runtime.text import format_truncated_list, pluralize

NO_OBJECT = (None,) * 5


class TrainingAnnotations:
    """Merges what `config.boxes` names into the run's store, in memory until `save`.

    Training gets the newest annotation of each image that `config.boxes` names, and of no other image.
    Notes and warnings are added to `scan`.
    """

    def __init__(self, config: Config, scan: DatasetScan) -> None:
        self._config = config
        self._scan = scan
        self._store = AnnotationStore(config.out / str(config.name))
        self._matcher = ImageMatcher(scan.images)
        self._tags = {example.image_id: example.tags for example in scan.annotations}
        self._class_names = ClassNames({label for tags in self._tags.values() for label in tags})
        source_path = Path(config.boxes).resolve() if config.boxes else None
        self._source_is_store = source_path == self._store.path.resolve()
        imported = self._import_source() if config.boxes and not self._source_is_store else []
        self._reserved_ids: set[str] = set()
        self._imported = self._drop_reserved(imported)
        self._merged = self._merge_imported(self._store.read())
        selected = self._merged.current if self._source_is_store else self._imported
        selected_by_image = match_annotations(selected, self._matcher).by_image
        newest_versions = self._drop_reserved(self._merged.by_image[name] for name in selected_by_image)
        self._selected = {
            version.image_id: selected_by_image[version.image_id] for version in newest_versions
        }
        self._add_warnings()

    @cached_property
    def _export_logs(self) -> list[ExportLog]:
        return read_export_logs(self._config.out)

    @cached_property
    def _guard(self) -> TestAnnotationGuard:
        test_store = TestAnnotationStore(self._store.run_directory)
        return TestAnnotationGuard(test_store, self._export_logs, self._matcher)

    def _drop_reserved(self, annotations: Iterable[Annotation]) -> list[Annotation]:
        allowed = []
        for annotation in annotations:
            if self._guard.is_reserved(annotation):
                self._reserved_ids.add(annotation.image_id)
            else:
                allowed.append(annotation)
        return allowed

    def _describe_reserved(self) -> list[str]:
        if not self._reserved_ids:
            return []
        return [
            f"boxes: {pluralize(len(self._reserved_ids), 'image')} left out, since test annotations never "
            f"train: {format_truncated_list(sorted(self._reserved_ids))}. "
            "`wsod evaluate RUN --boxes FILE` imports and scores test annotations."
        ]

    def get_rows(self) -> list[tuple]:
        """Return the rows of the table `given_boxes`, sorted so that its key depends on its content alone."""
        if not self._config.boxes:
            return []
        test_ids = [name for name in self._selected if self._matcher.by_id[name].split == "test"]
        if test_ids:
            self._scan.notes.append(
                f"boxes: {len(test_ids):,} of its images are test images, which never train."
            )
        rows: list[tuple] = []
        problems = []
        for image_id in sorted(self._selected.keys() - set(test_ids)):
            image = self._matcher.by_id[image_id]
            boxes = self._merged.by_image[image_id].boxes
            try:
                self._class_names.validate(boxes)
                clipped = convert_to_pixels(
                    self._class_names.normalize(boxes), None, (image.width, image.height)
                )
            except WsodError as error:
                problems.append(f"boxes: {self._store.path}, {image_id}: {error}")
                continue
            image_rows = sorted((image_id, *box[:5]) for box in clipped if not box.difficult)
            rows += image_rows or [(image_id, *NO_OBJECT)]
        raise_if_problems(problems)
        self._validate_labels({label for _, label, *_ in rows if label})
        return rows

    def save(self) -> None:
        """Write the imported annotations to the store, and update the names of images that have moved."""
        if not self._merged.current and not self._store.path.exists():
            return
        # Marks the directory as a run before it contains any file.
        with update_run_record(self._store.run_directory):
            pass
        with self._store.lock():
            stored = self._store.read()  # again, since the review page may have saved in the meantime
            merged = self._merge_imported(stored)
            journal = set(self._store.read_journal())
            merged.superseded = [version for version in merged.superseded if version not in journal]
            journal.update(merged.superseded)
            self._store.write(merged, [version for version in self._imported if version not in journal])

    def _merge_imported(self, stored: list[Annotation]) -> MatchedAnnotations:
        # Of equal times the later wins: the table's version may have been edited by hand since its import.
        return match_annotations([*self._imported, *self._drop_dataset_copies(stored)], self._matcher)

    def _drop_dataset_copies(self, stored: list[Annotation]) -> list[Annotation]:
        """Unedited copies of the data's own boxes last only while the run trains on them."""
        if self._source_is_store or not any(version.source == DATASET_SOURCE for version in stored):
            return stored
        journal = self._store.read_journal() if self._store.path.exists() else stored
        copies = {version.boxes for version in journal if version.source == DATASET_SOURCE}
        return [
            version for version in stored if version.source != DATASET_SOURCE or version.boxes not in copies
        ]

    def _import_source(self) -> list[Annotation]:
        if self._config.boxes == ALL_BOXES:
            return list(self._get_dataset_annotations())
        annotations, notes = import_source(
            Path(str(self._config.boxes)),
            self._store,
            self._matcher,
            self._tags,
            ignored_paths=self._scan.excluded_images,
            export_logs=self._export_logs,
        )
        self._scan.notes.extend(notes)
        return annotations

    def _get_dataset_annotations(self) -> Iterator[Annotation]:
        """A training image is fully annotated if each of its tags has a box."""
        for example in self._scan.annotations:
            if example.split == "train" and set(example.tags) <= {box.label for box in example.boxes}:
                content = ImageContent.from_record(self._matcher.by_id[example.image_id])
                boxes = round_boxes([box for box in example.boxes if not box.difficult])
                yield Annotation(example.image_id, content, boxes, DATASET_SOURCE, 0.0)

    def _validate_labels(self, labels: set[str]) -> None:
        examples = self._scan.annotations
        training_labels = {
            label for example in examples if example.split == "train" for label in example.tags
        }
        if unknown := sorted(labels - training_labels):
            raise WsodError(
                f"boxes: no training image is tagged '{unknown[0]}', so it is not a class to learn."
            )
        if not labels:
            headline = f"boxes: '{self._config.boxes}' gives no box of a training image."
            unmatched = describe_unmatched(self._merged.unmatched, self._matcher, TABLE_NAME)
            raise WsodError("\n  ".join([headline, *self._describe_reserved(), *unmatched]))

    def _add_warnings(self) -> None:
        warnings = self._scan.warnings
        unmatched = [version for version in self._merged.unmatched if version.source != DATASET_SOURCE]
        warnings += describe_unmatched(unmatched, self._matcher, TABLE_NAME)
        warnings += self._describe_reserved()
        overridden = [
            image_id
            for image_id, annotation in self._selected.items()
            if not are_boxes_equal(annotation.boxes, self._merged.by_image[image_id].boxes)
        ]
        if overridden:
            warnings.append(
                f"{self._store.path} has newer annotations than '{self._config.boxes}' for "
                f"{pluralize(len(overridden), 'image')}, "
                f"and those are used: {format_truncated_list(overridden)}. "
                "To train on the older ones, give the run another --name."
            )
        unused = [
            image_id
            for image_id, annotation in self._merged.by_image.items()
            if image_id not in self._selected
            and annotation.source != DATASET_SOURCE
            and self._matcher.by_id[image_id].split != "test"
            and not self._guard.is_reserved(annotation)
        ]
        if unused:
            warnings.append(
                f"Corrections of {pluralize(len(unused), 'image')} are "
                f"not used in training: {format_truncated_list(unused)}. "
                f"To use them, pass --boxes {self._store.path}"
            )


def collect_training_boxes(config: Config, scan: DatasetScan) -> list[tuple]:
    """Return the rows that a run of `config` on `scan` would train on, and write nothing."""
    return TrainingAnnotations(config, scan).get_rows()
