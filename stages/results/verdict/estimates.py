"""From the agreement between methods to estimates with intervals, likely failures and verdicts."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from wsod.stages.results.verdict.agreement import ImageAgreement

# The half-width of an interval from the method's own error, which more images do not reduce.
METHOD_MARGIN = 0.15
NORMAL_QUANTILE = 1.96
# `good` needs the interval of F1 to lie above the first, and `failed` below the second.
MIN_GOOD_F1 = 0.45
MAX_FAILED_F1 = 0.55
MIN_GOOD_IMAGE_COUNT = 10
MAX_FAILURE_FRACTION = 0.2
MAX_WHOLE_FRAME_FRACTION = 0.5
MIN_CLASS_ACCURACY = 0.7

WHOLE_FRAME = "Boxes cover most of the frame. If the class is a part of that, tags cannot identify it."
MERGED = "Boxes hold several objects."
PART = "Boxes cover a part of an object."
MISSED_SMALL = "Small objects are missed."
CONFUSED = "The class is confused with others."
DISAGREEMENT = "The detector and the segmenter disagree on the objects, so tags may not identify them."
TOO_FEW_IMAGES = "Too few images have the tag to assess it."
INCONCLUSIVE = "The estimate is too uncertain to rely on."
TAGS_ADVICE = "Correct the boxes of about 20 images, and retrain."
BOXES_ADVICE = "The estimate ignores the annotations, so measure the detector on annotated test images."
SCOPE = (
    "The verdict is an estimate on training images, from the agreement of the detector, a segmenter and the "
    "tags, with any counts. It uses no ground-truth box, and is too high if all agree on the wrong extent."
)


class ClassEvidence(NamedTuple):
    """The class's agreement in each segmented image, and how well a left-out object of it is classified."""

    images: Sequence[ImageAgreement]
    classification_precision: float
    classification_recall: float


class Estimate(NamedTuple):
    """Rates from 0 to 1."""

    precision: float
    recall: float
    corloc: float
    image_count: int

    @property
    def f1(self) -> float:
        return 2 * self.precision * self.recall / max(self.precision + self.recall, 1e-9)

    def compute_interval(self, rate: float) -> tuple[float, float]:
        """Return the interval of `rate`. Objects in one image are correlated, so images are the samples."""
        sampling_margin = NORMAL_QUANTILE * np.sqrt((rate * (1 - rate) + 0.01) / (self.image_count + 1))
        margin = float(np.hypot(METHOD_MARGIN, sampling_margin)) if self.image_count else 1
        return max(0, rate - margin), min(1, rate + margin)


def estimate_class(evidence: ClassEvidence) -> tuple[Estimate, str | None]:
    """Return the rates that `evidence` implies, and the most likely failure if it shows any."""
    if not evidence.images:
        return Estimate(0, 0, 0, 0), TOO_FEW_IMAGES
    means = ImageAgreement(*np.mean(evidence.images, axis=0))
    estimate = Estimate(
        precision=means.correct_count / max(means.detection_count, 1e-9) * evidence.classification_precision,
        recall=means.correct_count / means.object_count * evidence.classification_recall,
        corloc=means.top_box_probability,
        image_count=len(evidence.images),
    )
    if means.is_whole_frame > MAX_WHOLE_FRAME_FRACTION:
        return estimate, WHOLE_FRAME
    accuracy = min(evidence.classification_precision, evidence.classification_recall)
    severities = {
        MERGED: means.is_merged / MAX_FAILURE_FRACTION,
        PART: means.is_part / MAX_FAILURE_FRACTION,
        MISSED_SMALL: means.missed_small_count / means.object_count / MAX_FAILURE_FRACTION,
        CONFUSED: (1 - accuracy) / (1 - MIN_CLASS_ACCURACY),
    }
    failure = max(severities, key=severities.__getitem__)
    return estimate, failure if severities[failure] > 1 else None


def compute_verdicts(evidence: Mapping[str, ClassEvidence], has_annotations: bool) -> dict[str, Any]:
    """Compute the verdict entries of metrics.json, for the run and for each class.

    Args:
        evidence: By class.
        has_annotations: Whether the detector learned from boxes. It may then be right where the segmenter
            disagrees with it, so nothing is called `failed`.
    """
    results = {name: estimate_class(class_evidence) for name, class_evidence in evidence.items()}
    estimates, failures = zip(*results.values(), strict=True)
    precision, recall, corloc, _ = np.mean(estimates, axis=0).tolist()
    run_estimate = Estimate(precision, recall, corloc, sum(estimate.image_count for estimate in estimates))
    common_failures = Counter(filter(None, failures)).most_common(1)
    run_failure = next((failure for failure, count in common_failures if 2 * count >= len(failures)), None)
    summary = _describe_estimate(run_estimate, run_failure, has_annotations)
    rates = f"Estimated precision: about {precision:.0%}, and recall: about {recall:.0%}."
    advice = BOXES_ADVICE if has_annotations else TAGS_ADVICE
    return summary | {
        "verdict_reason": f"{rates} {summary['verdict_reason']}".strip(),
        "verdict_advice": "" if summary["verdict"] == "good" else advice,
        "verdict_scope": SCOPE,
        "classes": {name: _describe_estimate(*result, has_annotations) for name, result in results.items()},
    }


def _describe_estimate(estimate: Estimate, failure: str | None, has_annotations: bool) -> dict[str, Any]:
    lower_f1, upper_f1 = estimate.compute_interval(estimate.f1)
    has_few_images = estimate.image_count < MIN_GOOD_IMAGE_COUNT
    if upper_f1 < MAX_FAILED_F1 and not has_annotations:
        verdict = "failed"
    elif lower_f1 > MIN_GOOD_F1 and not failure and not has_few_images:
        verdict = "good"
    else:
        verdict = "doubtful"
    default_reason = TOO_FEW_IMAGES if has_few_images else INCONCLUSIVE
    if upper_f1 < MAX_FAILED_F1:
        default_reason = DISAGREEMENT
    description: dict[str, Any] = {
        "verdict": verdict,
        "verdict_reason": "" if verdict == "good" else failure or default_reason,
        "likely_failure": None if failure == TOO_FEW_IMAGES else failure,
        "estimated_corloc": round(100 * estimate.corloc),
        "merged_instances": failure == MERGED,
    }
    for name, rate in {"precision": estimate.precision, "recall": estimate.recall}.items():
        description[f"estimated_{name}"] = round(100 * rate)
        description[f"estimated_{name}_interval"] = [
            round(100 * end) for end in estimate.compute_interval(rate)
        ]
    return description
