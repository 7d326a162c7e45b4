"""The weights that an ONNX model keeps in other files. Those must lie in the model's folder."""

import os
import stat
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from onnx import TensorProto

from snugnet import limits
from snugnet.errors import InputError
from snugnet.text import brief

_MOST_DIGITS = 20


@dataclass(frozen=True)
class _Stretch:
    file: Path
    offset: int
    length: int

    def read(self) -> bytes:
        with self.file.open("rb") as file:
            file.seek(self.offset)
            return file.read(self.length)


def load_external_data(model: Path, tensors: Sequence[TensorProto]) -> None:
    """Afterwards no tensor names a file, so the onnx package never opens one."""
    external = [tensor for tensor in tensors if tensor.data_location == TensorProto.EXTERNAL]
    tensor = TensorProto()
    try:
        stretches = []
        for tensor in external:
            stretches.append(_stretch(model.parent, _entries(tensor)))
        total = sum(stretch.length for stretch in stretches)
        limits.CONSTANT_BYTES.check(total, "its weights in other files take")

        for tensor, stretch in zip(external, stretches, strict=True):
            tensor.raw_data, tensor.data_location = stretch.read(), TensorProto.DEFAULT
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        location = brief(_entries(tensor).get("location", ""))
        raise InputError(
            f"{model}: cannot read {brief(tensor.name)} from the file {location}: {cause}. "
            "Keep that file, whole, in the model's folder."
        ) from None


def _entries(tensor: TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data}


def _stretch(folder: Path, entries: dict[str, str]) -> _Stretch:
    file = _inside(folder, entries.get("location", ""))
    status = file.stat()
    if not stat.S_ISREG(status.st_mode):
        raise ValueError("that is not a plain file")

    offset = _number(entries, "offset", 0)
    length = _number(entries, "length", max(status.st_size - offset, 0))
    if offset + length > status.st_size:
        raise ValueError(f"it has {status.st_size:,} bytes, and not {offset + length:,}")
    return _Stretch(file, offset, length)


def _inside(folder: Path, location: str) -> Path:
    written = PureWindowsPath(location)  # It takes either kind of slash, and drives.
    if not written.anchor and ".." not in written.parts:
        file = Path(os.path.realpath(folder / location))
        if file.is_relative_to(os.path.realpath(folder)):
            return file
    raise ValueError("that leads out of the model's folder")


def _number(entries: dict[str, str], key: str, default: int) -> int:
    text = entries.get(key, str(default))
    if not (text.isascii() and text.isdigit() and len(text) <= _MOST_DIGITS):
        raise ValueError(f"the {key} {brief(text)} is not a number of bytes")
    return int(text)
