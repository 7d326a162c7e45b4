"""Runs a model in LiteRT, and gives the values of tensors inside it."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from snugnet.quantizer.network import Array, Key, Observation, Observer
from snugnet.quantizer.refusals import required
from snugnet.quantizer.tflite.editing import changed
from snugnet.quantizer.tflite.normalizing import branches, called_graphs, drop_unread
from snugnet.quantizer.tflite.writing import Rewriting
from snugnet.support.errors import ToolError
from snugnet.support.text import printable

_Seen = dict[Key, list[Array]]


def observer(rewriting: Rewriting, main: int, keys: Sequence[Key], path: Path) -> Observer:
    graph = _ObservedGraph(rewriting, main, keys, gives_outputs=False)

    def observe(inputs: Sequence[Array]) -> Observation:
        seen: _Seen = defaultdict(list)
        try:
            graph.run(inputs, seen)
        except (RuntimeError, ValueError) as error:
            cause = printable(str(error).strip().split("\n")[0][:200].rstrip(". "))
            raise ToolError(
                f"{path}: LiteRT cannot run this model, so it cannot be calibrated: {cause}."
            ) from None
        return seen

    return observe


class _ObservedGraph:
    """An interpreter shows nothing inside a branch or loop, so those are run again from here."""

    def __init__(
        self, rewriting: Rewriting, number: int, keys: Sequence[Any], gives_outputs: bool = True
    ) -> None:
        self._shown = {key: rewriting.rounded_index(key) for key in keys if key[0] == number}
        graph = rewriting.file.graphs[number]
        self._inner: list[tuple[Any, bool, list[_ObservedGraph]]] = []
        for op in graph.operators:
            called = {n for each in branches(op) for n in called_graphs(rewriting.file, each)}
            if any(key[0] in called for key in keys):
                inner = [_ObservedGraph(rewriting, each, keys) for each in branches(op)]
                self._inner.append((op, rewriting.file.name(op) == "WHILE", inner))

        self._outputs = graph.outputs if gives_outputs else []
        passed = [index for op, _, _ in self._inner for index in op.inputs]
        self._wanted = list(dict.fromkeys([*self._outputs, *self._shown.values(), *passed]))

        # The first graph is the one that runs. Nothing calls the one that it replaces.
        file = rewriting.file.fork()
        file.graphs[0] = changed(file.graphs[number], outputs=self._wanted)
        file.model.signatureDefs = file.model.metadata = None
        drop_unread(file, 0)
        self._content = file.packed()
        self._interpreter: Any = None
        self._shapes: list[tuple[int, ...]] | None = None

    def run(self, inputs: Sequence[Array], seen: _Seen) -> list[Array]:
        values = dict(zip(self._wanted, self._invoke(inputs), strict=True))
        for key, index in self._shown.items():
            seen[key].append(values[index])

        for op, is_loop, (first, second) in self._inner:
            given = [values[index] for index in op.inputs]
            if not is_loop:
                (first if given[0].all() else second).run(given[1:], seen)
            while is_loop and first.run(given, seen)[0].all():
                given = second.run(given, seen)
        return [values[index] for index in self._outputs]

    def _invoke(self, inputs: Sequence[Array]) -> list[Array]:
        if (shapes := [array.shape for array in inputs]) != self._shapes:
            self._start(shapes)
        interpreter = self._interpreter
        for index, array in zip(self._input_indices, inputs, strict=True):
            interpreter.set_tensor(index, np.asarray(array))
        interpreter.invoke()
        return list(map(self._output, range(len(self._output_indices))))

    def _output(self, position: int) -> Array:
        try:
            return np.asarray(self._interpreter.get_tensor(self._output_indices[position]))
        except ValueError:  # LiteRT gives no empty tensor, such as a list before its first item.
            details = self._interpreter.get_output_details()[position]
            if details["shape"].all():
                raise
            return np.zeros(details["shape"], details["dtype"])

    def _start(self, shapes: list[tuple[int, ...]]) -> None:
        litert = required("ai_edge_litert.interpreter")
        interpreter = litert.Interpreter(
            model_content=self._content,
            experimental_op_resolver_type=litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
            num_threads=1,
        )
        self._input_indices = [each["index"] for each in interpreter.get_input_details()]
        self._output_indices = [each["index"] for each in interpreter.get_output_details()]
        for index, shape in zip(self._input_indices, shapes, strict=True):
            interpreter.resize_tensor_input(index, shape)
        interpreter.allocate_tensors()
        self._interpreter, self._shapes = interpreter, shapes
