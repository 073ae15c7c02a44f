"""The innermost step of box scoring: sum the minimum of four rows of weights over a block's lanes."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload

from wsod.kernels.compilation import portable_function

LANES = 32
MAX_WEIGHT = 2**15 - 1  # so that the sum of two fits in a lane

Rows = tuple[int, int, int, int]


@portable_function
def sum_lane_minima(weights: np.ndarray, rows: Rows) -> int:
    """Sum the minimum of four `rows` of `Enclosure.weights`. CPUs run the vector overload below."""
    total = 0
    # A GPU loads a word of four lanes in the time of one lane.
    for word in range(LANES // 4):
        left = weights[np.uint64(rows[0]), word]
        top = weights[np.uint64(rows[1]), word]
        right = weights[np.uint64(rows[2]), word]
        bottom = weights[np.uint64(rows[3]), word]
        for lane in range(4):
            horizontal = min(_get_lane(left, lane), _get_lane(right, lane))
            vertical = min(_get_lane(top, lane), _get_lane(bottom, lane))
            total += np.int64(min(horizontal, vertical))  # type: ignore[assignment]
    return total


@portable_function
def _get_lane(word: int, lane: int) -> np.int32:
    return np.int32(word >> 16 * lane & 0xFFFF)


@overload(sum_lane_minima, target="cpu", jit_options={"forceinline": True})
def _overload_sum_lane_minima(weights: Any, rows: Any) -> Callable[..., int]:
    # Left to itself, LLVM makes a loop that loads a quarter of a row at a time.
    def sum_on_cpu(weights: Any, rows: Any) -> int:
        return _vector_sum_lane_minima(weights, rows)  # type: ignore[call-arg]

    return sum_on_cpu


@intrinsic
def _vector_sum_lane_minima(typing_context: Any, weights: Any, rows: Any) -> tuple[Any, Callable[..., Any]]:
    uint16_vector = ir.VectorType(ir.IntType(16), LANES)
    uint32_vector = ir.VectorType(ir.IntType(32), LANES // 4)
    half_indices = ir.VectorType(ir.IntType(32), LANES // 2)

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(weights)(context, builder, arguments[0]).data
        table = builder.bitcast(data, uint16_vector.as_pointer())
        minimum, *others = (
            builder.load(builder.gep(table, [row]), align=2)
            for row in cgutils.unpack_tuple(builder, arguments[1])
        )
        for other in others:
            minimum = builder.select(builder.icmp_unsigned("<", other, minimum), other, minimum)
        # Widening is slow, so the halves are added in 16 bits, and then each pair of lanes in 32.
        halves = (
            builder.shuffle_vector(minimum, minimum, half_indices(list(range(start, start + LANES // 2))))
            for start in (0, LANES // 2)
        )
        pairs = builder.bitcast(builder.add(*halves), uint32_vector)
        sums = builder.add(builder.and_(pairs, uint32_vector(0xFFFF)), builder.lshr(pairs, uint32_vector(16)))
        add_lanes = cgutils.get_or_insert_function(
            builder.module,
            ir.FunctionType(uint32_vector.element, [uint32_vector]),
            f"llvm.vector.reduce.add.v{uint32_vector.count}i32",
        )
        return builder.zext(builder.call(add_lanes, [sums]), ir.IntType(64))

    return types.int64(weights, rows), generate_code
