"""The C printer, with a GPU dialect's address spaces, vectors and kernels."""

from collections.abc import Collection, Sequence

from snugnet.codegen.c.expressions import CExpressionPrinter
from snugnet.codegen.c.files import BANNER
from snugnet.codegen.c.spelling import TypeNames, scalar_name
from snugnet.codegen.c.statements import BodyPrinter, indented
from snugnet.codegen.c.unit import UnitPrinter
from snugnet.gpu.dialects import OPENCL, OPENCL_SCALARS, Dialect
from snugnet.gpu.grid import BLOCK_SHAPE, BLOCK_THREADS, DIVIDES_EVENLY, EXACT, UNROLL
from snugnet.ir import intrinsics
from snugnet.ir.buffer import Buffer
from snugnet.ir.expr import COMPARISONS, Binary, Broadcast, Cast, Expr, Load, Ramp, known_value
from snugnet.ir.function import Function
from snugnet.ir.stmt import Allocate, Barrier, For, Stmt, Store
from snugnet.ir.threads import is_over_blocks
from snugnet.ir.types import FLOAT16, FLOAT32, DType, Pointer, Type

_HOST_NAMES = ("constants", "error", "reset", "run")


def print_kernels(
    kernels: Sequence[Function], prefix: str, dialect: Dialect
) -> tuple[str, tuple[str, ...]]:
    """The source, and the name that each kernel has in it."""
    unit = _Unit(prefix, dialect, kernels)
    symbols = tuple(map(unit.function_name, kernels))
    aligned = f"#define {prefix.upper()}_ALIGNED(bytes) __attribute__((aligned(bytes)))"
    return "\n\n".join([BANNER, dialect.prelude, aligned, *unit.definitions]) + "\n", symbols


class _Types(TypeNames):
    def __init__(self, prefix: str, dialect: Dialect) -> None:
        super().__init__(prefix)
        self.dialect = dialect

    def value(self, type: Type) -> str:
        if isinstance(type, Pointer):
            return self.dialect.pointers.get(type.scope, "") + super().value(type)
        scalar = scalar_name(type)
        if type.lanes == 1:
            return scalar
        short = OPENCL_SCALARS.get(scalar.removesuffix("_t"), scalar)
        return self.dialect.vector.format(scalar=scalar, short=short, lanes=type.lanes)

    def in_memory(self, type: Type, aligned: bool = True) -> str:
        """No kernel sees the same bytes as two types."""
        return self.value(type)


class _Expressions(CExpressionPrinter):
    @property
    def _dialect(self) -> Dialect:
        assert isinstance(self._unit.types, _Types)
        return self._unit.types.dialect

    def vector(self, form: str, dtype: DType, **fields: str) -> str:
        text: str = getattr(self._dialect, form)
        return text.format(type=self._unit.types.value(dtype), lanes=dtype.lanes, **fields)

    def first_lane(self, buffer: Buffer, indices: Sequence[Expr]) -> str | None:
        """The address of a vector in a buffer of scalars."""
        if not (indices and isinstance(indices[-1], Ramp) and buffer.has_adjacent_lanes):
            return None
        self.read.add(buffer.data)
        return f"&{self.element(buffer, [*indices[:-1], indices[-1].start])}"

    def _print(self, value: Expr) -> tuple[str, str | None]:
        if isinstance(value, Broadcast):
            return self.vector("broadcast", value.dtype, value=self(value.value)), None
        if isinstance(value, Cast) and isinstance(value.type, DType) and value.type.lanes > 1:
            if FLOAT16 in (value.type.scalar, value.value.dtype.scalar):
                return self._cast(value), None
            return self.vector("convert", value.dtype, value=self(value.value)), None
        if isinstance(value, Load) and (address := self.first_lane(value.buffer, value.indices)):
            return self.vector(
                _form("load", value.buffer, value.dtype), value.dtype, address=address
            ), "*"
        if isinstance(value, Binary) and _goes_by_lanes(value):
            lanes = intrinsics.operation(value.symbol, value.dtype)
            return self.call(lanes, [value.left, value.right]), None
        name = self._dialect.rounded_product
        if name and isinstance(value, Binary) and (value.symbol, value.type) == ("*", FLOAT32):
            return f"{name}({self(value.left)}, {self(value.right)})", None
        return super()._print(value)

    def _side(self, value: Expr) -> str:
        return self._inside(value)


def _goes_by_lanes(value: Binary) -> bool:
    """C's forms for these cast a vector, or give it an int, and the dialects allow neither."""
    dtype = value.left.dtype
    if dtype.lanes == 1 or dtype.kind == "float" or value.symbol in (*COMPARISONS, "min", "max"):
        return False
    return dtype.bits < 32 or (dtype.kind, value.symbol) == ("int", "<<")


