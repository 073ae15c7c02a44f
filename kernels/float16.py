"""Convert float16 by bit manipulation. NumPy converts one value at a time, and Numba lacks the type."""

import numpy as np
from numpy.typing import ArrayLike

from wsod.kernels.checks import as_contiguous, check_finite_array, check_numeric_array
from wsod.kernels.compilation import cpu_kernel

DROPPED_MANTISSA_BITS = 13
# Multiplying by this turns float32's exponent bias into float16's.
REBIAS = np.float32(2.0**-112)
MIN_NORMAL = np.float32(2.0**-14)
MAX_FINITE = np.float32(65504)


def dequantize_to_float16(codes: ArrayLike, steps: ArrayLike, offsets: ArrayLike) -> np.ndarray:
    """Return (N, C) float16 from int8 `codes` and (C,) `steps` and `offsets`. Subnormals become 0."""
    codes = as_contiguous(check_numeric_array("codes", codes, ("N", "C")), np.int8)
    channels = (codes.shape[1],)
    quantization = (
        check_finite_array("steps", steps, channels),
        check_finite_array("offsets", offsets, channels),
    )
    return _dequantize_codes(codes, *quantization).view(np.float16)


@cpu_kernel
def _dequantize_codes(codes: np.ndarray, steps: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    half_bits = np.empty(codes.shape, np.uint16)
    for row in range(len(codes)):
        for channel in range(len(steps)):
            value = np.float32(codes[row, channel]) * steps[channel] + offsets[channel]
            magnitude = min(abs(value), MAX_FINITE) if abs(value) >= MIN_NORMAL else np.float32(0)
            bits = np.float32(magnitude * REBIAS).view(np.uint32)
            rounded = np.uint32(bits + np.uint32(1 << DROPPED_MANTISSA_BITS - 1)) >> np.uint32(
                DROPPED_MANTISSA_BITS
            )
            half_bits[row, channel] = np.uint16(rounded) | np.uint16(0x8000 if value < 0 else 0)
    return half_bits


def convert_float16_to_float32(values: np.ndarray) -> np.ndarray:
    """Return finite float16 `values` as float32. Subnormals become 0."""
    return _expand_bits(as_contiguous(values, np.float16).reshape(-1).view(np.uint16)).reshape(values.shape)


@cpu_kernel
def _expand_bits(half_bits: np.ndarray) -> np.ndarray:
    bits = np.empty(len(half_bits), np.uint32)
    for index in range(len(half_bits)):
        magnitude = np.uint32(half_bits[index] & 0x7FFF)
        sign = np.uint32(half_bits[index] & 0x8000)
        rebiased = (
            np.uint32((magnitude << DROPPED_MANTISSA_BITS) + (112 << 23))
            if magnitude >= 0x400
            else np.uint32(0)
        )
        bits[index] = rebiased | np.uint32(sign << 16)
    return bits.view(np.float32)
