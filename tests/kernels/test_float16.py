import numpy as np

from wsod.kernels.float16 import convert_float16_to_float32, dequantize_to_float16


def test_conversion_to_float32_matches_numpy():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    normal = halves[np.isfinite(halves) & (abs(halves) >= np.finfo(np.float16).tiny)]
    np.testing.assert_array_equal(convert_float16_to_float32(normal), normal.astype(np.float32))


def test_dequantize_rounds_to_the_nearest_float16():
    rng = np.random.default_rng(0)
    codes = rng.integers(-127, 128, (500, 33))
    (steps, offsets) = rng.normal(size=(2, 33)).astype(np.float32)
    np.testing.assert_allclose(
        dequantize_to_float16(codes, steps, offsets), codes * steps + offsets, 2**-11, 2**-14
    )


def test_dequantize_clamps_overflow():
    assert dequantize_to_float16([[127, -127]], [1000, 1000], [0, 0]).tolist() == [[65504, -65504]]
