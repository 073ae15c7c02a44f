"""Critical points at object centers, from clusters of foreground patches.

CTC rewards a scan for emitting one label per object, at any location, but proposals are symmetric about
their point. So here the count determines only the number of points. Foreground patches are clustered by
feature and spatial distance, and each large cluster contributes the center of its bounding box.

Shapes: an (H, W, C) feature map; N patches; M = 2N − 1 clusters in the dendrogram, including its leaves.
"""

from collections.abc import Iterable

import numpy as np
import torch
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import squareform
from torch import Tensor, nn
from torch.nn import functional as F

from wsod.geometry import Size
from wsod.nn.linalg import solve_ridge
from wsod.values import CriticalPoints

MAX_GRID_SIDE = 32  # clustering is quadratic in the number of patches
COVARIANCE_SHRINKAGE = 10  # moves the discriminant toward the difference of the class means
SPATIAL_DISTANCE_WEIGHT = 1.5  # of a distance in normalized coordinates, relative to the cosine distance
MIN_CLUSTER_SIZE = 4  # in patches
MIN_POINT_DISTANCE = 0.07  # Chebyshev, in normalized coordinates
FOREGROUND_SCORE_EXPONENT = 4  # so that a point's foreground score outweighs its cluster's size


class ForegroundDiscriminant(nn.Module):
    """An unsupervised linear discriminant: about 1 on objects, and 0 on patches similar to the image border.

    Args:
        channels: C.
    """

    mean: Tensor
    direction: Tensor
    offset: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("direction", torch.zeros(channels))
        self.register_buffer("offset", torch.zeros(1))

    def normalize_features(self, features: Tensor) -> Tensor:
        """Downsample (H, W, C) `features` to at most `MAX_GRID_SIDE`, center them and L2-normalize them."""
        return F.normalize(_downsample_and_normalize(features.to(self.mean.device)) - self.mean, dim=2)

    def forward(self, patches: Tensor) -> Tensor:
        """Return the (H, W) foreground scores of normalized (H, W, C) `patches`, after a 3 × 3 box filter."""
        scores = patches @ self.direction + self.offset
        return F.avg_pool2d(scores[None], 3, stride=1, padding=1, count_include_pad=False)[0]

    def fit_mean(self, feature_maps: Iterable[Tensor]) -> None:
        """Estimate the feature mean from (H, W, C) `feature_maps`. Call it before `fit_direction`."""
        image_means = [_downsample_and_normalize(features).mean(dim=(0, 1)) for features in feature_maps]
        self.mean.copy_(torch.stack(image_means).mean(dim=0))

    def fit_direction(self, feature_maps: Iterable[Tensor]) -> None:
        """Fit shrinkage LDA to patches of (H, W, C) `feature_maps`, labeled by similarity to the border."""
        samples = [_sample_by_border_similarity(self.normalize_features(values)) for values in feature_maps]
        foreground, background = map(torch.cat, zip(*samples, strict=True))
        covariance = torch.cat([foreground, background]).T.cov()
        ridge = COVARIANCE_SHRINKAGE * covariance.diagonal().mean() + 1e-6
        mean_difference = foreground.mean(dim=0) - background.mean(dim=0)
        direction = solve_ridge(covariance, mean_difference, ridge)
        self.direction.copy_(direction / (direction @ mean_difference).clamp(min=1e-6))
        self.offset.copy_(-background.mean(dim=0) @ self.direction)

    @torch.no_grad()
    def find_centers(self, features: Tensor, max_points: int, count: float, size: Size) -> CriticalPoints:
        """Locate the centers of foreground clusters, from the top of the dendrogram down.

        Args:
            features: (H, W, C) feature map.
            max_points: The maximum number of points. There is always at least one.
            count: The predicted object count, which the result records.
            size: The image's (width, height) in pixels.

        Returns:
            Points in image pixels. Scores increase with cluster size and foreground score, up to 1.
        """
        patches = self.normalize_features(features)
        foreground_scores = self(patches).cpu().numpy()
        grid_size = foreground_scores.shape[::-1]
        threshold = min(0.5, np.quantile(foreground_scores, 0.9))
        rows, columns = np.nonzero(foreground_scores >= threshold)
        positions = (np.column_stack([columns, rows]) + 0.5) / grid_size
        centers, cluster_sizes = _cluster_patches(patches.cpu().numpy()[rows, columns], positions)
        keep_indices = _select_distant_clusters(centers, cluster_sizes, max_points)
        center_columns, center_rows = (centers[keep_indices] * grid_size).astype(int).T
        center_scores = foreground_scores[center_rows, center_columns].clip(0.1)
        relative_sizes = cluster_sizes[keep_indices] / cluster_sizes[0]
        scores = center_scores**FOREGROUND_SCORE_EXPONENT * np.sqrt(relative_sizes)
        order = np.argsort(-scores, kind="stable")
        xy = (centers[keep_indices] * size)[order].astype(np.float32)
        relative_scores = (scores[order] / scores.max()).astype(np.float32)
        return CriticalPoints(xy, relative_scores, np.zeros(len(xy), int), count)


