"""The generated code does not depend on the width of NumPy's default integer."""

import numpy as np
import pytest

import snugnet
from fuzz.differential import drawn
from snugnet.numerics import staircase
from support.models import Model
from support.narrow_integers import narrow_default_integers

TARGETS = ["host", "cortex-m0plus", "cortex-m3", "cortex-m4", "cortex-m55", "rv32imc", "esp32-s3"]


def files(content, target, folder):
    return {
        path.name: path.read_bytes()
        for path in snugnet.compile(content, target=target).save(folder)
    }


def assert_same_files(content, target, folder):
    wide = files(content, target, folder)
    with narrow_default_integers():
        assert files(content, target, folder) == wide


def test_the_narrow_default_wraps_as_on_windows():
    with narrow_default_integers():
        assert (staircase.np.arange(3) << 30).tolist() == [0, 2**30, -(2**31)]
        assert (staircase.np.arange(3, dtype=np.int64) << 30)[2] == 2**31
        assert np.full(4, 2**30, np.int32).sum() == 0


@pytest.mark.parametrize(
    "target", ["host", *(pytest.param(name, marks=pytest.mark.sweep) for name in TARGETS[1:])]
)
def test_the_usual_integer_layers(target, tmp_path):
    m = Model()
    x = m.conv(m.input((1, 6, 6, 3)), 16, activation="relu")
    x = m.add(x, m.conv(m.depthwise(x), 16, 1))
    m.softmax(m.dense(m.pool("average", x), 5, depth=3 * 3 * 16))
    assert_same_files(m.content(), target, tmp_path)


@pytest.mark.sweep
@pytest.mark.parametrize("seed", range(len(TARGETS)))
@pytest.mark.parametrize("file_format", ["tflite", "onnx"])
def test_random_graphs(file_format, seed, tmp_path):
    specimen, _ = drawn(file_format, seed)
    assert_same_files(specimen.content, TARGETS[seed], tmp_path)
