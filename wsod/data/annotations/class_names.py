"""Normalize class names: merge spelling variants, and drop tags that are not classes."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence

from wsod.config.reader import ReaderSettings
from wsod.data.annotations.boxes import BoxAnnotation
from wsod.data.annotations.records import UNTAGGED, Dataset, ImageAnnotation
from wsod.errors import WsodError, suggest_closest
from wsod.runtime.text import format_quoted_list, format_truncated_list, pluralize

SPREADSHEET_ERROR_PATTERN = re.compile(r"#(n/a|n/v|nv|n/b|n/d|[^\W\d]+[!?]|div/0!)")
MAX_SYMBOL_LENGTH = 2  # in a name this short, case may distinguish classes


def normalize_class_name(label: str) -> str:
    """Return the comparison key of `label`, which ignores case, word separators and trailing periods."""
    folded = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
    return re.sub(r"(?<=\w)[ _-]+(?=\w)", " ", folded)


class ClassNames:
    """Matches labels to `classes`, the class names of a dataset, whatever their spelling."""

    def __init__(self, classes: Collection[str]) -> None:
        self._classes = set(classes)
        self._classes_by_key: dict[str, list[str]] = {}
        for name in sorted(self._classes):
            self._classes_by_key.setdefault(normalize_class_name(name), []).append(name)

    def find_candidates(self, label: str) -> list[str]:
        """Return the class that equals `label`, or else the sorted classes that are variants of it."""
        if label in self._classes:
            return [label]
        return self._classes_by_key.get(normalize_class_name(label), [])

    def normalize(self, boxes: Sequence[BoxAnnotation]) -> list[BoxAnnotation]:
        """Replace each label of `boxes` by its class name. An unknown label is unchanged."""
        return [box._replace(label=self._resolve_label(box.label)) for box in boxes]

    def validate(self, boxes: Sequence[BoxAnnotation]) -> None:
        """Raise WsodError if one of `boxes` has an unknown label."""
        for box in boxes:
            if not self.find_candidates(box.label):
                raise WsodError(f"'{box.label}' is not a class. {suggest_closest(box.label, self._classes)}")

    def _resolve_label(self, label: str) -> str:
        candidates = self.find_candidates(label) or [label]
        key = normalize_class_name(label)
        return key if key in candidates else candidates[-1]


def normalize_classes(dataset: Dataset, settings: ReaderSettings) -> None:
    """Apply `no_object`, `no_tag`, `merge_spellings` and `classes` of `settings` to `dataset`, in place."""
    annotations = dataset.annotations.values()
    label_counts = Counter(label for annotation in annotations for label in annotation.tags)
    box_labels = {box.label for annotation in annotations for box in annotation.boxes}
    label_counts.update(box_labels)

    class_keys = set(map(normalize_class_name, settings.classes))
    no_object_keys = set(map(normalize_class_name, settings.no_object)) - class_keys
    no_tag_keys = set(map(normalize_class_name, settings.no_tag)) - class_keys
    tag_only_labels = sorted(label_counts.keys() - box_labels)  # a label with a box is always a class
    no_object_labels = [label for label in tag_only_labels if normalize_class_name(label) in no_object_keys]
    no_tag_labels = [
        label
        for label in tag_only_labels
        if normalize_class_name(label) in no_tag_keys or SPREADSHEET_ERROR_PATTERN.fullmatch(label.lower())
    ]
    if no_object_labels:
        dataset.notes.append(
            f"Read as no object: {format_quoted_list(no_object_labels, 10)} (reader.no_object)."
        )
    if no_tag_labels:
        dataset.notes.append(
            "Not a class, so an image with no other tag is untagged: "
            f"{format_quoted_list(no_tag_labels, 10)} (reader.no_tag)."
        )

    renames: dict[str, str | None] = dict.fromkeys([*no_object_labels, *no_tag_labels])
    for label in renames:
        del label_counts[label]
    renames |= _merge_spellings(label_counts, settings, dataset)
    renames |= dict.fromkeys(_find_excluded_classes(label_counts, settings.classes, dataset))
    if not renames:
        return
    for annotation in annotations:
        if annotation.tags and annotation.tags.keys() <= set(no_tag_labels):
            annotation.split = UNTAGGED
        rename_classes(annotation, renames)


def rename_classes(annotation: ImageAnnotation, renames: Mapping[str, str | None]) -> None:
    """Apply `renames` to the tags and boxes of `annotation`. A class that maps to None is dropped."""
    old_tags = annotation.tags
    annotation.tags = {}
    for label, count in old_tags.items():
        if name := renames.get(label, label):
            annotation.add_tag(name, count)
    annotation.boxes = [
        box._replace(label=name) for box in annotation.boxes if (name := renames.get(box.label, box.label))
    ]


def _merge_spellings(
    label_counts: Counter[str], settings: ReaderSettings, dataset: Dataset
) -> dict[str, str]:
    """Map variants in `label_counts` to the most frequent, if `settings` allow, with a note in `dataset`."""
    if settings.merge_spellings is False:
        return {}
    keys = set(map(normalize_class_name, label_counts))
    labels_by_key = defaultdict(list)
    for label in sorted(label_counts, key=lambda label: (-label_counts[label], label.swapcase())):
        key = normalize_class_name(label)
        singular_key = key.removesuffix("s")
        labels_by_key[singular_key if singular_key in keys else key].append(label)
    variant_groups = [labels for labels in labels_by_key.values() if len(labels) > 1]
    if not variant_groups:
        return {}
    ambiguous_groups = list(filter(_may_be_distinct_classes, variant_groups))
    if settings.merge_spellings is None and ambiguous_groups:
        raise WsodError(
            f"data: are {format_quoted_list(ambiguous_groups[0])} one class? "
            "Set reader.merge_spellings=true if they are, or reader.merge_spellings=false."
        )
    renames = {label: labels[0] for labels in variant_groups for label in labels[1:]}
    examples = format_truncated_list([f"'{variant}' is '{name}'" for variant, name in renames.items()])
    dataset.notes.append(f"Spellings are merged: {examples} (reader.merge_spellings).")
    return renames


def _may_be_distinct_classes(labels: list[str]) -> bool:
    """Return whether the variant `labels` are symbols (`K`, `k`) or differ in number (`short`, `shorts`)."""
    return len(labels[0]) <= MAX_SYMBOL_LENGTH or len(set(map(normalize_class_name, labels))) > 1


def _find_excluded_classes(labels: Collection[str], classes: tuple[str, ...], dataset: Dataset) -> list[str]:
    if not classes:
        return []
    label_keys = set(map(normalize_class_name, labels))
    for name in classes:
        if normalize_class_name(name) not in label_keys and not dataset.problems:
            raise WsodError(f"reader.classes: no image has the tag '{name}'. {suggest_closest(name, labels)}")
    class_keys = set(map(normalize_class_name, classes))
    excluded = sorted(label for label in labels if normalize_class_name(label) not in class_keys)
    if excluded:
        dataset.notes.append(
            f"Excluded by reader.classes: {pluralize(len(excluded), 'tag')}, {format_quoted_list(excluded)}."
        )
    return excluded
