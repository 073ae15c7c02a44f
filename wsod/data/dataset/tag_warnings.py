"""Warnings about tag distributions from which a class cannot be learned."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from wsod.data.annotations.records import ImageAnnotation
from wsod.runtime.text import format_quoted_list, format_truncated_list, pluralize

MIN_IMAGES_PER_CLASS = 10
MAX_CLASS_FREQUENCY = 0.9  # as a fraction of the training images
MAX_LISTED_CLASSES = 5


def find_tag_warnings(examples: Sequence[ImageAnnotation]) -> Iterator[str]:
    """Yield at most one warning each for ubiquitous, frequent, rare, co-occurring and unseen classes.

    Args:
        examples: The images of all splits, with their tags.
    """
    training = [example for example in examples if example.split == "train"]
    total = len(training)
    indices_by_class = defaultdict(list)
    for index, example in enumerate(training):
        for label in example.tags:
            indices_by_class[label].append(index)
    image_counts = {label: len(indices_by_class[label]) for label in sorted(indices_by_class)}

    ubiquitous = [label for label, count in image_counts.items() if count == total]
    if ubiquitous:
        yield f"{_format_subject(ubiquitous)} in every training image. Add negative images."

    frequent = [
        label for label, count in image_counts.items() if MAX_CLASS_FREQUENCY * total <= count < total
    ]
    if frequent:
        ratio = f"{image_counts[frequent[0]]:,} of {total:,}"
        yield f"{_format_subject(frequent)} in nearly every training image ({ratio}). Add negative images."

    min_count = min(MIN_IMAGES_PER_CLASS, total)
    rare = [f"'{label}' ({count})" for label, count in image_counts.items() if count < min_count]
    if rare:
        yield (
            f"Fewer than {MIN_IMAGES_PER_CLASS} training images show {pluralize(len(rare), 'class')}: "
            f"{format_truncated_list(rare, MAX_LISTED_CLASSES)}."
        )

    classes_by_images = defaultdict(list)
    for label in image_counts:
        classes_by_images[tuple(indices_by_class[label])].append(repr(label))
    groups = [" and ".join(group[:MAX_LISTED_CLASSES]) for group in classes_by_images.values() if group[1:]]
    if groups:
        yield (
            f"{format_truncated_list(groups)} always come together. "
            "To distinguish them, add images that have only one of them."
        )

    unseen = sorted({label for example in examples for label in example.tags} - image_counts.keys())
    if unseen:
        yield f"{_format_subject(unseen)} in no training image, and will never be detected."


def _format_subject(labels: list[str]) -> str:
    verb = "are" if len(labels) > 1 else "is"
    return f"{format_quoted_list(labels, MAX_LISTED_CLASSES)} {verb}"
