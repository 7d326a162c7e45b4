"""An upper estimate of the flash that a program takes with GCC at `-O2`, besides its constants.

The estimate needs no compiler, so it is the same on every machine. Assembly is sized instruction by
instruction, and C by its constructs.
"""

import math
import re
from collections.abc import Iterable, Sequence
from typing import cast

from snugnet.codegen.c.body_size import BodySizer
from snugnet.codegen.c.library_bound import library_parts
from snugnet.codegen.c.unit import UnitPrinter
from snugnet.codegen.program import Program, Stepping
from snugnet.ir.call_graph import callees
from snugnet.ir.expr import Var
from snugnet.ir.function import Function, Native
from snugnet.kernels.kernel import EXTRA_BYTES
from snugnet.targets.target import Target

_FUNCTION = 8
_RUNTIME = 512
"""memset and memcpy, and the estimate's error on the smallest programs."""
_SELF_TEST, _SELF_TEST_PER_TENSOR = 768, 96
_POOL_CHECKS = 384
_PAUSING_MARGIN = 1.1
"""The costs are fitted to kernels, whose loops have fewer ways out."""
_SOURCE_CHARACTER = 4
"""Bytes of code for each character of a custom operator's C."""

_OTHER_COMPILERS, _OTHER_LIBRARIES = 3, 8192
"""Unless it is told not to, Clang unrolls loops at `-O2`, and GCC does not."""


def code_bound(program: Program, target: Target) -> int:
    """The bytes include the self-test's data, and what the code pulls in from libraries."""
    sizer = CodeSizer(target, [pool.buffer.data for pool in program.pools])
    size = _RUNTIME + sum(sizer.parts(program.run, *program.accessors).values())
    size += _POOL_CHECKS * len(program.callers_pools)
    if (test := program.self_test) is not None:
        tensors = len(test.inputs) + len(test.outputs) + len(program.pools)
        size += _SELF_TEST + _SELF_TEST_PER_TENSOR * tensors + test.stored_bytes
    return size


def step_code_bound(program: Program, stepping: Stepping, target: Target) -> int:
    """What a run in steps adds, where a whole run is linked too."""
    sizer = CodeSizer(target, [*(pool.buffer.data for pool in program.pools), *stepping.variables])
    own = sum(sizer.parts(*stepping.functions, besides=[program.run]).values())
    constants = sum(array.used_bytes for array in stepping.constants)
    fixed = _RUNTIME if stepping.functions else 2 * _FUNCTION
    return fixed + math.ceil(_PAUSING_MARGIN * own) + constants


def for_any_compiler(bound: int) -> int:
    """A generous size, for where room costs nothing."""
    return _OTHER_COMPILERS * bound + _OTHER_LIBRARIES


class CodeSizer:
    """Functions that print alike are built once, so they get one name here."""

    def __init__(self, target: Target, global_vars: Sequence[Var] = ()) -> None:
        self._natives, self._costs = target.natives, target.platform.code
        self._unit = UnitPrinter("net", global_vars, target.natives)
        self._bodies = BodySizer(target.natives, self._costs.float_operation)

    def parts(self, *entries: Function, besides: Sequence[Function] = ()) -> dict[str, int]:
        """The bytes of each function and library routine that these bring into an image.

        What the functions `besides` call is there already.
        """
        linked = set(self._reached(besides))
        reached = [function for function in self._reached(entries) if function not in linked]
        known = self._library_parts(linked)
        parts = {name: x for name, x in self._library_parts(reached).items() if name not in known}
        for function in reached:
            if function.linkage == "public":
                parts[f"public {function.name}"] = self._size(function)
            elif function.linkage == "private":
                if (name := self._unit.function_name(function)) not in parts:
                    parts[name] = self._size(function)
            elif function.source is not None:
                parts[function.source] = _SOURCE_CHARACTER * len(function.source)
        return parts

    def _library_parts(self, functions: Iterable[Function]) -> dict[str, int]:
        return library_parts((x for x in functions if not self._assembly(x)), self._costs)

    def _size(self, function: Function) -> int:
        if routines := self._assembly(function):
            return self._costs.routine + max(map(self._routine_size, routines))
        extra = cast(int, function.attributes.get(EXTRA_BYTES, 0))
        typical = _FUNCTION + self._bodies.size(function) + extra
        return math.ceil(self._costs.c_margin * typical)

    def _routine_size(self, routine: Native) -> int:
        lines = (line.partition("//")[0].strip() for line in routine.lines)
        instructions = (x for x in lines if x and x[0] not in ".#" and not x.endswith(":"))
        widths = self._costs.instructions
        return routine.code_bytes or sum(
            next(size for form, size in widths if re.fullmatch(form, each)) for each in instructions
        )

    def _assembly(self, function: Function) -> list[Native]:
        """A compiler takes one of them in place of the body."""
        natives = function.natives or self._natives.get(function.name, ())
        return [native for native in natives if native.registers]

    def _reached(self, entries: Iterable[Function]) -> list[Function]:
        reached = list(entries)
        seen = set(reached)
        for function in reached:
            if not self._assembly(function):
                reached += [callee for callee in callees(function) if callee not in seen]
                seen.update(callees(function))
        return reached
