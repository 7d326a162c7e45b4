"""A package's files: the code under src/, and its kind's templates filled in."""

from collections.abc import Iterator
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from snugnet.boards import Board
from snugnet.codegen.program import CpuCode
from snugnet.packages.kinds import KINDS
from snugnet.packages.settings import PackageSettings
from snugnet.packages.stamps import blank_stamp, stamped

SOURCES = "src"
_TEMPLATES = Path(__file__).parent / "templates"

_AT_O2 = """\
/* A package cannot set this tool's flags, and the reported speed and stack are those of -O2. */
#if defined(__OPTIMIZE_SIZE__) && !defined(__clang__) && !defined({M}_KEEP_OS)
#pragma GCC optimize("O2")
#endif"""


def package_files(
    package: str, code: CpuCode, board: Board | None, flash_bytes: int
) -> dict[str, str]:
    """The header comes first, as in the build's own files."""
    settings, files = PackageSettings(code, board, flash_bytes), {}
    for name, text in code.files.items():
        if name in settings.kernel_sources and not KINDS[package].sets_flags:
            banner, _, rest = text.partition("\n")
            text = f"{banner}\n\n{_AT_O2.format(M=code.name.upper())}\n{rest}"
        files[f"{SOURCES}/{name}"] = text

    environment = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    context = {
        "build": settings,
        "name": code.name,
        "macro": code.name.upper(),
        "stamp": blank_stamp(code.name),
    }
    for template, path in _templates(package, code.name):
        # A template that this build has no use for comes out empty.
        if text := environment.get_template(template).render(context):
            files[path] = stamped(path, text)
    return files


def template_paths(prefix: str) -> list[str]:
    """Where a package of any kind may have a manifest or an example."""
    return [path for package in KINDS for _, path in _templates(package, prefix)]


def _templates(package: str, prefix: str) -> Iterator[tuple[str, str]]:
    folder = _TEMPLATES / package
    for name in sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*.in")):
        yield f"{package}/{name}", name.removesuffix(".in").replace("NAME", prefix)
