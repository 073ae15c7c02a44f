"""Read a dataset's annotations. Every image and label file is either used or reported as unused."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from wsod.config.schema import Config
from wsod.data.annotations.catalog import DERIVED_DIRECTORY_PATTERN, CachedParser, FileCatalog, parse_uncached
from wsod.data.annotations.class_names import normalize_classes
from wsod.data.annotations.implicit_tags import add_directory_tags, read_implicit_tags
from wsod.data.annotations.records import UNTAGGED, Dataset, SourceStatus
from wsod.data.annotations.sources import (
    has_only_predictions,
    merge_sources,
    read_sources,
    select_trusted_sources,
)
from wsod.data.dataset.splits import assign_splits
from wsod.data.files import DirectoryListing, list_directory
from wsod.data.images.video_suffixes import VIDEO_SUFFIXES
from wsod.errors import WsodError, suggest_closest
from wsod.runtime.text import format_truncated_list, pluralize

LABEL_DIRECTORIES = ("annotations", "labels", "metadata")
LABEL_SUFFIXES = (
    *(".csv", ".tsv", ".xlsx", ".xls", ".xlsm", ".ods", ".numbers", ".parquet", ".json", ".jsonl", ".ndjson"),
    *(".xml", ".txt", ".yaml", ".yml", ".mat", ".ddb"),
)
UNSUPPORTED_MEDIA_SUFFIXES = (
    *(".cr2", ".cr3", ".nef", ".arw", ".dng", ".orf", ".raf", ".rw2", ".pef", ".dcm", ".psd", ".jxl", ".exr"),
    *VIDEO_SUFFIXES,
)


def read_dataset(data: Path, config: Config, parse_cached: CachedParser = parse_uncached) -> Dataset:
    """Read the annotations of the selected splits, and add the untagged images.

    Args:
        data: The dataset's directory, or a label file.
        config: The run's settings.
        parse_cached: Applies a parser to a file, possibly through a cache.

    Returns:
        The dataset. Errors in individual files and rows are collected in its `problems`.
    """
    catalog, listing = _build_catalog(data, config, parse_cached)
    sources = read_sources(catalog, config)
    selected = select_trusted_sources(sources)
    if data.is_file() or config.reader.labels:
        _reject_unusable_sources(sources, selected)
    if any(
        source.status is SourceStatus.CONFIRMED and not has_only_predictions(source) for source in selected
    ):
        dataset = merge_sources(selected, union_tags=bool(config.reader.labels))
        if data.is_dir():
            add_directory_tags(dataset, catalog, config.reader)
    elif data.is_dir() and (implicit := read_implicit_tags(catalog, config.reader, selected)):
        dataset = implicit
        selected = []
    elif selected:
        dataset = merge_sources(selected, union_tags=bool(config.reader.labels))
    elif config.boxes and Path(config.boxes).is_relative_to(data):  # the only labels are in `boxes`
        return read_dataset(data, config.model_copy(update={"boxes": None}), parse_cached)
    else:
        raise _make_no_labels_error(data, catalog, config, sources, listing)
    unread_sources = [source for source in sources if not any(source is candidate for candidate in selected)]
    _apply_split_lists(
        dataset, [source for source in unread_sources if source.status is SourceStatus.SPLITS_ONLY]
    )
    _report_unlabeled_objects(dataset)
    _drop_unconfirmed_labels(dataset)
    normalize_classes(dataset, config.reader)
    assign_splits(dataset, config)
    if not dataset.problems:
        _add_untagged_images(dataset, catalog, is_data_directory=data.is_dir())
    _note_unread_files(dataset, catalog, unread_sources, listing)
    return dataset


def _build_catalog(
    data: Path, config: Config, parse_cached: CachedParser
) -> tuple[FileCatalog, DirectoryListing]:
    data_directory = data
    if data.is_file():
        data_directory = data.parent.parent if data.parent.name.lower() in LABEL_DIRECTORIES else data.parent
    image_root = config.reader.images or data_directory
    listing = list_directory(image_root)
    other_files = listing.other_files
    if image_root != data_directory:
        other_files = (
            list_directory(data_directory).other_files if data.is_dir() else sorted(data.parent.iterdir())
        )
    label_files = [data] if data.is_file() else other_files
    if config.reader.labels:
        label_files = [
            path
            for name in config.reader.labels
            for path in _find_label_files(data_directory, image_root, name, other_files)
        ]
    elif config.boxes and data.is_dir() and Path(config.boxes) != data:
        label_files = [path for path in label_files if not path.is_relative_to(config.boxes)]
    return FileCatalog(image_root, listing.images, label_files, other_files, parse_cached), listing


def _find_label_files(data_directory: Path, image_root: Path, name: str, files: Sequence[Path]) -> list[Path]:
    """Resolve `name` against `data_directory` or `image_root` to one file, or to the `files` below it."""
    # Messages print paths relative to `image_root`, so users may copy them from there.
    for base in (data_directory, image_root):
        location = Path(os.path.normpath(base / name))
        matches = (
            [location] if location.is_file() else [path for path in files if path.is_relative_to(location)]
        )
        if matches:
            return matches
    names = {path.relative_to(data_directory).parts[0] for path in files}
    raise WsodError(
        f"reader.labels: {data_directory} has no '{name}'. {suggest_closest(name, names, list_all=False)}"
    )


def _reject_unusable_sources(sources: list[Dataset], selected: list[Dataset]) -> None:
    """Raise if the user named `sources` that hold predictions, or unrelated ones with none `selected`."""
    for source in sources:
        is_unrelated = source.status is SourceStatus.UNRELATED and not selected
        if source.status is SourceStatus.PREDICTED or is_unrelated:
            raise WsodError(source.problems[0])


def _make_no_labels_error(
    data: Path, catalog: FileCatalog, config: Config, sources: list[Dataset], listing: DirectoryListing
) -> WsodError:
    layout = config.reader.layout
    expected = "labels" if layout == "auto" else f"labels in the layout '{layout}'"
    diagnostics = Dataset("", notes=[problem for source in sources for problem in source.problems][:5])
    _note_unread_files(diagnostics, catalog, [], listing)
    headline = (
        f"data: {data} has {pluralize(len(catalog.images), 'image')} and no {expected} that wsod knows. "
        "The simplest is a table with the columns `image,tags`."
    )
    return WsodError("\n  ".join([headline, *diagnostics.notes]))


def _apply_split_lists(dataset: Dataset, split_lists: list[Dataset]) -> None:
    """Assign the splits in `split_lists` to `dataset`. An image in several lists is a training image."""
    if dataset.splits_chosen or not split_lists:
        return
    priorities = {"trainval": 0, "train": 2}
    listed = [example for source in split_lists for example in source.annotations.values()]
    listed.sort(key=lambda example: priorities.get(str(example.split), 1))
    splits = {example.path: example.split for example in listed}
    for example in dataset.annotations.values():
        if example.split != UNTAGGED:
            example.split = splits.get(example.path) or example.split
    dataset.notes.append(
        f"Splits are from {format_truncated_list(dict.fromkeys(source.name for source in split_lists))}."
    )
    dataset.warnings += [warning for source in split_lists for warning in source.warnings]


def _report_unlabeled_objects(dataset: Dataset) -> None:
    untagged = [example for example in dataset.annotations.values() if example.split == UNTAGGED]
    image_ids = [example.image_id for example in untagged if example.has_unlabeled_object]
    if not image_ids:
        return
    messages = dataset.problems if len(untagged) == len(dataset.annotations) else dataset.warnings
    messages.append(
        f"{dataset.name}: a box or object has no class label in {pluralize(len(image_ids), 'image')}: "
        f"{format_truncated_list(image_ids, 6)}. "
        "Such an image is untagged until each of its objects has a class."
    )


def _drop_unconfirmed_labels(dataset: Dataset) -> None:
    for example in dataset.annotations.values():
        if example.split == UNTAGGED:
            example.boxes = []
            example.tags = {}
    predicted = [
        example for example in dataset.annotations.values() if example.is_prediction and example.boxes
    ]
    for example in predicted:
        example.boxes = []
        example.tags = dict.fromkeys(example.tags)
    if predicted:
        dataset.notes.append(
            f"The boxes of {pluralize(len(predicted), 'image')} are a model's predictions. "
            "They provide tags, and are not used as ground truth."
        )


def _add_untagged_images(dataset: Dataset, catalog: FileCatalog, is_data_directory: bool) -> None:
    known_paths = {str(example.path) for example in dataset.annotations.values()}
    known_paths.update(map(str, dataset.excluded_images))
    excluded_by_reason = defaultdict(list)
    for path in catalog.images:
        if str(path) in known_paths:
            continue
        if dataset.splits_chosen:
            excluded_by_reason["in none of the chosen lists"].append(path)
        elif not is_data_directory:
            excluded_by_reason["not in the labels, but included if DATA is their directory"].append(path)
        elif DERIVED_DIRECTORY_PATTERN.search(catalog.get_relative_directory(path)):
            excluded_by_reason["masks or copies, by their directory's name"].append(path)
        else:
            catalog.get_or_add_image(dataset, path, UNTAGGED)
    for reason, paths in excluded_by_reason.items():
        dataset.excluded_images += paths
        dataset.notes.append(f"Left out ({reason}): {_summarize_images(catalog, paths)}.")
    untagged = [example.path for example in dataset.annotations.values() if example.split == UNTAGGED]
    if untagged:
        dataset.notes.append(f"Untagged (inference only): {_summarize_images(catalog, untagged)}.")


def _note_unread_files(
    dataset: Dataset, catalog: FileCatalog, unread_sources: list[Dataset], listing: DirectoryListing
) -> None:
    files = defaultdict(list, listing.skipped_paths)
    for source in unread_sources:
        if source.status is SourceStatus.PREDICTED or has_only_predictions(source):
            files["a model's predictions"] += source.files
        elif source.status is not SourceStatus.SPLITS_ONLY:
            files["no labels that wsod knows"] += source.files
    files["no labels that wsod knows"] += catalog.find_unclaimed_files(*LABEL_SUFFIXES)
    files["keywords, which reader.layout=keywords reads"] = catalog.find_unclaimed_files(".xmp")
    files["videos or raw images"] = catalog.find_unclaimed_files(*UNSUPPORTED_MEDIA_SUFFIXES)
    if catalog.label_files is not catalog.other_files:
        unselected = sorted(set(catalog.other_files) - set(catalog.label_files))
        files["not selected"] = [path for path in unselected if path.suffix.lower() in LABEL_SUFFIXES]
    used_paths = set(map(str, dataset.files))
    for reason, paths in files.items():
        if names := [catalog.get_relative_path(path) for path in paths if str(path) not in used_paths]:
            dataset.notes.append(f"Not read ({reason}): {format_truncated_list(names)}.")


def _summarize_images(catalog: FileCatalog, paths: list[Path]) -> str:
    connector = "such as " if len(paths) > 1 else ""
    return f"{pluralize(len(paths), 'image')}, {connector}{catalog.get_relative_path(paths[0])}"
