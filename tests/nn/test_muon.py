import pytest
import torch
from torch import nn

from wsod.nn.muon import Muon, orthogonalize_matrix


@pytest.mark.parametrize("shape", [(32, 96), (96, 32)])
def test_orthogonalize_matrix_equalizes_the_singular_values(shape):
    torch.manual_seed(0)
    matrix = torch.randn(shape) * torch.logspace(-1, 0, shape[1])
    singular_values = torch.linalg.svdvals(orthogonalize_matrix(matrix))
    assert singular_values.min() > 0.6
    assert singular_values.max() < 1.3


def test_muon_fits_both_the_weight_and_the_bias():
    torch.manual_seed(0)
    layer = nn.Linear(32, 32)
    inputs = torch.randn(256, 32)
    optimizer = Muon(layer.parameters(), lr=0.03, weight_decay=0)
    for _ in range(100):
        optimizer.zero_grad()
        (layer(inputs) - (inputs + 1)).square().mean().backward()
        optimizer.step()
    torch.testing.assert_close(layer.weight.detach(), torch.eye(32), atol=0.05, rtol=0)
    torch.testing.assert_close(layer.bias.detach(), torch.ones(32), atol=0.05, rtol=0)
