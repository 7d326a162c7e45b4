"""Which operators of a float model are to become integer, and the layers among them."""

import math
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from snugnet.checking.frameworks.schema import integers, type_name
from snugnet.importers.model import ImportedModel
from snugnet.importers.tflite.records import TfliteFile
from snugnet.quantizer.network import WeightedLayer
from snugnet.quantizer.tflite import forms
from snugnet.quantizer.tflite.boundaries import Boundaries, must_stay_float
from snugnet.quantizer.tflite.editing import TensorKey
from snugnet.quantizer.tflite.normalizing import branches, called_graphs, normalized
from snugnet.quantizer.tflite.slots import (
    LSTM,
    SLOTS,
    SVDF_BIAS,
    SVDF_TIME,
    WeightSlot,
    input_at,
    is_plain_lstm,
    patches_of,
)
from snugnet.quantizer.ties import tied
from snugnet.support.tflite_schema import schema

_WINDOW_OPTIONS = ("padding", "stride", "dilation")
_HANDLES = ("resource", "variant")


@dataclass(frozen=True, eq=False)
class CandidateOp:
    """An operator that has an integer form."""

    graph: int
    op: Any
    name: str
    reads: tuple[TensorKey, ...]
    """Its float inputs that are neither constants nor variables."""
    writes: tuple[TensorKey, ...]

    @property
    def operands(self) -> tuple[TensorKey, ...]:
        return (*self.reads, *self.writes)

    def input(self, position: int | None) -> TensorKey:
        return self.graph, input_at(self.op, position)

    def source(self, slot: WeightSlot) -> TensorKey:
        return self.writes[0] if slot.source is None else self.input(slot.source)


