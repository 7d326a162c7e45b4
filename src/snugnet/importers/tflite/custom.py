"""The import rule for the custom operators that users have registered."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from snugnet.graph.tensor import Tensor
from snugnet.importers.custom import Declared, Use
from snugnet.importers.refusals import NotSupportedError
from snugnet.importers.tflite.flex_options import read_map
from snugnet.importers.tflite.not_static import reason_by_name
from snugnet.importers.tflite.operation import Imported, TfliteOp
from snugnet.importers.tflite.records import FileOperator, FileTensor
from snugnet.ops.custom.definition import CustomOperator, find_custom
from snugnet.support.errors import InputError

_PREFIX = "CUSTOM:"


def registered(operator: FileOperator) -> type[CustomOperator] | None:
    return find_custom("tflite", operator.name.removeprefix(_PREFIX))


def custom_rule(operator: FileOperator) -> Callable[[TfliteOp], Imported]:
    """The rule for an operator that a user has registered, or that has no built-in one."""
    if (kind := registered(operator)) is None:
        remedy = " without a --plugin that defines it" * operator.name.startswith(_PREFIX)
        raise NotSupportedError(
            reason_by_name(operator) or f"the operator is not supported{remedy}"
        )
    return partial(_import, kind, operator)


def _import(kind: type[CustomOperator], operator: FileOperator, op: TfliteOp) -> Imported:
    inputs = [tensor for tensor in op.inputs if tensor is not None]
    if not inputs or None in op.inputs[: len(inputs)]:
        raise NotSupportedError("a custom operator needs an input, and may omit only its last ones")

    decode = read_attributes if operator.name.startswith(_PREFIX) else lambda _: operator.options
    declared = list(map(_declared, op.outputs, op.records))
    return Use(kind, inputs, declared, decode, operator.custom_options).add_to(op.net)


def _declared(output: Tensor, record: FileTensor) -> Declared:
    extents = (-1 if axis in record.free_axes else n for axis, n in enumerate(output.shape))
    return Declared(output, is_typed=True, extents=tuple(extents))


def read_attributes(options: bytes) -> Mapping[str, Any]:
    """The converter writes attributes as a FlexBuffers map, but the bytes may be anything."""
    if (attributes := read_map(options)) is None:
        raise InputError(
            "its options are not a FlexBuffers map; read the bytes in `options` instead"
        )
    return attributes
