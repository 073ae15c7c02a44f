"""A training set in memory, for tests that call a node's `fit`."""

from wsod.stages.training_set import TrainingSet


def build_training_set(images, counts):
    """Build a training set of `images` (their `ImageInputs`) with (N, K) `counts` of classes a to h."""
    return TrainingSet(
        classes=list("abcdefgh"[: counts.shape[1]]),
        tags=counts > 0,
        counts=counts,
        inputs_of=images.__getitem__,
        nodes={},
        folders={},
        load=None,
        seed=0,
        device="cpu",
        resume=None,
    )
