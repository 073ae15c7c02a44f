import cv2
import numpy as np
import pytest

from benchmarks.kernels.scenes import make_outline_scene
from tests.kernels import reference
from tests.kernels.single_map import find_groups
from wsod.kernels.affinities import Affinities, compute_path_affinities, link_groups
from wsod.kernels.backend import CPU
from wsod.kernels.groups import find_edge_groups


def get_row(affinities, group):
    entries = slice(affinities.start[group], affinities.stop[group])
    return dict(zip(affinities.target[entries], affinities.value[entries], strict=True))


@pytest.mark.parametrize("seed", range(4))
def test_groups_grow_as_in_the_reference(seed):
    random = np.random.default_rng(seed)
    edges = (random.random((24, 30)) < 0.3 + seed / 5).astype(np.float32)
    # Few distinct angles make many ties; a width of 3 / 64 each keeps differences exact.
    orientation = (random.integers(-8, 8, edges.shape) % 64 * 3 / 64).astype(np.float32)
    labels = find_groups(edges, orientation).labels
    assert np.array_equal(labels, reference.grow_groups(edges, orientation))


@pytest.mark.parametrize("seed", range(3))
def test_group_statistics_and_links_match_the_reference(seed):
    edges, orientation, _ = make_outline_scene(120, 90, seed)
    groups = find_groups(edges, orientation)
    expected = reference.Scorer(edges, orientation, groups.labels)
    np.testing.assert_allclose(groups.magnitude, expected.magnitude)
    assert np.array_equal(groups.extent, expected.extent)
    assert groups.magnitude.min() > 0.5
    links = link_groups(CPU, *find_edge_groups(CPU, edges[None], orientation[None], 0.1), 2.0)
    assert (links.stop - links.start).sum() > 10
    for group, affinities in enumerate(expected.affinity):
        assert cv2.connectedComponents((groups.labels == group).astype(np.uint8))[0] == 2
        assert get_row(links, group) == pytest.approx(
            {j: value for j, value in affinities.items() if value >= 0.05}, abs=1e-4
        )


def test_path_affinities_are_the_strongest_products_also_beyond_the_initial_capacity():
    random = np.random.default_rng(0)
    group_count = 120
    matrix = (
        random.uniform(0.2, 1, (group_count,) * 2) * (random.random((group_count,) * 2) < 0.025)
    ).astype(np.float32)
    rows, columns = np.nonzero(matrix)
    offsets = np.searchsorted(rows, np.arange(group_count + 1))
    links = Affinities(offsets[:-1], offsets[1:], columns.astype(np.int32), matrix[rows, columns])
    paths = compute_path_affinities(CPU, links)
    expected = np.eye(group_count, dtype=np.float32)
    for _ in range(30):
        expected = np.maximum(expected, (expected[:, :, None] * matrix).max(axis=1))
    sizes = paths.stop - paths.start
    assert sizes.min() < 16 < 64 < sizes.max()
    for group, products in enumerate(expected):
        assert get_row(paths, group) == {
            other: value for other, value in enumerate(products) if value >= 0.05
        }


def test_weak_groups_join_a_touching_group_or_vanish():
    edges, orientation = np.zeros((2, 9, 20), np.float32)
    edges[2, :4] = 0.2
    orientation[2, :4] = [0, 1.5, 0, 1.5]
    edges[2, 4:12] = 1
    edges[7, 3:5] = 0.2
    groups = find_groups(edges, orientation)
    assert (groups.labels[2, :12] == 0).all()
    assert (groups.labels[7] < 0).all()
    assert groups.magnitude == pytest.approx([8.8])
