"""Count each layer's instructions in QEMU, whose board timer advances with them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.runners.measurements import Cost, Profile
from snugnet.runners.own_pools import HOOKS_FILE
from snugnet.runners.qemu import COUNTER_ADDRESS, TICKS_PER_INSTRUCTION, QemuRunner
from snugnet.targets.program import CompiledCode

_HOOKS = """\
#include <stdint.h>

#define COUNTER (*(volatile uint32_t *){counter:#x}u)

static uint32_t started;
static struct {{ uint64_t ticks, calls; }} totals[{layers} + 1];

__attribute__((noinline)) void {prefix}_layer_begin(int32_t layer)
{{
    (void)layer;
    started = COUNTER;
}}

__attribute__((noinline)) void {prefix}_layer_end(int32_t layer)
{{
    totals[layer].ticks += COUNTER - started;
    totals[layer].calls++;
}}

/* The last entry measures the hooks with nothing between them. The linker keeps this section. */
__attribute__((section(".monitor"))) void *{prefix}_layer_totals(void)
{{
    for (int i = 0; i < 100; i++) {{
        {prefix}_layer_begin({layers});
        {prefix}_layer_end({layers});
    }}
    return totals;
}}
"""


def tick_layers(
    plain: CompiledCode, hooked: CompiledCode, inputs: Sequence[NDArray[Any]]
) -> Profile:
    count, prefix = hooked.program.hooked_layers, hooked.name
    source = _HOOKS.format(prefix=prefix, layers=count, counter=COUNTER_ADDRESS)
    code = replace(hooked, files={**hooked.files, HOOKS_FILE: source})
    parts = QemuRunner(code)
    parts.run(inputs)

    totals = np.frombuffer(parts.read(parts.call("layer_totals"), 16 * (count + 1)), "<u8")
    ticks, calls = totals.reshape(-1, 2).T.astype(float)
    instructions = (ticks - calls * ticks[-1] / calls[-1]) / TICKS_PER_INSTRUCTION
    layers = [Cost(max(round(each), 0)) for each in instructions[:-1].tolist()]

    whole = QemuRunner(plain)
    whole.run(inputs)
    return Profile(Cost(whole.cost.instructions), layers, "emulated, without a model of cycles")
