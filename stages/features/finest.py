"""The features at the resolution that the survey selected."""

from collections.abc import Sequence

from wsod.stages.base import PerImageNode
from wsod.stages.inputs import ImageInputs
from wsod.values import FeatureMap


class Finest(PerImageNode[Sequence[FeatureMap]]):
    """The `zoomed` input's features if it is enabled, and otherwise those of the `features` input."""

    output_type = "features"
    needs = {"features": "features", "zoomed": "features"}

    cache: bool = False
    """Store the result. It would duplicate one of the inputs."""

    def compute(self, image: ImageInputs) -> Sequence[FeatureMap]:
        return image.features("zoomed") or image.features()
