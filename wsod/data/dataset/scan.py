"""Read, validate and split a dataset, and build the tables that the pipeline's jobs read."""

import os
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, compress
from pathlib import Path
from typing import Protocol

import numpy as np

from wsod.artifacts.code_digests import compute_code_digest, open_code_cache
from wsod.artifacts.digests import FileCache, compute_digest
from wsod.config.schema import BUILT_IN_DATASETS, CACHE_DIRECTORY, DEMO_DATASET, Config
from wsod.data.annotations.boxes import (
    NORMALIZED_FRAME,
    FrameRelation,
    RotatedFrameError,
    compare_frame,
    convert_to_pixels,
)
from wsod.data.annotations.readers import folders
from wsod.data.annotations.records import UNTAGGED, Dataset, ImageAnnotation
from wsod.data.dataset.leakage import resolve_splits
from wsod.data.dataset.loading import read_dataset
from wsod.data.dataset.new_classes import warn_of_new_classes
from wsod.data.dataset.split_store import SplitStore
from wsod.data.dataset.splits import hash_to_unit_interval
from wsod.data.dataset.tag_warnings import find_tag_warnings
from wsod.data.dataset.unchecked import find_unchecked
from wsod.data.images.metadata import ImageMetadata, read_header_metadata, read_image_metadata
from wsod.data.images.near_duplicates import build_duplicate_graph
from wsod.data.images.scene_matching import add_scene_matches
from wsod.data.images.unread_content import describe_unread_content
from wsod.errors import WsodError
from wsod.runtime.progress import track_progress
from wsod.runtime.text import format_truncated_list, pluralize
from wsod.values import ImageRecord

THREAD_COUNT = 4
IMAGES_PER_TASK = 64
PARQUET_MAGIC = b"PAR1"
MAX_CLASSES = 2000
MAX_IMAGES_ALWAYS_DECODED = 3000  # up to this many, `skip_decode` has no effect

ImagePairs = list[tuple[ImageAnnotation, ImageMetadata]]


class CountConsumer(Protocol):
    """A node, as far as dataset validation needs to know it."""

    @property
    def reads_counts(self) -> bool: ...


@dataclass(frozen=True)
class DatasetScan:
    """A run's images, sorted by id, with their annotations and the diagnostics of reading them."""

    layout: str
    annotations: list[ImageAnnotation]
    images: list[ImageRecord]
    notes: list[str]
    warnings: list[str]
    problems: list[str]
    excluded_images: list[Path]  # the dataset's images that are not in the run
    split_store: SplitStore | None = None  # None unless the test images are a holdout
    unchecked: list[tuple[str, str]] = field(default_factory=list)  # (image id, label) pairs

    def build_table_rows(self) -> dict[str, list[tuple]]:
        """Return the rows of each data table.

        Counts and tags are in separate tables, so a corrected count retrains only the nodes that read counts.
        """
        training = [example for example in self.annotations if example.split == "train"]
        training_ids = {example.image_id for example in training}
        classes = {label for example in training for label in example.tags}
        # Appended to the training tables, so that they are in the key of every trained node.
        unchecked_rows = [
            (image_id, label, 0)
            for image_id, label in self.unchecked
            if image_id in training_ids and label in classes
        ]
        count_rows = _list_tag_rows(training)
        records = zip(self.images, self.annotations, strict=True)
        return {
            "unchecked": list(self.unchecked),
            "images": [(*image, example.is_private) for image, example in records],
            "tags": _list_tag_rows(self.annotations),
            "training_tags": [(image_id, label, None) for image_id, label, _ in count_rows] + unchecked_rows,
            "training_counts": count_rows + unchecked_rows,
            "truth": [(example.image_id, *box) for example in self.annotations for box in example.boxes],
        }

    def save_splits(self) -> None:
        """Persist the holdout assignments. Later runs in the same output directory keep them."""
        if self.split_store:
            self.split_store.save_splits(image for image in self.images if image.split != UNTAGGED)

    def find_missing_counts(self, nodes: Mapping[str, CountConsumer]) -> list[str]:
        """Return a problem if one of `nodes` needs object counts and no training image is fully counted."""
        training = (example for example in self.annotations if example.split == "train")
        if self.problems or any(example.tags and None not in example.tags.values() for example in training):
            return []
        return [
            f"nodes.{name} learns from counts, and no training image has them. Give boxes, or a table of "
            "`image,label,count`, or choose a preset that needs tags alone."
            for name, node in nodes.items()
            if node.reads_counts
        ][:1]


