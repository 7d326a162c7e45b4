"""Run generated code on this machine, as a shared library built by the system's C compiler."""

import ctypes
import warnings

from snugnet.errors import ToolError
from snugnet.programs import host_compiler
from snugnet.runners.runner import Runner
from snugnet.runners.toolchain import SHARED_LIBRARY, Compiler, source_folder, source_names
from snugnet.targets.host import OPENMP_FLAG
from snugnet.targets.program import CompiledCode


class HostRunner(Runner):
    def __init__(self, code: CompiledCode) -> None:
        super().__init__(code)
        command = host_compiler()
        compiler = Compiler(command[0], tuple(command))
        flags = [
            *code.target.cpu_flags,
            *SHARED_LIBRARY,
            *source_names(code),
            "-lm",
            "-o",
            "model.so",
        ]

        with source_folder(code) as folder:
            try:
                compiler.run(flags, folder)
            except ToolError:
                if OPENMP_FLAG not in flags:
                    raise
                compiler.run([flag for flag in flags if flag != OPENMP_FLAG], folder)
                warnings.warn(f"{compiler.name} has no OpenMP, so one thread runs", stacklevel=2)
            self.library = compiler.load(folder / "model.so")
        self.reset()

    def call(self, function: str) -> int:
        symbol = getattr(self.library, f"{self.code.name}_{function}")
        symbol.restype = ctypes.c_size_t
        return int(symbol())

    def read(self, address: int, size: int) -> bytes:
        return ctypes.string_at(address, size)

    def write(self, address: int, content: bytes) -> None:
        ctypes.memmove(address, content, len(content))
