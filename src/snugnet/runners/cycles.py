"""A model of the cycles that Thumb code takes. It is not calibrated, and knows no wait states."""

from dataclasses import dataclass

from capstone import CS_ARCH_ARM, CS_MODE_MCLASS, CS_MODE_THUMB, Cs

_SEVERAL = ("ldm", "stm", "pop", "push", "vldm", "vstm", "vpop", "vpush")
_PAIRS = ("ldrd", "strd")
_LOADS, _STORES = ("ldr", "vldr"), ("str", "vstr")


@dataclass(frozen=True)
class CycleModel:
    """An instruction takes one cycle, and one that moves several registers one more for each."""

    core: str
    load: int
    load_after_load: int
    store: int
    taken_branch: int
    """On top of the instruction's own."""

    def of_block(self, code: bytes) -> int:
        cycles, follows_load = 0, False
        decoder = Cs(CS_ARCH_ARM, CS_MODE_THUMB | CS_MODE_MCLASS)
        for _, _, mnemonic, operands in decoder.disasm_lite(code, 0):
            is_load = mnemonic.startswith(_LOADS) and not mnemonic.startswith(_PAIRS)
            if mnemonic.startswith(_SEVERAL):
                registers = operands.partition("{")[2]
                cycles += 1 + (registers.count(",") + 1) * (2 if registers.startswith("d") else 1)
            elif mnemonic.startswith(_PAIRS):
                cycles += 3
            elif is_load:
                cycles += self.load_after_load if follows_load else self.load
            else:
                cycles += self.store if mnemonic.startswith(_STORES) else 1
            follows_load = is_load
        return cycles


_CORTEX_M4 = CycleModel("Cortex-M4", load=2, load_after_load=1, store=1, taken_branch=2)
_CORTEX_M0PLUS = CycleModel("Cortex-M0+", load=2, load_after_load=2, store=2, taken_branch=1)


def cycle_model(target: str) -> CycleModel:
    """The Cortex-M7 and M33 have none of their own."""
    return _CORTEX_M0PLUS if target == "cortex-m0plus" else _CORTEX_M4
