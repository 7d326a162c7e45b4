"""Arithmetic, functions of one value, truth values and conversions."""

import math

import numpy as np

from fuzz.tflite_graphs.drawing import ANY, NUMBERS, QUANTIZED, REAL, require, step
from fuzz.tflite_graphs.filters import convolution, depthwise
from fuzz.tflite_graphs.records import RUNS, Value
from fuzz.tflite_graphs.references import by_litert
from support.models import limits

PLAIN = "float32 int32 int64"

_SMOOTH = {
    "ABS": (np.abs, f"{PLAIN} int8 int16"),
    "NEG": (np.negative, PLAIN),
    "SQUARE": (np.square, "float32"),
    "SIN": (np.sin, "float32"),
    "COS": (np.cos, "float32"),
    "EXP": (lambda x: np.exp(np.minimum(x, 20)), "float32 int8 int16"),
    "ELU": (np.abs, "float32 int8"),
    "HARD_SWISH": (np.abs, "float32 int8 uint8"),
}
"""For each, a function of about its size, and its types."""
_OF_TENSORFLOW = {
    "Acos": (np.arccos, (-0.9, 0.9)),
    "Acosh": (np.arccosh, (1.1, 99)),
    "Asin": (np.arcsin, (-0.9, 0.9)),
    "Asinh": (np.arcsinh, None),
    "Atan": (np.arctan, None),
    "Atanh": (np.arctanh, (-0.9, 0.9)),
    "Cosh": (np.cosh, (-5, 5)),
    "Erf": (np.vectorize(math.erf), None),
    "Sinh": (np.sinh, (-5, 5)),
    "Softsign": (lambda x: x / (1 + abs(x)), None),
    "Tan": (np.tan, (-1.2, 1.2)),
}
"""With the range that an input is first held to."""
_OF_POSITIVES = {"LOG": np.log, "SQRT": np.sqrt, "RSQRT": lambda x: x**-0.5}
_COMPARISONS = ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")


def _by_real_numbers(operator, arrays):
    """The references round both sides first. Doubles hold them exactly."""
    given = dict(zip(operator.operands, arrays, strict=True))
    sides = (
        (given.get(v, [v.data] * RUNS) - np.float64(v.zero_point)) * v.scale
        for v in operator.inputs
    )
    return [np.stack(list(map(getattr(np, operator.name.lower()), *sides)))]


def _combined(function, a, b):
    return np.stack(list(map(function, a.real, b.real)))


def _either_way(d, a, b):
    return [a, b] if d.chance(0.7) else [b, a]


def _without_overflow(x, real):
    """The references' plain integers have no defined result when they overflow."""
    require(x.dtype not in ("int32", "int64") or np.abs(real).max() < 2**30)
    return real


def _positive(d, x):
    """The value, raised to at least a little over zero."""
    least = 0.1 if x.dtype == "float32" else x.zero_point + d.one_of(1, 9, 60)
    require(x.dtype == "float32" or least < limits(x.dtype)[1])
    floor = d.filled(x.like(()), (least, least))
    d.may_miscode = False
    raised = d.apply("MAXIMUM", [x, floor], x.like(), is_exact=True)
    d.may_miscode = True
    return raised


@step(NUMBERS, weight=14)
def arithmetic(d, x, other=None):
    choices = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply}
    name = d.one_of("Add", "Add", *choices)
    a, b = _either_way(d, x, other or d.partner(x))
    y = d.suiting(_without_overflow(x, _combined(choices[name], a, b)), x.dtype)
    options = d.activation() | ({} if name == "Mul" else {"potScaleInt16": False})
    reference = by_litert if (name, x.dtype) == ("Add", "int32") else None  # Micro never clamps.
    return d.apply(name.upper(), [a, b], y, f"{name}Options", options, reference=reference)


@step(REAL, weight=10)
def residual(d, x):
    y = x
    for _ in range(d.one_of(1, 1, 2)):
        y = d.take(d.one_of(convolution, depthwise), y, keeps_shape=True)
    return arithmetic(d, y, x)


