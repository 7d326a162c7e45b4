"""Float16 has NumPy's bits, in the interpreter and in C."""

import operator

import numpy as np
import pytest

import snugnet
from ir.harness import function, interpreted, rebuilt
from snugnet import CustomOperator, ir
from support import needs
from support.models import Model

EVERY_HALF = np.arange(2**16, dtype="uint16").view("float16")


def assert_same_bits(actual, expected):
    is_number = ~np.isnan(expected)
    assert np.isnan(actual[~is_number]).all()
    assert actual[is_number].tobytes() == expected[is_number].tobytes()


def near_every_tie(dtype):
    """The midpoints between neighbouring float16, and the values on either side of them."""
    halves = EVERY_HALF[:0x7C00].astype(dtype)
    ties = (halves + np.append(halves[1:], 65536).astype(dtype)) / 2
    special = np.array([0, 1e-40, 1e30, np.inf, np.nan], dtype)
    sizes = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), special])
    return np.concatenate([sizes, -sizes])


def float16_cases():
    """Each is a formula, its operands and NumPy's result."""
    other = np.random.default_rng(0).permutation(EVERY_HALF)
    with np.errstate(all="ignore"):
        for apply in (operator.add, operator.sub, operator.mul, operator.truediv, operator.lt):
            yield apply, [EVERY_HALF, other], apply(EVERY_HALF, other)
        yield lambda x: abs(-x) * 0.1, [EVERY_HALF], abs(EVERY_HALF) * np.float16(0.1)
        yield lambda x: ir.libm("sqrt", x), [EVERY_HALF], np.sqrt(EVERY_HALF)
        yield lambda x: x.cast("float32"), [EVERY_HALF], EVERY_HALF.astype("float32")
        for x in (near_every_tie("float32"), near_every_tie("float64"), np.arange(-70000, 70000)):
            yield lambda x: x.cast("float16"), [x], x.astype("float16")


def mapping(cases, loop):
    """One function for all the cases, with its arguments. `loop(b, n)` runs over the elements."""
    arguments = []
    with function() as b:
        for formula, operands, expected in cases:
            n = ir.var("n")
            inputs = [b.input("x", x.dtype, [n]) for x in operands]
            y = b.output("y", expected.dtype, [n])
            with loop(b, n) as i:
                b.store(y, i, formula(*(x[i] for x in inputs)))
            arguments += [*operands, np.zeros_like(expected)]
    return b.result, arguments


def assert_results(cases, arguments):
    remaining = iter(arguments)
    for _, operands, expected in cases:
        *_, result = (next(remaining) for _ in range(len(operands) + 1))
        assert_same_bits(result, expected)


@pytest.mark.parametrize("kind", ["serial", "vectorized"])
def test_c_has_numpys_bits(kind):
    cases = list(float16_cases())
    code, arguments = mapping(cases, lambda b, n: getattr(b, kind)("i", n))
    ir.build(code)(*arguments)
    assert_results(cases, arguments)


def test_the_interpreter_has_numpys_bits():
    cases = [(f, [x[::997].copy() for x in xs], y[::997]) for f, xs, y in float16_cases()]
    code, arguments = mapping(cases, lambda b, n: b.serial("i", n))
    assert_results(cases, interpreted(rebuilt(code), arguments))


def test_constants_parameters_and_results():
    with function() as b:
        table = b.constant("table", np.array([0.1, 2048], "float16"))
        b.give(ir.maximum(table[0] + table[1] + b.parameter("x", np.float16), -np.inf))
    assert ir.interpret(b.result, 3.0) == ir.build(b.result)(3.0) == 2052


class InHalves(CustomOperator, tflite="InHalves"):
    elementwise = channelwise = True

    def element(self, b, inputs, index):
        half = inputs[0][index].cast("float16")
        return (half * half / 3.0).cast("float32")


@pytest.mark.sweep
@pytest.mark.parametrize("target", ["host", "cortex-m4", "rv32imc"])
def test_in_a_model(target, tmp_path):
    if target != "host":
        needs.package("unicorn")
    x = np.array([[0, 1e-4, 3e-3, 0.1, -1.7, 255, 300, np.inf]], "float32")
    m = Model("float32")
    m.apply("CUSTOM:InHalves", [m.input(x.shape)], m.tensor(x.shape))
    (result,) = snugnet.compile(m.save(tmp_path / "net.tflite"), target=target).run(x)
    with np.errstate(over="ignore"):
        expected = np.square(x.astype("float16")) / np.float16(3)
    assert_same_bits(result, expected.astype("float32"))
