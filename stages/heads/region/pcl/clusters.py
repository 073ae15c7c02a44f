"""PCL's two changes to OICR: graph-based cluster centers as seeds, and a bag loss for each cluster."""

import numpy as np
import torch
from torch import Tensor

from wsod.geometry import iou
from wsod.stages.heads.region.seeds import ProposalTargets, Seeds
from wsod.stages.heads.region.streams import ImageTargets, Streams

KMEANS_CLUSTER_COUNT = 3
KMEANS_ITERATIONS = 10
GRAPH_IOU_THRESHOLD = 0.4
MAX_CENTERS_PER_CLASS = 5
MAX_UNCLUSTERED_PROPOSALS = 5  # clustering stops when no more than this many remain


class ClusterStreams(Streams):
    """OICR's streams with PCL's seed selection and refinement loss."""

    def select_seeds(self, scores: np.ndarray, targets: ImageTargets) -> Seeds:
        """Select each tagged class's cluster centers from `targets.boxes`, given (R, K) `scores`."""
        seeds = Seeds(targets.boxes[:0], np.zeros(0, int), np.zeros(0, np.float32))
        available_indices = np.arange(len(scores))
        class_ids = np.flatnonzero(targets.tags)
        # A proposal is a center of at most one class, so the most confident class selects first.
        for class_id in class_ids[np.argsort(-scores[:, class_ids].max(axis=0))]:
            if not len(available_indices):
                break
            top_indices = available_indices[select_top_ranking(scores[available_indices, class_id])]
            centers, weights = find_cluster_centers(targets.boxes[top_indices], scores[top_indices, class_id])
            center_indices = top_indices[centers]
            class_seeds = Seeds(targets.boxes[center_indices], np.full(len(centers), class_id), weights)
            seeds = seeds.concatenate_with(class_seeds)
            available_indices = np.setdiff1d(available_indices, center_indices)
        return seeds

    def compute_proposal_losses(self, logits: Tensor, targets: ProposalTargets) -> Tensor:
        """Return the (R,) losses of (R, K + 1) `logits`, with each of `targets.clusters` as a bag.

        A bag's members get the negative log of their mean probability, so not all must be the object.
        """
        losses = super().compute_proposal_losses(logits, targets)
        for cluster_index in np.unique(targets.clusters[targets.clusters >= 0]):
            is_member = torch.from_numpy(targets.clusters == cluster_index).to(logits.device)
            bag_loss = is_member.sum().log() - (-losses[is_member]).logsumexp(dim=0)
            losses = torch.where(is_member, bag_loss, losses)
        return losses


def select_top_ranking(scores: np.ndarray) -> np.ndarray:
    """Cluster (R,) `scores` with k-means, and return the highest cluster's indices by descending score."""
    centroids = np.linspace(scores.min(), scores.max(), KMEANS_CLUSTER_COUNT)
    for _ in range(KMEANS_ITERATIONS):
        assignments = np.abs(scores[:, None] - centroids).argmin(axis=1)
        cluster_sizes = np.bincount(assignments, minlength=KMEANS_CLUSTER_COUNT)
        score_sums = np.bincount(assignments, scores, minlength=KMEANS_CLUSTER_COUNT)
        centroids = np.where(cluster_sizes, score_sums / cluster_sizes.clip(1), centroids)
    order = np.argsort(-scores, kind="stable")
    return order[assignments[order] == assignments[order[0]]]


def find_cluster_centers(boxes: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Repeatedly select the vertex of highest degree in the IoU graph, and remove it with its neighbors.

    Args:
        boxes: (R, 4) xyxy top-ranking proposals of one class. R is at least 1.
        scores: (R,) their scores.

    Returns:
        The indices of up to `MAX_CENTERS_PER_CLASS` centers, and their weights in descending order. A
        center's weight is the highest score in its cluster.
    """
    adjacency = (iou(boxes, boxes) > GRAPH_IOU_THRESHOLD) | np.eye(len(boxes), dtype=bool)
    is_remaining = np.ones(len(boxes), bool)
    center_indices: list[int] = []
    weights = []
    while not center_indices or is_remaining.sum() > MAX_UNCLUSTERED_PROPOSALS:
        degrees = adjacency[:, is_remaining].sum(axis=1) * is_remaining
        center_index = degrees.argmax()
        is_member = adjacency[center_index] & is_remaining
        center_indices.append(center_index)
        weights.append(scores[is_member].max())
        is_remaining &= ~is_member
    keep_indices = np.argsort(np.negative(weights), kind="stable")[:MAX_CENTERS_PER_CLASS]
    return np.array(center_indices)[keep_indices], np.array(weights)[keep_indices]
