"""Default-resolution features, which are skipped when a `zoom` node replaces them."""

from wsod.stages.features.zoom import Zoom
from wsod.stages.inputs import ImageInputs


class Unzoomed(Zoom):
    """Features that are computed only if the survey does not zoom. Otherwise each image has no views."""

    def is_enabled(self, image: ImageInputs) -> bool:
        return not super().is_enabled(image)
