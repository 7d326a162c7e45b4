"""A compiled sketch, which knows its tensors by their ids."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import combinations
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from snugnet.api import Build
from snugnet.gpu.placement import PlacedKernels
from snugnet.graph.passes.feed_back import resolve_pair
from snugnet.graph.tensor import Tensor, describe_type
from snugnet.job import Job
from snugnet.runners.gpu import GpuRunner
from snugnet.sketch.kernels import Kernel, list_kernels
from snugnet.sketch.placement import final_memory
from snugnet.sketch.record import Recording
from snugnet.sketch.tensors import Memory, SketchTensor
from snugnet.support.errors import InputError

Key = SketchTensor | int


class SketchBuild(Build):
    """`Sketch.build` makes one. The first run configures the device, and later ones reuse that."""

    def __init__(self, job: Job, record: Recording) -> None:
        graph = record.graph()
        fed_back = [resolve_pair(graph, pair) for pair in job.options.state]
        if any(out >= len(record.outputs) for out, _ in fed_back):
            raise InputError("--state feeds back an auxiliary tensor. Pass it to `output` instead.")
        super().__init__(job.compile(), job)

        # Options take tensors out of the interface, and may change the others' shapes and types.
        outs, ins = {out for out, _ in fed_back}, {into for _, into in fed_back}
        self._inputs = [t for number, t in enumerate(record.inputs) if number not in ins]
        self._outputs = [t for number, t in enumerate(record.outputs) if number not in outs]
        program = self._compilation.code.program
        ends = (*program.inputs, *program.outputs[: len(self._outputs)])
        self._ends = dict(zip((*self._inputs, *self._outputs), ends, strict=True))

        self._record = record
        self._by_id = {tensor.id: tensor for tensor in record.values}
        self._last_results: list[NDArray[Any]] | None = None
        """On a CPU, the auxiliary tensors are the last results."""

    @cached_property
    def kernels(self) -> tuple[Kernel, ...]:
        """The GPU kernels, in launch order. A CPU has none: see the report's layers."""
        code, schedule = self._compilation.code, self._compilation.schedule
        return list_kernels(code.program, schedule) if isinstance(schedule, PlacedKernels) else ()

    @cached_property
    def memory(self) -> Mapping[int, Memory]:
        """Each tensor's memory, by id. A result that is stored between kernels is auxiliary."""
        return final_memory(self._record, self._compilation.schedule)

    def run(self, *arrays: ArrayLike) -> list[NDArray[Any]]:
        """The inputs go in the order of their ids, and the outputs in that of the calls."""
        with self._running:
            results = super().run(*arrays)
            if all(result.size for result in results):  # A sequence may hold no run.
                self._last_results = results
        return results[: len(self._outputs)]

    def run_bound(
        self, bindings: Mapping[Key, ArrayLike] | Iterable[tuple[Key, ArrayLike]]
    ) -> dict[int, NDArray[Any]]:
        """Run once on arrays bound to tensors or ids, in any order, and give the outputs by id.

        An output may be bound too. It is then written into that array.
        """
        arrays = self._bound(bindings)
        if missing := [tensor for tensor in self._inputs if tensor not in arrays]:
            raise InputError(f"no array is bound to {', '.join(map(str, missing))}.")
        for first, second in combinations([t for t in self._outputs if t in arrays], 2):
            if np.shares_memory(arrays[first], arrays[second]):
                raise InputError(f"{first} and {second} would overwrite each other in one array.")

        results = self.run(*(arrays[tensor] for tensor in self._inputs))
        for tensor, result in zip(self._outputs, results, strict=True):
            arrays.setdefault(tensor, result)[...] = result
        return {tensor.id: arrays[tensor] for tensor in self._outputs}

    def read(self, key: Key) -> NDArray[Any]:
        """What the last run left in a tensor that `Sketch.auxiliary` gave."""
        tensor, record = self._find(key), self._record
        if tensor not in record.auxiliary:
            raise InputError(f"{tensor} is not kept. Pass it to `auxiliary`, and read that tensor.")
        if self._last_results is None:
            raise InputError(f"{tensor} has no value yet. Run the build first.")

        if isinstance(runner := self._runner(), GpuRunner):
            offset = self.memory[tensor.id].offset
            assert offset is not None
            with self._running:
                return runner.read_arena(record.values[tensor], offset)
        runs = self._last_results[len(self._outputs) + record.auxiliary.index(tensor)]
        return np.array(runs.reshape(-1, *tensor.shape)[-1])

    def _bound(self, bindings: Any) -> dict[SketchTensor, NDArray[Any]]:
        try:
            items = bindings.items() if isinstance(bindings, Mapping) else bindings
            pairs = [(key, array) for key, array in items]
        except (TypeError, ValueError):
            raise InputError("give a dict, or pairs, of a tensor or id and its array.") from None

        arrays = {}
        for key, given in pairs:
            tensor = self._find(key)
            if (kind := self._record.kinds[tensor]) != "user":
                raise InputError(f"{tensor} is {kind}. Bind only user tensors.")
            if tensor not in self._ends:
                raise InputError(f"{tensor} is state, which the build keeps. Leave it out.")
            if tensor in arrays:
                raise InputError(f"{tensor} is bound twice.")
            arrays[tensor] = _fitting(tensor, self._ends[tensor], given, tensor in self._outputs)
        return arrays

    def _find(self, key: object) -> SketchTensor:
        if isinstance(key, SketchTensor) and key in self._record.values:
            return key
        if isinstance(key, Integral) and int(key) in self._by_id:
            return self._by_id[int(key)]
        named = key if isinstance(key, SketchTensor) else f"tensor with the id {key!r}"
        raise InputError(f"this build has no {named}.")


def _fitting(tensor: SketchTensor, end: Tensor, given: object, is_output: bool) -> NDArray[Any]:
    try:
        array = np.asarray(given)
    except ValueError:
        raise InputError(f"{tensor} is bound to a ragged array.") from None

    kinds = "fiu" if end.is_float or end.quantization else "b" if end.dtype == bool else "iu"
    has_type = array.dtype == end.dtype if is_output else array.dtype.kind in kinds
    if array.shape != end.shape or not has_type:
        found = None if given is None else describe_type(array.dtype, array.shape)
        is_as_made = (end.dtype, end.shape) == (tensor.dtype, tensor.shape)
        wanted = "" if is_as_made else f" This build takes {describe_type(end.dtype, end.shape)}."
        raise InputError(f"{tensor} is bound to {found}.{wanted}")
    if is_output and not (isinstance(given, np.ndarray) and array.flags.writeable):
        raise InputError(f"{tensor} is an output, so it needs an array that can be written.")
    return array
