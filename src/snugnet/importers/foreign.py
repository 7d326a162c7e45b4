"""What to tell a user whose file is a model, but in a format that snugnet does not read."""

import os
from pathlib import Path

_WRITE = "open('model.tflite', 'wb').write(converter.convert())"
_FROM_KERAS = (
    "import keras, tensorflow as tf",
    "model = keras.models.load_model({path!r}, compile=False)",
    "converter = tf.lite.TFLiteConverter.from_keras_model(model)",
    _WRITE,
)
_FROM_SAVED_MODEL = (
    "import tensorflow as tf",
    "converter = tf.lite.TFLiteConverter.from_saved_model({folder!r})",
    _WRITE,
)
_FROM_PYTORCH = (
    "import torch",
    "model = ...  # Build the network, and load {path!r} into it.",
    "torch.onnx.export(model.eval(), (example_input,), 'model.onnx')",
)
_BY_SUFFIX = {
    ".h5": ("a Keras model", _FROM_KERAS),
    ".hdf5": ("a Keras model", _FROM_KERAS),
    ".keras": ("a Keras model", _FROM_KERAS),
    ".pb": ("part of a SavedModel", _FROM_SAVED_MODEL),
    ".pt": ("a PyTorch model", _FROM_PYTORCH),
    ".pth": ("a PyTorch model", _FROM_PYTORCH),
}
_LFS_POINTER = b"version https://git-lfs"


def is_saved_model(path: Path) -> bool:
    return os.path.isfile(path / "saved_model.pb")  # noqa: PTH113 (it never raises)


def describe_foreign(path: Path, content: bytes) -> str:
    """The cause and the remedy, for something that holds no TensorFlow Lite model."""
    suffix = path.suffix.lower()
    if content.startswith(_LFS_POINTER):
        return "this is a Git LFS pointer, not the model itself. Run: git lfs pull"
    if suffix == ".onnx":
        return "this is not an ONNX model. Copy or export it again."

    found = ("a SavedModel", _FROM_SAVED_MODEL) if is_saved_model(path) else _BY_SUFFIX.get(suffix)
    if found is None:
        return (
            "this is not a TensorFlow Lite model: it lacks the mark 'TFL3' at byte 4. "
            "Convert the model to a .tflite or .onnx file."
        )
    kind, lines = found
    folder = path if is_saved_model(path) else path.parent
    code = (line.format(path=str(path), folder=str(folder)) for line in lines)
    return "\n  ".join([f"this is {kind}. Convert it in Python:", *code])
