"""Run generated kernels on an NVIDIA GPU, as a shared library that nvcc builds."""

import ctypes
import shutil
import sys
import weakref
from collections.abc import Sequence
from string import Template
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.gpu.printing.function_files import GpuFunctionCode
from snugnet.gpu.program import GpuCode
from snugnet.graph.tensor import Tensor
from snugnet.runners.c_values import c_value
from snugnet.runners.gpu import GpuRunner
from snugnet.runners.runner import Arrays
from snugnet.runners.toolchain import LIBRARY_SUFFIX, SUPPORT, Compiler, temporary_files
from snugnet.runners.transfers import Transfer
from snugnet.support.errors import ToolError
from snugnet.support.programs import command_in

_FLAGS = ("-shared", "-Xcompiler", "-fPIC")
_ARCHITECTURE_FLAGS = ("-arch", "--gpu-architecture", "-gencode", "--generate-code")


def nvcc() -> Compiler:
    command = command_in("NVCC") or ["nvcc"]
    if shutil.which(command[0]) is None:
        raise ToolError(
            f"running CUDA code needs '{command[0]}'. Install NVIDIA's CUDA toolkit, as with "
            "sudo apt-get install nvidia-cuda-toolkit, or name the compiler in the variable NVCC."
        )

    # The default leaves the last step to the driver, which fails if it is older than the toolkit.
    names_a_gpu = any(word.startswith(_ARCHITECTURE_FLAGS) for word in command)
    return Compiler(command[0], (*command, *_FLAGS, *([] if names_a_gpu else ["-arch=native"])))


def _exports(prefix: str, generated: Sequence[str], of_wrapper: Sequence[str]) -> list[str]:
    """MSVC's linker, which nvcc takes on Windows, exports only what it is told to."""
    names = [f"{prefix}_{name}" for name in ("run", "error", *generated)]
    names += [f"runner_{name}" for name in ("free", *of_wrapper)]
    return [f"-Xlinker=/EXPORT:{name}" for name in names] if sys.platform == "win32" else []


class CudaRunner(GpuRunner):
    device_name = "the first CUDA device"

    def __init__(self, code: GpuCode) -> None:
        super().__init__(code)
        ends = {"input": code.program.inputs, "output": code.program.outputs}
        accessors = [f"{end}_{k}" for end, tensors in ends.items() for k in range(len(tensors))]
        exports = _exports(code.name, ["reset", *accessors], ["read_arena", "time"])
        arguments = [f"{code.name}-constants.c", *exports]
        self.library = _loaded(self, code, "cuda_runner.cu.in", arguments)
        self.reset()

    def reset(self) -> None:
        self._call(f"{self.code.name}_reset")

    def run(self, inputs: Arrays) -> list[NDArray[Any]]:
        for number, array in enumerate(inputs):
            ctypes.memmove(self._address(f"input_{number}"), array.tobytes(), array.nbytes)
        self._call(f"{self.code.name}_run")

        outputs = [np.empty(tensor.shape, tensor.dtype) for tensor in self.code.program.outputs]
        for number, output in enumerate(outputs):
            ctypes.memmove(output.ctypes.data, self._address(f"output_{number}"), output.nbytes)
        return outputs

    def read_arena(self, tensor: Tensor, offset: int) -> NDArray[Any]:
        array = np.empty(tensor.shape, tensor.dtype)
        start, size = ctypes.c_size_t(offset), ctypes.c_size_t(array.nbytes)
        self._call("runner_read_arena", start, ctypes.c_void_p(array.ctypes.data), size)
        return array

    def time(self, number: int) -> float:
        milliseconds = ctypes.c_float()
        self._call("runner_time", number, ctypes.byref(milliseconds))
        return milliseconds.value * 1000

    def _address(self, accessor: str) -> int:
        function = getattr(self.library, f"{self.code.name}_{accessor}")
        function.restype = ctypes.c_void_p
        return int(function())

    def _call(self, function: str, *arguments: object) -> None:
        getattr(self.library, function)(*arguments)
        _check(self.library, self.code.name)


class CudaLauncher:
    """Runs the kernels of a function that was built by itself, through its own host code."""

    def __init__(self, code: GpuFunctionCode) -> None:
        self._code = code
        exports = _exports(code.name, [], ["upload", "wait", "download", "release"])
        # A fused multiply-add rounds once, where the IR and its interpreter round twice.
        self._library = _loaded(
            self, code, "cuda_function_runner.cu.in", ["--fmad=false", *exports]
        )

    def __call__(self, values: Sequence[Transfer | int | float], sizes: Sequence[int]) -> None:
        buffers = {x: ctypes.c_void_p() for x in values if isinstance(x, Transfer)}
        arguments = [
            buffers[value] if isinstance(value, Transfer) else c_value(value, var.type)
            for var, value in zip(self._code.lowered.function.parameters, values, strict=True)
        ]
        try:
            for transfer, buffer in buffers.items():
                host, size = transfer.content.ctypes, ctypes.c_size_t(transfer.content.size)
                self._call("runner_upload", ctypes.byref(buffer), host, size)
            self._call(f"{self._code.name}_run", *arguments, None)
            self._call("runner_wait")
            for transfer in (x for x in buffers if x.is_written):
                host, size = transfer.content.ctypes, ctypes.c_size_t(transfer.content.size)
                self._call("runner_download", host, buffers[transfer], size)
        finally:
            for buffer in buffers.values():
                self._library.runner_release(buffer)

    def _call(self, function: str, *arguments: object) -> None:
        if getattr(self._library, function)(*arguments):
            _check(self._library, self._code.name)


def _loaded(
    owner: object, code: GpuCode | GpuFunctionCode, wrapper: str, arguments: Sequence[str]
) -> ctypes.CDLL:
    """Build the code inside a wrapper. Its device memory lasts as long as the owner."""
    compiler, template = nvcc(), Template((SUPPORT / wrapper).read_text("utf-8"))
    files = {**code.files, "cuda-runner.cu": template.substitute(prefix=code.name)}
    with temporary_files(files) as folder:
        compiler.run(["cuda-runner.cu", *arguments, "-o", f"model{LIBRARY_SUFFIX}"], folder)
        library = compiler.load(folder / f"model{LIBRARY_SUFFIX}")

    # At exit, CUDA's own runtime may have shut down first.
    weakref.finalize(owner, library.runner_free).atexit = False
    return library


def _check(library: ctypes.CDLL, prefix: str) -> None:
    error = getattr(library, f"{prefix}_error")
    error.restype = ctypes.c_char_p
    if cause := error().decode(errors="replace"):
        raise ToolError(f"CUDA failed: {cause}")
