"""Which tensors get a grid, and which share one."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from snugnet.importers.onnx.operators.recurrent_integers import FINEST_CELL_STEP, FINEST_HIDDEN_STEP
from snugnet.quantizer.network import Activation, IntegerGrid, QuantizationPlan
from snugnet.quantizer.onnx.flat import FlatGraph
from snugnet.quantizer.onnx.steps import Form, OnnxStep, clamp_of
from snugnet.quantizer.ties import tied

_SHARES = IntegerGrid(1 / 256, -128, 8)
"""What the int8 softmax gives."""
_WORK_OF_AN_ELEMENT = {Form.SUM: 16, Form.OTHER: 48}
"""What int16 costs, in multiplies. It takes a table or a softmax to float."""
_READERS_OF_ORDER = ("ArgMax", "ArgMin", "TopK")


class Activations:
    def __init__(self, flat: FlatGraph, steps: Sequence[OnnxStep]) -> None:
        self._flat, self._steps = flat, steps
        self._names = [
            *(name for name in flat.inputs if name in flat.floats),
            *(name for step in steps for name in step.results),
        ]
        moved = self._groups(self._ties())
        gridded = self._gridded(moved)
        self.clamped = self._clamped(moved, gridded)
        """For a tensor that matters only through a ReLU or a clip, the result of that."""

        self.of: dict[str, Activation] = {}
        self._finest: dict[Activation, float] = {}
        for group in tied(self._names, [*self._ties(), *self.clamped.items()]):
            if not gridded.isdisjoint(group):
                self.of |= dict.fromkeys(group, self._activation(group))

    def key(self, name: str) -> str:
        """The tensor whose values decide this one's grid."""
        while name in self.clamped:
            name = self.clamped[name]
        return name

    def grids(self, plan: QuantizationPlan) -> dict[str, IntegerGrid]:
        return {
            name: replace(grid, scale=max(grid.scale, self._finest[activation]))
            for name, activation in self.of.items()
            if (grid := plan.grids.get(activation))
        }

    def _ties(self) -> Iterable[tuple[str, str]]:
        """A recurrent layer's last hidden state is one of all its hidden states."""
        for step in self._steps:
            names = [*step.results, *step.sources] if step.form is Form.MOVE else []
            if step.form is Form.CELL:
                names = [name for name in step.nodes[0].output[:2] if name]
            yield from ((names[0], name) for name in names)

    def _groups(self, ties: Iterable[tuple[str, str]]) -> dict[str, frozenset[str]]:
        groups = map(frozenset, tied(self._names, ties))
        return {name: group for group in groups for name in group}

    def _gridded(self, groups: Mapping[str, frozenset[str]]) -> set[str]:
        """A light operator is integer only where that spares conversions on both of its sides."""

        def around(names: Iterable[str]) -> set[str]:
            return {other for name in names for other in groups.get(name, ())}

        steps = self._steps
        gridded = around(n for s in steps if s.is_heavy for n in (*s.sources, *s.results))
        light = [s for s in steps if s.form in (Form.SUM, Form.OTHER)]
        ranked = (name for s in steps if s.kind in _READERS_OF_ORDER for name in s.sources)
        given = gridded | around(self._flat.inputs)
        wanted = gridded | around([*self._flat.outputs, *ranked])

        for step in light:
            if not given.isdisjoint(step.sources):
                given |= around(step.results)
        for step in reversed(light):
            if not (given.isdisjoint(step.sources) or wanted.isdisjoint(step.results)):
                wanted |= around(step.sources)
                gridded |= around([*step.sources, *step.results])
        return gridded

    def _clamped(
        self, groups: Mapping[str, frozenset[str]], gridded: Collection[str]
    ) -> dict[str, str]:
        """Saturating commutes with moves, but not with a `Resize` that interpolates."""
        readers: dict[frozenset[str], list[OnnxStep]] = {}
        for step in self._steps:
            if step.form is not Form.MOVE or step.kind == "Resize":
                for name in step.sources:
                    readers.setdefault(groups[name], []).append(step)

        cells = {name for s in self._steps if s.form is Form.CELL for name in s.results}
        return {
            name: step.results[0]
            for group, (step, *others) in readers.items()
            if not others and clamp_of(self._flat, step)
            if step.results[0] in gridded and step.results[0] not in group
            if group.isdisjoint([*self._flat.outputs, *cells])
            for name in sorted(group)
        }

    def _activation(self, group: Sequence[str]) -> Activation:
        flat, names = self._flat, set(group)
        touching = [s for s in self._steps if not names.isdisjoint([*s.sources, *s.results])]
        moved = (flat.constants[n] for s in touching if s.form is Form.MOVE for n in s.constants)
        ends = [
            0.0,
            *(float(end) for data in moved if data.size for end in (data.min(), data.max())),
        ]

        writers = [s for s in touching if s.form is not Form.MOVE and names.intersection(s.results)]
        is_shares = {step.kind for step in writers} == {"Softmax"}
        is_shares &= names.isdisjoint(flat.inputs) and not any(ends)

        # Only an int8 embedding table stays small.
        is_table = any(step.is_heavy and step.form is Form.MOVE for step in touching)
        widths, finest = (8,) if is_table else (8, 16), 0.0
        for cell in (step.nodes[0] for step in writers if step.form is Form.CELL):
            is_hidden = not names.isdisjoint(cell.output[:2])
            finest = max(finest, FINEST_HIDDEN_STEP if is_hidden else FINEST_CELL_STEP)
            if is_hidden or flat.floats[cell.input[0]][0] > 1:
                widths = (8,)

        keys = tuple(name for name in group if name not in self.clamped)
        activation = Activation(
            name=keys[0],
            keys=keys,
            elements=max(math.prod(flat.floats[name]) for name in group),
            work=sum(map(self._work, touching)),
            covers=(min(ends), max(ends)),
            fixed={8: _SHARES} if is_shares else {},
            widths=widths,
        )
        self._finest[activation] = finest
        return activation

    def _work(self, step: OnnxStep) -> int:
        flat, node = self._flat, step.nodes[0]
        elements = sum(math.prod(flat.floats[name]) for name in step.results)
        if step.form is Form.CELL:
            weights = sum(flat.constants[name].size for name in node.input[1:3])
            return math.prod(flat.floats[node.input[0]][:2]) * weights
        if step.form is Form.LAYER:
            weights, bias = (flat.constants[name].size for name in node.input[1:])
            return elements * weights // bias
        if step.kind == "MatMul" and node.input[0] in flat.floats:
            return elements * flat.floats[node.input[0]][-1]
        return elements * _WORK_OF_AN_ELEMENT.get(step.form, 0)
