"""Link generated code for an emulated core, and read the image."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from snugnet.codegen.program import CpuCode
from snugnet.runners.toolchain import SUPPORT, Compiler, source_names


@dataclass(frozen=True)
class Section:
    name: str
    address: int
    content: bytes
    is_ram: bool
    is_stored: bool


def stored_bytes(sections: Iterable[Section]) -> int:
    return sum(len(section.content) for section in sections if section.is_stored)


@dataclass(frozen=True)
class Image:
    """A linked program, or an object file."""

    path: Path
    sections: list[Section]
    symbols: dict[str, int]
    undefined: list[str]


def link(
    code: CpuCode, folder: Path, compiler: Compiler, layout: str, arguments: Sequence[str]
) -> Image:
    """The folder holds the sources, and `layout` names a linker script among the support files."""
    functions = [f"{code.name}_{entry}" for entry in code.program.entries]
    script = (SUPPORT / layout).read_text(encoding="utf-8")
    (folder / "image.ld").write_text(f"EXTERN({' '.join(functions)})\n{script}", "utf-8")

    linking = ["-T", "image.ld", "-Wl,--gc-sections", *compiler.link_flags]
    compiler.run([*arguments, *source_names(code), *linking, "-o", "image"], folder)
    return read_image(folder / "image")


def read_image(path: Path) -> Image:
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
        named = [symbol for symbol in table.iter_symbols() if symbol.name]
        defined = {s.name: s["st_value"] for s in named if s["st_shndx"] != "SHN_UNDEF"}
        return Image(path, sections, defined, [s.name for s in named if s.name not in defined])
