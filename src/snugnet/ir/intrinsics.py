"""Small operations that some CPUs do in one instruction.

An intrinsic is an inline function with a portable body. A target may offer natives for it by its
name, which ends in the type of its first parameter: `minimum_int32x8`.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

from snugnet.ir.buffer import Buffer
from snugnet.ir.builder import Builder
from snugnet.ir.expr import Expr, Operand, Var, binary, const, maximum, minimum, ramp, select
from snugnet.ir.function import Function
from snugnet.ir.types import BOOL, INT32, INT64, DType, Pointer

COMPARISON_NAMES = {
    "==": "equal",
    "!=": "unequal",
    "<": "less",
    "<=": "at_most",
    ">": "greater",
    ">=": "at_least",
}
_OPERATION_NAMES = {
    "+": "add",
    "-": "subtract",
    "*": "multiply",
    "/": "divide",
    "<<": "shift_left",
    ">>": "shift_right",
    "&": "and",
    "|": "or",
    "^": "xor",
    "//": "quotient",
    "%": "remainder",
}


def lanewise(name: str, scalar: Callable[..., Expr], **parameters: DType) -> Function:
    """The intrinsic that applies `scalar` to each lane. Scalar parameters serve every lane."""
    first = next(iter(parameters.values()))
    lanes = max(dtype.lanes for dtype in parameters.values())
    return _lanewise(f"{name}_{first}", scalar, lanes, parameters)


def _lanewise(
    name: str, scalar: Callable[..., Expr], lanes: int, parameters: dict[str, DType]
) -> Function:
    b = Builder()
    with b.function(name, linkage="inline"):
        values = [b.parameter(*parameter) for parameter in parameters.items()]
        if lanes == 1:
            b.give(scalar(*values))
        else:
            readers = [_lanes_of(b, value) for value in values]
            dtype = scalar(*(read(0) for read in readers)).dtype
            result = b.local("result", dtype, [lanes])
            with b.serial("lane", lanes) as lane:
                b.store(result, lane, scalar(*(read(lane) for read in readers)))
            b.give(result.vload(0, lanes))
    return b.result


def _lanes_of(b: Builder, vector: Var) -> Callable[[Operand], Expr]:
    """Spill a vector, and return the function that reads one of its lanes."""
    lanes = vector.dtype.lanes
    if lanes == 1:
        return lambda lane: vector
    spilled = b.local(f"{vector.name}_lanes", vector.dtype.scalar, [lanes])
    b.store(spilled, ramp(0, lanes), vector)
    return lambda lane: spilled[lane]


# What the C printer calls for the operators that C lacks.


@cache
def minimum_of(dtype: DType) -> Function:
    return lanewise("minimum", lambda a, b: select(b < a, b, a), a=dtype, b=dtype)


@cache
def maximum_of(dtype: DType) -> Function:
    return lanewise("maximum", lambda a, b: select(b > a, b, a), a=dtype, b=dtype)


@cache
def floor_quotient_of(dtype: DType) -> Function:
    def quotient(a: Expr, b: Expr) -> Expr:
        remainder = a - a / b * b
        is_exact_or_positive = remainder.equals(0) | ((remainder ^ b) >= 0)
        return select(is_exact_or_positive, a / b, a / b - 1)

    return lanewise("floor_quotient", quotient, a=dtype, b=dtype)


@cache
def floor_remainder_of(dtype: DType) -> Function:
    def remainder(a: Expr, b: Expr) -> Expr:
        # `a - a // b * b` can overflow, where this cannot.
        rest = a - a / b * b
        return select(rest.equals(0) | ((rest ^ b) >= 0), rest, rest + b)

    return lanewise("floor_remainder", remainder, a=dtype, b=dtype)


@cache
def comparison(symbol: str, dtype: DType) -> Function:
    return lanewise(COMPARISON_NAMES[symbol], partial(binary, symbol), a=dtype, b=dtype)


@cache
def operation(symbol: str, dtype: DType) -> Function:
    """An operator on vectors of a type that a language cannot compute in."""
    return lanewise(f"lanes_{_OPERATION_NAMES[symbol]}", partial(binary, symbol), a=dtype, b=dtype)


@cache
def blend(dtype: DType) -> Function:
    """`select` under a vector of conditions."""
    mask = BOOL.with_lanes(dtype.lanes)
    return lanewise("blend", lambda a, b, mask: select(mask, a, b), a=dtype, b=dtype, mask=mask)


@cache
def identity_of(dtype: DType) -> Function:
    return _lanewise(f"value_{dtype}", lambda a: a, 1, {"a": dtype})


@cache
def ramp_of(dtype: DType) -> Function:
    b = Builder()
    with b.function(f"ramp_{dtype}", linkage="inline"):
        start = b.parameter("start", dtype.scalar)
        result = b.local("result", dtype.scalar, [dtype.lanes])
        with b.serial("lane", dtype.lanes) as lane:
            b.store(result, lane, start + lane.cast(dtype))
        b.give(result.vload(0, dtype.lanes))
    return b.result


@cache
def gather(source: Pointer, count: int) -> Function:
    """`(first, stride)`: load a vector of elements that are not adjacent."""
    b = Builder()
    with b.function(f"gather_{count}_{source.element}", linkage="inline"):
        first = b.parameter("first", replace(source, readonly=True))
        spread = Buffer([const(count, INT64)], data=first, strides=[b.parameter("stride", INT64)])
        result = b.local("result", source.element, [count])
        with b.serial("i", count) as i:
            b.store(result, i, spread[i])
        b.give(result.vload(0, count))
    return b.result


@cache
def scatter(destination: Pointer, count: int) -> Function:
    """`(first, stride, vector)`: the store that matches `gather`."""
    b = Builder()
    with b.function(f"scatter_{count}_{destination.element}", linkage="inline"):
        first = b.parameter("first", destination)
        spread = Buffer([const(count, INT64)], data=first, strides=[b.parameter("stride", INT64)])
        parts, place = b.local("parts", destination.element, [count]), ramp(0, count)
        b.store(parts, place, b.parameter("vector", parts.type_at([place])))
        with b.serial("i", count) as i:
            b.store(spread, i, parts[i])
    return b.result


@cache
def conversion(source: DType, wanted: DType) -> Function:
    return lanewise(f"to_{wanted.scalar}", lambda a: a.cast(wanted), a=source)


@cache
def broadcast_to(dtype: DType) -> Function:
    return _lanewise(f"broadcast_{dtype}", lambda a: a, dtype.lanes, {"a": dtype.scalar})


# What kernels call.


@cache
def _high_product(dtype: DType) -> Function:
    def product(a: Expr, b: Expr) -> Expr:
        return ((a.cast(INT64) * b.cast(INT64) + (1 << 31)) >> 32).cast(INT32)

    return lanewise("high_product", product, a=dtype, b=dtype)


def high_product(a: Expr, b: Operand) -> Expr:
    """The upper half of the 64-bit product of two int32, rounded to nearest with ties upward."""
    return _high_product(a.dtype)(a, b)


@cache
def multiply_add(dtype: DType) -> Function:
    """`total + inputs * weights`. Floats may round once or twice."""
    return lanewise(
        "multiply_add", lambda total, a, b: total + a * b, total=dtype, inputs=dtype, weights=dtype
    )


@cache
def _saturation(source: DType, wanted: DType) -> Function:
    low, high = wanted.limits
    return lanewise(
        f"saturate_to_{wanted}", lambda a: minimum(maximum(a, low), high).cast(wanted), a=source
    )


def saturate(a: Expr, dtype: DType) -> Expr:
    """Convert to a narrower integer type, giving its nearest value."""
    return _saturation(a.dtype, dtype.scalar)(a)


@cache
def _limiting(source: DType, narrow: DType) -> Function:
    b, (low, high) = Builder(), narrow.limits
    with b.function(f"limit_to_{narrow}_{source}", linkage="inline"):
        b.give(minimum(maximum(b.parameter("a", source), low), high))
    return b.result


def limit_to(a: Expr, dtype: DType) -> Expr:
    """As `saturate`, but the result stays an int32, or a vector of them."""
    return _limiting(a.dtype, dtype)(a)


@cache
def keep_order() -> Function:
    """Does nothing. A core with few registers has its C compiler move no instruction across it."""
    b = Builder()
    with b.function("keep_order", linkage="inline"):
        pass
    return b.result


@cache
def _look_up(element: DType, lanes: int) -> Function:
    b, wide = Builder(), INT32 if element.is_integer else element
    with b.function(f"look_up_{element}_x{lanes}", linkage="inline"):
        table = b.parameter("table", Pointer(element, True))
        position = _lanes_of(b, b.parameter("index", INT32.with_lanes(lanes)))
        result = b.local("result", wide, [lanes])
        with b.serial("lane", lanes) as lane:
            entry = b.view("entry", table.advanced(position(lane)), [1])
            b.store(result, lane, entry[0].cast(wide))
        b.give(result.vload(0, lanes))
    return b.result


def look_up(table: Buffer, index: Expr) -> Expr:
    """A constant table's entries at an int32, or at a vector of them. Integers become int32."""
    if index.dtype.lanes > 1:
        return _look_up(table.dtype, index.dtype.lanes)(table.address([0]), index)
    return table[index].cast(INT32) if table.dtype.is_integer else table[index]
