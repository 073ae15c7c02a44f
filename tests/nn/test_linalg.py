"""The closed-form linear models, against least squares and SVD."""

import pytest
import torch

from wsod.nn.linalg import (
    compute_leave_one_out,
    compute_principal_axes,
    compute_second_moment,
    compute_std_mean,
    solve_ridge,
)

RIDGE = 4


def sample_matrix(seed):
    return torch.randn(20, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize("shrink_to_identity", [False, True])
def test_solve_ridge_equals_augmented_least_squares(shrink_to_identity):
    inputs = sample_matrix(0)
    targets = sample_matrix(1)
    penalty_rows = RIDGE**0.5 * torch.eye(3)
    expected = torch.linalg.lstsq(
        torch.cat([inputs, penalty_rows]), torch.cat([targets, penalty_rows * shrink_to_identity])
    ).solution
    weights = solve_ridge(inputs.T @ inputs, inputs.T @ targets, RIDGE, shrink_to_identity)
    torch.testing.assert_close(weights, expected)


def test_compute_leave_one_out_equals_refitting_without_the_sample():
    inputs = sample_matrix(0)
    targets = sample_matrix(1)
    hat_matrix = inputs @ solve_ridge(inputs.T @ inputs, inputs.T, RIDGE)
    predictions = compute_leave_one_out(hat_matrix @ targets, targets, hat_matrix.diag()[:, None])
    refitted_weights = solve_ridge(inputs[1:].T @ inputs[1:], inputs[1:].T @ targets[1:], RIDGE)
    torch.testing.assert_close(predictions[0], inputs[0] @ refitted_weights)


@pytest.mark.parametrize(("descending", "order"), [(True, [0, 1]), (False, [1, 0])])
def test_compute_principal_axes_equals_svd(descending, order):
    samples = sample_matrix(0)
    _, singular_values, singular_vectors = torch.linalg.svd(samples)
    variances, axes = compute_principal_axes(compute_second_moment(samples), 2, descending)
    torch.testing.assert_close(variances, singular_values[order] ** 2 / len(samples))
    torch.testing.assert_close(axes.abs(), singular_vectors[order].T.abs())


def test_compute_std_mean_floors_a_constant_channel():
    std, mean = compute_std_mean(torch.tensor([[0.0, 5], [2, 5], [4, 5]]))
    assert mean.tolist() == [2, 5]
    assert std.tolist() == pytest.approx([2, 0.1], abs=1e-5)
