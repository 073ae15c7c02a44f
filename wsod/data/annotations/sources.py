"""Read every label source among a dataset's files, and merge those that agree."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from wsod.config.schema import Config
from wsod.data.annotations.boxes import NORMALIZED_FRAME, BoxAnnotation
from wsod.data.annotations.catalog import FileCatalog
from wsod.data.annotations.class_names import normalize_class_name
from wsod.data.annotations.readers import (
    camtrap_dp,
    coco,
    cvat,
    imagenet,
    label_studio,
    labelme,
    lists,
    open_images,
    table,
    voc,
    xml,
    yolo,
)
from wsod.data.annotations.records import UNTAGGED, Dataset, ImageAnnotation, SourceStatus
from wsod.data.output_markers import ExportMarker
from wsod.errors import WsodError
from wsod.runtime.text import format_truncated_list, pluralize

# By `reader.layout`. Specific formats precede general ones, since each reader claims the files it recognizes.
READERS = {
    "imagenet": imagenet,
    "voc": voc,
    "yolo": yolo,
    "cvat": cvat,
    "labelme": labelme,
    "coco": coco,
    "label_studio": label_studio,
    "xml": xml,
    "camtrap_dp": camtrap_dp,
    "open_images": open_images,
    "table": table,
}
# For the rounding in conversions between formats.
PIXEL_TOLERANCE = 2
NORMALIZED_TOLERANCE = 0.01


class SourcedAnnotation(NamedTuple):
    annotation: ImageAnnotation
    source: Dataset


def read_sources(catalog: FileCatalog, config: Config) -> list[Dataset]:
    """Run the readers that `config` enables on the files in `catalog`, and return every source found."""
    readers = [reader for layout, reader in READERS.items() if config.reader.layout in ("auto", layout)]
    sources = []
    for reader in (*readers, lists):
        reader_sources = reader.read_datasets(catalog, config)
        catalog.claim_files(path for source in reader_sources for path in source.files)
        sources += reader_sources
    for source in sources:
        _mark_exported_predictions(source, accept_edits=catalog.is_for_run)
    return sources


def _mark_exported_predictions(source: Dataset, accept_edits: bool) -> None:
    """Flag the labels in `source` that wsod exported. With `accept_edits`, edited files count as reviewed."""
    export = ExportMarker.find_enclosing(source.files[0]) if source.annotations else None
    if not export:
        return
    check_exported = export.is_unmodified if accept_edits else export.contains_file
    is_exported: dict[Path, bool] = {}
    for annotation in source.annotations.values():
        label_file = annotation.label_file or source.files[0]
        if label_file not in is_exported:
            is_exported[label_file] = check_exported(label_file)
        if is_exported[label_file]:
            annotation.is_prediction = not export.is_user_annotated(annotation.image_id, annotation.path)
            annotation.is_reviewed = not annotation.is_prediction
        elif annotation.label_file:  # the per-image label file was edited
            annotation.is_reviewed = True


def has_only_predictions(source: Dataset) -> bool:
    """Return whether `source` has tags, and all of them come from a model."""
    tagged = [annotation for annotation in source.annotations.values() if annotation.tags]
    return bool(tagged) and all(annotation.is_prediction for annotation in tagged)


def select_trusted_sources(sources: Sequence[Dataset]) -> list[Dataset]:
    """Select the `sources` to use. Confirmed human labels take precedence over all others."""
    usable_statuses = (SourceStatus.CONFIRMED, SourceStatus.UNCERTAIN)
    candidates = [source for source in sources if source.status in usable_statuses]
    human_sources = [source for source in candidates if not has_only_predictions(source)]
    confirmed = [source for source in human_sources if source.status is SourceStatus.CONFIRMED]
    if not confirmed:
        return human_sources or candidates
    if len(confirmed) == len(human_sources):
        return confirmed
    covered_paths = {annotation.path for source in confirmed for annotation in source.annotations.values()}

    def has_mostly_new_images(source: Dataset) -> bool:
        new_count = sum(annotation.path not in covered_paths for annotation in source.annotations.values())
        return 2 * new_count > len(source.annotations)

    return [
        source
        for source in human_sources
        if source.status is SourceStatus.CONFIRMED or has_mostly_new_images(source)
    ]


def merge_sources(sources: Sequence[Dataset], union_tags: bool = False) -> Dataset:
    """Merge label sources into the most complete one, in place.

    Args:
        sources: At least one source.
        union_tags: Whether to add up the tags of an image that several sources label. By default they
            must agree.

    Raises:
        WsodError: Two sources disagree on an image.
    """
    merged, *other_sources = sorted(sources, key=_rank_completeness, reverse=True)
    if not other_sources:
        return merged
    known = {
        annotation.path: SourcedAnnotation(annotation, merged) for annotation in merged.annotations.values()
    }
    for source in other_sources:
        merged.merge_messages(source)
        if not source.problems:
            _merge_source(merged, source, known, union_tags)
    return merged


def _merge_source(
    merged: Dataset, source: Dataset, known: dict[Path, SourcedAnnotation], union_tags: bool
) -> None:
    annotations = source.annotations.values()
    # A test table without tags has withheld them: its images are not negatives.
    are_tags_withheld = not source.get_class_names() and all(
        annotation.split == "test" for annotation in annotations
    )
    overlapping = [annotation for annotation in annotations if annotation.path in known]
    if not union_tags and not merged.problems:
        _check_agreement(source, overlapping, known)
    for annotation in overlapping:
        with merged.collect_errors(source.name):
            target = known[annotation.path].annotation
            _merge_annotation(target, annotation, union_tags, keep_split=merged.splits_chosen)
    if not merged.splits_chosen:
        for annotation in annotations:
            if annotation.path in known:
                continue
            if are_tags_withheld:
                annotation.split = UNTAGGED
            merged.annotations[annotation.image_id] = annotation
            known[annotation.path] = SourcedAnnotation(annotation, source)
    if overlapping:
        relation = "adds to" if union_tags else "agrees with"
        other_name = _format_source_name(known[overlapping[0].path].source)
        merged.notes.append(
            f"{source.name} {relation} {other_name} on {pluralize(len(overlapping), 'image')}."
        )


def _rank_completeness(source: Dataset) -> tuple[bool, int, int]:
    annotated_count = sum(bool(annotation.boxes) for annotation in source.annotations.values())
    tagged_count = sum(bool(annotation.tags) for annotation in source.annotations.values())
    return source.splits_chosen, annotated_count, tagged_count


def _check_agreement(
    source: Dataset, overlapping: list[ImageAnnotation], known: dict[Path, SourcedAnnotation]
) -> None:
    conflicts = [
        annotation
        for annotation in overlapping
        if not _do_annotations_agree(annotation, known[annotation.path].annotation)
    ]
    if not conflicts:
        return
    other_annotation, other_source = known[conflicts[0].path]
    lines = [
        f"data: two label sources disagree on {pluralize(len(conflicts), 'image')}, "
        f"such as {other_annotation.image_id}.",
        _format_alternative(other_annotation, other_source, source),
        _format_alternative(conflicts[0], source, other_source),
        "A list in reader.labels takes the union of its files' tags.",
    ]
    raise WsodError("\n  ".join(lines))


def _format_alternative(annotation: ImageAnnotation, source: Dataset, other_source: Dataset) -> str:
    return (
        f"{_format_source_name(source)} gives it {_format_annotation(annotation)}. "
        f"To read that, set {_suggest_setting(source, other_source)}"
    )


def _suggest_setting(source: Dataset, other_source: Dataset) -> str:
    """Return the assignment that selects `source` and excludes `other_source`."""
    contains_other = source.name == "." or other_source.name.startswith(f"{source.name}/")
    if len(source.files) > 1 and contains_other and source.layout != other_source.layout:
        layout = next(layout for layout, reader in READERS.items() if source.layout == reader.TITLE)
        return f"reader.layout={layout}"
    return f"reader.labels={source.name}"


def _format_source_name(source: Dataset) -> str:
    first_file = source.files[0]
    return source.name if source.name.endswith(first_file.name) else f"{source.name}/*{first_file.suffix}"


def _format_annotation(annotation: ImageAnnotation) -> str:
    boxes = [f"{box.label} at {box.format_corners()}" for box in annotation.boxes]
    tags = [label if count is None else f"{count} {label}" for label, count in annotation.tags.items()]
    return format_truncated_list(boxes or tags) or "no object"


def _do_annotations_agree(first: ImageAnnotation, second: ImageAnnotation) -> bool:
    if UNTAGGED in (first.split, second.split):
        return True
    if not (_has_tags_of(first, second) and _has_tags_of(second, first)):
        return False
    if not (first.boxes and second.boxes):
        return _do_counts_agree(first, second)
    is_normalized = first.coordinate_frame == NORMALIZED_FRAME
    if is_normalized == (second.coordinate_frame == NORMALIZED_FRAME):
        tolerance = NORMALIZED_TOLERANCE if is_normalized else PIXEL_TOLERANCE
    else:  # the image size is not known yet, so only the labels can be compared
        tolerance = float("inf")
    # A format conversion may have dropped VOC's difficult objects.
    return _do_boxes_agree(first.boxes, second.boxes, tolerance) or _do_boxes_agree(
        _drop_difficult(first.boxes), _drop_difficult(second.boxes), tolerance
    )


def _has_tags_of(annotation: ImageAnnotation, other: ImageAnnotation) -> bool:
    """Return whether each tag of `other` is a tag or a box label of `annotation`."""
    labels = [*annotation.tags, *(box.label for box in annotation.boxes)]
    return set(map(normalize_class_name, labels)).issuperset(map(normalize_class_name, other.tags))


def _do_counts_agree(first: ImageAnnotation, second: ImageAnnotation) -> bool:
    second_counts = {normalize_class_name(label): count for label, count in second.tags.items()}
    return all(
        count is None or second_counts.get(normalize_class_name(label)) in (None, count)
        for label, count in first.tags.items()
    )


def _drop_difficult(boxes: list[BoxAnnotation]) -> list[BoxAnnotation]:
    return [box for box in boxes if not box.difficult]


def _do_boxes_agree(first: list[BoxAnnotation], second: list[BoxAnnotation], tolerance: float) -> bool:
    """Return whether `first` and `second` have equal labels, and mean corners within `tolerance`."""
    first_labels = Counter(normalize_class_name(box.label) for box in first)
    second_labels = Counter(normalize_class_name(box.label) for box in second)
    differences = (
        sum(box.corners[index] for box in first) - sum(box.corners[index] for box in second)
        for index in range(4)
    )
    max_difference = tolerance * max(len(first), 1)
    return first_labels == second_labels and all(abs(value) <= max_difference for value in differences)


def _merge_annotation(
    target: ImageAnnotation, other: ImageAnnotation, union_tags: bool, keep_split: bool
) -> None:
    if other.split == UNTAGGED:
        return
    if not keep_split:
        if target.split == UNTAGGED:
            target.tags = other.tags
            target.split = other.split or None
        elif target.split in (None, "trainval"):
            target.split = other.split or target.split
        elif other.split not in (None, "trainval", target.split):
            raise WsodError(f"{target.image_id} is in two splits, {target.split} and {other.split}.")
    if not target.boxes and other.boxes:
        target.boxes = other.boxes
        target.coordinate_frame = other.coordinate_frame
        target.is_prediction = other.is_prediction
    elif union_tags and target.coordinate_frame == other.coordinate_frame:
        target.boxes += [box for box in other.boxes if box.label not in target.tags]
    for label, count in other.tags.items():
        if target.tags.get(label) is None and (union_tags or label in target.tags):
            target.tags[label] = count
