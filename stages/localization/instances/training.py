"""Segment a sample of the training images, and select the objects among the masks."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from wsod.artifacts.checkpoints import Checkpoint
from wsod.artifacts.tables import INSTANCES_SCHEMA, rows_to_table
from wsod.runtime.progress import track_progress
from wsod.stages.localization.instances import CUES_TABLE, LABELS_TABLE, Instances
from wsod.stages.localization.instances.candidates import EPSILON, Candidates, find_candidates
from wsod.stages.localization.instances.cues import compute_image_cues, compute_prototype_similarities
from wsod.stages.localization.instances.ranking import score_candidates, select_candidates
from wsod.stages.pseudo_labels import compute_best_scores, compute_typical_scores
from wsod.stages.training_set import TrainingSet
from wsod.values import Boxes


def select_instances(settings: Instances, data: TrainingSet) -> Checkpoint:
    """Return the tables of cues and of selected instances, for the sample of `data` that `settings` sizes."""
    image_count = max(settings.min_images, round(settings.image_fraction * len(data)))
    detections = {}
    for index in data.sample(min(image_count, settings.max_images)):
        boxes = data.image(index).boxes("teacher")
        is_tagged = data.tags[index, boxes.get_class_ids(data.classes)]
        if is_tagged.any():
            detections[index] = boxes[is_tagged]

    candidates = {}
    for index in track_progress(list(detections), "images segmented"):
        compute_state = partial(_compute_candidate_state, settings, data, index, detections[index])
        state = data.resume.load_or_compute(f"image {index}", compute_state, is_logged=False)
        fields: dict[str, Any] = {
            name: value.numpy() if torch.is_tensor(value) else value for name, value in state.items()
        }
        candidates[index] = Candidates(**fields)

    cues = _compute_cues(data, detections, candidates) if detections else pd.DataFrame()
    if cues.empty:
        return Checkpoint({}, {"image_count": 0}, {LABELS_TABLE: INSTANCES_SCHEMA.empty_table()})
    selected = select_candidates(cues, score_candidates(cues)).sort_values("image_id", kind="stable")
    tables = {
        LABELS_TABLE: rows_to_table(
            INSTANCES_SCHEMA, selected[INSTANCES_SCHEMA.names].to_numpy(na_value=None)
        ),
        CUES_TABLE: pa.table(cues.drop(columns="mask")).replace_schema_metadata(INSTANCES_SCHEMA.metadata),
    }
    return Checkpoint({}, {"image_count": len(candidates)}, tables)


def _compute_candidate_state(
    settings: Instances, data: TrainingSet, index: int, detections: Boxes
) -> dict[str, Any]:
    candidates = find_candidates(settings, data.image(index), detections, np.flatnonzero(data.tags[index]))
    return {
        name: torch.from_numpy(value) if isinstance(value, np.ndarray) else value
        for name, value in candidates._asdict().items()
    }


def _compute_cues(
    data: TrainingSet, detections: Mapping[int, Boxes], candidates: Mapping[int, Candidates]
) -> pd.DataFrame:
    """Return a row of cues for each tag and each of the `candidates`, given the `detections` in `data`."""
    tables, embedding_blocks = zip(*_iter_tag_cues(data, detections, candidates), strict=True)
    cues = pd.concat(tables, ignore_index=True)
    embeddings = np.concatenate(embedding_blocks)
    image_indices, _ = pd.factorize(cues["image_id"])
    priors = cues["prior"].to_numpy()
    similarities = np.zeros(len(cues), np.float32)
    for rows in cues.groupby("label").indices.values():
        similarities[rows] = compute_prototype_similarities(
            embeddings[rows], image_indices[rows], priors[rows]
        )
    return cues.assign(prototype_similarity=similarities)


def _iter_tag_cues(
    data: TrainingSet, detections: Mapping[int, Boxes], candidates: Mapping[int, Candidates]
) -> Iterator[tuple[pd.DataFrame, np.ndarray]]:
    """Yield the cues of each detected tag of each image, and the embeddings of their rows."""
    best_scores = compute_best_scores(list(detections.values()), data.classes)
    typical_scores = compute_typical_scores(best_scores, data.tags[list(detections)])
    mean_embedding = np.concatenate([image.embeddings for image in candidates.values()]).mean(axis=0)
    for (index, boxes), image_best_scores in zip(detections.items(), best_scores, strict=True):
        embeddings = candidates[index].embeddings - mean_embedding
        embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True) + EPSILON
        masks = np.array(candidates[index].masks, object)
        image_id = data.image(index).picture.image_id
        for tag_index, class_id in enumerate(np.flatnonzero(data.tags[index])):
            if not image_best_scores[class_id]:
                continue
            class_boxes = boxes[boxes.get_class_ids(data.classes) == class_id]
            # The tag says that the class is present, so a low best score is only partly believed.
            score_unit = np.sqrt(image_best_scores[class_id] * typical_scores[class_id])
            class_boxes = Boxes(class_boxes.xyxy, class_boxes.scores / score_unit)
            cues = compute_image_cues(candidates[index], embeddings, tag_index, class_boxes)
            cues = cues.assign(image_id=image_id, label=data.classes[class_id], mask=masks[cues.index])
            yield cues, embeddings[cues.index]
