"""Read YOLO: a text file for each image, and a YAML file or a list that names the classes."""

import json
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import yaml

from wsod.config.schema import Config
from wsod.data.annotations.boxes import NORMALIZED_FRAME, parse_number
from wsod.data.annotations.catalog import FileCatalog
from wsod.data.annotations.label_files import LabelFilePairs, pair_label_files, split_label_sets
from wsod.data.annotations.readers.lists import read_image_list
from wsod.data.annotations.readers.yolo_rows import RowFormat, infer_row_format, parse_row
from wsod.data.annotations.records import Dataset, ImageAnnotation, SourceStatus, make_box_annotation
from wsod.data.files import read_file_prefix, read_lines, wrap_read_errors
from wsod.errors import WsodError
from wsod.runtime.text import format_truncated_list, pluralize

TITLE = "YOLO"
YAML_SUFFIXES = (".yaml", ".yml")
CLASS_LIST_PATTERN = re.compile(
    r".*/(classes\.txt|labels\.txt|notes\.json|[^/]+\.(names|labels))", re.IGNORECASE
)
NAMES_KEY_PATTERN = re.compile(rb"""(^|[\r\n{,])\s*["']?names["']?\s*:""")
LABEL_LINE_PATTERN = re.compile(rb"[\d.]+([ \t]+[-\d.e]+){4}", re.IGNORECASE)
SAMPLE_FILE_COUNT = 50
PREFIX_BYTES = 200


class YoloConfig(NamedTuple):
    """The content of a data.yaml or a class list."""

    path: Path
    names: dict[int, str]  # by class id
    splits: dict[str, list[str]] = {}  # the directories or image lists of each split
    row_format: RowFormat | None = None  # from `kpt_shape`


def read_datasets(catalog: FileCatalog, _config: Config) -> list[Dataset]:
    """Read each set of YOLO label files in `catalog`, with the splits of data.yaml. `_config` is unused."""
    yaml_files = list(filter(_has_names_key, catalog.find_unclaimed_files(*YAML_SUFFIXES)))
    text_files = catalog.find_unclaimed_files(".txt")
    if yaml_files and not text_files:
        text_files = [path for path in catalog.other_files if path.suffix.lower() == ".txt"]
    pairs = _find_label_files(text_files, catalog)
    if not pairs:
        return []
    configs_by_directory = _read_configs(yaml_files, catalog)
    config_directories = {
        directory: _find_nearest_directory(directory, list(configs_by_directory))
        for directory in {path.parent for path in pairs}
    }
    pairs_by_config_directory: dict[Path | None, LabelFilePairs] = defaultdict(dict)
    for path, images in pairs.items():
        pairs_by_config_directory[config_directories[path.parent]][path] = images
    sources = []
    for directory, config_pairs in pairs_by_config_directory.items():
        configs = configs_by_directory[directory] if directory else []
        yolo_config = configs[0] if configs else None
        for label_set in split_label_sets(config_pairs):
            source = _read_label_set(label_set, yolo_config, catalog)
            source.files += [config.path for config in configs]
            sources.append(source)
        if yolo_config and not catalog.is_for_run:
            sources += _read_splits(yolo_config, catalog)
    return sources


def _has_names_key(path: Path) -> bool:
    return bool(NAMES_KEY_PATTERN.search(read_file_prefix(path)))


def _find_label_files(text_files: list[Path], catalog: FileCatalog) -> LabelFilePairs:
    """Pair the YOLO labels among `text_files` with the images of `catalog`. Some may have no image."""
    pairs = pair_label_files(
        catalog, [path for path in text_files if not CLASS_LIST_PATTERN.fullmatch(path.as_posix())]
    )
    paths_by_directory = defaultdict(list)
    for path in sorted(pairs, key=lambda path: not pairs[path]):  # paired files first
        paths_by_directory[path.parent].append(path)
    label_pairs: LabelFilePairs = {}
    for paths in paths_by_directory.values():
        nonempty_prefixes = filter(None, (read_file_prefix(path, PREFIX_BYTES) for path in paths))
        sample = list(islice(nonempty_prefixes, SAMPLE_FILE_COUNT))
        are_all_negatives = not sample and pairs[paths[0]]
        if not (any(map(LABEL_LINE_PATTERN.match, sample)) or are_all_negatives):
            continue
        for path in paths:
            if pairs[path] or LABEL_LINE_PATTERN.match(read_file_prefix(path, PREFIX_BYTES)):
                label_pairs[path] = pairs[path]
    return label_pairs


