"""What a dialect may have an instruction for. Each body is the meaning for a thread on its own."""

from functools import cache

from snugnet.ir import Builder, Expr
from snugnet.ir.function import Function
from snugnet.ir.types import INT32, UINT8, DType, Pointer


@cache
def await_earlier_kernels() -> Function:
    """A kernel may start early. Until it calls this, it may touch only constants."""
    b = Builder()
    with b.function("await_earlier_kernels", linkage="inline"):
        b.comment("This kernel started after they ended.")
    return b.result


@cache
def prefetch() -> Function:
    b = Builder()
    with b.function("prefetch", linkage="inline"):
        b.parameter("address", Pointer(UINT8, readonly=True))
        b.comment("A hint, which changes no result.")
    return b.result


@cache
def from_lane(dtype: DType) -> Function:
    """The value that another thread of a team holds. All of the team must ask together."""
    b = Builder()
    with b.function("from_lane", linkage="inline"):
        value = b.parameter("value", dtype)
        b.parameter("lane", INT32)
        b.parameter("lanes", INT32)
        b.give(value)
    return b.result


def multiply_add(total: Expr, left: Expr, right: Expr) -> Expr:
    """The one place where a device may round a product and a sum together."""
    return _multiply_add(total.dtype, right.dtype)(total, left, right)


@cache
def _multiply_add(dtype: DType, factor: DType) -> Function:
    b = Builder()
    with b.function("multiply_add", linkage="inline"):
        total, left = b.parameter("total", dtype), b.parameter("left", dtype)
        b.give(total + left * b.parameter("right", factor))
    return b.result


def dot_bytes(total: Expr, left: Expr, right: Expr) -> Expr:
    """Adds the products of the four int8 in each word of `left` with those in the word `right`."""
    return _dot_bytes(total.dtype)(total, left, right)


@cache
def _dot_bytes(dtype: DType) -> Function:
    b = Builder()
    with b.function(f"dot_bytes_{dtype}", linkage="inline"):
        total: Expr = b.parameter("total", dtype)
        words = b.parameter("left", dtype), b.parameter("right", INT32)
        for shift in range(0, 32, 8):
            left, right = ((word >> shift).cast("int8").cast(INT32) for word in words)
            total = b.bind("sum", total + left * right)
        b.give(total)
    return b.result
