"""A Python file that defines a sketch. It is run, and so trusted as a plugin is."""

import os
import site
import sys
import traceback
from collections.abc import Iterator
from contextlib import chdir, contextmanager, redirect_stdout
from contextvars import ContextVar
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from snugnet.importers.sketched import SketchedModel, Sketching
from snugnet.support.errors import InputError, InternalError, SnugnetError
from snugnet.support.files import read_file
from snugnet.support.plugins import run_as_module
from snugnet.support.text import printable

_NAME = "sketch"
_OPENED: ContextVar[list[Path]] = ContextVar("opened")


def read_sketch(path: Path) -> SketchedModel:
    source = read_file(path)
    try:
        with _as_a_script(path) as read:
            variables = vars(run_as_module(path, source))
    except InternalError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(_described(error, path)) from error

    try:
        model = _only_sketch(variables).as_model()
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return replace(model, path=path, sources=tuple(dict.fromkeys([path.absolute(), *read])))


def _only_sketch(variables: dict[str, Any]) -> Sketching:
    found = {name: x for name, x in variables.items() if issubclass(type(x), Sketching)}
    if not found:
        raise InputError(
            f"it leaves no sketch in a variable. Write `{_NAME} = snugnet.Sketch()` at its top "
            'level, and not under `if __name__ == "__main__"`.'
        )
    if _NAME not in found and len(set(map(id, found.values()))) > 1:
        raise InputError(f"it has the sketches {', '.join(found)}. Name one `{_NAME}`.")
    sketch: Sketching = found.get(_NAME, next(iter(found.values())))
    return sketch


def _described(error: BaseException, path: Path) -> str:
    """The last of the user's lines that ran, which may be in a module beside the file, and why."""
    frames = traceback.walk_tb(error.__traceback__)
    places = [(frame.f_code.co_filename, line) for frame, line in frames]
    if isinstance(error, SyntaxError):
        places.append((error.filename or str(path), error.lineno or 1))
        cause = f"{type(error).__name__}: {error.msg}"
    elif isinstance(error, SystemExit):
        cause = 'it exits. Keep what only a script does under `if __name__ == "__main__"`.'
    elif isinstance(error, SnugnetError):
        cause = getattr(error, "cause", str(error))  # An error of the IR starts with its line.
    else:
        cause = printable(f"{type(error).__name__}: {error}".removesuffix(": "))

    theirs = [f"{file}:{line}" for file, line in places if _is_users(Path(file))]
    return f"{theirs[-1] if theirs else path}: {cause}"


@contextmanager
def _as_a_script(path: Path) -> Iterator[list[Path]]:
    """The file may import its neighbours. Afterwards the list holds the user's files that it read.

    What it prints goes to stderr, where it cannot spoil `--json`. A change of folder ends with it.
    """
    _watch_opening()
    read: list[Path] = []
    folder, arguments, modules = path.resolve().parent, sys.argv, set(sys.modules)
    search_path = sys.path.copy()
    sys.path.insert(0, str(folder))
    sys.argv, watch = [str(path)], _OPENED.set(read)
    try:
        with redirect_stdout(sys.stderr), chdir(os.curdir):
            yield read
    finally:
        _OPENED.reset(watch)
        sys.argv = arguments
        sys.path[:] = search_path

        # An import may open only the cached bytecode. A neighbour is run anew the next time.
        for name in sorted(sys.modules.keys() - modules):
            file = getattr(sys.modules[name], "__file__", None)
            if file and _is_users(Path(file)):
                read.append(Path(file).absolute())
                is_neighbour = Path(file).resolve().is_relative_to(folder)
                if is_neighbour and Path(file) != path.absolute():
                    del sys.modules[name]
        read[:] = [file for file in read if _is_users(file) and file.suffix != ".pyc"]


@cache
def _watch_opening() -> None:
    """Python announces each `open`, whichever library calls it."""

    def notice(event: str, details: tuple[Any, ...]) -> None:
        if event == "open" and (opened := _OPENED.get(None)) is not None:
            file, _, flags = details
            if not isinstance(file, int) and not flags & (os.O_WRONLY | os.O_RDWR):
                opened.append(Path(os.fsdecode(file)).absolute())

    sys.addaudithook(notice)


def _is_users(file: Path) -> bool:
    """Whether it is a stored file that is not a part of Python, of a package or of snugnet."""
    real = Path(os.path.realpath(file))
    is_stored = os.path.isfile(real) and real.stat().st_size > 0  # noqa: PTH113 (it never raises)
    return is_stored and not any(map(real.is_relative_to, _installed()))


@cache
def _installed() -> list[Path]:
    own, standard = Path(__file__).parent.parent, Path(os.__file__).parent
    packages = map(Path, [*site.getsitepackages(), site.getusersitepackages()])
    return [folder.resolve() for folder in (own, standard, *packages)]
