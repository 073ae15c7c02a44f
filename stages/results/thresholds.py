"""Select each class's score threshold on the annotated training images."""

from collections.abc import Mapping, Sequence

import numpy as np

from wsod.data.annotations.dataframes import stack_detections
from wsod.metrics.average_precision import match_detections
from wsod.values import Boxes

CANDIDATE_THRESHOLDS = np.linspace(0.02, 0.9, 89)
MIN_RELATIVE_F1 = 0.97
PRIOR_OBJECT_COUNT = 10  # the weight of the F1 of all classes in that of each class


def select_class_thresholds(
    detections: Mapping[str, Boxes], annotations: Mapping[str, Boxes], classes: Sequence[str], default: float
) -> dict[str, float]:
    """Select for each class the threshold nearest to `default` at which its F1 is nearly the maximum.

    A model separates its training images so well that many thresholds are about equally good on them.

    Args:
        detections: By image ID, for each image of `annotations`.
        annotations: The complete boxes of each annotated image, by image ID.
        classes: The class names.
        default: The threshold that the tags suggest. Without an annotated object, every class gets it.
    """
    if not any(map(len, annotations.values())):
        return dict.fromkeys(classes, default)
    image_columns = [{"image_id": image_id} for image_id in annotations]
    objects = stack_detections(image_columns, list(annotations.values())).assign(difficult=False)
    predictions = stack_detections(image_columns, [detections[image_id] for image_id in annotations])
    matches = match_detections(predictions, objects)
    is_selected = matches["score"].to_numpy()[:, None] >= CANDIDATE_THRESHOLDS
    is_class = matches["label"].to_numpy(str) == np.array(classes)[:, None]
    true_positives = (is_class & matches["true_positive"].to_numpy()) @ is_selected.astype(float)
    object_counts = objects["label"].value_counts().reindex(classes, fill_value=0).to_numpy()
    totals = is_class @ is_selected.astype(float) + object_counts[:, None]
    prior_weight = PRIOR_OBJECT_COUNT / len(objects)
    f1_scores = 2 * (true_positives + prior_weight * true_positives.sum(axis=0))
    f1_scores /= totals + prior_weight * totals.sum(axis=0)
    is_acceptable = f1_scores >= MIN_RELATIVE_F1 * f1_scores.max(axis=1, keepdims=True)
    distances = np.where(is_acceptable, np.abs(CANDIDATE_THRESHOLDS - default), np.inf)
    return dict(zip(classes, CANDIDATE_THRESHOLDS[distances.argmin(axis=1)].round(2).tolist(), strict=True))
