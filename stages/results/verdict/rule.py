"""From a class's evidence to its verdict: a logistic estimate of its CorLoc, and merged-instance checks.

`python -m benchmarks.verdict` fits the weights, and cross-validates them by data set.
"""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, mode
from typing import Any, NamedTuple

from wsod.stages.results.verdict.evidence import Evidence

MIN_GOOD_CORLOC = 0.62
MIN_DOUBTFUL_CORLOC = 0.35
MAX_MERGED_FRACTION = 0.2  # of a class's images
MIN_COUNT_COVERAGE = 0.7  # of a class's counted instances
MAX_LISTED_CLASSES = 3
SCOPE = (
    "The verdict is a heuristic on training images, and uses no ground-truth box position. Its estimate "
    "covers only each class's top-scoring box, and is too high when confident boxes have the wrong extent. "
    "It does not measure box precision or recall."
)
NO_COUNTS = "No instance counts were checked, so boxes around several objects may go undetected."


class Diagnosis(NamedTuple):
    reason: str
    advice: str = ""


class Term(NamedTuple):
    measure: str
    weight: float
    mean: float  # over the classes that the weight was fitted on
    diagnosis: Diagnosis


class VerdictRule(NamedTuple):
    bias: float
    terms: tuple[Term, ...]
    advice: str


class Assessment(NamedTuple):
    verdict: str
    corloc: float | None  # from 0 to 1, or None if the evidence is insufficient
    diagnosis: Diagnosis
    has_merged_instances: bool = False


LOW_SCORE = Diagnosis("Top boxes have low confidence.", "Or add images with and without the class.")
LOW_CONTRAST = Diagnosis(
    "Top boxes have low feature contrast with their surroundings, as parts or textures do."
)
NESTED = Diagnosis("Boxes of one class are nested: part, whole or group.", "Or add single-instance images.")
SHARED = Diagnosis("Different classes get the same box.", "Or add single-class images.")
NOT_DETECTED = Diagnosis("The class is not detected in any training image.", "Or add images of the class.")
NOT_ASSESSED = Diagnosis("This head and backbone provide neither calibrated scores nor feature contrast.")
MERGED_ADVICE = "Draw one box for each instance."
TAGS_ONLY_RULE = VerdictRule(
    0.44,
    (
        Term("score", 0.81, -1.45, LOW_SCORE),
        Term("contrast", 4.33, 0.4, LOW_CONTRAST),
        Term("nesting", -5.46, 0.049, NESTED),
        Term("sharing", -2.79, 0.072, SHARED),
    ),
    "Correct the boxes of about 20 images, and retrain.",
)
# Box annotations define the objects' extent, so a low-contrast box may be correct.
BOX_SUPERVISED_RULE = VerdictRule(
    2.42,
    (
        Term("score", 1.85, -0.646, LOW_SCORE),
        Term("nesting", -3.83, 0.103, NESTED),
        Term("sharing", -2.6, 0.025, SHARED),
    ),
    "Correct the boxes of more images, and retrain.",
)


def estimate_corloc(evidence: Evidence, rule: VerdictRule) -> tuple[float, Diagnosis]:
    """Return the CorLoc (0 to 1) that `rule` predicts from `evidence`, and what lowers it most."""
    if not evidence:
        return 0, NOT_DETECTED
    logits = {
        term: term.weight * (evidence[term.measure] - term.mean)
        for term in rule.terms
        if term.measure in evidence
    }
    corloc = 1 / (1 + math.exp(-rule.bias - sum(logits.values())))
    return corloc, min(logits, key=logits.__getitem__).diagnosis


def classify_corloc(corloc: float) -> str:
    """Map the estimate `corloc`, from 0 to 1, to "good", "doubtful" or "failed"."""
    if corloc >= MIN_GOOD_CORLOC:
        return "good"
    return "doubtful" if corloc >= MIN_DOUBTFUL_CORLOC else "failed"


