"""Evaluate detections, proposals and points against the ground truth, which no other node reads."""

from collections.abc import Iterator
from pathlib import Path

from wsod.artifacts.directories import BOX_TABLE_FILE, read_json, write_json
from wsod.stages.base import ResultNode
from wsod.stages.inputs import Job
from wsod.stages.results.verdict import VERDICT_FILE
from wsod.values import Boxes

UNSEEN_CLASS_VERDICT = {
    "verdict": "failed",
    "verdict_reason": "No training image has this tag.",
    "estimated_corloc": None,
    "merged_instances": False,
}


class Evaluate(ResultNode):
    """Writes metrics.json. Inputs: `label`, `verdict`, and `proposals/NAME` or `points/NAME` to evaluate."""

    output_type = "metrics"
    reads = ("tags", "truth", "given_boxes", "unchecked")
    publishes = ("metrics.json",)

    ap: str
    """The AP form that `map` reports: "11-point" or "area"."""
    supervision: str
    """The description of the training labels, which is copied to metrics.json."""
    warnings: tuple[str, ...]
    """The data set's warnings, which are copied to metrics.json."""

    def build(self, job: Job, directory: Path) -> None:
        import pandas as pd

        from wsod.artifacts.migrations import get_class_thresholds
        from wsod.artifacts.tables import iter_class_batches, open_table, read_matching_rows
        from wsod.metrics.counting import compute_counter_metrics
        from wsod.metrics.summary import compute_metrics

        def read_table(name: str) -> pd.DataFrame:
            return open_table(job.table(name)).read().to_pandas()

        images = pd.DataFrame(job.images)
        tags = read_table("tags")
        truth = read_table("truth")
        # Images whose boxes were trained on would inflate CorLoc.
        truth = truth[~truth["image_id"].isin(read_table("given_boxes")["image_id"])]
        label_directory = job.folder_of("label")
        detection_batches = iter_class_batches(label_directory / "detections" / BOX_TABLE_FILE)
        top_boxes = read_matching_rows(label_directory / "top_boxes" / BOX_TABLE_FILE, job.table("truth"))
        proposals = {name: _iter_boxes(job, role) for name, role in self._get_roles("proposals").items()}
        counter_metrics = {}
        for name, role in self._get_roles("points").items():
            points = {image_id: image.points(role) for image_id, image in job.each_image()}
            counter_metrics[name] = compute_counter_metrics(points, images, tags, truth)
        detection_metrics = compute_metrics(
            images,
            tags,
            truth,
            (batch.to_pandas() for batch in detection_batches),
            top_boxes.to_pandas(),
            proposals,
            self.ap,
            read_table("unchecked"),
            get_class_thresholds(read_json(label_directory / "labelling.json")),
        )
        verdict = read_json(job.folder_of("verdict") / VERDICT_FILE)
        class_verdicts = verdict.pop("classes")
        for class_name, class_metrics in detection_metrics["classes"].items():
            class_metrics |= class_verdicts.get(class_name, UNSEEN_CLASS_VERDICT)
        metrics = {
            **verdict,
            "supervision": self.supervision,
            **detection_metrics,
            "counting": counter_metrics,
            "warnings": self.warnings,
        }
        write_json(directory / "metrics.json", metrics)

    def _get_roles(self, output_type: str) -> dict[str, str]:
        """Return the roles of the form "`output_type`/NAME", by NAME."""
        prefix = f"{output_type}/"
        return {role.removeprefix(prefix): role for role in self.inputs if role.startswith(prefix)}


def _iter_boxes(job: Job, role: str) -> Iterator[tuple[str, Boxes]]:
    for image_id, image in job.each_image():
        yield image_id, image.boxes(role)
