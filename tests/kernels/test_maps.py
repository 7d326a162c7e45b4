"""Elementwise layers under every kind of broadcast, against TensorFlow Lite Micro."""

import numpy as np
import pytest

from support.builds import assert_matches_micro, compile_model, kernel_names, run_on_target
from support.models import Model
from support.quantizers import assert_quantizes
from support.reference import assert_same, litert_outputs, micro_outputs

CORES = ["generic", "host", "cortex-m0plus", "cortex-m4", "cortex-m55"]
SHAPES = [
    ((1, 3, 5, 7), (1, 3, 5, 7)),
    ((1, 3, 6, 3), (3,)),
    ((1, 5, 1), (1, 5, 22)),
    ((2, 3, 2, 5), (2, 1, 1, 5)),
    ((2, 3, 4, 6), (3, 1, 6)),
    ((1, 2, 1, 3, 1), (1, 2, 2, 1, 18)),
    ((1,), (4, 19)),
    ((3, 1), (1, 1)),
    ((1, 1, 13, 17), (17,)),
]


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("target", "dtype"),
    [
        *((target, "int8") for target in CORES),
        *(("cortex-m55", dtype) for dtype in ("uint8", "int16", "float32")),
        *(("cortex-m4", dtype) for dtype in ("uint8", "int16")),
    ],
)
def test_broadcasts(target, dtype):
    m = Model(dtype)
    for number, (first, second) in enumerate(SHAPES):
        activation = [None, "relu", "relu6"][number % 3]
        x, y = m.input(first), m.constant(second) if number in (1, 4) else m.input(second)
        if dtype == "int8" or number % 2:
            m.multiply(y, x, activation=activation)
        if dtype == "int8" or not number % 2:
            m.add(x, y, name="Sub" if number % 4 > 1 else "Add", activation=activation)

    content, samples = m.content(), m.samples(4)
    expected = (litert_outputs if dtype == "uint8" else micro_outputs)(content, samples)
    compilation = compile_model(content, target, optimize="ram")
    assert_same(run_on_target(compilation.code, samples), expected)
    assert "portable" not in kernel_names(compilation)


@pytest.mark.parametrize(
    ("target", "kernel"),
    [
        ("generic", "plain"),
        ("cortex-m0plus", "thumb"),
        pytest.param("cortex-m3", "thumb2", marks=pytest.mark.sweep),
        pytest.param("rv32imc", "rv32", marks=pytest.mark.sweep),
        ("cortex-m4", "dsp"),
        ("cortex-m55", "helium"),
    ],
)
def test_sums_and_products_of_every_pair(target, kernel):
    m = Model()
    for zero_points in [(-128, -128), (127, -20)]:
        x, y = (m.input((256, 256), zero_point=zero_point) for zero_point in zero_points)
        m.add(x, y, name="Sub" if zero_points[0] > 0 else "Add")
        m.multiply(x, y)
    x, y = (m.input((256, 256), scale=0.25) for _ in range(2))
    m.add(x, y, scale=0.5)  # Every other sum is a tie, and rounds away from zero.
    m.apply("MUL", [x, y], m.tensor(x.shape, 0.5), "MulOptions")

    values = np.arange(-128, 128, dtype=np.int8)
    samples = [grid[None] for grid in np.meshgrid(values, values)] * (len(m.inputs) // 2)
    assert set(kernel_names(assert_matches_micro(m, target, samples=samples))) == {kernel}


@pytest.mark.parametrize(
    ("target", "kernels"),
    [
        ("generic", ["unrolled"] * 3),
        ("cortex-m0plus", ["thumb", "thumb", "unrolled"]),
        ("cortex-m55", ["helium"] * 3),
    ],
)
def test_additions_without_a_linear_formula(target, kernels):
    """A sixth of the sums are ties, which round away from zero on both sides."""
    m = Model()
    for shape, name in [((20, 30), "Add"), ((1, 30), "Sub"), ((20, 1), "Add")]:
        x, y = m.input((20, 30), 0.05, 3), m.input(shape, 0.05, -7)
        m.add(x, y, name=name, scale=0.3, zero_point=5)
    assert sorted(kernel_names(assert_matches_micro(m, target))) == kernels


def around_each_tie(scale, steps):
    """The floats nearest to every half step, and those that no step is near."""
    ties = (np.arange(-steps, steps) + 0.5).astype(np.float32) * np.float32(scale)
    near = (ties.view(np.int32)[:, None] + np.arange(-2, 3, dtype=np.int32)).view(np.float32)
    return np.append(near, np.float32([0, 1e-40, 1e30, -1e30, 3e38, np.inf, -np.inf, np.nan]))


@pytest.mark.parametrize("target", ["generic", "host", "cortex-m4", "cortex-m55", "esp32"])
@pytest.mark.parametrize("ties_to_even", [False, True])
def test_quantizing_rounds_the_float_quotient(target, ties_to_even):
    def floats_for(rng, scale, dtype):
        return around_each_tie(scale, 300 if "8" in dtype else 4000)

    codings = [(0.0371, "int8", -9), (0.25, "uint8", 3), (3e-5, "int16", 0)]
    assert_quantizes(target, ties_to_even, codings, floats_for)


@pytest.mark.parametrize("target", ["cortex-m0plus", "cortex-m55", "host"])
def test_other_functions_take_their_definitions(target):
    m = Model()
    x = m.input((1, 3, 5, 18))
    m.apply("PRELU", [x, m.constant((1, 1, 18), scale=0.004)], m.tensor(x.shape))
    squares = m.tensor(x.shape, 0.3)
    m.apply("SQUARED_DIFFERENCE", [x, m.input((1, 3, 5, 1))], squares, "SquaredDifferenceOptions")
    m.quantize(m.input((37,), 2e-4, 0, dtype="int16"))
    m.unchanged("MAXIMUM", [x, m.input((18,), x.scale, x.zero_point)], x.shape)
    names = set(kernel_names(assert_matches_micro(m, target)))
    assert names == {"unrolled" if target == "cortex-m0plus" else "vector"}
