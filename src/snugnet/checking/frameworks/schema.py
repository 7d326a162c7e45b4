"""What the schema's own objects say of a .tflite file, so that no check trusts the importer."""

from typing import Any

from snugnet.support.tflite_schema import enum_names


def integers(vector: Any) -> tuple[int, ...]:
    """A vector that the file leaves out is None."""
    return () if vector is None else tuple(map(int, vector))


def operator_name(code: Any) -> str:
    number = max(code.builtinCode, code.deprecatedBuiltinCode)
    name = enum_names("BuiltinOperator").get(number, f"BUILTIN_{number}")
    return (
        f"{name}:{(code.customCode or b'').decode(errors='replace')}" if name == "CUSTOM" else name
    )


def type_name(tensor: Any) -> str:
    return enum_names("TensorType")[tensor.type].lower()
