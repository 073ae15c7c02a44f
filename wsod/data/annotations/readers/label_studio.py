"""Read Label Studio's JSON, by converting its tasks to the rows of its CSV export."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from wsod.config.schema import Config
from wsod.data.annotations.catalog import FileCatalog
from wsod.data.annotations.records import Dataset
from wsod.data.annotations.tables.annotation_rows import PREDICTION_ID, parse_timestamp
from wsod.data.annotations.tables.row_parser import choose_class_field, find_field
from wsod.data.annotations.tables.rows import read_rows
from wsod.data.annotations.tables.sheets import records_to_sheet
from wsod.data.files import is_image, read_file_prefix, wrap_read_errors
from wsod.data.output_markers import ExportMarker
from wsod.errors import WsodError
from wsod.runtime.text import format_quoted_list

TITLE = "Label Studio JSON"
TASK_KEYS = (b'"annotations"', b'"completions"', b'"predictions"')

SHAPE_KEYS = ("x", "points", "rle")
SIZE_KEYS = ("original_width", "original_height")

Record = dict[str, Any]


class Task(NamedTuple):
    data: Record
    results: list[Record]
    annotation_id: str  # empty if there is no annotation
    updated_at: float | None = None


def read_datasets(catalog: FileCatalog, config: Config) -> list[Dataset]:
    """Read each unclaimed Label Studio export in `catalog`, with the `reader` settings of `config`."""
    return [
        _read_file(path, catalog, config)
        for path in catalog.find_unclaimed_files(".json")
        if _contains_tasks(path)
    ]


def _contains_tasks(path: Path) -> bool:
    content = read_file_prefix(path, -1) if read_file_prefix(path, 1000).startswith(b"[") else b""
    return b'"data"' in content and any(key in content for key in TASK_KEYS)


def _read_file(path: Path, catalog: FileCatalog, config: Config) -> Dataset:
    source = catalog.create_source(TITLE, [path])
    with source.collect_errors(path), wrap_read_errors(path, TITLE):
        content = json.loads(path.read_bytes())
        # Predictions are read only if no task is annotated, or if wsod exported the file.
        use_predictions = not any(map(_select_annotation, content)) or bool(ExportMarker.find_enclosing(path))
        tasks = [_read_task(task, use_predictions) for task in content]
        converter = TaskConverter(tasks, config.reader.image_column, config.reader.tag_column)
        records = [
            (row, record) for row, task in enumerate(tasks, 1) for record in converter.convert_task(task)
        ]
        settings = config.reader.model_copy(update={"image_column": None})  # a key of `data`, not a column
        read_rows(records_to_sheet(path, records), catalog, settings, source, "task")
    return source


def _read_time(annotation: Record) -> float | None:
    return parse_timestamp(annotation.get("updated_at") or annotation.get("created_at"))


def _select_annotation(task: Record) -> Record | None:
    """Return the newest uncancelled annotation of `task`. Without times, the ground truth or the last."""
    annotations = task.get("annotations") or task.get("completions") or []
    submitted = [entry for entry in annotations if not (entry.get("was_cancelled") or entry.get("skipped"))]
    return max(
        reversed(submitted),
        key=lambda annotation: (_read_time(annotation) or 0, bool(annotation.get("ground_truth"))),
        default=None,
    )


def _read_task(task: Record, use_predictions: bool) -> Task:
    if annotation := _select_annotation(task):
        return Task(task["data"], annotation["result"], "annotation", _read_time(annotation))
    # An export may list only the ids of predictions.
    predictions = [entry for entry in task.get("predictions") or [] if isinstance(entry, dict)]
    if use_predictions and predictions:
        return Task(task["data"], predictions[-1]["result"], PREDICTION_ID)
    return Task(task["data"], [], "")


def _get_value(result: Record) -> Record:
    return result.get("value") or {}


def _get_labels(result: Record) -> list[str]:
    return [label for key, labels in _get_value(result).items() if key.endswith("labels") for label in labels]


def _get_choices(result: Record) -> list[str]:
    value = _get_value(result)
    return [*value.get("choices", ()), *(path[-1] for path in value.get("taxonomy", ()))]


def _group_regions(results: Iterable[Record]) -> tuple[list[list[Record]], list[Record]]:
    """Partition `results` into regions, whose results share an `id`, and image-level results."""
    groups = defaultdict(list)
    for index, result in enumerate(results):
        groups[result.get("id") or index].append(result)
    regions = []
    image_results = []
    for group in groups.values():
        has_shape = any(key in _get_value(result) for result in group for key in SHAPE_KEYS)
        if has_shape or any(map(_get_labels, group)):
            regions.append(group)
        else:
            image_results += group
    return regions, image_results


def _is_image_url(value: object) -> bool:
    return isinstance(value, str) and is_image(re.split(r"[?&](?!d=)", value)[0])


class TaskConverter:
    """Converts each of a file's `tasks` to the rows of Label Studio's CSV, one for each of its images.

    Args:
        tasks: All tasks, which together show what the labeling configuration was.
        image_key: The key of a task's `data` that holds the image, if the user has set one.
        class_control: The name of the control that holds the class, if the user has set one.
    """

    def __init__(self, tasks: list[Task], image_key: str | None, class_control: str | None) -> None:
        self._image_key = image_key
        self._targets = {
            result["to_name"] for task in tasks for result in task.results if "to_name" in result
        }
        choices_by_control = defaultdict(set)
        self._has_labels = False
        image_controls = set()
        for task in tasks:
            regions, image_results = _group_regions(task.results)
            image_controls |= {
                (result.get("to_name"), result.get("from_name"))
                for result in image_results
                if _get_choices(result)
            }
            for result in (result for region in regions for result in region):
                self._has_labels |= bool(_get_labels(result))
                if choices := _get_choices(result):
                    choices_by_control[result["from_name"]].update(choices)
        self._region_control = find_field(choices_by_control, class_control)
        if not (class_control or self._has_labels):
            self._region_control = choose_class_field(choices_by_control, "control")
        # If each image has a separate control, those controls form one column.
        self._merge_controls = not class_control and len(dict(image_controls)) == len(image_controls) > 1

    def convert_task(self, task: Task) -> list[Record]:
        """Return a row for each image of `task`."""
        rows = []
        for url, results in self._split_by_image(task):
            row = {"image": url, "annotator": "", "annotation_id": task.annotation_id}
            row["updated_at"] = task.updated_at
            if "image_id" in task.data:  # in wsod's exports
                row["image_id"] = task.data["image_id"]
            for name, cell in self._convert_results(results).items():
                row[f"{name} labels" if name in row else name] = cell
            rows.append(row)
        return rows

    def _split_by_image(self, task: Task) -> list[tuple[object, list[Record]]]:
        """Pair each image of `task` with its results, by `to_name` and, in an image list, `item_index`."""
        keys = self._find_image_keys(task.data)
        pairs: list[tuple[object, list[Record]]] = []
        for key in keys:
            results = [result for result in task.results if len(keys) == 1 or result.get("to_name") == key]
            urls = task.data.get(key)
            if not isinstance(urls, list):
                pairs.append((urls, results))
                continue
            if len(urls) > 1 and any(
                _get_choices(result) and "item_index" not in result for result in results
            ):
                raise WsodError(
                    f"a task has several images in '{key}', and a choice that is for none of them in "
                    'particular. Use perItem="true" in the labeling configuration.'
                )
            for index, url in enumerate(urls):
                pairs.append((url, [result for result in results if result.get("item_index", 0) == index]))
        return pairs

    def _find_image_keys(self, data: Record) -> list[str]:
        keys = [
            key
            for key, value in data.items()
            if key != "image_id" and any(map(_is_image_url, value if isinstance(value, list) else [value]))
        ]
        if len(self._targets) > 1 and len(keys) > 1:
            if not self._targets <= data.keys():
                raise WsodError(
                    f"a task has several images ({format_quoted_list(keys)}), "
                    "and its labels are on objects with other "
                    f"names ({format_quoted_list(sorted(self._targets))}). "
                    "Name each key of `data` as its <Image> tag."
                )
            return [key for key in keys if key in self._targets]
        for key in (self._image_key, *self._targets.intersection(keys), "image"):
            if key and key in data:
                return [key]
        if len(keys) > 1:
            raise WsodError(
                f"a task has several images ({format_quoted_list(keys)}). Set reader.image_column to one."
            )
        return keys or list(data)[:1]

    def _convert_results(self, results: list[Record]) -> Record:
        regions, image_results = _group_regions(results)
        shapes = defaultdict(list)
        for region in regions:
            for control, shape in self._convert_region(region):
                shapes[control].append(shape)
        choices: dict[str, list[str]] = defaultdict(list)
        for result in image_results:
            control = "" if self._merge_controls else result.get("from_name", "")
            choices[control or "choice"] += _get_choices(result)
        return shapes | {control: {"choices": values} for control, values in choices.items() if values}

    def _convert_region(self, region: list[Record]) -> list[tuple[str, Record]]:
        """Return the shapes of `region`, each with the name of its column."""
        # `image_rotation` only records the editor's view: coordinates are those of the unrotated image.
        geometry = {key: result.get(key) for result in region for key in SIZE_KEYS if result.get(key)}
        for result in region:
            geometry |= {
                key: value for key, value in _get_value(result).items() if not key.endswith("labels")
            }
        geometry.setdefault("original_width", None)
        if self._region_control:
            class_results = [result for result in region if result.get("from_name") == self._region_control]
            labels = [label for result in class_results for label in _get_choices(result)]
            return [(self._region_control, geometry | {"labels": labels})]
        labeled_shapes = [
            (result.get("from_name") or "label", geometry | _get_value(result))
            for result in region
            if _get_labels(result)
        ]
        unlabeled_shape = geometry | {"labels": []} if self._has_labels else geometry
        return labeled_shapes or [(region[0].get("from_name") or "label", unlabeled_shape)]
