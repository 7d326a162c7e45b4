"""Which operators have an integer form between quantizers, as snugnet's importer compiles them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
from onnx import NodeProto

from snugnet.importers.onnx.graphs import names_read
from snugnet.ops.reduction.softmax import MOST_SHARES
from snugnet.quantizer.onnx.flat import FlatGraph, attributes_of, kind_of, operand
from snugnet.quantizer.onnx.folding import RESHAPES
from snugnet.quantizer.onnx.spelling import is_finite_constant, is_layer


class Form(Enum):
    LAYER = auto()
    CELL = auto()
    """A recurrent layer."""
    MOVE = auto()
    """Its result has the grid of its operands."""
    SUM = auto()
    """Its operands and its result are all int8, or all int16."""
    OTHER = auto()
    """It takes any grids, but may be integer only on int8."""
    FLOAT = auto()


_MOVES = {
    *(*RESHAPES, "Concat", "DepthToSpace", "Expand", "Gather", "GlobalMaxPool", "MaxPool", "Pad"),
    *("ReduceMax", "Resize", "ScatterND", "Slice", "SpaceToDepth", "Split", "Tile", "Transpose"),
}
_SUMS = {"Add", "AveragePool", "GlobalAveragePool", "Mul", "ReduceMean", "ReduceSum", "Sub"}
_NORMALIZATIONS = {"LayerNormalization", "RMSNormalization"}
"""They compute in float, but the tensors around them are worth keeping small."""
_POINTWISE = {
    *("Abs", "Add", "Atan", "Celu", "Clip", "Cos", "Div", "Elu", "Erf", "Exp", "Gelu"),
    *("HardSigmoid", "HardSwish", "LeakyRelu", "Log", "Max", "Min", "Mish", "Mul", "Neg", "Pow"),
    *("PRelu", "Reciprocal", "Relu", "Selu", "Sigmoid", "Sin", "Softplus", "Softsign", "Sqrt"),
    *("Sub", "Swish", "Tanh"),
}
_OPERANDS = {"Add": (0, 1), "MatMul": (0, 1), "Mul": (0, 1), "PRelu": (0, 1), "Sub": (0, 1)}
_OPERANDS |= {"ScatterND": (0, 2)}
"""Where an operator's data is, if not only in its first input."""
_STATES = (5, 6)
"""Among a recurrent layer's inputs."""
_MASK = 1e4
"""Adding so much hides some scores from a softmax. No grid holds that beside the others."""


@dataclass(frozen=True, eq=False)
class OnnxStep:
    """An operator, or several that are one function of one value, and so one table."""

    form: Form
    nodes: Sequence[NodeProto]
    sources: Sequence[str]
    results: Sequence[str]
    """These two are the computed floats."""
    constants: Sequence[str] = ()
    """The operands that need a grid too."""

    @property
    def kind(self) -> str:
        return kind_of(self.nodes[0]) if len(self.nodes) == 1 else ""

    @property
    def is_heavy(self) -> bool:
        """Whether it is worth conversions from and to float. An embedding saves flash."""
        is_table = self.kind == "Gather" and bool(self.constants)
        is_product = self.kind == "MatMul" and self.form is Form.OTHER
        return self.form in (Form.LAYER, Form.CELL) or is_table or is_product


def steps_of(flat: FlatGraph) -> list[OnnxStep]:
    conversions = _set_states_apart(flat)
    readers, writers = flat.readers(), {node.output[0]: node for node in flat.nodes}
    steps, absorbed = [], set[int]()
    for node in reversed(flat.nodes):
        if id(node) in absorbed:
            continue
        if curve := _curve_ending_in(flat, node, readers, writers):
            absorbed.update(map(id, curve))
            steps.append(OnnxStep(Form.OTHER, curve, _sources(flat, curve), node.output))
            continue

        form = Form.OTHER if node.output[0] in conversions else _form(flat, node)
        constants = [name for name in _operands(node) if name in flat.constants]
        results = [name for name in node.output if name in flat.floats]
        steps.append(OnnxStep(form, [node], _sources(flat, [node]), results, constants))
    return steps[::-1]


def clamp_of(flat: FlatGraph, step: OnnxStep) -> tuple[float, float] | None:
    """The bounds of a lone `Relu` or `Clip`, if zero is between them."""
    if step.form is Form.FLOAT or step.kind not in ("Clip", "Relu"):
        return None
    node, least = step.nodes[0], 0 if step.kind == "Relu" else -math.inf
    low, high = (
        flat.constants[name].item() if (name := operand(node, position)) else default
        for position, default in ((1, least), (2, math.inf))
    )
    return (low, high) if low <= 0 <= high else None


