"""Train an `iou_head` on the pseudo ground truth that a teacher's detections and the tags give.

Shapes: R boxes, K classes, C channels, and G × G bins.
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from wsod.artifacts.checkpoints import Checkpoint
from wsod.geometry import iou
from wsod.nn.partial_labels import compute_partial_label_losses
from wsod.nn.trainer import train_model
from wsod.stages.heads.labels import Labels, convert_to_pseudo_labels
from wsod.stages.heads.region.iou import IouHead
from wsod.stages.heads.region.iou.model import IouScorer
from wsod.stages.heads.region.seeds import encode_box_deltas
from wsod.stages.training_set import TrainingSet, memoize

FOREGROUND_IOU = 0.5
FOREGROUND_SAMPLE_COUNT = 16
BACKGROUND_SAMPLE_COUNT = 48
# A box far from every pseudo-label may be an object that the teacher missed, so its IoU is not learnt.
MIN_SUPERVISED_IOU = 0.1
MIN_REGRESSED_IOU = 0.4
IOU_SCORE_RANGE = (0.3, 0.8)  # the IoUs whose targets are 0 and 1
BOX_LOSS_WEIGHT = 0.1
CLASSIFIER_RATE_MULTIPLIER = 7

Samples = dict[str, Tensor]


def train_iou_head(settings: IouHead, data: TrainingSet) -> Checkpoint:
    """Train the head that `settings` describes on `data`, and return its checkpoint."""
    detections = [data.image(index).boxes("pseudo_labels") for index in range(len(data))]
    thresholds = (settings.object_threshold, settings.ignore_threshold)
    labels = convert_to_pseudo_labels(detections, data.tags, data.unchecked, data.classes, *thresholds)
    channels = data.image(0).features()[0].values.shape[2]
    torch.manual_seed(data.seed)
    head = IouScorer(settings, channels, data.classes).to(data.device)
    head.centering.fit_mean(data)

    @memoize
    def load_samples(image_index: int) -> Samples:
        image = data.image(image_index)
        boxes = np.vstack([labels[image_index].object_boxes, image.boxes("proposals").xyxy[: settings.count]])
        boxes, targets = assign_targets(boxes, labels[image_index])
        embeddings, grids = head.describe_view(image.features()[0], boxes, image.picture.size)
        return {"embeddings": embeddings.half().cpu(), "grids": grids.half().cpu(), **targets}

    def compute_batch_losses(batch: np.ndarray, rng: np.random.Generator) -> Iterator[dict[str, Tensor]]:
        images = [_draw_samples(load_samples(index), rng) for index in batch]
        samples = {name: torch.cat([image[name] for image in images]).to(data.device) for name in images[0]}
        yield _compute_losses(head, samples)

    rate_multipliers = {"classifier": CLASSIFIER_RATE_MULTIPLIER}
    loss_history = train_model(
        head, compute_batch_losses, len(data), settings.train, data.seed, data.resume, rate_multipliers
    )
    return Checkpoint(
        head.state_dict(), {"classes": data.classes, "channels": channels, "losses": loss_history}
    )


def assign_targets(boxes: np.ndarray, labels: Labels) -> tuple[np.ndarray, Samples]:
    """Match (N, 4) `boxes` to the objects in one image's `labels`.

    Returns:
        The (R, 4) boxes that match no ignored label, and their targets: "ious" (R,), "deltas" (R, 4), and
        "is_possible" (R, K + 1), the classes of which a box may be. Those of an unmatched box are the tags.
    """
    is_object = labels.weights > 0
    label_ious = iou(boxes, labels.xyxy)
    ious = (label_ious * is_object).max(axis=1, initial=0)
    keep_mask = label_ious.max(axis=1, initial=0) <= np.maximum(ious, FOREGROUND_IOU)
    is_possible = np.tile(np.append(labels.is_class_incomplete, True), (len(boxes), 1))
    deltas = np.zeros_like(boxes)
    if is_object.any():
        matched_indices = (label_ious * is_object).argmax(axis=1)
        is_foreground = ious >= FOREGROUND_IOU
        is_matched_class = labels.class_ids[matched_indices, None] == np.arange(is_possible.shape[1])
        is_possible[is_foreground] = is_matched_class[is_foreground]
        deltas = encode_box_deltas(labels.xyxy[matched_indices], boxes)
    targets = {"ious": ious, "deltas": deltas, "is_possible": is_possible}
    return boxes[keep_mask], {name: torch.from_numpy(values[keep_mask]) for name, values in targets.items()}


def _draw_samples(samples: Samples, rng: np.random.Generator) -> Samples:
    """Draw foreground and background boxes from one image's `samples`, and flip them at random, by `rng`."""
    is_foreground = samples["ious"].numpy() >= FOREGROUND_IOU
    foreground_indices = rng.permutation(np.flatnonzero(is_foreground))[:FOREGROUND_SAMPLE_COUNT]
    background_indices = rng.permutation(np.flatnonzero(~is_foreground))[:BACKGROUND_SAMPLE_COUNT]
    indices = torch.from_numpy(np.concatenate([foreground_indices, background_indices]))
    drawn = {name: values.index_select(0, indices) for name, values in samples.items()}
    if rng.random() < 0.5:
        drawn["grids"] = drawn["grids"].flip(3)
        drawn["deltas"][:, 0] *= -1
    return drawn


def _compute_losses(head: IouScorer, samples: Samples) -> dict[str, Tensor]:
    class_logits, iou_logits, deltas = head(samples["embeddings"].float(), samples["grids"].float())
    ious = samples["ious"].float()
    class_losses = compute_partial_label_losses(class_logits, samples["is_possible"])
    min_iou, max_iou = IOU_SCORE_RANGE
    iou_scores = ((ious - min_iou) / (max_iou - min_iou)).clamp(0, 1)
    iou_losses = F.binary_cross_entropy_with_logits(iou_logits, iou_scores, reduction="none")
    losses = {"classes": _average(class_losses), "iou": _average(iou_losses[ious >= MIN_SUPERVISED_IOU])}
    if head.settings.regress:
        errors = (deltas - samples["deltas"].float())[ious >= MIN_REGRESSED_IOU].abs()
        losses["boxes"] = BOX_LOSS_WEIGHT * _average(errors)
    return losses


def _average(losses: Tensor) -> Tensor:
    """Return the mean of `losses`, or 0 if there are none."""
    return losses.sum() / max(losses.numel(), 1)
