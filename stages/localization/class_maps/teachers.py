"""The models whose masks supervise a round of class-map training, behind one interface.

Shapes: H × W patches with C channels, T tagged classes of an image.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import cv2
import numpy as np
from torch import Tensor

from wsod.data.images.decoding import LazyImage
from wsod.stages.localization.class_maps import ClassMaps
from wsod.stages.localization.class_maps.model import ObjectPatchClassifier, PatchClassifier
from wsod.stages.localization.discovery.model import SeedModel
from wsod.stages.localization.masks import compute_patch_coverage, upsample_masks
from wsod.values import FeatureMap

HARD_NEGATIVE_MARGIN = -1  # a background patch is a hard negative above this class margin


class Teacher(ABC):
    """Labels the patches of tagged images for a student classifier."""

    model: PatchClassifier | SeedModel

    def predict_masks(self, image: LazyImage, view: FeatureMap, class_ids: np.ndarray) -> np.ndarray:
        """Return (H, W, T) masks in [0, 1] of `class_ids` in `view`, aligned with the edges of `image`."""
        masks = self.model.predict_masks(view, class_ids)
        if not len(class_ids):
            return masks
        pixel_masks = upsample_masks(image, masks)
        return np.dstack([compute_patch_coverage(pixel_mask, masks.shape) for pixel_mask in pixel_masks])

    def get_foreground_threshold(self, settings: ClassMaps) -> float:
        """Return the mask value in `settings` above which a patch is foreground."""
        return settings.foreground

    @abstractmethod
    def select_features(self, view: FeatureMap) -> np.ndarray:
        """Return the (H, W, C) channels of `view` on which the student trains."""

    @abstractmethod
    def find_hard_negatives(self, features: np.ndarray, foreground: np.ndarray) -> np.ndarray:
        """Return the (H, W) mask of patches to oversample if they are background.

        Args:
            features: The output of `select_features`.
            foreground: (H, W) booleans.
        """

    @abstractmethod
    def create_student(self, patches: Tensor, class_count: int, width: int) -> PatchClassifier:
        """Create an untrained classifier for (N, C) `patches`, with `class_count` and hidden `width`."""


@dataclass
class DiscoveryTeacher(Teacher):
    """The seed model of an attention-based method. Its hard negatives are adjacent to the foreground."""

    model: SeedModel

    def select_features(self, view: FeatureMap) -> np.ndarray:
        return view.stacked()

    def find_hard_negatives(self, features: np.ndarray, foreground: np.ndarray) -> np.ndarray:
        return cv2.dilate(foreground.view(np.uint8), None) > 0

    def create_student(self, patches: Tensor, class_count: int, width: int) -> PatchClassifier:
        return ObjectPatchClassifier.from_patches(patches, class_count, width, self.model.pooling_sigma)


@dataclass
class ClassifierTeacher(Teacher):
    """The previous round's classifier. Its hard negatives are its own false positives, and near misses."""

    model: PatchClassifier

    def select_features(self, view: FeatureMap) -> np.ndarray:
        return self.model.select_features(view)

    def find_hard_negatives(self, features: np.ndarray, foreground: np.ndarray) -> np.ndarray:
        margins = self.model.compute_margins(self.model.normalize_features(features))
        return margins.amax(dim=2).cpu().numpy() > HARD_NEGATIVE_MARGIN

    def create_student(self, patches: Tensor, class_count: int, width: int) -> PatchClassifier:
        return self.model.create_student(patches, class_count, width)


class ProbeTeacher(ClassifierTeacher):
    """The linear probe. Its masks cover only discriminative parts, so they are used unrefined."""

    def predict_masks(self, image: LazyImage, view: FeatureMap, class_ids: np.ndarray) -> np.ndarray:
        return self.model.predict_masks(view, class_ids)

    def get_foreground_threshold(self, settings: ClassMaps) -> float:
        return settings.probe_foreground

    def find_hard_negatives(self, features: np.ndarray, foreground: np.ndarray) -> np.ndarray:
        return np.zeros_like(foreground)
