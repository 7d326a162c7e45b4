"""Import the operators of a subgraph in turn, noting each that stands in the way."""

from collections.abc import Sequence
from dataclasses import replace

from snugnet.graph.builder import GraphBuilder
from snugnet.graph.graph import Origin
from snugnet.graph.shapes import MisfitError
from snugnet.graph.tensor import Shape, Tensor
from snugnet.importers.model import ListedOperator, ListedTensor
from snugnet.importers.refusals import DamageError, MalformedError, NotSupportedError
from snugnet.importers.tflite.complex_values import NOT_OF_COMPLEX
from snugnet.importers.tflite.control import CONTROL_OPERATORS
from snugnet.importers.tflite.custom import custom_rule, registered
from snugnet.importers.tflite.free_axes import ordered_extents, reduced_extents
from snugnet.importers.tflite.list_updates import with_list_updates
from snugnet.importers.tflite.not_static import FREE_SHAPES, STRINGS
from snugnet.importers.tflite.operation import Rule, TfliteOp
from snugnet.importers.tflite.operators.spectra import OF_COMPLEX, TAKING_COMPLEX
from snugnet.importers.tflite.records import ABSENT, FileOperator
from snugnet.importers.tflite.rules import RULES
from snugnet.importers.tflite.scope import TfliteScope
from snugnet.importers.tflite.tensor_lists import LIST_OPERATORS
from snugnet.importers.tflite.tensors import check_understood, import_quantization
from snugnet.importers.tflite.types import COMPLEX
from snugnet.importers.tflite.values import OwnVariable
from snugnet.importers.tflite.variables import VARIABLE_OPERATORS
from snugnet.ops.folding import folded
from snugnet.support.text import printable, quoted

_HANDLERS = {**CONTROL_OPERATORS, **LIST_OPERATORS, **VARIABLE_OPERATORS}
_VIEWS = ("EXPAND_DIMS", "RESHAPE")
"""These operators' later inputs only repeat the output's shape, unless that has free axes."""


def import_operators(scope: TfliteScope) -> tuple[ListedOperator, ...]:
    scope.model.growth.add_operators(len(scope.source.operators))
    operators, listing = with_list_updates(scope.source), []
    for index, stored in enumerate(scope.source.operators):
        origin = Origin(index, printable(stored.name), _place(scope))
        earlier, operator = len(scope.model.unsupported), operators.get(index)
        with scope.model.importing((scope.number, index)):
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


def listed(scope: TfliteScope, indices: tuple[int, ...]) -> tuple[ListedTensor, ...]:
    present = ((index, scope.source.tensors[index]) for index in indices if index != ABSENT)
    return tuple(
        ListedTensor(scope.name(index), tensor.type, tensor.shape, tensor.data is not None)
        for index, tensor in present
    )


def _place(scope: TfliteScope) -> str:
    return "" if scope.is_main else f"subgraph {scope.number}"


def _refusal(scope: TfliteScope, operator: FileOperator, origin: Origin) -> str | None:
    """Import an operator, or say why that cannot be done."""
    indices = [index for index in (*operator.inputs, *operator.outputs) if index != ABSENT]
    reason = None
    try:
        scope.claim(operator.outputs)
        if set(operator.inputs) & set(operator.outputs):
            raise MalformedError("it reads its own output")
        if any(_is_refused_list(scope, index) for index in operator.inputs):
            raise MisfitError("its list has no shape")
        if any(scope.source.tensors[index].type == "string" for index in indices):
            raise NotSupportedError(STRINGS)
        if _has_complex(scope, operator) and (
            operator.name not in TAKING_COMPLEX or registered(operator)
        ):
            raise NotSupportedError(NOT_OF_COMPLEX)
        if operator.name in _HANDLERS and registered(operator):
            raise NotSupportedError(
                "no custom operator can replace control flow, lists or variables"
            )
        _check_understood(scope, operator, [*indices, *operator.intermediates])
        _HANDLERS.get(operator.name, _apply_rule)(scope, operator, origin)
        return None
    except NotSupportedError as error:
        reason = str(error)
    except MisfitError as error:
        if not scope.in_doubt.intersection(operator.inputs):
            if isinstance(error, DamageError):
                raise DamageError(f"in {origin}, {error}") from None
            is_free = any(scope.source.tensors[index].free_axes for index in indices)
            reason = f"{error}; {FREE_SHAPES}" if is_free else str(error)

    for number in operator.subgraphs:
        scope.survey(number)
    return reason


def _is_refused_list(scope: TfliteScope, index: int) -> bool:
    """Only its writer could have given it a type, so its readers have nothing to add."""
    return index in scope.in_doubt and scope.source.tensors[index].type == "variant"


def _has_complex(scope: TfliteScope, operator: FileOperator) -> bool:
    indices = (index for index in (*operator.inputs, *operator.outputs) if index != ABSENT)
    return any(scope.source.tensors[index].type in COMPLEX for index in indices)


