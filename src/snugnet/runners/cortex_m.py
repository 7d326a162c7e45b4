"""Run generated code on an emulated Cortex-M, and count its instructions and its stack."""

from collections.abc import Sequence

from unicorn import arm_const, unicorn_const
from unicorn.unicorn_py3.unicorn import Uc, UcError

from snugnet.errors import InternalError
from snugnet.runners.emulated import STACK_BYTES, EmulatedRunner
from snugnet.runners.image import link
from snugnet.runners.toolchain import Compiler, source_folder
from snugnet.targets.program import CompiledCode

_PAGE = 0x1000
_RETURN_ADDRESS = 0x1000
_STACK_BASE = 0x7000_0000
_THUMB = 1

# These add float instructions to the M4's, which also runs the M0+'s code.
_LATER_CORES = {
    "cortex-m7": arm_const.UC_CPU_ARM_CORTEX_M7,
    "cortex-m33": arm_const.UC_CPU_ARM_CORTEX_M33,
}


class CortexMRunner(EmulatedRunner):
    def __init__(
        self, code: CompiledCode, compiler: Compiler | None = None, flags: Sequence[str] = ()
    ) -> None:
        super().__init__(code, compiler, _STACK_BASE)
        with source_folder(code) as folder:
            entry = f"-Wl,-e,{code.name}_{code.program.run.name}"
            image = link(code, folder, self._compiler, "image.ld", [*flags, entry])
        self._sections, self.symbols = image.sections, image.symbols

        self.cpu = Uc(unicorn_const.UC_ARCH_ARM, unicorn_const.UC_MODE_THUMB)
        core = _LATER_CORES.get(code.target.name, arm_const.UC_CPU_ARM_CORTEX_M4)
        self.cpu.ctl_set_cpu_model(core)
        self._load()

        # Unicorn's hook for single instructions misses some, so whole blocks are counted.
        self._blocks: dict[tuple[int, int], int] = {}
        self.cpu.hook_add(unicorn_const.UC_HOOK_BLOCK, self.count_block)
        self.reset()

    def call(self, function: str) -> int:
        self.cpu.reg_write(arm_const.UC_ARM_REG_SP, _STACK_BASE + STACK_BYTES)
        self.cpu.reg_write(arm_const.UC_ARM_REG_LR, _RETURN_ADDRESS | _THUMB)
        try:
            self.cpu.emu_start(self.symbols[f"{self.code.name}_{function}"], _RETURN_ADDRESS)
        except UcError as error:
            where = self.cpu.reg_read(arm_const.UC_ARM_REG_PC)
            raise InternalError(f"the emulated CPU stopped near {where:#x}: {error}") from None

        return int(self.cpu.reg_read(arm_const.UC_ARM_REG_R0))

    def read(self, address: int, size: int) -> bytes:
        return bytes(self.cpu.mem_read(address, size))

    def write(self, address: int, content: bytes) -> None:
        self.cpu.mem_write(address, content)

    def _load(self) -> None:
        flash = unicorn_const.UC_PROT_READ | unicorn_const.UC_PROT_EXEC
        ram = unicorn_const.UC_PROT_READ | unicorn_const.UC_PROT_WRITE
        for is_ram, protection in ((False, flash), (True, ram)):
            sections = [section for section in self._sections if section.is_ram == is_ram]
            if sections:
                start = min(section.address for section in sections) // _PAGE * _PAGE
                end = max(section.address + len(section.content) for section in sections)
                self.cpu.mem_map(start, end - start + -end % _PAGE, protection)
        for section in self._sections:
            self.write(section.address, section.content)

        self.cpu.mem_map(_RETURN_ADDRESS, _PAGE, flash)
        self.cpu.mem_map(_STACK_BASE, STACK_BYTES, ram)
        self._paint_stack()

    def count_block(self, cpu: Uc, address: int, size: int, _: object) -> None:
        block = (address, size)
        if block not in self._blocks:
            self._blocks[block] = count_instructions(self.read(address, size))
        self._instructions += self._blocks[block]


def count_instructions(block: bytes) -> int:
    """A Thumb instruction is two bytes long, or four if its first five bits are 11101 or more."""
    count = at = 0
    while at < len(block):
        at += 4 if block[at + 1] >> 3 >= 0b11101 else 2
        count += 1
    return count
