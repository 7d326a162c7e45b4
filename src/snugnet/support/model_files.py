"""A model as a caller gives it: the path of its file, or that file's bytes."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from snugnet.support import limits
from snugnet.support.arguments import expect
from snugnet.support.errors import InputError
from snugnet.support.files import read_file

GivenModel = str | os.PathLike[str] | bytes | bytearray | memoryview


@dataclass(frozen=True)
class ModelBytes:
    """Stands where a path does. It has no folder, so no weights lie beside it."""

    content: bytes = field(repr=False)

    name = stem = "model"
    suffix = ""

    def __str__(self) -> str:
        return "the model's bytes"


ModelFile = Path | ModelBytes


def model_file(given: object) -> ModelFile:
    if isinstance(given, str | os.PathLike):
        return Path(given)
    if not isinstance(given, bytes | bytearray | memoryview):
        expect.refuse("the model", given, "a path or bytes")

    content = bytes(given)
    if not content:
        raise InputError("the model has no bytes. Read its file again.")
    limits.FILE_BYTES.check(len(content), "the model has")
    return ModelBytes(content)


def read_model(file: ModelFile) -> bytes:
    """A SavedModel is a folder, and gives no bytes. Any other folder is refused."""
    if isinstance(file, ModelBytes):
        return file.content
    return b"" if is_saved_model(file) else read_file(file)


def is_saved_model(path: Path) -> bool:
    return os.path.isfile(path / "saved_model.pb")  # noqa: PTH113 (it never raises)