@step(REAL, weight=3)
def fusible_chain(d, x):
    """Layers that read only one tensor and constants: a gate on itself, a factor, an offset."""
    y = arithmetic(d, x, d.take(d.one_of(sigmoid, clamp), x)) if d.chance(0.6) else x
    for _ in range(d.one_of(1, 2)):
        shape = d.one_of((), x.shape[-1:])
        y = arithmetic(d, y, d.filled(d.coded(shape, x.dtype, d.between(0.5, 3))))
    return y


@step("int8 uint8")
def normalized_image(d, x):
    """An input with enough pixels that each of its channels gets a table."""
    y = d.fed(d.coded((1, 32, 33, d.one_of(2, 3, 4)), x.dtype, 4))
    for _ in range(2):
        y = arithmetic(d, y, d.filled(d.coded(y.shape[-1:], x.dtype, 2)))
    return y


@step("int8 uint8")
def tied_sum(d, x):
    """A sixth of the sums are ties, so that no linear formula is exact."""
    y = x.like()
    y.scale = float(np.float32(6 * x.scale))
    return d.apply("ADD", [x, d.partner(x, is_coded_alike=True)], y, "AddOptions")


@step(NUMBERS)
def extreme(d, x):
    inputs = _either_way(d, x, d.partner(x, is_coded_alike=d.chance(0.7)))
    return d.apply(d.one_of("MAXIMUM", "MINIMUM"), inputs, x.like(), is_exact=True)


@step(f"{PLAIN} int8 int16")
def squared_difference(d, x):
    a, b = _either_way(d, x, d.partner(x))
    real = _without_overflow(x, _combined(np.subtract, a, b) ** 2)
    return d.apply("SQUARED_DIFFERENCE", [a, b], d.suiting(real, x.dtype))


@step(f"{PLAIN} int8")
def many_terms(d, x):
    count, is_alike = d.one_of(1, 2, 4), d.chance(0.8)
    others = [d.partner(x, broadcasts=False, is_coded_alike=is_alike) for _ in range(count)]
    real = _without_overflow(x, sum(term.real for term in (x, *others)))
    return d.apply("ADD_N", [x, *others], d.suiting(real, x.dtype))


@step(NUMBERS)
def division(d, x):
    divisor = _positive(d, d.partner(x))
    if x.is_quantized:
        x = _positive(d, x)
    real = _combined(np.divide, x, divisor)
    y = d.suiting(real, x.dtype)
    # Under one step, the references shift by more bits than a word has.
    require(not x.is_quantized or np.abs(real).min() > y.scale)
    return d.apply("DIV", [x, divisor], y, "DivOptions", d.activation())


@step(PLAIN)
def floor_division(d, x):
    require(x.shadow is None)
    divisor = d.fed_or_filled(x.like(x.shape[-1:]), d.one_of((1, 9), (-9, -1)))
    return d.apply(d.one_of("FLOOR_DIV", "FLOOR_MOD"), [x, divisor], x.like())


@step(PLAIN)
def power(d, x):
    base, exponent = _positive(d, x), d.fed_or_filled(x.like(x.shape[-1:]), (0, 3))
    _without_overflow(x, base.real**3)
    return d.apply("POW", [base, exponent], x.like())


@step("float32")
def angle(d, x):
    other = d.partner(x, broadcasts=False, is_exact=True)
    require(x.shadow is None and other.runs is not x.runs and np.all(x.runs) and np.all(other.real))
    return d.apply("ATAN2", [x, other], x.like())


@step(REAL, weight=2)
def slopes(d, x):
    require(0 < x.rank <= 4)
    alpha = d.filled(d.coded(x.shape[-d.one_of(1, 1, 2) :], x.dtype.replace("16", "8"), 0.5))
    return d.apply("PRELU", [x, alpha], d.suiting(x.real, x.dtype))


@step(REAL, weight=8)
def clamp(d, x):
    name = d.one_of("RELU", "RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1")
    y = x.like() if d.chance(0.5) else d.suiting(x.real, x.dtype)
    return d.apply(name, [x], y, is_exact=True)


@step(REAL, weight=4)
def sigmoid(d, x):
    name, y = d.one_of("LOGISTIC", "TANH"), x.like()
    if x.dtype == "int16":
        y.scale = 2**-15
    elif x.is_quantized:
        low, is_tanh = limits(x.dtype)[0], name == "TANH"
        y.scale, y.zero_point = (1 / 128, low + 128) if is_tanh else (1 / 256, low)
    return d.apply(name, [x], y)


