"""Finding C compilers and running them on generated code."""

import ctypes
import os
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from snugnet.codegen.program import CpuCode
from snugnet.runners.own_pools import self_contained
from snugnet.runners.xtensa import debian
from snugnet.support.errors import ToolError
from snugnet.support.programs import LOG_TAIL, ZIG_CC, has_zig, host_compiler
from snugnet.targets.host import OPENMP_FLAG
from snugnet.targets.target import Target

SUPPORT = Path(__file__).parent / "support"
INSTALL_SIM = 'In snugnet\'s folder, run: pip install ".[sim]"'

LIBRARY_SUFFIX = ".dll" if sys.platform == "win32" else ".so"

# Without -Bsymbolic, a user's function named `step` or `gamma` loses to the C library's.
_SHARED_LIBRARY = ("-shared", "-fPIC", *(["-Wl,-Bsymbolic"] if sys.platform == "linux" else []))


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
                f"Install GCC or Clang, name one in the variable CC, or take zig's. {INSTALL_SIM}"
            ) from None
        if done.returncode:
            raise ToolError(f"{self.name} failed to build the code:\n{done.stderr[-LOG_TAIL:]}")

    def load(self, library: Path) -> ctypes.CDLL:
        """Load what this compiler built. A function that no source defines is only missed now."""
        try:
            # With this mode, Windows looks on the PATH for a compiler's runtime libraries.
            return ctypes.CDLL(str(library), winmode=0)
        except OSError as error:
            _, is_missing, symbol = str(error).partition("undefined symbol: ")
            if is_missing:
                raise ToolError(f"the code calls '{symbol}', which no source defines") from None
            raise ToolError(
                f"what '{self.name}' built does not load on this machine. "
                "If the variable CC names a cross compiler, unset it."
            ) from None


def native_compiler() -> Compiler:
    command = tuple(host_compiler())
    return Compiler("zig cc" if command == ZIG_CC else command[0], command)


def library_arguments(files: Iterable[str]) -> list[str]:
    return [*_SHARED_LIBRARY, *(name for name in files if name.endswith(".c")), "-lm"]


def host_library(files: Mapping[str, str], flags: Sequence[str]) -> ctypes.CDLL:
    """Build C files with this machine's compiler, and load them."""
    compiler, name = native_compiler(), f"code{LIBRARY_SUFFIX}"
    arguments = [*flags, *library_arguments(files), "-o", name]

    with temporary_files(files) as folder:
        try:
            compiler.run(arguments, folder)
        except ToolError:
            if OPENMP_FLAG not in flags:
                raise
            compiler.run([each for each in arguments if each != OPENMP_FLAG], folder)
            warnings.warn(f"{compiler.name} has no OpenMP, so one thread runs", stacklevel=2)
        return compiler.load(folder / name)


def cross_gcc(target: Target) -> Compiler | None:
    """ESP-IDF's comes first, since it is the one that builds the user's firmware."""
    return esp_idf_gcc(target) or debian_xtensa_gcc(target) or _packaged_gcc(target)


def esp_idf_gcc(target: Target) -> Compiler | None:
    """The one on the PATH, or else the last that ESP-IDF's installer has installed."""
    tools = target.platform.toolchain
    if tools is None or not tools.esp_idf_gcc:
        return None

    name, *flags = tools.esp_idf_gcc
    home = Path(os.environ.get("IDF_TOOLS_PATH") or os.path.expanduser("~/.espressif"))  # noqa: PTH111
    folders = sorted(home.glob("tools/*-elf/*/*/bin"), key=os.path.getmtime, reverse=True)
    found = shutil.which(name) or shutil.which(name, path=os.pathsep.join(map(str, folders)))
    if found is None:
        return None
    link_flags = (str(SUPPORT / "errno.c"), *tools.link_flags)
    return Compiler(name, (str(Path(found).absolute()), *flags), link_flags)


def debian_xtensa_gcc(target: Target) -> Compiler | None:
    """What `snugnet install-xtensa` makes."""
    platform, folder = target.platform, debian.tools_folder()
    if platform.cpu_model not in debian.LX_GENERATIONS or not os.path.isdir(folder):  # noqa: PTH112
        return None
    assert platform.toolchain is not None
    command = (*debian.gcc_command(folder, platform.cpu_model), *platform.flags)
    return Compiler("Debian's Xtensa GCC", command, platform.toolchain.link_flags)


def _packaged_gcc(target: Target) -> Compiler | None:
    tools = target.platform.toolchain
    if tools is None or not tools.gcc or shutil.which(tools.gcc) is None:
        return None

    query = [tools.gcc, f"-print-file-name={tools.c_library}"]
    found = subprocess.run(query, capture_output=True, check=False).stdout.strip()
    if not Path(found.decode(errors="replace")).is_absolute():
        return None
    return Compiler(tools.gcc, (tools.gcc, *target.platform.flags), tools.link_flags)


def zig(target: Target) -> Compiler | None:
    """Clang from PyPI. Its own runtime library has the C functions that generated code calls."""
    tools = target.platform.toolchain
    if tools is None or not tools.zig_flags or not has_zig():
        return None
    flags = ("-g", "-fomit-frame-pointer", "-fno-sanitize=undefined", "-isystem", str(SUPPORT))
    return Compiler("zig cc", (*ZIG_CC, *tools.zig_flags, *flags))


def cross_compiler(target: Target) -> Compiler | None:
    """None if the target needs none, or none is installed."""
    return cross_gcc(target) or zig(target)


def required_cross_compiler(target: Target) -> Compiler:
    if compiler := cross_compiler(target):
        return compiler
    tools, remedy = target.platform.toolchain, INSTALL_SIM
    if tools is not None and not tools.zig_flags:
        remedy = (
            f"Put ESP-IDF's {tools.esp_idf_gcc[0]} on the PATH, "
            "or on Debian run: snugnet install-xtensa"
        )
    raise ToolError(f"building {target.name} code needs a cross compiler. {remedy}")


def source_folder(code: CpuCode) -> AbstractContextManager[Path]:
    return temporary_files(self_contained(code).files)


@contextmanager
def temporary_files(texts: Mapping[str, str]) -> Iterator[Path]:
    with ExitStack() as stack:
        try:
            made = tempfile.TemporaryDirectory(prefix="snugnet-", ignore_cleanup_errors=True)
            folder = Path(stack.enter_context(made))
            stack.callback(_set_aside_loaded, folder)
            for name, text in texts.items():
                (folder / name).write_text(text, encoding="utf-8")
        except OSError as error:
            raise ToolError(
                f"cannot write temporary files: {error.strerror}. "
                "Make room, or name another folder in the variable TMPDIR."
            ) from None
        yield folder


def _set_aside_loaded(folder: Path) -> None:
    """Windows moves a DLL that is loaded, but deletes it only once its process has ended."""
    for library in folder.glob("*.dll"):
        aside = folder.with_name("snugnet-loaded")
        for earlier in aside.glob("*.dll"):
            with suppress(OSError):
                earlier.unlink()
        with suppress(OSError):
            aside.mkdir(exist_ok=True)
            library.rename(aside / f"{folder.name}-{library.name}")


def source_names(code: CpuCode) -> list[str]:
    return [name for name in self_contained(code).files if name.endswith(".c")]
