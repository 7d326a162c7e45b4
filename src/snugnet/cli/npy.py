"""The NumPy files that commands read and write."""

import io
import tokenize
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from snugnet.errors import InputError
from snugnet.files import read_file, write_files

_DAMAGE = (
    *(ValueError, TypeError, EOFError, MemoryError, SyntaxError, tokenize.TokenError),
    *(zipfile.BadZipFile, zlib.error, NotImplementedError, RuntimeError),
)
_LABEL_KEYS = ("label", "labels", "y")


def load_inputs(paths: Sequence[Path]) -> list[NDArray[Any]]:
    """An .npz archive gives all of its arrays in order, but for its labels."""
    return [array for path in paths for key, array in _load(path).items() if key not in _LABEL_KEYS]


def load_labels(path: Path | None, inputs: Sequence[Path]) -> NDArray[Any] | None:
    """From their own file, or else from an archive of inputs."""
    found = {
        key: array for each in ([path] if path else inputs) for key, array in _load(each).items()
    }
    keys = [key for key in found if key in _LABEL_KEYS or (path and len(found) == 1)]
    if path and not keys:
        raise InputError(f"{path}: none of its arrays is named 'label'. Save them with numpy.save.")
    return found[keys[0]] if keys else None


def _load(path: Path) -> dict[str, NDArray[Any]]:
    content = read_file(path)
    try:
        if not content.startswith(b"PK"):
            return {"": _read(io.BytesIO(content))}
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return {
                name.removesuffix(".npy"): _read(archive.open(name)) for name in archive.namelist()
            }
    except _DAMAGE:
        raise InputError(
            f"{path}: this is not a whole .npy or .npz file of numbers. Save it with numpy.save."
        ) from None


def _read(file: IO[bytes]) -> NDArray[Any]:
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