def compute_verdicts(evidence: Mapping[str, Evidence], rule: VerdictRule = TAGS_ONLY_RULE) -> dict[str, Any]:
    """Compute the verdict entries of metrics.json, for the run and for each class.

    Args:
        evidence: Each class's measures.
        rule: The logistic model that estimates CorLoc.
    """
    assessments = {name: _assess_class(measures, rule) for name, measures in evidence.items()}
    estimates = [assessment.corloc for assessment in assessments.values()]
    merged_classes = [name for name, assessment in assessments.items() if assessment.has_merged_instances]
    uninformative_corloc = (MIN_GOOD_CORLOC + MIN_DOUBTFUL_CORLOC) / 2
    mean_corloc = fmean(uninformative_corloc if corloc is None else corloc for corloc in estimates)
    verdict = classify_corloc(mean_corloc)
    sentences = [] if None in estimates else [f"Estimated CorLoc: about {_to_percent(mean_corloc)}."]
    advice = [rule.advice]
    if verdict != "good":
        diagnosis = mode(
            assessment.diagnosis
            for assessment in assessments.values()
            if assessment.corloc is None or assessment.corloc < MIN_GOOD_CORLOC
        )
        sentences.append(diagnosis.reason)
        advice.append(diagnosis.advice)
    if merged_classes:
        sentences.append(_describe_merged_classes(merged_classes, len(assessments)))
        advice.insert(1, MERGED_ADVICE)
    if verdict == "good" and 2 * len(merged_classes) >= len(assessments):
        verdict = "doubtful"
    has_counts = any("count_coverage" in measures for measures in evidence.values())
    return {
        "verdict": verdict,
        "verdict_reason": " ".join(sentences),
        "verdict_advice": "" if verdict == "good" else " ".join(advice).strip(),
        "verdict_scope": SCOPE if has_counts else f"{SCOPE} {NO_COUNTS}",
        "estimated_corloc": None if None in estimates else _to_percent(mean_corloc),
        "classes": {
            name: {
                "verdict": assessment.verdict,
                "verdict_reason": _describe_class(assessment, evidence[name]),
                "estimated_corloc": _to_percent(assessment.corloc),
                "merged_instances": assessment.has_merged_instances,
            }
            for name, assessment in assessments.items()
        },
    }


def _assess_class(evidence: Evidence, rule: VerdictRule) -> Assessment:
    corloc, diagnosis = estimate_corloc(evidence, rule)
    verdict = classify_corloc(corloc)
    if verdict == "good" and not {"score", "contrast"} & evidence.keys():
        return Assessment("doubtful", None, NOT_ASSESSED)
    has_merged_instances = bool(_describe_merging(evidence))
    if verdict == "good" and has_merged_instances:
        verdict = "doubtful"
    return Assessment(verdict, corloc, diagnosis, has_merged_instances)


def _describe_merging(evidence: Evidence) -> list[str]:
    sentences = []
    if evidence.get("merged", 0) > MAX_MERGED_FRACTION:
        sentences.append(
            f"Probable merged instances: in {evidence['merged']:.0%} of the sampled images, "
            "a box contains several smaller detections of its class."
        )
    if evidence.get("count_coverage", 1) < MIN_COUNT_COVERAGE:
        sentences.append(
            "Merged or missed instances: by the tag counts, "
            f"at most {evidence['count_coverage']:.0%} of the instances have their own box."
        )
    return sentences


def _describe_class(assessment: Assessment, evidence: Evidence) -> str:
    is_localized = assessment.corloc is not None and assessment.corloc >= MIN_GOOD_CORLOC
    sentences = [] if is_localized else [assessment.diagnosis.reason]
    return " ".join(sentences + _describe_merging(evidence))


def _describe_merged_classes(names: Sequence[str], class_count: int) -> str:
    listed = ", ".join(names[:MAX_LISTED_CLASSES]) + (", …" if len(names) > MAX_LISTED_CLASSES else "")
    return f"Instances are probably merged or missed in {len(names)} of {class_count} classes: {listed}."


def _to_percent(fraction: float | None) -> int | None:
    return None if fraction is None else round(100 * fraction)
