"""Run generated kernels on an NVIDIA GPU, as a shared library that nvcc builds."""

import ctypes
import os
import shlex
import shutil
import weakref
from string import Template
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.gpu.program import GpuCode
from snugnet.graph.tensor import Tensor
from snugnet.runners.gpu import GpuRunner
from snugnet.runners.runner import Arrays
from snugnet.runners.toolchain import SUPPORT, Compiler, temporary_files
from snugnet.support.errors import ToolError

_FLAGS = ("-shared", "-Xcompiler", "-fPIC")
_ARCHITECTURE_FLAGS = ("-arch", "--gpu-architecture", "-gencode", "--generate-code")


def nvcc() -> Compiler:
    command = shlex.split(os.environ.get("NVCC", "")) or ["nvcc"]
    if shutil.which(command[0]) is None:
        raise ToolError(
            f"running CUDA code needs '{command[0]}'. Install NVIDIA's CUDA toolkit, as with "
            "sudo apt-get install nvidia-cuda-toolkit, or name the compiler in the variable NVCC."
        )

    # The default leaves the last step to the driver, which fails if it is older than the toolkit.
    names_a_gpu = any(word.startswith(_ARCHITECTURE_FLAGS) for word in command)
    return Compiler(command[0], (*command, *_FLAGS, *([] if names_a_gpu else ["-arch=native"])))


class CudaRunner(GpuRunner):
    device_name = "the first CUDA device"

    def __init__(self, code: GpuCode) -> None:
        super().__init__(code)
        compiler = nvcc()
        wrapper = Template((SUPPORT / "cuda_runner.cu.in").read_text("utf-8"))
        files = {**code.files, "cuda-runner.cu": wrapper.substitute(prefix=code.name)}
        with temporary_files(files) as folder:
            compiler.run(["cuda-runner.cu", f"{code.name}-constants.c", "-o", "model.so"], folder)
            self.library = compiler.load(folder / "model.so")

        self._error = getattr(self.library, f"{code.name}_error")
        self._error.restype = ctypes.c_char_p
        # At exit, CUDA's own runtime may have shut down first.
        weakref.finalize(self, self.library.runner_free).atexit = False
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
        if cause := self._error().decode(errors="replace"):
            raise ToolError(f"CUDA failed: {cause}")
