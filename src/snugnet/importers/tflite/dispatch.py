"""Import the operators of a subgraph in turn, noting each that stands in the way."""

from dataclasses import replace

from snugnet.graph.graph import Origin
from snugnet.importers.folding import folded
from snugnet.importers.model import ListedOperator, ListedTensor
from snugnet.importers.refusals import MalformedError, NotSupportedError
from snugnet.importers.tflite.control import CONTROL_OPERATORS
from snugnet.importers.tflite.custom import custom_rule
from snugnet.importers.tflite.file import ABSENT, FileOperator
from snugnet.importers.tflite.not_static import FREE_SHAPES, STRINGS, has_free_axis
from snugnet.importers.tflite.operation import Operation, Rule
from snugnet.importers.tflite.rules import RULES
from snugnet.importers.tflite.scope import Scope
from snugnet.importers.tflite.tensor_lists import with_list_updates
from snugnet.importers.tflite.tensors import import_quantization
from snugnet.importers.tflite.variables import VARIABLE_OPERATORS
from snugnet.text import printable, quoted

_HANDLERS = {**CONTROL_OPERATORS, **VARIABLE_OPERATORS}
_OPERANDS_READ = {"EXPAND_DIMS": 1, "RESHAPE": 1}
"""Operators whose later inputs only repeat the output's shape."""


def import_operators(scope: Scope) -> tuple[ListedOperator, ...]:
    operators, listing = with_list_updates(scope.source), []
    for index, stored in enumerate(scope.source.operators):
        origin = Origin(index, printable(stored.name), _place(scope))
        inputs, outputs = listed(scope, stored.inputs), listed(scope, stored.outputs)

        earlier, operator = len(scope.model.unsupported), operators.get(index)
        reason = None if operator is None else _refusal(scope, operator, origin)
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
        if operator.name == "SVDF" and _shares_last_input(scope, operator):
            raise NotSupportedError(
                "its state is stored in another order, so nothing else may read it"
            )
        _HANDLERS.get(operator.name, _apply_rule)(scope, operator, origin)
        return None
    except NotSupportedError as error:
        reason = str(error)
    except MalformedError as error:
        if not scope.in_doubt.intersection(operator.inputs):
            if not any(has_free_axis(scope.model.file, scope.number, index) for index in indices):
                raise MalformedError(f"in {origin}, {error}") from None
            reason = FREE_SHAPES

    for option, number in operator.options.items():
        if option.endswith("SubgraphIndex"):
            scope.survey(number)
    return reason


def _shares_last_input(scope: Scope, operator: FileOperator) -> bool:
    others = (other.inputs for other in scope.source.operators if other is not operator)
    return any(
        index in read for read in (scope.source.outputs, *others) for index in operator.inputs[-1:]
    )


def _apply_rule(scope: Scope, operator: FileOperator, origin: Origin) -> None:
    rule = RULES.get(operator.name) or Rule(custom_rule(operator))
    count = len(operator.outputs)
    if count == 0 or (count > 1 and not rule.has_several_outputs):
        raise MalformedError(f"there are {count} outputs")

    operands = operator.inputs[: _OPERANDS_READ.get(operator.name)]
    inputs = tuple(None if index == ABSENT else scope.tensor(index) for index in operands)
    outputs = tuple(map(scope.tensor, operator.outputs))
    inner = tuple(import_quantization(scope.source.tensors[i]) for i in operator.intermediates)
    op = Operation(origin, inputs, outputs, operator.options, operator.custom_options, inner)
    imported = rule.convert(op)
    _keep_state(scope, op, operands)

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
        data = value.astype(output.dtype).reshape(output.shape)
        scope.bind(result, replace(output, data=data), origin)


def _keep_state(scope: Scope, op: Operation, operands: tuple[int, ...]) -> None:
    if op.own_state and scope.number:
        raise NotSupportedError("it keeps state of its own; move it out of the branch or loop")
    scope.model.own_state += op.own_state

    for index, tensor in zip(operands, op.inputs, strict=True):
        if tensor is not None and tensor in op.updates:
            variable = scope.variable_tensor(index)
            if variable is None:
                raise MalformedError(f"{quoted(tensor.name)} is not a variable tensor")
            scope.values.assigned[variable] = op.updates[tensor]
