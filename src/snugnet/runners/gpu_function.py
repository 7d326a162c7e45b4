"""Call one IR function on a GPU, with NumPy arrays."""

import os
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from pkgutil import resolve_name

import numpy as np

from snugnet.codegen.c.saving import save_generated
from snugnet.gpu.dialects import Dialect
from snugnet.gpu.functions.launches import check_blocks
from snugnet.gpu.functions.lowering import lower_function
from snugnet.gpu.printing.function_files import print_gpu_function
from snugnet.ir.function import Function
from snugnet.ir.running.arguments import ArrayPointer, bind_arrays
from snugnet.ir.running.interpreter import interpret
from snugnet.ir.types import expect
from snugnet.runners.transfers import Transfer, Transfers

Launcher = Callable[[Sequence[Transfer | int | float], Sequence[int]], None]
"""Runs the kernels, given a value for each parameter and what `measure` made of them."""

# Each is imported on first use, since OpenCL's needs an extra.
_LAUNCHERS = {"opencl": "opencl:OpenClLauncher", "cuda": "cuda:CudaLauncher"}


class BuiltGpuFunction:
    """Takes the same arguments as `interpret`. Each call uploads and downloads its arrays."""

    def __init__(self, function: Function, dialect: Dialect) -> None:
        self._dialect = dialect
        self._code = print_gpu_function(lower_function(function, dialect), dialect)
        self._launcher: Launcher | None = None
        self._lock = threading.Lock()

    @property
    def source(self) -> str:
        """The kernels, in OpenCL C or CUDA."""
        return self._code.source

    def save(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Write the header, the kernels and the host code, and return their paths."""
        return save_generated(expect.path("the folder", folder), self._code.name, self._code.files)

    def __call__(self, *arguments: object) -> None:
        function = self._code.lowered.function
        bound = dict(zip(function.parameters, bind_arrays(function, arguments), strict=True))
        sizes = self._measured([x for x in bound.values() if not isinstance(x, ArrayPointer)])
        transfers = Transfers({var: x for var, x in bound.items() if isinstance(x, ArrayPointer)})
        values = [
            transfers.by_address[x.address] if isinstance(x, ArrayPointer) else x
            for x in bound.values()
        ]

        with self._lock:
            if self._launcher is None:
                launcher = resolve_name(f"{__package__}.{_LAUNCHERS[self._dialect.name]}")
                self._launcher = launcher(self._code)
            assert self._launcher is not None
            self._launcher(values, sizes)
        transfers.write_back()

    def _measured(self, numbers: Sequence[int | float]) -> list[int]:
        lowered = self._code.lowered
        sizes = np.zeros(3 * len(lowered.shapes) + len(lowered.memory), np.int64)
        interpret(lowered.measure, *numbers, sizes)
        for number, shape in enumerate(lowered.shapes):
            check_blocks(sizes[3 * number :][:3].tolist(), self._dialect, shape.span)
        return list(map(int, sizes))
