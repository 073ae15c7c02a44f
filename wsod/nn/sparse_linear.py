"""A linear layer that skips the zeros that adjacent ReLUs leave in its input and its output gradient."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from wsod.kernels.sparse import sparse_product
from wsod.nn.precision import is_cpu_float32

MAX_DENSITY = 0.35  # the largest fraction of nonzero values at which the sparse product is clearly faster
MIN_COLUMNS = 256  # with fewer output columns, finding the zeros costs as much as multiplying them
DENSITY_SAMPLE_ROWS = 16


class SparseLinear(nn.Linear):
    """Equivalent to `nn.Linear`. It uses sparse products only in float32 on a CPU."""

    def forward(self, inputs: Tensor) -> Tensor:
        if not is_cpu_float32(inputs):
            return super().forward(inputs)
        outputs = _SparseLinearFunction.apply(inputs.flatten(0, -2), self.weight)
        return outputs.unflatten(0, inputs.shape[:-1]) + self.bias


class _SparseLinearFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        return _multiply_matrices(inputs, weight.T)

    @staticmethod
    def backward(ctx: Any, *output_gradients: Tensor) -> tuple[Tensor | None, Tensor]:
        [output_gradient] = output_gradients
        inputs, weight = ctx.saved_tensors
        input_gradient = _multiply_matrices(output_gradient, weight) if ctx.needs_input_grad[0] else None
        weight_gradient = _multiply_matrices(output_gradient.T, inputs)
        return input_gradient, weight_gradient


def _multiply_matrices(left: Tensor, right: Tensor) -> Tensor:
    """Return `left @ right`, by the sparse kernel if `left` is sparse enough."""
    left_values = left.detach().numpy()
    sampled_rows = left_values[:: len(left_values) // DENSITY_SAMPLE_ROWS + 1]
    if right.shape[1] < MIN_COLUMNS or np.count_nonzero(sampled_rows) > MAX_DENSITY * sampled_rows.size:
        return left @ right
    return torch.from_numpy(sparse_product(left_values, right.detach().numpy()))
