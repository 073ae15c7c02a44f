"""Validate a dataset and describe how it was read. Nothing is written."""

import math
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from typing import Any

from wsod.api.settings import PathLike, collect_settings
from wsod.artifacts.digests import FileCache
from wsod.config.schema import CACHE_DIRECTORY, Config
from wsod.data.annotations.records import UNTAGGED
from wsod.data.dataset.scan import DatasetScan, scan_dataset
from wsod.data.dataset.training_annotations import collect_training_boxes
from wsod.graph.cost import estimate_run_seconds
from wsod.graph.presets import PresetCost, load_config, read_preset
from wsod.runtime.memory import suspend_garbage_collection
from wsod.runtime.text import pluralize

MAX_CLASSES_SHOWN = 100


def scan_uncached(config: Config) -> DatasetScan:
    """Scan the dataset of `config` without writing to `config.out`, but reuse what a run cached there."""
    file_cache = FileCache(config.out / CACHE_DIRECTORY / "files.json")
    with tempfile.TemporaryDirectory() as temp_directory, suspend_garbage_collection():
        temp_config = config.model_copy(update={"out": Path(temp_directory)})
        return scan_dataset(temp_config, file_cache, skip_decode=True, output_directory=config.out)


@dataclass(frozen=True)
class DatasetReport:
    """How a dataset was read. `print` and notebooks show all of it.

    Attributes:
        layout: The annotation format.
        image_counts: The number of images, by split.
        classes: The class names.
        warnings: Suspected mistakes that do not stop a run.
        problems: Errors that stop a run.
        description: The images, boxes and classes as text, with the warnings.
        estimate: A sentence on the time and disk space of a run.
    """

    layout: str
    image_counts: dict[str, int]
    classes: list[str]
    warnings: list[str]
    problems: list[str]
    description: str = field(repr=False)
    estimate: str = field(repr=False)

    def __str__(self) -> str:
        if self.problems:
            return "\n".join([self.description, *(f"Problem: {problem}" for problem in self.problems)])
        warning_count = pluralize(len(self.warnings), "warning")
        summary = f"{warning_count}; nothing stops a run." if self.warnings else "No problems."
        return f"{self.description}\n{summary} {self.estimate}"

    def _repr_html_(self) -> str:
        return f"<pre>{escape(str(self))}</pre>"


def check(data: PathLike, *, preset: PathLike | None = None, **settings: Any) -> DatasetReport:
    """Validate a dataset, describe how it was read and estimate the cost of a run, as `wsod check` does.

    Args:
        data: The dataset, as for `train`.
        preset: A preset's name or file. By default, `"fast"`.
        **settings: Any other setting, such as `reader={"tag_column": "species"}`.

    Raises:
        WsodError: The data cannot be read at all. Errors in single files are listed in `problems`.
    """
    config, nodes = load_config(collect_settings(data=data, preset=preset, **settings))
    scan = scan_uncached(config)
    training_boxes = [] if scan.problems else collect_training_boxes(config, scan)
    warnings = (f"Warning: {warning}" for warning in scan.warnings)
    return DatasetReport(
        layout=scan.layout,
        image_counts=dict(Counter(image.split for image in scan.images)),
        classes=sorted({label for image in scan.annotations for label in image.tags}),
        warnings=scan.warnings,
        problems=[*scan.problems, *scan.find_missing_counts(nodes)],
        description="\n".join(
            [*_describe_dataset(scan, training_boxes), *_describe_classes(scan), *warnings]
        ),
        estimate=_format_cost_estimate(config.preset, read_preset(config.preset, Path.cwd()).cost, scan),
    )


def _describe_dataset(scan: DatasetScan, training_boxes: list[tuple]) -> Iterator[str]:
    split_sizes = Counter(image.split for image in scan.annotations)
    empty_count = sum(not image.tags and image.split != UNTAGGED for image in scan.annotations)
    box_count = sum(len(image.boxes) for image in scan.annotations)
    yield f"Layout: {scan.layout}"
    yield from (f"  {note}" for note in scan.notes)
    sizes = f"{split_sizes['train']:,} to train on, {split_sizes['test']:,} to test on"
    untagged = f"; {split_sizes[UNTAGGED]:,} untagged" if split_sizes[UNTAGGED] else ""
    yield f"Images: {sizes}; {empty_count:,} with no object{untagged}"
    if box_count:
        yield f"Boxes: {box_count:,} to score against"
    else:
        yield "Boxes: none, so localization will not be scored"
    if training_boxes:
        annotated_count = len({image_id for image_id, *_ in training_boxes})
        yield f"Boxes to train on: those of {pluralize(annotated_count, 'image')}"


def _describe_classes(scan: DatasetScan) -> Iterator[str]:
    image_counts = Counter((label, image.split) for image in scan.annotations for label in image.tags)
    object_counts = defaultdict(list)
    for image in scan.annotations:
        for label, count in image.tags.items():
            object_counts[label].append(count)
    by_frequency = sorted(object_counts, key=lambda label: -len(object_counts[label]))
    labels = sorted(by_frequency[:MAX_CLASSES_SHOWN])
    width = max(map(len, [*labels, "class"]))
    truncation = f", of which the most frequent {len(labels)}" if len(labels) < len(object_counts) else ""
    yield f"Classes: {len(object_counts):,}{truncation}"
    yield f"  {'class':{width}}  {'train':>7}  {'test':>7}  {'objects':>11}"
    for label in labels:
        counts = object_counts[label]
        total = "not counted" if None in counts else f"{sum(filter(None, counts)):,}"
        train_count = image_counts[label, "train"]
        test_count = image_counts[label, "test"]
        yield f"  {label:{width}}  {train_count:7,}  {test_count:7,}  {total:>11}"


def _format_cost_estimate(preset: str, cost: PresetCost | None, scan: DatasetScan) -> str:
    if cost is None:
        return f"The preset {preset} has no measured cost to estimate from."
    seconds = estimate_run_seconds(cost, scan.images)
    gigabytes = (cost.megabytes + cost.megabytes_per_image * len(scan.images)) / 1000
    estimate = (
        f"Estimate for {preset}: {math.ceil(seconds / 60)} min on two cores, {gigabytes:.1f} GB of disk."
    )
    return f"{estimate} {cost.caveat}".strip()
