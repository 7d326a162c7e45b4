"""Run generated kernels on an NVIDIA GPU, as a shared library that nvcc builds."""

import ctypes
import shutil
import sys
import weakref
from string import Template
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.gpu.program import GpuCode
from snugnet.graph.tensor import Tensor
from snugnet.runners.gpu import GpuRunner
from snugnet.runners.runner import Arrays
from snugnet.runners.toolchain import LIBRARY_SUFFIX, SUPPORT, Compiler, temporary_files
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


def _exports(code: GpuCode) -> list[str]:
    """MSVC's linker, which nvcc takes on Windows, exports only what it is told to."""
    ends = {"input": code.program.inputs, "output": code.program.outputs}
    accessors = [f"{end}_{k}" for end, tensors in ends.items() for k in range(len(tensors))]
    names = [f"{code.name}_{name}" for name in ("reset", "run", "error", *accessors)]
    names += ["runner_free", "runner_read_arena", "runner_time"]
    return [f"-Xlinker=/EXPORT:{name}" for name in names] if sys.platform == "win32" else []


class CudaRunner(GpuRunner):
    device_name = "the first CUDA device"

    def __init__(self, code: GpuCode) -> None:
        super().__init__(code)
        compiler = nvcc()
        wrapper = Template((SUPPORT / "cuda_runner.cu.in").read_text("utf-8"))
        files = {**code.files, "cuda-runner.cu": wrapper.substitute(prefix=code.name)}
        with temporary_files(files) as folder:
            sources, name = ["cuda-runner.cu", f"{code.name}-constants.c"], f"model{LIBRARY_SUFFIX}"
            compiler.run([*sources, *_exports(code), "-o", name], folder)
            self.library = compiler.load(folder / name)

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
