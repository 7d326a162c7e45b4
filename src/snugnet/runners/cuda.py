"""Run generated kernels on an NVIDIA GPU, as a shared library that nvcc builds."""

import ctypes
import os
import shlex
import shutil
import weakref
from string import Template
from typing import Any

from numpy.typing import NDArray

from snugnet.errors import ToolError
from snugnet.runners.device import DeviceRunner
from snugnet.runners.toolchain import SUPPORT, Compiler, source_folder
from snugnet.targets.gpu.program import DeviceBuffer, GpuCode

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


class CudaRunner(DeviceRunner):
    device_name = "the first CUDA device"

    def __init__(self, code: GpuCode, compiler: Compiler | None = None) -> None:
        super().__init__(code)
        compiler = compiler or nvcc()
        wrapper = Template((SUPPORT / "cuda_runner.cu.in").read_text("utf-8"))
        with source_folder(code) as folder:
            (folder / "cuda-runner.cu").write_text(wrapper.substitute(prefix=code.name), "utf-8")
            compiler.run(["cuda-runner.cu", f"{code.name}-constants.c", "-o", "model.so"], folder)
            self._library = compiler.load(folder / "model.so")

        self._numbers = {buffer: number for number, buffer in enumerate(code.program.sizes)}
        self._error = getattr(self._library, f"{code.name}_error")
        self._error.restype = ctypes.c_char_p
        # At exit, CUDA's own runtime may have shut down first.
        weakref.finalize(self, self._library.runner_free).atexit = False
        self._call(f"{code.name}_reset")

    def upload(self, buffer: DeviceBuffer, array: NDArray[Any]) -> None:
        self._call("runner_upload", self._numbers[buffer], *_memory(array))

    def download(self, buffer: DeviceBuffer, offset: int, array: NDArray[Any]) -> None:
        self._call(
            "runner_download", self._numbers[buffer], ctypes.c_size_t(offset), *_memory(array)
        )

    def copy(self, source: DeviceBuffer, destination: DeviceBuffer) -> None:
        self._call("runner_copy", self._numbers[source], self._numbers[destination])

    def launch_all(self) -> None:
        self._call("runner_launch_all")

    def time(self, number: int) -> float:
        milliseconds = ctypes.c_float()
        self._call("runner_time", number, ctypes.byref(milliseconds))
        return milliseconds.value * 1000

    def _call(self, function: str, *arguments: object) -> None:
        getattr(self._library, function)(*arguments)
        if cause := self._error().decode(errors="replace"):
            raise ToolError(f"CUDA failed: {cause}")


def _memory(array: NDArray[Any]) -> tuple[ctypes.c_void_p, ctypes.c_size_t]:
    return ctypes.c_void_p(array.ctypes.data), ctypes.c_size_t(array.nbytes)
