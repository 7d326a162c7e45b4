"""The modelled cycles of each call that the driver makes, and calls that may take its place."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from snugnet.codegen.cycles import ModelledCycles, typical_arguments
from snugnet.codegen.program import PoolArray
from snugnet.codegen.stepping.finer import call_in_place_of, finer_kernels
from snugnet.codegen.work import Arguments, Price
from snugnet.ir.call_graph import call_order
from snugnet.ir.function import Function
from snugnet.ir.stmt import Invoke
from snugnet.ir.visit import variables
from snugnet.kernels.copying import WORD_BYTES, copy_cycles, copying_bytes, copying_words
from snugnet.schedule.cost import call_cycles
from snugnet.schedule.layer_functions import LoweredKernel, lowered_like
from snugnet.schedule.placed import PlacedSchedule
from snugnet.schedule.steps import Layer, Step


class CallPrices:
    def __init__(self, schedule: PlacedSchedule, cycles: ModelledCycles) -> None:
        self._schedule, self._cycles = schedule, cycles
        self._prices: dict[Function, Price] = {}
        self._own_constants: list[PoolArray] = []

    def __call__(self, function: Function, arguments: Arguments) -> Price | None:
        unit = {copying_bytes(): 1, copying_words(): WORD_BYTES}.get(function)
        if unit and arguments[0] is not None:
            return Price(copy_cycles(unit * arguments[0]), arguments)
        if function in self._planned and function not in self._prices:
            kernel, steps = self._planned[function]
            self._note(kernel, steps[0].layer, max(step.count for step in steps))
        return self._prices.get(function)

    def finer_calls(self, call: Invoke, cycles: float) -> Iterator[Invoke]:
        """Calls that give the same, and aim at parts of so many cycles."""
        if call.function not in self._planned:
            return
        planned, steps = self._planned[call.function]
        layer, counts = steps[0].layer, frozenset(step.count for step in steps)
        rows = max(counts)
        # A kernel knows only its own estimates.
        estimate = call_cycles(layer.node, layer.kernel, rows)
        scale = self._cycles.of_call(planned, layer, rows) / estimate
        for kernel in finer_kernels(layer, rows, cycles / scale):
            finer = replace(layer, kernel=kernel)
            lowered = lowered_like(planned, finer, counts)
            if found := call_in_place_of(call, planned, lowered, steps):
                self._note(lowered, finer, rows)
                self._own_constants += found[1]
                yield found[0]

    def own_constants(self, step: Function) -> tuple[PoolArray, ...]:
        """Those of the finer calls that a function has come to make."""
        if not self._own_constants:
            return ()
        read = {var for function in call_order(step) for var in variables(*function.body)}
        return tuple(array for array in self._own_constants if array.buffer.data in read)

    @cached_property
    def _planned(self) -> dict[Function, tuple[LoweredKernel, list[Step]]]:
        planned: dict[Function, tuple[LoweredKernel, list[Step]]] = {}
        for each in self._schedule.with_subgraphs():
            for step in each.steps:
                kernel = each.kernels[step.layer]
                planned.setdefault(kernel.function, (kernel, []))[1].append(step)
        return planned

    def _note(self, kernel: LoweredKernel, layer: Layer, rows: int) -> None:
        cycles = self._cycles.of_call(kernel, layer, rows)
        self._prices[kernel.function] = Price(cycles, typical_arguments(kernel, layer, rows))
