"""Line charts, as the coordinates that the template draws in SVG."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from wsod.metrics.average_precision import compute_precision_recall
from wsod.metrics.recall import IOU_THRESHOLDS, PROPOSAL_COUNTS

MAX_POINTS = 150


@dataclass(frozen=True)
class Chart:
    """Coordinates are fractions of the plot's width and height."""

    title: str
    x_label: str
    lines: dict[str, list[tuple[float, float]]]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def build_chart(
    title: str,
    x_label: str,
    lines: Mapping[str, tuple[ArrayLike, ArrayLike]],
    x_ticks: Sequence[float],
    y_max: float = 100,
    log_x: bool = False,
) -> Chart:
    """Normalize lines to the plot area, subsampled to `MAX_POINTS` each.

    Args:
        title: The caption, which also names the y axis.
        x_label: The name of the x axis.
        lines: Each line's x and y values, by its legend entry.
        x_ticks: Ascending tick values. The first and last are the axis limits.
        y_max: The upper limit of the y axis, which starts at 0.
        log_x: Whether the x axis is logarithmic.
    """

    def normalize_x(xs: ArrayLike) -> np.ndarray:
        start, end, *values = (np.log if log_x else np.asarray)(np.append([x_ticks[0], x_ticks[-1]], xs))
        return (np.array(values) - start) / (end - start)

    points = {}
    for name, (xs, ys) in lines.items():
        pairs = np.column_stack([normalize_x(xs), np.divide(ys, y_max)])
        indices = np.linspace(0, len(pairs) - 1, min(len(pairs), MAX_POINTS)).astype(int)
        points[name] = [(x, y) for x, y in pairs[indices].tolist()]
    x_labels = list(zip(normalize_x(x_ticks).tolist(), (f"{tick:,g}" for tick in x_ticks), strict=True))
    y_labels = [(fraction, f"{fraction * y_max:.3g}") for fraction in (0, 0.5, 1)]
    return Chart(title, x_label, points, x_labels, y_labels)


def build_precision_recall_chart(unit: str, true_positives: np.ndarray, target_count: int) -> Chart:
    """Plot one class's precision-recall curve.

    Args:
        unit: What was matched, "box" or "tag".
        true_positives: (N,) bool, by descending score.
        target_count: The number of ground-truth objects or tags.
    """
    precision, recall = compute_precision_recall(true_positives, target_count)
    # Only the points where recall rises, so that subsampling preserves the curve's shape.
    xs = 100 * np.append(0, recall[true_positives])
    ys = 100 * np.append(precision[:1].sum(), precision[true_positives])
    return build_chart(f"{unit.capitalize()} precision, %", f"{unit} recall, %", {"": (xs, ys)}, (0, 50, 100))


def build_recall_charts(recall: Mapping[str, dict[str, dict[str, float]]]) -> list[Chart]:
    """Plot proposal recall against IoU and against the number of proposals.

    Args:
        recall: Percentages by line name, proposal count and IoU threshold. Empty entries are skipped.
    """
    tables = {name: table for name, table in recall.items() if table}
    if not tables:
        return []
    charts = []
    for count in (300, 1000, 2000):
        by_iou = {name: (IOU_THRESHOLDS, list(table[str(count)].values())) for name, table in tables.items()}
        charts.append(build_chart(f"Recall of {count:,} proposals, %", "IoU", by_iou, (0.5, 0.65, 0.8, 0.95)))
    count_ticks = (1, 10, 100, 1000, 10_000)
    for iou in ("0.5", "0.7"):
        by_count = {
            name: (PROPOSAL_COUNTS, [row[iou] for row in table.values()]) for name, table in tables.items()
        }
        charts.append(build_chart(f"Recall at IoU {iou}, %", "proposals", by_count, count_ticks, log_x=True))
    return charts
