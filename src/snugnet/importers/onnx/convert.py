"""Build the graph of an ONNX model, collecting everything that stands in the way."""

from collections.abc import Iterable

from onnx import ModelProto, NodeProto, ValueInfoProto, defs

from snugnet.graph.graph import Graph, Origin
from snugnet.graph.shapes import MisfitError
from snugnet.graph.tensor import Tensor
from snugnet.importers.batches import Spans, import_with_batches
from snugnet.importers.model import ImportedModel, ListedOperator, ListedTensor
from snugnet.importers.onnx import boundary
from snugnet.importers.onnx.free_axes import InputShapes
from snugnet.importers.onnx.graphs import (
    in_working_order,
    names_read,
    note_readers,
    read_initializers,
)
from snugnet.importers.onnx.ml.labels import Labels, labels_of, number_labels
from snugnet.importers.onnx.scope import OnnxScope, domain_of
from snugnet.importers.onnx.types import type_name
from snugnet.importers.onnx.value import Value
from snugnet.importers.onnx.walker import Walker
from snugnet.importers.refusals import DamageError, NotSupportedError
from snugnet.importers.shapes import GivenShapes, by_input_number
from snugnet.support.model_files import ModelFile
from snugnet.support.text import brief, printable

_FREE_SHAPES = "if a free axis of an input is the cause, give it a size that fits with --shape"


def convert(path: ModelFile, model: ModelProto, shapes: GivenShapes) -> ImportedModel:
    number_labels(model)
    labels = labels_of(model)

    # Older exporters list the initializers among the inputs.
    graph = model.graph
    constants = {
        t.name for t in (*graph.initializer, *(s.values for s in graph.sparse_initializer))
    }
    fed = [info for info in graph.input if info.name not in constants]
    given = by_input_number(shapes, [info.name for info in fed])
    inputs = InputShapes(fed, {fed[number].name: shape for number, shape in given.items()})

    def import_with(batch: int, spans: Spans) -> ImportedModel:
        return _Converter(path, model, inputs, spans).convert(fed, batch, labels)

    return import_with_batches(import_with, inputs.request(batch=None))


