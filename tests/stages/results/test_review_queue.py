"""The review queue and the label-noise scores, on embeddings that form known clusters."""

import numpy as np

from wsod.stages.results.review.label_noise import score_label_noise
from wsod.stages.results.review.queue import build_review_queue
from wsod.stages.results.review.regions import TagRegions

CLASSES = ["ant", "bee", "cow"]


def build_regions(clusters, labels):
    """Build one image and region for each of `labels`, embedded near the centers of `clusters`."""
    rng = np.random.default_rng(0)
    image_count = len(clusters)
    embeddings = rng.normal(size=(8, 2, 32))[clusters] + 0.3 * rng.normal(size=(image_count, 2, 32))
    scores = rng.random(image_count)
    regions = TagRegions(np.arange(image_count), np.array(labels), scores, embeddings.astype(np.float16))
    return regions, [str(index) for index in range(image_count)]


def rank_images(clusters, labels, annotated_ids=()):
    queue = build_review_queue(*build_regions(clusters, labels), CLASSES, annotated_ids)
    return [int(image_id) for image_id, _, _ in queue]


def test_review_queue_starts_with_one_image_of_each_class_however_rare():
    labels = [0] * 60 + [1] * 30 + [2] * 2
    assert {labels[index] for index in rank_images(labels, labels)[:3]} == {0, 1, 2}


def test_review_queue_starts_with_one_image_of_each_cluster_of_a_class():
    clusters = [0, 1, 2, 3] * 20
    assert {clusters[index] for index in rank_images(clusters, [0] * 80)[:4]} == {0, 1, 2, 3}


def test_review_queue_puts_an_annotated_image_last_and_starts_with_another_cluster():
    clusters = [0] * 50 + [1] * 10
    order = rank_images(clusters, [0] * 60, annotated_ids={"3"})
    assert clusters[order[0]] == 1
    assert order[-1] == 3


def test_review_queue_lists_every_image_once_when_regions_are_subsampled(monkeypatch):
    monkeypatch.setattr("wsod.stages.results.review.queue.MAX_REGIONS", 10)
    assert sorted(rank_images([0, 1] * 20, [0, 1] * 20)) == list(range(40))


def test_score_label_noise_ranks_a_mislabeled_tag_first_and_predicts_its_class():
    clusters = [0, 1, 2] * 10
    labels = [*clusters[:4], 2, *clusters[5:]]
    image_id, tag, _, predicted_class = score_label_noise(*build_regions(clusters, labels), CLASSES)[0]
    assert (image_id, tag, predicted_class) == ("4", "cow", "bee")
