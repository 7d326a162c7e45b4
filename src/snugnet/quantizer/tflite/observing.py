"""Runs a model in LiteRT, and gives the values of tensors inside it."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from snugnet.checking.frameworks.by_operator import OperatorWalk
from snugnet.checking.frameworks.request import LITERT, LITERT_TUNED, MICRO, ByOperator
from snugnet.quantizer.network import Array, Key, Observation, Observer
from snugnet.quantizer.refusals import required
from snugnet.quantizer.tflite.editing import EditedFile, changed
from snugnet.quantizer.tflite.normalizing import branches, called_graphs, drop_unread
from snugnet.quantizer.tflite.writing import Rewriting
from snugnet.support.errors import ToolError
from snugnet.support.model_files import ModelFile
from snugnet.support.text import printable

_Seen = dict[Key, list[Array]]


def observer(rewriting: Rewriting, main: int, keys: Sequence[Key], path: ModelFile) -> Observer:
    graph = _ObservedGraph(rewriting, main, keys, gives_outputs=False)

    def observe(inputs: Sequence[Array]) -> Observation:
        seen: _Seen = defaultdict(list)
        try:
            graph.run(inputs, seen)
        except (RuntimeError, ValueError, SystemExit) as error:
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
        self._invoke = _runner(file)

    def run(self, inputs: Sequence[Array], seen: _Seen) -> list[Array]:
        values = dict(zip(self._wanted, self._invoke(list(inputs)), strict=True))
        for key, index in self._shown.items():
            seen[key].append(values[index])

        for op, is_loop, (first, second) in self._inner:
            given = [values[index] for index in op.inputs]
            if not is_loop:
                (first if given[0].all() else second).run(given[1:], seen)
            while is_loop and first.run(given, seen)[0].all():
                given = second.run(given, seen)
        return [values[index] for index in self._outputs]


def _runner(file: EditedFile) -> Callable[[list[Array]], list[Array]]:
    """LiteRT lacks most operators of sound. With those, all go one at a time, as in `check`."""
    if not any(file.name(op).startswith(("CUSTOM:", "RFFT2D")) for _, op in file.operators()):
        return _Interpreter(file.packed()).run
    walk = OperatorWalk(file.packed(), ByOperator((LITERT_TUNED, LITERT, MICRO)), Path(os.devnull))
    return walk.run


class _Interpreter:
    def __init__(self, content: bytes) -> None:
        self._content = content
        self._litert: Any = None
        self._shapes: list[tuple[int, ...]] | None = None

    def run(self, inputs: list[Array]) -> list[Array]:
        if (shapes := [array.shape for array in inputs]) != self._shapes:
            self._start(shapes)
        for index, array in zip(self._inputs, inputs, strict=True):
            self._litert.set_tensor(index, np.asarray(array))
        self._litert.invoke()
        return list(map(self._output, range(len(self._outputs))))

    def _start(self, shapes: list[tuple[int, ...]]) -> None:
        """Without the delegate, which announces itself on the terminal."""
        module = required("ai_edge_litert.interpreter")
        litert = module.Interpreter(
            model_content=self._content,
            experimental_op_resolver_type=module.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
            num_threads=1,
        )
        self._inputs = [each["index"] for each in litert.get_input_details()]
        self._outputs = [each["index"] for each in litert.get_output_details()]
        for index, shape in zip(self._inputs, shapes, strict=True):
            litert.resize_tensor_input(index, shape)
        litert.allocate_tensors()
        self._litert, self._shapes = litert, shapes

    def _output(self, position: int) -> Array:
        try:
            return np.asarray(self._litert.get_tensor(self._outputs[position]))
        except ValueError:  # LiteRT gives no tensor that is empty.
            details = self._litert.get_output_details()[position]
            if details["shape"].all():
                raise
            return np.zeros(details["shape"], details["dtype"])
