"""From a segmenter's mask logits to scored binary masks and their boxes."""

import json

import cv2
import numpy as np
from faster_coco_eval.core import mask as coco_mask

from wsod.geometry import Size, rescale
from wsod.kernels.suppression import nms
from wsod.values import Boxes

STABILITY_LOGIT_OFFSET = 1.0
MIN_COMPONENT_FRACTION = 0.1


def convert_masks_to_proposals(
    mask_logits: np.ndarray, predicted_ious: np.ndarray, image_size: Size, iou_threshold: float
) -> Boxes:
    """Score the masks by predicted IoU × stability, and suppress duplicates.

    Args:
        mask_logits: (N, H, W) logits, each spanning the image.
        predicted_ious: The segmenter's (N,) estimates of the masks' IoU with their objects.
        image_size: The image's (width, height) in pixels.
        iou_threshold: The box IoU for NMS.

    Returns:
        Proposals in the image's pixels, with their encoded masks. An empty mask scores 0.
    """
    masks, boxes, scores = score_masks(mask_logits, predicted_ious, image_size)
    keep_indices = nms(boxes, scores, iou_threshold)
    encoded_masks = np.array([encode_mask(mask) for mask in masks[keep_indices]], object)
    return Boxes(boxes[keep_indices], scores[keep_indices], masks=encoded_masks)


def score_masks(
    mask_logits: np.ndarray, predicted_ious: np.ndarray, image_size: Size
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Threshold `mask_logits`. See `convert_masks_to_proposals` for `predicted_ious` and `image_size`.

    Returns:
        (N, H, W) boolean masks, their (N, 4) boxes in the image's pixels, and (N,) predicted IoU × stability.
    """
    masks = np.stack([remove_small_components(mask) for mask in mask_logits > 0])
    boxes = rescale(compute_mask_boxes(masks), (masks.shape[2], masks.shape[1]), image_size)
    return masks, boxes, (predicted_ious * compute_stability_scores(mask_logits)).astype(np.float32)


def decode_mask(encoded_mask: str) -> np.ndarray:
    """Return the (H, W) boolean mask of which `encode_mask` made `encoded_mask`."""
    return coco_mask.decode(json.loads(encoded_mask)).astype(bool)


def encode_mask(mask: np.ndarray) -> str:
    """Return the JSON of the COCO run-length encoding of the (H, W) boolean `mask`."""
    encoding = coco_mask.encode(np.asfortranarray(mask, np.uint8))
    return json.dumps({"size": mask.shape, "counts": encoding["counts"].decode()})


def compute_stability_scores(mask_logits: np.ndarray) -> np.ndarray:
    """Return the (N,) IoU between the (N, H, W) `mask_logits` thresholded above and below zero."""
    inner_areas = (mask_logits > STABILITY_LOGIT_OFFSET).sum(axis=(1, 2))
    outer_areas = (mask_logits > -STABILITY_LOGIT_OFFSET).sum(axis=(1, 2))
    return inner_areas / np.maximum(outer_areas, 1)


def remove_small_components(mask: np.ndarray) -> np.ndarray:
    """Return the (H, W) boolean `mask` without the small components that would inflate its box."""
    _, component_ids, statistics, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8))
    areas = statistics[1:, cv2.CC_STAT_AREA]
    is_large = areas >= MIN_COMPONENT_FRACTION * areas.max(initial=0)
    return np.append(False, is_large)[component_ids]


def compute_mask_boxes(masks: np.ndarray) -> np.ndarray:
    """Return the (N, 4) xyxy boxes of (N, H, W) boolean `masks`, in mask pixels; zeros for an empty mask."""
    boxes = np.array([cv2.boundingRect(mask.astype(np.uint8)) for mask in masks], np.float32).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    return boxes