class _Converter:
    def __init__(
        self, path: ModelFile, model: ModelProto, shapes: InputShapes, spans: Spans
    ) -> None:
        self._path, self._graph, self._shapes = path, model.graph, shapes
        self._walker, self._scope = Walker(model, spans), OnnxScope(_opsets(model))
        self._unsupported: list[tuple[int, str]] = []
        self._failed: set[str] = set()
        """The names that have no value, since something before them was refused."""

    def convert(self, fed: list[ValueInfoProto], batch: int, labels: Labels) -> ImportedModel:
        graph, scope = self._graph, self._scope
        self._walker.check_calls(graph)
        output_names = [output.name for output in graph.output]
        scope.items.update(read_initializers(graph))
        scope.declare([*graph.value_info, *graph.output])
        note_readers(graph.node, output_names, scope)

        inputs = self._inputs(fed, batch)
        order = in_working_order(graph.node, output_names, scope)
        operators = {index: self._operator(index, node) for index, node in order}
        outputs, counts = self._outputs(labels), self._counts()
        outputs += tuple(counts)

        reasons = tuple(reason for _, reason in sorted(self._unsupported))
        self._walker.spans.outputs = None if reasons else [output.shape for output in outputs]
        return ImportedModel(
            self._path,
            self._listed(info.name for info in fed),
            (*self._listed(output_names), *counts.values()),
            tuple(operators[index] for index in sorted(operators)),
            reasons,
            None if reasons else Graph(tuple(self._walker.net.nodes), inputs, outputs),
        )

    def _inputs(self, fed: list[ValueInfoProto], batch: int) -> tuple[Tensor, ...]:
        try:
            shapes = self._shapes.fixed(batch)
        except NotSupportedError as error:
            self._refuse(-1, str(error), [info.name for info in fed])
            return ()

        inputs = []
        for info in fed:
            try:
                inputs.append(boundary.import_input(info, shapes, self._graph, self._scope))
                self._scope.items[info.name] = boundary.input_value(inputs[-1])
            except NotSupportedError as error:
                self._refuse(-1, str(error), [info.name])
        return tuple(inputs)

    def _operator(self, index: int, node: NodeProto) -> ListedOperator:
        origin, net = Origin(index, printable(node.op_type)), self._walker.net
        net.origin, net.name = origin, node.output[0]
        place = f"{origin} {brief(node.name)}" if node.name else str(origin)

        reason = None
        try:
            if self._failed.isdisjoint(names_read(node)):
                self._walker.run_node(node, self._scope)
            else:
                self._failed.update(node.output)
                reason = self._walker.refusal(node, self._scope)
        except NotSupportedError as error:
            reason = str(error)
        except DamageError as error:
            raise DamageError(f"in {place}, {error}") from None
        except MisfitError as error:
            reason = self._misfit(node, str(error))
        except (ArithmeticError, LookupError, ValueError) as error:
            # ONNX's inference checks little beyond types and ranks. NumPy notices the rest.
            cause = f"its inputs and attributes do not fit each other ({printable(str(error))})"
            reason = self._misfit(node, cause)

        if reason is not None:
            self._refuse(index, f"{place}: {reason}", node.output)
        return ListedOperator(origin, self._listed(node.input), self._listed(node.output), reason)

    def _misfit(self, node: NodeProto, cause: str) -> str:
        """An operator that never compiles is refused for that, whatever else is odd about it."""
        if refusal := self._walker.refusal(node, self._scope):
            return refusal
        return f"{cause}; {_FREE_SHAPES}" if self._shapes.has_free_axes else cause

    def _outputs(self, labels: Labels) -> tuple[Tensor, ...]:
        outputs, net = [], self._walker.net
        net.origin = Origin(-1, "output")
        for info in self._graph.output:
            if info.name not in self._failed:
                try:
                    item = self._walker.counts.as_output(self._scope.item(info.name))
                    output = boundary.export_output(info, item, net)
                    outputs.append(boundary.labelled(output, labels[info.name], net))
                except NotSupportedError as error:
                    self._refuse(len(self._graph.node), str(error), [])
        return tuple(outputs)

    def _counts(self) -> dict[Tensor, ListedTensor]:
        """A further output for each count that the outputs have, and that none of them gives."""
        counts, net = self._walker.counts, self._walker.net
        items = {info.name: self._scope.items.get(info.name) for info in self._graph.output}
        shapes = filter(None, map(counts.shape, items.values()))
        given = {shape.count for shape in shapes if shape.is_count.ravel().tolist() == [True]}
        added = {}

        for name, item in items.items():
            if (counted := counts.counted(item)) and counted.count not in given:
                given.add(counted.count)
                own = f"{name}_count"
                while own in self._scope.items:
                    own += "_"
                listed = ListedTensor(own, "int64", (1,), False, count_of=name)
                added[net.renamed(counted.count.stored, own)] = listed
        return added

    def _refuse(self, position: int, reason: str, lost: Iterable[str]) -> None:
        self._unsupported.append((position, reason))
        self._failed.update(lost)

    def _listed(self, names: Iterable[str]) -> tuple[ListedTensor, ...]:
        listed = []
        for name in filter(None, names):
            if isinstance(value := self._scope.items.get(name), Value):
                counted, is_constant = self._walker.counts.counted(value), value.data is not None
                axis = counted.axis if counted else None
                listed.append(
                    ListedTensor(name, type_name(value.dtype), value.shape, is_constant, axis)
                )
        return tuple(listed)


def _opsets(model: ModelProto) -> dict[str, int]:
    opsets = {domain_of(opset.domain): opset.version for opset in model.opset_import}
    if not opsets:
        raise NotSupportedError("it names no opset. Export it with a current version of ONNX")

    version, newest = opsets.get("", 1), defs.onnx_opset_version()
    if version > newest:
        raise NotSupportedError(
            f"the model has opset {version}, but the installed onnx package ends at {newest}. "
            "Run `pip install --upgrade onnx`, or export with an older opset"
        )
    return opsets
