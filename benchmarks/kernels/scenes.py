"""Seeded synthetic inputs for the kernels: cluttered edge maps and overlapping boxes."""

import numpy as np

from wsod.kernels.thinning import thin_edges

PIXELS_PER_OUTLINE = 5000
BOXES_PER_CLUSTER = 30


def make_outline_scene(width: int, height: int, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Draw noisy ellipses of many sizes on a `width` × `height` map, with random `seed`.

    Returns:
        The (H, W) thinned edges, their (H, W) orientation, and the ellipses' (N, 4) xyxy boxes.
    """
    rng = np.random.default_rng(seed)
    response = rng.normal(0, 0.08, (height, width)).astype(np.float32)
    max_radius = min(width, height, 400) * 0.4
    boxes = []
    for _ in range(max(2, width * height // PIXELS_PER_OUTLINE)):
        radius = np.exp(rng.uniform(np.log(max_radius / 8), np.log(max_radius)))
        radius_x, radius_y = radius * rng.uniform(0.6, 1, 2)
        x = rng.uniform(radius_x, width - radius_x)
        y = rng.uniform(radius_y, height - radius_y)
        rows = slice(max(0, int(y - radius_y) - 8), min(height, int(y + radius_y) + 8))
        columns = slice(max(0, int(x - radius_x) - 8), min(width, int(x + radius_x) + 8))
        grid_y, grid_x = np.ogrid[rows, columns]
        distance = (np.hypot((grid_x - x) / radius_x, (grid_y - y) / radius_y) - 1) * min(radius_x, radius_y)
        response[rows, columns] += rng.uniform(0.5, 1) * np.exp(-(distance**2) / 4)
        boxes.append((x - radius_x, y - radius_y, x + radius_x, y + radius_y))
    return *thin_edges(response), np.array(boxes, np.float32)


def make_clustered_boxes(count: int, seed: int, extent: float = 500) -> tuple[np.ndarray, np.ndarray]:
    """Sample `count` boxes jittered around a few objects within `extent` pixels, with random `seed`.

    Returns:
        The (count, 4) xyxy boxes and their (count,) scores, both float32.
    """
    rng = np.random.default_rng(seed)
    cluster_count = max(1, count // BOXES_PER_CLUSTER)
    log_scales = rng.uniform(-3, -0.3, (cluster_count, 1)) + rng.normal(0, 0.3, (cluster_count, 2))
    cluster_sizes = extent * np.exp(log_scales)
    cluster_centers = rng.uniform(0, extent, (cluster_count, 2))
    cluster_ids = rng.integers(cluster_count, size=count)
    sizes = cluster_sizes[cluster_ids] * np.exp(rng.normal(0, 0.1, (count, 2)))
    centers = cluster_centers[cluster_ids] + sizes * rng.normal(0, 0.06, (count, 2))
    boxes = np.hstack([centers - sizes / 2, centers + sizes / 2]).astype(np.float32)
    return boxes, rng.random(count, np.float32)
