"""`--integer-io` gives the integers that the model's own conversions would take and give."""

import json

import numpy as np
import pytest

import snugnet
from snugnet.job import Job
from snugnet.ops.elementwise.quantize import dequantized, quantized
from snugnet.options import Options
from snugnet.runners.arrays import checked_runs
from support.builds import PORTABLE, compile_model, run_on_target
from support.commands import command
from support.gpu import run_under_oclgrind
from support.models import Model
from support.onnx_graphs import OnnxGraph, operator_names, runtime_outputs
from support.reference import assert_same, micro_outputs


def floats(m, shape):
    return m.input(shape, dtype="float32")


def image_model():
    m = Model()
    x = m.quantize(floats(m, (1, 16, 16, 3)))
    m.dequantize(m.dense(m.reshape(m.conv(x, 2, stride=2), (1, 128)), 5))
    return m


def through_integers(compilation, samples, run=run_on_target):
    """The outputs as floats, for inputs that are floats."""
    program = compilation.code.program
    pairs = zip(samples, program.inputs, strict=True)
    stored = [x if end.is_float else quantized(x, end) for x, end in pairs]
    pairs = zip(run(compilation.code, stored), program.outputs, strict=True)
    return [y if end.is_float else dequantized(y, end) for y, end in pairs]


def types_of_matching(m, outputs=None):
    content, samples = m.content(outputs), m.samples(4)
    compilation = compile_model(content, PORTABLE, integer_io=True)
    assert_same(through_integers(compilation, samples), micro_outputs(content, samples))
    program = compilation.code.program
    return [end.dtype.name for end in (*program.inputs, *program.outputs)]


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_moves_between_the_ends_and_the_conversions(dtype):
    m = Model(dtype)
    a, b = floats(m, (1, 2, 6, 4)), floats(m, (1, 24))
    constant = m.tensor((1, 6, 4, 1), dtype="float32", data=m.values((1, 6, 4, 1), "float32"))
    parts = [m.transpose(a, (0, 2, 3, 1)), m.reshape(b, (1, 6, 4, 1)), constant]
    joined = m.pad(m.concatenate(parts, 3), [(0, 0), (1, 0), (0, 1), (0, 0)], 0.7)
    zero_point = 0 if dtype == "int16" else 5
    whole = m.quantize(joined, dtype, 0.03, zero_point)
    part = m.quantize(m.take(b, np.s_[:, 8:]), dtype, 0.03, zero_point)

    y = m.dequantize(m.conv(whole, 3))
    outputs = [m.pad(m.transpose(y, (0, 3, 1, 2)), [(0, 0), (0, 0), (1, 1), (0, 0)]), y]
    outputs += [m.take(y, np.s_[:, 2:, :, :]), m.dequantize(part)]
    assert types_of_matching(m, outputs) == [dtype] * 6


def test_ends_that_stay_float_are_named_with_the_reason(caplog):
    m = Model()
    plain, twice, read = (floats(m, (1, 8)) for _ in range(3))
    y = m.dequantize(m.quantize(plain))
    mixed = m.concatenate([m.dequantize(m.quantize(twice)) for _ in range(2)], 1)
    total = m.unchanged("ADD", [y, read], y.shape)
    outputs = [y, mixed, total, m.pad(y, [(0, 0), (1, 0)], 1e9), m.dequantize(m.quantize(read))]

    kinds = ["int8", "float32", "float32", "int8", "float32", "float32", "float32", "int8"]
    assert types_of_matching(m, outputs) == kinds
    for reason in (
        "give it different scales",
        "(ADD) reads it as floats",
        "its parts have different scales",
        "(ADD) computes it in floats",
        "no integer of its scale stands for",
    ):
        assert reason in caplog.text


def test_a_float_model_is_refused():
    m = Model("float32")
    m.dense(m.input((1, 8)), 4)
    with pytest.raises(snugnet.InputError, match=r"reads it as floats[\s\S]*snugnet quantize"):
        compile_model(m.content(), "generic", integer_io=True)


