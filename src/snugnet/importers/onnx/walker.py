"""Go through the nodes of graphs and functions, and turn each into values."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, defs

from snugnet.graph.graph import Origin
from snugnet.importers.batches import Spans
from snugnet.importers.growth import Growth, check_calls
from snugnet.importers.onnx import library
from snugnet.importers.onnx.counted import apply_with_counts
from snugnet.importers.onnx.counts import Counts
from snugnet.importers.onnx.custom import REPLACED, import_custom, registered, set_replaced_apart
from snugnet.importers.onnx.graphs import (
    graphs_within,
    in_working_order,
    note_readers,
    read_initializers,
    subgraphs,
)
from snugnet.importers.onnx.network import Network
from snugnet.importers.onnx.operation import OnnxOp, OnnxRule
from snugnet.importers.onnx.opset_6 import upgraded
from snugnet.importers.onnx.rules import NEVER_STATIC, NEWEST_OPSET, OLDEST_OPSET, RANDOM, RULES
from snugnet.importers.onnx.scope import Item, OnnxScope, domain_of
from snugnet.importers.onnx.spans import ordered_extents, reduced_extents
from snugnet.importers.onnx.value import Value
from snugnet.importers.onnx.weights import as_packed, keeps_packing
from snugnet.importers.refusals import MalformedError, NotSupportedError, check_size
from snugnet.support import limits
from snugnet.support.text import printable


class Walker:
    def __init__(self, model: ModelProto, spans: Spans) -> None:
        set_replaced_apart(model)
        self.net = Network(Origin(-1, "input"))
        self.counts = Counts(self.net)
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        bodies: list[GraphProto | FunctionProto] = [*graphs_within(model.graph), *model.functions]
        nodes = (node for body in bodies for node in body.node)
        self._selects_boxes = any(node.op_type == "NonMaxSuppression" for node in nodes)
        self._depth = 0
        self.growth, self.spans = Growth(), spans

    def check_calls(self, graph: GraphProto) -> None:
        bodies: dict[int, GraphProto | FunctionProto] = {id(graph): graph}

        def contents(key: int) -> tuple[int, list[int]]:
            nodes = bodies[key].node
            called: list[GraphProto | FunctionProto] = [
                *filter(None, map(self._function, nodes)),
                *(inner for node in nodes for inner in subgraphs(node)),
            ]
            bodies.update((id(body), body) for body in called)
            return len(nodes), list(map(id, called))

        check_calls(id(graph), contents, limits.ONNX_DEPTH)

    def run_node(self, node: NodeProto, scope: OnnxScope) -> None:
        """Enter a node's outputs in the scope."""
        if node.output and node.output[0] in scope.aliases:
            scope.items[node.output[0]] = scope.items[scope.aliases[node.output[0]]]
            return

        # The nodes of a function answer for their own counts.
        op = self.operation(node, scope)
        results = self.apply(op) if self._function(node) else apply_with_counts(op)
        scope.producers.update(dict.fromkeys(node.output, node))
        if len(results) < len(node.output) and any(node.output[len(results) :]):
            raise MalformedError(f"it does not have {len(node.output)} outputs")
        scope.items.update(zip(node.output, results, strict=False))

    def operation(self, node: NodeProto, scope: OnnxScope) -> OnnxOp:
        items = [scope.item(name) if name else None for name in node.input]
        node = _with_arguments(node, items, scope.arguments)
        return upgraded(OnnxOp(self, scope, node, _schema(node, scope), items))

    def refusal(self, node: NodeProto, scope: OnnxScope) -> str | None:
        """Why a node cannot run whatever its inputs are, unless they are constant."""
        schema, name = _schema(node, scope), _rule_name(node)
        if schema is None and self._function(node) is None and defs.has(name) and name in RULES:
            return "the model's opset does not have this operator. Export it with a later one"
        if self._function(node) is not None or self._rule(node) is not None:
            return None if schema is None else _version_fault(schema)
        if name in NEVER_STATIC:
            return NEVER_STATIC[name]
        if schema is None:
            return "the operator is not supported without a --plugin that defines it"
        return None if library.has_function_body(schema) else "the operator is not supported"

    def apply(self, op: OnnxOp) -> list[Item | None]:
        self.growth.add_operators(1)
        if (function := self._function(op.node)) is not None:
            return self._call(function, op)
        if not op.node.output:
            raise MalformedError("it has no outputs")

        self.spans.note(self.net.origin, ordered_extents(op), reduced_extents(op))
        rule = self._rule(op.node)
        if op.schema is not None and (rule is None or rule.is_checked):
            op.inferred = library.infer(op.schema, op.node, op.inputs, op.scope.opsets)
            self._check_sizes(op)
            if known := _known_results(op, rule):
                return self._counted(op, known)
        elif rule is not None:
            library.check_signature(op.schema, op.node, op.items)
            if op.schema is None and _rule_name(op.node) in RULES and not _custom(op.node):
                library.check_contrib_attributes(op.node)
        if reason := self.refusal(op.node, op.scope):
            raise NotSupportedError(reason + _why_not_folded(op))

        result = self.expand(op) if rule is None else rule.convert(op)
        results: list[Item | None] = [result] if isinstance(result, Value) else list(result)
        _check_results(op, results)
        return self._counted(op, results) if rule else results

    def _check_sizes(self, op: OnnxOp) -> None:
        total = 0
        for dtype, shape in op.inferred:
            if dtype is not None and shape is not None:
                check_size("its result", shape, dtype)
                total += math.prod(shape) * dtype.itemsize
        if op.reads_only_constants:
            self.growth.expect_folded(total)

    def _counted(self, op: OnnxOp, results: Sequence[Item | None]) -> list[Item | None]:
        """A view of an input takes no more memory."""
        given = [item.data for item in op.items if isinstance(item, Value)]
        for result in results:
            data = result.data if isinstance(result, Value) else None
            if data is not None and not any(np.may_share_memory(data, other) for other in given):
                self.growth.add_folded(data.nbytes)
        return [as_packed(each) for each in results] if keeps_packing(op) else list(results)

    def expand(self, op: OnnxOp) -> list[Item | None]:
        """Import a node through the function body that the standard gives."""
        assert op.schema is not None
        body = library.function_body(op.schema, op.node, op.inputs, op.opset)
        if body is None:
            raise NotSupportedError("the operator is not supported with these types and attributes")
        return self._call(body, op)

    def run_graph(
        self,
        graph: GraphProto,
        inputs: Sequence[Item],
        scope: OnnxScope,
        wanted: Sequence[int] | None = None,
    ) -> list[Item]:
        """Inline a subgraph, which sees the values around it. `wanted` picks some outputs."""
        if len(inputs) != len(graph.input):
            raise MalformedError(f"its subgraph takes {len(graph.input)} inputs")
        scope = scope.inner()
        scope.declare([*graph.value_info, *graph.output])
        scope.items.update(read_initializers(graph))
        scope.items.update(zip((given.name for given in graph.input), inputs, strict=True))
        outputs = graph.output if wanted is None else [graph.output[at] for at in wanted]
        results = self._run_all(graph.node, [output.name for output in outputs], scope)
        return [result for result in results if result is not None]

    def _call(self, function: FunctionProto, op: OnnxOp) -> list[Item | None]:
        arguments = op.arguments(*function.attribute_proto)
        own = {domain_of(opset.domain): opset.version for opset in function.opset_import}
        scope = OnnxScope({**op.scope.opsets, **own}, arguments=arguments)
        scope.declare(function.value_info)
        for inner, outer in zip(function.output, op.node.output, strict=False):
            if outer in op.scope.declared:
                scope.declared[inner] = op.scope.declared[outer]
        scope.items.update(dict.fromkeys(function.input))
        scope.items.update(zip(function.input, op.items, strict=False))

        wanted = [name if op.wants(number) else "" for number, name in enumerate(function.output)]
        return self._run_all(function.node, wanted, scope)

    def _run_all(
        self, nodes: Sequence[NodeProto], outputs: Sequence[str], scope: OnnxScope
    ) -> list[Item | None]:
        note_readers(nodes, outputs, scope)
        for _, node in in_working_order(nodes, outputs, scope):
            with self._inside(node):
                self.run_node(node, scope)
        return [scope.item(name) if name else None for name in outputs]

    @contextmanager
    def _inside(self, node: NodeProto) -> Iterator[None]:
        limits.ONNX_DEPTH.check(self._depth + 1, "its subgraphs and functions nest")
        self._depth += 1
        try:
            yield
        except NotSupportedError as error:
            if str(error).startswith("within it"):
                raise
            raise NotSupportedError(f"within it, {printable(node.op_type)}: {error}") from None
        finally:
            self._depth -= 1

    def _function(self, node: NodeProto) -> FunctionProto | None:
        key = (node.domain, node.op_type, node.overload)
        return None if _custom(node) else self._functions.get(key)

    def _rule(self, node: NodeProto) -> OnnxRule | None:
        if _rule_name(node) == "NonZero" and not self._selects_boxes:
            return None  # Elsewhere, users do not expect outputs with a capacity and a count.
        return _custom(node) or RULES.get(_rule_name(node))


