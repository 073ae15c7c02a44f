"""AP, precision and recall under an image-level bootstrap.

A replicate is a vector of image weights. Matching does not depend on other images, so it is done once, and
all the replicates of a class are then a few sparse matrix products.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from wsod.metrics.average_precision import RECALL_LEVELS, compute_precision_envelope

MAX_REPLICATES = 1000
MIN_REPLICATES = 200
MAX_WEIGHTS = 2_000_000  # images × replicates, above which the number of replicates falls


class ClassReplicates(NamedTuple):
    """One class's statistics. Each has shape (1 + R,): the observed value, then those of R replicates."""

    ap: np.ndarray  # from 0 to 1; NaN where no target was drawn
    true_positives: np.ndarray  # at the class's threshold
    detections: np.ndarray  # at the class's threshold
    targets: np.ndarray


def draw_image_weights(image_count: int) -> np.ndarray:
    """Return (`image_count`, 1 + R) weights: ones, then how often each replicate draws each image."""
    replicate_count = int(np.clip(MAX_WEIGHTS // image_count, MIN_REPLICATES, MAX_REPLICATES))
    generator = np.random.default_rng(0)
    weights = np.ones((image_count, 1 + replicate_count), np.float32)
    for column in range(1, 1 + replicate_count):
        weights[:, column] = np.bincount(
            generator.integers(image_count, size=image_count), minlength=image_count
        )
    return weights


class Bootstrap:
    """Resamples the images `image_ids`. Equal ids give equal replicates, which pairs two models' results.

    Args:
        image_ids: The scored images, including those without a target. There must be at least one.
        targets: Rows of `image_id` and `label`, one for each object or tag to find in these images.
        thresholds: The minimum score of each class, for precision and recall. Other classes have none.
        ap_form: "11-point" or "area".

    Attributes:
        classes: The replicates of each class that has a target or was given to `add_matches`.
        target_image_counts: For each class that has a target, the number of images that have one.
    """

    def __init__(
        self, image_ids: Sequence[str], targets: pd.DataFrame, thresholds: Mapping[str, float], ap_form: str
    ) -> None:
        self.image_ids = pd.Index(sorted(image_ids))
        self._weights = draw_image_weights(len(image_ids))
        self._thresholds = thresholds
        self._ap_form = ap_form
        self._zeros = np.zeros(self._weights.shape[1])
        self.classes: dict[str, ClassReplicates] = {}
        self.target_image_counts: dict[str, int] = targets.groupby("label")["image_id"].nunique().to_dict()
        self._rankings: dict[str, tuple[np.ndarray, np.ndarray]] = {}  # scores, and whether each is a hit
        image_indices = self.image_ids.get_indexer(targets["image_id"])
        for label, rows in targets.groupby("label").indices.items():
            counts = self._sum_weights(image_indices[rows])
            self.classes[label] = ClassReplicates(
                np.where(counts, 0, np.nan), self._zeros, self._zeros, counts
            )

    def add_matches(self, matches: pd.DataFrame) -> None:
        """Score `matches`: rows of `image_id`, `label`, `score` and `true_positive` by descending score.

        All the rows of a class must be in one call.
        """
        image_indices = self.image_ids.get_indexer(matches["image_id"])
        is_true_positive = matches["true_positive"].to_numpy(bool)
        scores = matches["score"].to_numpy()
        for label, rows in matches.groupby("label").indices.items():
            targets = self.classes[label].targets if label in self.classes else self._zeros
            self._rankings[label] = (scores[rows], is_true_positive[rows])
            confident_rows = rows[scores[rows] >= self._thresholds.get(label, -np.inf)]
            self.classes[label] = ClassReplicates(
                ap=self._compute_ap(image_indices[rows], is_true_positive[rows], targets),
                true_positives=self._sum_weights(
                    image_indices[confident_rows[is_true_positive[confident_rows]]]
                ),
                detections=self._sum_weights(image_indices[confident_rows]),
                targets=targets,
            )

    def sum_classes(self, field: str, labels: Sequence[str]) -> np.ndarray:
        """Return the (1 + R,) sum over the classes `labels` of the count `field` of `ClassReplicates`."""
        return sum((getattr(self.classes[label], field) for label in labels), self._zeros)

    def compute_pooling_gaps(self, labels: Sequence[str]) -> np.ndarray:
        """Estimate the upward bias of the AP of each of `labels`, which must have targets.

        The few hits of a rare class meet few false positives of that class. The gap is the AP that it loses
        when each hit gets the precision of all classes' detections in one ranking.
        """
        if not self._rankings:
            return np.zeros(len(labels))
        scores, is_hit = (np.concatenate(parts) for parts in zip(*self._rankings.values(), strict=True))
        order = np.argsort(-scores, kind="stable")
        pooled_precisions = np.empty(len(scores))
        pooled_precisions[order] = compute_precision_envelope(is_hit[order])
        gaps = {}
        start = 0
        for label, (_, class_hits) in self._rankings.items():
            differences = (
                compute_precision_envelope(class_hits) - pooled_precisions[start : start + len(class_hits)]
            )
            gaps[label] = differences[class_hits].sum()
            start += len(class_hits)
        return np.array([gaps.get(label, 0) / self.classes[label].targets[0] for label in labels])

    def _sum_weights(self, image_indices: np.ndarray) -> np.ndarray:
        distinct_indices, counts = np.unique(image_indices, return_counts=True)
        return (counts.astype(np.float32) @ self._weights[distinct_indices]).astype(float)

    def _compute_ap(
        self, image_indices: np.ndarray, is_true_positive: np.ndarray, targets: np.ndarray
    ) -> np.ndarray:
        """Compute each replicate's AP from the ranked detections of one class, and its (1 + R,) `targets`."""
        hit_count = int(is_true_positive.sum())
        if not hit_count:
            return np.where(targets, 0, np.nan)
        # Precision is needed only at true positives, so the detections up to each one form a segment.
        segments = is_true_positive.cumsum() - is_true_positive
        is_used = segments < hit_count
        entries = (np.ones(is_used.sum(), np.float32), (segments[is_used], image_indices[is_used]))
        segment_images = csr_array(entries, shape=(hit_count, len(self.image_ids)))
        detections = (segment_images @ self._weights).cumsum(axis=0, dtype=float)
        hit_weights = self._weights[image_indices[is_true_positive]]
        hits = hit_weights.cumsum(axis=0, dtype=float)
        envelope = np.maximum.accumulate((hits / detections.clip(min=1))[::-1])[::-1]
        recall = hits / targets.clip(min=1)
        if self._ap_form == "area":
            ap = (envelope * hit_weights).sum(axis=0) / targets.clip(min=1)
        else:
            ap = np.mean(
                [np.where(recall >= level, envelope, 0).max(axis=0) for level in RECALL_LEVELS], axis=0
            )
        return np.where(targets, ap, np.nan)
