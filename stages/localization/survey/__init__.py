"""The survey: select the seed method and the feature resolution from a sample of images, without boxes.

statistics.py and clutter.py measure the salient foreground and the attention peaks. selection.py compares
those statistics with the thresholds below.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import Field

from wsod.artifacts.directories import METADATA_FILE, read_json
from wsod.config.settings import Count, NonNegative, UnitInterval
from wsod.runtime.devices import Device
from wsod.stages.base import Node, TrainedNode
from wsod.stages.localization.discovery import Discovery, PositiveFloat
from wsod.stages.localization.survey_result import SurveyResult

if TYPE_CHECKING:
    from wsod.artifacts.checkpoints import Checkpoint
    from wsod.stages.training_set import TrainingSet

DISCRIMINANT_SETTINGS = {"channels", "shrinkage", "rounds"}


class Survey(TrainedNode[SurveyResult]):
    """Selects the seed method, and whether to use higher-resolution features, without boxes."""

    output_type = "survey"
    needs = {"features": "features"}
    uses_gpu = False

    cue: Literal["auto", "peaks", "subject", "tags"] = "auto"
    """The seed method: attention peaks, salient foreground (`subject`) or class activation maps (`tags`)."""
    zooms: bool | None = None
    """Whether `zoom` nodes compute their features. If null, they do for the seed method `peaks`."""
    scene_leak: UnitInterval = 0.19
    """Images have no single foreground if at least this fraction of its patch affinity goes outside it."""
    clutter: UnitInterval = 0.07
    """The foreground is cluttered if at least this fraction is in components dissimilar to its class."""
    halo: NonNegative = 2
    """Peaks are object parts if the ratio of surrounding to distant attention is at least this."""
    contrast: UnitInterval = 0.24
    """Peaks are not objects if their cosine distance to the surrounding patches is below this."""
    kinship: UnitInterval = 0.65
    """Classes are similar if the mean cosine similarity of their centered mean features is at least this."""
    mixing: NonNegative = 1.1
    """Images are multi-class scenes if the mean number of tags per image is at least this."""
    crowding: NonNegative = 2.5
    """From this many tags per image, a foreground with small peaks is only the surface under the objects."""
    small_side: NonNegative = 5
    """The maximum side of a small peak, in patches."""
    least_side: Count = 336
    """Images are not zoomed if their median long side is below this, in pixels."""
    most_cells: Count = 44
    """Images are not zoomed if the feature map's long side already has this many patches."""
    max_images: Annotated[int, Field(ge=20)] = 120
    """The maximum number of images to measure."""
    channels: Count | None = None
    """Principal components of its discriminant. If null, those of the `discovery` node that reads it."""
    shrinkage: PositiveFloat | None = None
    """The shrinkage of its discriminant. If null, that of the `discovery` node."""
    rounds: Count | None = None
    """Fitting rounds of its discriminant for `peaks`. If null, those of the `discovery` node."""

    def inherit_settings(self, consumers: Sequence[Node]) -> Self:
        """Copy non-default discriminant settings from the first `discovery` node in `consumers`."""
        discovery = next((node for node in consumers if isinstance(node, Discovery)), None)
        if discovery is None:
            return self
        inherited = discovery.model_dump(include=DISCRIMINANT_SETTINGS, exclude_defaults=True)
        return self.model_copy(update=inherited | self._get_overrides())

    def get_discovery_settings(self) -> Discovery:
        """Return the settings with which the survey fits its discriminants."""
        return Discovery(kind="discovery").model_copy(update=self._get_overrides())

    def _get_overrides(self) -> dict[str, object]:
        return self.model_dump(include=DISCRIMINANT_SETTINGS, exclude_none=True)

    def fit(self, data: TrainingSet) -> Checkpoint:
        from wsod.stages.localization.survey.selection import run_survey

        return run_survey(self, data)

    def load(self, directory: Path, device: Device) -> SurveyResult:
        metadata = read_json(directory / METADATA_FILE)
        return SurveyResult(metadata["cue"], metadata["zooms"])
