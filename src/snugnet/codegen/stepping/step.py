"""The public function `step`, which starts a run or goes on with one."""

import math
from collections.abc import Callable
from functools import cached_property

from snugnet.codegen.addresses import Addresses
from snugnet.codegen.cycles import ModelledCycles
from snugnet.codegen.hooks import LayerHooks
from snugnet.codegen.names import MODEL
from snugnet.codegen.other_core import free_variables, outline_shares
from snugnet.codegen.program import MORE, Stepping
from snugnet.codegen.stepping.mark import PAUSED, PauseMark, find_mark
from snugnet.codegen.stepping.prices import CallPrices
from snugnet.codegen.stepping.resumable import Pacer, Pacing
from snugnet.codegen.work import OperationCounter
from snugnet.graph.control import Loop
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
        self, schedule: PlacedSchedule, addresses: Addresses, cycles: ModelledCycles
    ) -> None:
        self._schedule, self._addresses, self._cycles = schedule, addresses, cycles
        self._is_pushed = schedule.graph.streams_input

    @cached_property
    def mark(self) -> PauseMark | None:
        """None if a whole run is one step. Where the estimate decides that, nothing is counted."""
        is_long = not self._is_pushed and self._schedule.cycles > STEP_CYCLES
        return find_mark(self._schedule) if is_long or self._call_cycles > STEP_CYCLES else None

    @property
    def _call_cycles(self) -> float:
        """Of a run, or of the longest push. Infinite if only the data ends one of the loops."""
        graphs = self._schedule.with_subgraphs()
        loops = (layer.node.operator for each in graphs for layer in each.layers)
        if any(isinstance(x, Loop) and not (x.most_trips or x.counted_trips) for x in loops):
            return math.inf
        return max(self._cycles.of_pushes) if self._is_pushed else self._cycles.of_run

    def stepping(
        self, write_run: Callable[[], Function], hooks: LayerHooks, target: Target
    ) -> Stepping:
        """The run of a streamed input marks the cursor itself, for as long as it computes."""
        if self.mark is None:
            return Stepping(round(min(self._call_cycles, STEP_CYCLES)))

        prices, pools = CallPrices(self._schedule, self._cycles), self._addresses.pools
        run = write_run()
        static = [pool.buffer.data for pool in pools if not pool.is_callers]
        given = tuple(free_variables(run.body, static))
        whole = Function(run.name, given, run.body, INT32, "inline", f"The whole {run.name}.")

        counter = OperationCounter(is_worst=True, unknown_trips=math.inf, prices=prices)
        typical = self._cycles.counter
        worst = OperationCounter(typical.floats, is_worst=True)
        pacer = Pacer(
            Pacing(
                STEP_CYCLES, target.natives, hooks.ends, static, prices.finer_calls, typical, worst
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

        longest = min(max(longest, STEP_CYCLES), self._call_cycles)
        return Stepping(round(longest), b.result, progress, prices.own_constants(part))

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
