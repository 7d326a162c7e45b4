"""An upper estimate of the stack that a function takes at `-O2`, with all that it calls."""

from functools import cache

from snugnet.ir.function import Function
from snugnet.ir.stmt import Allocate, Bind, Body, For
from snugnet.ir.types import DType, Type
from snugnet.ir.visit import bodies, callees
from snugnet.targets.target import Frame

_SLOTS_PER_VARIABLE = 2
"""Compilers spill values of their own too, such as the pointers that replace an index."""


def stack_bound(entry: Function, frame: Frame) -> int:
    def size(type: Type) -> int:
        return max(type.bytes, frame.word_bytes) if isinstance(type, DType) else frame.word_bytes

    def variables(body: Body) -> int:
        """The most bytes of variables that are in scope at once."""
        declared = peak = 0
        for statement in body:
            if isinstance(statement, Bind):
                declared += _SLOTS_PER_VARIABLE * size(statement.var.type)
            elif isinstance(statement, Allocate):
                buffer = statement.buffer
                declared += max(buffer.count, _SLOTS_PER_VARIABLE) * size(buffer.element)

            counter = _SLOTS_PER_VARIABLE * frame.word_bytes * isinstance(statement, For)
            inner = max(map(variables, bodies(statement)), default=0)
            peak = max(peak, declared + counter + inner)
        return peak

    @cache
    def bound(function: Function) -> int:
        if function.linkage == "external":
            return frame.library_bytes
        if function.natives and all(native.assembly for native in function.natives):
            return max(native.stack_bytes for native in function.natives)

        own = variables(function.body) + sum(size(var.type) for var in function.parameters)
        fixed = 0 if function.linkage == "inline" else frame.fixed_bytes
        return fixed + own + max(map(bound, callees(function)), default=0)

    return bound(entry)
