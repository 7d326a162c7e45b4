"""The builder of Xtensa routines, and the natives, run in the interpreter."""

import numpy as np
import pytest

from snugnet.codegen.c.assembly import assembly_body
from snugnet.codegen.c.spelling import TypeNames
from snugnet.ir.types import INT32
from snugnet.numerics.fixed_point import Scaling, rounded
from snugnet.numerics.rounding import REACH
from snugnet.support.errors import InternalError
from snugnet.targets.xtensa.assembler import MovingPointer, XtensaRoutine
from snugnet.targets.xtensa.scalar.natives import NATIVES
from support.xtensa_programs import loaded

_HEAD = "#include <stdint.h>\nint32_t results[400];\n"

_SAME_STEPS = """\
#include <stdint.h>
#define INLINE static inline __attribute__((always_inline))
INLINE int32_t steps(float x, float scale) {{ {body} }}
__attribute__((noipa)) int32_t divided(float x, float scale) {{ return steps(x, scale); }}

INLINE int differences(float scale)
{{
    static const uint32_t extremes[] = {{0x7F7FFFFF, 0x7F800000, 0xFF800000, 0x7FC00000, ~0u, 1}};
    union {{ float real; uint32_t bits; }} x;
    int wrong = 0;
    for (int i = 0; i < 6; i++) {{
        x.bits = extremes[i];
        wrong += steps(x.real, scale) != divided(x.real, scale);
    }}
    for (int tie = -{reach} - 200; tie < {reach} + 200; tie += 97) {{
        for (int distance = -6; distance <= 6; distance++) {{
            x.real = (float)(2 * tie + 1) * scale / 2;
            x.bits += distance;
            wrong += steps(x.real, scale) != divided(x.real, scale);
        }}
    }}
    return wrong;
}}
int all_differences(void) {{ int wrong = 0; {calls} return wrong; }}

void thousand_steps(void)
{{
    for (int i = 0; i < 1000; i++) {{ volatile int32_t kept = steps(i, 0.0371f); }}
}}
"""


def c_function(name, native, parameters, result="void"):
    arguments = [(INT32, parameter) for parameter in parameters]
    lines = native.lines
    if native.registers:
        lines = assembly_body(native, arguments, TypeNames("net"), "net")
    declared = ", ".join(f"int32_t {parameter}" for parameter in parameters)
    return "\n".join([f"{result} {name}({declared}) {{", *lines, "}\n"])


def results_of(asm, count):
    """Run a routine whose only argument points at the results."""
    source = _HEAD + c_function("routine", asm.finish(), ["results"])
    machine, symbols = loaded({"main.c": source}, ["-O0"], "esp32")
    machine.call(symbols["routine"], [symbols["results"]])
    return np.frombuffer(machine.read(symbols["results"], 4 * count), np.int32).tolist()


def test_any_number_is_built_without_a_literal():
    ends = [
        sign * 2**bits + off
        for sign in (1, -1)
        for bits in (7, 11, 15, 16, 30)
        for off in (-129, -1, 0, 128)
    ]
    rng = np.random.default_rng(0)
    numbers = [*ends, *INT32.limits, *rng.integers(*INT32.limits, 300).tolist()]
    asm = XtensaRoutine()
    pointer, value = asm.take_each("results", "value")
    results = MovingPointer(asm, pointer)
    for at, number in enumerate(numbers):
        asm.set(value, number)
        results.store(value, 4 * at)
    assert results_of(asm, len(numbers)) == numbers


@pytest.mark.parametrize("length", [1, 90, 700])
def test_loops_and_branches_of_any_length(length):
    """All registers are taken, so the frame pointer is borrowed too."""
    asm = XtensaRoutine()
    results, outer, inner, *_, total = asm.take("", asm.free_registers)
    asm.set(total, 0)
    with asm.times("row", 3, outer), asm.times("column", 5, inner), asm.skip_if("eq", outer, 2):
        for _ in range(length):
            asm.advance(total, 1)
    asm.store(total, results)
    assert results_of(asm, 1) == [2 * 5 * length]


