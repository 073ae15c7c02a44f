"""Self-training of the class maps: each round trains a classifier on the masks of the previous round."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from wsod.artifacts.checkpoints import Checkpoint
from wsod.artifacts.resume import PhaseState
from wsod.nn.partial_labels import merge_into_background
from wsod.nn.trainer import train_model
from wsod.runtime.parallel import thread_map
from wsod.stages.localization.class_maps import ClassMaps
from wsod.stages.localization.class_maps.model import PatchClassifier, restore_classifier
from wsod.stages.localization.class_maps.probe import train_probe
from wsod.stages.localization.class_maps.teachers import (
    ClassifierTeacher,
    DiscoveryTeacher,
    ProbeTeacher,
    Teacher,
)
from wsod.stages.localization.discovery.seed_methods import DiscoveryResult
from wsod.stages.training_set import TrainingSet

# Sample sizes per image.
MAX_PATCHES_PER_CLASS = 24
MAX_BACKGROUND_PATCHES = 64
MAX_HARD_NEGATIVE_PATCHES = 24

TrainingResult = tuple[PatchClassifier, list[dict[str, float]]]  # a classifier and its loss history


def train_class_maps(settings: ClassMaps, data: TrainingSet) -> Checkpoint:
    """Train a patch classifier with `settings` on the images and tags of `data`."""
    seed_model = None
    if "discovery" in settings.inputs:
        seed_model = data.model("discovery", DiscoveryResult).model

    teacher: Teacher
    if seed_model is None:
        probe, _ = _run_phase("linear probe", partial(train_probe, settings, data), data)
        teacher = ProbeTeacher(probe)
        round_count = settings.rounds
    else:
        teacher = DiscoveryTeacher(seed_model)
        round_count = max(1, settings.rounds - 1)

    for round_number in range(1, round_count + 1):
        train = partial(_train_student, settings, data, teacher, round_number)
        student, checkpoint = _run_phase(f"round {round_number}", train, data)
        teacher = ClassifierTeacher(student)
    return checkpoint


def _run_phase(
    name: str, train: Callable[[], TrainingResult], data: TrainingSet
) -> tuple[PatchClassifier, Checkpoint]:
    """Call `train`, unless an interrupted job on `data` has already saved the phase `name`."""

    def compute_state() -> PhaseState:
        classifier, history = train()
        return {
            "weights": classifier.state_dict(),
            "classifier": classifier.init_arguments,
            "losses": history,
        }

    state = data.resume.load_or_compute(name, compute_state)
    weights = state.pop("weights")
    return restore_classifier(state["classifier"], weights, data.device), Checkpoint(weights, state)


def _train_student(
    settings: ClassMaps, data: TrainingSet, teacher: Teacher, round_number: int
) -> TrainingResult:
    def sample_image(image_index: int) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng([data.seed, round_number, image_index])
        return _sample_labeled_patches(settings, data, image_index, teacher, rng)

    image_indices = data.sample(settings.max_images)
    samples = thread_map(sample_image, image_indices, "images pseudo-labeled")
    patches_per_image, labels_per_image = zip(*samples, strict=True)
    patch_image_indices = np.repeat(image_indices, [len(labels) for labels in labels_per_image])
    patches = torch.from_numpy(np.concatenate(patches_per_image))
    labels = torch.from_numpy(np.concatenate(labels_per_image))
    del patches_per_image  # a second copy of the features

    torch.manual_seed(data.seed)
    student = teacher.create_student(patches, len(data.classes), settings.width).to(data.device)

    def compute_losses(batch: np.ndarray, _rng: np.random.Generator) -> Iterator[dict[str, Tensor]]:
        unchecked = torch.from_numpy(data.unchecked[patch_image_indices[batch]]).to(data.device)
        logits = student(student.normalize_features(patches[batch]))
        logits = merge_into_background(logits, unchecked)
        yield {"cells": F.cross_entropy(logits, labels[batch].to(data.device))}

    resume = data.resume.with_prefix(f"round {round_number}")
    history = train_model(student, compute_losses, len(patches), settings.train, data.seed, resume)
    return student, history


def _sample_labeled_patches(
    settings: ClassMaps, data: TrainingSet, image_index: int, teacher: Teacher, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Sample foreground, background and hard negative patches of one image.

    Args:
        settings: Supplies the mask thresholds.
        data: The training set.
        image_index: The image's index in `data`.
        teacher: Predicts the masks.
        rng: Draws the sample.

    Returns:
        (N, C) features and (N,) labels. The background label is the number of classes.
    """
    image = data.image(image_index)
    view = image.features()[0]
    class_ids = np.flatnonzero(data.tags[image_index])
    features = teacher.select_features(view)
    masks = teacher.predict_masks(image.picture, view, class_ids)

    max_values = masks.max(axis=2, initial=0)
    is_foreground = max_values > teacher.get_foreground_threshold(settings)
    is_background = max_values < settings.background
    is_hard_negative = is_background & teacher.find_hard_negatives(features, is_foreground)

    def sample_indices(is_eligible: np.ndarray, max_count: int) -> np.ndarray:
        return rng.permutation(np.flatnonzero(is_eligible))[:max_count]

    index_groups = [
        sample_indices(is_foreground & (mask == max_values), MAX_PATCHES_PER_CLASS)
        for mask in masks.transpose(2, 0, 1)
    ]
    index_groups.append(sample_indices(is_background, MAX_BACKGROUND_PATCHES))
    index_groups.append(sample_indices(is_hard_negative, MAX_HARD_NEGATIVE_PATCHES))

    background_label = len(data.classes)
    group_labels = [*class_ids.tolist(), background_label, background_label]
    labels = np.repeat(group_labels, [len(indices) for indices in index_groups])
    return features.reshape(-1, features.shape[2])[np.concatenate(index_groups)], labels
