import numpy as np
import pytest

from wsod.kernels import thin_edges


def draw_ridge(normal, offset=0.2):
    """A blurry straight line, and each pixel's distance from it."""
    y, x = np.mgrid[-32:32, -32:32]
    distance = x * np.cos(normal) + y * np.sin(normal) - offset
    return np.exp(-(distance**2) / 18), distance


@pytest.mark.parametrize("normal", np.arange(8) * np.pi / 8)
def test_thin_edges_turns_a_ridge_into_a_line_with_its_normal(normal):
    response, distance = draw_ridge(normal)
    edges, orientation = thin_edges(response, margin=12)
    assert edges.dtype == orientation.dtype == np.float32
    assert np.abs(distance[edges > 0]).max() < 0.75
    assert max((edges > 0.5).any(axis=axis).sum() for axis in (0, 1)) >= 39
    assert np.abs(np.sin(orientation[edges > 0] - normal)).max() < 0.05


def test_thin_edges_keeps_one_column_of_a_wide_ridge():
    edges, _ = thin_edges(draw_ridge(0, offset=0.5)[0])
    assert ((edges[3:-3] > 0).sum(axis=1) == 1).all()


@pytest.mark.parametrize("scale, offset", [(2.0**-60, 0), (2.0**100, 0), (4, -7)])
def test_thin_edges_is_invariant_to_scale_and_offset(scale, offset):
    response = np.random.default_rng(0).integers(256, size=(40, 50)).astype(np.float32)
    expected = thin_edges(response)
    assert expected[0].max() == 1
    np.testing.assert_allclose(thin_edges(response * scale + offset), expected, atol=1e-5)


@pytest.mark.parametrize("shape", [(0, 0), (0, 9), (1, 1), (1, 40), (7, 7), (60, 45)])
def test_outputs_stay_in_range_at_any_size(shape):
    edges, orientation = thin_edges(np.random.default_rng(1).normal(size=shape))
    assert edges.shape == orientation.shape == shape
    assert ((edges >= 0) & (edges <= 1) & (orientation >= 0) & (orientation.astype(float) < np.pi)).all()


@pytest.mark.parametrize("level", [0, 3, -1e9])
def test_thin_edges_finds_nothing_in_rounding_noise(level):
    noise = 1 + 1e-7 * np.random.default_rng(0).normal(size=(40, 40))
    assert not thin_edges(level * noise)[0].any()


def test_thin_edges_leaves_the_margin_empty():
    response = np.zeros((30, 30))
    response[1] = 1
    assert thin_edges(response, margin=0)[0][1].all()
    assert not thin_edges(response)[0].any()


@pytest.mark.parametrize(
    "name, value",
    [
        ("response", np.ones((4, 4, 3))),
        ("response", np.full((4, 4), np.nan)),
        ("response", np.full((4, 4), 1e300)),
        ("response", [["a"]]),
        ("normal_sigma", 0),
        ("margin", -1),
        ("saturation", 99),
    ],
)
def test_thin_edges_names_invalid_input(name, value):
    with pytest.raises((TypeError, ValueError), match=name):
        thin_edges(**{"response": np.eye(9), name: value})