def _read_configs(yaml_files: list[Path], catalog: FileCatalog) -> dict[Path, list[YoloConfig]]:
    """Read `yaml_files` and the class lists of `catalog`, by directory and in order of precedence."""
    paths = yaml_files or [
        path for path in catalog.other_files if path.suffix in YAML_SUFFIXES and _has_names_key(path)
    ]
    class_lists = [path for path in catalog.other_files if CLASS_LIST_PATTERN.fullmatch(path.as_posix())]
    configs_by_directory = defaultdict(list)
    for path in (*paths, *class_lists):
        with wrap_read_errors(path, "YOLO's class names"):
            configs_by_directory[path.parent].append(_read_config(path))
    for first, *other_configs in configs_by_directory.values():
        for other in other_configs:
            if other.path in yaml_files and other.names != first.names:
                raise WsodError(
                    f"data: {first.path} and {other.path} name different classes. Give one as DATA."
                )
    return configs_by_directory


def _read_config(path: Path) -> YoloConfig:
    if path.suffix.lower() == ".json":
        categories = json.loads(path.read_bytes())["categories"]
        return YoloConfig(path, {int(category["id"]): category["name"] for category in categories})
    if path.suffix.lower() not in YAML_SUFFIXES:
        return YoloConfig(path, dict(enumerate(read_lines(path))))
    content = yaml.load(path.read_bytes(), yaml.BaseLoader)  # scalars stay strings, so `no` can be a class
    names = content["names"]
    if isinstance(names, str):
        raise ValueError("`names` must be a list of classes")
    items = enumerate(names) if isinstance(names, list) else names.items()
    names_by_id = {int(class_id): name for class_id, name in items}
    entries = {split: content.get(split) or [] for split in ("train", "val", "test")}
    splits = {split: [entry] if isinstance(entry, str) else entry for split, entry in entries.items()}
    row_format = RowFormat(math.prod(map(int, content["kpt_shape"]))) if "kpt_shape" in content else None
    return YoloConfig(path, names_by_id, splits, row_format)


def _find_nearest_directory(directory: Path, candidates: list[Path]) -> Path | None:
    def rank_candidate(candidate: Path) -> tuple[int, int]:
        return len(os.path.commonprefix([directory.parts, candidate.parts])), -len(candidate.parts)

    return max(candidates, key=rank_candidate, default=None)


def _read_label_set(pairs: LabelFilePairs, yolo_config: YoloConfig | None, catalog: FileCatalog) -> Dataset:
    source = catalog.create_source(TITLE, list(pairs))
    if not yolo_config:
        source.status = SourceStatus.UNCERTAIN
        source.warnings.append("The classes are numbers: no classes.txt or data.yaml names them.")
    unpaired_files = [] if catalog.is_for_run else [path for path, images in pairs.items() if not images]
    if unpaired_files:
        names = format_truncated_list([catalog.get_relative_path(path) for path in unpaired_files])
        source.warnings.append(f"No image matches {pluralize(len(unpaired_files), 'label file')}: {names}.")
    row_format = yolo_config.row_format if yolo_config else None
    with source.collect_errors(source.name):
        row_format = row_format or infer_row_format(_sample_rows(pairs))
    if row_format is None:
        return source
    are_images_required = catalog.is_for_run or len(unpaired_files) == len(pairs)
    for path, images in pairs.items():
        if images or are_images_required:
            with source.collect_errors(path):
                annotation = catalog.add_paired_image(source, path, images)
                annotation.coordinate_frame = NORMALIZED_FRAME
                _read_file(path, annotation, yolo_config, row_format, source)
    if yolo_config and yolo_config.splits and not catalog.is_for_run:
        _add_background_images(source, catalog)
    return source