def _custom(node: NodeProto) -> OnnxRule | None:
    """A standard node that is still in its domain is one that a rule or a function body made."""
    kind = registered(node) if domain_of(node.domain) else None
    return None if kind is None else OnnxRule(partial(import_custom, kind), is_checked=False)


def _rule_name(node: NodeProto) -> str:
    return f"{node.domain}::{node.op_type}" if domain_of(node.domain) else node.op_type


def _schema(node: NodeProto, scope: OnnxScope) -> defs.OpSchema | None:
    domain = "" if node.domain == REPLACED else domain_of(node.domain)
    return library.find_schema(node.op_type, domain, scope.opsets.get(domain, 1))


def _version_fault(schema: defs.OpSchema) -> str | None:
    if schema.domain:
        return None  # Other domains number their versions apart.
    if schema.since_version > NEWEST_OPSET:
        return f"its version is too new. Export the model with opset {NEWEST_OPSET} or older"
    later = library.find_schema(schema.name, schema.domain, OLDEST_OPSET)
    if later is not None and later.since_version > schema.since_version:
        return f"its version is too old. Export the model with opset {OLDEST_OPSET} or later"
    return None


def _with_arguments(
    node: NodeProto, items: Sequence[Item | None], arguments: Mapping[str, AttributeProto]
) -> NodeProto:
    """A node of a function as this call has it: with its attributes, and without absent inputs."""
    names = ["" if item is None else name for name, item in zip(node.input, items, strict=True)]
    is_plain = names == list(node.input) and node.domain == domain_of(node.domain)
    if is_plain and not any(given.ref_attr_name for given in node.attribute):
        return node

    called = NodeProto(op_type=node.op_type, input=names, output=node.output)
    called.domain, called.overload = domain_of(node.domain), node.overload
    for given in node.attribute:
        if value := arguments.get(given.ref_attr_name) if given.ref_attr_name else given:
            called.attribute.append(value)
            called.attribute[-1].name = given.name
    return called


