"""Count each layer's instructions in Unicorn, and model its cycles."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray
from unicorn import arm_const
from unicorn.unicorn_py3.unicorn import Uc

from snugnet.runners.cortex_m import CortexMRunner, count_instructions
from snugnet.runners.cycles import cycle_model
from snugnet.runners.measurements import Cost, Profile
from snugnet.runners.own_pools import HOOKS_FILE
from snugnet.targets.program import CompiledCode

_HOOKS = """\
#include <stdint.h>

static volatile int32_t begun, ended;

void {prefix}_layer_begin(int32_t layer) {{ begun = layer; }}
void {prefix}_layer_end(int32_t layer) {{ ended = layer; }}
"""


class _Counter(CortexMRunner):
    """The last entry of each list is for all that runs outside the layers."""

    def __init__(self, code: CompiledCode) -> None:
        self.model, self._costs = cycle_model(code.target.name), dict[tuple[int, int], Any]()
        self._layer, self._next_address = -1, 0
        self.clear(code)
        hooks = _HOOKS.format(prefix=code.name) if code.program.hooked_layers else ""
        super().__init__(replace(code, files={**code.files, HOOKS_FILE: hooks}))
        self.clear(code)

    def clear(self, code: CompiledCode) -> None:
        self.instructions = [0] * (code.program.hooked_layers + 1)
        self.cycles = list(self.instructions)

    def count_block(self, cpu: Uc, address: int, size: int, _: object) -> None:
        if (address, size) not in self._costs:
            code = self.read(address, size)
            hooks = (
                self.symbols.get(f"{self.code.name}_layer_{side}") for side in ("begin", "end")
            )
            is_hook = [hook == address | 1 for hook in hooks]
            self._costs[address, size] = (
                count_instructions(code),
                self.model.of_block(code),
                *is_hook,
            )

        instructions, cycles, begins, ends = self._costs[address, size]
        if begins or ends:
            self._layer = int(cpu.reg_read(arm_const.UC_ARM_REG_R0)) if begins else -1
            return
        self.instructions[self._layer] += instructions
        self.cycles[self._layer] += cycles + self.model.taken_branch * (
            address != self._next_address
        )
        self._next_address = address + size


def count_layers(
    plain: CompiledCode, hooked: CompiledCode, inputs: Sequence[NDArray[Any]]
) -> Profile:
    whole, parts = _Counter(plain), _Counter(hooked)
    whole.run(inputs)
    parts.run(inputs)
    layers = [Cost(*pair) for pair in zip(parts.instructions[:-1], parts.cycles, strict=False)]
    method = f"emulated, with cycles modelled for a {whole.model.core} without wait states"
    return Profile(Cost(whole.instructions[-1], whole.cycles[-1]), layers, method)
