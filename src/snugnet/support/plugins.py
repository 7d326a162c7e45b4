"""Users' own Python files, which register custom operators and planning algorithms."""

import os
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

from snugnet.support.arguments import expect
from snugnet.support.errors import InputError, SnugnetError
from snugnet.support.files import read_file
from snugnet.support.text import printable

FileName = str | os.PathLike[str]


def load_plugins(files: FileName | Iterable[FileName] | None) -> None:
    """Run each file as a module. What it registers lasts as long as the process."""
    if files is None:
        return
    for file in [files] if isinstance(files, str | os.PathLike) else expect.items("plugin", files):
        _load(expect.path("a plugin", file))


def _load(path: Path) -> None:
    source = read_file(path)
    try:
        run_as_module(path, source)
    except (Exception, SystemExit) as error:
        raise InputError(f"{path}: the plugin failed to load: {describe_failure(error)}") from error


def run_as_module(path: Path, source: bytes) -> ModuleType:
    module = ModuleType(f"_snugnet_plugin_{path.stem}")
    module.__file__ = str(path.absolute())
    sys.modules[module.__name__] = module  # Dataclasses look their module up there.
    exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    return module


def describe_failure(error: BaseException) -> str:
    """An error from a user's code, with the last line of that code that ran."""
    if isinstance(error, SnugnetError):
        return str(error)
    cause = printable(f"{type(error).__name__}: {error}")
    if isinstance(error, SyntaxError):
        return cause

    theirs = [
        (frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not frame.f_globals.get("__name__", "").startswith("snugnet.")
    ]
    in_same_file = [f"{file}:{line}: " for file, line in theirs if file == theirs[0][0]]
    return "".join(in_same_file[-1:]) + cause
