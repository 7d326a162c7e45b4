"""A dense layer widens its input over that input's own bytes, where that lowers the peak."""

import pytest

from snugnet.ops.linear.dense_with_panel import DenseWithPanel
from snugnet.report.summary import summarize
from support.builds import STRICT_C99, assert_matches_micro, compile_model, run_program
from support.models import Model
from support.ownership import run_watched
from support.reference import assert_same, micro_outputs


def autoencoder(depth, dtype="int8"):
    m = Model(dtype)
    m.dense(m.dense(m.input((1, depth)), 12), 20)
    return m


def overlaps(compilation):
    return any(isinstance(x.node.operator, DenseWithPanel) for x in compilation.schedule.layers)


@pytest.mark.parametrize(
    ("target", "dtype", "depth"),
    [
        ("cortex-m4", "int8", 200),
        ("esp32", "int8", 200),
        pytest.param("cortex-m4", "int8", 201, marks=pytest.mark.sweep),
        pytest.param("cortex-m4", "int8", 203, marks=pytest.mark.sweep),
        pytest.param("esp32", "int16", 200, marks=pytest.mark.sweep),
    ],
)
def test_the_panel_takes_the_place_of_the_input(target, dtype, depth):
    m = autoencoder(depth, dtype)
    content, samples = m.content(), m.samples(4)
    compilation, fastest = (compile_model(content, target, optimize=x) for x in (None, "speed"))
    assert overlaps(compilation) and compilation.schedule.ram_bytes <= 2 * depth + 48
    assert compilation.schedule.cycles <= fastest.schedule.cycles

    expected = micro_outputs(content, samples)
    assert_same(run_watched(compilation, samples), expected)
    assert_same(run_program(compilation.code, samples, STRICT_C99), expected)


def test_an_input_that_is_read_again_stays():
    m = autoencoder(200)
    m.dense(m.inputs[0], 8)
    assert_matches_micro(m, "cortex-m4")
    assert not overlaps(compile_model(autoencoder(200).content(), "cortex-m4", keep_inputs=True))


def test_reports_show_the_layer_and_not_its_panel():
    report = summarize(compile_model(autoencoder(200).content(), "cortex-m4"))
    assert report["layers"][0]["writes"] == "int8[1,1,1,12]"
    assert "working space" in " ".join(holder["reason"] for holder in report["peak"]["holders"])