def _sample_rows(pairs: LabelFilePairs) -> list[list[float]]:
    rows = []
    for path in islice(pairs, 0, None, max(len(pairs) // SAMPLE_FILE_COUNT, 1)):
        with suppress(WsodError):  # reported when the file is read
            rows += [[parse_number("a field", field) for field in fields[1:]] for fields in _read_rows(path)]
    return rows


def _read_rows(path: Path) -> dict[tuple[str, ...], int]:
    """Map the fields of each row of `path` to its line number. As in Ultralytics, duplicates count once."""
    with wrap_read_errors(path, "YOLO labels"):
        lines = path.read_text("utf-8-sig").splitlines()
    rows = (tuple(line.split()) for line in lines)
    return {fields: line_number for line_number, fields in enumerate(rows, 1) if fields}


def _read_file(
    path: Path,
    annotation: ImageAnnotation,
    yolo_config: YoloConfig | None,
    row_format: RowFormat,
    source: Dataset,
) -> None:
    for fields, line_number in _read_rows(path).items():
        try:
            class_id, *values = (parse_number("a field", field) for field in fields)
            label = _get_class_name(class_id, yolo_config)
            corners, is_prediction = parse_row(values, row_format)
        except WsodError as error:
            source.record_error(f"{path}, line {line_number}", error)
            continue
        annotation.add_box(make_box_annotation(label, corners))
        annotation.is_prediction |= is_prediction


def _get_class_name(class_id: float, yolo_config: YoloConfig | None) -> str:
    if not class_id.is_integer():
        raise WsodError(f"the first field is {class_id:g}, and must be a class number.")
    if yolo_config is None:
        return f"{class_id:g}"
    if class_id not in yolo_config.names:
        raise WsodError(
            f"the class number {class_id:g} is not among "
            f"the {len(yolo_config.names)} names in {yolo_config.path.name}."
        )
    return yolo_config.names[int(class_id)]


def _add_background_images(source: Dataset, catalog: FileCatalog) -> None:
    """As Ultralytics does, make negatives of the `catalog` images in the directories that `source` labels."""
    directories = {image_id.rpartition("/")[0] for image_id in source.annotations}
    previous_count = len(source.annotations)
    for image in catalog.images:
        is_labeled = catalog.get_relative_path(image) in source.annotations
        if not is_labeled and catalog.get_relative_directory(image) in directories:
            catalog.get_or_add_image(source, image)
    added_count = len(source.annotations) - previous_count
    if added_count:
        source.notes.append(
            f"No label file, which in YOLO means no object: {pluralize(added_count, 'image')}."
        )


def _read_splits(yolo_config: YoloConfig, catalog: FileCatalog) -> Iterator[Dataset]:
    parents = {image.parent for image in catalog.images}
    directories = {directory for parent in parents for directory in (parent, *parent.parents)}
    list_files = [
        path
        for path in catalog.other_files
        if path.suffix.lower() == ".txt" and not catalog.find_images_by_name(path.stem)
    ]
    candidates = [path for path in (*directories, *list_files) if path.is_relative_to(catalog.root)]
    config_path = yolo_config.path
    base_directory = config_path.parent if config_path.parent.is_relative_to(catalog.root) else catalog.root
    for split, entries in yolo_config.splits.items():
        for entry in entries:
            path = _resolve_split_entry(entry, base_directory, candidates)
            if path in list_files:
                yield read_image_list(path, split, catalog)
                continue
            source = Dataset(TITLE, [config_path], config_path.name, SourceStatus.SPLITS_ONLY)
            if path:
                for image in catalog.images:
                    if image.as_posix().startswith(f"{path.as_posix()}/"):
                        catalog.get_or_add_image(source, image, split)
                yield source
            elif split != "test":  # Roboflow writes `test` even if there is no such split
                source.warnings.append(
                    f"{config_path.name} has `{split}: {entry}`, and there is no such directory or list."
                )
                yield source


def _resolve_split_entry(entry: str, base_directory: Path, candidates: list[Path]) -> Path | None:
    """Match `entry` by suffix to `candidates` under `base_directory`: it may be another machine's path."""
    entry_parts = [part for part in PurePosixPath(entry.replace("\\", "/")).parts if part != ".."][::-1]
    ranks = {}
    for path in candidates:
        relative_path = path.relative_to(base_directory) if path.is_relative_to(base_directory) else path
        path_parts = list(relative_path.parts[::-1])
        common_count = len(os.path.commonprefix([entry_parts, path_parts]))
        is_complete = common_count in (len(entry_parts), len(path_parts)) or path.suffix.lower() == ".txt"
        if (common_count and is_complete) or entry_parts == path_parts:
            ranks[path] = (common_count, -len(path_parts))
    return max(ranks, key=ranks.__getitem__, default=None)
