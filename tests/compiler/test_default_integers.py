"""The generated code does not depend on the width of NumPy's default integer."""

import sys
from itertools import count

import pytest

import snugnet
from fuzz.differential import drawn
from fuzz.tflite_graphs import plugins
from support.builds import check
from support.commands import snapshot
from support.models import Model
from support.needs import ROOT

TARGETS = ["host", "cortex-m0plus", "cortex-m3", "cortex-m4", "cortex-m55", "rv32imc", "esp32-s3"]

# A process of its own, since caches and constants would keep what they got before.
SCRIPT = """
import runpy, sys
runpy.run_path(sys.argv[1])["narrow_default_integers"]()

import snugnet
from snugnet.numerics.staircase import np
assert (np.arange(3) << 30)[2] < 0 < (np.arange(3, dtype=np.int64) << 30)[2]
assert np.full(4, 2**30, np.int32).sum() == 0

for model, target in zip(sys.argv[2::2], sys.argv[3::2]):
    snugnet.compile(model, target=target).save(f"narrow/{target}")
"""


def assert_same_files(cases, folder):
    words = []
    for number, (content, suffix, target) in enumerate(cases):
        model = folder / f"net{number}{suffix}"
        model.write_bytes(content)
        snugnet.compile(model, target=target).save(folder / "wide" / target)
        words += [model, target]

    check([sys.executable, "-c", SCRIPT, ROOT / "tests/support/narrow_integers.py", *words], folder)
    wide, narrow = snapshot(folder / "wide"), snapshot(folder / "narrow")
    assert len(wide) > len(cases)
    assert [name for name in wide if wide[name] != narrow[name]] == []


@pytest.mark.parametrize(
    "targets", [TARGETS[:2], pytest.param(TARGETS[2:], marks=pytest.mark.sweep)]
)
def test_the_usual_integer_layers(targets, tmp_path):
    m = Model()
    x = m.conv(m.input((1, 6, 6, 3)), 16, activation="relu")
    x = m.add(x, m.conv(m.depthwise(x), 16, 1))
    m.softmax(m.dense(m.pool("average", x), 5, depth=3 * 3 * 16))
    assert_same_files([(m.content(), ".tflite", target) for target in targets], tmp_path)


@pytest.mark.sweep
@pytest.mark.parametrize("file_format", ["tflite", "onnx"])
def test_random_graphs(file_format, tmp_path):
    graphs = (drawn(file_format, seed)[0] for seed in count(4))
    without_plugins = (each for each in graphs if set(each.operators).isdisjoint(plugins.NAMES))
    specimens = zip(without_plugins, TARGETS, strict=False)
    assert_same_files([(s.content, s.suffix, target) for s, target in specimens], tmp_path)
