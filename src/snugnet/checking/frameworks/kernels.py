"""Choose the strongest kernel that runs each operator of a .tflite file, and keep it."""

from collections.abc import Hashable, Sequence
from pathlib import Path

import numpy as np

from snugnet.checking.frameworks.detections import with_unused_cleared
from snugnet.checking.frameworks.one_operator import Kernel, OperatorCall, kernel_of
from snugnet.checking.frameworks.real_numbers import real_kernel
from snugnet.checking.frameworks.request import (
    LITERT,
    LITERT_TUNED,
    MICRO,
    NUMPY,
    REAL_NUMBERS,
    Arrays,
    ByOperator,
)
from snugnet.checking.frameworks.schema import integers, type_name
from snugnet.checking.frameworks.tensorflow_operators import has_numpy_kernel, numpy_results
from snugnet.importers.tflite.detection_options import DETECTION

Place = tuple[int, int]
"""An operator's subgraph, and its index there."""

_REFUSALS = (RuntimeError, ValueError, ModuleNotFoundError)


class KernelChooser:
    def __init__(self, request: ByOperator, running: Path) -> None:
        self._request, self._running = request, running
        self._started: dict[Hashable, Kernel | str] = {}
        """A kernel, or why there is none."""

    def run(self, place: Place, call: OperatorCall) -> tuple[Arrays, str]:
        """The results, and the framework that gave them."""
        cause = "no framework is installed"
        for framework in self._order(place, call):
            try:
                return self._run_in(framework, place, call), framework
            except _REFUSALS as refusal:
                cause = str(refusal).strip().partition("\n")[0]
        raise SystemExit(f"operator {place[1]} ({call.name}): {cause}")

    def _order(self, place: Place, call: OperatorCall) -> Sequence[str]:
        if has_numpy_kernel(call):
            return (*[LITERT] * (not call.name.startswith("CUSTOM:")), NUMPY)
        if place not in self._request.corrected:
            return self._request.kernels
        has_scales = any(operand.is_quantized for operand in (*call.present, *call.outputs))
        return (*[REAL_NUMBERS] * has_scales, LITERT_TUNED, LITERT)

    def _run_in(self, framework: str, place: Place, call: OperatorCall) -> Arrays:
        types = " ".join(type_name(operand.tensor) for operand in call.present)
        if (label := f"{framework} {call.name} {types}") in self._request.banned:
            raise RuntimeError("its kernel crashes")

        key = (framework, place, *(_identity(call, at) for at in range(len(call.present))))
        if key not in self._started:
            try:
                self._started[key] = self._start(framework, place, call, label)
            except _REFUSALS as refusal:
                self._started[key] = str(refusal)
        if isinstance(kernel := self._started[key], str):
            raise RuntimeError(kernel)

        self._running.write_text(label, "utf-8")
        results = kernel(call)
        return with_unused_cleared(call, results, framework) if call.name == DETECTION else results

    def _start(self, framework: str, place: Place, call: OperatorCall, label: str) -> Kernel:
        if framework == MICRO:
            call = self._for_micro(place, call)

        self._running.write_text(label, "utf-8")
        if framework == NUMPY:
            return numpy_results
        if framework != REAL_NUMBERS:
            return kernel_of(framework, call)
        try:
            return real_kernel(LITERT_TUNED, call)
        except ModuleNotFoundError:
            return real_kernel(MICRO, call)

    def _for_micro(self, place: Place, call: OperatorCall) -> OperatorCall:
        """Micro infers no shapes, so LiteRT tells those that the file leaves free."""
        is_sparse = any(operand.tensor.sparsity for operand in call.present)
        if is_sparse or call.is_hybrid or any(0 in operand.shape for operand in call.present):
            raise RuntimeError("Micro would misread its operands")

        is_resized = any(each.shape != integers(each.tensor.shape) for each in call.present)
        if not (is_resized or any(output.has_free_axes for output in call.outputs)):
            return call
        try:
            results = self._run_in(LITERT, place, call)
        except _REFUSALS:
            if is_resized:
                raise
            return call

        if any(each.dtype in (np.int32, np.int64) and not each.is_quantized for each in call.fed):
            raise RuntimeError("its result's shape may depend on the values")
        return call.with_shapes_of(results)


def _identity(call: OperatorCall, position: int) -> Hashable:
    """An operand's part of a kernel's cache key. A computed constant may differ between calls."""
    operand = call.present[position]
    is_computed = operand.is_constant and operand.values is not None
    return operand.shape, operand.is_constant, operand.stored().tobytes() if is_computed else None
