"""Closed-form linear models: ridge regression, linear discriminant analysis (LDA) and PCA.

Shapes: N samples, D feature channels, K outputs. torch is imported on first use, so that jobs that pass
NumPy arrays start without it.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    import numpy as np
    from torch import Tensor

Array = TypeVar("Array", "np.ndarray", "Tensor")
MIN_RELATIVE_STD = 0.1


def compute_std_mean(samples: Tensor) -> tuple[Tensor, Tensor]:
    """Return the (D,) standard deviation and mean with which to standardize (N, D) `samples`.

    The standard deviation has a floor, so that a channel that is nearly constant in `samples` is not
    amplified in data where it varies.
    """
    import torch

    std, mean = torch.std_mean(samples, dim=0)
    return std.clamp(min=MIN_RELATIVE_STD * std.mean().item() + 1e-6), mean


def compute_second_moment(samples: Tensor) -> Tensor:
    """Return the (D, D) second moment of (N, D) `samples`, which is their covariance if they are centered."""
    return samples.T @ samples / len(samples)


def compute_principal_axes(covariance: Tensor, count: int, descending: bool = False) -> tuple[Tensor, Tensor]:
    """Compute the principal components of largest variance.

    Args:
        covariance: (D, D) symmetric matrix.
        count: Number of components. At most D are returned.
        descending: Whether the component of largest variance is first. By default it is last.

    Returns:
        (count,) variances, and (D, count) unit axes.
    """
    import torch

    variances, axes = torch.linalg.eigh(covariance)
    indices = variances.argsort(descending=True)[:count] if descending else slice(-count, None)
    return variances[indices], axes[:, indices]


def solve_ridge(
    gram: Tensor, moments: Tensor, ridge: float | Tensor, shrink_to_identity: bool = False
) -> Tensor:
    """Solve the normal equations of a ridge regression, `(gram + ridge * I) @ weights = moments`.

    With a covariance as `gram` and differences of class means as `moments`, this is regularized LDA.

    Args:
        gram: (D, D) matrix XᵀX of the inputs X.
        moments: (D,) or (D, K) product XᵀY with the targets Y.
        ridge: Scalar L2 penalty, on the scale of `gram`.
        shrink_to_identity: Whether to penalize the distance from the identity map instead of from zero.
            Requires K = D.

    Returns:
        The weights, in the shape of `moments`.
    """
    import torch

    penalty = ridge * torch.eye(len(gram), device=gram.device)
    if shrink_to_identity:
        moments = moments + penalty
    return torch.linalg.solve(gram + penalty, moments)


def compute_leave_one_out(predictions: Array, targets: Array, leverage: Array) -> Array:
    """Compute what a ridge regression would predict for each sample if it were fitted without it.

    Args:
        predictions: (N, K) predictions of the regression on all samples.
        targets: (N, K) regression targets.
        leverage: (N, 1) diagonal of the hat matrix, in [0, 1).

    Returns:
        (N, K) leave-one-out predictions.
    """
    return (predictions - leverage * targets) / (1 - leverage)
