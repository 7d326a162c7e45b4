"""Drive a runner's code in steps, as a main loop would."""

import random
from itertools import islice

import numpy as np

from snugnet.codegen.program import MORE, RunError

_MOST_RUNS, _MOST_STEPS = 6, 20_000


def steps_of_a_run(runner, inputs, defers=lambda: True):
    """Yields at each pause. A push before the last is made in steps only if it `defers`."""
    pushed = runner.code.program.pushed
    for row, function in enumerate(runner.calls_of_a_run(inputs), start=1):
        if pushed:
            is_last = runner.status_of("input_0_is_last_row")
            assert is_last == (row == pushed.rows)
            function = "step" if is_last or defers() else function
        while (status := runner.status_of(function if pushed else "step")) == MORE.value:
            yield
        assert status == 0


def run_in_steps(runner, inputs):
    """The outputs, and how often the run paused."""
    pauses = sum(1 for _ in steps_of_a_run(runner, inputs))
    return runner.read_outputs(), pauses


def repeat_in_steps(runner, samples, runs, between_runs=lambda: None):
    """The `runs` followed a reset. Steps give their bytes, also after a run was abandoned."""
    rng, pauses = random.Random(len(runs)), []
    inputs = [
        list(map(np.asarray, each)) for each in islice(zip(*samples, strict=True), _MOST_RUNS)
    ]

    def replay(count):
        runner.reset()
        for number in range(count):
            between_runs()
            steps = steps_of_a_run(runner, inputs[number], lambda: rng.random() < 0.5)
            pauses.append(sum(1 for _ in steps))
            again, first = (
                [x.tobytes() for x in run] for run in (runner.read_outputs(), runs[number])
            )
            assert again == first, f"run {number} gives other outputs in steps"
            if sum(pauses) > _MOST_STEPS:
                break

    replay(len(inputs))
    for _ in range(2 * bool(max(pauses))):
        for _ in islice(steps_of_a_run(runner, inputs[-1]), rng.randint(1, max(pauses))):
            if runner.code.program.pushed and rng.random() < 0.1:
                assert runner.status_of("push") == RunError.NOT_RESET
        replay(min(2, len(inputs)))
