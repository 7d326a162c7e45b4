"""Build one IR function for this machine or for a GPU, and call it on NumPy arrays."""

import ctypes
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal, overload

import numpy as np

from snugnet.codegen.c.saving import save_generated
from snugnet.codegen.c.standalone import FunctionCode, print_function
from snugnet.gpu.dialects import DIALECTS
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
from snugnet.runners.gpu_function import BuiltGpuFunction
from snugnet.runners.toolchain import host_library
from snugnet.support.defaults import none_is_default
from snugnet.support.locking import compiler_lock
from snugnet.support.text import printable, quoted


@overload
def build(
    function: Function, *, target: Literal["host"] = "host", pools: Sequence[Pool] = ()
) -> "BuiltFunction": ...


@overload
def build(function: Function, *, target: str, pools: Sequence[Pool] = ()) -> "Built": ...


@overload
def build(
    function: Module, *, target: str = "host", pools: Sequence[Pool] = ()
) -> "BuiltModule": ...


@none_is_default
@compiler_lock()
def build(
    function: Function | Module, *, target: str = "host", pools: Sequence[Pool] = ()
) -> "Built | BuiltModule":
    """Verify and simplify a function, and turn it into source. The first call compiles that.

    A module gives its functions by name.

    Args:
        target: "host" for portable C, or "opencl" or "cuda".
        pools: Where storage of a fixed size goes on a CPU, most preferred first. By default there
            is one pool of each kind, without a limit.
    """
    verify(function)
    pools = expect.each("the pools", pools, Pool, "a pool")
    if expect.text("a target", target) not in ("host", *DIALECTS):
        raise IRError(
            f"a function is built for host, {' or '.join(DIALECTS)}, not for {quoted(target)}. "
            "The C that is saved for host suits any CPU"
        )
    if pools and target in DIALECTS:
        raise IRError(f"pools are not for {target}, where the host code allocates device memory")

    if isinstance(function, Module):
        return BuiltModule(function, partial(build, target=target, pools=pools))
    if function.linkage == "external":
        raise IRError(f"{quoted(function.name)} is C already; build a function that calls it")
    if target in DIALECTS:
        return BuiltGpuFunction(function, DIALECTS[target])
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


Built = BuiltFunction | BuiltGpuFunction


class BuiltModule(Mapping[str, Built]):
    """A module's functions, apart from those that are C already. Each has pools of its own.

    Calling the module calls its entry: the function that no other calls. Any other is built by
    itself only when it is asked for, since on a GPU it may be just the work of one thread.
    """

    def __init__(self, module: Module, build: Callable[[Function], Built]) -> None:
        self._module, self._built = module, cache(build)
        self._functions = {name: x for name, x in module.items() if x.linkage != "external"}
        self._entries = [self._built(x) for x in entries_of(module) if x.linkage != "external"]

    def __getitem__(self, name: str) -> Built:
        return self._built(self._functions[name])

    def __contains__(self, name: object) -> bool:
        return name in self._functions

    def __iter__(self) -> Iterator[str]:
        return iter(self._functions)

    def __len__(self) -> int:
        return len(self._functions)

    def __call__(self, *arguments: object) -> Any:
        return self._entry(*arguments)

    @property
    def source(self) -> str:
        return self._entry.source

    def save(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Write each entry, with all the functions that it calls."""
        return [path for entry in self._entries for path in entry.save(folder)]

    @property
    def _entry(self) -> Built:
        return self._built(entry_of(self._module))
