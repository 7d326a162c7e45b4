"""Check what a custom operator declares against its shapes, and against its body."""

from dataclasses import dataclass
from numbers import Real
from typing import NoReturn

from snugnet.graph.builder import GraphBuilder
from snugnet.graph.graph import Node, Origin
from snugnet.graph.operator import RowAccess
from snugnet.graph.window import Window
from snugnet.ir import Buffer, Builder, Expr, Function, IRError, check_bounds, ramp
from snugnet.ir.analysis.flow import entry_facts, visit_statements
from snugnet.ir.expr import as_expr
from snugnet.ir.passes.hoist import hoist_allocations
from snugnet.ir.span import SourceSpan, caller
from snugnet.ir.stmt import Allocate, Attr, Return, Stmt
from snugnet.ir.types import DType
from snugnet.ir.visit import operands, statements, variables
from snugnet.ops.custom.definition import CustomOperator
from snugnet.ops.custom.inputs import IndexToken
from snugnet.ops.custom.operator import Custom
from snugnet.support.errors import InputError

_DEMAND = "declared"
_TRIED_LANES = 4


def check_custom(operator: Custom, origin: Origin) -> None:
    """Raises an `InputError` that names the declaration or the access at fault."""
    definition = operator.definition
    if any(operator.accesses) and operator.grid != definition.output.row_grid:
        _refuse("an input has a window, so its outputs need the same leading axes")

    for operand, access in enumerate(operator.accesses):
        if access is not None:
            _check_window(definition, operand, access)
        elif definition.elementwise and definition.inputs[operand].data is None:
            _refuse(f"it is declared elementwise, but input {operand} has no window of one row")

    g = GraphBuilder(origin)
    g.add(operator, *definition.inputs)
    (node,) = g.nodes
    try:
        _check_body(node, operator, 1)
        if definition.channelwise and node.output.row_shape[-1] >= _TRIED_LANES:
            _check_vectors(node, operator)
    except IRError as error:
        raise IRError(error.cause, _in_users_code(error.span, definition)) from None


def _refuse(cause: str) -> NoReturn:
    raise InputError(cause)


def _check_window(definition: CustomOperator, operand: int, access: RowAccess) -> None:
    source, output, window = definition.inputs[operand], definition.output, access.window
    if not isinstance(window, Window):
        _refuse(f"the window of input {operand} must be a Window or None, not {window!r}")
    if not all(isinstance(number, int) for number in vars(window).values()) or (
        min(window.size, window.stride, window.dilation) < 1 or min(window.before, window.after) < 0
    ):
        _refuse(f"the window of input {operand} cannot be {window}")
    if definition.elementwise and (window != Window() or source.shape != output.shape):
        _refuse(f"it is declared elementwise, but input {operand} does not line up with the output")

    if len(source.row_grid) != len(output.row_grid) or source.row_grid[:-1] != output.row_grid[:-1]:
        _refuse(f"input {operand} has a window, so it needs the output's leading axes and batch")
    if (rows := window.output_extent(source.height)) != output.height:
        _refuse(
            f"{window} makes {rows} rows of input {operand}, but the output has {output.height}"
        )
    if not source.row_grid and window != Window():
        _refuse(f"input {operand} is a single row, so it cannot have the window {window}")

    if not isinstance(access.fill, Real):
        _refuse(f"the fill of input {operand} must be a number, not a {type(access.fill).__name__}")
    if not source.is_float:
        least, greatest = DType.of(source.dtype).limits
        if not least <= access.fill <= greatest or access.fill != int(access.fill):
            _refuse(f"input {operand} is {source.dtype}, so it cannot be padded with {access.fill}")


