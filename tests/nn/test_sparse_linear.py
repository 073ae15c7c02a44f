from unittest.mock import Mock

import pytest
import torch
from torch import nn

from wsod.nn import sparse_linear
from wsod.nn.sparse_linear import SparseLinear


@pytest.fixture
def kernel_spy(monkeypatch):
    spy = Mock(wraps=sparse_linear.sparse_product)
    monkeypatch.setattr(sparse_linear, "sparse_product", spy)
    return spy


def compute_outputs_and_gradients(layer_class, shape, density):
    torch.manual_seed(0)
    layer = layer_class(shape[-1], 260)
    inputs = (torch.randn(shape) * (torch.rand(shape) < density)).requires_grad_()
    outputs = layer(inputs)
    outputs.backward(torch.randn_like(outputs) * (torch.rand_like(outputs) < density))
    return outputs, inputs.grad, layer.weight.grad, layer.bias.grad


@pytest.mark.parametrize("shape", [(40, 300), (10, 2, 3, 300)])
@pytest.mark.parametrize(("density", "expected_calls"), [(0.15, 3), (1, 0)])
def test_sparse_linear_matches_linear_and_uses_the_kernel_at_low_density(
    kernel_spy, shape, density, expected_calls
):
    actual = compute_outputs_and_gradients(SparseLinear, shape, density)
    expected = compute_outputs_and_gradients(nn.Linear, shape, density)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)
    assert kernel_spy.call_count == expected_calls


def test_sparse_linear_skips_the_kernel_in_bfloat16(kernel_spy):
    with torch.autocast("cpu", torch.bfloat16):
        assert SparseLinear(300, 260)(torch.zeros(4, 300)).dtype == torch.bfloat16
    kernel_spy.assert_not_called()
