"""`snugnet.Sketch`."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import wraps
from typing import Any, Concatenate, NoReturn, ParamSpec, Unpack

from numpy.typing import ArrayLike, DTypeLike

from snugnet.codegen.c.identifiers import check_prefix
from snugnet.graph.builder import GraphBuilder
from snugnet.graph.graph import Origin
from snugnet.graph.tensor import Tensor
from snugnet.importers.sketched import SketchedModel
from snugnet.options import BuildOptions, takes_options
from snugnet.pipeline import Job
from snugnet.sketch import checks, operators
from snugnet.sketch.build import SketchBuild
from snugnet.sketch.builder import SketchBuilder
from snugnet.sketch.context import Context, Status, check_name, check_output, dry_run
from snugnet.sketch.record import Recording
from snugnet.sketch.tensors import Memory, SketchTensor
from snugnet.support.errors import InputError
from snugnet.support.locking import compiler_lock
from snugnet.targets.names import DEFAULT_TARGET

_P = ParamSpec("_P")


def _method(
    operator: Callable[Concatenate[SketchBuilder, _P], Tensor],
) -> Callable[Concatenate["Sketch", _P], SketchTensor]:
    """The method of `Sketch` that records an operator's nodes."""

    @wraps(operator)
    def method(self: "Sketch", /, *arguments: _P.args, **attributes: _P.kwargs) -> SketchTensor:
        record, name = self._record, operator.__name__
        g = SketchBuilder(Origin(record.operators, name), self._name(None, name), self._value)
        try:
            result = g.apply(operator, *arguments, **attributes)
        except InputError as error:
            raise type(error)(f"{name}: {error}") from None
        record.nodes += g.nodes
        record.operators += 1
        record.used.update(g.read)
        return record.add("virtual", result)

    _, *parameters = inspect.signature(operator).parameters.values()
    own = inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    vars(method)["__signature__"] = inspect.Signature(
        [own, *parameters], return_annotation=SketchTensor
    )
    return method


class Sketch:
    """Operators to compile together. A refused call raises `InputError` and changes nothing."""

    add = _method(operators.add)
    sub = _method(operators.sub)
    mul = _method(operators.mul)
    clamp = _method(operators.clamp)
    sigmoid = _method(operators.sigmoid)
    tanh = _method(operators.tanh)
    cast = _method(operators.cast)
    conv2d = _method(operators.conv2d)
    depthwise_conv2d = _method(operators.depthwise_conv2d)
    pool2d = _method(operators.pool2d)
    resize = _method(operators.resize)
    reshape = _method(operators.reshape)
    matmul = _method(operators.matmul)
    softmax = _method(operators.softmax)

    def __init__(self, context: Context | str | None = None) -> None:
        """Without a context, the build's `target` or its board decides."""
        named = DEFAULT_TARGET if context is None else context
        self._context = named if isinstance(named, Context) else Context(named)
        self._target = None if context is None else self._context.target
        self._record = Recording()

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
        value = Tensor.constant(self._name(name, "constant"), data)
        return self._record.add("constant", value)

    def output(
        self, x: SketchTensor, into: SketchTensor | None = None, *, name: str | None = None
    ) -> SketchTensor:
        """Store a tensor in a user tensor: `into`, or a new one."""
        try:
            self._check_output(x, into, name=name)
        except InputError as error:
            raise InputError(f"output: {error}") from None

        record = self._record
        value = self._alias(x, into.name if into else self._name(name, "output"), "output")
        into = into or record.add("user", value)
        record.values[into] = value
        record.outputs.append(into)
        record.used.add(into)
        return into

    def auxiliary(self, x: SketchTensor, *, name: str | None = None) -> SketchTensor:
        """Keep a tensor in the build's own memory, where `read` finds it after a run."""
        value = self._alias(x, self._name(name, "auxiliary"), "auxiliary")
        return self._record.add("auxiliary", value)

    def validate(self, operator: str, /, *arguments: Any, **attributes: Any) -> Status:
        """Whether the method of that name would accept these arguments."""
        return dry_run(self._value, self._check_output, operator, arguments, attributes)

    @takes_options
    @compiler_lock()
    def build(  # type: ignore[misc]  # The name is also the first argument.
        self, name: str | None = None, *, fuse: bool | None = None, **options: Unpack[BuildOptions]
    ) -> SketchBuild:
        """Compile what has been recorded so far, with any option of `snugnet.compile`.

        Args:
            name: The prefix of every file and C symbol. By default "sketch".
            fuse: On a GPU, whether several operators may share a kernel. By default they may.
        """
        options["name"] = None if name is None else check_prefix(checks.text("a name", name))
        if options.get("target") is None:
            options["target"] = self._target
        fuses = fuse is None or checks.flag("fuse", fuse)
        job = Job.of(replace(self._as_model(), fuses=fuses), **options)
        return SketchBuild(job, self._record.snapshot())

    def _as_model(self) -> SketchedModel:
        record = self._record
        if not record.outputs and not record.auxiliary:
            raise InputError("the sketch has no output. Pass a result to `output`.")
        return SketchedModel(record.graph(), self._target, len(record.auxiliary))

    def __reduce__(self) -> NoReturn:
        raise TypeError("a sketch cannot be copied, since each tensor belongs to just one")

    def _check_output(
        self, x: SketchTensor, into: SketchTensor | None = None, *, name: str | None = None
    ) -> None:
        self._value(x)
        if into is not None:
            self._value(into)
            if self._record.kinds[into] != "user":
                raise InputError(f"{into} is {self._record.kinds[into]}, and no user tensor.")
            if into in self._record.used or into is x:
                raise InputError(f"the sketch already uses {into}. Store into a new tensor.")
        check_output(x, into, name=name)

    def _alias(self, x: SketchTensor, name: str, operator: str) -> Tensor:
        record, source = self._record, self._value(x)
        g = GraphBuilder(Origin(record.operators, operator), name, record.nodes)
        alias = g.view(source, g.tensor(source.shape, source))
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