def _known_results(op: OnnxOp, rule: OnnxRule | None) -> list[Value] | None:
    """The results, if they are empty or follow from constants."""
    name = op.net.name
    if all(dtype is not None and 0 in (shape or ()) for dtype, shape in op.inferred):
        return [Value.constant(np.empty(shape or (), dtype), name) for dtype, shape in op.inferred]

    if not op.reads_only_constants or op.node.op_type in RANDOM or (rule and rule.takes_constants):
        return None
    if rule is None and op.schema is not None and library.has_function_body(op.schema):
        return None  # The body folds too, and unlike the reference it is that of this version.
    if library.passed_limit(op.node, op.present_inputs, op.inferred):
        return None
    arrays = [value.data if value else None for value in op.inputs]
    results = library.evaluate(op.node, arrays, op.scope.opsets)
    if results is None or len(results) != len(op.inferred):
        return None
    return [
        Value.constant(result if dtype is None else result.astype(dtype, copy=False), name)
        for result, (dtype, _) in zip(results, op.inferred, strict=True)
    ]


def _why_not_folded(op: OnnxOp) -> str:
    if op.inferred and op.reads_only_constants:
        limit = library.passed_limit(op.node, op.present_inputs, op.inferred)
        return f", and on constants it is folded only up to {limit}" if limit else ""
    return ""


def _check_results(op: OnnxOp, results: Sequence[Item | None]) -> None:
    """A rule that disagrees with ONNX's own inference has misread the node."""
    for result, (dtype, shape) in zip(results, op.inferred, strict=False):
        if not isinstance(result, Value) or shape is None or dtype is None:
            continue
        if (result.shape, result.dtype) != (shape, dtype):
            raise NotSupportedError(
                f"ONNX infers {dtype}{list(shape)} for a result that snugnet takes for "
                f"{result.dtype}{list(result.shape)}"
            )