def _downsample_and_normalize(features: Tensor) -> Tensor:
    height = min(features.shape[0], MAX_GRID_SIDE)
    width = min(features.shape[1], MAX_GRID_SIDE)
    pooled = F.adaptive_avg_pool2d(features.float().permute(2, 0, 1), (height, width))
    return F.normalize(pooled.permute(1, 2, 0), dim=2)


def _sample_by_border_similarity(patches: Tensor) -> tuple[Tensor, Tensor]:
    """Subsample the fifth of (H, W, C) `patches` least similar to the border, and the half most similar."""
    border = torch.cat([patches[0], patches[-1], patches[:, 0], patches[:, -1]])
    flat_patches = patches.flatten(0, 1)
    similarity = (flat_patches @ border.T).topk(len(border) // 8 + 1).values.mean(dim=1)
    order = similarity.argsort()
    foreground_indices = order[: len(order) // 5 + 1 : 4]
    background_indices = order[len(order) // 2 :: 10]
    return flat_patches[foreground_indices], flat_patches[background_indices]


def _cluster_patches(patches: np.ndarray, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cluster (N, C) `patches` at normalized (N, 2) `positions` with average linkage.

    Returns:
        The clusters' (M, 2) bounding-box centers and (M,) sizes: the root, then both children of each split.
    """
    if len(patches) == 1:
        return positions, np.ones(1)
    spatial_distances = np.linalg.norm(positions[:, None] - positions, axis=2)
    distances = 1 - patches @ patches.T + SPATIAL_DISTANCE_WEIGHT * spatial_distances
    merges = linkage(squareform(distances.clip(0), checks=False), "average")
    children = merges[:, :2].astype(int)
    top_lefts = list(positions)
    bottom_rights = list(positions)
    for first, second in children:
        top_lefts.append(np.minimum(top_lefts[first], top_lefts[second]))
        bottom_rights.append(np.maximum(bottom_rights[first], bottom_rights[second]))
    centers = np.add(top_lefts, bottom_rights) / 2
    sizes = np.append(np.ones(len(patches)), merges[:, 3])
    top_down_order = np.append(len(sizes) - 1, children[::-1])
    return centers[top_down_order], sizes[top_down_order]


def _select_distant_clusters(centers: np.ndarray, sizes: np.ndarray, max_count: int) -> list[int]:
    """Select the root, then large clusters (`sizes`) with distant `centers`, up to `max_count` in all."""
    keep_indices = [0]
    for index in np.flatnonzero(sizes >= MIN_CLUSTER_SIZE).tolist():
        if len(keep_indices) >= max_count:
            break
        nearest_distance = np.abs(centers[keep_indices] - centers[index]).max(axis=1).min()
        if nearest_distance > MIN_POINT_DISTANCE:
            keep_indices.append(index)
    return keep_indices
