"""Collect a run's metrics, charts and images, and render the template."""

import base64
import hashlib
from collections.abc import Iterator

import jinja2

from wsod.artifacts.directories import read_json
from wsod.evaluation.ground_truth import DATASET_BOXES, TEST_ANNOTATIONS
from wsod.graph.finished_run import Run
from wsod.graph.presets import TEMPLATE_DIRECTORY
from wsod.report.browser import build_browser_data
from wsod.report.charts import Chart, build_chart, build_recall_charts
from wsod.report.evaluation import evaluate_boxes, evaluate_tags
from wsod.report.images import ImageLoader, list_public_images, render_edge_maps
from wsod.report.points import render_point_images
from wsod.report.summary import (
    describe_coverage,
    describe_measurements,
    needs_test_annotations,
    suggest_commands,
)
from wsod.runtime.text import pluralize

EDGE_MAP_IMAGE_COUNT = 3
SCORE_KEYS = {DATASET_BOXES: "box_metrics", TEST_ANNOTATIONS: "test_annotations"}  # in metrics.json
SCRIPT_FILES = ("overlays.js", "viewer.js", "curves.js", "browser.js")
TRAINED_OUTPUT_TYPES = ("head", "class_maps", "counter")


def render_template(template: str, **values: object) -> str:
    """Render the HTML template named `template` with the variables `values`, which are escaped."""
    loader = jinja2.FileSystemLoader(TEMPLATE_DIRECTORY)
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["pluralize"] = pluralize
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment.get_template(f"{template}.html.j2").render(values)


def render_report(run: Run) -> str:
    """Render report.html for the finished `run`, as one page that needs no other file."""
    tag_evaluation = evaluate_tags(run)
    box_evaluation = evaluate_boxes(run)
    evaluations = dict.fromkeys(run.metrics["classes"], tag_evaluation)
    if box_evaluation:
        evaluations |= dict.fromkeys(box_evaluation.target_counts.index, box_evaluation)
    tags = run.table("tags")
    training_tags = tags[tags["image_id"].map(run.images["split"]) == "train"]
    loader = ImageLoader(run)
    public_ids = list_public_images(run)
    edge_map_ids = public_ids[:EDGE_MAP_IMAGE_COUNT] if run.output_types.get("edges") == "edges" else []
    metadata = [
        read_json(path) for node in run.output_types for path in (run.directory / node).glob("facts.json")
    ]
    script = "\n".join((TEMPLATE_DIRECTORY / name).read_text("utf-8") for name in SCRIPT_FILES)
    return render_template(
        "report",
        run=run,
        metrics=run.metrics,
        corloc_coverage=describe_coverage(run.metrics, "corloc"),
        seed_methods=[entry["choice"] for entry in metadata if "choice" in entry],
        commands=suggest_commands(
            run.directory.resolve(), run.metrics["verdict"], needs_test_annotations(run.metrics)
        ),
        measurements=describe_measurements(run.metrics),
        box_scores=box_evaluation and run.metrics.get(SCORE_KEYS[box_evaluation.source]),
        tag_evaluation=tag_evaluation,
        box_evaluation=box_evaluation,
        evaluations=evaluations,
        training_image_counts=training_tags["label"].value_counts().to_dict(),
        browser=build_browser_data(run, tag_evaluation, box_evaluation, loader),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        recall_charts=build_recall_charts(run.metrics["recall"]),
        loss_charts=list(_build_loss_charts(run)),
        point_images=render_point_images(run, loader),
        edge_maps=render_edge_maps(run, loader, edge_map_ids),
        private_image_count=len(run.images) - len(public_ids),
        image_errors=sorted(loader.errors.values()),
    )


def _build_loss_charts(run: Run) -> Iterator[Chart]:
    for node, output_type in run.output_types.items():
        if output_type not in TRAINED_OUTPUT_TYPES:
            continue
        losses = run.losses(node).dropna()
        if len(losses.columns) > 1:  # a loss besides `step`
            steps = losses.pop("step")
            lines = {name: (steps, losses[name]) for name in losses}
            yield build_chart(node, "step", lines, (0, steps.max()), y_max=losses.to_numpy().max() or 1)
