"""The DSP cores' addition and pooling against TensorFlow Lite Micro."""

import numpy as np
import pytest

from support.builds import STRICT_C99, assert_matches_micro, kernel_names, run_program
from support.models import Model
from support.reference import assert_same, micro_outputs


def additions(seed=0, count=6):
    m = Model(seed=seed)
    for _ in range(count):
        name, activation = m.rng.choice(["Add", "Sub"]), m.rng.choice([None, "relu", "relu6"])
        m.add(m.input((256, 256)), m.input((256, 256)), name=name, activation=activation)
    return m


def every_pair(m):
    values = np.arange(-128, 128, dtype=np.int8)
    return [grid[None] for grid in np.meshgrid(values, values)] * (len(m.inputs) // 2)


def test_addition_of_every_pair():
    m = additions()
    tied = [m.input((256, 256), scale=0.25) for _ in range(2)]
    m.add(*tied, scale=0.5)  # Every other sum is a tie, and rounds away from zero.
    names = kernel_names(assert_matches_micro(m, "cortex-m4", samples=every_pair(m)))
    assert set(names) == {"dsp"}


def pools(dtype, seed=0, count=10):
    m = Model(dtype, seed)
    for number in range(count):
        x = m.input(
            (2, m.rng.integers(3, 7), m.rng.integers(3, 9), m.rng.choice([1, 4, 7, 16, 38]))
        )
        kernel, stride = tuple(m.rng.integers(1, 4, 2)), tuple(m.rng.integers(1, 4, 2))
        kind, padding = "max" if number % 3 else "average", m.rng.choice(["same", "valid"])
        m.pool(kind, x, kernel, stride=stride, padding=padding)
    return m


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_pools_on_the_core_and_on_another_cpu(dtype):
    m = pools(dtype)
    compilation, samples = assert_matches_micro(m, "cortex-m4", optimize="speed"), m.samples(4)
    assert set(kernel_names(compilation)) == {"dsp", "unrolled"}
    actual = run_program(compilation.code, samples, STRICT_C99)
    assert_same(actual, micro_outputs(m.content(), samples))
