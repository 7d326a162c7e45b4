"""The types of the inner loops, which are C integers and arrays once Cython compiles them.

A plan must not depend on whether they were compiled. So the loops use no floats, never exceed
64 bits, and neither divide nor index with a negative number.
"""

from array import array
from collections.abc import Iterable
from typing import TypeAlias

Int: TypeAlias = int
Ints: TypeAlias = "array[int]"

# Above every offset, and still safe to add a size to.
UNLIMITED = 2**62


def filled(count: int, value: int = 0) -> Ints:
    return array("q", [value]) * count


def ints(values: Iterable[int]) -> Ints:
    return array("q", values)
