"""`snugnet.Sketch`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn, Unpack

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from snugnet.codegen.c.identifiers import check_prefix
from snugnet.graph.builder import GraphBuilder
from snugnet.graph.graph import Origin, State
from snugnet.graph.tensor import Tensor
from snugnet.importers.sketched import SketchedModel
from snugnet.job import Job
from snugnet.options import BuildOptions, takes_options
from snugnet.sketch import checks, listing, scales
from snugnet.sketch.build import SketchBuild
from snugnet.sketch.builder import stored, with_one_scale
from snugnet.sketch.context import Context, Status, check_name, check_output, dry_run
from snugnet.sketch.methods import Operators
from snugnet.sketch.record import Recording
from snugnet.sketch.scales import ResultScale
from snugnet.sketch.tensors import Kind, Memory, SketchTensor
from snugnet.support.defaults import none_is_default
from snugnet.support.errors import InputError
from snugnet.support.locking import compiler_lock
from snugnet.targets.names import DEFAULT_TARGET


class Sketch(Operators):
    """Operators to compile together. A refused call raises `InputError` and changes nothing."""

    def __init__(self, context: Context | str | None = None) -> None:
        """Without a context, the build's `target` or its board decides."""
        named = DEFAULT_TARGET if context is None else context
        self._context = named if isinstance(named, Context) else Context(named)
        self._target = None if context is None else self._context.target
        self._record = Recording(self)

    @property
    def context(self) -> Context:
        return self._context

    @property
    def memory(self) -> Mapping[int, Memory]:
        """By id, as the tensors were made. A build tells what became of them."""
        return {tensor.id: self._record.memory(tensor) for tensor in self._record.values}

    @none_is_default
    def tensor(
        self,
        shape: Sequence[int],
        dtype: DTypeLike = "float32",
        *,
        scale: float | None = None,
        zero_point: int | None = None,
        name: str | None = None,
    ) -> SketchTensor:
        """A user tensor. It is an input, unless `output` stores into it."""
        wanted = ResultScale(scale=scale, zero_point=zero_point)
        value = self._new(self._name(name, "tensor"), shape, dtype, wanted)
        return self._declare("user", value, "tensor")

    def constant(
        self,
        values: ArrayLike,
        dtype: DTypeLike | None = None,
        *,
        scale: ArrayLike | None = None,
        zero_point: int | None = None,
        name: str | None = None,
    ) -> SketchTensor:
        """A copy of an array, which is packed with the build and uploaded once.

        With a scale, the values are the stored integers. Weights may have one for each channel.
        """
        data = checks.constant(values, dtype)
        quantization = scales.checked(data.dtype, scale, zero_point)
        value = Tensor.constant(self._name(name, "constant"), data, quantization)
        return self._declare("constant", value, "constant")

    @none_is_default
    def state(
        self,
        shape: Sequence[int],
        dtype: DTypeLike = "float32",
        *,
        initial: ArrayLike = 0,
        scale: float | None = None,
        zero_point: int | None = None,
        name: str | None = None,
    ) -> SketchTensor:
        """What `update` gave it in the run before. After a reset, the real numbers `initial`."""
        wanted = ResultScale(scale=scale, zero_point=zero_point)
        value = self._new(self._name(name, "state"), shape, dtype, wanted)
        first = stored(initial, value)
        try:
            self._record.state[value] = State(value, value, np.broadcast_to(first, value.shape))
        except ValueError:
            raise InputError(f"{first.shape} does not broadcast to {value.shape}.") from None
        return self._declare("state", value, "state")

    def output(
        self, x: SketchTensor, into: SketchTensor | None = None, *, name: str | None = None
    ) -> SketchTensor:
        """Store a tensor in a user tensor: `into`, or a new one."""
        try:
            self._check_output(x, into, name=name)
        except InputError as error:
            raise InputError(f"output: {error}") from None

        record = self._record
        name = self._name(name, "output") if into is None else into.name
        value = self._alias(x, name, "output", into)
        into = record.add("user", value) if into is None else into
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
        return dry_run(self._record, self._check_output, operator, arguments, attributes)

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
        job = Job.of(replace(self.as_model(), fuses=fuses), **options)
        return SketchBuild(job, self._record.snapshot())

    def as_model(self) -> SketchedModel:
        """For the compiler: what has been recorded so far."""
        record = self._record
        if not record.outputs and not record.auxiliary:
            raise InputError("the sketch has no output. Pass a result to `output`.")
        return SketchedModel.of(record.graph(), self._target, len(record.auxiliary))

    def __str__(self) -> str:
        """A line for each call. An operator has the number that reports give it."""
        return "\n".join(self._record.listing)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a sketch cannot be copied, since each tensor belongs to just one")

    def _check_output(
        self, x: SketchTensor, into: SketchTensor | None = None, *, name: str | None = None
    ) -> None:
        self._record.value(x)
        if into is not None:
            self._record.value(into)
            if self._record.kinds[into] != "user":
                raise InputError(f"{into} is {self._record.kinds[into]}, and no user tensor.")
            if into in self._record.used or into is x:
                raise InputError(f"the sketch already uses {into}. Store into a new tensor.")
        check_output(x, into, name=name)

    def _alias(
        self, x: SketchTensor, name: str, operator: str, into: SketchTensor | None = None
    ) -> Tensor:
        record, source = self._record, with_one_scale(self._record.value(x))
        g = GraphBuilder(Origin(record.operators, operator), name, record.nodes)
        like = source if into is None or into.scale is None else record.value(into)
        alias = g.view(source, replace(g.tensor(source.shape, like), labels=source.labels))
        record.listing.append(listing.line(record.operators, operator, [alias], [x]))
        record.operators += 1
        record.used.add(x)
        return alias

    def _declare(self, kind: Kind, value: Tensor, method: str) -> SketchTensor:
        tensor = self._record.add(kind, value)
        self._record.listing.append(listing.line(None, method, [value]))
        return tensor

    def _new(
        self, name: str, shape: Sequence[int], dtype: DTypeLike, wanted: ResultScale
    ) -> Tensor:
        extents, element = checks.shape(shape), checks.dtype(dtype)
        return Tensor(name, extents, *scales.given_type(element, wanted) or (element, None))

    def _name(self, given: str | None, stem: str) -> str:
        check_name(given)
        return given or f"{stem}_{self._record.next_id}"
