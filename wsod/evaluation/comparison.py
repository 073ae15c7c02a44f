"""Compare two models on the test images that they share, with paired intervals."""

from typing import Any

from wsod.evaluation.ground_truth import GroundTruth
from wsod.evaluation.model_outputs import ModelOutputs
from wsod.graph.finished_run import Run
from wsod.metrics.scores import summarize_change


def compare_models(
    before: ModelOutputs, after: ModelOutputs, run: Run, ground_truth: GroundTruth
) -> dict[str, Any] | None:
    """Score two models on the classes that both have, in the images that neither was trained on.

    Args:
        before: The baseline.
        after: The model whose gain is measured.
        run: The run whose images `ground_truth` names.
        ground_truth: Boxes of test images.

    Returns:
        Each model's mAP, precision and recall, and their differences. None if nothing can be compared.
    """
    records = ModelOutputs(run.directory).matcher.by_id
    images = [records[image_id] for image_id in ground_truth.image_ids]
    matches = [model.match_images(images) for model in (before, after)]
    shared_ids = [
        image_id
        for image_id in ground_truth.image_ids
        if all(image_id in match and match[image_id].split == "test" for match in matches)
    ]
    classes = sorted(before.thresholds.keys() & after.thresholds.keys())
    if not shared_ids or not classes:
        return None
    old_bootstrap, new_bootstrap = (
        model.bootstrap({name: match[name] for name in shared_ids}, ground_truth, run.config["ap"], classes)
        for model, match in zip((before, after), matches, strict=True)
    )
    return {
        "ground_truth": ground_truth.source,
        **summarize_change(old_bootstrap, new_bootstrap),
        "classes": classes,
        "omitted_classes": sorted(before.thresholds.keys() ^ after.thresholds.keys()),
    }
