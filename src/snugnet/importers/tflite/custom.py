"""The import rule for the custom operators that users have registered."""

import struct
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from flatbuffers import flexbuffers

from snugnet.errors import InputError, UnsupportedError
from snugnet.graph.graph import Node
from snugnet.importers.refusals import NotSupportedError
from snugnet.importers.tflite.file import FileOperator
from snugnet.importers.tflite.not_static import reason_by_name
from snugnet.importers.tflite.operation import Operation
from snugnet.ops.custom.check import check_custom
from snugnet.ops.custom.definition import CustomOperator, find_custom
from snugnet.ops.custom.operator import custom_nodes
from snugnet.plugins import describe_failure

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
    inputs = [op.input(position) for position in range(max(len(op.inputs), 1))]
    if any(tensor.dtype.name == "float16" for tensor in inputs):
        raise NotSupportedError("a custom operator cannot read float16")
    try:
        nodes = custom_nodes(kind(inputs, op.output, options, _attributes), op.origin)
        check_custom(nodes[0])
    except UnsupportedError as error:
        raise NotSupportedError(str(error)) from None
    except (Exception, SystemExit) as error:
        raise InputError(f"{op.origin}: {describe_failure(error)}") from error
    return nodes


def _attributes(options: bytes) -> Mapping[str, Any]:
    """The converter writes attributes as a FlexBuffers map, but the bytes may be anything."""
    try:
        root = flexbuffers.GetRoot(options) if options else None
        if root is None or (root.IsMap and len(root.AsMap) <= len(options)):
            return {} if root is None else dict(root.Value)
    except (struct.error, IndexError, KeyError, RecursionError, TypeError, ValueError):
        pass
    raise InputError("its options are not a FlexBuffers map; read the bytes in `options` instead")
