import numpy as np

from wsod.stages.training_set import TrainingSet, memoize


def build_training_set(counts, unchecked_mask=None):
    counts = np.array(counts)
    return TrainingSet(
        ["cat", "dog"], counts != 0, counts, None, {}, {}, None, 0, "cpu", None, unchecked_mask=unchecked_mask
    )


def test_totals_are_unknown_for_an_uncounted_tag_or_an_unchecked_class():
    unchecked_mask = np.array([[False, False]] * 3 + [[False, True]])
    data = build_training_set([[2, 1], [0, 0], [2, -1], [2, 0]], unchecked_mask)
    assert data.totals.tolist() == [3, 0, -1, -1]


def test_sample_includes_a_rare_class_and_every_smaller_sample():
    data = build_training_set([[1, 0]] * 199 + [[0, 1]])
    sample = data.sample(10)
    assert len(sample) == 10
    assert sample[-1] == 199
    assert set(data.sample(4)) < set(sample)


def test_memoize_recomputes_only_the_results_beyond_its_memory_limit(monkeypatch):
    monkeypatch.setattr("wsod.stages.training_set.MAX_MEMOIZED_BYTES", 16)
    computed_keys = []

    @memoize
    def compute_array(key):
        computed_keys.append(key)
        return np.full(8, key, np.uint8)

    assert [compute_array(key)[0] for key in (1, 2, 3) * 2] == [1, 2, 3] * 2
    assert computed_keys == [1, 2, 3, 3]
