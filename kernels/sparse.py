"""The product of a matrix that is mostly zeros, as a ReLU leaves it, with a dense one.

The dense matrix is cut into tiles that fit the L1 cache. Each row of the sparse one then adds up a few
rows of a tile, in registers. Shapes: (M, K) times (K, N).
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from wsod.kernels.compilation import cpu_kernel, in_place_cpu_kernel
from wsod.kernels.threads import make_slices, map_threads

TILE_ROWS = 112
TILE_COLUMNS = 64
COLUMNS_PER_TASK = 8 * TILE_COLUMNS
CACHE_LINE = 16  # in values


def sparse_product(sparse: np.ndarray, dense: np.ndarray) -> np.ndarray:
    """Return `sparse` (M, K) @ `dense` (K, N) in float32. Either may be transposed. Zero × NaN is zero."""
    if sparse.shape[1] != len(dense):
        raise ValueError(f"cannot multiply {sparse.shape} by {dense.shape}")
    runs = _compress_rows(sparse)
    product = np.empty((len(sparse), dense.shape[1]), np.float32)
    tasks = make_slices(dense.shape[1], COLUMNS_PER_TASK)
    map_threads(lambda task: _multiply_columns(*runs, dense, product, task.start, task.stop), tasks)
    return product


@cpu_kernel
def _compress_rows(sparse: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the nonzeros of each tile and row of `sparse`: the run ends, offsets in the tile, and values."""
    height, width = sparse.shape
    ends = np.zeros(-(-width // TILE_ROWS) * height + 1, np.int64)
    # Each value is written, and kept only by counting it: a branch here could not be predicted.
    offsets = np.empty(sparse.size + 1, np.uint8)
    values = np.empty(sparse.size + 1, np.float32)
    nonzero_count = np.uint64(0)
    run = 0
    for first in range(0, width, TILE_ROWS):
        for row in range(height):
            for offset, value in enumerate(sparse[row, first : first + TILE_ROWS]):
                offsets[nonzero_count] = offset
                values[nonzero_count] = value
                nonzero_count += np.uint64(value != 0)
            run += 1
            ends[run] = nonzero_count
    return ends, offsets, values


@cpu_kernel
def _allocate_aligned_rows(count: int) -> np.ndarray:
    """Return `count` rows that start on cache lines, since a load across two lines costs double."""
    memory = np.zeros(count * TILE_COLUMNS + CACHE_LINE, np.float32)
    padding = -np.int64(memory.ctypes.data // 4) % CACHE_LINE
    return memory[padding : padding + count * TILE_COLUMNS].reshape(count, TILE_COLUMNS)


@cpu_kernel
def _multiply_columns(
    ends: np.ndarray,
    offsets: np.ndarray,
    values: np.ndarray,
    dense: np.ndarray,
    product: np.ndarray,
    start: int,
    stop: int,
) -> None:
    tile = _allocate_aligned_rows(TILE_ROWS)
    sums = _allocate_aligned_rows(len(product))
    for left in range(start, stop, TILE_COLUMNS):
        width = min(TILE_COLUMNS, stop - left)
        run = 0
        sums[:] = 0
        for top in range(0, len(dense), TILE_ROWS):
            _copy_tile(dense, top, left, tile, 0, min(TILE_ROWS, len(dense) - top), width)
            for row in range(len(product)):
                _add_rows(sums, row, tile, offsets, values, ends[run], ends[run + 1])  # type: ignore[call-arg]
                run += 1
        _copy_tile(sums, 0, 0, product, left, len(product), width)


@in_place_cpu_kernel
def _copy_tile(
    source: np.ndarray, top: int, left: int, target: np.ndarray, target_left: int, height: int, width: int
) -> None:
    # Unsigned indexes need no test for wraparound, which would prevent vectorization.
    y = np.uint64(top)
    x = np.uint64(left)
    shift = np.uint64(target_left)
    if source.strides[0] > source.strides[1]:
        for row in range(np.uint64(height)):
            for column in range(np.uint64(width)):
                target[row, shift + column] = source[y + row, x + column]
    else:
        for column in range(np.uint64(width)):
            for row in range(np.uint64(height)):
                target[row, shift + column] = source[y + row, x + column]


@intrinsic
def _add_rows(
    typing_context: Any, sums: Any, row: Any, tile: Any, offsets: Any, values: Any, start: Any, stop: Any
) -> tuple[Any, Callable[..., Any]]:
    """`sums[row] += values[start:stop] @ tile[offsets[start:stop]]`, summed in registers."""
    line = ir.VectorType(ir.FloatType(), TILE_COLUMNS)
    lanes = ir.VectorType(ir.IntType(32), TILE_COLUMNS)

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def get_pointer(array: int, index: Any, element_type: Any) -> Any:
            data = context.make_array(signature.args[array])(context, builder, arguments[array]).data
            return builder.gep(builder.bitcast(data, element_type.as_pointer()), [index])

        stored = get_pointer(0, arguments[1], line)
        total = cgutils.alloca_once_value(builder, builder.load(stored, align=4))
        with cgutils.for_range(builder, arguments[6], arguments[5]) as loop:
            offset = builder.zext(builder.load(get_pointer(3, loop.index, ir.IntType(8))), ir.IntType(64))
            value = builder.insert_element(
                line(None), builder.load(get_pointer(4, loop.index, line.element)), lanes.element(0)
            )
            factor = builder.shuffle_vector(value, value, lanes(None))
            term = builder.fmul(
                factor, builder.load(get_pointer(2, offset, line), align=4), flags=["contract"]
            )
            builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
        builder.store(builder.load(total), stored, align=4)

    return types.void(sums, row, tile, offsets, values, start, stop), generate_code
