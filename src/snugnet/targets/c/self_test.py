"""The function that runs a stored input on the device, in a file of its own."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.targets.c.byte_arrays import initializer
from snugnet.targets.c.files import BANNER
from snugnet.targets.c.spelling import float_literal
from snugnet.targets.c.statements import indented
from snugnet.targets.program import Program

_SHARE = 1e-3
"""Of a float output's largest magnitude. Kernels differ in the order of their sums."""

_ARE_CLOSE = """\
static int are_close(const float *actual, const uint8_t *expected, size_t count, float allowed)
{
    for (size_t i = 0; i < count; i++) {
        float wanted;
        memcpy(&wanted, expected + i * sizeof wanted, sizeof wanted);

        const int is_finite = wanted - wanted <= 0.0f;
        const int is_close = actual[i] >= wanted - allowed && actual[i] <= wanted + allowed;
        if (is_finite && !is_close) return 0;
    }
    return 1;
}"""


def self_test_file(
    program: Program, prefix: str, inputs: Sequence[NDArray[Any]], outputs: Sequence[NDArray[Any]]
) -> dict[str, str]:
    if program.pushed and program.pushed.is_planar:
        inputs = [inputs[0].swapaxes(1, 2)]
    arrays = [
        _array(f"{side}_{number}", array)
        for side, values in (("input", inputs), ("output", outputs))
        for number, array in enumerate(values)
    ]

    call, parameters = (
        ("_in(pools)", f"_in(const {prefix}_pools *pools)")
        if program.callers_pools
        else ("()", "(void)")
    )
    body = [
        "int result = 0;",
        "",
        f"{prefix}_reset{call};",
        *_run(program, prefix, call),
        "",
        *(_comparison(prefix, call, number, array) for number, array in enumerate(outputs)),
        f"{prefix}_reset{call};",
        "return result;",
    ]
    sections = [
        BANNER,
        f'#include "{prefix}.h"\n\n#include <string.h>',
        *arrays,
        *([_ARE_CLOSE] if any(array.dtype == np.float32 for array in outputs) else []),
        "\n".join([f"int {prefix}_self_test{parameters}", "{", *indented(body), "}"]),
    ]
    return {f"{prefix}-self-test.c": "\n\n".join(sections) + "\n"}


def _array(name: str, values: NDArray[Any]) -> str:
    return f"static const uint8_t {name}[] = {{\n{initializer(values.tobytes() or bytes(1))}\n}};"


def _run(program: Program, prefix: str, call: str) -> list[str]:
    if (pushed := program.pushed) is None:
        copies = (
            f"memcpy({prefix}_input_{number}{call}, input_{number}, {tensor.bytes});"
            for number, tensor in enumerate(program.inputs)
        )
        return [*copies, f"if ({prefix}_run{call}) result = -1;"]
    size = pushed.row_bytes
    return [
        f"for (size_t row = 0; row < {pushed.rows}; row++) {{",
        f"    memcpy({prefix}_input_0_row{call}, input_0 + row * {size}, {size});",
        f"    if ({prefix}_push{call}) result = -1;",
        "}",
    ]


def _comparison(prefix: str, call: str, number: int, expected: NDArray[Any]) -> str:
    pair = f"{prefix}_output_{number}{call}, output_{number}"
    differs = f"memcmp({pair}, {expected.nbytes})"
    if expected.dtype == np.float32:
        largest = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
        differs = f"!are_close({pair}, {expected.size}, {float_literal(largest * _SHARE + 1e-7)})"
    return f"if (!result && {differs}) result = {number + 1};"
