"""The voter's regression targets, from the instances of training images and of copy-paste images.

Boxes are xyxy, in patches. Shapes: H × W patches with C channels, N sampled patches.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from wsod.artifacts.resume import PhaseState
from wsod.data.images.decoding import LazyImage
from wsod.errors import WsodError
from wsod.geometry import rescale, scale_to_long_side
from wsod.nn.backbones import Backbone
from wsod.runtime.parallel import thread_map
from wsod.stages.heads.voter import Voter
from wsod.stages.heads.voter.copy_paste import CopyPaste, SourceInstances
from wsod.stages.heads.voter.instances import ClassMask, Instance
from wsod.stages.heads.voter.model import BoxVoter, get_patch_centers
from wsod.stages.localization.class_maps.model import PatchClassifier
from wsod.stages.localization.masks import compute_patch_coverage, mask_to_box, upsample_masks
from wsod.stages.training_set import TrainingSet
from wsod.values import FeatureMap

MAX_PATCHES_PER_INSTANCE = 48
FULL_WEIGHT_PATCH_COUNT = 24  # an instance's total weight grows with its patch count only up to this
MIN_EDGE_DISTANCE = 0.05

MIN_SOURCE_PATCHES = 16  # smaller instances are pasted only if their class has no larger one
MIN_SOURCE_INSTANCES = 3  # per class
MIN_PASTED_COVERAGE = 0.3  # the fraction of a patch that a pasted object must cover to be its target
SOURCE_IMAGE_CACHE_SIZE = 300
SOURCE_SIZE_STEP = 4  # source image sides are multiples of this, in pixels


class PatchTargets(NamedTuple):
    """Sampled patches and their regression targets."""

    features: np.ndarray  # (N, C)
    distances: np.ndarray  # (N, 4) to the left, top, right and bottom edges of the target box
    weights: np.ndarray  # (N,) sampling weights

    @classmethod
    def from_instance(
        cls,
        features: np.ndarray,
        patch_indices: np.ndarray,
        box: np.ndarray,
        weight: float,
        rng: np.random.Generator,
    ) -> "PatchTargets":
        """Sample the patches of one instance.

        Args:
            features: (H, W, C) feature map of its image.
            patch_indices: Row-major indices of its patches.
            box: (4,) its box.
            weight: Its sample weight.
            rng: Draws at most `MAX_PATCHES_PER_INSTANCE` patches.
        """
        sampled_indices = rng.permutation(patch_indices)[:MAX_PATCHES_PER_INSTANCE]
        patch_count = len(sampled_indices)
        centers = get_patch_centers(features.shape, sampled_indices)
        patch_weight = weight * FULL_WEIGHT_PATCH_COUNT / max(patch_count, FULL_WEIGHT_PATCH_COUNT)
        return cls(
            features=features.reshape(-1, features.shape[2])[sampled_indices],
            distances=np.hstack([centers - box[:2], box[2:] - centers]).clip(MIN_EDGE_DISTANCE),
            weights=np.full(patch_count, patch_weight),
        )


class PseudoInstance(NamedTuple):
    """An instance in a training image, with its regression targets."""

    class_id: int
    image_index: int
    instance: Instance
    targets: PatchTargets


class TargetGenerator:
    """Generates each round's targets for `data` under `settings`, and caches what all rounds reuse."""

    def __init__(self, settings: Voter, data: TrainingSet) -> None:
        self._settings = settings
        self._data = data
        self._image_indices = [index for index in data.sample(settings.max_images) if data.tags[index].any()]
        self._class_masks: dict[int, list[ClassMask]] = {}
        self._copy_paste_targets: list[PatchTargets] | None = None

    def find_instances(self, voter: BoxVoter | None, round_number: int) -> list[PseudoInstance]:
        """Split the class masks of the sampled training images into instances.

        Args:
            voter: Its votes group the patches. If None, each connected component is an instance.
            round_number: Seeds the sampling of patches.

        Raises:
            WsodError: If no image has an instance.
        """

        def split_image(image_index: int) -> list[PseudoInstance]:
            rng = self._make_rng(round_number, image_index)
            return list(self._iter_image_instances(image_index, voter, rng))

        instances_per_image = thread_map(split_image, self._image_indices, "images split into instances")
        instances = list(chain.from_iterable(instances_per_image))
        if not instances:
            raise WsodError(
                f"the class maps have no foreground in any of the {len(self._image_indices)} tagged training "
                "images, so the voter has no training targets."
            )
        return instances

    def get_copy_paste_targets(self, instances: Sequence[PseudoInstance]) -> list[PatchTargets]:
        """Return the targets of the copy-paste images, which the first call generates from `instances`."""
        if self._copy_paste_targets is None:
            generate = partial(self._generate_copy_paste_targets, instances)
            state = self._data.resume.load_or_compute("copy-paste augmentation", generate)
            arrays = {name: tensor.numpy() for name, tensor in state.items()}
            self._copy_paste_targets = [PatchTargets(**arrays)] if arrays else []
        return self._copy_paste_targets

    def _make_rng(self, *keys: int) -> np.random.Generator:
        # A student must not repeat its teacher's random draws.
        has_teacher = "teacher" in self._settings.inputs
        return np.random.default_rng([self._data.seed, has_teacher, len(keys), *keys])

    def _iter_image_instances(
        self, image_index: int, voter: BoxVoter | None, rng: np.random.Generator
    ) -> Iterator[PseudoInstance]:
        image = self._data.image(image_index)
        view = image.features()[0]
        class_masks = self._get_class_masks(image_index, image.picture, view)
        features = view.stacked()
        foreground_indices = np.unique(np.concatenate([mask.patch_indices for mask in class_masks]))
        votes = voter.predict_votes(features, foreground_indices) if voter else None
        for mask in class_masks:
            if votes is None:
                instances = mask.split_by_connectivity()
            else:
                count = self._data.counts[image_index, mask.class_id]
                instances = mask.split_by_votes(votes, self._settings.instance_score, count)
            for instance in instances:
                targets = PatchTargets.from_instance(
                    features, instance.patch_indices, instance.box, instance.confidence, rng
                )
                yield PseudoInstance(mask.class_id, image_index, instance, targets)

    def _get_class_masks(self, image_index: int, image: LazyImage, view: FeatureMap) -> list[ClassMask]:
        if image_index not in self._class_masks:
            class_ids = np.flatnonzero(self._data.tags[image_index])
            soft_masks = self._data.model("class_maps", PatchClassifier).predict_masks(view, class_ids)
            pixel_masks = upsample_masks(image, soft_masks, self._settings.sharpen)
            self._class_masks[image_index] = [
                ClassMask.from_masks(class_id, soft_masks[..., column], pixel_masks[column])
                for column, class_id in enumerate(class_ids.tolist())
            ]
        return self._class_masks[image_index]

    def _generate_copy_paste_targets(self, instances: Sequence[PseudoInstance]) -> PhaseState:
        """Return the fields of one `PatchTargets` as tensors, for images composed from `instances`."""
        settings = self._settings
        data = self._data
        if not settings.scenes:
            return {}
        grid_long_side = max(data.image(0).features()[0].values.shape[:2])
        long_side = grid_long_side * data.model("backbone", Backbone).stride
        source_instances = _select_confident_instances(instances, settings.pasted_share)

        @lru_cache(maxsize=SOURCE_IMAGE_CACHE_SIZE)
        def load_image(image_index: int) -> np.ndarray:
            image = data.image(image_index).picture
            return image.resized(scale_to_long_side(image.size, long_side, SOURCE_SIZE_STEP))

        def generate_targets(seed: int) -> list[PatchTargets]:
            rng = self._make_rng(seed)
            pixels, masks = CopyPaste(source_instances, data.tags, load_image, rng).generate_image()
            assert data.inputs_of_new
            features = data.inputs_of_new(LazyImage(Image.fromarray(pixels))).features()[0].stacked()
            return [_sample_pasted_object(features, mask, settings.scene_weight, rng) for mask in masks]

        training_image_count = min(len(data), settings.max_images)
        image_count = max(round(settings.scenes * training_image_count), settings.min_scenes)
        targets = chain.from_iterable(thread_map(generate_targets, range(image_count), "copy-paste images"))
        columns = zip(*targets, strict=True)  # empty if there are no targets
        return {
            name: torch.from_numpy(np.concatenate(column))
            for name, column in zip(PatchTargets._fields, columns, strict=False)
        }


def _sample_pasted_object(
    features: np.ndarray, mask: np.ndarray, weight: float, rng: np.random.Generator
) -> PatchTargets:
    patch_indices = np.flatnonzero(compute_patch_coverage(mask, features.shape) > MIN_PASTED_COVERAGE)
    box = rescale(mask_to_box(mask), mask.shape[::-1], features.shape[1::-1])
    return PatchTargets.from_instance(features, patch_indices, box, weight, rng)


def _select_confident_instances(instances: Sequence[PseudoInstance], fraction: float) -> SourceInstances:
    """Select the most confident `fraction` of each class's `instances`. Those are rarely merged objects."""
    ranked_by_class = defaultdict(list)
    for candidate in sorted(instances, key=lambda candidate: -candidate.instance.confidence):
        ranked_by_class[candidate.class_id].append(candidate)

    selected = {}
    for class_id, ranked in ranked_by_class.items():
        large = [
            candidate for candidate in ranked if len(candidate.instance.patch_indices) >= MIN_SOURCE_PATCHES
        ]
        eligible = large or ranked
        count = max(MIN_SOURCE_INSTANCES, int(fraction * len(eligible)))
        selected[class_id] = [(source.image_index, source.instance.mask) for source in eligible[:count]]
    return selected