@pytest.mark.parametrize(("scale", "kept"), [(0.05, "int8"), (0.04, "float32")])
def test_state_is_integer_if_it_returns_with_its_scale(scale, kept):
    m = Model()
    x, before = m.quantize(floats(m, (1, 8))), m.quantize(floats(m, (1, 8)), "int8", 0.05, 3)
    after = m.add(x, before, scale=scale, zero_point=3)
    content, samples = m.content([m.dequantize(after), m.dequantize(after)]), m.samples(5)[:1]

    plain = compile_model(content, PORTABLE, state=("1:1",))
    integer = compile_model(content, PORTABLE, state=("1:1",), integer_io=True)
    assert [state.current.dtype for state in integer.graph.state] == [kept]
    assert_same(through_integers(integer, samples), run_on_target(plain.code, samples))


def test_onnx_with_unsigned_steps(tmp_path):
    g, coding = OnnxGraph(), (np.float32(0.02), np.uint8(120))
    x = g.add("Pad", g.add("Transpose", g.input([1, 4, 5, 3]), perm=[0, 3, 1, 2]), [0, 0, 1, 1] * 2)
    x = g.add("DequantizeLinear", g.add("QuantizeLinear", x, *coding), *coding)
    x = g.add("QuantizeLinear", g.add("MaxPool", x, kernel_shape=[2, 2]), *coding)
    g.add("Flatten", g.add("DequantizeLinear", x, *coding))
    path, samples = g.save(tmp_path / "net.onnx"), [g.weights(3, 1, 4, 5, 3)]

    compilation = Job(path, "generic", "net", Options(integer_io=True)).compile()
    assert not {"quantize", "dequantize"} & set(operator_names(compilation))
    assert_same(through_integers(compilation, samples), runtime_outputs(path, samples))
    (end,) = compilation.code.program.inputs
    assert (end.dtype, end.zero_point) == (np.int8, 120 - 128)


def test_floats_between_two_steps_round_as_in_the_model():
    m, scale = Model(), np.float32(1 / 255)
    m.quantize(floats(m, (1, 255)), "int8", scale, -128)
    content, ties = m.content(), [(np.arange(255, dtype="float32") + 0.5).reshape(1, 1, -1) * scale]
    program = compile_model(content, "generic", integer_io=True).code.program
    assert_same(checked_runs(program, ties), micro_outputs(content, ties))


def test_the_commands_name_the_option_and_what_it_gives(tmp_path):
    path = image_model().save(tmp_path / "net.tflite")
    done = command("compile", path, "-o", tmp_path / "out", "--integer-io", "--json")
    report = json.loads(done.stdout)
    (end,), ram = report["inputs"], report["ram_bytes"]
    assert end["dtype"] == "int8" and end["scale"] > 0
    assert "int8_t *net_input_0(" in (tmp_path / "out" / "net.h").read_text()

    assert f"With --integer-io it takes {ram:,} bytes" in command("inspect", path).stdout
    with pytest.raises(snugnet.DoesNotFitError, match="With --integer-io it fits"):
        snugnet.compile(path, ram=ram)


@pytest.mark.sweep
@pytest.mark.parametrize("options", [{}, {"stream_input": True, "self_test": True}, {"hop": 2}])
def test_check_compares_with_the_float_ends(tmp_path, options):
    m = image_model()
    build = snugnet.compile(m.save(tmp_path / "net.tflite"), integer_io=True, **options)
    report = build.check()
    assert report["agrees"] and report["outputs"][0]["largest_error"] == 0


@pytest.mark.sweep
def test_on_a_gpu():
    m = image_model()
    content, samples = m.content(), m.samples(2)
    compilation = compile_model(content, "opencl", integer_io=True)
    outputs = through_integers(compilation, samples, run_under_oclgrind)
    assert not any(end.is_float for end in compilation.code.program.inputs)
    assert_same(outputs, micro_outputs(content, samples))
