"""The program of a schedule, and the flash that it takes."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from snugnet.budget.advice import flash_advice
from snugnet.budget.limit import NO_LIMIT, FlashLimit, Footprint
from snugnet.codegen.c.code_bound import code_bound, for_any_compiler
from snugnet.codegen.driver import build_program
from snugnet.codegen.hooks import LayerHooks
from snugnet.codegen.program import Program
from snugnet.codegen.self_test import SelfTest
from snugnet.schedule.memories import Memories
from snugnet.schedule.placed import PlacedSchedule
from snugnet.sliding.signal import Signal
from snugnet.support.errors import DoesNotFitError
from snugnet.targets.target import Target


@dataclass(frozen=True)
class ProgramWriter:
    """Only estimates decide anything here, or the output would depend on what is installed."""

    target: Target
    memories: Memories
    limit: FlashLimit
    hooks_of: Callable[[PlacedSchedule], LayerHooks]
    signal: Signal | None
    self_test: SelfTest | None
    _sizes: dict[PlacedSchedule, Footprint] = field(default_factory=dict)

    def size_of(self, schedule: PlacedSchedule) -> Footprint:
        if schedule not in self._sizes:
            program = self._in(self.memories.with_room_for_constants(), schedule)
            code = code_bound(program, self.target)
            self._sizes[schedule] = Footprint(program.constant_bytes, code)
        return self._sizes[schedule]

    def program(self, schedule: PlacedSchedule) -> Program:
        """Constants move to other pools, if they can, to leave the code generous room."""
        memories, limit = self.memories, self.limit
        if limit == NO_LIMIT:
            return self._in(memories, schedule, steps=True)

        size = self.size_of(schedule)
        generous = Footprint(size.constants, for_any_compiler(size.code))
        can_move = memories.code_pool is not None and len(memories.constants) > 1
        try:
            program = self._in(memories, schedule, generous.code * can_move, steps=True)
        except DoesNotFitError as error:
            room = min(limit.total, limit.constants + size.code, size.total - 1)
            advice = flash_advice(schedule, self.target, size.total, int(room))
            raise DoesNotFitError(f"{error}\n{advice}") from None
        return replace(program, is_short_of_flash=limit.excess(generous) > 0)

    def _in(
        self,
        memories: Memories,
        schedule: PlacedSchedule,
        code_bytes: int = 0,
        *,
        steps: bool = False,
    ) -> Program:
        hooks = self.hooks_of(schedule)
        program = build_program(schedule, memories, hooks, code_bytes, self.target, steps=steps)
        return replace(program, signal=self.signal, self_test=self.self_test)
