"""Precomputed proposals, read from files."""

from __future__ import annotations

from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import Field

from wsod.config.settings import Count
from wsod.errors import WsodError
from wsod.stages.base import Proposer
from wsod.stages.inputs import ImageInputs
from wsod.values import Boxes

if TYPE_CHECKING:
    from wsod.data.annotations.predictions.proposal_files import ProposalFiles


class Imported(Proposer):
    """Precomputed proposals, read from files. A model that depends on them cannot predict on new images."""

    path_settings = ("files",)
    by_image_id = True

    files: Annotated[tuple[Path, ...], Field(min_length=1)]
    """Parquet, `.mat` or `.pkl` files, or directories of them, with proposals for every image."""
    count: Count = 10_000
    """The maximum number of proposals per image."""

    def source_files(self, name: str) -> dict[Path, str]:
        from wsod.data.files import find_files

        files = [file for path in self.files for file in (find_files(path) if path.is_dir() else [path])]
        return dict.fromkeys(files, "local file")

    def compute(self, image: ImageInputs) -> Boxes:
        from wsod.data.annotations.predictions.matching import MAX_NORMALIZED_COORDINATE

        image_id = image.picture.image_id
        if image_id is None:
            raise WsodError("this model was trained on imported proposals, and has none for new images.")
        boxes = _open_proposal_files(self.files).get_proposals(image_id)[: self.count]
        # Rescoring and objectness weighting multiply by the scores, so none may be negative.
        scores = boxes.scores - boxes.scores.min(initial=0)
        limits = np.array(image.picture.size * 2, np.float32)
        is_normalized = boxes.xyxy.max(initial=0) <= MAX_NORMALIZED_COORDINATE
        return Boxes((boxes.xyxy * (limits if is_normalized else 1)).clip(0, limits), scores)


@cache
def _open_proposal_files(files: tuple[Path, ...]) -> ProposalFiles:
    from wsod.data.annotations.predictions.proposal_files import ProposalFiles

    return ProposalFiles(files)
