"""What to tell a user whose file is a model, but in a format that snugnet does not read."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from snugnet.importers.c_array import is_text
from snugnet.support.model_files import ModelFile, is_saved_model

_LFS_POINTER = b"version https://git-lfs"
_C_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".inc", ".ino")
_SAMPLES = "samples = ...  # A float32 NumPy array of about 200 real inputs, as one batch."
_SAVE_SAMPLES = "np.save('samples.npy', samples[:, None])"


@dataclass(frozen=True)
class _Recipe:
    kind: str
    packages: str
    suffix: str
    lines: Sequence[str]

    def text(self, path: Path) -> str:
        folder = path if is_saved_model(path) else path.parent
        code = (line.format(path=str(path), folder=str(folder)) for line in self.lines)
        model, small = f"model{self.suffix}", f"model_int8{self.suffix}"
        return "\n".join(
            [
                f"this is {self.kind}. Convert it in Python (pip install {self.packages}):",
                *(f"  {line}" for line in code),
                f"{model} then compiles in float. For an int8 build, run:",
                f"  snugnet quantize {model} --input samples.npy -o {small}",
                f"  snugnet compile {small} --target cortex-m4 --integer-io -o out",
                *["docs/pytorch.md goes on to firmware."] * (self.suffix == ".onnx"),
            ]
        )


def _from_tensorflow(kind: str, imports: str, *lines: str) -> _Recipe:
    write = "pathlib.Path('model.tflite').write_bytes(converter.convert())"
    code = [f"import pathlib, {imports}", *lines, write, _SAMPLES, _SAVE_SAMPLES]
    return _Recipe(kind, "tensorflow", ".tflite", code)


def _from_pytorch(kind: str, load: str, export: str) -> _Recipe:
    code = ["import numpy as np, torch", load, _SAMPLES, export, _SAVE_SAMPLES]
    return _Recipe(kind, "torch onnxscript", ".onnx", code)


# TensorFlow's converter refuses a recurrent layer whose batch is free.
_KERAS = _from_tensorflow(
    "a Keras model",
    "keras, numpy as np, tensorflow as tf",
    "model = keras.models.load_model({path!r}, compile=False)",
    "x = [keras.Input(x.shape[1:], 1, x.dtype) for x in model.inputs]",
    "converter = tf.lite.TFLiteConverter.from_keras_model(keras.Model(x, model(x)))",
)
_SAVED_MODEL = _from_tensorflow(
    "a SavedModel",
    "numpy as np, tensorflow as tf",
    "# If it has an LSTM or a GRU and a free batch, give snugnet its .keras file instead.",
    "converter = tf.lite.TFLiteConverter.from_saved_model({folder!r})",
)

_EXPORT = "torch.onnx.export(model.eval(), (torch.from_numpy(samples[:1]),), 'model.onnx'"
_WEIGHTS = _from_pytorch(
    "a PyTorch model",
    "model = ...  # Build the network, and load {path!r} into it.",
    f"{_EXPORT})",
)
_PYTORCH_BY_MARK = {
    b"/constants.pkl": _from_pytorch(
        "a TorchScript model",
        "model = torch.jit.load({path!r}, 'cpu')",
        f"{_EXPORT}, dynamo=False)",
    ),
    b"torch.nn.modules": _from_pytorch(
        "a pickled PyTorch module",
        "model = torch.load({path!r}, 'cpu', weights_only=False)  # This runs the file's code.",
        f"{_EXPORT})",
    ),
}
_EXPORTED = _from_pytorch(
    "a program from torch.export",
    "program = torch.export.load({path!r})",
    "torch.onnx.export(program, f='model.onnx')",
)

_BY_SUFFIX = {
    **dict.fromkeys([".h5", ".hdf5", ".keras"], _KERAS),
    **dict.fromkeys([".pt", ".pth"], _WEIGHTS),
    ".pb": _SAVED_MODEL,
    ".pt2": _EXPORTED,
}


def describe_foreign(file: ModelFile, content: bytes) -> str:
    """The cause and the remedy, for something that holds no TensorFlow Lite model."""
    path = file if isinstance(file, Path) else Path(file.name)
    suffix = path.suffix.lower()
    if content.startswith(_LFS_POINTER):
        return "this is a Git LFS pointer, not the model itself. Run: git lfs pull"
    if suffix == ".onnx":
        return "this is not an ONNX model. Copy or export it again."

    recipe = _SAVED_MODEL if is_saved_model(path) else _BY_SUFFIX.get(suffix)
    if recipe is None and (suffix in _C_SUFFIXES or (is_text(content) and b";" in content)):
        return (
            "this holds no C array of a TensorFlow Lite model: no list of bytes and no string has "
            "'TFL3' as its bytes 4 to 7. Give the file that defines the array, or the .tflite file."
        )
    if recipe is None:
        return (
            "this is not a TensorFlow Lite model: it lacks the mark 'TFL3' at byte 4. "
            "Convert the model to a .tflite or .onnx file."
        )
    if recipe is _WEIGHTS:
        recipe = next((own for mark, own in _PYTORCH_BY_MARK.items() if mark in content), recipe)
    return recipe.text(path)
