"""The public function `step`, which starts a run or goes on with one."""

import math
from collections.abc import Callable

from snugnet.codegen.addresses import Addresses
from snugnet.codegen.hooks import LayerHooks
from snugnet.codegen.names import MODEL
from snugnet.codegen.other_core import free_variables, outline_shares
from snugnet.codegen.program import MORE, Stepping
from snugnet.codegen.stepping.mark import PAUSED, PauseMark, find_mark
from snugnet.codegen.stepping.prices import CallPrices
from snugnet.codegen.stepping.resumable import Pacer, Pacing
from snugnet.codegen.stepping.work import OperationCounter
from snugnet.ir import Buffer, Builder
from snugnet.ir.function import Function
from snugnet.ir.types import INT32, Pointer
from snugnet.schedule.placed import PlacedSchedule
from snugnet.targets.target import Target

STEP_CYCLES = 100_000
"""A step ends before its modelled cycles would pass this."""

_IS_PAUSED = MODEL.then("progress_is_paused").number(0)
_UNDER_MARK = MODEL.then("progress_under_mark").number(1)
_PLACE = MODEL.then("progress_place").number(2)
"""The words of the progress: a flag, what the mark covers, and where the run is."""


class StepWriter:
    def __init__(
        self, schedule: PlacedSchedule, addresses: Addresses, target: Target | None
    ) -> None:
        self._addresses, self._is_pushed = addresses, schedule.graph.streams_input
        self._natives = target.natives if target else {}
        self._prices = CallPrices(schedule, target)
        self.mark = find_mark(schedule) if self._prices.run_exceeds(STEP_CYCLES) else None
        """None if a whole run is one step."""

    def stepping(self, write_run: Callable[[], Function], hooks: LayerHooks) -> Stepping:
        """The run of a streamed input marks the cursor itself, for as long as it computes."""
        prices, pools = self._prices, self._addresses.pools
        pushes = prices.push_cycles if self._is_pushed else ()
        if self.mark is None:
            return Stepping(round(min(prices.run_cycles, STEP_CYCLES)), pushes)

        run = write_run()
        static = [pool.buffer.data for pool in pools if not pool.is_callers]
        given = tuple(free_variables(run.body, static))
        whole = Function(run.name, given, run.body, INT32, "inline", f"The whole {run.name}.")

        counter = OperationCounter(is_worst=True, unknown_trips=math.inf, prices=prices)
        typical, worst = (OperationCounter(prices.float_cycles, x) for x in (False, True))
        pacer = Pacer(
            Pacing(
                STEP_CYCLES, self._natives, hooks.ends, static, prices.finer_calls, typical, worst
            ),
            counter.work(whole, (None,) * len(given)),
            scale=1,
            constants=[pool.buffer.data for pool in pools if pool.image is not None],
        )
        part, words, longest = pacer.resumable(whole)
        part = outline_shares(part, static)

        progress = Buffer.declare("progress", Pointer(INT32), [_PLACE.value + words])
        b = Builder()
        with b.function("step", linkage="public"):
            if len(static) < len(pools):
                b.argument(progress)
            self._write(b, part, progress, self.mark)

        longest = min(max(longest, STEP_CYCLES), prices.run_cycles)
        return Stepping(round(longest), pushes, b.result, progress, prices.own_constants(part))

    def _write(self, b: Builder, part: Function, progress: Buffer, mark: PauseMark) -> None:
        word, is_pushed = mark.word(b, self._addresses), self._is_pushed
        with b.when(progress[_IS_PAUSED].equals(0) | (word.value != PAUSED)):
            b.comment("Start anew.")
            with b.serial("word", progress.count, start=_PLACE.value) as number:
                b.store(progress, number, 0)
        if not is_pushed:
            with b.otherwise():
                b.assign(word, progress[_UNDER_MARK])
        b.store(progress, _IS_PAUSED, 0)

        pools = part.parameters[:-2]
        status = b.bind_call("status", part, *pools, progress.address(_PLACE), 0)
        with b.when(status.equals(MORE)):
            b.store(progress, _IS_PAUSED, 1)
            if not is_pushed:
                b.store(progress, _UNDER_MARK, word.value)
                b.assign(word, PAUSED)
        b.give(status)
