"""TensorFlow's lists, which no interpreter has by itself.

A list is an array of objects. An item that was never set is None, and reads as zeros.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.checking.frameworks.one_operator import OperatorCall
from snugnet.checking.frameworks.request import Arrays
from snugnet.importers.tflite.tensorflow_attributes import under_both_names


def _reserve(call: OperatorCall) -> Arrays:
    return [np.full(call.present[1].stored().item(), None)]


def _from_tensor(call: OperatorCall) -> Arrays:
    return [np.fromiter(call.present[0].stored(), object)]


def _set_item(call: OperatorCall) -> Arrays:
    items, index, item = (operand.stored() for operand in call.present)
    items = items.copy()
    items[index.item()] = item
    return [items]


def _scatter(call: OperatorCall) -> Arrays:
    items, values, positions = (operand.stored() for operand in call.present)
    items = items.copy()
    items[positions] = np.fromiter(values, object)
    return [items]


def _stacked(call: OperatorCall, shape_at: int = 1) -> NDArray[Any]:
    items = call.present[0].stored()
    shapes = (np.shape(item) for item in items if item is not None)
    declared = np.maximum(call.present[shape_at].stored(), 1).tolist()
    zeros = np.zeros(next(shapes, declared), call.outputs[0].dtype)
    return np.stack([zeros if item is None else item for item in items])


def _gather(call: OperatorCall) -> Arrays:
    return [np.asarray(_stacked(call, shape_at=2)[call.present[1].stored()])]


def _concatenate(call: OperatorCall) -> Arrays:
    items = _stacked(call)
    return [np.concatenate(items), np.full(len(items), items.shape[1], np.int64)]


LIST_RESULTS: dict[str, Callable[[OperatorCall], Arrays]] = under_both_names(
    {
        "TensorListConcatV2": _concatenate,
        "TensorListFromTensor": _from_tensor,
        "TensorListGather": _gather,
        "TensorListGetItem": _gather,
        "TensorListLength": lambda call: [np.array(len(call.present[0].stored()), np.int32)],
        "TensorListReserve": _reserve,
        "TensorListScatterIntoExistingList": _scatter,
        "TensorListSetItem": _set_item,
        "TensorListStack": lambda call: [_stacked(call)],
    }
)
