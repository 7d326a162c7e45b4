"""Measure the flash that a build's code takes, where a cross compiler is at hand."""

from contextlib import suppress
from typing import Any

from snugnet.codegen.c.code_bound import for_any_compiler
from snugnet.codegen.c.files import constants_file
from snugnet.codegen.program import CompiledCode, CpuCode
from snugnet.runners.image import link, read_image, stored_bytes
from snugnet.runners.measurements import CodeSize
from snugnet.runners.toolchain import Compiler, cross_compiler, cross_gcc, source_folder
from snugnet.schedule.memories import Memories
from snugnet.support.errors import DoesNotFitError, ToolError
from snugnet.support.text import quoted

_UNWIND = (".ARM.ex", ".eh_frame")
"""Firmware in C discards these tables."""


class ShortOfFlashError(DoesNotFitError):
    def __init__(self, message: str, need: int = 0, room: int = 0) -> None:
        super().__init__(message)
        self.need, self.room = need, room


def measure_code(code: CompiledCode[Any]) -> CodeSize | None:
    """Compile all the sources but the constants to objects. None without a cross compiler."""
    if (compiler := cross_compiler(code.target)) is None:
        return None
    sources = [x for x in code.files if x.endswith(".c") and x != constants_file(code.name)]
    try:
        with source_folder(code) as folder:
            compiler.run(["-c", *sources], folder)
            objects = [read_image((folder / source).with_suffix(".o")) for source in sources]
    except ToolError:
        return None

    sections = (x for each in objects for x in each.sections if not x.name.startswith(_UNWIND))
    defined = {name for each in objects for name in each.symbols}
    wanted = dict.fromkeys(x for each in objects for x in each.undefined if x not in defined)
    foreign = (x for x in wanted if not x.startswith((f"{code.name}_", "__aeabi_unwind")))
    calls = dict.fromkeys("helpers for the compiler" if x.startswith("_") else x for x in foreign)
    return CodeSize(stored_bytes(sections), compiler.name, tuple(calls))


def check_flash_fits(code: CpuCode, estimate: int, flash: int) -> None:
    constants = code.program.constant_bytes
    size, how = _deciding_size(code, estimate, flash - constants)
    if (need := constants + size) > flash:
        remedy = f"Allow at least --flash {need}."
        if size > estimate:
            # A higher limit would only bring in larger kernels.
            remedy = f"The kernels were chosen for {estimate:,}, which is about GCC 12's most."
        raise ShortOfFlashError(
            f"the model needs {need:,} bytes of flash, which is {need - flash:,} more than "
            f"{flash:,}.\nThe constants take {constants:,} bytes, and the code {how}.\n{remedy}",
            need,
            flash,
        )


def check_code_fits(code: CpuCode, estimate: int, memories: Memories) -> None:
    """Into the place that a board has for it."""
    pool, own = memories.code_pool, memories.board and memories.board.code
    if pool is not None and pool.size_bytes is not None:
        constants = next(x.used_bytes for x in code.program.pools if x.name == pool.name)
        room, setting = pool.size_bytes - constants, quoted(pool.name)
        place = f"the board's {setting} has {room:,} beside {constants:,} of constants"
    elif isinstance(own, int):
        constants, room, setting = 0, own, "the board file's `code`"
        place = f"the board has {room:,} for it"
    else:
        return

    size, how = _deciding_size(code, estimate, room)
    if size > room:
        raise ShortOfFlashError(
            f"the code {how}, and {place}.\nGive {setting} a size of {constants + size}.",
            code.program.constant_bytes + size,
            code.program.constant_bytes + room,
        )


def _deciding_size(code: CpuCode, estimate: int, room: int) -> tuple[int, str]:
    """Where the room is close, a linked image has the last word. That changes no file.

    Clang's may only raise the estimate, since the firmware may well be built with GCC.
    """
    if for_any_compiler(estimate) > room and (compiler := cross_compiler(code.target)):
        with suppress(ToolError):
            size = linked_code_bytes(code, compiler)
            if size > estimate or cross_gcc(code.target):
                return size, f"takes {size:,} bytes with {compiler.name} -O2"
    return (
        estimate,
        f"may take {estimate:,} bytes by an estimate, as no GCC for the CPU measured it",
    )


def linked_code_bytes(code: CpuCode, compiler: Compiler) -> int:
    """All that a linked image stores besides the constants, so with its share of the libraries."""
    flags = ["-fdata-sections"]
    if code.program.self_test is not None:
        flags.append(f"-Wl,-u,{code.name}_self_test{'_in' * bool(code.program.callers_pools)}")
    with source_folder(code) as folder:
        image = link(code, folder, compiler, "image.ld", flags)
    return stored_bytes(image.sections) - code.program.constant_bytes
