"""Turn a caller's arguments into plain values, or say what is wrong with them."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from snugnet.graph.shapes import axis_among
from snugnet.graph.tensor import Shape
from snugnet.support.errors import InputError, UnsupportedError

FLOATS = ("float32", "float16")
_TYPES = (*FLOATS, "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "bool")
_MOST_AXES = 6
_MOST_ELEMENTS = 2**28
"""So that offsets in bytes fit an int32."""
_LARGEST_ATTRIBUTE = 65_536

Pair = int | Sequence[int]
"""One number for both height and width, or one for each."""
Padding = int | Sequence[Pair] | Literal["same"]
"""One number, a pair, ((top, bottom), (left, right)), or what gives a result for each stride."""
Axes = int | Sequence[int] | None
"""None stands for all."""


def shape(given: object) -> Shape:
    extents = _items(given)
    if extents is None or not all(_is_integer(extent) and extent > 0 for extent in extents):
        raise InputError(f"{given!r} is not a shape. Give positive integers, such as (1, 8, 8, 3).")

    result = tuple(map(int, extents))
    if len(result) > _MOST_AXES:
        raise UnsupportedError(f"{result} has more than {_MOST_AXES} axes.")
    if math.prod(result) > _MOST_ELEMENTS:
        raise UnsupportedError(f"{result} has more than {_MOST_ELEMENTS:,} elements.")
    return result


def dtype(given: DTypeLike) -> np.dtype[Any]:
    try:
        name = np.dtype(given).name
    except (TypeError, ValueError, SyntaxError):
        name = repr(given)
    if name not in _TYPES:
        raise UnsupportedError(f"a sketch has no type {name}. Use {', '.join(_TYPES)}.")
    return np.dtype(name)


def constant(values: ArrayLike, wanted: DTypeLike | None) -> NDArray[Any]:
    """A copy in the wanted type. Floats may be rounded, but no value may change by more."""
    given = array("the constant", values)
    with np.errstate(over="ignore", invalid="ignore"):
        data = given.astype(dtype(given.dtype if wanted is None else wanted), order="C")
    is_lost = np.isinf(data) != np.isinf(given) if data.dtype.kind == "f" else data != given
    if is_lost.any():
        raise InputError(f"the constant holds {given[is_lost][0]}, which {data.dtype} cannot.")
    return data


def array(name: str, values: object) -> NDArray[Any]:
    try:
        given = np.asarray(values)
    except (TypeError, ValueError):
        given = None
    if given is None or given.dtype.kind not in "biuf":
        raise InputError(f"{name} is not an array of real numbers.")
    shape(given.shape)

    # NumPy 1 on Windows gives Python's integers only 32 bits.
    is_default = isinstance(values, int | list | tuple) and given.dtype == np.int_
    return given.astype(np.int64) if is_default else given


def scales(given: ArrayLike) -> NDArray[np.float32]:
    values, limits = array("the scale", given), np.finfo(np.float32)
    if values.ndim > 1 or not ((values >= limits.tiny) & (values <= limits.max)).all():
        raise InputError("a scale must be a positive float32, or for weights a list of them.")
    return values.astype(np.float32).ravel()


def text(name: str, given: object) -> str:
    if not isinstance(given, str):
        raise InputError(f"{name} must be text, not {given!r}.")
    return given


def choice(name: str, given: object, *options: str) -> str:
    if not (isinstance(given, str) and given in options):
        raise InputError(f"{name} must be {' or '.join(map(repr, options))}, not {given!r}.")
    return given


def flag(name: str, given: object) -> bool:
    if not isinstance(given, bool | np.bool_):
        raise InputError(f"{name} must be True or False, not {given!r}.")
    return bool(given)


def no_truth_value(*operands: object) -> None:
    """A tensor is a key of dicts, so `x == 1` is Python's False, and would pass for a constant."""
    if any(isinstance(each, bool) for each in operands):
        raise InputError(
            "it is given True or False, which is all that `==` and `!=` make of a tensor. "
            "Use `equal` or `not_equal`, or for a constant `np.bool_`."
        )


def number(name: str, given: Any) -> float:
    """As a float32, which may be infinite."""
    if not isinstance(given, Real) or given != given:
        raise InputError(f"{name} must be a number, not {given!r}.")
    try:
        with np.errstate(over="ignore"):
            return float(np.float32(float(given)))
    except OverflowError:
        return -math.inf if given < 0 else math.inf


def finite(name: str, given: object) -> float:
    if math.isinf(value := number(name, given)):
        raise InputError(f"{name} must be a finite float32, not {given}.")
    return value


def integer(name: str, given: Any, least: int = 1, most: int = _MOST_ELEMENTS) -> int:
    if not (_is_integer(given) and least <= given <= most):
        wanted = f"an integer from {least:,} to {most:,}" if least < most else least
        raise InputError(f"{name} must be {wanted}, not {given!r}.")
    return int(given)


def integers(name: str, given: object) -> list[int]:
    """One, or several."""
    items = _items(given)
    if not all(map(_is_integer, items := [given] if items is None else items)):
        raise InputError(f"{name} must be integers, not {given!r}.")
    return list(map(int, items))


def axis(given: Any, rank: int) -> int:
    if not _is_integer(given):
        raise InputError(f"an axis must be an integer, not {given!r}.")
    return axis_among(int(given), rank)


def axes(given: Axes, rank: int) -> list[int]:
    listed = range(rank) if given is None else integers("axes", given)
    if len(set(found := [axis_among(each, rank) for each in listed])) < len(found):
        raise InputError(f"{given!r} names an axis twice.")
    return found


def items(name: str, given: object) -> list[Any]:
    if not (found := _items(given)):
        raise InputError(f"{name} must be a list that is not empty.")
    return found


def pair(name: str, given: object, least: int = 1) -> tuple[int, int]:
    first, second = by_axis(name, given, 2, least)
    return first, second


def by_axis(name: str, given: object, axes: int, least: int = 1) -> list[int]:
    """One number for all axes, or one for each."""
    each = _repeated(given, axes)
    fits = all(_is_integer(n) and least <= n <= _LARGEST_ATTRIBUTE for n in each)
    if len(each) != axes or not fits:
        count = ("one integer", "one or two integers", "one or three integers")[axes - 1]
        raise InputError(
            f"{name} must be {count} from {least} to {_LARGEST_ATTRIBUTE:,}, not {given!r}."
        )
    return list(map(int, each))


def padding(given: object, axes: int) -> list[tuple[int, int]]:
    if isinstance(given, str) or len(each := _repeated(given, axes)) != axes:
        form = "((top, bottom), (left, right))" if axes == 2 else "(before, after)"
        raise InputError(
            f"padding must be 'same', a number, or a number or a pair for each axis, as in {form}, "
            f"not {given!r}."
        )
    return [pair("padding", margins, least=0) for margins in each]


def _repeated(given: object, times: int) -> list[Any]:
    items = _items(given)
    return [given] * times if items is None else items


def _items(given: object) -> list[Any] | None:
    is_array = isinstance(given, np.ndarray) and given.ndim > 0
    return list(given) if is_array or isinstance(given, tuple | list) else None  # type: ignore[call-overload]


def _is_integer(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)
