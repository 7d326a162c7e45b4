"""What no compiler that places every byte can take, and what to change in the export."""

from snugnet.importers.tflite.records import FileOperator
from snugnet.importers.tflite.tensorflow_attributes import under_both_names

_FIXED_SIZE = "its output's size depends on the data"
GROWING_LIST = "a list must have a length that is fixed; give the TensorArray a constant size"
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
_RESIZING = ("EmptyTensorList", "TensorListPopBack", "TensorListPushBack", "TensorListResize")
_FEATURES = (
    "signal processing is not compiled; compute the features in your own code and export the "
    "network that takes them, or define the operator in a --plugin"
)
_BY_PREFIX = {
    **under_both_names(dict.fromkeys(_RESIZING, GROWING_LIST)),
    "CUSTOM:Flex": (
        "this Flex operator needs TensorFlow itself; export with fixed shapes and without "
        "SELECT_TF_OPS, and replace what the converter then refuses"
    ),
    "CUSTOM:Audio": _FEATURES,
    "CUSTOM:Mfcc": _FEATURES,
    "HASHTABLE": "a hash table grows at run time; look the keys up in your own code",
}

STRINGS = "strings have no fixed size; turn text into numbers before the model"
FREE_SHAPES = (
    "if a free axis is the cause, give a fixed size for every axis of every input, with --shape or "
    "in the export, and take no shape from the data"
)


def reason_by_name(operator: FileOperator) -> str | None:
    by_prefix = (text for prefix, text in _BY_PREFIX.items() if operator.name.startswith(prefix))
    return _BY_NAME.get(operator.name) or next(by_prefix, None)
