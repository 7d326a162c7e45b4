"""How IR types and constants are spelled in C."""

import math

import numpy as np

from snugnet.ir.expr import Const
from snugnet.ir.types import FLOAT16, INT32, INT64, DType, Pointer, Type

_SCALARS = {"bool": "uint8_t", "float16": "uint16_t", "float32": "float", "float64": "double"}
_LONGEST_STRING = 4095
"""The longest string literal that C99 promises to accept."""


def scalar_name(dtype: DType) -> str:
    return _SCALARS.get(str(dtype.scalar), f"{dtype.scalar}_t")


def result_name(result: Type | None) -> str:
    """What a public function returns, as the header spells it."""
    if isinstance(result, Pointer):
        assert isinstance(result.element, DType)
        return f"{'const ' * result.readonly}{scalar_name(result.element)} *"
    return "void" if result is None else "int"


class TypeNames:
    """Spells types, and remembers the typedefs that those spellings need."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self.typedefs: dict[str, str] = {}
        self.uses_vectors = False

    def value(self, type: Type) -> str:
        if isinstance(type, Pointer):
            element = self.in_memory(type.element, type.aligned)
            if not type.readonly:
                return _pointer_to(element)
            return f"{element}const *" if element.endswith("*") else f"const {element} *"

        if type.lanes == 1:
            return scalar_name(type)
        self.uses_vectors = True
        attribute = f"__attribute__((vector_size({type.bytes})))"
        return self._define(str(type), scalar_name(type), attribute)

    def plain(self, type: Type) -> str:
        """A type as a custom operator's C spells it, with no attribute for aliasing."""
        if isinstance(type, DType) or isinstance(type.element, Pointer):
            return self.value(type)
        return f"{'const ' * type.readonly}{self.value(type.element)} *"

    def in_memory(self, type: Type, aligned: bool = True) -> str:
        """A pool's bytes are reused as several types, so accesses must be allowed to alias."""
        if isinstance(type, Pointer) or type.bytes == 1:
            return self.value(type)
        if aligned and type.lanes == 1:
            return self._define(str(type), scalar_name(type), f"{self._prefix.upper()}_MAY_ALIAS")
        attribute = "__attribute__((may_alias, aligned(1)))"
        return self._define(f"unaligned_{type}", self.value(type), attribute)

    def declaration(self, type: Type, name: str) -> str:
        spelled = self.value(type)
        return f"{spelled}{name}" if spelled.endswith("*") else f"{spelled} {name}"

    def _define(self, suffix: str, base: str, attribute: str) -> str:
        name = f"{self._prefix}_{suffix}"
        self.typedefs.setdefault(name, f"typedef {base} {name} {attribute};")
        return name


def _pointer_to(element: str) -> str:
    return f"{element}*" if element.endswith("*") else f"{element} *"


def float_literal(value: float) -> str:
    """The shortest text that reads back as the same float32."""
    if math.isnan(value):
        return "NAN"
    if math.isinf(value):
        return "INFINITY" if value > 0 else "-INFINITY"

    # Where `str` turns to an exponent depends on NumPy's version.
    single = np.float32(value)
    if single == 0 or 1e-4 <= abs(float(single)) < 1e6:
        return f"{np.format_float_positional(single, trim='0')}f"
    return f"{np.format_float_scientific(single, trim='-')}f"


def string_literal(text: str) -> str:
    """Any text, as UTF-8. A question mark is escaped too, since two may start a trigraph."""
    plain = frozenset(range(ord(" "), ord("~") + 1)) - set(b'"\\?')
    content = text.encode(errors="replace")[:_LONGEST_STRING]
    return '"' + "".join(chr(byte) if byte in plain else f"\\{byte:03o}" for byte in content) + '"'


def literal(constant: Const) -> str:
    dtype, value = constant.dtype, constant.value
    if dtype == FLOAT16:
        return f"0x{np.float16(value).view(np.uint16):04X} /* {value:g} */"
    if dtype.kind == "float":
        is_double = dtype.bits == 64 and math.isfinite(value)
        return repr(value) if is_double else "(double)" * (dtype.bits == 64) + float_literal(value)
    if dtype in (INT32, INT64) and value == dtype.limits[0]:
        return f"INT{dtype.bits}_MIN"
    if dtype.bits == 64:
        return f"{str(dtype).upper()}_C({value})"
    return f"{value}u" if dtype.kind == "uint" and dtype.bits == 32 else str(value)
