"""Annotations of a random sample of test images. They are scored, and never trained on."""

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from wsod.data.annotations.labeled_images import LabeledImage, LabelSource
from wsod.data.annotations.store.annotation import MODEL_SOURCE, Annotation
from wsod.data.annotations.store.export_log import ExportLog, read_export_logs
from wsod.data.annotations.store.importing import import_source
from wsod.data.annotations.store.matching import describe_unmatched, match_annotations
from wsod.data.annotations.store.test_store import TestAnnotationStore
from wsod.data.dataset.splits import hash_to_unit_interval
from wsod.data.output_markers import make_export_names
from wsod.errors import WsodError
from wsod.evaluation import DEFAULT_SAMPLE_SIZE
from wsod.graph.finished_run import Run
from wsod.graph.run_annotations import BoxesByImage, RunAnnotations
from wsod.runtime.text import format_truncated_list, pluralize

SAMPLE_SEED = 0  # not the run's seed, so that retraining keeps the order


class TestAnnotations(RunAnnotations):
    """OUT/test_annotations.csv, matched to the test images of `run`."""

    __test__ = False  # not a pytest class

    def __init__(self, run: Run) -> None:
        super().__init__(run, TestAnnotationStore(run.directory))
        self._run = run

    @cached_property
    def sample(self) -> list[str]:
        """The ids of all test images in a random order, of which every prefix is a random sample.

        The order follows a hash of the pixels, so it survives renaming and retraining.
        """
        images = [image for image in self._matcher.by_id.values() if image.split == "test"]
        hashes = {
            image.image_id: hash_to_unit_interval(
                f"test sample {SAMPLE_SEED} {image.pixel_digest or image.digest or image.image_id}"
            )
            for image in images
        }
        return sorted(hashes, key=hashes.__getitem__)

    def check_sample(self) -> None:
        """Raise WsodError if the run has no test image."""
        if not self.sample:
            raise WsodError(
                f"{self._run.directory} has no test image to annotate. Train with a test split, or with "
                "`holdout` above 0."
            )

    def read_test_boxes(self) -> BoxesByImage:
        """Return the annotations of the images that are test images in this run, in sample order."""
        annotations = self.read_boxes()
        return {image_id: annotations[image_id] for image_id in self.sample if image_id in annotations}

    def get_warnings(self) -> list[str]:
        """Return messages about annotations that cannot be scored, and about gaps in the sample."""
        annotations = self._read_matched()
        # The others may belong to another run's data.
        changed = [entry for entry in annotations.unmatched if entry.image_id in self._matcher.by_id]
        warnings = describe_unmatched(changed, self._matcher, self.path.name)
        if moved_ids := sorted(annotations.by_image.keys() - set(self.sample)):
            warnings.append(
                f"Test annotations of {pluralize(len(moved_ids), 'image')} are not scored, because the image "
                f"is not in this run's test split: {format_truncated_list(moved_ids)}."
            )
        if gap_ids := self._find_gaps(annotations.by_image):
            warnings.append(
                f"The annotated test images are not a random sample until {pluralize(len(gap_ids), 'image')} "
                f"that were skipped or added later are annotated too: {format_truncated_list(gap_ids)}."
            )
        return warnings

    def collect_images(
        self, count: int = DEFAULT_SAMPLE_SIZE, excluded_ids: Collection[str] = ()
    ) -> list[LabeledImage]:
        """Return the next images to annotate, for an export. They hold none of the model's boxes.

        Args:
            count: The number of images without an annotation. Annotated images are included as well.
            excluded_ids: The images to omit, such as private ones.

        Returns:
            The images in sample order, with names that sort in that order.
        """
        self.check_sample()
        annotations = self.read_boxes()
        candidate_ids = [image_id for image_id in self.sample if image_id not in excluded_ids]
        pending_ids = set([image_id for image_id in candidate_ids if image_id not in annotations][:count])
        selected_ids = [
            image_id for image_id in candidate_ids if image_id in annotations or image_id in pending_ids
        ]
        records = self._matcher.by_id
        export_names = make_export_names((record.image_id, record.path) for record in records.values())
        names = dict(zip(records, export_names, strict=True))
        digit_count = max(4, len(str(len(selected_ids))))
        images = []
        for rank, image_id in enumerate(selected_ids, 1):
            record = records[image_id]
            source: LabelSource = "user" if image_id in annotations else "model"
            name = f"q{rank:0{digit_count}}_{names[image_id]}"
            boxes = annotations.get(image_id, [])
            images.append(
                LabeledImage(
                    image_id, name, Path(record.path), "val", record.width, record.height, boxes, source
                )
            )
        return images

    def import_file(self, source: Path) -> list[str]:
        """Add the annotations of test images in `source`, a label file or directory, and return notes."""
        self.check_sample()
        tags = self._run.table("tags").groupby("image_id")["label"].agg(set).to_dict()
        export_logs = read_export_logs(self.path.parent)
        imported, notes = import_source(source, self._store, self._matcher, tags, export_logs=export_logs)
        matched = match_annotations(imported, self._matcher).by_image
        annotations = {image_id: matched[image_id] for image_id in self.sample if image_id in matched}
        if not annotations:
            raise WsodError(f"boxes: {source} annotates no test image of {self._run.directory}.")
        if other_ids := sorted(matched.keys() - annotations.keys()):
            notes.append(
                f"boxes: {pluralize(len(other_ids), 'image')} left out, not in the test split: "
                f"{format_truncated_list(other_ids)}."
            )
        notes += _describe_exposure(annotations, export_logs)
        with self._store.lock():
            stored = self._store.read()
            annotated_ids = {*annotations, *match_annotations(stored, self._matcher).by_image}
            negatives = self._create_negatives(annotated_ids, tags, export_logs, str(source.resolve()))
            new_versions = [*annotations.values(), *negatives]
            merged = match_annotations([*new_versions, *stored], self._matcher)
            journal = set(self._store.read_journal())
            self._store.write(merged, [version for version in new_versions if version not in journal])
        if negatives:
            notes.append(
                f"boxes: {pluralize(len(negatives), 'image')} with no tag count as having no object."
            )
        return notes

    def _create_negatives(
        self, annotated_ids: set[str], tagged_ids: Collection[str], export_logs: list[ExportLog], source: str
    ) -> list[Annotation]:
        """Annotate as empty the exported images without tags that the annotator has passed.

        Most formats cannot confirm an empty image, and a sample without them would overstate precision.
        """
        exported_ids = {
            entry.image_id for log in export_logs if log.is_test for entry in log.annotations.values()
        }
        is_complete = all(image_id in annotated_ids for image_id in exported_ids if image_id in tagged_ids)
        passed_ids = self.sample if is_complete else self._find_gaps(annotated_ids)
        return [
            replace(self._create_annotation(image_id, [], source), time=0.0)  # any real annotation is newer
            for image_id in passed_ids
            if image_id in exported_ids and image_id not in tagged_ids and image_id not in annotated_ids
        ]

    def _find_gaps(self, annotated_ids: Collection[str]) -> list[str]:
        """Return the images without an annotation that precede the last of `annotated_ids` in the sample."""
        end = max(
            (index for index, image_id in enumerate(self.sample) if image_id in annotated_ids), default=0
        )
        return [image_id for image_id in self.sample[:end] if image_id not in annotated_ids]


def _describe_exposure(image_ids: Collection[str], export_logs: list[ExportLog]) -> list[str]:
    """Warn of the `image_ids` whose latest export in `export_logs` showed the model's boxes."""
    latest_exports = {entry.image_id: entry for log in export_logs for entry in log.annotations.values()}
    exposed_ids = [
        image_id
        for image_id, entry in latest_exports.items()
        if image_id in image_ids and entry.source == MODEL_SOURCE and entry.boxes
    ]
    if not exposed_ids:
        return []
    return [
        f"Warning: {pluralize(len(exposed_ids), 'image')} had been exported with the model's boxes. "
        "Annotations that start from those overstate its accuracy, so export test images with --test."
    ]