class Survey:
    def __init__(self, stored: TfliteFile, model: ImportedModel) -> None:
        self.file = file = normalized(stored, model.subgraph)
        self.main = model.subgraph
        self._writers = {
            (number, index): at
            for number, graph in enumerate(stored.subgraphs)
            for at, op in enumerate(graph.operators)
            for index in op.outputs
        }
        self.boundaries = Boundaries(file)
        self._listed_shapes = {
            tensor.name: tensor.shape for op in model.operators for tensor in op.outputs
        }
        self.observable = list(dict.fromkeys(self._observable(self.main)))
        self.reads = Counter(
            (number, index) for number, op in file.operators() for index in op.inputs
        )
        self.reads.update(
            (n, index) for n, graph in enumerate(file.graphs) for index in graph.outputs
        )

        possible = list(filter(self._has_integer_form, self._in_order(self.main)))
        self.candidates = {id(each.op): each for each in self._worthwhile(possible)}
        """By the operator's identity."""
        self.layer_at: dict[tuple[CandidateOp, WeightSlot], WeightedLayer] = {}
        for uses in self._weight_uses():
            self.layer_at |= dict.fromkeys(uses, self._layer(uses))
        self.layers = list(dict.fromkeys(self.layer_at.values()))

    def shape(self, key: TensorKey) -> tuple[int, ...]:
        """The file has only placeholders for free axes, and the importer what they stand for."""
        tensor = self.file.tensor(key)
        is_free = key[0] == self.main and -1 in integers(tensor.shapeSignature)
        listed = self._listed_shapes.get(self.tensor_name(key)) if is_free else None
        return listed or integers(tensor.shape)

    def tensor_name(self, key: TensorKey) -> str:
        return (self.file.tensor(key).name or b"").decode(errors="replace") or f"tensor {key[1]}"

    def title(self, candidate: CandidateOp) -> str:
        """With the number that `inspect` shows."""
        place = f" of subgraph {candidate.graph}" * (candidate.graph != self.main)
        return f"{self._writers[candidate.graph, candidate.op.outputs[0]]} {candidate.name}{place}"

    def work(self, candidate: CandidateOp) -> int:
        elements = max(math.prod(self.shape(key)) for key in candidate.writes or candidate.reads)
        if candidate.name == "BATCH_MATMUL":
            return elements * self.shape(candidate.input(0))[-1]
        layers = [self.layer_at[candidate, slot] for slot in SLOTS.get(candidate.name, ())]
        return elements * (sum(layer.weights.shape[2] for layer in layers) or 1)

    def table(self, candidate: CandidateOp) -> TensorKey | None:
        """The constant in which the operator looks up rows."""
        key = candidate.input(int(candidate.name == "EMBEDDING_LOOKUP"))
        return key if candidate.name in forms.LOOKUPS and self.file.is_constant(key) else None

    def _observable(self, number: int) -> Iterator[int]:
        """A branch or loop is observed by running it again alone, which would miss any state."""
        yield number
        for op in self.file.graphs[number].operators:
            inner = [n for each in branches(op) for n in called_graphs(self.file, each)]
            tensors = (tensor for n in inner for tensor in self.file.graphs[n].tensors)
            has_state = any(x.isVariable or type_name(x) in _HANDLES for x in tensors)
            if not (has_state or must_stay_float(self.file, op)):
                for each in branches(op):
                    yield from self._observable(each)

    def _in_order(self, number: int, seen: set[int] | None = None) -> Iterator[CandidateOp]:
        seen = set() if seen is None else seen
        seen.add(number)
        for op in self.file.graphs[number].operators:
            reads, writes = (
                tuple(key for index in indices if self._is_activation(key := (number, index)))
                for indices in (op.inputs, op.outputs)
            )
            yield CandidateOp(number, op, self.file.name(op), reads, writes)
            for inner in branches(op):
                if inner in self.observable and inner not in seen:
                    yield from self._in_order(inner, seen)

    def _is_activation(self, key: TensorKey) -> bool:
        file = self.file
        return file.is_float(key) and not (file.is_constant(key) or file.tensor(key).isVariable)

    def _has_integer_form(self, candidate: CandidateOp) -> bool:
        file, name, op = self.file, candidate.name, candidate.op
        if name not in forms.VERSIONS or not (candidate.reads or self.table(candidate)):
            return False
        if not candidate.operands:
            return False

        inputs = [key for index in op.inputs if file.is_float(key := (candidate.graph, index))]
        variables = [key for key in inputs if file.tensor(key).isVariable]
        if len(variables) != {LSTM: 2, "SVDF": 1}.get(name, 0):
            return False
        if any(self.reads[key] > 1 or file.is_constant(key) for key in variables):
            return False

        if name in SLOTS:
            constants = [candidate.input(slot.weights) for slot in SLOTS[name]]
            optional = [slot.bias for slot in SLOTS[name]]
            optional += [SVDF_TIME, SVDF_BIAS] if name == "SVDF" else []
            constants += [key for at in optional if (key := candidate.input(at))[1] >= 0]
            is_fixed = all(file.is_constant(key) and file.is_float(key) for key in constants)
            if not (is_fixed and all(np.isfinite(file.values(key)).all() for key in constants)):
                return False
        elif name in forms.COMPUTING:
            constants = list(filter(file.is_constant, inputs))
            if not all(np.isfinite(file.values(key)).all() for key in constants):
                return False

        fused = getattr(op.builtinOptions, "fusedActivationFunction", 0)
        return is_plain_lstm(op) if name == LSTM else fused < schema.ActivationFunctionType.TANH

    def _worthwhile(self, possible: list[CandidateOp]) -> list[CandidateOp]:
        """Between two float operators, arithmetic with no weights gains less than it converts."""
        pairs: list[tuple[Hashable, Hashable]] = [*self.boundaries.ties]
        pairs += [(each, key) for each in possible for key in each.operands]
        heavy = {x for x in possible if x.name in (*SLOTS, "BATCH_MATMUL") or self.table(x)}
        islands = filter(heavy.intersection, tied(possible, pairs))
        kept = {each for island in islands for each in island}
        return [each for each in possible if each in kept]

    def _weight_uses(self) -> Iterator[list[tuple[CandidateOp, WeightSlot]]]:
        """The steps of an unrolled recurrence share their weights, and must go on doing so."""
        uses: dict[Hashable, list[tuple[CandidateOp, WeightSlot]]] = {}
        for candidate in self.candidates.values():
            for slot in SLOTS.get(candidate.name, ()):
                weights, bias = candidate.input(slot.weights), candidate.input(slot.bias)
                stored = [self.file.tensor(key).buffer for key in (weights, bias) if key[1] >= 0]
                options = getattr(candidate.op.builtinOptions, "__dict__", {}).items()
                window = [value for name, value in options if name.startswith(_WINDOW_OPTIONS)]
                shapes = self.shape(weights), self._groups(candidate, slot)
                identity = (candidate.name, slot, *stored, *window, *shapes)
                uses.setdefault(identity, []).append((candidate, slot))
        yield from uses.values()

    def _groups(self, candidate: CandidateOp, slot: WeightSlot) -> int:
        if candidate.name not in ("CONV_2D", "DEPTHWISE_CONV_2D"):
            return 1
        depth = self.shape(candidate.input(slot.weights))[3] if candidate.name == "CONV_2D" else 1
        return self.shape(candidate.source(slot))[3] // depth

    def _layer(self, uses: list[tuple[CandidateOp, WeightSlot]]) -> WeightedLayer:
        first, slot = uses[0]
        stored, groups = self.file.values(first.input(slot.weights)), self._groups(first, slot)
        weights, bias = slot.as_matrices(stored, groups), None
        if slot.bias is not None:
            key, shape = first.input(slot.bias), weights.shape[:2]
            bias = np.zeros(shape, "f4") if key[1] < 0 else self.file.values(key).reshape(shape)
        return WeightedLayer(
            f"{self.title(first)}: {self.tensor_name(first.input(slot.weights))}",
            weights,
            bias,
            tuple(dict.fromkeys(use.source(slot) for use, _ in uses)),
            tuple(use.writes[0] for use, _ in uses),
            patches_of(first.name, first.op.builtinOptions, stored.shape, groups),
            has_channel_scales=slot.channel_axis is not None,
            has_int4=first.name in forms.INT4_VERSIONS and groups == 1,
            has_channel_scales_in_int4=first.name != "FULLY_CONNECTED",  # Micro refuses them.
        )