def _form(access: str, buffer: Buffer, vector: DType) -> str:
    """The kernels keep their vectors aligned. A custom operator's buffers promise no such thing."""
    is_aligned = buffer.data_alignment >= min(vector.bytes, 16)
    return access if is_aligned else f"unaligned_{access}"


class _Body(BodyPrinter):
    expression_printer = _Expressions

    def _statement(self, statement: Stmt) -> list[str]:
        assert isinstance(self._types, _Types) and isinstance(self._expression, _Expressions)
        show = self._expression
        if isinstance(statement, Barrier):
            return [self._types.dialect.barrier]
        if isinstance(statement, Allocate) and statement.buffer.scope == "shared":
            buffer = statement.buffer
            declaration = self._types.declaration(buffer.element, self._name(buffer.data))
            return [f"{self._types.dialect.shared}{declaration}[{buffer.count}];"]
        if isinstance(statement, Store) and (
            at := show.first_lane(statement.buffer, statement.indices)
        ):
            value = statement.value
            form = _form("store", statement.buffer, value.dtype)
            return [show.vector(form, value.dtype, address=at, value=show(value))]
        return super()._statement(statement)

    def _loop_pragma(self, loop: For) -> list[str]:
        if loop.kind == "unrolled":
            return ["#pragma unroll"]
        count = loop.annotations.get(UNROLL)
        return [f"#pragma unroll {count}"] if isinstance(count, int) else []

    def _loop(self, loop: For) -> list[str]:
        if loop.thread is None:
            return super()._loop(loop)

        thread = self._unit.threads[loop.thread]
        if is_over_blocks(loop) or EXACT in loop.annotations:
            # The launch has exactly one block or thread for each iteration.
            return self._once("{", loop, f"(int32_t){thread.index}")
        assert isinstance(self._types, _Types)
        if self._types.dialect.has_all_threads:
            return self._among_all_threads(loop, thread.index)
        if DIVIDES_EVENLY not in loop.annotations:
            return super()._loop(loop)

        # In this form, a compiler that knows the number of threads can remove the loop.
        with self._block():
            turn, stop = self._namespace.claim("turn"), self._expression(loop.stop)
            head = (
                f"for (int32_t {turn} = 0; {turn} < {stop}; {turn} += (int32_t){thread.total}) {{"
            )
            return self._once(head, loop, f"{turn} + (int32_t){thread.index}")

    def _among_all_threads(self, loop: For, index: str) -> list[str]:
        """With a constant step, the compiler can unroll the loop and issue its loads together."""
        threads, count = self._function.attributes[BLOCK_THREADS], known_value(loop.stop)
        assert isinstance(threads, int) and isinstance(count, int)
        if count <= threads:
            head = "{" if count == threads else f"if ({index} < {count}) {{"
            return self._once(head, loop, f"(int32_t){index}")

        with self._block():
            turn = self._namespace.claim("turn")
            test = f"{turn} + (int32_t){index}" if count % threads else turn
            head = f"for (int32_t {turn} = 0; {test} < {count}; {turn} += {threads}) {{"
            return self._once(head, loop, f"{turn} + (int32_t){index}")

    def _once(self, head: str, loop: For, position: str) -> list[str]:
        with self._block():
            index, body = self._constant(loop.var, position), self._body(loop.body)
            return [head, *indented([index, *self._unread([loop.var]), *body]), "}"]


class _Unit(UnitPrinter):
    body_printer = _Body

    def __init__(self, prefix: str, dialect: Dialect, kernels: Collection[Function]) -> None:
        super().__init__(
            prefix, [], dialect.natives, public_names=_HOST_NAMES, threads=dialect.threads
        )
        self.types = _Types(prefix, dialect)
        self._dialect, self._kernels = dialect, set(kernels)
        for word in dialect.keywords:
            self._namespace.reserve(word)

    def function_name(self, function: Function) -> str:
        if self._dialect is OPENCL and function.header == "math.h":
            # OpenCL overloads its math functions, and its rint always rounds to nearest.
            is_single = function.result == DType("float", 32)
            return function.name[: -1 if is_single else None].replace("nearbyint", "rint")
        return super().function_name(function)

    def _storage(self, function: Function) -> str:
        if function not in self._kernels:
            return self._dialect.function
        head = self._dialect.kernel.format(threads=function.attributes[BLOCK_THREADS])
        shape = function.attributes.get(BLOCK_SHAPE)
        return head + self._dialect.block_shape.format(*shape) if isinstance(shape, tuple) else head
