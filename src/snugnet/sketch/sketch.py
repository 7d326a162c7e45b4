"""`snugnet.Sketch`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn

from numpy.typing import ArrayLike, DTypeLike

from snugnet.errors import InputError
from snugnet.graph.graph import Node, Origin
from snugnet.graph.structure import View
from snugnet.graph.tensor import Tensor
from snugnet.options import Options
from snugnet.pipeline import compile_for_gpu, compile_graph
from snugnet.sketch import checks
from snugnet.sketch.build import SketchBuild
from snugnet.sketch.context import Context, check_name, check_output
from snugnet.sketch.operators import Operators, Rule, Status, Trial
from snugnet.sketch.record import Record
from snugnet.sketch.step import Step
from snugnet.sketch.tensors import Memory, SketchTensor
from snugnet.targets.c.identifiers import check_prefix
from snugnet.targets.names import GPU_TARGETS
from snugnet.targets.registry import find_target


class Sketch(Operators[SketchTensor]):
    """Operators to compile together. A refused call raises `InputError` and changes nothing."""

    def __init__(self, context: Context | str) -> None:
        self._context = context if isinstance(context, Context) else Context(context)
        self._record = Record()

    @property
    def context(self) -> Context:
        return self._context

    @property
    def memory(self) -> Mapping[int, Memory]:
        """By id, as the tensors were made. A build tells what became of them."""
        return {tensor.id: self._record.memory(tensor) for tensor in self._record.values}

    def tensor(
        self, shape: Sequence[int], dtype: DTypeLike = "float32", *, name: str | None = None
    ) -> SketchTensor:
        """A user tensor. It is an input, unless `output` stores into it."""
        value = Tensor(self._name(name, "tensor"), checks.shape(shape), checks.dtype(dtype))
        return self._record.add("user", value)

    def constant(
        self, values: ArrayLike, dtype: DTypeLike | None = None, *, name: str | None = None
    ) -> SketchTensor:
        """A copy of an array, which is packed with the build and uploaded once."""
        data = checks.constant(values, dtype)
        value = Tensor(self._name(name, "constant"), data.shape, data.dtype, data=data)
        return self._record.add("constant", value)

    def auxiliary(self, x: SketchTensor, *, name: str | None = None) -> SketchTensor:
        """Keep a tensor in the build's own memory, where `read` finds it after a run."""
        value = self._alias(x, self._name(name, "auxiliary"), "auxiliary")
        return self._record.add("auxiliary", value)

    def validate(self, operator: str, /, *arguments: Any, **attributes: Any) -> Status:
        """Whether the method of that name would accept these arguments."""
        return Trial(self._value, self._check_output).status(operator, *arguments, **attributes)

    def build(
        self,
        name: str = "sketch",
        *,
        fuse: bool = True,
        optimize: str | None = None,
        ram: int | str | None = None,
    ) -> SketchBuild:
        """Compile what has been recorded so far.

        Args:
            name: The prefix of every file and C symbol.
            fuse: On a GPU, whether several operators may share a kernel.
            optimize: As for `snugnet.compile`.
            ram: As for `snugnet.compile`.
        """
        record, target = self._record.snapshot(), self._context.target
        prefix, fuse = check_prefix(checks.text("a name", name)), checks.flag("fuse", fuse)
        if not record.outputs and not record.auxiliary:
            raise InputError("the sketch has no output. Pass a result to `output`.")

        # Dropping constant channels would leave the tensors that the caller holds with no meaning.
        options = replace(Options.checked(optimize, ram, False, False, ()), drops_channels=False)
        if target not in GPU_TARGETS:
            cpu = find_target(target)
            return SketchBuild(compile_graph(record.graph(), cpu, prefix, options), record)
        compilation = compile_for_gpu(
            record.graph(), target, prefix, options, fuses=fuse, auxiliary=len(record.auxiliary)
        )
        return SketchBuild(compilation, record)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a sketch cannot be copied, since each tensor belongs to just one")

    def _apply(self, name: str, rule: Rule, *inputs: SketchTensor) -> SketchTensor:
        record = self._record
        step = Step(Origin(record.operators, name), self._name(None, name))
        try:
            result = rule(step, *map(self._value, inputs))
        except InputError as error:
            raise type(error)(f"{name}: {error}") from None

        record.nodes += step.nodes
        record.operators += 1
        record.used.update(inputs)
        return record.add("virtual", result)

    def _output(self, x: SketchTensor, into: SketchTensor | None, name: str | None) -> SketchTensor:
        try:
            self._check_output(x, into, name)
        except InputError as error:
            raise InputError(f"output: {error}") from None

        record = self._record
        value = self._alias(x, into.name if into else self._name(name, "output"), "output")
        into = into or record.add("user", value)
        record.values[into] = value
        record.outputs.append(into)
        record.used.add(into)
        return into

    def _check_output(self, x: SketchTensor, into: SketchTensor | None, name: str | None) -> None:
        self._value(x)
        if into is not None:
            self._value(into)
            if self._record.kinds[into] != "user":
                raise InputError(f"{into} is {self._record.kinds[into]}, and no user tensor.")
            if into in self._record.used or into is x:
                raise InputError(f"the sketch already uses {into}. Store into a new tensor.")
        check_output(x, into, name)

    def _alias(self, x: SketchTensor, name: str, operator: str) -> Tensor:
        record, source = self._record, self._value(x)
        alias = Tensor(name, source.shape, source.dtype)
        record.nodes.append(Node(View(), (source,), alias, Origin(record.operators, operator)))
        record.operators += 1
        record.used.add(x)
        return alias

    def _value(self, given: object) -> Tensor:
        if not isinstance(given, SketchTensor):
            raise InputError(
                f"a {type(given).__name__} is no tensor of a sketch. Use `tensor` or `constant`."
            )
        if given not in self._record.values:
            raise InputError(f"{given} belongs to another sketch.")
        return self._record.values[given]

    def _name(self, given: str | None, stem: str) -> str:
        check_name(given)
        return given or f"{stem}_{self._record.next_id}"
