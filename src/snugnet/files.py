"""Reading users' files, and writing results so that a failure leaves earlier ones whole."""

import contextlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from snugnet.errors import InputError

_MARK_WITHIN = 1024


def read_file(path: Path) -> bytes:
    """The bytes of a file that must exist and hold something."""
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        raise InputError(f"{path}: there is no such file. Check the path.") from None
    except IsADirectoryError:
        raise InputError(f"{path}: this is a folder. Name a file.") from None
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}.") from None

    if not content:
        raise InputError(f"{path}: the file is empty. Save or copy it again.")
    return content


def refuse_to_overwrite(output: Path, inputs: Iterable[Path]) -> None:
    for source in inputs:
        if output.exists() and source.exists() and output.samefile(source):
            raise InputError(f"{output}: this is also an input. Choose another output path.")


def refuse_to_replace_others_work(path: Path, mark: bytes) -> None:
    """A file that is already there must be empty, or start with snugnet's mark."""
    start = _start_of(path)
    if start and mark not in start:
        raise InputError(
            f"{path}: snugnet did not write this file, so it will not replace it. "
            "Choose another folder or --name."
        )


def remove_own_work(path: Path, mark: bytes) -> None:
    if mark in _start_of(path):
        try:
            path.unlink()
        except OSError as error:
            raise InputError(
                f"{path}: it is out of date, but cannot be removed: {error.strerror}."
            ) from None


def _start_of(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(_MARK_WITHIN)
    except OSError:
        return b""


def write_files(contents: Mapping[Path, bytes]) -> None:
    """Write every file beside its place first, and move them in only when all are complete."""
    drafts: dict[Path, Path] = {}
    path = Path()
    try:
        for path, content in contents.items():
            if path.is_dir():
                raise InputError(f"{path}: this is a folder, so a file cannot be written there.")
            path.parent.mkdir(parents=True, exist_ok=True)
            drafts[path] = path.with_name(f".{path.name}.{os.getpid()}.draft")
            drafts[path].write_bytes(content)

        for path, draft in drafts.items():
            draft.replace(path)
    except (FileExistsError, NotADirectoryError):
        raise InputError(f"{path.parent}: a file is in the way of this folder.") from None
    except OSError as error:
        raise InputError(f"{path}: cannot write it: {error.strerror}.") from None
    finally:
        for draft in drafts.values():
            with contextlib.suppress(OSError):
                draft.unlink()
