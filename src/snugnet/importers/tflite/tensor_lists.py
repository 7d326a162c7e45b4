"""TensorFlow's lists, where the converter has left them. A list is a tensor with an item a row."""

import math
from collections.abc import Sequence

import numpy as np

from snugnet.graph.graph import Origin
from snugnet.graph.tensor import Tensor
from snugnet.importers.refusals import MalformedError, NotSupportedError
from snugnet.importers.tflite.not_static import GROWING_LIST
from snugnet.importers.tflite.records import ABSENT, FileOperator
from snugnet.importers.tflite.scope import Handler, TfliteScope, check_fits
from snugnet.importers.tflite.tensorflow_attributes import integer_attributes, under_both_names
from snugnet.importers.tflite.values import UnshapedList
from snugnet.ops.compose.indexing import gather_along, scatter_points
from snugnet.ops.movement.scatter import overwrite
from snugnet.support.text import quoted


def _reserve(scope: TfliteScope, operator: FileOperator, origin: Origin) -> None:
    (shape, length), output = _operands(operator, 2)
    count = _integers(scope, length)
    if count is None or len(count) != 1 or count[0] < 1:
        raise NotSupportedError(GROWING_LIST)
    reserved = UnshapedList(scope.name(output), count[0], _integers(scope, shape))
    scope.bind(output, reserved, origin)


def _set_item(scope: TfliteScope, operator: FileOperator, origin: Origin) -> None:
    (given, index, value), output = _operands(operator, 3)
    if integer_attributes(operator.custom_options).get("resize_if_index_out_of_bounds"):
        raise NotSupportedError(GROWING_LIST)
    scope.bind(output, _written(scope, given, index, value, origin, axes=0), origin)


def _scatter(scope: TfliteScope, operator: FileOperator, origin: Origin) -> None:
    (given, value, index), output = _operands(operator, 3)
    scope.bind(output, _written(scope, given, index, value, origin, axes=1), origin)


def _written(
    scope: TfliteScope, given: int, index: int, value: int, origin: Origin, *, axes: int
) -> Tensor:
    """The list with new items. The value has that many `axes` before those of an item."""
    new, g = scope.tensor(value), scope.builder(origin)
    if new.quantization:
        raise NotSupportedError(f"a list cannot hold the quantized {quoted(new.name)}")
    if isinstance(reserved := scope.value(given), UnshapedList):
        reserved.settle(new.shape[axes:], new.dtype)

    items = _items(scope, given)
    check_fits(new, g.tensor((*new.shape[:axes], *items.shape[1:]), items, items.name))
    positions = _positions(scope, index, items)
    if positions.count != math.prod(new.shape[:axes]):
        raise MalformedError(f"{quoted(positions.name)} is not one position for each item")
    return scatter_points(g, overwrite, items, g.reshape(positions, [positions.count, 1]), new)


def _gather(scope: TfliteScope, operator: FileOperator, origin: Origin) -> None:
    """One item, or several."""
    (given, index), output = _operands(operator, 2)
    items = _read(scope, given, output)
    positions = _positions(scope, index, items)
    scope.bind(output, gather_along(scope.builder(origin), items, positions, 0), origin)


def _stack(scope: TfliteScope, operator: FileOperator, origin: Origin) -> None:
    (given,), output = _operands(operator, 1)
    scope.bind(output, _read(scope, given, output), origin)


def _from_tensor(scope: TfliteScope, operator: FileOperator, origin: Origin) -> None:
    (given,), output = _operands(operator, 1)
    scope.bind(output, _items(scope, given), origin)


def _concatenate(scope: TfliteScope, operator: FileOperator, origin: Origin) -> None:
    """The second output has each item's length."""
    (given,), output = _operands(operator, 1)
    items = _read(scope, given, output)
    if len(items.shape) < 2:
        raise MalformedError(f"the items of {quoted(items.name)} have no axis to join")
    count, length, *rest = items.shape
    scope.bind(output, scope.builder(origin).reshape(items, (count * length, *rest)), origin)
    for lengths in operator.outputs[1:]:
        scope.bind(lengths, Tensor.constant("lengths", np.full(count, length, np.int64)), origin)


def _length(scope: TfliteScope, operator: FileOperator, origin: Origin) -> None:
    (given,), output = _operands(operator, 1)
    value = scope.value(given)
    length = value.length if isinstance(value, UnshapedList) else _items(scope, given).shape[0]
    scope.bind(output, Tensor.constant("length", np.array(length, np.int32)), origin)


def _operands(operator: FileOperator, count: int) -> tuple[Sequence[int], int]:
    """The first inputs and output. Later inputs only repeat an item's shape."""
    inputs = operator.inputs[:count]
    if len(inputs) < count or ABSENT in inputs or not operator.outputs:
        raise MalformedError("an input or an output is missing")
    return inputs, operator.outputs[0]


def _integers(scope: TfliteScope, index: int) -> tuple[int, ...] | None:
    """None unless they are constant. The shape of a scalar is a constant without data."""
    if scope.source.tensors[index].shape == (0,):
        return ()
    tensor = scope.tensor(index)
    if tensor.data is None or tensor.dtype.kind != "i":
        return None
    return tuple(map(int, tensor.data.flat))


def _read(scope: TfliteScope, index: int, output: int) -> Tensor:
    """A list that is read before any item is set has zeros, in the shape that it was given."""
    if isinstance(reserved := scope.value(index), UnshapedList):
        if reserved.declared is None or min(reserved.declared, default=1) < 1:
            raise NotSupportedError(
                f"{quoted(reserved.name)} is read before its items have a shape; "
                "give the TensorArray a whole element_shape"
            )
        reserved.settle(reserved.declared, scope.declared(output).dtype)
    return _items(scope, index)


def _items(scope: TfliteScope, index: int) -> Tensor:
    if not (items := scope.tensor(index)).shape:
        raise MalformedError(f"{quoted(items.name)} is not a list")
    return items


def _positions(scope: TfliteScope, index: int, items: Tensor) -> Tensor:
    positions, length = scope.tensor(index), items.shape[0]
    if positions.dtype.kind != "i":
        raise MalformedError(f"{quoted(positions.name)} does not hold integers")
    if positions.data is not None and ((positions.data < 0) | (positions.data >= length)).any():
        raise MalformedError(f"{quoted(positions.name)} lies outside a list of {length}")
    return positions


LIST_OPERATORS: dict[str, Handler] = under_both_names(
    {
        "TensorListConcatV2": _concatenate,
        "TensorListFromTensor": _from_tensor,
        "TensorListGather": _gather,
        "TensorListGetItem": _gather,
        "TensorListLength": _length,
        "TensorListReserve": _reserve,
        "TensorListScatterIntoExistingList": _scatter,
        "TensorListSetItem": _set_item,
        "TensorListStack": _stack,
    }
)
