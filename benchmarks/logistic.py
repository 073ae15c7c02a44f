"""Logistic regression, for the benchmarks that fit the product's few built-in weights."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.optimize import minimize


def fit_logistic_weights(table: pd.DataFrame, names: Sequence[str], penalty: float) -> dict[str, float]:
    """Fit the column `target`, in [0, 1], with the sample weights in the column `weight`.

    Args:
        table: The samples.
        names: The columns that are inputs.
        penalty: The L2 penalty on the weights of standardized inputs, relative to the mean loss.

    Returns:
        The weight of each raw input, and `bias`.
    """
    inputs = table[list(names)].to_numpy(float)
    means = inputs.mean(axis=0)
    stds = inputs.std(axis=0) + 1e-9
    standardized = (inputs - means) / stds
    targets = table["target"].to_numpy(float)
    sample_weights = table["weight"].to_numpy() / table["weight"].sum()

    def compute_loss(parameters: np.ndarray) -> float:
        logits = parameters[0] + standardized @ parameters[1:]
        cross_entropy = sample_weights @ (np.logaddexp(0, logits) - targets * logits)
        return cross_entropy + penalty / 2 * parameters[1:] @ parameters[1:]

    parameters = minimize(compute_loss, np.zeros(1 + len(names))).x
    weights = parameters[1:] / stds
    return {"bias": float(parameters[0] - weights @ means), **dict(zip(names, weights.tolist(), strict=True))}
