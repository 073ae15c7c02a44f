"""95% confidence intervals from the replicates of an image-level bootstrap.

Percentile intervals fail on a few dozen images: they have no width at 0 and 100, and AP is biased upwards
when a class has few objects. So the replicates give only a variance and a bias. The variance sets the
effective sample size of a Wilson interval, and the bias extends its lower end. benchmarks/coverage.py
measures the result.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

CONFIDENCE = 0.95
MIN_VARIANCE = 1e-9

Estimate = dict[str, float]  # `value`, `low` and `high`, in percent


class Statistic(NamedTuple):
    """A proportion under the bootstrap.

    Attributes:
        values: (1 + R,) the observed value, then those of the replicates, from 0 to 1. NaN where undefined.
        unit_count: The number of objects or detections behind it, which bounds the effective sample size.
        image_count: The number of resampled images.
        variance_factor: Corrects the variance of the replicates.
        hidden_bias: The upward bias that the replicates do not show.
        min_step: The typical change of the value when one result changes, if it exceeds 1 / `unit_count`.
    """

    values: np.ndarray
    unit_count: float
    image_count: int
    variance_factor: float = 1
    hidden_bias: float = 0
    min_step: float = 0


def estimate_proportion(statistic: Statistic) -> Estimate | None:
    """Return the value of `statistic` with its interval, or None if it is undefined."""
    value = float(statistic.values[0])
    if np.isnan(value):
        return None
    if statistic.image_count < 2:
        return _to_percent(value, 0, 1)
    variance = _compute_variance(statistic)
    sample_size = statistic.unit_count
    if variance > MIN_VARIANCE and 0 < value < 1:
        sample_size = min(sample_size, value * (1 - value) / variance)
    bias = max(0, float(np.nanmean(statistic.values[1:])) - value) + statistic.hidden_bias
    quantile = _get_t_quantile(statistic.image_count)
    low, _ = _compute_wilson_interval(max(0, value - bias), sample_size, quantile)
    _, high = _compute_wilson_interval(value, sample_size, quantile)
    return _to_percent(value, low, high)


def estimate_difference(before: Statistic, after: Statistic) -> Estimate | None:
    """Return `after` minus `before`, which share their replicates' images, or None if either is undefined."""
    difference = after._replace(values=after.values - before.values)
    value = float(difference.values[0])
    if np.isnan(value):
        return None
    if difference.image_count < 2:
        return _to_percent(value, -1, 1)
    # One unseen disagreement is assumed, since agreement on a small sample does not prove equality.
    step = max(difference.min_step, 1 / min(before.unit_count, after.unit_count))
    variance = _compute_variance(difference) + step**2
    margin = _get_t_quantile(difference.image_count) * variance**0.5
    return _to_percent(value, max(-1, value - margin), min(1, value + margin))


def _compute_variance(statistic: Statistic) -> float:
    bessel_factor = statistic.image_count / (statistic.image_count - 1)
    return float(np.nanvar(statistic.values[1:])) * bessel_factor * statistic.variance_factor


def _get_t_quantile(image_count: int) -> float:
    return float(stdtrit(image_count - 1, (1 + CONFIDENCE) / 2))


def _compute_wilson_interval(proportion: float, sample_size: float, quantile: float) -> tuple[float, float]:
    prior_weight = quantile**2 / sample_size
    center = (proportion + prior_weight / 2) / (1 + prior_weight)
    margin = (prior_weight * proportion * (1 - proportion) + prior_weight**2 / 4) ** 0.5 / (1 + prior_weight)
    return max(0, center - margin), min(1, center + margin)


def _to_percent(value: float, low: float, high: float) -> Estimate:
    fractions = {"value": value, "low": low, "high": high}
    return {name: round(100 * float(fraction), 2) for name, fraction in fractions.items()}
