"""Models with branches, loops and the variables that those change."""

import numpy as np

from support.models import Model
from tflite_writer import TfliteWriter


class Nesting(Model):
    """A subgraph is given as a function of its own `Nesting` and its inputs."""

    def like(self, x):
        return self.plain(x.shape, x.dtype, x.scale, x.zero_point)

    def plain(self, shape, dtype, *coding, data=None):
        name = f"t{len(self.writer.graph.tensors)}"
        return self.writer.tensor(name, shape, dtype, *coding, data=data)

    def plain_input(self, shape, dtype):
        self.inputs.append(self.plain(shape, dtype))
        return self.inputs[-1]

    def values(self, shape, dtype):
        return self.rng.random(shape) < 0.6 if dtype == "bool" else super().values(shape, dtype)

    def samples(self, count):
        return [self.values((count, *tensor.shape), tensor.dtype) for tensor in self.inputs]

    def subgraph(self, build, arguments):
        """Its number, and its outputs."""
        inner = Nesting(self.dtype, self.rng.integers(1000))
        number, inner.writer = len(self.writer.model.subgraphs), TfliteWriter(self.writer)
        inputs = list(map(inner.like, arguments))
        outputs = build(inner, *inputs)
        inner.writer.graph.inputs = [tensor.index for tensor in inputs]
        inner.writer.graph.outputs = [tensor.index for tensor in outputs]
        return number, outputs

    def if_(self, condition, arguments, then, otherwise):
        (first, results), (second, _) = (self.subgraph(arm, arguments) for arm in (then, otherwise))
        options = {"thenSubgraphIndex": first, "elseSubgraphIndex": second}
        return self._calling("IF", [condition, *arguments], results, "IfOptions", options)

    def while_(self, arguments, condition, body):
        (test, _), (step, _) = (self.subgraph(part, arguments) for part in (condition, body))
        options = {"condSubgraphIndex": test, "bodySubgraphIndex": step}
        return self._calling("WHILE", arguments, arguments, "WhileOptions", options)

    def call_once(self, initialiser):
        number, _ = self.subgraph(initialiser, [])
        self.writer.operator("CALL_ONCE", [], [], "CallOnceOptions", initSubgraphIndex=number)

    def handle(self, name):
        handle = self.writer.tensor(name, [], "resource")
        options = {"container": "", "sharedName": name}
        self.writer.operator("VAR_HANDLE", [], [handle], "VarHandleOptions", **options)
        return handle

    def read(self, handle, like):
        return self.apply("READ_VARIABLE", [handle], self.like(like))

    def assign(self, handle, value):
        self.writer.operator("ASSIGN_VARIABLE", [handle, value], [])

    def flag(self, value):
        return self.plain((), "bool", data=np.array(value))

    def _calling(self, name, inputs, results, table, options):
        outputs = list(map(self.like, results))
        self.writer.operator(name, inputs, outputs, table, **options)
        self.unread = [tensor for tensor in self.unread if tensor not in inputs] + outputs
        return outputs
