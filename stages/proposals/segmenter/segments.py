"""Proposals from a promptable segmenter."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated

from pydantic import Field

from wsod.config.settings import Count, UnitInterval
from wsod.stages.base import Proposer
from wsod.stages.inputs import ImageInputs
from wsod.values import Boxes


class Segments(Proposer):
    """The boxes of a segmenter's masks, scored by predicted IoU × stability.

    The prompts lie inside the detections of the input `prompts`, or else cover the image. The column
    `mask` holds each mask as the JSON of a COCO run-length encoding, on a square grid that spans the image.
    """

    needs = {"segmenter": "segmenter", "prompts": "detections"}
    optional = ("prompts",)
    uses_gpu = True

    point_count: Count = 24
    """The number of point prompts."""
    box_count: Annotated[int, Field(ge=0)] = 4
    """The maximum number of detections that are box prompts."""
    nms: UnitInterval = 0.8
    """The box IoU above which the lower-scoring of two proposals is suppressed."""
    min_score: UnitInterval = 0.1
    """The score that a proposal must exceed."""
    count: Count = 48
    """The maximum number of proposals in an image."""

    def compute(self, image: ImageInputs) -> Boxes:
        from wsod.stages.proposals.segmenter.masks import convert_masks_to_proposals
        from wsod.stages.proposals.segmenter.model import PromptableSegmenter
        from wsod.stages.proposals.segmenter.prompts import sample_points, select_prompt_boxes

        prompt_boxes = select_prompt_boxes(image.boxes("prompts") if "prompts" in image else Boxes.none())
        points = sample_points(prompt_boxes, image.picture.size, self.point_count)
        mask_logits, predicted_ious = image.model("segmenter", PromptableSegmenter).predict_masks(
            image.picture, points, prompt_boxes.xyxy[: self.box_count]
        )
        proposals = convert_masks_to_proposals(mask_logits, predicted_ious, image.picture.size, self.nms)
        return proposals[proposals.scores > self.min_score][: self.count]

    def store(self, folder: Path, image_ids: Sequence[str], values: Iterable[Boxes]) -> None:
        from wsod.artifacts.box_tables import write_boxes
        from wsod.artifacts.tables import SEGMENTS_SCHEMA

        write_boxes(folder, image_ids, values, SEGMENTS_SCHEMA)
