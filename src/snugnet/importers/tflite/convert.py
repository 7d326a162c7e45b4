"""Build the graph of a .tflite file, collecting everything that stands in the way."""

from collections.abc import Mapping
from functools import partial
from types import MappingProxyType

from snugnet import limits
from snugnet.errors import InputError
from snugnet.graph.graph import Graph
from snugnet.graph.tensor import Shape, Tensor
from snugnet.importers.growth import check_calls
from snugnet.importers.model import ImportedModel
from snugnet.importers.refusals import MalformedError, NotSupportedError, damaged
from snugnet.importers.shapes import by_input_name
from snugnet.importers.tflite.dispatch import import_operators, listed
from snugnet.importers.tflite.not_static import STRINGS
from snugnet.importers.tflite.records import TfliteFile
from snugnet.importers.tflite.scope import Model, Scope
from snugnet.importers.tflite.values import Values
from snugnet.text import quoted


def convert(file: TfliteFile, shapes: Mapping[str, Shape] = MappingProxyType({})) -> ImportedModel:
    """`shapes` are those that the user asks of the inputs, by name or number."""
    main = Scope(Model(file, import_operators), 0, Values())
    _settle_inputs(main, shapes)
    try:
        return _converted(main)
    except MalformedError as error:
        raise damaged(file.path, str(error)) from None


def _converted(main: Scope) -> ImportedModel:
    model, source = main.model, main.source
    if not source.outputs:
        raise MalformedError("its graph has no outputs")

    check_calls(0, partial(_contents, model.file), limits.SUBGRAPH_DEPTH)
    operators = import_operators(main)
    inputs, outputs = _boundary(main, source.inputs), _boundary(main, source.outputs)

    graph = None
    if not model.unsupported:
        try:
            state = (*main.values.state(), *model.own_state)
            graph = Graph(tuple(main.nodes), inputs, outputs, state)
        except NotSupportedError as error:
            model.unsupported.append(str(error))

    # A subgraph that is called twice gives its reasons twice.
    reasons = tuple(dict.fromkeys(model.unsupported))
    edges = listed(main, source.inputs), listed(main, source.outputs)
    return ImportedModel(model.file.path, *edges, operators, reasons, graph)


def _contents(file: TfliteFile, number: int) -> tuple[int, list[int]]:
    """A call of a subgraph that is not there, or of the main one, is for its rule to report."""
    operators = file.subgraphs[number].operators
    called = (callee for operator in operators for callee in operator.subgraphs)
    return len(operators), [callee for callee in called if 0 < callee < len(file.subgraphs)]


def _boundary(main: Scope, indices: tuple[int, ...]) -> tuple[Tensor, ...]:
    tensors, reasons = [], main.model.unsupported
    for index in indices:
        try:
            tensors.append(main.tensor(index))
        except NotSupportedError as error:
            is_string = main.source.tensors[index].type == "string"
            cause = STRINGS if is_string else str(error)
            if not any(cause in reason for reason in reasons):
                reasons.append(f"{quoted(main.name(index))}: {cause}" if is_string else cause)
    return tuple(tensors)


def _settle_inputs(main: Scope, shapes: Mapping[str, Shape]) -> None:
    indices = {main.name(index): index for index in main.source.inputs}
    for name, shape in by_input_name(shapes, list(indices)).items():
        stored = main.source.tensors[indices[name]].shape
        if tuple(shape) != stored and not main.settle(indices[name], tuple(shape)):
            raise InputError(
                f"{main.model.file.path}: {quoted(name)} has the shape {[*stored]}, and only an "
                f"axis that the export left free can change. Export the model again for {[*shape]}."
            )
