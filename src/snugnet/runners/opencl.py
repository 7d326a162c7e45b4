"""Run generated kernels on an OpenCL device, through pyopencl."""

import math
import operator
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.gpu.functions.launches import LaunchShape
from snugnet.gpu.printing.function_files import GpuFunctionCode
from snugnet.gpu.program import ARENA, CONSTANTS, DeviceBuffer, GpuCode
from snugnet.graph.tensor import Tensor
from snugnet.runners.gpu import GpuRunner
from snugnet.runners.runner import Arrays
from snugnet.runners.transfers import Transfer
from snugnet.support.errors import ToolError
from snugnet.support.locking import compiler_lock

try:
    import pyopencl as cl
except ModuleNotFoundError:
    raise ToolError(
        "running OpenCL code needs the package 'pyopencl'. In snugnet's folder, run: "
        'pip install ".[gpu]"'
    ) from None

_NO_DEVICE = (
    "there is no OpenCL device. Install your GPU's driver, or for one that runs on the CPU: "
    "sudo apt-get install pocl-opencl-icd"
)


@cache
def open_queue() -> Any:
    """On the device that PYOPENCL_CTX names, or the first GPU, or the first of any kind."""
    try:
        if "PYOPENCL_CTX" in os.environ:
            context = cl.create_some_context(interactive=False)
        else:
            devices = [device for platform in cl.get_platforms() for device in _devices(platform)]
            context = cl.Context([min(devices, key=lambda d: not d.type & cl.device_type.GPU)])
    except (cl.Error, RuntimeError, ValueError):
        if (choice := os.environ.get("PYOPENCL_CTX")) is not None:
            raise ToolError(
                f"no OpenCL device matches PYOPENCL_CTX={choice}. Unset it to take the default."
            ) from None
        raise ToolError(_NO_DEVICE) from None
    return cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)


def _devices(platform: Any) -> list[Any]:
    try:
        return list(platform.get_devices())
    except cl.Error:
        return []


@contextmanager
def _while(task: str) -> Iterator[None]:
    """A driver may report a lack of memory or registers at any later call."""
    try:
        yield
    except cl.Error as error:
        raise ToolError(f"OpenCL failed while {task}: {error}") from None


class OpenClRunner(GpuRunner):
    @compiler_lock()
    @_while("preparing the kernels")
    def __init__(self, code: GpuCode, most_threads: int | None = None) -> None:
        """`most_threads` stands in for a device that allows fewer in a block."""
        super().__init__(code)
        self.queue = open_queue()
        device, program = self.queue.device, code.program
        self.device_name = device.name.strip()
        self.buffers = {
            buffer: _allocated(self.queue, buffer, size) for buffer, size in program.sizes.items()
        }
        self._upload(CONSTANTS, np.frombuffer(program.constants, np.uint8))

        built, self._launches = _built(self.queue, program.source), []
        for launch, symbol in zip(program.launches, program.symbols, strict=True):
            kernel = cl.Kernel(built, symbol)
            kernel.set_args(*map(self.buffers.get, launch.buffers), *map(np.int32, launch.offsets))
            own = _most_threads(kernel, device)
            most = min(own, device.max_work_item_sizes[0], most_threads or own)
            threads = min(launch.threads, 1 << (most.bit_length() - 1))
            self._launches.append((kernel, (launch.blocks * threads,), (threads,)))
        self.reset()

    @_while("resetting the state")
    def reset(self) -> None:
        for state in self.code.program.state:
            self._upload(state.destination, state.initial)

    @_while("running")
    def run(self, inputs: Arrays) -> list[NDArray[Any]]:
        program = self.code.program
        for number, array in enumerate(inputs):
            self._upload(DeviceBuffer("input", number), array)
        self.launch_all()
        for state in program.state:
            cl.enqueue_copy(self.queue, self.buffers[state.destination], self.buffers[state.source])
        return [self._read(t, DeviceBuffer("output", n)) for n, t in enumerate(program.outputs)]

    @_while("reading the arena")
    def read_arena(self, tensor: Tensor, offset: int) -> NDArray[Any]:
        return self._read(tensor, ARENA, offset)

    @_while("launching a kernel")
    def launch_all(self) -> None:
        for launch in self._launches:
            cl.enqueue_nd_range_kernel(self.queue, *launch)

    @_while("timing a kernel")
    def time(self, number: int) -> float:
        event = cl.enqueue_nd_range_kernel(self.queue, *self._launches[number])
        event.wait()
        return float(event.profile.end - event.profile.start) / 1000

    def _upload(self, buffer: DeviceBuffer, array: NDArray[Any]) -> None:
        if array.size:
            cl.enqueue_copy(self.queue, self.buffers[buffer], np.ascontiguousarray(array))

    def _read(self, tensor: Tensor, buffer: DeviceBuffer, offset: int = 0) -> NDArray[Any]:
        array = np.empty(tensor.shape, tensor.dtype)
        if array.size:
            cl.enqueue_copy(self.queue, array, self.buffers[buffer], src_offset=offset)
        return array


