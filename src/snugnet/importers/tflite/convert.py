"""Build the graph of a .tflite file, collecting everything that stands in the way."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from types import MappingProxyType

from snugnet.graph.graph import Graph, Origin
from snugnet.graph.tensor import Shape, Tensor
from snugnet.importers.batches import Spans, import_with_batches
from snugnet.importers.growth import check_calls
from snugnet.importers.model import ImportedModel
from snugnet.importers.refusals import MalformedError, NotSupportedError
from snugnet.importers.shapes import GivenShapes, by_input_number
from snugnet.importers.tflite.dispatch import import_operators, listed
from snugnet.importers.tflite.free_axes import placeholders, request_for, resized
from snugnet.importers.tflite.not_static import STRINGS
from snugnet.importers.tflite.records import FileSignature, FileSubgraph, TfliteFile
from snugnet.importers.tflite.scope import Model, TfliteScope
from snugnet.importers.tflite.signatures import (
    choose_signature,
    names_in_order,
    with_signature_names,
)
from snugnet.importers.tflite.values import Values
from snugnet.importers.tflite.variables import (
    departures_of_readers,
    foreign_initialisers,
    settle_variable_scales,
    share_variables,
)
from snugnet.support import limits
from snugnet.support.errors import InputError, UnsupportedError
from snugnet.support.text import quoted


def convert(
    file: TfliteFile,
    shapes: GivenShapes = MappingProxyType({}),
    signature_name: str | None = None,
) -> ImportedModel:
    """`shapes` are those that the user asks of the inputs, by name or number."""
    signature = choose_signature(file, signature_name)
    if file.unknown:
        found = " and ".join(file.unknown)
        raise UnsupportedError(f"{file.path}: it has {found}, which snugnet does not support.")
    source = with_signature_names(file.subgraphs[signature.subgraph], signature)

    given = _by_index(source, shapes)
    batches, others = placeholders(source, given)

    def import_with(batch: int, spans: Spans) -> ImportedModel:
        model = Model(file, signature.subgraph, import_operators, spans)
        main = TfliteScope(model, signature.subgraph, source, Values())
        _settle_inputs(main, {**given, **resized(source, batches, batch)})
        if others:
            main.in_doubt.update(others)
            model.unsupported.append(request_for(source, others))
        return _converted(main, signature)

    request = request_for(source, batches) if batches and not others else None
    return import_with_batches(import_with, request)


def _converted(main: TfliteScope, signature: FileSignature) -> ImportedModel:
    model, source = main.model, main.source
    if not source.outputs:
        raise MalformedError("its graph has no outputs")

    check_calls(main.number, partial(_contents, model), limits.SUBGRAPH_DEPTH)
    settle_variable_scales(model)
    operators = import_operators(main)
    inputs, outputs = _boundary(main, source.inputs), _boundary(main, source.outputs)
    share_variables(main)
    departures = {**departures_of_readers(model), **model.departures}
    operators = tuple(
        replace(operator, departure=departures.get((main.number, operator.origin.index)))
        for operator in operators
    )
    names = names_in_order(source.outputs, signature.outputs)

    graph = None
    if not model.unsupported:
        try:
            state = (*main.values.state(), *model.own_state)
            # An output that is also an input, another output or a variable has that one's name.
            g, pairs = main.builder(Origin(-1, "output")), zip(outputs, names, strict=True)
            outputs = tuple(g.renamed(output, name or output.name) for output, name in pairs)
            graph = Graph(tuple(main.nodes), inputs, outputs, state)
            model.spans.outputs = [output.shape for output in outputs]
        except NotSupportedError as error:
            model.unsupported.append(str(error))

    # A subgraph that is called twice gives its reasons twice.
    reasons = tuple(dict.fromkeys(model.unsupported))
    results = zip(listed(main, source.outputs), names, strict=True)
    edges = listed(main, source.inputs), tuple(replace(t, name=n or t.name) for t, n in results)
    return ImportedModel(
        model.file.path, *edges, operators, reasons, graph, main.number, frozenset(departures)
    )


def _contents(model: Model, number: int) -> tuple[int, list[int]]:
    """A call of a subgraph that is not there, or of the main one, is for its rule to report."""
    subgraphs, operators = model.file.subgraphs, model.file.subgraphs[number].operators
    called = [callee for operator in operators for callee in operator.subgraphs]
    if number == model.main:
        called += foreign_initialisers(model)
    return len(operators), [n for n in called if 0 <= n < len(subgraphs) and n != model.main]


def _boundary(main: TfliteScope, indices: tuple[int, ...]) -> tuple[Tensor, ...]:
    tensors, reasons = [], main.model.unsupported
    for index in indices:
        try:
            tensors.append(main.model.lowering.tensor(main.tensor(index)))
        except NotSupportedError as error:
            is_string = main.source.tensors[index].type == "string"
            cause = STRINGS if is_string else str(error)
            if not any(cause in reason for reason in reasons):
                reasons.append(f"{quoted(main.name(index))}: {cause}" if is_string else cause)
    return tuple(tensors)


def _by_index(source: FileSubgraph, shapes: GivenShapes) -> dict[int, Shape]:
    """From the names that the user gives to the indices of the tensors."""
    inputs = {index: source.tensors[index] for index in source.inputs}
    names = [inputs[index].name or f"tensor {index}" for index in source.inputs]
    numbered = by_input_number(shapes, names, [inputs[index].alias for index in source.inputs])
    return {source.inputs[number]: tuple(shape) for number, shape in numbered.items()}


def _settle_inputs(main: TfliteScope, shapes: Mapping[int, Shape]) -> None:
    for index, shape in shapes.items():
        name, stored = main.name(index), main.source.tensors[index].shape
        if shape != stored and not main.settle(index, shape):
            raise InputError(
                f"{main.model.file.path}: {quoted(name)} has the shape {[*stored]}, and only an "
                f"axis that the export left free can change. Export the model again for {[*shape]}."
            )
