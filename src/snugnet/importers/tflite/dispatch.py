"""Import the operators of a subgraph in turn, noting each that stands in the way."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from snugnet.graph.graph import Origin
from snugnet.importers.folding import folded
from snugnet.importers.model import ListedOperator, ListedTensor
from snugnet.importers.refusals import MalformedError, NotSupportedError
from snugnet.importers.tflite.control import CONTROL_OPERATORS
from snugnet.importers.tflite.custom import custom_rule
from snugnet.importers.tflite.not_static import FREE_SHAPES, STRINGS
from snugnet.importers.tflite.operation import Imported, Operation, Rule, ShapesSettled
from snugnet.importers.tflite.records import ABSENT, FileOperator
from snugnet.importers.tflite.rules import RULES
from snugnet.importers.tflite.scope import Scope
from snugnet.importers.tflite.tensor_lists import with_list_updates
from snugnet.importers.tflite.tensors import import_quantization
from snugnet.importers.tflite.variables import VARIABLE_OPERATORS
from snugnet.text import printable, quoted

_HANDLERS = {**CONTROL_OPERATORS, **VARIABLE_OPERATORS}
_VIEWS = ("EXPAND_DIMS", "RESHAPE")
"""Their later inputs only repeat the output's shape, unless that has placeholders."""


def import_operators(scope: Scope) -> tuple[ListedOperator, ...]:
    scope.model.growth.add_operators(len(scope.source.operators))
    operators, listing = with_list_updates(scope.source), []
    for index, stored in enumerate(scope.source.operators):
        origin = Origin(index, printable(stored.name), _place(scope))
        earlier, operator = len(scope.model.unsupported), operators.get(index)
        reason = None if operator is None else _refusal(scope, operator, origin)

        inputs, outputs = listed(scope, stored.inputs), listed(scope, stored.outputs)
        if reason is not None:
            reads = ", ".join(str(tensor) for tensor in inputs if not tensor.is_constant) or "()"
            writes = ", ".join(map(str, outputs)) or "()"
            scope.model.unsupported.append(f"{origin}: {reason}: {reads} -> {writes}")
        elif len(scope.model.unsupported) > earlier:
            reason = "an operator of its subgraphs is not supported"

        if reason is not None or scope.in_doubt.intersection(stored.inputs):
            scope.in_doubt.update(stored.outputs)
        listing.append(ListedOperator(origin, inputs, outputs, reason))
    return tuple(listing)


def listed(scope: Scope, indices: tuple[int, ...]) -> tuple[ListedTensor, ...]:
    present = ((index, scope.source.tensors[index]) for index in indices if index != ABSENT)
    return tuple(
        ListedTensor(scope.name(index), tensor.type, tensor.shape, tensor.data is not None)
        for index, tensor in present
    )


def _place(scope: Scope) -> str:
    return f"subgraph {scope.number}" if scope.number else ""


def _refusal(scope: Scope, operator: FileOperator, origin: Origin) -> str | None:
    """Import an operator, or say why that cannot be done."""
    indices = [index for index in (*operator.inputs, *operator.outputs) if index != ABSENT]
    reason = None
    try:
        scope.claim(operator.outputs)
        if set(operator.inputs) & set(operator.outputs):
            raise MalformedError("it reads its own output")
        if any(scope.source.tensors[index].type == "string" for index in indices):
            raise NotSupportedError(STRINGS)
        _HANDLERS.get(operator.name, _apply_rule)(scope, operator, origin)
        return None
    except NotSupportedError as error:
        reason = str(error)
    except MalformedError as error:
        if not scope.in_doubt.intersection(operator.inputs):
            if not any(scope.source.tensors[index].free_axes for index in indices):
                raise MalformedError(f"in {origin}, {error}") from None
            reason = f"{error}; {FREE_SHAPES}"

    for number in operator.subgraphs:
        scope.survey(number)
    return reason


def _apply_rule(scope: Scope, operator: FileOperator, origin: Origin) -> None:
    rule = RULES.get(operator.name) or Rule(custom_rule(operator))
    count = len(operator.outputs)
    if count == 0 or (count > 1 and not rule.has_several_outputs):
        raise MalformedError(f"there are {count} outputs")

    op, imported = _converted(scope, operator, origin, rule)
    _keep_state(scope, op, operator.inputs)

    outputs = op.outputs
    if isinstance(imported, list):
        known = {} if op.updates or op.own_state else folded(imported)
        if not all(output in known for output in outputs):
            scope.nodes += imported
            return
        values = [known[output] for output in outputs]
    else:
        values = [imported]

    for result, output, value in zip(operator.outputs, outputs, values, strict=True):
        if value.size != output.count:
            raise MalformedError(f"{quoted(output.name)} does not have {value.size} elements")
        scope.model.growth.add_folded(output.bytes)
        data = value.astype(output.dtype, copy=False).reshape(output.shape)
        scope.bind(result, replace(output, data=data), origin)


def _converted(
    scope: Scope, operator: FileOperator, origin: Origin, rule: Rule
) -> tuple[Operation, Imported]:
    """An output settles only once, so this ends."""
    while True:
        op = _operation(scope, operator, origin)
        if all(tensor is None or tensor.data is not None for tensor in op.inputs):
            scope.model.growth.expect_folded(sum(t.bytes for t in op.outputs if t.data is None))
        with suppress(ShapesSettled):
            return op, rule.convert(op)


def _operation(scope: Scope, operator: FileOperator, origin: Origin) -> Operation:
    tensors = scope.source.tensors
    free = [index for index in operator.outputs if tensors[index].free_axes]
    operands = operator.inputs[:1] if operator.name in _VIEWS and not free else operator.inputs
    inputs = tuple(None if index == ABSENT else scope.tensor(index) for index in operands)
    return Operation(
        origin,
        inputs,
        tuple(map(scope.tensor, operator.outputs)),
        operator.options,
        operator.custom_options,
        tuple(import_quantization(tensors[index]) for index in operator.intermediates),
        {scope.tensor(index): partial(scope.settle, index) for index in free},
        [scope.tensor(index) for index in operands if _is_shared_variable(scope, operator, index)],
    )


def _is_shared_variable(scope: Scope, operator: FileOperator, index: int) -> bool:
    if index == ABSENT or not scope.source.tensors[index].is_variable:
        return False
    others = (other.inputs for other in scope.source.operators if other is not operator)
    return any(index in read for read in (scope.source.outputs, *others))


def _keep_state(scope: Scope, op: Operation, operands: tuple[int, ...]) -> None:
    if op.own_state and scope.number:
        raise NotSupportedError("it keeps state of its own; move it out of the branch or loop")
    scope.model.own_state += op.own_state

    for index, tensor in zip(operands, op.inputs, strict=False):
        if tensor is not None and tensor in op.updates:
            variable = scope.variable_tensor(index)
            if variable is None:
                raise MalformedError(f"{quoted(tensor.name)} is not a variable tensor")
            scope.values.assigned[variable] = op.updates[tensor]