class OpenClLauncher:
    """Runs the kernels of a function that was built by itself."""

    @compiler_lock()
    @_while("preparing the kernels")
    def __init__(self, code: GpuFunctionCode) -> None:
        self._lowered, self._queue = code.lowered, open_queue()
        built = _built(self._queue, code.source)
        self._kernels = [cl.Kernel(built, symbol) for symbol in code.symbols]

    @_while("running")
    def __call__(self, values: Sequence[Transfer | int | float], sizes: Sequence[int]) -> None:
        lowered, queue = self._lowered, self._queue
        transfers = {x for x in values if isinstance(x, Transfer)}
        buffers = {x: self._buffer(x.content.size, x.content) for x in transfers}
        arguments = [
            buffers[value] if isinstance(value, Transfer) else np.array(value, str(var.type))[()]
            for var, value in zip(lowered.function.parameters, values, strict=True)
        ]
        arguments += map(self._buffer, sizes[3 * len(self._kernels) :], lowered.memory.values())

        for number, (kernel, shape) in enumerate(zip(self._kernels, lowered.shapes, strict=True)):
            total = tuple(map(operator.mul, sizes[3 * number :], shape.threads))
            if all(total):
                kernel.set_args(*arguments)
                self._launch(kernel, total, shape)
        for transfer in (x for x in transfers if x.is_written):
            cl.enqueue_copy(queue, transfer.content, buffers[transfer])
        queue.finish()

    def _launch(self, kernel: Any, total: tuple[int, ...], shape: LaunchShape) -> None:
        """A driver may run larger blocks than it reports, so its limits only explain a failure."""
        try:
            cl.enqueue_nd_range_kernel(self._queue, kernel, total, shape.threads)
        except cl.Error:
            device = self._queue.device
            most, widest = _most_threads(kernel, device), device.max_work_item_sizes[:3]
            if math.prod(shape.threads) > most or any(map(operator.gt, shape.threads, widest)):
                raise ToolError(
                    f"{shape.span}: a block has {list(shape.threads)} threads, but "
                    f"{device.name.strip()} allows this kernel {widest}, and {most:,} in all."
                ) from None
            raise

    def _buffer(self, size: int, content: NDArray[np.uint8] | bytes | None) -> Any:
        buffer = _allocated(self._queue, "buffer", size)
        if content is not None:
            cl.enqueue_copy(self._queue, buffer, content)
        return buffer


def _most_threads(kernel: Any, device: Any) -> int:
    return int(kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device))


def _allocated(queue: Any, name: object, size: int) -> Any:
    if size > (most := queue.device.max_mem_alloc_size):
        raise ToolError(
            f"the {name} takes {size:,} bytes, but {queue.device.name.strip()} allows {most:,}."
        )
    return cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, max(size, 1))


def _built(queue: Any, source: str) -> Any:
    # Quantizing a float is exact only if dividing is.
    can_round = queue.device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
    try:
        with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            return cl.Program(queue.context, source).build(
                ["-w", "-cl-fp32-correctly-rounded-divide-sqrt"] if can_round else ["-w"]
            )
    except cl.Error as error:
        raise ToolError(
            f"{queue.device.name.strip()} did not build the kernels. Its log:\n{error}"
        ) from None
