"""What every runner does, and how a CPU's does it: through the build's public functions."""

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.codegen.program import CompiledCode, CpuCode
from snugnet.runners.measurements import Profile, RunCost
from snugnet.support.errors import InputError

Arrays = Sequence[NDArray[Any]]
"""One for each input, with the model's own shape and type."""


class Runner(ABC):
    def __init__(self, code: CompiledCode[Any]) -> None:
        self.code = code

    @property
    def cost(self) -> RunCost | None:
        """Only an emulator knows the cost."""
        return None

    @abstractmethod
    def reset(self) -> None: ...

    @abstractmethod
    def run(self, inputs: Arrays) -> list[NDArray[Any]]: ...

    @classmethod
    def profile(
        cls, plain: CompiledCode[Any], hooked: CompiledCode[Any], inputs: Arrays
    ) -> Profile:
        """Measure the layers on the build with layer hooks, and the whole run on the plain one."""
        raise NotImplementedError("a chip holds one build, which it did not get from a runner")


class CpuRunner(Runner):
    code: CpuCode

    def reset(self) -> None:
        self.call("reset")

    def fill_inputs(self, inputs: Arrays) -> None:
        for number, array in enumerate(inputs):
            self.write(self.call(f"input_{number}"), array.tobytes())

    def calls_of_a_run(self, inputs: Arrays) -> Iterator[str]:
        """Write the inputs, or each row in turn, and give the function that is then due."""
        pushed = self.code.program.pushed
        if pushed is None:
            self.fill_inputs(inputs)
            yield "run"
            return
        rows = inputs[0].swapaxes(1, 2) if pushed.is_planar else inputs[0]
        for row in rows.reshape(pushed.rows, -1):
            self.write(self.call("input_0_row"), row.tobytes())
            yield "push"

    def run(self, inputs: Arrays) -> list[NDArray[Any]]:
        for function in self.calls_of_a_run(inputs):
            if self.status_of(function):
                raise InputError(
                    f"{self.code.name}_{function} failed: for these inputs, "
                    "an assertion in a custom operator does not hold"
                )
        return self.read_outputs()

    def read_outputs(self) -> list[NDArray[Any]]:
        outputs = []
        for number, tensor in enumerate(self.code.program.outputs):
            content = bytearray(self.read(self.call(f"output_{number}"), tensor.bytes))
            outputs.append(np.frombuffer(content, tensor.dtype).reshape(tensor.shape))
        return outputs

    def status_of(self, function: str) -> int:
        """Call a function that returns an `int`."""
        return ctypes.c_int32(self.call(function)).value

    @abstractmethod
    def call(self, function: str) -> int:
        """Call a public function by its name without the prefix, and return the result register."""

    @abstractmethod
    def read(self, address: int, size: int) -> bytes: ...

    @abstractmethod
    def write(self, address: int, content: bytes) -> None: ...