def _check_understood(scope: TfliteScope, operator: FileOperator, indices: list[int]) -> None:
    """The options of an operator that does not compile are all unknown, and beside the point."""
    is_compiled = operator.name in RULES or operator.name in _HANDLERS
    if operator.unknown and (is_compiled or operator.name.startswith("CUSTOM:")):
        raise NotSupportedError(f"it has {operator.unknown}, which is not supported")
    for index in indices:
        check_understood(scope.source.tensors[index], scope.name(index))


def _apply_rule(scope: TfliteScope, operator: FileOperator, origin: Origin) -> None:
    built_in = None if registered(operator) else RULES.get(operator.name)
    if _has_complex(scope, operator):
        built_in = OF_COMPLEX.get(operator.name, built_in)
    rule = built_in or Rule(custom_rule(operator))
    if not operator.outputs:
        raise MalformedError("it has no outputs")

    op = _operation(scope, operator, origin, rule)
    scope.model.spans.note(origin, ordered_extents(op), reduced_extents(op))
    if _reads_only_constants(op.inputs):
        scope.model.growth.expect_folded(sum(t.bytes for t in op.outputs if t.data is None))
    imported = rule.convert(op)

    _keep_state(scope, op, operator.inputs)
    if op.departures:
        scope.model.depart(op.departures[0])
    if results := imported if isinstance(imported, list) else [imported]:
        _store(scope, op, operator.outputs, results)


def _store(
    scope: TfliteScope, op: TfliteOp, indices: Sequence[int], results: Sequence[Tensor]
) -> None:
    """Give the file's tensors a rule's results: as constants if they all are, or else as nodes."""
    if len(results) != len(indices):
        raise MalformedError(f"there are {len(indices)} outputs")
    outputs = [scope.settled(i, result.shape) for i, result in zip(indices, results, strict=True)]
    for result, output in zip(results, outputs, strict=True):
        if result.dtype != output.dtype:
            raise MalformedError(
                f"its inputs give {result.dtype}, but its output is {output.dtype}"
            )

    known = {} if op.updates or op.own_state else folded(op.net.nodes)
    values = [value for t in results if (value := known.get(t, t.data)) is not None]
    if len(values) < len(results):
        scope.nodes += scope.model.lowering.nodes(op.net.finish(results, outputs))
        return
    for index, output, value in zip(indices, outputs, values, strict=True):
        scope.model.growth.add_folded(output.bytes)
        scope.bind(index, replace(output, data=value), op.net.origin)


def _operation(scope: TfliteScope, operator: FileOperator, origin: Origin, rule: Rule) -> TfliteOp:
    tensors = scope.source.tensors
    records = tuple(tensors[index] for index in operator.outputs)
    is_free = any(record.free_axes for record in records)
    operands = operator.inputs[:1] if operator.name in _VIEWS and not is_free else operator.inputs
    if operator.name == "BROADCAST_ARGS":  # The shape of a scalar is empty, as no tensor can be.
        operands = tuple(i for i in operands if i == ABSENT or tensors[i].shape != (0,))
    inputs = tuple(None if index == ABSENT else scope.tensor(index) for index in operands)
    outputs = tuple(map(scope.tensor, operator.outputs))

    def expect_output_shape(shape: Shape) -> None:
        output = scope.settled(operator.outputs[0], shape)
        if _reads_only_constants(inputs):
            scope.model.growth.expect_folded(output.bytes)

    return TfliteOp(
        GraphBuilder(origin, outputs[0].name),
        rule.types,
        inputs,
        outputs,
        records,
        expect_output_shape,
        OwnVariable(scope.values, scope.model.variable((scope.number, operator), str(origin))),
        operator.options,
        operator.custom_options,
        tuple(import_quantization(tensors[index]) for index in operator.intermediates),
        [scope.tensor(index) for index in operands if _is_shared_variable(scope, operator, index)],
    )


def _reads_only_constants(inputs: Sequence[Tensor | None]) -> bool:
    return all(tensor is None or tensor.data is not None for tensor in inputs)


def _is_shared_variable(scope: TfliteScope, operator: FileOperator, index: int) -> bool:
    if index == ABSENT or not scope.source.tensors[index].is_variable:
        return False
    others = (other.inputs for other in scope.source.operators if other is not operator)
    return any(index in read for read in (scope.source.outputs, *others))


def _keep_state(scope: TfliteScope, op: TfliteOp, operands: tuple[int, ...]) -> None:
    if op.own_state and not scope.is_main:
        raise NotSupportedError("it keeps state of its own; move it out of the branch or loop")
    scope.model.own_state += op.own_state

    for index, tensor in zip(operands, op.inputs, strict=False):
        if tensor is not None and tensor in op.updates:
            variable = scope.variable_tensor(index)
            if variable is None:
                raise MalformedError(f"{quoted(tensor.name)} is not a variable tensor")
            scope.values.assigned[variable] = op.updates[tensor]
