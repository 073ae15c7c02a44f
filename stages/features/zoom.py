"""Higher-resolution features, for datasets with small objects."""

from collections.abc import Iterable, Sequence

from wsod.stages.features.features import Features
from wsod.stages.inputs import ImageInputs
from wsod.stages.localization.survey_result import SurveyResult
from wsod.values import FeatureMap


class Zoom(Features):
    """Features that are computed only if the survey selects `zooms`. Otherwise each image has no views."""

    needs = {"backbone": "backbone", "survey": "survey"}
    condition_input = "survey"

    def is_enabled(self, image: ImageInputs) -> bool:
        return image.model("survey", SurveyResult).zooms

    def compute(self, image: ImageInputs) -> Sequence[FeatureMap]:
        return super().compute(image) if self.is_enabled(image) else []

    def compute_batch(self, images: Sequence[ImageInputs]) -> Iterable[Sequence[FeatureMap]]:
        return super().compute_batch(images) if self.is_enabled(images[0]) else [[]] * len(images)
