"""Measure each step of a run, and each push of a streamed input."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from snugnet.codegen.program import MORE, CpuCode
from snugnet.runners import start_runner
from snugnet.runners.emulated import EmulatedRunner
from snugnet.runners.own_pools import with_steps
from snugnet.runners.runner import Arrays, CpuRunner

_TIMED_RUNS = 5


def measure_steps(code: CpuCode, inputs: Arrays) -> dict[str, Any]:
    """An emulator counts instructions. On this machine, each call's time is the best of a few."""
    runner = start_runner(with_steps(code))
    assert isinstance(runner, CpuRunner)
    unit, runs, clock = "microseconds", _TIMED_RUNS, lambda: time.perf_counter_ns() / 1000
    if isinstance(emulator := runner, EmulatedRunner):
        unit, runs, clock = "instructions", 1, lambda: emulator.last_instructions

    def costs(*, steps: bool) -> list[float]:
        samples = [_calls(runner, inputs, clock, steps=steps) for _ in range(runs)]
        return [round(cost, 1) for cost in np.min(samples, axis=0).tolist()]

    steps = costs(steps=True)
    figures = {"steps": {"count": len(steps), f"longest_{unit}": max(steps), unit: sum(steps)}}
    if code.program.pushed:
        *others, last = costs(steps=False)
        figures["pushes"] = {f"last_{unit}": last, f"longest_other_{unit}": max(others, default=0)}
    return figures


def _calls(
    runner: CpuRunner, inputs: Arrays, clock: Callable[[], float], *, steps: bool
) -> list[float]:
    """From the same state, every run makes the same calls."""
    runner.reset()
    costs = []
    for function in runner.calls_of_a_run(inputs):
        status = None
        while status is None or status == MORE.value:
            before = clock()
            status = runner.status_of("step" if steps else function)
            costs.append(clock() - before)
    return costs
