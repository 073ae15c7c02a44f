"""Sample a view and proposals of one training image, and compute a region head's losses on them."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from wsod.geometry import Size, iou, mirror
from wsod.nn.pooling import normalize_view_boxes
from wsod.stages.heads.region.model import RegionClassifier
from wsod.stages.heads.region.seeds import Seeds
from wsod.stages.heads.region.streams import ImageTargets
from wsod.stages.localization.class_maps.model import PatchClassifier
from wsod.stages.localization.masks import PackedMask, upsample_masks
from wsod.stages.proposals.counter.model import LstmCounter, compute_count_loss
from wsod.stages.proposals.point_boxes import PointBoxes
from wsod.stages.pseudo_labels import select_top_box_per_class
from wsod.stages.training_set import TrainingSet, memoize
from wsod.values import Boxes

FOREGROUND_FRACTION = 0.25  # of Fast R-CNN's RoI minibatch


class RegionSampler:
    """Builds the training samples of `head` from the images of `data`."""

    def __init__(self, head: RegionClassifier, data: TrainingSet) -> None:
        self._head = head
        self._data = data
        self._settings = head.settings
        self._get_packed_masks = memoize(self._compute_packed_masks)

    def compute_losses(self, image_index: int, rng: np.random.Generator) -> dict[str, Tensor]:
        """Compute the scalar losses, by name, on a view and proposals of `image_index` drawn with `rng`."""
        image = self._data.image(image_index)
        size = image.picture.size
        views = image.features()
        features, flipped = self._head.extract_features(views, int(rng.integers(len(views))))
        losses: dict[str, Tensor] = {}
        if self._head.counter:
            proposals, losses = self._run_counter(self._head.counter, features, image_index, size)
            if flipped:  # the counter's points are in the flipped view
                proposals = replace(proposals, xyxy=mirror(proposals.xyxy, size[0]))
        else:
            proposals = image.boxes("proposals")
        seeds = self._get_teacher_seeds(image_index) if "pseudo_labels" in image else None
        if seeds is not None and len(seeds.boxes):
            proposals = self._sample_balanced(proposals, seeds, rng)
        else:
            proposals = self._sample_by_rank(proposals, rng)
        if not len(proposals):
            return losses
        if seeds is not None:
            seeds = seeds._replace(boxes=normalize_view_boxes(seeds.boxes, size, flipped))
        targets = ImageTargets(
            boxes=normalize_view_boxes(proposals.xyxy, size, flipped),
            objectness=self._normalize_objectness(proposals.scores),
            tags=self._data.tags[image_index],
            masks=self._get_view_masks(image_index, flipped) if "class_maps" in image else None,
            seeds=seeds,
            unchecked=self._data.unchecked[image_index],
        )
        return losses | self._head.compute_losses(features, targets)

    def _run_counter(
        self, counter: LstmCounter, features: Tensor, image_index: int, size: Size
    ) -> tuple[Boxes, dict[str, Tensor]]:
        log_probabilities = counter(counter.pool_features(features)[None])
        losses = {}
        total_count = self._data.totals[image_index]
        if total_count >= 0:
            losses["count"] = compute_count_loss(log_probabilities, torch.tensor([total_count]))
        points = counter.locate_points(features, log_probabilities[0], size)
        return self._data.settings("proposals", PointBoxes).generate_boxes(points, size), losses

    def _normalize_objectness(self, scores: np.ndarray) -> np.ndarray:
        """Scale `scores` to a maximum of 1. With raw objectness, no image score could approach 1."""
        max_score = scores.max()
        if self._settings.objectness and max_score > 0:
            return scores / max_score
        return np.ones_like(scores)

    def _sample_by_rank(self, proposals: Boxes, rng: np.random.Generator) -> Boxes:
        """Sample `proposals` with `rng`, with a probability that decreases with rank. Order is preserved."""
        sample_size = self._settings.sample
        if not sample_size or len(proposals) <= sample_size:
            return proposals
        weights = 1 / (sample_size / 4 + np.arange(len(proposals)))
        indices = rng.choice(len(proposals), sample_size, replace=False, p=weights / weights.sum())
        return proposals[np.sort(indices)]

    def _sample_balanced(self, proposals: Boxes, seeds: Seeds, rng: np.random.Generator) -> Boxes:
        """Draw Fast R-CNN's foreground and background RoIs from `proposals` and `seeds`, with `rng`."""
        boxes = rng.permutation(np.vstack([seeds.boxes, proposals.xyxy]))
        max_ious = iou(boxes, seeds.boxes).max(axis=1)
        sample_size = self._settings.sample or len(boxes)
        is_foreground = max_ious >= self._settings.foreground_iou
        foreground = boxes[is_foreground][: max(1, int(FOREGROUND_FRACTION * sample_size))]
        background = boxes[~is_foreground & (max_ious >= self._settings.ignore_iou)]
        return Boxes.unscored(np.vstack([foreground, background])[:sample_size])

    def _get_teacher_seeds(self, image_index: int) -> Seeds:
        """Return the teacher's top-scoring box for each tag of image `image_index`, in image pixels."""
        top_boxes = select_top_box_per_class(self._data.image(image_index).boxes("pseudo_labels"))
        class_ids = top_boxes.get_class_ids(self._data.classes)
        is_tagged = self._data.tags[image_index, class_ids]
        return Seeds(top_boxes.xyxy[is_tagged], class_ids[is_tagged], np.ones(is_tagged.sum(), np.float32))

    def _get_view_masks(self, image_index: int, flipped: bool) -> dict[int, np.ndarray]:
        column_step = -1 if flipped else 1
        packed_masks = self._get_packed_masks(image_index)
        return {class_id: mask.to_mask()[:, ::column_step] for class_id, mask in packed_masks.items()}

    def _compute_packed_masks(self, image_index: int) -> dict[int, PackedMask]:
        image = self._data.image(image_index)
        classifier = self._data.model("class_maps", PatchClassifier)
        class_ids = np.flatnonzero(self._data.tags[image_index])
        masks = upsample_masks(image.picture, classifier.predict_masks(image.features()[0], class_ids))
        return dict(zip(class_ids.tolist(), map(PackedMask.from_mask, masks), strict=True))
