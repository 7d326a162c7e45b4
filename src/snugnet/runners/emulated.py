"""What the emulators share: counting a run's instructions, its stack, and the image's sizes."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from snugnet.runners.image import Section, require_cross_compiler
from snugnet.runners.measurements import RunCost
from snugnet.runners.runner import Runner
from snugnet.runners.toolchain import Compiler
from snugnet.targets.program import CompiledCode

STACK_BYTES = 0x10_0000
_PAINT = b"\xa5"


class EmulatedRunner(Runner):
    """A subclass sets `_sections`, paints the stack, and counts in `_instructions`."""

    def __init__(self, code: CompiledCode, compiler: Compiler | None, stack_base: int) -> None:
        super().__init__(code)
        self._compiler = compiler or require_cross_compiler(code)
        self._stack_base = stack_base
        self._sections: Sequence[Section] = ()
        self._instructions = self._most_instructions = 0

    @property
    def cost(self) -> RunCost:
        stack_bytes = len(self.read(self._stack_base, STACK_BYTES).lstrip(_PAINT))
        return RunCost(
            instructions=self._most_instructions,
            stack_bytes=stack_bytes + -stack_bytes % 4,
            static_ram_bytes=sum(len(s.content) for s in self._sections if s.is_ram),
            flash_bytes=sum(len(s.content) for s in self._sections if s.is_stored),
            compiler=self._compiler.name,
        )

    def run(self, inputs: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
        self._instructions = 0
        outputs = super().run(inputs)
        self._most_instructions = max(self._most_instructions, self._instructions)
        return outputs

    def _paint_stack(self) -> None:
        self.write(self._stack_base, _PAINT * STACK_BYTES)
