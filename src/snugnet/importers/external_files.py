"""The weights that a model keeps in other files, which must lie in the model's folder."""

import os
import stat
from pathlib import Path, PureWindowsPath

from snugnet.support import limits
from snugnet.support.errors import InputError
from snugnet.support.model_files import ModelFile
from snugnet.support.text import brief


class ExternalFiles:
    def __init__(self, model: ModelFile) -> None:
        self._model = model
        self._total = 0
        self._names: set[str] = set()

    @property
    def sources(self) -> tuple[Path, ...]:
        """The model's own file, and those that have been read."""
        if not isinstance(self._model, Path):
            return ()
        own = self._model.absolute()
        return own, *(own.parent / name for name in sorted(self._names))

    def read(self, tensor: str, name: str, offset: int, length: int | None) -> bytes:
        """A tensor's bytes from the file `name`. Without a length, they reach to its end."""
        if not isinstance(self._model, Path):
            remedy = "Give the model's path instead."
            raise InputError(f"{self._model}: its weights are in other files. {remedy}")
        try:
            path = _confined(self._model.parent, name)
            size = path.stat().st_size
            length = max(size - offset, 0) if length is None else length
            if offset + length > size:
                raise ValueError(f"it has {size:,} bytes, and not {offset + length:,}")

            self._names.add(name)
            self._total += length
            limits.CONSTANT_BYTES.check(self._total, "its weights in other files take")
            with path.open("rb") as file:
                file.seek(offset)
                return file.read(length)
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise self.unreadable(tensor, name, str(cause)) from None

    def unreadable(self, tensor: str, name: str, cause: str) -> InputError:
        return InputError(
            f"{self._model}: cannot read {brief(tensor)} from the file {brief(name)}: {cause}. "
            "Keep that file, whole, in the model's folder."
        )


def _confined(folder: Path, name: str) -> Path:
    written = PureWindowsPath(name)  # This class takes either kind of slash, and drives.
    path = Path(os.path.realpath(folder / name))
    if written.anchor or ".." in written.parts or not path.is_relative_to(os.path.realpath(folder)):
        raise ValueError("that leads out of the model's folder")
    if not stat.S_ISREG(path.stat().st_mode):
        raise ValueError("that is not a plain file")
    return path
