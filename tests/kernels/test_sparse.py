import numpy as np
import pytest

from wsod.kernels.sparse import COLUMNS_PER_TASK, TILE_COLUMNS, TILE_ROWS, sparse_product


def random_case(rows, inner, columns, density=0.3):
    random = np.random.default_rng([rows, inner, columns])
    sparse = random.standard_normal((rows, inner), np.float32) * (random.random((rows, inner)) < density)
    return sparse, random.standard_normal((inner, columns), np.float32)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("density", [0, 0.2, 1])
@pytest.mark.parametrize(
    "shape",
    [
        (0, 5, 7),
        (3, 0, 7),
        (1, 1, 1),
        (5, TILE_ROWS, TILE_COLUMNS),
        (9, 2 * TILE_ROWS + 1, COLUMNS_PER_TASK + TILE_COLUMNS + 3),
    ],
)
def test_sparse_product_matches_the_dense_product(shape, density, order):
    sparse, dense = (np.asarray(matrix, order=order) for matrix in random_case(*shape, density))
    np.testing.assert_allclose(sparse_product(sparse, dense), sparse @ dense, atol=1e-4)


def test_sparse_product_does_not_depend_on_threads(use_threads):
    case = random_case(20, 300, 3 * COLUMNS_PER_TASK)
    use_threads(1)
    alone = sparse_product(*case)
    use_threads(3)
    np.testing.assert_array_equal(sparse_product(*case), alone)


def test_nan_is_not_skipped_as_a_zero():
    sparse, dense = random_case(2, 10, 4)
    sparse[1, 3] = np.nan
    assert np.isnan(sparse_product(sparse, dense)).all(axis=1).tolist() == [False, True]


def test_sparse_product_refuses_mismatched_shapes():
    with pytest.raises(ValueError, match="cannot multiply"):
        sparse_product(np.ones((2, 3), np.float32), np.ones((4, 2), np.float32))
