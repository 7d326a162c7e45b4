"""The types of the inner loops, which are C integers and arrays once Cython compiles them.

A plan must not depend on whether they were compiled. So the loops use no floats, never exceed
64 bits, and neither divide nor index with a negative number.
"""

from array import array
from collections.abc import Iterable
from typing import TYPE_CHECKING, TypeAlias

Int: TypeAlias = int
if TYPE_CHECKING:
    Ints: TypeAlias = array[int]
else:
    Ints = array  # It takes no subscript before Python 3.12.

# An array that stays a Python object when compiled, so that it can be handed back to Python.
IntArray: TypeAlias = Ints

# Above every offset, and still safe to add a size to.
UNLIMITED = 2**62


def filled(count: int, value: int = 0) -> Ints:
    return array("q", [value]) * count


def ints(values: Iterable[int]) -> Ints:
    return array("q", values)
