"""The NumPy files that commands read and write."""

import io
import tokenize
import warnings
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from snugnet import limits
from snugnet.errors import InputError
from snugnet.files import read_file, write_files

_DAMAGE = (
    *(ValueError, TypeError, EOFError, MemoryError, SyntaxError, tokenize.TokenError),
    *(zipfile.BadZipFile, zlib.error, NotImplementedError, RuntimeError),
)
_LABEL_KEYS = ("label", "labels", "y")


@dataclass(frozen=True)
class InputFiles:
    """Their arrays in order, each with its name in an archive.

    An input may be named as labels are, so only a model with fewer inputs leaves such arrays out.
    """

    arrays: Sequence[tuple[str, NDArray[Any]]]

    @staticmethod
    def load(paths: Sequence[Path]) -> "InputFiles":
        return InputFiles([pair for path in paths for pair in _load(path).items()])

    def inputs(self, count: int) -> list[NDArray[Any]]:
        return [array for key, array in self.arrays if not self._is_label(key, count)]

    def labels(self, count: int) -> NDArray[Any] | None:
        return next((array for key, array in self.arrays if self._is_label(key, count)), None)

    def _is_label(self, key: str, count: int) -> bool:
        return key in _LABEL_KEYS and len(self.arrays) > count


def load_labels(path: Path) -> NDArray[Any]:
    found = _load(path)
    keys = [key for key in found if key in _LABEL_KEYS or len(found) == 1]
    if not keys:
        raise InputError(f"{path}: none of its arrays is named 'label'. Save them with numpy.save.")
    return found[keys[0]]


def _load(path: Path) -> dict[str, NDArray[Any]]:
    content = read_file(path, limits.NUMPY_BYTES)
    try:
        if not content.startswith(b"PK"):
            return {"": _read(io.BytesIO(content))}
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if not archive.namelist():
                raise InputError(f"{path}: this archive holds no array. Save some in it.")
            with limits.of_file(path):
                unpacked = sum(member.file_size for member in archive.infolist())
                limits.NUMPY_BYTES.check(unpacked, "unpacked, it has", "Save fewer samples")
            return {
                name.removesuffix(".npy"): _read(archive.open(name)) for name in archive.namelist()
            }
    except _DAMAGE:
        raise InputError(
            f"{path}: this is not a whole .npy or .npz file of numbers. Save it with numpy.save."
        ) from None


def _read(file: IO[bytes]) -> NDArray[Any]:
    # A header is parsed as Python, which warns of odd text.
    with warnings.catch_warnings(action="ignore"):
        return np.lib.format.read_array(file, allow_pickle=False)


def save_outputs(path: Path, outputs: Sequence[NDArray[Any]]) -> None:
    """As `numpy.savez` does, but with no time stamps, so that equal outputs give equal files."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for number, output in enumerate(outputs):
            with archive.open(
                zipfile.ZipInfo(f"output_{number}.npy"), "w", force_zip64=True
            ) as file:
                np.lib.format.write_array(file, output)
    write_files({path: content.getvalue()})
