"""Rank images for annotation by greedy facility location on the cosine similarity of region embeddings.

A region's coverage is its highest similarity to a region of a selected image. Each step selects the image
that increases total coverage most. Inverse class frequency weights keep rare classes from being skipped.
"""

from collections.abc import Container, Iterator, Sequence

import numpy as np

from wsod.stages.results.review.regions import TagRegions, normalize_embeddings

MAX_REGIONS = 3000  # bounds the similarity matrix
MAX_SELECTED_IMAGES = 200  # the remaining images follow by ascending detection score
CROSS_CLASS_SIMILARITY_FACTOR = 0.4


def build_review_queue(
    regions: TagRegions, image_ids: Sequence[str], classes: Sequence[str], annotated_ids: Container[str]
) -> list[tuple[str, float, str]]:
    """Rank all images by the expected benefit of annotating them.

    Args:
        regions: The images' regions. An image without an object has none.
        image_ids: The IDs that `regions.image_indices` index.
        classes: The names that `regions.labels` index.
        annotated_ids: The images that have box annotations. They come last, with priority 0.

    Returns:
        Rows of image ID, priority from 0 to 1, and reason, by descending priority.
    """
    is_annotated = np.array([image_id in annotated_ids for image_id in image_ids])
    reasons = dict(_select_representatives(_sample_regions(regions, is_annotated), classes, is_annotated))
    for region_index in np.argsort(regions.scores, kind="stable"):
        image_index = regions.image_indices[region_index]
        if not is_annotated[image_index]:
            class_name = classes[regions.labels[region_index]]
            score = regions.scores[region_index]
            reasons.setdefault(image_index, f"its top {class_name} detection scores {score:.2f}")
    for image_index in np.argsort(is_annotated, kind="stable"):
        reason = "already annotated" if is_annotated[image_index] else "tagged as showing no object"
        reasons.setdefault(image_index, reason)
    return [
        (image_ids[image_index], 0 if is_annotated[image_index] else 1 - rank / len(image_ids), reason)
        for rank, (image_index, reason) in enumerate(reasons.items())
    ]


def _sample_regions(regions: TagRegions, is_annotated: np.ndarray) -> TagRegions:
    """Sample `regions` image by image: first where `is_annotated`, then by inverse class frequency."""
    image_weights = np.full(len(is_annotated), 1e-9)
    np.maximum.at(image_weights, regions.image_indices, 1 / np.bincount(regions.labels)[regions.labels])
    sort_keys = np.random.default_rng(0).exponential(size=len(image_weights)) / image_weights
    sort_keys[np.flatnonzero(is_annotated)[:MAX_SELECTED_IMAGES]] = 0
    sampled_indices = np.argsort(sort_keys[regions.image_indices], kind="stable")[:MAX_REGIONS]
    return regions[np.sort(sampled_indices)]


def _select_representatives(
    regions: TagRegions, classes: Sequence[str], is_annotated: np.ndarray
) -> Iterator[tuple[int, str]]:
    embeddings = normalize_embeddings(regions)
    labels = regions.labels
    similarity = (1 + embeddings @ embeddings.T) / 2
    similarity[labels[:, None] != labels] *= CROSS_CLASS_SIMILARITY_FACTOR
    image_indices, first_region_indices = np.unique(regions.image_indices, return_index=True)
    image_similarity = np.maximum.reduceat(similarity, first_region_indices)  # (images, regions)
    region_weights = (1 / np.bincount(labels)[labels]).astype(np.float32)
    is_selected = is_annotated[image_indices]
    coverage = image_similarity[is_selected].max(axis=0, initial=0)
    seen_class_ids = set(labels[is_annotated[regions.image_indices]])
    for _ in range(min(MAX_SELECTED_IMAGES, (~is_selected).sum())):
        total_coverages = np.maximum(image_similarity, coverage) @ region_weights
        best_row = np.where(is_selected, -1, total_coverages).argmax()
        image_index = image_indices[best_row]
        class_ids = labels[regions.image_indices == image_index]
        new_classes = [classes[class_id] for class_id in class_ids if class_id not in seen_class_ids]
        if new_classes:
            yield image_index, f"the first example of {', '.join(new_classes)}"
        else:
            region_gains = np.maximum(image_similarity[best_row] - coverage, 0) * region_weights
            class_gains = np.bincount(labels, region_gains)
            class_name = classes[class_ids[class_gains[class_ids].argmax()]]
            yield image_index, f"an example of {class_name} that differs from the earlier ones"
        is_selected[best_row] = True
        coverage = np.maximum(coverage, image_similarity[best_row])
        seen_class_ids.update(class_ids)
