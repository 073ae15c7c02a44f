"""Read tags that no label file holds: keywords in image metadata, or class directories."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from wsod.config.reader import ReaderSettings
from wsod.data.annotations.catalog import FileCatalog
from wsod.data.annotations.class_names import normalize_class_name
from wsod.data.annotations.readers.folders import ClassDirectoryTree
from wsod.data.annotations.readers.keywords import read_keywords
from wsod.data.annotations.records import UNTAGGED, Dataset, SourceStatus
from wsod.data.annotations.sources import has_only_predictions
from wsod.errors import WsodError
from wsod.runtime.text import format_quoted_list, format_truncated_list, pluralize

KEYWORD_SAMPLE_SIZE = 300  # images, approximately
MIN_KEYWORD_FRACTION = 0.2  # of the images: fewer may be stock images that came with keywords
MIN_AGREEMENT = 0.9
UNSUPPORTED_TABLE_SUFFIXES = (".xls", ".xlsm", ".ods", ".numbers", ".parquet", ".ddb")
TEXT_SUFFIXES = (".json", ".jsonl", ".ndjson", ".xml", ".txt", ".yaml", ".yml")
DOCUMENTATION_FILE_PATTERN = re.compile(
    r"licen[cs]e|readme|credits|attribution|md5|sha\d|checksum|manifest|file_?list|urls", re.I
)
MAX_FILES_SEARCHED = 50
AMBIGUITY_HEADLINE = "data: the tags have two possible sources."


def read_implicit_tags(
    catalog: FileCatalog, settings: ReaderSettings, other_sources: Sequence[Dataset]
) -> Dataset | None:
    """Read tags from keywords or class directories, for a dataset without a confirmed label file.

    Args:
        catalog: The dataset's files.
        settings: The `reader` settings.
        other_sources: Tables that may hold tags, and model predictions.

    Returns:
        The tags, or None if `other_sources` take precedence or there are no implicit tags.

    Raises:
        WsodError: Two sources are plausible and disagree.
    """
    if settings.layout == "keywords":
        return read_keywords(catalog, catalog.images, settings)
    if settings.layout not in ("auto", "folders") or settings.labels:
        return None
    tree = ClassDirectoryTree(catalog)
    if settings.layout == "folders" or settings.class_level:
        return tree.read_tags(settings, is_required=True)
    tables = [source for source in other_sources if _is_plausible_source(source, catalog)]
    keyword_sample = _sample_keywords(catalog, catalog.images, settings)
    if tables:
        table = tables[0]
        if tree.class_levels and not all(_agrees_with_directories(source, tree) for source in tables):
            description = f"{table.name}{_format_class_names(table)}"
            raise _make_ambiguity_error(tree, description, f"set reader.labels={table.name}")
        return tree.read_tags(settings) if tree.class_levels and table.problems else None
    if (
        keyword_sample
        and _are_keywords_informative(keyword_sample)
        and not _agrees_with_directories(keyword_sample, tree, as_only_tag=True)
    ):
        if tree.class_levels and not _do_keywords_span_directories(keyword_sample, tree):
            description = f"the image keywords{_format_class_names(keyword_sample)}"
            raise _make_ambiguity_error(tree, description, "set reader.layout=keywords")
        return read_keywords(catalog, catalog.images, settings)
    if tree.class_levels:
        _check_unrecognized_label_files(catalog, tree)
    elif other_sources:
        return None
    elif keyword_sample:
        return read_keywords(catalog, catalog.images, settings)
    dataset = tree.read_tags(settings)
    if dataset and keyword_sample:
        examples = format_quoted_list(sorted(keyword_sample.get_class_names()))
        dataset.notes.append(f"Keywords such as {examples} are not read (reader.layout).")
    return dataset


def add_directory_tags(dataset: Dataset, catalog: FileCatalog, settings: ReaderSettings) -> None:
    """Tag the images that the label files omit, if the class directories agree with those files.

    Args:
        dataset: The parsed label files. It is modified in place.
        catalog: The dataset's files.
        settings: The `reader` settings.
    """
    if settings.layout != "auto" or settings.labels or dataset.splits_chosen or dataset.problems:
        return
    if len(dataset.annotations) >= len(catalog.images):
        return
    tree = ClassDirectoryTree(catalog)
    if not (dataset.get_class_names() and _agrees_with_directories(dataset, tree)):
        _check_remaining_keywords(dataset, catalog, settings)
        return
    level = max(tree.class_levels, key=lambda level: _compute_agreement(dataset, tree, level))
    directory_tags = tree.read_tags(settings.model_copy(update={"class_level": level + 1}))
    if not directory_tags:
        return
    added = {
        image_id: annotation
        for image_id, annotation in directory_tags.annotations.items()
        if image_id not in dataset.annotations
    }
    if added:
        dataset.annotations |= added
        dataset.notes.append(
            f"The labels agree with the class directories, which tag the other {len(added):,} images."
        )


def _check_remaining_keywords(dataset: Dataset, catalog: FileCatalog, settings: ReaderSettings) -> None:
    remaining = [
        image for image in catalog.images if catalog.get_relative_path(image) not in dataset.annotations
    ]
    if len(remaining) <= len(dataset.annotations):
        return
    keyword_sample = _sample_keywords(catalog, remaining, settings)
    if keyword_sample and _are_keywords_informative(keyword_sample):
        raise WsodError(
            f"{AMBIGUITY_HEADLINE}\n  {dataset.name} tags "
            f"{pluralize(len(dataset.annotations), 'image')}{_format_class_names(dataset)}. "
            f"To read those, set reader.labels={dataset.name}"
            f"\n  The other images have keywords{_format_class_names(keyword_sample)}. "
            "To read those, set reader.layout=keywords"
        )


def _sample_keywords(
    catalog: FileCatalog, images: Sequence[Path], settings: ReaderSettings
) -> Dataset | None:
    step = (len(images) // KEYWORD_SAMPLE_SIZE) | 1  # odd, so at least 1
    return read_keywords(catalog, images[::step], settings)


def _is_plausible_source(source: Dataset, catalog: FileCatalog) -> bool:
    """Return whether `source` has human labels, or predictions for most images of `catalog`."""
    covers_majority = 2 * len(source.annotations) > len(catalog.images)
    return (source.status is SourceStatus.CONFIRMED and covers_majority) or not has_only_predictions(source)


def _make_ambiguity_error(tree: ClassDirectoryTree, other_source: str, instruction: str) -> WsodError:
    directory_names = format_quoted_list(tree.list_names(tree.class_levels[0]))
    return WsodError(
        f"{AMBIGUITY_HEADLINE}"
        f"\n  The directory names give {directory_names}. To read those, set reader.layout=folders"
        f"\n  Or they are in {other_source}. To read those, {instruction}"
    )


def _format_class_names(source: Dataset) -> str:
    class_names = sorted(source.get_class_names())
    return f": {format_quoted_list(class_names)}" if class_names else ""


def _are_keywords_informative(sample: Dataset) -> bool:
    """Return whether keywords distinguish the images of `sample`, unlike a credit or a few stock images."""
    tag_sets = [frozenset(annotation.tags) for annotation in sample.annotations.values() if annotation.tags]
    are_common = len(tag_sets) >= MIN_KEYWORD_FRACTION * len(sample.annotations)
    are_repeated = len(tag_sets) >= 10 and 2 * len(sample.get_class_names()) <= len(tag_sets)
    return len(set(tag_sets)) > 1 and (are_common or are_repeated)


def _compute_agreement(
    source: Dataset, tree: ClassDirectoryTree, level: int, as_only_tag: bool = False
) -> float:
    """Return the fraction of tagged images in `source` that are tagged with their `tree` name at `level`.

    With `as_only_tag`, an image with further tags does not count.
    """
    match_count = 0
    tagged_count = 0
    for annotation in source.annotations.values():
        if not annotation.tags:
            continue
        tags = set(map(normalize_class_name, annotation.tags))
        name = normalize_class_name(tree.get_directory_name(annotation.path, level) or "")
        tagged_count += 1
        match_count += (tags == {name}) if as_only_tag else (name in tags)
    return match_count / max(tagged_count, 1)


def _agrees_with_directories(source: Dataset, tree: ClassDirectoryTree, as_only_tag: bool = False) -> bool:
    return any(
        _compute_agreement(source, tree, level, as_only_tag) >= MIN_AGREEMENT for level in tree.class_levels
    )


def _do_keywords_span_directories(sample: Dataset, tree: ClassDirectoryTree) -> bool:
    """Return whether a few keywords tag most of `sample` across `tree`, which then groups by site or date."""
    tagged = [annotation for annotation in sample.annotations.values() if annotation.split != UNTAGGED]
    if 2 * len(tagged) < len(sample.annotations) or 4 * len(sample.get_class_names()) > len(tagged):
        return False
    label_directory_pairs = {
        (label, tree.get_directory_name(annotation.path, tree.class_levels[0]))
        for annotation in tagged
        for label in annotation.tags
    }
    directory_counts = Counter(label for label, _ in label_directory_pairs)
    confined_count = sum(
        any(directory_counts[label] == 1 for label in annotation.tags) for annotation in tagged
    )
    if 2 * confined_count >= len(tagged):
        return False
    return not any(_compute_agreement(sample, tree, level) for level in tree.class_levels)


def _check_unrecognized_label_files(catalog: FileCatalog, tree: ClassDirectoryTree) -> None:
    paths = _find_unrecognized_label_files(catalog)
    if paths:
        names = format_truncated_list([catalog.get_relative_path(path) for path in paths])
        raise _make_ambiguity_error(
            tree, f"{names}, in an unsupported format", "pass a table `image,tags` as DATA"
        )


def _find_unrecognized_label_files(catalog: FileCatalog) -> list[Path]:
    """Return the unclaimed files of `catalog` that are tables, are per-image, or contain image names."""
    text_files = [
        path
        for path in catalog.find_unclaimed_files(*TEXT_SUFFIXES)
        if not DOCUMENTATION_FILE_PATTERN.search(path.name)
    ]
    per_image_files = [path for path in text_files if catalog.find_images_by_name(path.stem)]
    if 4 * len(per_image_files) > len(catalog.images):
        return per_image_files
    other_files = [path for path in text_files if not catalog.find_images_by_name(path.stem)]
    return [
        *catalog.find_unclaimed_files(*UNSUPPORTED_TABLE_SUFFIXES),
        *filter(catalog.is_any_image_named_in, other_files[:MAX_FILES_SEARCHED]),
    ]
