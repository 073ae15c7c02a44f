"""Draw the holdout and keep near-duplicates on one side of it, so that no test image leaks into training."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from wsod.data.annotations.records import UNTAGGED, Dataset, ImageAnnotation
from wsod.data.dataset.splits import compute_holdout_hash
from wsod.data.images.near_duplicates import MAX_ANGLE, DuplicateGraph
from wsod.runtime.text import format_truncated_list, pluralize

MAX_GROUP_FRACTION = 0.3  # of the tagged images: a larger group is one static scene, which must be split
DISTANCE_THRESHOLDS = (MAX_ANGLE, 12, 6, 3, 1, -1)  # in degrees, by which such a group is split in turn
MAX_IMBALANCE = 1.5  # between the fraction that is held out and `holdout`

Group = list[ImageAnnotation]


def resolve_splits(
    examples: Sequence[ImageAnnotation],
    fixed_splits: Sequence[str | None],
    graph: DuplicateGraph,
    dataset: Dataset,
    holdout: float,
) -> list[bool]:
    """Set the split of each tagged example, and decide which examples must be excluded.

    Images without a fixed split take that of their near-duplicates, or are drawn as a group. Those that
    link both sides are excluded, as are untagged images on the test side.

    Args:
        examples: The N tagged and untagged images. `split` holds each one's draw, and is overwritten.
        fixed_splits: Each image's "train" or "test" from the data or from an earlier run, or else None.
        graph: The near-duplicates among the images.
        dataset: Receives the notes and warnings.
        holdout: The fraction of the unconstrained images to test on.

    Returns:
        For each example, whether it stays in the run.
    """
    is_tagged = np.array([example.split != UNTAGGED for example in examples], bool)
    is_train = np.array([split == "train" for split in fixed_splits], bool)
    is_test = np.array([split == "test" for split in fixed_splits], bool)
    is_fixed = is_train | is_test
    pruned = _split_static_scenes(graph, is_tagged, is_train, is_test)

    # Each fixed image is a group of its own, and passes its side to the groups adjacent to it.
    groups = pruned.select_edges(~is_fixed[pruned.edges].any(axis=0)).label_components()
    sources, targets = pruned.list_directed_edges()
    is_constraint = ~is_fixed[targets]
    on_train_side = is_train | np.isin(groups, groups[targets[is_constraint & is_train[sources]]])
    on_test_side = is_test | np.isin(groups, groups[targets[is_constraint & is_test[sources]]])
    is_bridge = on_train_side & on_test_side

    unconstrained = defaultdict(list)
    for index in np.flatnonzero(is_tagged & ~on_train_side & ~on_test_side).tolist():
        unconstrained[groups[index]].append(examples[index])
    training = [examples[index] for index in np.flatnonzero(is_tagged & on_train_side & ~is_bridge).tolist()]
    on_test_side |= np.isin(groups, _draw_test_groups(unconstrained, training, holdout))
    for index in np.flatnonzero(is_tagged).tolist():
        examples[index].split = "test" if on_test_side[index] else "train"

    exclusions = {
        "near-duplicates of both training and test images": is_tagged & is_bridge,
        "untagged, and test images or near-duplicates of them": ~is_tagged & on_test_side,
    }
    for reason, mask in exclusions.items():
        if image_ids := [examples[index].image_id for index in np.flatnonzero(mask).tolist()]:
            dataset.notes.append(
                f"Left out {pluralize(len(image_ids), 'image')} ({reason}): "
                f"{format_truncated_list(image_ids)}."
            )
    is_scored = is_tagged & ~is_bridge
    if dataset.has_random_holdout:
        _note_groups(pruned.label_components()[is_scored], dataset)
    _warn_of_leaks(examples, graph, is_scored & ~on_test_side, is_scored & on_test_side, dataset)
    return (is_scored | ~on_test_side).tolist()


def _split_static_scenes(
    graph: DuplicateGraph, is_tagged: np.ndarray, is_train: np.ndarray, is_test: np.ndarray
) -> DuplicateGraph:
    """Remove the weakest edges of oversized components, unless their fixed images are all on one side."""
    components = graph.label_components()
    has_train = np.isin(components, components[is_train])
    has_test = np.isin(components, components[is_test])
    is_counted = is_tagged & np.where(has_train | has_test, (is_train | is_test) & has_train & has_test, True)
    max_size = max(int(MAX_GROUP_FRACTION * is_tagged.sum()), 2)
    for threshold in DISTANCE_THRESHOLDS:
        is_oversized = np.bincount(components, is_counted)[components] > max_size
        if not is_oversized.any():
            break
        graph = graph.select_edges(~is_oversized[graph.edges[0]] | (graph.distances <= threshold))
        components = graph.label_components()
    return graph


def _draw_test_groups(
    groups: dict[int, Group], training: Sequence[ImageAnnotation], holdout: float
) -> list[int]:
    """Draw each group by its first image, but stay near `holdout` and keep every class in training."""
    test_keys = [key for key, group in groups.items() if group[0].split == "test"]
    test_count = sum(len(groups[key]) for key in test_keys)
    remaining_count = holdout * sum(map(len, groups.values()))
    is_balanced = remaining_count / MAX_IMBALANCE <= test_count <= remaining_count * MAX_IMBALANCE
    rebalance = not is_balanced and any(len(group) > 1 for group in groups.values())
    if rebalance:
        test_keys = sorted(groups, key=lambda key: compute_holdout_hash(groups[key][0].image_id))
    training_counts = Counter(
        label for group in (training, *groups.values()) for example in group for label in example.tags
    )
    test_groups = []
    for key in test_keys:
        group_counts = Counter(label for example in groups[key] for label in example.tags)
        overshoots = rebalance and len(groups[key]) > 2 * remaining_count
        if not overshoots and all(training_counts[label] > count for label, count in group_counts.items()):
            training_counts.subtract(group_counts)
            remaining_count -= len(groups[key])
            test_groups.append(key)
    return test_groups


def _note_groups(components: np.ndarray, dataset: Dataset) -> None:
    sizes = np.bincount(components)
    sizes = sizes[sizes > 1]
    if len(sizes):
        summary = f"{sizes.sum():,} images in {pluralize(len(sizes), 'group')}"
        dataset.notes.append(f"Near-duplicates are assigned to the split together: {summary}.")


def _warn_of_leaks(
    examples: Sequence[ImageAnnotation],
    graph: DuplicateGraph,
    is_train: np.ndarray,
    is_test: np.ndarray,
    dataset: Dataset,
) -> None:
    # Duplicates are linked through the first of them, so they are merged before edges are followed.
    duplicates = graph.select_edges(graph.distances == 0).label_components()
    training_images = np.full(len(examples), -1)
    training_images[duplicates[is_train]] = np.flatnonzero(is_train)
    sources, targets = duplicates[graph.list_directed_edges()]
    is_leak = (training_images[sources] >= 0) & (training_images[targets] < 0)
    training_images[targets[is_leak]] = training_images[sources[is_leak]]
    counterparts = training_images[duplicates]
    leaks = np.flatnonzero(is_test & (counterparts >= 0))
    if len(leaks):
        pair = f"{examples[leaks[0]].image_id} of {examples[counterparts[leaks[0]]].image_id}"
        dataset.warnings.append(
            f"Duplicates or near-duplicates of training images: {len(leaks):,} of the {is_test.sum():,} "
            f"test images, such as {pair}. They inflate the test metrics."
        )
