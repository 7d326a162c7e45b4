"""Time each layer on this machine."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.runners.host import HostRunner
from snugnet.runners.measurements import Cost, Profile
from snugnet.targets.program import CompiledCode

_SECONDS, _FEWEST_RUNS = 0.5, 3

_HOOKS = """\
#include <stdint.h>
#include <time.h>

static int64_t nanoseconds[{layers}];

static int64_t now(void)
{{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}}

void {prefix}_layer_begin(int32_t layer) {{ nanoseconds[layer] -= now(); }}
void {prefix}_layer_end(int32_t layer) {{ nanoseconds[layer] += now(); }}
int64_t *{prefix}_layer_totals(void) {{ return nanoseconds; }}
"""


def time_layers(
    plain: CompiledCode, hooked: CompiledCode, inputs: Sequence[NDArray[Any]]
) -> Profile:
    """Each figure is the best of many runs."""
    count = hooked.program.hooked_layers
    source = _HOOKS.format(prefix=hooked.name, layers=max(count, 1))
    runner = HostRunner(replace(hooked, files={**hooked.files, "hooks-timed.c": source}))
    address, samples = runner.call("layer_totals"), []
    for _ in _for_a_while():
        runner.write(address, bytes(8 * count))
        runner.run(inputs)
        samples.append(np.frombuffer(runner.read(address, 8 * count), np.int64))

    runner = HostRunner(plain)
    whole = min(_nanoseconds(runner, inputs) for _ in _for_a_while())
    layers = [Cost(microseconds=best / 1000) for best in np.min(samples, axis=0).tolist()]
    return Profile(Cost(microseconds=whole / 1000), layers, "timed on this machine")


def _nanoseconds(runner: HostRunner, inputs: Sequence[NDArray[Any]]) -> int:
    """Pushing rows is part of a run, but filling a whole input is not."""
    is_pushed = runner.code.program.pushed is not None
    if not is_pushed:
        runner.fill_inputs(inputs)
    start = time.perf_counter_ns()
    if is_pushed:
        runner.run(inputs)
    else:
        runner.call("run")
    return time.perf_counter_ns() - start


def _for_a_while() -> Iterator[None]:
    end, runs = time.perf_counter() + _SECONDS, 0
    while runs < _FEWEST_RUNS or time.perf_counter() < end:
        yield
        runs += 1
