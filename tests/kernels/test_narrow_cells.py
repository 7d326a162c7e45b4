"""Recurrent cells and SVDFs keep weights of a few bits as small as the file has them."""

import numpy as np
import pytest

from support.builds import PORTABLE, compile_model, kernel_names, run_on_target
from support.commands import command
from support.ownership import run_watched
from support.recurrent import RecurrentModel
from support.reference import assert_same, micro_outputs
from support.small_weights import weight_bits, with_blocks, with_fields, with_palettes

LSTM_WEIGHTS = 4 * 34 * (96 + 34)


def lstm(dtype, units=34):
    m = RecurrentModel(dtype)
    m.lstm(m.input((1, 3, 96)), units)
    return m


def checked(files, samples, target):
    compilation = compile_model(files[0], target)
    outputs = run_on_target(compilation.code, samples)
    assert_same(outputs, micro_outputs(files[1], samples))
    assert all(len(np.unique(output)) > 4 for output in outputs)
    return compilation


def swept(*case):
    return pytest.param(*case, marks=pytest.mark.sweep)


@pytest.mark.parametrize(
    ("dtype", "form", "bits", "target"),
    [
        ("int8", with_palettes, 4, "cortex-m4"),
        swept("int8", with_fields, 4, "cortex-m55"),
        swept("int8", with_fields, 2, "esp32-s3"),
        swept("int16", with_fields, 4, "rv32imc"),
        swept("float32", with_palettes, 3, "cortex-m55"),
    ],
)
def test_an_lstm_takes_the_kernels_of_dense_layers(dtype, form, bits, target):
    m = lstm(dtype)
    compilation = checked(form(m, bits), m.samples(2), target)
    assert "portable" not in kernel_names(compilation)
    assert weight_bits(compilation, LSTM_WEIGHTS) < bits + 2


def test_the_portable_cell_reads_blocks():
    files = with_blocks(lambda: lstm("float32", 32))
    compilation = checked(files, lstm("float32").samples(2), PORTABLE)
    assert weight_bits(compilation, 4 * 32 * (96 + 32)) < 5.1


@pytest.mark.sweep
def test_a_cell_reads_only_its_own_scratch():
    m = lstm("int8")
    (small, plain), samples = with_fields(m, 4), m.samples(1)
    outputs = run_watched(compile_model(small, "cortex-m4"), samples)
    assert_same(outputs, micro_outputs(plain, samples))


def svdf(state_type):
    m = RecurrentModel("int8")
    m.svdf(m.input((2, 200)), 16, 2, 4, state_type)
    if state_type == "int16":
        m.writer.graph.tensors[2].name = "taps"
    return m


@pytest.mark.parametrize("state_type", ["int16", swept("int8")])
def test_an_svdf_keeps_its_features_small(state_type):
    m = svdf(state_type)
    compilation = checked(with_palettes(m, 4), m.samples(5), "cortex-m4")
    assert weight_bits(compilation, 32 * 200) < 5.2


@pytest.mark.sweep
def test_check_has_a_reference_for_a_cell_of_int4(tmp_path):
    (path := tmp_path / "net.tflite").write_bytes(with_fields(lstm("int8"), 4)[0])
    result = command("check", path)
    assert result.exit_code == 0, result.output
