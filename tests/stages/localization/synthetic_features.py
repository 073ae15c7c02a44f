"""Synthetic feature maps, in which each visual concept is one axis of the feature space."""

from dataclasses import replace

import numpy as np
from PIL import Image

from wsod.artifacts.resume import ResumeStore
from wsod.data.images.decoding import LazyImage
from wsod.stages.inputs import ImageInputs
from wsod.stages.localization.discovery import Discovery
from wsod.stages.localization.discovery.seed_methods import restore_discovery
from wsod.stages.localization.masks import mask_to_box
from wsod.stages.localization.survey import Survey
from wsod.stages.localization.survey_result import SurveyResult
from wsod.stages.training_set import TrainingSet
from wsod.values import FeatureMap

GRID_SIDE = 16
CHANNELS = 16
STRIDE = 16
CLASS_COUNT = 5
IMAGE_COUNT = 30

AXES = 3 * np.eye(CHANNELS, dtype=np.float32)
BACKGROUND, TABLE, BODY = AXES[:3]
CLASS_MARKS = AXES[3:8]
CLASS_CONTEXTS = AXES[8:13]

SUBJECT_BOX = [3, 4, 12, 13]
MARK_BOX = [5, 6, 7, 8]
TRUNCATED_BOX = [4, 4, 16, 16]
SMALL_BOXES = [[x, y, x + 2, y + 2] for x in (3, 7, 11) for y in (3, 7, 11)]


class SyntheticImage:
    """An image in which every patch carries some context of the tags, as a transformer's patches do."""

    def __init__(self, class_ids, rng):
        self.class_ids = class_ids
        self.saliency = np.full((GRID_SIDE, GRID_SIDE), 0.05, np.float32)
        self.features = np.tile(BACKGROUND, (GRID_SIDE, GRID_SIDE, 1))
        self.noise = rng.normal(0, 0.1, self.features.shape) + CLASS_CONTEXTS[class_ids].sum(axis=0) / 6
        self.boxes = {}

    def fill_box(self, box, feature, saliency):
        left, top, right, bottom = box
        self.features[top:bottom, left:right] = feature
        self.saliency[top:bottom, left:right] = saliency

    def get_view(self):
        return FeatureMap((self.features + self.noise).astype(np.float16), (), (), False, self.saliency)

    def get_inputs(self):
        pixels = Image.fromarray((self.saliency * 25).astype(np.uint8)).convert("RGB")
        pixels = pixels.resize((GRID_SIDE * STRIDE, GRID_SIDE * STRIDE), Image.Resampling.NEAREST)
        return ImageInputs(LazyImage(pixels), {"features": ""}, lambda _: [self.get_view()])


def draw_small_objects(index, rng):
    """Draw small objects on a table. The first ten images have one, and the others have four."""
    object_count = 1 if index < 10 else 4
    image = SyntheticImage(np.sort(rng.permutation(CLASS_COUNT)[:object_count]), rng)
    image.fill_box([2, 2, 14, 14], TABLE, 2)
    for class_id, box in zip(image.class_ids, rng.permutation(SMALL_BOXES).tolist(), strict=False):
        image.fill_box(box, BODY + CLASS_MARKS[class_id] / 2, 8)
        image.boxes[class_id] = box
    return image


def draw_marked_subject(index, rng):
    """Draw one large object whose class shows only in a small part."""
    class_id = index % CLASS_COUNT
    image = SyntheticImage(np.array([class_id]), rng)
    image.fill_box(SUBJECT_BOX, BODY, 3)
    image.fill_box(MARK_BOX, BODY + CLASS_MARKS[class_id] / 2, 5)
    return image


def draw_dissimilar_objects(index, rng):
    """Draw one or two large objects whose classes have no feature in common."""
    image = SyntheticImage(np.unique([index % CLASS_COUNT, (index + index % 2) % CLASS_COUNT]), rng)
    for class_id, box in zip(image.class_ids, ([2, 2, 7, 14], [9, 2, 14, 14]), strict=False):
        image.fill_box(box, CLASS_MARKS[class_id], 3)
    return image


def draw_close_up(index, rng):
    """Draw a truncated object, of which a small part gets the highest attention."""
    image = SyntheticImage(np.array([0]), rng)
    image.fill_box(TRUNCATED_BOX, BODY, 1.5)
    image.fill_box(MARK_BOX, CLASS_MARKS[0], 5)
    return image


def build_dataset(draw_image, resume_directory):
    """Return the images of `draw_image`, and a training set of them that resumes in `resume_directory`."""
    rng = np.random.default_rng(0)
    images = [draw_image(index, rng) for index in range(IMAGE_COUNT)]
    tags = np.array([np.isin(range(CLASS_COUNT), image.class_ids) for image in images])
    training_set = TrainingSet(
        classes=list("abcde"),
        tags=tags,
        counts=-tags.astype(int),
        inputs_of=lambda index: images[index].get_inputs(),
        nodes={},
        folders={},
        load=None,
        seed=0,
        device="cpu",
        resume=ResumeStore(resume_directory),
    )
    return images, training_set


def run_discovery(data, cue="auto"):
    """Run the survey with `cue` on `data`, and return the result of the discovery node that follows it."""
    survey = SurveyResult(Survey(kind="survey", cue=cue).fit(data).facts["cue"], zooms=False)
    return restore_discovery(Discovery(kind="discovery").fit(replace(data, load=lambda _: survey)))


def convert_to_boxes(masks):
    return [mask_to_box(mask > 0.5).tolist() for mask in masks.transpose(2, 0, 1)]
