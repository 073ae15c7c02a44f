"""An estimate of box quality, for the run and for each class. It reads no ground-truth box.

With a segmenter's instances, from_instances.py and agreement.py compare the detections with them, and
estimates.py turns that into precision, recall and verdicts. Without, evidence.py measures only each class's
top boxes, and rule.py turns that into CorLoc and verdicts.
"""

from pathlib import Path
from typing import Any

from wsod.artifacts.directories import read_json, write_json
from wsod.stages.base import ResultNode
from wsod.stages.inputs import Job

VERDICT_FILE = "verdict.json"


class Verdict(ResultNode):
    """Writes verdict.json. Inputs: `detections`, `label`, and any `instances` and cached `features`."""

    output_type = "verdict"
    reads = ("training_counts",)

    weighs_scores: bool = True
    """Use detection scores as evidence. The rules were fitted to the scores of voters."""
    saw_boxes: bool = False
    """Whether the head was trained on box annotations, which selects `BOX_SUPERVISED_RULE`."""

    def build(self, job: Job, directory: Path) -> None:
        from wsod.stages.results.verdict.estimates import compute_verdicts
        from wsod.stages.results.verdict.from_instances import collect_class_evidence

        if "instances" in self.inputs:
            verdicts = compute_verdicts(collect_class_evidence(job), self.saw_boxes)
        else:
            verdicts = self._assess_top_boxes(job)
        write_json(directory / VERDICT_FILE, verdicts)

    def _assess_top_boxes(self, job: Job) -> dict[str, Any]:
        from wsod.artifacts.tables import read_counts
        from wsod.stages.results.verdict.evidence import TrainingImage, collect_evidence, drop_score_measures
        from wsod.stages.results.verdict.rule import BOX_SUPERVISED_RULE, TAGS_ONLY_RULE, compute_verdicts

        images = [image for image in job.images if image.split == "train"]
        classes, counts = read_counts(job.table("training_counts"), [image.image_id for image in images])
        threshold = read_json(job.folder_of("label") / "labelling.json")["threshold"]

        def load_image(index: int) -> TrainingImage:
            # Predictions even for annotated images, because the verdict assesses the model.
            inputs = job.inputs(images[index])
            view = inputs.features()[0] if "features" in inputs else None
            # The rule was fitted to a transformer's contrast values. A CNN's are much higher.
            features = view.values if view and view.attention is not None else None
            return TrainingImage(inputs.boxes("detections"), inputs.picture.size, features)

        evidence = collect_evidence(load_image, classes, counts, threshold)
        if not self.weighs_scores:
            evidence = {name: drop_score_measures(measures) for name, measures in evidence.items()}
        rule = BOX_SUPERVISED_RULE if self.saw_boxes else TAGS_ONLY_RULE
        return compute_verdicts(evidence, rule)
