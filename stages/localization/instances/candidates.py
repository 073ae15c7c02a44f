"""The candidate objects of one image: a segmenter's masks, and the teacher's own boxes.

Shapes: N candidates, T tagged classes, C feature channels.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional as F

from wsod.geometry import Size, iou, rescale
from wsod.kernels.suppression import nms
from wsod.stages.inputs import ImageInputs
from wsod.stages.localization.class_maps.model import PatchClassifier
from wsod.stages.localization.instances import Instances
from wsod.stages.localization.instances.prompting import segment_in_rounds
from wsod.stages.proposals.segmenter.masks import encode_mask
from wsod.stages.proposals.segmenter.model import PromptableSegmenter
from wsod.stages.proposals.segmenter.prompts import select_prompt_boxes
from wsod.values import Boxes

MAX_SEGMENTS = 96
MIN_SEGMENT_SCORE = 0.1
DUPLICATE_IOU = 0.8
AGREEMENT_IOU = 0.7
# People draw boxes with a margin, and a coarse mask omits thin parts. Small objects' IoU depends on both.
BOX_MARGIN = 0.005  # of the image's side
EPSILON = 1e-6


class Candidates(NamedTuple):
    """The segments come first, and the teacher's boxes follow with rectangular masks."""

    xyxy: np.ndarray  # (N, 4) in the image's pixels
    masks: list[str | None]  # the encoded mask of each segment, and None for a teacher's box
    qualities: np.ndarray  # (N,) predicted IoU × stability, and 0 for a teacher's box
    point_qualities: np.ndarray  # (N,) the best quality of a point prompt's mask with a similar box
    box_qualities: np.ndarray  # (N,) likewise, of a box prompt's mask
    intersections: np.ndarray  # (N, N) areas shared by two masks, in mask pixels
    embeddings: np.ndarray  # (N, C) mean features under the mask
    class_densities: np.ndarray  # (N, T) mean class probability under the mask
    class_fractions: np.ndarray  # (N, T) the fraction of the image's class probability under the mask


def find_candidates(
    settings: Instances, image: ImageInputs, detections: Boxes, class_ids: np.ndarray
) -> Candidates:
    """Segment an image inside the teacher's boxes, and measure each distinct mask.

    Args:
        settings: Gives the numbers of prompts.
        image: The inputs of the node for the image.
        detections: The teacher's detections of the tagged classes.
        class_ids: The (T,) tagged classes.
    """
    size = image.picture.size
    view = image.features()[0]
    probabilities = image.model("class_maps", PatchClassifier).predict_probabilities(view)[..., class_ids]
    class_map = (probabilities / (probabilities.max(axis=(0, 1)) + EPSILON)).max(axis=2)
    segmenter = image.model("segmenter", PromptableSegmenter)
    (masks, mask_boxes, scores, is_from_point), teacher_boxes = segment_in_rounds(
        settings, segmenter, image.picture, select_prompt_boxes(detections), class_map
    )
    indices = nms(mask_boxes, scores, DUPLICATE_IOU, limit=MAX_SEGMENTS)
    indices = indices[scores[indices] > MIN_SEGMENT_SCORE]

    boxes = np.concatenate([mask_boxes[indices], teacher_boxes])
    agreeing_scores = scores * (iou(boxes, mask_boxes) > AGREEMENT_IOU)
    side = masks.shape[-1]
    rectangles = _rasterize_boxes(rescale(teacher_boxes, size, (side, side)), side)
    candidate_masks = torch.from_numpy(np.concatenate([masks[indices], rectangles])).float()

    height, width, channels = view.values.shape
    coverage = F.adaptive_avg_pool2d(candidate_masks[:, None], (height, width)).flatten(1).numpy()
    patch_counts = coverage.sum(axis=1, keepdims=True) + EPSILON
    probabilities = probabilities.reshape(height * width, -1)
    class_masses = coverage @ probabilities
    return Candidates(
        xyxy=np.concatenate([pad_boxes(mask_boxes[indices], size), teacher_boxes]),
        masks=[*map(encode_mask, masks[indices]), *[None] * len(teacher_boxes)],
        qualities=np.pad(scores[indices], (0, len(teacher_boxes))),
        point_qualities=agreeing_scores[:, is_from_point].max(axis=1),
        box_qualities=agreeing_scores[:, ~is_from_point].max(axis=1, initial=0),
        intersections=(candidate_masks.flatten(1) @ candidate_masks.flatten(1).T).numpy(),
        embeddings=coverage @ view.values.reshape(-1, channels).astype(np.float32) / patch_counts,
        class_densities=class_masses / patch_counts,
        class_fractions=class_masses / (probabilities.sum(axis=0) + EPSILON),
    )


def pad_boxes(boxes: np.ndarray, image_size: Size) -> np.ndarray:
    """Return the (N, 4) xyxy `boxes` with `BOX_MARGIN` on each side, within an image of `image_size`."""
    limits = np.tile(image_size, 2).astype(np.float32)
    return (boxes + BOX_MARGIN * limits * np.array([-1, -1, 1, 1], np.float32)).clip(0, limits)


def _rasterize_boxes(boxes: np.ndarray, side: int) -> np.ndarray:
    """Return the (N, `side`, `side`) boolean masks of (N, 4) xyxy `boxes`, which are in mask pixels."""
    centers = np.arange(side) + 0.5
    is_inside = (centers > boxes[:, :2, None]) & (centers < boxes[:, 2:, None])
    return is_inside[:, 0, None, :] & is_inside[:, 1, :, None]
