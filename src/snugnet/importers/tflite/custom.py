"""The import rule for the custom operators that users have registered."""

import struct
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from flatbuffers import flexbuffers

from snugnet.errors import InputError
from snugnet.graph.graph import Node
from snugnet.importers.custom import custom_operator_nodes
from snugnet.importers.refusals import NotSupportedError
from snugnet.importers.tflite.not_static import reason_by_name
from snugnet.importers.tflite.operation import Operation
from snugnet.importers.tflite.records import FileOperator
from snugnet.ops.custom.definition import CustomOperator, find_custom

_PREFIX = "CUSTOM:"


def custom_rule(operator: FileOperator) -> Callable[[Operation], list[Node]]:
    """The rule for an operator that has no built-in one."""
    if not operator.name.startswith(_PREFIX):
        raise NotSupportedError(reason_by_name(operator) or "the operator is not supported")
    kind = find_custom("tflite", operator.name.removeprefix(_PREFIX))
    if kind is None:
        unknown = "the operator is not supported without a --plugin that defines it"
        raise NotSupportedError(reason_by_name(operator) or unknown)
    if len(operator.outputs) != 1:
        raise NotSupportedError("a custom operator must have one output")
    return partial(_import, kind, operator.custom_options)


def _import(kind: type[CustomOperator], options: bytes, op: Operation) -> list[Node]:
    inputs = op.all_inputs()
    if any(tensor.dtype.name == "float16" for tensor in inputs):
        raise NotSupportedError("a custom operator cannot read float16")
    return custom_operator_nodes(
        lambda: kind(inputs, op.output, options, read_attributes), op.origin
    )


def read_attributes(options: bytes) -> Mapping[str, Any]:
    """The converter writes attributes as a FlexBuffers map, but the bytes may be anything."""
    try:
        root = flexbuffers.GetRoot(options) if options else None
        if root is None or (root.IsMap and len(root.AsMap) <= len(options)):
            return {} if root is None else dict(root.Value)
    except (struct.error, IndexError, KeyError, RecursionError, TypeError, ValueError):
        pass
    raise InputError("its options are not a FlexBuffers map; read the bytes in `options` instead")
