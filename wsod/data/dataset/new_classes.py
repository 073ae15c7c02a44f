"""Warn when a class arrives with new images, since the earlier images then count as negatives for it."""

import json
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from wsod.artifacts.migrations import read_images_table, read_model_description
from wsod.artifacts.run_record import list_history
from wsod.data.annotations.records import UNTAGGED, ImageAnnotation
from wsod.errors import WsodError
from wsod.runtime.shell import format_command
from wsod.runtime.text import format_quoted_list, pluralize
from wsod.values import ImageRecord

MAX_SUGGESTED_DIRECTORIES = 4


def warn_of_new_classes(
    run_directory: Path,
    examples: Sequence[ImageAnnotation],
    images: Sequence[ImageRecord],
    configured_classes: Collection[str],
) -> Iterator[str]:
    """Yield a warning for each earlier model that lacks a class which none of its images has now.

    Args:
        run_directory: The run whose current and earlier models are compared with the data.
        examples: The run's images with their tags.
        images: The record of each example.
        configured_classes: The classes in the setting `unchecked`, for which the user has decided.
    """
    pending = {label for example in examples if example.split == "train" for label in example.tags}
    pending -= set(configured_classes)
    for directory in (run_directory, *reversed(list_history(run_directory))):
        with suppress(OSError, ValueError, WsodError):  # no model, or a damaged run
            added = pending - set(read_model_description(directory / "model")["classes"])
            if not added:
                continue
            pending -= added
            earlier = _find_earlier_examples(directory, examples, images)
            added -= {label for example in earlier for label in example.tags}  # renamed, or annotated since
            if added and earlier:
                yield _format_warning(sorted(added), earlier, examples)


def _find_earlier_examples(
    run_directory: Path, examples: Sequence[ImageAnnotation], images: Sequence[ImageRecord]
) -> list[ImageAnnotation]:
    rows = [row for row in read_images_table(run_directory).to_pylist() if row["split"] != UNTAGGED]
    keys = {row["pixel_digest"] or row["image_id"] for row in rows}
    return [
        example
        for example, image in zip(examples, images, strict=True)
        if example.split != UNTAGGED and (image.pixel_digest in keys or image.image_id in keys)
    ]


def _find_exclusive_ancestor(image_id: str, later_directories: Collection[PurePosixPath]) -> str:
    """Return the outermost directory of `image_id` that is not in `later_directories`, or else the id."""
    for directory in reversed(PurePosixPath(image_id).parents):
        if directory not in later_directories:
            return str(directory)
    return image_id


def _format_warning(
    labels: list[str], earlier: Sequence[ImageAnnotation], examples: Sequence[ImageAnnotation]
) -> str:
    earlier_ids = {example.image_id for example in earlier}
    later_ids = {example.image_id for example in examples if example.split != UNTAGGED} - earlier_ids
    later_directories = {parent for image_id in later_ids for parent in PurePosixPath(image_id).parents}
    patterns = {_find_exclusive_ancestor(image_id, later_directories) for image_id in earlier_ids}
    suggestion = sorted(patterns) if len(patterns) <= MAX_SUGGESTED_DIRECTORIES else ["GLOB_OF_THEIR_IDS"]
    settings = (json.dumps(dict.fromkeys(labels, value), ensure_ascii=False) for value in (suggestion, []))
    unchecked_option, negative_option = (format_command([f"unchecked={setting}"]) for setting in settings)
    return (
        f"{format_quoted_list(labels)} came with new images, "
        f"so the {pluralize(len(earlier), 'earlier image')} count as "
        f"negatives. If they were not annotated for it, add --set {unchecked_option}. "
        f"If it is absent from them, --set {negative_option} removes this warning."
    )
