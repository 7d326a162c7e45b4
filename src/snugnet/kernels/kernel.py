"""How kernels are called.

A kernel computes `count` consecutive output rows. It gets a pointer to the first, and for each
tap of an input's window a pointer to the row that the first output row reads there. It knows
nothing of pools, of padding rows, or of how the rows that it does not touch are stored.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import TypeVar

from snugnet.graph.graph import Node
from snugnet.graph.tensor import Tensor
from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.building.loops import Loop
from snugnet.ir.expr import Operand, Var, as_expr, const
from snugnet.ir.types import INT32, DType, Pointer

_GAP_BYTES = 512
"""So far apart, no core of a PC prefetches the scratch of another."""

_Problem = TypeVar("_Problem")
_Micro = TypeVar("_Micro")

EXTRA_BYTES = "extra bytes"
"""An attribute of a function: the code that it takes beyond what its statements typically do."""
FOR_SIZE = "for size"
"""An attribute of a function without loops, which the C compiler is to make small."""


class Declined(Exception):
    """A kernel cannot take a layer of its kind. `inspect` shows the reason to the user."""


def require(holds: object, reason: str) -> None:
    """Decline the layer unless a condition holds."""
    if not holds:
        raise Declined(reason)


def first_taker(factories: Iterable[Callable[[_Problem], _Micro]], problem: _Problem) -> _Micro:
    """If all decline the problem, the last and most general says why."""
    declined = Declined("there is no micro-kernel for it")
    for factory in factories:
        try:
            return factory(problem)
        except Declined as reason:
            declined = reason
    raise declined


class Role(Enum):
    OUTPUT = auto()
    ROWS = auto()
    """The first row read, or for a window of several taps an array with one for each."""
    WHOLE = auto()
    CARRIED = auto()
    """One of the tensors that the node carries, which the port's operand numbers."""
    COUNT = auto()
    FIRST_ROW = auto()
    ROWS_INSIDE = auto()
    THREAD = auto()
    STEPS_AFTER = auto()
    """For rows that the caller pushes: how many steps can run before more are needed."""


@dataclass(frozen=True)
class Port:
    """What the driver must pass for a parameter."""

    role: Role
    operand: int = 0


def input_port(node: Node, operand: int) -> Port:
    return Port(Role.ROWS if node.row_access(operand) else Role.WHOLE, operand)


