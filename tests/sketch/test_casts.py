"""Conversions are exact, in the portable code and with a GPU's own instructions."""

import itertools
import math

import numpy as np

from snugnet import Sketch
from support.builds import STRICT_C99, run_program
from support.sketch_reference import cast

INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32")


def assert_same_bits(actual, expected):
    """NaNs may differ in their payloads."""
    np.testing.assert_array_equal(actual, expected, strict=True)
    is_number = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(actual[is_number]), np.signbit(expected[is_number]))


def run(sketch, *arrays):
    """On a CPU, as strict C99 under sanitizers: a float that does not fit its cast is undefined."""
    build = sketch.build("net")
    if build.kernels:
        return build.run(*arrays)
    flags = [*STRICT_C99, "-fsanitize=float-cast-overflow"]
    results = run_program(build._compilation.code, [array[None] for array in arrays], flags)
    return [result[0] for result in results]


def test_every_half_and_every_tie_between_two(cpu_or_gpu):
    halves = np.arange(2**16, dtype="uint16").view("float16")
    steps = np.append(halves[:0x7C00].astype("float32"), np.float32([2**16, 1e30]))
    ties = (steps[:-1] + steps[1:]) / 2
    near = np.concatenate([steps, ties, np.nextafter(ties, 0), np.nextafter(ties, math.inf)])
    floats = np.concatenate([near, -near, np.float32([math.inf, -math.inf, math.nan, 1e-45, 3e38])])

    sketch = Sketch(cpu_or_gpu)
    sketch.output(sketch.cast(sketch.tensor(halves.shape, "float16"), "float32"))
    sketch.output(sketch.cast(sketch.tensor(floats.shape), "float16"))
    wide, narrow = run(sketch, halves, floats)
    assert_same_bits(wide, cast(halves, "float32"))
    assert_same_bits(narrow, cast(floats, "float16"))


def test_integers_wrap_or_saturate(cpu_or_gpu):
    edges = [sign * 2.0**n + d for sign in (1, -1) for n in (7, 8, 15, 16, 31, 32) for d in (-1, 0)]
    numbers = np.array([*edges, 0, -0.9, -1.5, 300.7, 1e20, -1e10, math.inf, -math.inf, math.nan])

    sketch, arrays, expected = Sketch(cpu_or_gpu), [], []
    for source in ("float32", "float16", "int8", "uint16", "int32", "uint32"):
        arrays.append(cast(numbers, source))
        x = sketch.tensor(numbers.shape, source)
        pairs = itertools.product(INTEGERS, ("wrap", "saturate"))
        for dtype, overflow in [*pairs, ("float16", "wrap"), ("float32", "saturate")]:
            sketch.output(sketch.cast(x, dtype, overflow=overflow))
            expected.append(cast(arrays[-1], dtype, overflow))

    for actual, wanted in zip(run(sketch, *arrays), expected, strict=True):
        np.testing.assert_array_equal(actual, wanted, strict=True)


def test_float16_constants_are_repeated_along_short_lines_and_folded_into_tables():
    sketch, terms = Sketch("generic"), np.float16([0.5, -1.25, 3])
    halves = sketch.tensor((1, 4, 8, 3), "float16")
    steps = sketch.tensor((256,), "int8", scale=1 / 4)
    sketch.output(sketch.mul(halves, sketch.constant(terms)))
    sketch.output(sketch.quantize(sketch.dequantize(steps, "float16") * 3, scale=3 / 4))

    inputs = np.arange(96, dtype="float16").reshape(halves.shape), np.arange(256).astype("int8")
    products, same = sketch.build().run(*inputs)
    np.testing.assert_array_equal(products, inputs[0] * terms)
    np.testing.assert_array_equal(same, inputs[1])
