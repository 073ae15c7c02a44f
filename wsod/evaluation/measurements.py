"""The keys of metrics.json that depend on annotations and earlier models, and so change between runs."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from wsod.artifacts.directories import get_file_sizes, write_json
from wsod.artifacts.run_record import RunRecord, find_previous_archive, list_history
from wsod.data.annotations.store.run_store import AnnotationStore
from wsod.errors import WsodError
from wsod.evaluation.comparison import compare_models
from wsod.evaluation.ground_truth import (
    TRAINING_ANNOTATIONS,
    build_ground_truth,
    read_test_truth,
    select_ground_truth,
)
from wsod.evaluation.model_outputs import ModelOutputs
from wsod.evaluation.test_annotations import TestAnnotations
from wsod.graph.finished_run import Run
from wsod.graph.run_annotations import RunAnnotations
from wsod.metrics.scores import summarize_scores

METRICS_FILE = "metrics.json"
MEASUREMENT_KEYS = ("test_annotations", "before_training", "previous_model", "annotation_warnings")

Json = dict[str, Any]


def measure_run(run: Run, strict: bool = True) -> Json:
    """Return the metrics of `run` with those `MEASUREMENT_KEYS` that apply, from stored detections alone.

    Args:
        run: A finished run.
        strict: Whether an invalid annotation file raises WsodError, or only adds a warning.
    """
    scorers: dict[str, Callable[[Run, list[str]], object]] = {
        "test_annotations": _score_test_annotations,
        "before_training": _score_training_annotations,
        "previous_model": _compare_with_previous_model,
    }
    warnings: list[str] = []
    measurements = {}
    for key, score in scorers.items():
        try:
            measurements[key] = score(run, warnings)
        except WsodError as error:
            if strict:
                raise
            warnings.append(f"Not scored: {error}")
    measurements["annotation_warnings"] = list(dict.fromkeys(warnings))
    metrics = {key: value for key, value in run.metrics.items() if key not in MEASUREMENT_KEYS}
    return metrics | {key: value for key, value in measurements.items() if value}


def write_metrics(run_directory: Path, metrics: Json, record: RunRecord) -> None:
    """Write `metrics` in `run_directory`, and their size in `record`, whose lock the caller holds."""
    write_json(run_directory / METRICS_FILE, metrics)
    record.files |= get_file_sizes(run_directory, [METRICS_FILE])


def _score_test_annotations(run: Run, warnings: list[str]) -> Json | None:
    annotations = TestAnnotations(run)
    if not annotations.path.exists():
        return None
    warnings += annotations.get_warnings()
    ground_truth = read_test_truth(run)
    if ground_truth is None:
        return None
    warnings += ground_truth.warnings
    model = ModelOutputs(run.directory)
    images = {image_id: model.matcher.by_id[image_id] for image_id in ground_truth.image_ids}
    scores = summarize_scores(model.bootstrap(images, ground_truth, run.config["ap"]))
    return {"test_images": len(annotations.sample), **scores}


def _score_training_annotations(run: Run, _warnings: list[str]) -> list[Json]:
    """Score each training annotation with the latest model that was not trained on it, oldest model first."""
    store = AnnotationStore(run.directory)
    if not store.path.exists():
        return []
    annotations = RunAnnotations(run, store).read_annotations()
    ground_truth = build_ground_truth(run, annotations, TRAINING_ANNOTATIONS)
    pending = {
        name: store.matcher.by_id[name] for name in annotations if store.matcher.by_id[name].split != "test"
    }
    estimates = []
    for directory in (run.directory, *reversed(list_history(run.directory))):
        model = ModelOutputs(directory)
        trained_ids = model.read_trained_ids()
        matches = model.match_images(pending.values())
        images = {name: image for name, image in matches.items() if image.image_id not in trained_ids}
        if images:
            scores = summarize_scores(
                model.bootstrap(images, ground_truth, run.config["ap"], model.thresholds)
            )
            estimates.append({"model": _get_model_name(run, model), **scores})
        pending = {name: image for name, image in pending.items() if name not in images}
    return estimates[::-1]


def _compare_with_previous_model(run: Run, _warnings: list[str]) -> Json | None:
    archive = find_previous_archive(run.directory)
    previous = ModelOutputs(archive) if archive else None
    if previous is None or not previous.has_detections("test"):
        return None
    ground_truth = select_ground_truth(run)
    change = (
        compare_models(previous, ModelOutputs(run.directory), run, ground_truth) if ground_truth else None
    )
    return {"model": _get_model_name(run, previous), **(change or {})}


def _get_model_name(run: Run, model: ModelOutputs) -> str:
    return (
        "model" if model.directory == run.directory else model.directory.relative_to(run.directory).as_posix()
    )
