"""Checks on what callers pass in. Compiled code checks no index, so nothing reaches it without these."""

import math
from numbers import Integral, Real
from types import ModuleType

import numpy as np
from numpy.typing import ArrayLike, DTypeLike


def check_numeric_array(
    name: str, values: ArrayLike, shape: tuple[int | str, ...], xp: ModuleType = np
) -> np.ndarray:
    """Return the argument `name`, `values`, as a real `xp` array of `shape`; a letter is any length."""
    array = xp.asarray(values)
    if array.dtype.kind not in "fiu":
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}")
    if array.ndim != len(shape) or any(
        isinstance(expected, int) and expected != length
        for expected, length in zip(shape, array.shape, strict=True)
    ):
        raise ValueError(f"{name} must have shape ({', '.join(map(str, shape))}), not {array.shape}")
    return array


def as_contiguous(array: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """Return `array` as contiguous, aligned, writable `dtype`: Numba compiles each layout separately."""
    if array.dtype == dtype and array.flags.carray:
        return array
    with np.errstate(
        over="ignore"
    ):  # Overflowing values become infinite, which `check_finite_array` reports.
        return np.array(array, dtype=dtype, order="C")


def check_finite_array(
    name: str, values: ArrayLike, shape: tuple[int | str, ...], dtype: DTypeLike = np.float32
) -> np.ndarray:
    """Return the argument `name`, `values`, as a finite, contiguous `dtype` array of `shape`."""
    array = as_contiguous(check_numeric_array(name, values, shape), dtype)
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite, but holds NaN or infinity")
    return array


def check_float(
    name: str, value: float, low: float, high: float = math.inf, *, exclusive: bool = False
) -> float:
    """Return the argument `name`, `value`, as a float in [`low`, `high`], open if `exclusive`."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not (math.isfinite(value) and low <= value <= high) or (exclusive and value in (low, high)):
        interval = f"({low}, {high})" if exclusive else f"[{low}, {high}]"
        raise ValueError(f"{name} must be a finite number in {interval}, not {value}")
    return float(value)


def check_integer(name: str, value: int, low: int) -> int:
    """Return the argument `name`, `value`, as an int of at least `low`."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if value < low:
        raise ValueError(f"{name} must be at least {low}, not {value}")
    return int(value)