@step(REAL, weight=2)
def shaped_curve(d, x):
    name, table, options = d.one_of(
        ("LEAKY_RELU", "LeakyReluOptions", {"alpha": d.one_of(0.01, 0.2, 0.5, 1.5)}),
        ("GELU", "GeluOptions", {"approximate": d.chance(0.5)}),
    )
    require((name, x.dtype) != ("GELU", "int16"))  # The manual says that it can be a step off.
    return d.apply(name, [x], d.suiting(x.real, x.dtype), table, options)


@step(NUMBERS, weight=5)
def smooth_function(d, x):
    name = d.one_of(*(name for name, (_, types) in _SMOOTH.items() if x.dtype in types.split()))
    return d.apply(name, [x], d.suiting(_SMOOTH[name][0](x.real), x.dtype))


@step("float32")
def function_of_tensorflow(d, x):
    name = d.one_of(*_OF_TENSORFLOW)
    function, domain = _OF_TENSORFLOW[name]
    if domain:
        for limit, operator in zip(domain, ("MAXIMUM", "MINIMUM"), strict=True):
            bound = x.like(())
            bound.data = np.array(limit, "float32")
            x = d.apply(operator, [x, bound], x.like(), is_exact=True)

    def reference(_, arrays):
        return [np.asarray(function(arrays[0]), "float32")]

    return d.apply(f"CUSTOM:{d.one_of('', 'Flex')}{name}", [x], x.like(), reference=reference)


@step("float32 int8 int16", weight=2)
def function_of_positives(d, x):
    name, x = d.one_of(*_OF_POSITIVES), _positive(d, x)
    return d.apply(name, [x], d.suiting(_OF_POSITIVES[name](x.real), x.dtype))


@step(PLAIN)
def step_function(d, x):
    require(x.shadow is None)
    name = d.one_of("SIGN", "CEIL", "FLOOR", "ROUND") if x.dtype == "float32" else "SIGN"
    return d.apply(name, [x], x.like(), is_exact=True)


@step(NUMBERS)
def comparison(d, x):
    require(x.shadow is None)
    inputs = _either_way(d, x, d.partner(x, is_coded_alike=d.chance(0.3), is_exact=True))
    require(x.rank <= 4)
    reference = _by_real_numbers if x.is_quantized else None
    mask = d.apply(d.one_of(*_COMPARISONS), inputs, Value(x.shape, "bool"), reference=reference)
    return selection(d, x, mask) if d.chance(0.6) else mask


@step(ANY)
def selection(d, x, mask=None):
    name = d.one_of("SELECT", "SELECT_V2")
    mask = mask or d.fed_or_filled(Value(x.shape, "bool"))
    other = d.partner(x, broadcasts=name == "SELECT_V2", is_coded_alike=d.chance(0.7))
    return d.apply(name, [mask, *_either_way(d, x, other)], x.like(), is_exact=True)


@step("bool", weight=8)
def logic(d, x):
    name = d.one_of("LOGICAL_AND", "LOGICAL_OR", "LOGICAL_NOT", "EQUAL", "NOT_EQUAL")
    require(x.rank <= 4)
    return d.apply(name, [x] if name == "LOGICAL_NOT" else [x, d.partner(x)], x.like())


@step(ANY)
def cast(d, x):
    dtype = d.one_of(*ANY.split())
    require(x.shadow is None)
    if x.dtype == "float32" and dtype not in ("float32", "bool"):
        require(limits(dtype)[0] <= x.runs.min() and x.runs.max() <= limits(dtype)[1])
    return d.apply("CAST", [x], d.coded(x.shape, dtype, 4), is_exact=True)


@step(REAL, weight=3)
def quantize(d, x):
    require(x.shadow is None)
    return d.apply("QUANTIZE", [x], d.suiting(x.real, d.one_of("int8", *QUANTIZED.split())))


@step(QUANTIZED)
def dequantize(d, x):
    return d.apply("DEQUANTIZE", [x], Value(x.shape, "float32"), is_exact=True)