@dataclass(frozen=True)
class _TrialSite:
    """Every position of the output at once. One buffer stands for all the rows of an input."""

    builder: Builder
    index: tuple[Expr, ...]
    sources: list[Buffer]
    line: Buffer

    def whole(self, operand: int) -> Buffer:
        return self.sources[operand]

    def row(self, operand: int, tap: Expr | int = 0) -> Buffer:
        return self.sources[operand]

    def rows_inside(self, operand: int) -> Expr:
        raise NotImplementedError

    def so_far(self, channel: Expr, initial: Expr) -> Expr:
        raise NotImplementedError


def _traced(node: Node, operator: Custom, lanes: int) -> Function:
    b, output = Builder(), node.output

    def demand(condition: Expr, fault: str) -> None:
        with b.attr(condition, _DEMAND, (fault, caller())):
            pass

    with b.function(type(operator.definition).__name__):
        sources = [
            b.input(f"input_{operand}_row", DType.of(tensor.dtype), tensor.row_shape)
            if access
            else b.input(f"input_{operand}", DType.of(tensor.dtype), tensor.shape or (1,))
            for operand, (tensor, access) in enumerate(
                zip(node.inputs, operator.accesses, strict=True)
            )
        ]
        *leading, channels = output.shape or (1,)
        line = b.output("output", DType.of(output.dtype), [channels])
        with b.grid(**dict(zip(_axis_names(len(leading)), leading, strict=True))) as index:
            if element := operator.trace(node, _TrialSite(b, index, sources, line), demand):
                with b.serial("channel", channels - lanes + 1) as first:
                    b.store(line, ramp(first, lanes), as_expr(element(ramp(first, lanes))))
    return b.result


def _axis_names(count: int) -> list[str]:
    usual = ["y"] if count == 1 else ["item", "y", "x"]
    return [*usual, *(f"axis_{number}" for number in range(3, count))][:count]


def _check_body(node: Node, operator: Custom, lanes: int) -> None:
    function = _traced(node, operator, lanes)
    facts = entry_facts(function)

    def visit(statement: Stmt) -> bool:
        match statement:
            case Attr(node=Expr() as condition, value=(str(fault), SourceSpan() as span)):
                if statement.key == _DEMAND and not facts.decide(condition):
                    raise IRError(fault, span)
            case Return():
                raise IRError("a body cannot `give`; `element` returns its value", statement.span)
        return True

    if operator.is_elementwise:
        _check_position_unused(function)
    if operator.definition.writes_rows():
        _check_rows_used(function, len(operator.definition.outputs))
    visit_statements(function.body, facts, visit)
    check_bounds(function)

    # Pools are planned before the model runs, so every size must be known now.
    for allocation in hoist_allocations(function)[1]:
        if variables(*allocation.buffer.shape):
            raise IRError("storage in a model needs a fixed size", allocation.span)


def _check_position_unused(function: Function) -> None:
    for statement in statements(function.body):
        if any(isinstance(var, IndexToken) for var in variables(*operands(statement))):
            raise IRError(
                "it is declared elementwise, but its result depends on the index", statement.span
            )


def _check_rows_used(function: Function, outputs: int) -> None:
    """The rows are a trial's first storage. Each is allocated, cleared, and at last copied out."""
    steps = list(statements(function.body))
    rows = [step.buffer.data for step in steps if isinstance(step, Allocate)][:outputs]
    if all(sum(row in variables(*operands(step)) for step in steps) <= 3 for row in rows):
        raise IRError("`row` never writes its `output`, and what it returns is ignored")


def _check_vectors(node: Node, operator: Custom) -> None:
    try:
        _check_body(node, operator, _TRIED_LANES)
    except IRError as error:
        cause = f"it is declared channelwise, but for a vector of channels, {error.cause}"
        raise IRError(cause, error.span) from None


def _in_users_code(span: SourceSpan, definition: CustomOperator) -> SourceSpan:
    """A returned value is only evaluated after the body, so the body's first line stands for it."""
    if span != caller():
        return span
    code = (type(definition).row if definition.writes_rows() else type(definition).element).__code__
    return SourceSpan(code.co_filename, code.co_firstlineno)
