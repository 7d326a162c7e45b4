"""Finding C compilers and running them on generated code."""

import ctypes
import importlib.util
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from snugnet.errors import ToolError
from snugnet.runners.own_pools import self_contained
from snugnet.targets.gpu.program import GpuCode
from snugnet.targets.program import CompiledCode
from snugnet.targets.target import Target

SUPPORT = Path(__file__).parent / "support"
INSTALL_SIM = "In snugnet's folder, run: pip install '.[sim]'"

# Without -Bsymbolic, a user's function named `step` or `gamma` loses to the C library's.
SHARED_LIBRARY = ("-shared", "-fPIC", *(["-Wl,-Bsymbolic"] if sys.platform == "linux" else []))

_ARM_GCC = "arm-none-eabi-gcc"
_LOG_TAIL = 2000


@dataclass(frozen=True)
class Compiler:
    name: str
    command: tuple[str, ...]
    link_flags: tuple[str, ...] = ()

    def run(self, arguments: Sequence[str], folder: Path) -> None:
        try:
            done = subprocess.run(
                [*self.command, "-O2", *arguments],
                cwd=folder,
                capture_output=True,
                text=True,
                errors="replace",
                check=False,
            )
        except OSError as error:
            raise ToolError(
                f"cannot run the C compiler '{self.name}': {error.strerror}. "
                "Install GCC or Clang, or name one in the variable CC."
            ) from None
        if done.returncode:
            raise ToolError(f"{self.name} failed to build the code:\n{done.stderr[-_LOG_TAIL:]}")

    def load(self, library: Path) -> ctypes.CDLL:
        """Load what this compiler built. A function that no source defines is only missed now."""
        try:
            return ctypes.CDLL(str(library))
        except OSError as error:
            _, is_missing, symbol = str(error).partition("undefined symbol: ")
            if is_missing:
                raise ToolError(f"the code calls '{symbol}', which no source defines") from None
            raise ToolError(
                f"what '{self.name}' built does not load on this machine. "
                "If the variable CC names a cross compiler, unset it."
            ) from None


def arm_gcc(target: Target) -> Compiler | None:
    if shutil.which(_ARM_GCC) is None:
        return None

    # Linux distributions package its C library apart, and it is of no use here without one.
    query = [_ARM_GCC, "-print-file-name=nano.specs"]
    specs = subprocess.run(query, capture_output=True, text=True, check=False).stdout.strip()
    if not Path(specs).is_absolute():
        return None
    return Compiler(
        _ARM_GCC, (_ARM_GCC, *target.cpu_flags), ("-nostartfiles", "--specs=nano.specs", "-lm")
    )


def zig(target: Target) -> Compiler | None:
    """Clang from PyPI. Its own runtime library has the C functions that generated code calls."""
    if importlib.util.find_spec("ziglang") is None:
        return None
    flags = ("-g", "-fomit-frame-pointer", "-fno-sanitize=undefined", "-isystem", str(SUPPORT))
    return Compiler("zig cc", (sys.executable, "-m", "ziglang", "cc", *target.zig_flags, *flags))


def cross_compiler(target: Target) -> Compiler | None:
    return arm_gcc(target) or zig(target)


@contextmanager
def needing_sim(target: Target) -> Iterator[None]:
    """Around the import of a module that needs the `sim` extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ToolError(
            f"running {target.name} code needs the package '{error.name}'. {INSTALL_SIM}"
        ) from None


def source_folder(code: CompiledCode | GpuCode) -> AbstractContextManager[Path]:
    return temporary_files((self_contained(code) if isinstance(code, CompiledCode) else code).files)


@contextmanager
def temporary_files(texts: Mapping[str, str]) -> Iterator[Path]:
    with ExitStack() as stack:
        try:
            made = tempfile.TemporaryDirectory(prefix="snugnet-", ignore_cleanup_errors=True)
            folder = Path(stack.enter_context(made))
            for name, text in texts.items():
                (folder / name).write_text(text, encoding="utf-8")
        except OSError as error:
            raise ToolError(
                f"cannot write temporary files: {error.strerror}. "
                "Make room, or name another folder in the variable TMPDIR."
            ) from None
        yield folder


def source_names(code: CompiledCode) -> list[str]:
    return [name for name in self_contained(code).files if name.endswith(".c")]
