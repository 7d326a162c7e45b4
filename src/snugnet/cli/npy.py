"""The NumPy files that commands read and write."""

import io
import tokenize
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.errors import InputError
from snugnet.files import read_file, write_files


def load_array(path: Path) -> NDArray[Any]:
    content = read_file(path)
    try:
        return np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
    except (ValueError, TypeError, EOFError, MemoryError, SyntaxError, tokenize.TokenError):
        cause = (
            "an .npz archive" if content.startswith(b"PK") else "not a whole .npy file of numbers"
        )
        raise InputError(f"{path}: this is {cause}. Save one array with numpy.save.") from None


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