@dataclass(frozen=True)
class Part:
    """One of several nearly equal parts of a range. The last is never the shorter."""

    number: Operand = 0
    total: int = 1

    def loop(self, b: Builder, name: str, extent: int) -> Loop:
        start, stop = (as_expr(self.number + n) * extent // self.total for n in (0, 1))
        return b.serial(name, stop, start=start)


WHOLE = Part()


class Team(Enum):
    """How the threads that share a call are started."""

    OPENMP = auto()
    HOOKS = auto()
    """Two functions of the user's start the other core, and wait for it."""


@dataclass(frozen=True)
class Sharing:
    """The threads that make each call of a kernel together."""

    threads: int = 1
    team: Team | None = None
    has_separate_scratch: bool = False
    """The kernel declares each thread's scratch. Otherwise each gets a copy of what it declares."""

    @property
    def scratch_copies(self) -> int:
        return 1 if self.has_separate_scratch else self.threads

    def scratch_bytes(self, declared: int, alignment: int = 1) -> int:
        """Of all the copies, which share no word."""
        if self.scratch_copies == 1 or not declared:
            return declared
        size = declared + (_GAP_BYTES if self.team is Team.OPENMP else 0)
        unit = alignment if self.team is Team.OPENMP else max(alignment, INT32.bytes)
        return self.scratch_copies * (size + -size % unit)


ALONE = Sharing()
TWO_CORES = Sharing(2, Team.HOOKS)


def row_stride(node: Node, operand: int) -> int:
    """No call takes a stride that passes the whole input, whose offset could overflow an int32."""
    access = node.row_access(operand)
    assert access is not None
    return min(access.window.stride, node.inputs[operand].rows)


class RowFrame:
    """Declares every parameter that a kernel may want. Those it leaves unused are dropped."""

    def __init__(
        self,
        builder: Builder,
        node: Node,
        counts: Collection[int],
        alignments: Mapping[Tensor, int] = {},
        is_in_place: bool = False,
    ) -> None:
        self.builder = builder
        self.node = node
        self.counts = frozenset(counts)
        """Every value that `count` takes, so that a kernel can leave out cases that never run."""
        self._alignments = alignments
        self.aligned = {tensor for tensor in alignments if alignments[tensor] >= INT32.bytes}
        """The node's tensors whose rows all start on a word. A view may start anywhere."""
        self.is_in_place = is_in_place
        """For an operator that `patches`: whether the output lies where the first input does."""
        self.ports: dict[Var, Port] = {}

        output, rows = node.output, 1 if node.operator.accumulates else max(counts)
        self.output = builder.output("output", DType.of(output.dtype), (rows, output.row_elements))
        self.ports[self.output.data] = Port(Role.OUTPUT)
        self.inputs = [self._declare_input(operand) for operand in range(len(node.inputs))]
        self.carried = [self._declare_carried(number) for number in range(len(node.carried))]
        self.count = const(max(counts))
        if len(self.counts) > 1:
            self.count = self._declare("count", Port(Role.COUNT))
        self.first_row = self._declare("first_row", Port(Role.FIRST_ROW))
        self.thread = self._declare("thread", Port(Role.THREAD))
        """Which share of the call to do, if the kernel has a `sharing`."""
        self.channel_part = WHOLE
        """Which of the kernel's `channel_blocks` to compute."""
        self.rows_inside = [self._declare_inside(operand) for operand in range(len(node.inputs))]

    def alignment(self, tensor: Tensor) -> int:
        """A power of two that divides the size of a tensor's rows, and the address of each."""
        return self._alignments.get(tensor, tensor.dtype.itemsize)

    def row_pointer(self, operand: int, tap: Operand, row: Operand) -> Expr:
        """The input row that one tap reads for an output row, counted from the call's first."""
        source = self.inputs[operand]
        first = source[tap] if isinstance(source.element, Pointer) else source.data
        return first.advanced(self.row_offset(operand, row))

    def row_offset(self, operand: int, row: Operand) -> Expr:
        """The elements from each pointer of `tap_table` to what an output row reads."""
        return as_expr(row * self.row_pitch(operand))

    def row_pitch(self, operand: int) -> int:
        """The elements between the input rows that consecutive output rows read."""
        return row_stride(self.node, operand) * self.node.inputs[operand].row_elements

    def tap_table(self, operand: int) -> Buffer:
        """The pointer for each tap, as an array even when there is one."""
        source = self.inputs[operand]
        if isinstance(source.element, Pointer):
            return source
        table = self.builder.local("rows", source.pointer, [1])
        self.builder.store(table, 0, source.data)
        return table

    def _declare(self, name: str, port: Port) -> Expr:
        parameter = self.builder.parameter(name, INT32)
        self.ports[parameter] = port
        return parameter

    def _declare_inside(self, operand: int) -> Expr:
        access = self.node.row_access(operand)
        if access is not None and not access.window.is_padded:
            return const(access.window.size)
        return self._declare("rows_inside", Port(Role.ROWS_INSIDE, operand))

    def _declare_carried(self, number: int) -> Buffer:
        tensor = self.node.carried[number]
        buffer = self.builder.output(f"carried_{number}", DType.of(tensor.dtype), tensor.shape)
        self.ports[buffer.data] = Port(Role.CARRIED, number)
        return buffer

    def _declare_input(self, operand: int) -> Buffer:
        tensor, access = self.node.inputs[operand], self.node.row_access(operand)
        dtype = DType.of(tensor.dtype)
        name = "input" if len(self.node.inputs) == 1 else f"input_{operand}"

        if access is None:
            buffer = self.builder.input(name, dtype, tensor.shape or (1,))
        elif access.window.size == 1:
            buffer = self.builder.input(name, dtype, (max(self.counts) * self.row_pitch(operand),))
        else:
            row = Pointer(dtype, readonly=True)
            buffer = self.builder.input(f"{name}_rows", row, (access.window.size,))
        self.ports[buffer.data] = input_port(self.node, operand)
        return buffer


@dataclass(frozen=True, eq=False)
class RowKernel:
    """A way to compute one node.

    The estimates are for one call of some rows. They guide the search for a schedule, which
    writes no kernel; the plan itself takes scratch from the kernel's IR.
    """

    name: str
    write: Callable[[RowFrame], None]
    cycles: Callable[[int], float]
    scratch_bytes: Callable[[int], int] = lambda rows: 0
    sharing: Callable[[int], Sharing] = lambda rows: ALONE
    """The threads that share each call, in a layer whose calls have at most some rows."""
    channel_blocks: Callable[[int], int] = lambda rows: 1
    """The blocks of output channels, which threads may share out, in calls of at most some rows."""
    passes: Callable[[int], float] = lambda rows: rows
    """How often a call reads all of the kernel's constants."""
    divisions: Callable[[], Iterable["RowKernel"]] = tuple
    """The ways for two cores to share a call, other than by rows, that the driver knows."""
    finer: Callable[[int, float], Iterable["RowKernel"]] = lambda rows, cycles: ()
    """For calls of at most some rows: forms whose routines return within about so many cycles."""
    may_overtake: bool = False
    """Whether calls of some sizes are faster than the first kernel's, and with no more scratch."""
    saves_flash: bool = False
    """Whether a limit on flash made it take the place of the kernel that the search chose."""
    declined: tuple[str, ...] = ()
    """Why the core's own micro-kernels left the layer to this one, if they did."""
