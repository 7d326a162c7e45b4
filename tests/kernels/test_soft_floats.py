"""Quantizing and dequantizing on a float's bits give what IEEE 754 arithmetic does."""

import numpy as np
import pytest

from support.builds import compile_model, kernel_names, run_on_target
from support.models import Model, limits
from support.quantizers import assert_quantizes

CORES = [
    "rv32imc",
    *(pytest.param(name, marks=pytest.mark.sweep) for name in ("cortex-m0plus", "cortex-m3")),
]
CODINGS = [
    (0.0371, "int8", -9),
    (0.25, "uint8", 3),
    (1 - 2**-24, "int8", 127),
    (1 / 255, "int8", -128),
    (3e17, "uint8", 255),
    (3e-5, "int16", 0),
    (2**-59 * (1 + 2**-23), "int16", 0),
]


def hard_floats(rng, scale, dtype):
    """The neighbours of half steps, special values, and any bits."""
    steps = np.arange(-256, 256) if "8" in dtype else rng.integers(-33000, 33000, 1000)
    ties = (steps + 0.5).astype(np.float32) * np.float32(scale)
    near = ties.view(np.int32)[:, None] + np.arange(-2, 3, dtype=np.int32)
    bits = np.append(near, rng.integers(-(2**31), 2**31, 1000, np.int32))
    special = np.float32([0, -0.0, 1e-40, 3e38, np.inf, -np.inf, np.nan, -np.nan])
    return np.append(bits.view(np.float32), special)


@pytest.mark.parametrize("target", CORES)
@pytest.mark.parametrize("ties_to_even", [False, True])
def test_quantizing(target, ties_to_even):
    compilation = assert_quantizes(target, ties_to_even, CODINGS, hard_floats)
    assert set(kernel_names(compilation)) == {"bits"}


@pytest.mark.parametrize("target", CORES)
def test_dequantizing(target):
    """Twice all bytes are enough for a table."""
    m, samples, expected = Model(), [], []
    for scale, dtype, zero_point in CODINGS:
        low, high = limits(dtype)
        some = np.append(np.arange(low, high + 1, 1 if "8" in dtype else 5), 0).astype(dtype)
        for values in (some, some.repeat(2))[: 1 + ("8" in dtype)]:
            m.dequantize(m.input(values.shape, scale, zero_point, dtype=dtype))
            samples.append(values[None])
            expected.append((values.astype(np.float32) - zero_point) * np.float32(scale))

    compilation = compile_model(m.content(), target, optimize="speed")
    assert set(kernel_names(compilation)) == {"bits"}
    for result, wanted in zip(run_on_target(compilation.code, samples), expected, strict=True):
        assert result.tobytes() == wanted.tobytes()
