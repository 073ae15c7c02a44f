"""Prompt a segmenter in rounds until it finds no further object, so that crowded images get more prompts.

Shapes: N masks of S × S pixels.
"""

from typing import NamedTuple

import cv2
import numpy as np

from wsod.data.images.decoding import LazyImage
from wsod.stages.localization.instances import Instances
from wsod.stages.proposals.segmenter.masks import score_masks
from wsod.stages.proposals.segmenter.model import PromptableSegmenter
from wsod.stages.proposals.segmenter.prompts import sample_points
from wsod.values import Boxes

MIN_OBJECT_SCORE = 0.6
MIN_OBJECT_DENSITY = 0.5  # the mean of the class map under a mask
MAX_COVERED_FRACTION = 0.3  # of a new object's mask


class PromptedMasks(NamedTuple):
    masks: np.ndarray  # (N, S, S) bool
    boxes: np.ndarray  # (N, 4) xyxy in the image's pixels
    scores: np.ndarray  # (N,) predicted IoU × stability
    is_from_point: np.ndarray  # (N,) bool, and false for the mask of a box prompt


def segment_in_rounds(
    settings: Instances,
    segmenter: PromptableSegmenter,
    image: LazyImage,
    prompts: Boxes,
    class_map: np.ndarray,
) -> tuple[PromptedMasks, np.ndarray]:
    """Segment `image` with `segmenter`.

    Args:
        settings: Gives the numbers of prompts and rounds.
        segmenter: The segmenter.
        image: The image.
        prompts: The regions in which objects are expected, in descending order of score.
        class_map: (H, W) values in [0, 1] that span the image, and are high on the tagged classes.

    Returns:
        The masks of all rounds, and the (B, 4) boxes of `prompts` that were used.
    """
    embedding = segmenter.embed_image(image)
    points = sample_points(prompts, image.size, settings.max_rounds * settings.point_count, class_map)
    rounds = []
    objects: list[np.ndarray] = []
    for index, round_points in enumerate(np.split(points, settings.max_rounds)):
        round_boxes = prompts.xyxy[index * settings.box_count :][: settings.box_count]
        logits, predicted_ious = segmenter.decode_masks(embedding, round_points, round_boxes)
        masks, boxes, scores = score_masks(logits, predicted_ious, image.size)
        mask_indices = np.arange(len(masks)).reshape(len(round_points) + len(round_boxes), -1)
        is_from_point = np.isin(mask_indices.ravel(), mask_indices[: len(round_points)])
        rounds.append(PromptedMasks(masks, boxes, scores, is_from_point))

        best_indices = mask_indices[:, 0] + scores[mask_indices].argmax(axis=1)
        confident_masks = masks[best_indices[scores[best_indices] > MIN_OBJECT_SCORE]]
        new_objects = find_new_objects(confident_masks, objects, class_map)
        objects += new_objects
        if index and not new_objects:
            break
    all_masks = PromptedMasks(*map(np.concatenate, zip(*rounds, strict=True)))
    return all_masks, prompts.xyxy[: len(rounds) * settings.box_count]


def find_new_objects(masks: np.ndarray, objects: list[np.ndarray], class_map: np.ndarray) -> list[np.ndarray]:
    """Return those of the (N, S, S) `masks` that lie on `class_map`, and outside the masks in `objects`."""
    densities = cv2.resize(class_map, masks.shape[1:])
    is_covered = np.any(objects, axis=0) | np.zeros(masks.shape[1:], bool)
    return [
        mask
        for mask in masks
        if densities[mask].mean() > MIN_OBJECT_DENSITY and is_covered[mask].mean() < MAX_COVERED_FRACTION
    ]
