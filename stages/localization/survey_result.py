"""The survey's output, which later nodes read without depending on how it was selected."""

from typing import Literal, NamedTuple

Cue = Literal["peaks", "subject", "tags"]


class SurveyResult(NamedTuple):
    """The choices of a `survey` node.

    Attributes:
        cue: Name of the seed method, a key of `SEED_METHODS` in discovery/seed_methods.py.
        zooms: Whether `zoom` nodes compute their higher-resolution features.
    """

    cue: Cue
    zooms: bool
