"""Measure the flash that a build's code takes, where a cross compiler is at hand."""

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from snugnet.errors import ToolError
from snugnet.runners.measurements import CodeSize
from snugnet.runners.toolchain import Compiler, cross_compiler, source_folder
from snugnet.targets.c.files import code_file
from snugnet.targets.gpu.program import GpuCode
from snugnet.targets.program import CompiledCode

_UNWIND_TABLES = ".ARM.ex"


def measure_code(code: CompiledCode | GpuCode) -> CodeSize | None:
    if isinstance(code, GpuCode):
        return None
    compiler = cross_compiler(code.target) if code.target.is_emulated else None
    if compiler is None:
        return None

    try:
        return _measured(code, compiler)
    except ToolError:
        return None


def _measured(code: CompiledCode, compiler: Compiler) -> CodeSize:
    with source_folder(code) as folder:
        compiler.run(["-c", code_file(code.name), "-o", "code.o"], folder)
        with (folder / "code.o").open("rb") as file:
            image = ELFFile(file)
            size = sum(
                section["sh_size"]
                for section in image.iter_sections()
                if section["sh_flags"] & SH_FLAGS.SHF_ALLOC
                and section["sh_type"] != "SHT_NOBITS"
                and not section.name.startswith(_UNWIND_TABLES)
            )
            table = image.get_section_by_name(".symtab")
            assert isinstance(table, SymbolTableSection)
            wanted = [s.name for s in table.iter_symbols() if s["st_shndx"] == "SHN_UNDEF"]

    calls = (name for name in wanted if name and not name.startswith((f"{code.name}_", "_")))
    return CodeSize(size, compiler.name, tuple(calls))
