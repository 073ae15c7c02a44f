"""The stored detections of a run's present model, or of one in its history."""

from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from pathlib import Path

import pandas as pd

from wsod.artifacts.directories import BOX_TABLE_FILE
from wsod.artifacts.migrations import IMAGES_FILE, get_class_thresholds, read_model_description
from wsod.artifacts.tables import DETECTIONS_SCHEMA
from wsod.data.annotations.store.annotation import MODEL_SOURCE, Annotation, ImageContent
from wsod.data.annotations.store.matching import ImageMatcher
from wsod.data.annotations.store.stored_runs import read_image_records
from wsod.evaluation.ground_truth import GroundTruth
from wsod.metrics.bootstrap import Bootstrap
from wsod.metrics.scores import bootstrap_boxes
from wsod.metrics.summary import drop_unchecked
from wsod.values import ImageRecord

ImageMatches = Mapping[str, ImageRecord]  # the model's own record of each image, by its id in another run


class ModelOutputs:
    """What the model in `directory`, a run directory or RUN/history/N, detected in its run's images."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    @cached_property
    def thresholds(self) -> dict[str, float]:
        """The minimum score of each of the model's classes."""
        return get_class_thresholds(read_model_description(self.directory / "model"))

    @cached_property
    def matcher(self) -> ImageMatcher:
        """The images of the model's run."""
        return ImageMatcher(read_image_records(self.directory))

    def has_detections(self, split: str) -> bool:
        """Return whether the detections of `split` are stored. An interrupted run's archive has none."""
        return (self.directory / IMAGES_FILE).exists() and self._get_table_path(split).exists()

    def match_images(self, images: Iterable[ImageRecord]) -> dict[str, ImageRecord]:
        """Find by content those `images` for which the model has stored detections, whatever their name."""
        stored_splits = set(filter(self.has_detections, ("train", "test", "untagged")))
        matches = {}
        for image in images:
            query = Annotation(image.image_id, ImageContent.from_record(image), (), MODEL_SOURCE, 0)
            match = self.matcher.match(query)
            if match and match.split in stored_splits:
                matches[image.image_id] = match
        return matches

    def read_trained_ids(self) -> set[str]:
        """Return the model's own ids of the images whose box annotations it was trained on."""
        path = self.directory / "given_boxes.parquet"
        return set(pd.read_parquet(path)["image_id"]) if path.exists() else set()

    def bootstrap(
        self,
        images: ImageMatches,
        ground_truth: GroundTruth,
        ap_form: str,
        classes: Collection[str] | None = None,
    ) -> Bootstrap:
        """Score the model.

        Args:
            images: The images to score, from `match_images`.
            ground_truth: Their boxes.
            ap_form: "11-point" or "area".
            classes: The classes to score, or None for all.
        """
        detections = drop_unchecked(self._read_detections(images), ground_truth.unchecked)
        truth = ground_truth.truth
        if classes is not None:
            detections = detections[detections["label"].isin(classes)]
            truth = truth[truth["label"].isin(classes)]
        return bootstrap_boxes(detections, truth, list(images), self.thresholds, ap_form)

    def _get_table_path(self, split: str) -> Path:
        return self.directory / ("detections" if split == "test" else "candidates") / BOX_TABLE_FILE

    def _read_detections(self, images: ImageMatches) -> pd.DataFrame:
        own_ids = [image.image_id for image in images.values()]
        paths = sorted({self._get_table_path(image.split) for image in images.values()})
        tables = [pd.read_parquet(path, filters=[("image_id", "in", own_ids)]) for path in paths]
        new_ids = pd.DataFrame({"image_id": own_ids, "new_id": list(images)})
        detections = pd.concat(tables).merge(new_ids)
        return detections.assign(image_id=detections["new_id"])[DETECTIONS_SCHEMA.names]
