"""What no compiler that places every byte can take, and what to change in the export."""

import struct

import numpy as np
import tflite

from snugnet.importers.tflite.file import FileOperator, TfliteFile

_FIXED_SIZE = "its output's size depends on the data"
_BY_NAME = {
    "WHERE": f"{_FIXED_SIZE}; mask with tf.where(condition, x, y), or take the best with top_k",
    "UNIQUE": f"{_FIXED_SIZE}; end the model before it, and do this step in your own code",
    "CUSTOM:edgetpu-custom-op": (
        "the model is already compiled for an Edge TPU; use the file from before that step"
    ),
    "CUSTOM:ethos-u": (
        "the model is already compiled for an Ethos-U; use the file from before Vela ran"
    ),
}
_FEATURES = (
    "signal processing is not compiled; compute the features in your own code and export the "
    "network that takes them, or define the operator in a --plugin"
)
_BY_PREFIX = {
    "CUSTOM:Flex": (
        "a Flex operator needs TensorFlow itself; export with fixed shapes and without "
        "SELECT_TF_OPS, and replace what the converter then refuses"
    ),
    "CUSTOM:Signal": _FEATURES,
    "CUSTOM:Audio": _FEATURES,
    "CUSTOM:Mfcc": _FEATURES,
    "HASHTABLE": "a hash table grows at run time; look the keys up in your own code",
}

STRINGS = "strings have no fixed size; turn text into numbers before the model"
FREE_SHAPES = (
    "its shapes are only known at run time; export with a fixed size for every axis of every "
    "input, the batch too, and take no shape from the data"
)


def reason_by_name(operator: FileOperator) -> str | None:
    by_prefix = (text for prefix, text in _BY_PREFIX.items() if operator.name.startswith(prefix))
    return _BY_NAME.get(operator.name) or next(by_prefix, None)


def has_free_axis(file: TfliteFile, subgraph: int, index: int) -> bool:
    """Whether a tensor's stored shape is a placeholder, which an interpreter would replace."""
    try:
        tensor = tflite.Model.GetRootAs(file.content, 0).Subgraphs(subgraph).Tensors(index)
        return bool(np.any(tensor.ShapeSignatureAsNumpy() < 0))
    except (struct.error, IndexError, OverflowError, TypeError, ValueError):
        return False
