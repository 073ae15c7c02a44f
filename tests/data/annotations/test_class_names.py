"""Matching of labels to a dataset's class names."""

import pytest

from wsod.data.annotations.boxes import BoxAnnotation
from wsod.data.annotations.class_names import ClassNames


@pytest.mark.parametrize(
    ("label", "candidates", "normalized"),
    [
        ("Red_Fox", ["red fox"], "red fox"),
        ("K", ["K"], "K"),
        ("K.", ["K", "k"], "k"),
        ("deer", [], "deer"),
    ],
)
def test_class_names_prefer_an_exact_match_to_a_variant(label, candidates, normalized):
    class_names = ClassNames(["red fox", "k", "K"])
    assert class_names.find_candidates(label) == candidates
    assert class_names.normalize([BoxAnnotation(label, 0, 0, 1, 1)])[0].label == normalized
