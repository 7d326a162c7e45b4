"""Link generated code for an emulated core, and read the image."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from snugnet.errors import ToolError
from snugnet.runners.toolchain import INSTALL_SIM, SUPPORT, Compiler, cross_compiler, source_names
from snugnet.targets.program import CompiledCode


@dataclass(frozen=True)
class Section:
    name: str
    address: int
    content: bytes
    is_ram: bool
    is_stored: bool


@dataclass(frozen=True)
class Image:
    path: Path
    sections: list[Section]
    symbols: dict[str, int]


def require_cross_compiler(code: CompiledCode) -> Compiler:
    compiler = cross_compiler(code.target)
    if compiler is None:
        raise ToolError(f"building {code.target.name} code needs an Arm compiler. {INSTALL_SIM}")
    return compiler


def link(
    code: CompiledCode, folder: Path, compiler: Compiler, layout: str, arguments: Sequence[str]
) -> Image:
    """The folder holds the sources, and `layout` names a linker script among the support files."""
    functions = [f"{code.name}_{f.name}" for f in (code.program.run, *code.program.accessors)]
    script = (SUPPORT / layout).read_text(encoding="utf-8")
    (folder / "image.ld").write_text(f"EXTERN({' '.join(functions)})\n{script}", "utf-8")

    linking = ["-T", "image.ld", "-Wl,--gc-sections", *compiler.link_flags]
    compiler.run([*arguments, *source_names(code), *linking, "-o", "image"], folder)
    return _read(folder / "image")


def _read(path: Path) -> Image:
    with path.open("rb") as file:
        elf = ELFFile(file)
        sections = [
            Section(
                section.name,
                section["sh_addr"],
                section.data(),
                is_ram=bool(section["sh_flags"] & SH_FLAGS.SHF_WRITE),
                is_stored=section["sh_type"] != "SHT_NOBITS",
            )
            for section in elf.iter_sections()
            if section["sh_flags"] & SH_FLAGS.SHF_ALLOC and section["sh_size"]
        ]
        table = elf.get_section_by_name(".symtab")
        assert isinstance(table, SymbolTableSection)
        return Image(path, sections, {s.name: s["st_value"] for s in table.iter_symbols()})
