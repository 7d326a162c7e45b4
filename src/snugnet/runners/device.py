"""What the runners of GPU code share: a run in terms of a device's buffers and launches."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.tensor import Tensor
from snugnet.runners.measurements import Cost, Profile
from snugnet.runners.timing import best_of_many
from snugnet.targets.gpu.program import DeviceBuffer, GpuCode


class DeviceRunner(ABC):
    cost = None

    def __init__(self, code: GpuCode) -> None:
        self.code = code

    def reset(self) -> None:
        for state in self.code.program.state:
            self.upload(state.destination, state.initial)

    def run(self, inputs: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
        program = self.code.program
        for number, array in enumerate(inputs):
            if array.size:
                self.upload(DeviceBuffer("input", number), np.ascontiguousarray(array))
        self.launch_all()
        for state in program.state:
            self.copy(state.source, state.destination)
        return [self.read(t, DeviceBuffer("output", n)) for n, t in enumerate(program.outputs)]

    def read(self, tensor: Tensor, buffer: DeviceBuffer, offset: int = 0) -> NDArray[Any]:
        array = np.empty(tensor.shape, tensor.dtype)
        if array.size:
            self.download(buffer, offset, array)
        return array

    def profile(self, inputs: Sequence[NDArray[Any]]) -> Profile:
        """The whole run includes moving the inputs and the outputs."""
        self.run(inputs)
        kernels = range(len(self.code.program.launches))
        rounds = [[self.time(number) for number in kernels] for _ in range(5)]
        layers = [Cost(microseconds=min(times)) for times in zip(*rounds, strict=True)]
        whole = Cost(microseconds=best_of_many(lambda: self.run(inputs)))
        return Profile(whole, layers, f"timed on {self.device_name}")

    @property
    @abstractmethod
    def device_name(self) -> str: ...

    @abstractmethod
    def upload(self, buffer: DeviceBuffer, array: NDArray[Any]) -> None: ...

    @abstractmethod
    def download(self, buffer: DeviceBuffer, offset: int, array: NDArray[Any]) -> None:
        """It waits for all work before it."""

    @abstractmethod
    def copy(self, source: DeviceBuffer, destination: DeviceBuffer) -> None: ...

    @abstractmethod
    def launch_all(self) -> None: ...

    @abstractmethod
    def time(self, number: int) -> float:
        """Launch a kernel, and give its microseconds on the device."""