def _list_tag_rows(examples: list[ImageAnnotation]) -> list[tuple]:
    return [(example.image_id, *tag) for example in examples for tag in sorted(example.tags.items())]


def scan_dataset(
    config: Config, file_cache: FileCache, skip_decode: bool = False, output_directory: Path | None = None
) -> DatasetScan:
    """Read, validate and split the data. No assignment is persisted until `DatasetScan.save_splits`.

    Args:
        config: The run's settings.
        file_cache: Caches what is read from each file.
        skip_decode: Do not decode a large dataset that defines its split, and find only exact duplicates.
        output_directory: Where earlier runs stored their split and models. Defaults to `config.out`.
    """
    dataset = read_dataset(_prepare_data_path(config), config, file_cache.get_or_compute)
    class_count = len(dataset.get_class_names())
    if class_count > MAX_CLASSES:
        raise WsodError(
            f"data: it has {class_count:,} classes, and the limit is {MAX_CLASSES:,}. "
            "If the wrong column was read as tags, set reader.tag_column."
        )
    examples = _apply_image_limits(list(dataset.annotations.values()), config)
    read_metadata: Callable[[Path], ImageMetadata] = read_image_metadata
    if skip_decode and not dataset.has_random_holdout and len(examples) > MAX_IMAGES_ALWAYS_DECODED:
        read_metadata = read_header_metadata
        dataset.notes.append("Near-duplicates across the split are detected when a run starts.")
    pairs = _read_all_metadata(examples, dataset, file_cache, read_metadata)
    pairs = _convert_boxes_to_pixels(pairs, dataset)
    if dataset.layout == folders.TITLE:
        pairs = _merge_duplicate_files(pairs, dataset)
    output_directory = output_directory or config.out
    store = SplitStore(output_directory, config.holdout) if dataset.has_random_holdout else None
    pairs = _resolve_splits(pairs, dataset, config, file_cache, store)
    metadata_by_id = {example.image_id: metadata for example, metadata in pairs}
    # Applied again, since near-duplicates may have changed split.
    examples = _apply_image_limits([example for example, _ in pairs], config)
    images = [_build_record(example, metadata_by_id[example.image_id]) for example in examples]
    unchecked = find_unchecked(config.unchecked, examples, dataset)
    dataset.warnings += warn_of_new_classes(
        output_directory / str(config.name), examples, images, config.unchecked
    )
    dataset.warnings += describe_unread_content(example.path for example in examples)
    dataset.warnings += find_tag_warnings(examples)
    _report_unusable_data(dataset, examples, config.skip_bad_images)
    included_ids = {example.image_id for example in examples}
    dataset.excluded_images += [
        example.path for example in dataset.annotations.values() if example.image_id not in included_ids
    ]
    return DatasetScan(
        layout=dataset.layout,
        annotations=examples,
        images=images,
        notes=dataset.notes,
        warnings=dataset.warnings,
        problems=dataset.problems,
        excluded_images=dataset.excluded_images,
        split_store=store,
        unchecked=unchecked,
    )


def _report_unusable_data(dataset: Dataset, examples: list[ImageAnnotation], skip_bad_images: bool) -> None:
    if not skip_bad_images:
        dataset.problems += [f"{error} (skip_bad_images=true leaves it out)" for error in dataset.bad_images]
    elif dataset.bad_images:
        dataset.warnings.append(_format_skipped(dataset.bad_images, "image"))
    if not dataset.problems and not any(example.tags for example in examples if example.split == "train"):
        dataset.problems.append("data: no training image has a tag, so there is nothing to learn.")


