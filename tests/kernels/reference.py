"""Edge Boxes in plain Python, written for clarity and sharing no code with the kernels."""

import math
from itertools import product

import numpy as np


def grow_groups(edges, orientation, edge_min=0.1):
    """Labels from greedy growth alone, for maps on which no group is weak."""
    labels = np.full(edges.shape, -1)
    free = {(y, x) for y, x in np.argwhere(edges > edge_min).tolist()}
    for label in range(len(free)):
        if not free:
            break
        pixel = min(free)
        turned = 0
        frontier = {}
        while turned < math.pi / 2:
            labels[pixel] = label
            free.remove(pixel)
            for other in has_close_window(pixel, 1):
                if other in free:
                    change = abs(float(orientation[pixel]) - float(orientation[other]))
                    frontier.setdefault(other, min(change, math.pi - change))
            if not frontier:
                break
            pixel = min(frontier, key=lambda other: (frontier[other], other))
            turned += frontier.pop(pixel)
    return labels


def has_close_window(pixel, distance):
    return [(pixel[0] + dy, pixel[1] + dx) for dy, dx in product(range(-distance, distance + 1), repeat=2)]


class Scorer:
    """Scores boxes, given the pixels' groups."""

    def __init__(self, edges, orientation, labels, edge_min=0.1, gamma=2.0, kappa=1.5):
        self.edges = np.where(edges > edge_min, edges, 0).astype(float)
        self.labels = labels
        self.kappa = kappa
        self.magnitude = []
        self.extent = []
        position = []
        direction = []
        for group in range(labels.max() + 1):
            y, x = np.nonzero(labels == group)
            weights = self.edges[y, x]
            self.magnitude.append(weights.sum())
            self.extent.append((x.min(), y.min(), x.max(), y.max()))
            position.append(np.average(x + 1j * y, weights=weights))
            direction.append(np.angle((weights * np.exp(2j * orientation[y, x])).sum()) / 2 + math.pi / 2)
        self.affinity = [{} for _ in position]
        group_at = {(y, x): labels[y, x] for y, x in np.argwhere(labels >= 0).tolist()}
        pairs = {
            (i, group_at.get(other, i))
            for pixel, i in group_at.items()
            for other in has_close_window(pixel, 2)
        }
        for i, j in pairs:
            if i != j:
                line = np.angle(position[j] - position[i])
                self.affinity[i][j] = (
                    abs(math.cos(direction[i] - line) * math.cos(direction[j] - line)) ** gamma
                )

    def score(self, box, *, as_published=False):
        """As published, paths start on the box's outline and stay inside it.

        In the kernels they start anywhere on the four lines through its sides, and may go anywhere.
        """
        x1, y1, x2, y2 = (int(side) for side in box)
        inside = {
            group
            for group, (left, top, right, bottom) in enumerate(self.extent)
            if x1 < left and y1 < top and right < x2 - 1 and bottom < y2 - 1
        }
        rows, columns = (slice(y1, y2), slice(x1, x2)) if as_published else (slice(None), slice(None))
        boundary = {*self.labels[[y1, y2 - 1], columns].flat, *self.labels[rows, [x1, x2 - 1]].flat}
        tie = {group: 1.0 for group in boundary if group >= 0}
        pending = list(tie)
        while pending:
            group = pending.pop()
            for other, affinity in self.affinity[group].items():
                strength = tie[group] * affinity
                if (
                    strength >= 0.05
                    and strength > tie.get(other, 0)
                    and (other in inside or not as_published)
                ):
                    tie[other] = strength
                    pending.append(other)
        enclosed = sum(self.magnitude[group] * (1 - tie.get(group, 0)) for group in inside)
        width = x2 - x1
        height = y2 - y1
        central = self.edges[y1 + height // 4 : y2 - height // 4, x1 + width // 4 : x2 - width // 4].sum()
        return (enclosed - central) / (width / 2 + height / 2) ** self.kappa

    def refine_box(self, box, alpha=0.65):
        box = np.array(box)
        limits = np.tile(self.labels.shape[::-1], 2)
        steps = ((box[2:] - box[:2]) * (1 - alpha) / (1 + alpha)).astype(int) // 2
        while steps.max() > 2:
            for side, outwards in enumerate((-1, -1, 1, 1)):
                for sign in (outwards, -outwards):
                    moved = box.copy()
                    moved[side] = np.clip(box[side] + sign * max(1, steps[side % 2]), 0, limits[side])
                    if self.score(moved) > self.score(box):
                        box = moved
                        break
            steps //= 2
        return box
