"""Time each layer on this machine."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.runners.host import HostRunner
from snugnet.runners.measurements import Cost, Profile
from snugnet.runners.own_pools import HOOKS_FILE
from snugnet.runners.timing import best_of_many, for_a_while
from snugnet.targets.program import CompiledCode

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
    runner = HostRunner(replace(hooked, files={**hooked.files, HOOKS_FILE: source}))
    address, samples = runner.call("layer_totals"), []
    for _ in for_a_while():
        runner.write(address, bytes(8 * count))
        runner.run(inputs)
        samples.append(np.frombuffer(runner.read(address, 8 * count), np.int64))

    whole = _whole_run(HostRunner(plain), inputs)
    layers = [Cost(microseconds=best / 1000) for best in np.min(samples, axis=0).tolist()]
    return Profile(Cost(microseconds=whole), layers, "timed on this machine")


def _whole_run(runner: HostRunner, inputs: Sequence[NDArray[Any]]) -> float:
    """Pushing rows is part of a run, but filling a whole input is not."""
    if runner.code.program.pushed is not None:
        return best_of_many(lambda: runner.run(inputs))
    return best_of_many(lambda: runner.call("run"), lambda: runner.fill_inputs(inputs))