def _build_record(example: ImageAnnotation, metadata: ImageMetadata) -> ImageRecord:
    return ImageRecord(example.image_id, str(example.path), str(example.split), *metadata[:4])


def _resolve_splits(
    pairs: ImagePairs, dataset: Dataset, config: Config, file_cache: FileCache, store: SplitStore | None
) -> ImagePairs:
    """Apply the stored splits and those of near-duplicates, and drop the images that would leak."""
    examples = [example for example, _ in pairs]
    all_metadata = [metadata for _, metadata in pairs]
    is_test = None
    if store:
        fixed_splits = store.find_splits([_build_record(*pair) for pair in pairs])
        # An image that was edited in place is new content, but its draw is its predecessor's split.
        previous_splits = store.get_splits_by_path()
        for example in examples:
            if example.split != UNTAGGED:
                example.split = previous_splits.get(str(example.path), example.split)
    else:
        fixed_splits = [None if example.split == UNTAGGED else example.split for example in examples]
        is_test = np.array([split == "test" for split in fixed_splits], bool)
        if not is_test.any():
            return pairs
    graph = build_duplicate_graph(all_metadata)
    if config.data not in BUILT_IN_DATASETS:  # a benchmark's split is used as it is published
        paths = [example.path for example in examples]
        graph = add_scene_matches(graph, paths, all_metadata, is_test, file_cache.get_or_compute_by_key)
    return list(compress(pairs, resolve_splits(examples, fixed_splits, graph, dataset, config.holdout)))


def _apply_image_limits(examples: list[ImageAnnotation], config: Config) -> list[ImageAnnotation]:
    """Subsample each split of `examples` to its limit in `config`, and sort the result by id."""
    limits = {
        "train": config.max_train_images,
        "test": config.max_test_images,
        UNTAGGED: config.max_test_images or config.max_train_images,  # so that a trial run stays fast
    }
    selected = []
    for split, limit in limits.items():
        members = [example for example in examples if example.split == split]
        if limit:
            members = sorted(members, key=lambda example: hash_to_unit_interval(example.image_id))[:limit]
        selected += members
    return sorted(selected, key=lambda example: example.image_id)


def _format_skipped(problems: list[str], noun: str) -> str:
    return (
        f"Skipped {pluralize(len(problems), noun)}: "
        f"{format_truncated_list([problem.rstrip('.') for problem in problems], 5)}."
    )


def write_tables(output_directory: Path, paths: dict[str, str], rows: dict[str, list[tuple]]) -> None:
    """Write each missing or truncated table's `rows` to its entry of `paths` below `output_directory`."""
    for name, path in paths.items():
        if not _is_complete_table(output_directory / path):
            from wsod.artifacts.tables import DATA_SCHEMAS, write_rows  # slow to import, and seldom needed

            write_rows(output_directory / path, DATA_SCHEMAS[name], rows[name])