def test_a_far_branch_may_end_a_zero_overhead_loop():
    asm = XtensaRoutine()
    results, rows, total, end = asm.take("", 4)
    asm.set(total, 0)
    with asm.times("row", 3, rows):
        asm.add(end, total, 100)
        with asm.repeat_while("column", "ne", total, end):
            for _ in range(50):
                asm.advance(total, 1)
    asm.store(total, results)
    assert results_of(asm, 1) == [300]


def test_zero_overhead_loops_do_not_nest():
    asm = XtensaRoutine()
    (count,) = asm.take("count", 1)
    with pytest.raises(InternalError, match="holds another"), asm.repeat("row", count):  # noqa: SIM117
        with asm.repeat("column", count):
            asm.advance(count, 1)


@pytest.fixture(scope="module")
def natives():
    source = _HEAD + c_function("copy", *NATIVES["copy_forward"], ["count", "to", "from"])
    source += c_function(
        "rescale", *NATIVES["rescale"], ["value", "multiplier", "shift"], "int32_t"
    )
    return loaded({"main.c": source}, ["-O2"], "esp32")


def test_bytes_are_copied_at_any_alignment(natives):
    machine, symbols = natives
    start, before = symbols["results"], bytes(range(100))
    for count in (0, 1, 7, 8, 35, 71):
        for to, source in ((0, 4), (4, 5), (1, 9), (3, 3)):
            machine.write(start, before)
            machine.call(symbols["copy"], [count, start + to, start + source])
            copied = before[source:][:count]
            assert machine.read(start, 100) == before[:to] + copied + before[to + count :]


@pytest.mark.parametrize("ties", ["even", "away"])
def test_floats_round_to_steps_and_saturate(ties):
    (native,) = NATIVES[f"steps_ties_{ties}_float32"]
    lines = ["#include <stdint.h>", "int32_t steps(float x, float scale) {", *native.lines, "}"]
    machine, symbols = loaded({"main.c": "\n".join(lines)}, ["-O2"], "esp32")

    def steps(x):
        bits = np.float32([x * 0.25, 0.25]).view(np.uint32).tolist()
        return int(np.int64(machine.call(symbols["steps"], bits)).astype(np.int32))

    for x in (0, 0.4999, 0.5, 1.5, 2.5, 2.5001, 65534.5, 65535.5):
        nearest = round(x) if ties == "even" else rounded(x)
        assert (steps(x), steps(-x)) == (nearest, -nearest)
    assert all(abs(steps(x) - REACH) <= 1 for x in (2e5, 3e9, np.inf))
    assert all(steps(x) == -REACH for x in (-2e5, -3e9, -np.inf, np.nan))


@pytest.mark.parametrize("ties", ["even", "away"])
def test_a_known_scale_mostly_needs_no_division_and_gives_the_same_steps(ties):
    """The floats around ties, where the reciprocal errs most, and around the edges of its guard."""
    (native,), rng = NATIVES[f"steps_ties_{ties}_float32"], np.random.default_rng(0)
    scales = np.float32([0.25, 1 - 2**-24, 1 + 2**-23, 1e-29, 1e-38, *np.exp(rng.normal(0, 9, 12))])
    calls = "".join(f"wrong += differences({float(scale).hex()}f);" for scale in scales)
    source = _SAME_STEPS.format(body="\n".join(native.lines), calls=calls, reach=REACH)
    machine, symbols = loaded({"main.c": source}, ["-Og"], "esp32")

    assert machine.call(symbols["all_differences"]) == 0
    before = machine.instructions
    machine.call(symbols["thousand_steps"])
    assert machine.instructions - before < 25_000


def test_rescaling_rounds_as_micro_does(natives):
    (machine, symbols), rng = natives, np.random.default_rng(0)
    for shift in range(-3, 32):
        for multiplier in (2**30, 2**31 - 1, int(rng.integers(2**30, 2**31))):
            tie, end = 2 ** min(max(shift, 0), 27), 2 ** (31 + min(shift, 0))
            for value in (0, 1, -1, tie, -tie, -tie - 1, end - 1, -end):
                arguments = [each % 2**32 for each in (value, multiplier, shift)]
                result = machine.call(symbols["rescale"], arguments)
                assert (result - Scaling(multiplier, shift)(value)) % 2**32 == 0
