"""What `check` asks of the program that runs a framework, and what it gets back.

The two programs share a folder, which holds the request and the answer.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = list[NDArray[Any]]

MICRO, REAL_NUMBERS, NUMPY = "micro", "real-numbers", "numpy"
LITERT, LITERT_TUNED, XNNPACK = "litert", "litert-tuned", "xnnpack"
ONNXRUNTIME, ONNX_EVALUATOR, ONNX_DOUBLES = "onnxruntime", "onnx-evaluator", "onnx-doubles"
INTERPRETER = "interpreter"
"""The IR's, which takes a sketch's graph and runs in snugnet's own process."""

REQUEST, ANSWER = "request.pickle", "answer.pickle"
"""A `FrameworkRequest`, and the `outputs` and `sources` of its `Reference`."""
RUNNING = "running.txt"
"""The file that names the kernel that was last called, in case it never returns."""


@dataclass(frozen=True)
class ByOperator:
    """How to run a .tflite model one operator at a time."""

    kernels: Sequence[str]
    """Each operator takes the first of these frameworks that can run it."""
    corrected: Sequence[tuple[int, int]] = ()
    """The subgraph and index of each operator whose kernel in Micro is known to be off."""
    given: Sequence[int] = ()
    """The tensors whose values follow the model's inputs. Their readers get these values."""
    wanted: Sequence[int] | None = None
    """The tensors whose results are the outputs, in place of the model's own."""
    banned: Sequence[str] = ()
    """Kernels that ended the program before, as `RUNNING` names them."""


@dataclass(frozen=True)
class FrameworkRequest:
    model: Path
    framework: str | ByOperator
    inputs: Arrays
    runs: int
    seconds: float
    """The time limit for each run."""
    feedback: Sequence[tuple[int, int]] = ()
    """Pairs of an input and the output that feeds it. Such an input has only its first value."""


def in_parts(array: NDArray[Any]) -> NDArray[Any]:
    """Complex values as a build has them: floats, with a last axis of two."""
    return np.stack([array.real, array.imag], axis=-1) if array.dtype.kind == "c" else array


def from_parts(array: NDArray[Any], is_complex: bool) -> NDArray[Any]:
    if not is_complex or array.dtype.kind == "c":
        return array
    return np.ascontiguousarray(array).view(np.complex64)[..., 0]
