"""The driver's own copying and filling of bytes."""

from functools import cache

from snugnet.ir import Builder
from snugnet.ir.function import Function
from snugnet.ir.types import INT32, UINT8, Pointer

BYTES, READ_ONLY_BYTES = Pointer(UINT8), Pointer(UINT8, readonly=True)


@cache
def copying() -> Function:
    b = Builder()
    with b.function("copy_forward", summary="The source may overlap the end of the destination."):
        size = b.parameter("size", INT32)
        to, source = b.output("to", UINT8, [size]), b.input("from", UINT8, [size])
        with b.serial("i", size) as i:
            b.store(to, i, source[i])
    return b.result


@cache
def filling() -> Function:
    b = Builder()
    with b.function("fill"):
        size = b.parameter("size", INT32)
        to, value = b.output("to", UINT8, [size]), b.parameter("value", UINT8)
        with b.serial("i", size) as i:
            b.store(to, i, value)
    return b.result
