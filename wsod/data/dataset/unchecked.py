"""Partial labels: classes for which some images were not annotated, so that a missing tag is no negative."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import translate

from wsod.data.annotations.records import UNTAGGED, Dataset, ImageAnnotation
from wsod.errors import suggest_closest


def find_unchecked(
    patterns_by_class: Mapping[str, Sequence[str]], examples: Sequence[ImageAnnotation], dataset: Dataset
) -> list[tuple[str, str]]:
    """Resolve the setting `unchecked` to sorted (image_id, label) pairs.

    Args:
        patterns_by_class: For each class, glob patterns of image ids or of their directories.
        examples: The run's images. One that has a tag or a box of the class was checked for it.
        dataset: The whole data set, against which classes and patterns are validated. Receives the problems.
    """
    pairs = set()
    for label, patterns in patterns_by_class.items():
        if label not in dataset.get_class_names():
            dataset.problems.append(
                f"unchecked: the data has no class '{label}'. "
                f"{suggest_closest(label, dataset.get_class_names())}"
            )
            continue
        for pattern in patterns:
            directory = pattern.rstrip("/")
            # The literal forms come first, since a file name may contain glob characters.
            alternatives = [rf"{re.escape(directory)}(/|\Z)", translate(pattern), translate(f"{directory}/*")]
            expression = re.compile("|".join(alternatives))
            if not any(map(expression.match, dataset.annotations)):
                dataset.problems.append(
                    f"unchecked.{label}: '{pattern}' matches no image id. "
                    f"An id looks like '{next(iter(dataset.annotations))}'."
                )
            pairs |= {
                (example.image_id, label)
                for example in examples
                if expression.match(example.image_id) and _is_negative(example, label)
            }
    return sorted(pairs)


def _is_negative(example: ImageAnnotation, label: str) -> bool:
    has_label = label in example.tags or any(box.label == label for box in example.boxes)
    return example.split != UNTAGGED and not has_label
