"""The outside programs that snugnet asks for."""

import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from snugnet.support.errors import ToolError

LOG_TAIL = 2000
"""How many characters of a failed program's log a message quotes."""

ZIG_CC = (sys.executable, "-m", "ziglang", "cc")
"""Clang from PyPI, which the extra `sim` installs."""


def has_zig() -> bool:
    return importlib.util.find_spec("ziglang") is not None


def command_in(variable: str) -> list[str]:
    """The words of a command in the environment. A program's path alone needs no quotes."""
    text = os.environ.get(variable, "").strip()
    words = [text] if text and shutil.which(text) else _words(text, variable)
    if words and Path(words[0]).name != words[0] and shutil.which(words[0]):
        words[0] = str(Path(words[0]).absolute())  # Compilers run in a temporary folder.
    return words


def _words(text: str, variable: str) -> list[str]:
    words = shlex.shlex(text, posix=True)
    words.whitespace_split, words.commenters = True, ""
    if sys.platform == "win32":
        words.escape, words.quotes = "", '"'  # Backslashes and apostrophes are parts of paths.
    try:
        return list(words)
    except ValueError:
        raise ToolError(
            f"the variable {variable} has a quote that is not closed. Mend or unset it."
        ) from None


def host_compiler() -> list[str]:
    """The command for this machine's C compiler: `CC`, as with make, the usual names, or zig.

    Zig comes first on Windows, where a `gcc` may make 32-bit code and a `clang` takes MSVC's ways.
    """
    if chosen := command_in("CC"):
        return chosen
    found = next(filter(shutil.which, ("cc", "gcc", "clang")), None)
    prefers_zig = found is None or sys.platform == "win32"
    return list(ZIG_CC) if prefers_zig and has_zig() else [found or "cc"]


def run_program(command: Sequence[str | Path], folder: Path | None = None) -> str:
    """Return what it prints."""
    name = Path(command[0]).name
    try:
        done = subprocess.run(
            command, cwd=folder, capture_output=True, text=True, errors="replace", check=False
        )
    except OSError as error:
        raise ToolError(f"cannot run the program '{name}': {error.strerror}.") from None
    if done.returncode:
        raise ToolError(f"{name} failed:\n{done.stderr[-LOG_TAIL:].rstrip()}")
    return done.stdout