def _set_states_apart(flat: FlatGraph) -> set[str]:
    """Models pack an LSTM's two states into one tensor, though their ranges lie far apart.

    So each passes an `Identity` that may change its grid. Gives the results of those.
    """
    conversions = set()

    def like(name: str) -> str:
        flat.floats[other := flat.fresh(name)] = flat.floats[name]
        return other

    for node in flat.take_nodes():
        if not _is_cell(flat, node):
            flat.nodes.append(node)
            continue
        for at in (at for at in _STATES if operand(node, at) in flat.floats):
            node.input[at] = flat.add("Identity", [node.input[at]], like(node.input[at]))
            conversions.add(node.input[at])

        flat.nodes.append(node)
        for at, name in enumerate(node.output):
            if at and name:
                node.output[at] = like(name)
                conversions.add(flat.add("Identity", [node.output[at]], name))

        # The hidden states of all steps are what the recurrent weights are rounded against.
        if not node.output[0]:
            node.output[0] = flat.fresh("history")
            (moments, batch, _), recurrent = (
                flat.floats[node.input[0]],
                flat.constants[node.input[2]],
            )
            flat.floats[node.output[0]] = (moments, len(recurrent), batch, recurrent.shape[2])

    flat.nodes = flat.needed(flat.outputs)
    read = {*flat.readers(), *(node.output[0] for node in flat.nodes)}
    for node in flat.nodes:
        if _is_cell(flat, node):
            node.output[:] = [name if name in read else "" for name in node.output]
    return conversions


def _is_cell(flat: FlatGraph, node: NodeProto) -> bool:
    if kind_of(node) not in ("GRU", "LSTM", "RNN") or attributes_of(node).get("layout"):
        return False
    weights = (name for name in node.input[1:4] if name)
    return node.input[0] in flat.floats and all(is_finite_constant(flat, n) for n in weights)


def _operands(node: NodeProto) -> list[str]:
    if node.op_type == "Concat":
        return list(node.input)
    return [operand(node, position) for position in _OPERANDS.get(node.op_type, (0,))]


def _sources(flat: FlatGraph, nodes: Sequence[NodeProto]) -> list[str]:
    own = {name for node in nodes for name in node.output}
    read = dict.fromkeys(name for node in nodes for name in names_read(node))
    return [name for name in read if name in flat.floats and name not in own]


def _form(flat: FlatGraph, node: NodeProto) -> Form:
    if _is_cell(flat, node):
        return Form.CELL
    if is_layer(flat, node):
        return Form.LAYER

    kind, operands = kind_of(node), _operands(node)
    is_plain = all(name in flat.floats for name in node.output if name) and all(
        name in flat.floats or is_finite_constant(flat, name) for name in operands
    )
    if not is_plain or not set(_sources(flat, [node])) <= set(operands):
        return Form.FLOAT
    if any(np.abs(flat.constants.get(name, 0)).max(initial=0) >= _MASK for name in operands):
        return Form.FLOAT

    if kind in _MOVES:
        return Form.MOVE if _only_moves(flat, node) else Form.FLOAT
    if kind == "Softmax":
        shares = flat.floats[node.output[0]][attributes_of(node).get("axis", -1)]
        return Form.OTHER if shares <= MOST_SHARES else Form.FLOAT
    if kind in _SUMS:
        return Form.SUM
    return Form.OTHER if kind in ("MatMul", "PRelu", *_NORMALIZATIONS) else Form.FLOAT


def _only_moves(flat: FlatGraph, node: NodeProto) -> bool:
    """Whether its results stay within the range of its operands and zero."""
    attributes = attributes_of(node)
    match node.op_type:
        case "Pad":
            return not np.any(flat.constants.get(operand(node, 2), 0))
        case "Resize":
            return attributes.get("mode") != "cubic" and not attributes.get("extrapolation_value")
        case "ScatterND":
            return bool(attributes.get("reduction", "none") == "none")
    return True


def _curve_ending_in(
    flat: FlatGraph,
    last: NodeProto,
    readers: Mapping[str, Sequence[NodeProto | None]],
    writers: Mapping[str, NodeProto],
) -> list[NodeProto]:
    """The most nodes that are a function of one tensor's elements, as x * sigmoid(x) is."""

    def is_pointwise(node: NodeProto) -> bool:
        shape = flat.floats.get(node.output[0])
        return (
            kind_of(node) in _POINTWISE
            and shape is not None
            and all(
                flat.constants[name].size == 1
                if name in flat.constants
                else flat.floats.get(name) == shape
                for name in node.input
                if name
            )
        )

    def growing() -> Iterator[list[NodeProto]]:
        nodes, inner = list[NodeProto](), [last] * is_pointwise(last)
        while inner:
            yield (nodes := [inner[0], *nodes])
            inner = [
                writers[name]
                for name in _sources(flat, nodes)
                if name in writers
                and is_pointwise(writers[name])
                and all(any(reader is node for node in nodes) for reader in readers[name])
            ]

    return max(
        (nodes for nodes in growing() if len(_sources(flat, nodes)) == 1), key=len, default=[]
    )
