"""Build one IR function with this machine's C compiler, and call it on NumPy arrays."""

import ctypes
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, overload

import numpy as np

from snugnet.codegen.c.saving import save_generated
from snugnet.codegen.c.standalone import FunctionCode, print_function
from snugnet.ir.analysis.verify import verify
from snugnet.ir.call_graph import call_order, entries_of, entry_of
from snugnet.ir.function import Function, Module
from snugnet.ir.passes.simplify import simplify
from snugnet.ir.running.arguments import ArrayPointer, bind_arrays, python_result
from snugnet.ir.stmt import Assert, For, Stmt
from snugnet.ir.types import FLOAT16, IRError, expect
from snugnet.ir.visit import statements
from snugnet.memory import Pool
from snugnet.runners.c_values import c_type, c_value
from snugnet.runners.toolchain import host_library
from snugnet.support.locking import compiler_lock
from snugnet.support.text import printable, quoted


@overload
def build(function: Function, *, pools: Sequence[Pool] = ()) -> "BuiltFunction": ...


@overload
def build(function: Module, *, pools: Sequence[Pool] = ()) -> "BuiltModule": ...


@compiler_lock()
def build(
    function: Function | Module, *, pools: Sequence[Pool] = ()
) -> "BuiltFunction | BuiltModule":
    """Verify and simplify a function, and turn it into C. The first call compiles that.

    A module gives its functions by name.

    Args:
        pools: Where storage of a fixed size goes, most preferred first. By default there is one
            pool of each kind, without a limit.
    """
    verify(function)
    pools = expect.each("the pools", pools, Pool, "a pool")
    if isinstance(function, Module):
        return BuiltModule(function, pools)
    if function.linkage == "external":
        raise IRError(f"{quoted(function.name)} is C already; build a function that calls it")
    simpler = simplify(function)
    return BuiltFunction(simpler, print_function(simpler, pools))


class BuiltFunction:
    """Takes the same arguments as `interpret`, but checks nothing besides them."""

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
        """Write the generated C, its header and any C that it calls, and return their paths."""
        return save_generated(expect.path("the folder", folder), self._code.name, self._code.files)

    def __call__(self, *arguments: object) -> Any:
        function, workspace = self._function, self._code.workspace
        bound = bind_arrays(function, arguments)
        values = {
            var: c_value(value.address if isinstance(value, ArrayPointer) else value, var.type)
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
            result = self._call("run", function.result and c_type(function.result), passed)

        if failure.value is not None:
            raise self._assertion(failure.value.decode(errors="replace"))
        if function.result == FLOAT16:
            return float(np.uint16(result).view(np.float16))
        return python_result(result, function.result)

    def _call(self, name: str, result_type: Any, arguments: Sequence[Any]) -> Any:
        if self._library is None:
            self._library = self._compiled()
        symbol = self._library[f"{self._code.name}_{name}"]
        symbol.restype = result_type
        return symbol(*arguments)

    def _compiled(self) -> ctypes.CDLL:
        is_parallel = any(isinstance(x, For) and x.kind == "parallel" for x in self._steps())
        # A fused multiply-add rounds once, where the IR and its interpreter round twice.
        return host_library(self._code.files, ["-ffp-contract=off", *["-fopenmp"] * is_parallel])

    def _steps(self) -> list[Stmt]:
        return [step for each in call_order(self._function) for step in statements(each.body)]

    def _assertion(self, message: str) -> IRError:
        """The error for a message, at its line if only one assertion has it."""
        spans = {x.span for x in self._steps() if isinstance(x, Assert) and x.message == message}
        return IRError(printable(message), spans.pop() if len(spans) == 1 else None)


class BuiltModule(Mapping[str, BuiltFunction]):
    """A module's functions, apart from those that are C already. Each has pools of its own.

    Calling the module calls its entry: the function that no other calls.
    """

    def __init__(self, module: Module, pools: Sequence[Pool]) -> None:
        self._module = module
        self._built = {
            name: build(function, pools=pools)
            for name, function in module.items()
            if function.linkage != "external"
        }

    def __getitem__(self, name: str) -> BuiltFunction:
        return self._built[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._built)

    def __len__(self) -> int:
        return len(self._built)

    def __call__(self, *arguments: object) -> Any:
        return self._entry(*arguments)

    @property
    def source(self) -> str:
        return self._entry.source

    def save(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Write each entry, with all the functions that it calls."""
        entries = (entry.name for entry in entries_of(self._module) if entry.name in self)
        return [path for name in entries for path in self[name].save(folder)]

    @property
    def _entry(self) -> BuiltFunction:
        entry = entry_of(self._module)
        return self.get(entry.name) or build(entry)