def _is_complete_table(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return file.seek(-len(PARQUET_MAGIC), os.SEEK_END) > 0 and file.read() == PARQUET_MAGIC
    return False


def _read_all_metadata(
    examples: list[ImageAnnotation],
    dataset: Dataset,
    file_cache: FileCache,
    read_metadata: Callable[[Path], ImageMetadata],
) -> ImagePairs:
    """Pair each usable image with its metadata, and report the others to the dataset."""

    def try_read(example: ImageAnnotation) -> ImageMetadata | str:
        try:
            return ImageMetadata._make(file_cache.get_or_compute(example.path, read_metadata))
        except (WsodError, OSError) as error:
            return str(error)

    batches = [
        examples[start : start + IMAGES_PER_TASK] for start in range(0, len(examples), IMAGES_PER_TASK)
    ]
    pairs = []
    drawing_ids = []
    untagged_errors: list[str] = []
    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        results = chain.from_iterable(pool.map(lambda batch: list(map(try_read, batch)), batches))
        for example in track_progress(examples, "images checked", quiet_if_quick=True):
            result = next(results)
            if isinstance(result, str):
                errors = untagged_errors if example.split == UNTAGGED else dataset.bad_images
                errors.append(result)
            elif result.is_drawing:
                drawing_ids.append(example.image_id)
            else:
                pairs.append((example, result))
    if drawing_ids:
        dataset.notes.append(f"Not read (drawn by wsod): {format_truncated_list(drawing_ids)}.")
    if untagged_errors:  # only a warning, since training does not depend on them
        dataset.warnings.append(_format_skipped(untagged_errors, "untagged image"))
    return pairs


def _convert_boxes_to_pixels(pairs: ImagePairs, dataset: Dataset) -> ImagePairs:
    """Convert boxes in place, and drop those that may have been annotated before EXIF rotation."""
    valid_pairs = []
    transposed_ids = []
    ids_by_relation = defaultdict(list)
    for example, metadata in pairs:
        size = (metadata.width, metadata.height)
        if example.coordinate_frame != NORMALIZED_FRAME:
            relation = compare_frame(example.boxes, example.coordinate_frame, size)
            ids_by_relation[relation].append(example.image_id)
        try:
            example.boxes = convert_to_pixels(example.boxes, example.coordinate_frame, size)
        except RotatedFrameError:
            example.boxes = []
            transposed_ids.append(example.image_id)
        except WsodError as error:
            dataset.bad_images.append(f"{example.path}: {error}")
            continue
        valid_pairs.append((example, metadata))
    if image_ids := ids_by_relation[FrameRelation.RESIZED]:
        dataset.notes.append(
            f"The labels state another size for {pluralize(len(image_ids), 'image')}, so the boxes are "
            f"scaled: {format_truncated_list(image_ids)}."
        )
    if image_ids := ids_by_relation[FrameRelation.MISMATCHED]:
        dataset.warnings.append(
            f"The labels state a size with another aspect ratio for {pluralize(len(image_ids), 'image')}: "
            f"{format_truncated_list(image_ids)}. "
            "The boxes are read as pixels of the image, which is wrong if it was "
            "cropped or stretched after annotation."
        )
    if transposed_ids:
        dataset.warnings.append(
            f"The labels swap the width and height of {pluralize(len(transposed_ids), 'image')}: "
            f"{format_truncated_list(transposed_ids)}. "
            "Their tags are used, and their boxes are not."
        )
    return valid_pairs


def _merge_duplicate_files(pairs: ImagePairs, dataset: Dataset) -> ImagePairs:
    """Merge identical files in several class directories of a split into one image with all their tags."""
    unique_pairs: dict[tuple[str, str | None], tuple[ImageAnnotation, ImageMetadata]] = {}
    for example, metadata in pairs:
        is_split_random = dataset.has_random_holdout and example.split != UNTAGGED
        key = (metadata.digest, None if is_split_random else example.split)
        first, _ = unique_pairs.setdefault(key, (example, metadata))
        first.tags.update(example.tags)
        first.is_private |= example.is_private
    duplicate_count = len(pairs) - len(unique_pairs)
    if duplicate_count:
        dataset.notes.append(
            f"Left out as duplicates: {pluralize(duplicate_count, 'file')}. "
            "An image has the tags of all its duplicates."
        )
    return list(unique_pairs.values())


def _prepare_data_path(config: Config) -> Path:
    """Return the path of the data in `config`, downloading or generating a built-in dataset if needed."""
    if config.data not in BUILT_IN_DATASETS:
        return Path(config.data)
    if config.data != DEMO_DATASET:
        from wsod.data.dataset.downloads import download_dataset

        return download_dataset(config.data)
    settings = config.demo.model_dump()
    cache = config.out / CACHE_DIRECTORY
    code_digest = compute_code_digest(open_code_cache(cache), "wsod.data.dataset.demo")
    directory = cache / f"demo-{compute_digest(settings, code_digest)}"
    if not directory.exists():
        from wsod.data.dataset.demo import write_demo

        directory.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=directory.parent) as temp_directory:
            write_demo(Path(temp_directory, "demo"), **settings)
            shutil.move(Path(temp_directory, "demo"), directory)
    return directory
