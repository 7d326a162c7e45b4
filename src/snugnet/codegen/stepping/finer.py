"""Other forms of a kernel, for where one call of a native routine takes several steps' time.

A form serves only if it does with the weights and the scratch that the plan already has.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from snugnet.codegen.byte_runs import READ_ONLY_BYTES
from snugnet.codegen.program import PoolArray
from snugnet.ir import Buffer
from snugnet.ir.expr import Cast, Expr, const
from snugnet.ir.stmt import Invoke
from snugnet.kernels.kernel import Port, Role, RowFrame, RowKernel
from snugnet.kernels.sharing import by_rows
from snugnet.kernels.slices import bands
from snugnet.schedule.layer_functions import Argument, Constant, LoweredKernel, Scratch
from snugnet.schedule.steps import Layer, Step

_OWN_BYTES, _OWN_SHARE = 256, 1 / 8
"""What a form may store again, beside the layer's constants: its scales, but not its weights."""


def finer_kernels(layer: Layer, rows: int, cycles: float) -> Iterator[RowKernel]:
    """For calls of at most some rows. Each aims at parts of so many cycles."""
    kernel, node, sharing = layer.kernel, layer.node, layer.kernel.sharing(rows)
    if sharing.team is None:
        yield from kernel.finer(rows, cycles)
    if node.is_sequential or node.operator.head_start(node) is not None:
        return

    height = max(int(rows * cycles / max(kernel.cycles(rows), 1)), 1)
    if height < rows and kernel.sharing(height) == sharing:
        yield _in_bands(kernel, height)
    if sharing.team is not None and not sharing.has_separate_scratch:
        yield from (by_rows(each, sharing) for each in kernel.finer(rows, cycles))


def _in_bands(kernel: RowKernel, height: int) -> RowKernel:
    def write(frame: RowFrame) -> None:
        with bands(frame, height) as band:
            kernel.write(band)

    return replace(kernel, write=write, cycles=lambda rows: kernel.cycles(height) * rows / height)


def call_in_place_of(
    call: Invoke, planned: LoweredKernel, other: LoweredKernel, steps: Sequence[Step]
) -> tuple[Invoke, list[PoolArray]] | None:
    """The `other` kernel on the arguments of the `planned` one's call, and its own constants."""
    offered = dict(zip(planned.arguments, call.arguments, strict=True))
    if not any(step.first_row for step in steps):
        offered.setdefault(Port(Role.FIRST_ROW), const(0))

    arguments: list[Expr] = []
    own: list[PoolArray] = []
    for parameter, wanted in zip(other.function.parameters, other.arguments, strict=True):
        if match := next((each for each in offered if _serves(each, wanted)), None):
            given = offered.pop(match) if isinstance(match, Scratch) else offered[match]
        elif isinstance(wanted, Constant):
            own.append(_array(f"step_{parameter.name}", wanted))
            given = own[-1].buffer.data
        else:
            return None
        is_retyped = given.type != parameter.type and not isinstance(wanted, Port)
        arguments.append(Cast(parameter.type, given) if is_retyped else given)

    room = _OWN_BYTES + _OWN_SHARE * sum(constant.data.nbytes for constant in planned.constants)
    is_small = sum(array.used_bytes for array in own) <= room
    return (Invoke(other.function, tuple(arguments)), own) if is_small else None


def _array(name: str, constant: Constant) -> PoolArray:
    image = constant.data.astype(constant.data.dtype.newbyteorder("<")).tobytes()
    alignment = max(constant.alignment, constant.data.itemsize)
    return PoolArray(Buffer.declare(name, READ_ONLY_BYTES, [len(image)]), alignment, image)


def _serves(given: Argument, wanted: Argument) -> bool:
    if isinstance(given, Scratch) and isinstance(wanted, Scratch):
        return given.bytes >= wanted.bytes and given.alignment >= wanted.alignment
    if isinstance(given, Constant) and isinstance(wanted, Constant):
        is_alike = given.data.nbytes == wanted.data.nbytes and given.alignment >= wanted.alignment
        return is_alike and given.data.tobytes() == wanted.data.tobytes()
    return given == wanted
