"""Build one IR function with this machine's C compiler, and call it on NumPy arrays."""

import ctypes
import os
import threading
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from snugnet.errors import ToolError
from snugnet.ir.analysis.verify import verify
from snugnet.ir.function import Function
from snugnet.ir.passes.simplify import simplify
from snugnet.ir.running.arguments import ArrayPointer, bind_arrays, python_result
from snugnet.ir.stmt import Assert, For, Stmt
from snugnet.ir.types import DType, IRError, Type
from snugnet.ir.visit import call_order, statements
from snugnet.memory import Pool
from snugnet.programs import host_compiler
from snugnet.runners.toolchain import SHARED_LIBRARY, Compiler, temporary_files
from snugnet.targets.c.saving import save_generated
from snugnet.targets.c.standalone import FunctionCode, print_function
from snugnet.text import printable


def build(function: Function, *, pools: Sequence[Pool] = ()) -> "BuiltFunction":
    """Verify and simplify a function, and turn it into C. The first call compiles that.

    Args:
        pools: Where storage of a fixed size goes, most preferred first. By default there is one
            pool of each kind, without a limit.
    """
    verify(function)
    simpler = simplify(function)
    return BuiltFunction(simpler, print_function(simpler, pools))


class BuiltFunction:
    """Call it as `interpret` calls a function. Unlike that, it checks only its arguments."""

    def __init__(self, function: Function, code: FunctionCode) -> None:
        self._function, self._code = function, code
        self._library: ctypes.CDLL | None = None
        self._lock = threading.Lock()
        """The pools are static, so calls take turns."""

    @property
    def source(self) -> str:
        """The generated C."""
        return self._code.files[f"{self._code.name}.c"]

    def save(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Write the generated C and any C that it calls, and return their paths."""
        return save_generated(Path(folder), self._code.name, self._code.files)

    def __call__(self, *arguments: object) -> Any:
        function, workspace = self._function, self._code.workspace
        bound = bind_arrays(function, arguments)
        values = {
            var: _c_type(var.type)(value.address if isinstance(value, ArrayPointer) else value)
            for var, value in zip(function.parameters, bound, strict=True)
        }

        failure, passed = ctypes.c_char_p(), list(values.values())
        with self._lock:
            if workspace is not None:
                sizes = [values[var] for var in self._code.sizes]
                size = self._call("workspace_bytes", ctypes.c_int64, sizes)
                storage = np.empty(size + workspace.data_alignment, np.uint8)
                start = storage.ctypes.data
                passed.append(ctypes.c_void_p(start + -start % workspace.data_alignment))
            if function.can_fail:
                passed.append(ctypes.byref(failure))
            result = self._call("run", function.result and _c_type(function.result), passed)

        if failure.value is not None:
            raise self._assertion(failure.value.decode(errors="replace"))
        return python_result(result, function.result)

    def _call(self, name: str, result_type: Any, arguments: Sequence[Any]) -> Any:
        if self._library is None:
            self._library = self._compiled()
        symbol = self._library[f"{self._code.name}_{name}"]
        symbol.restype = result_type
        return symbol(*arguments)

    def _compiled(self) -> ctypes.CDLL:
        command = host_compiler()
        compiler = Compiler(command[0], tuple(command))

        # A fused multiply-add rounds once, where the IR and its interpreter round twice.
        flags = [*SHARED_LIBRARY, "-ffp-contract=off", *self._code.files, "-lm", "-o", "code.so"]
        with temporary_files(self._code.files) as folder:
            is_parallel = any(isinstance(x, For) and x.kind == "parallel" for x in self._steps())
            try:
                compiler.run(["-fopenmp"] * is_parallel + flags, folder)
            except ToolError:
                if not is_parallel:
                    raise
                compiler.run(flags, folder)
                warnings.warn(f"{compiler.name} has no OpenMP, so one thread runs", stacklevel=4)
            return compiler.load(folder / "code.so")

    def _steps(self) -> list[Stmt]:
        return [step for each in call_order(self._function) for step in statements(each.body)]

    def _assertion(self, message: str) -> IRError:
        """The error for a message, at its line if only one assertion has it."""
        spans = {x.span for x in self._steps() if isinstance(x, Assert) and x.message == message}
        return IRError(printable(message), spans.pop() if len(spans) == 1 else None)


def _c_type(type: Type) -> Any:
    if not isinstance(type, DType):
        return ctypes.c_void_p
    return np.ctypeslib.as_ctypes_type(np.dtype(str(type)))
