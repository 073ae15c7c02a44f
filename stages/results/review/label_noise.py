"""Detect noisy tags by leave-one-out cross-validation.

A ridge regression classifies each tag's region. Its leave-one-out predictions have a closed form, so every
tag is scored by a model that was not fitted to it, at the cost of one fit.
"""

from collections.abc import Sequence

import numpy as np

from wsod.nn.linalg import compute_leave_one_out
from wsod.stages.results.review.regions import TagRegions, normalize_embeddings

RIDGE_PENALTY = 1.0
CHUNK_SIZE = 4096


def score_label_noise(
    regions: TagRegions, image_ids: Sequence[str], classes: Sequence[str]
) -> list[tuple[str, str, float, str | None]]:
    """Score how strongly the other images contradict each tag.

    Args:
        regions: One region for each tag.
        image_ids: The IDs that `regions.image_indices` index.
        classes: The names that `regions.labels` index.

    Returns:
        Rows of image ID, tag, label-noise score from 0 to 1, and the predicted class if it is not the tag,
        by descending score.
    """
    inputs = np.pad(normalize_embeddings(regions), ((0, 0), (0, 1)), constant_values=1)  # with a bias column
    class_sums = np.zeros((len(classes), inputs.shape[1]), np.float32)
    np.add.at(class_sums, regions.labels, inputs)
    regularized_gram = inputs.T @ inputs + RIDGE_PENALTY * np.eye(inputs.shape[1])
    inverse_gram = np.linalg.inv(regularized_gram).astype(np.float32)
    weights = inverse_gram @ class_sums.T
    tag_scores = np.empty(len(regions))
    predicted_ids = np.empty(len(regions), int)
    for start in range(0, len(regions), CHUNK_SIZE):
        chunk = slice(start, start + CHUNK_SIZE)
        one_hot = regions.labels[chunk, None] == np.arange(len(classes))
        leverage = (inputs[chunk] @ inverse_gram * inputs[chunk]).sum(axis=1, keepdims=True)
        predictions = compute_leave_one_out(inputs[chunk] @ weights, one_hot, leverage)
        tag_scores[chunk] = predictions[one_hot]
        predicted_ids[chunk] = predictions.argmax(axis=1)
    noise_scores = (1 - tag_scores).clip(0, 1)
    rows = []
    for index in np.argsort(tag_scores, kind="stable"):
        image_id = image_ids[regions.image_indices[index]]
        tag = classes[regions.labels[index]]
        predicted_class = classes[predicted_ids[index]]
        rows.append((image_id, tag, noise_scores[index], None if predicted_class == tag else predicted_class))
    return rows
