"""Uint8, int16, int4 and raw sums through every core's filter kernels, against the references."""

from dataclasses import replace

import numpy as np
import pytest

from compiler.test_weights import rounded_to_int4
from snugnet.job import Job
from snugnet.options import Options
from snugnet.pipeline import compile_graph
from snugnet.targets.platform import Platform
from snugnet.targets.registry import find_target
from support.builds import (
    assert_matches_micro,
    compile_model,
    filter_kernels,
    run_on_target,
    run_program,
)
from support.models import Model
from support.onnx_graphs import OnnxGraph, operator_names, runtime_outputs
from support.reference import assert_same, litert_outputs, micro_outputs

KERNELS = {
    "generic": {"tiled"},
    "host": {"vector"},
    "cortex-m0plus": {"thumb", "thumb-dense"},
    "cortex-m3": {"thumb2", "thumb2-dense"},
    "cortex-m4": {"dsp"},
    "cortex-m55": {"helium"},
    "esp32": {"mac16"},
}


def filters(m, **options):
    """Odd patches with edges, a patch of several sums, a dense layer and a depthwise one."""
    m.conv(m.input((1, 3, 5, 3)), 7, activation="relu", **options)
    m.conv(m.input((1, 1, 3, 530)), 5, 1, **options)
    m.dense(m.input((1, 72)), 11, per_channel=False, **options)
    m.depthwise(m.input((1, 2, 5, 19)), **options)
    return m


MODELS = {
    "uint8": lambda: filters(Model("uint8")),
    "int16": lambda: filters(Model("int16")),
    "int4": lambda: rounded_to_int4(filters(Model(), bias=70)),
}


@pytest.mark.sweep
@pytest.mark.parametrize("target", KERNELS)
@pytest.mark.parametrize("kind", MODELS)
def test_each_type_has_the_cores_own_kernels(kind, target):
    m = MODELS[kind]()
    content, samples = m.content(), m.samples(4)
    compilation = compile_model(content, target, optimize="speed")
    expected = (litert_outputs if kind == "uint8" else micro_outputs)(content, samples)
    assert_same(run_on_target(compilation.code, samples), expected)

    # Five channels fill two of the Cortex-M3's blocks badly, but the M0+'s kernel has no int4.
    borrowed = {"thumb"} if target == "cortex-m3" and kind != "int4" else set()
    assert filter_kernels(compilation) == KERNELS[target] | borrowed


@pytest.mark.parametrize("target", ["cortex-m0plus", "cortex-m55", "esp32"])
def test_int4_weights_stay_packed(target):
    m = Model()
    m.conv(m.input((1, 2, 2, 400)), 16, 1)
    program = compile_model(rounded_to_int4(m).content(), target).code.program
    assert program.constant_bytes < 16 * 400 // 2 + 300


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55"])
def test_one_rounding_takes_negative_ties_away_from_zero(target):
    m = Model("uint8")
    x = m.input((256, 1), 0.5, 128)
    m.dense(x, 1, weights=-8, bias=0, factors=[0.125], scale=0.25, zero_point=100)
    samples = [np.arange(256, dtype=np.uint8).reshape(1, 256, 1)]
    code = compile_model(m.content(), target).code
    assert_same(run_on_target(code, samples), litert_outputs(m.content(), samples))


def test_uint8_is_converted_only_at_the_ends_and_in_place():
    def network(dtype):
        m = Model(dtype)
        x = m.conv(m.input((1, 24, 24, 3)), 8, stride=2, activation="relu")
        x = m.pad(m.add(x, m.depthwise(x)), [(0, 0), (1, 1), (0, 0), (1, 0)])
        m.softmax(m.reshape(m.pool("max", m.concatenate([x, x], 3), 6), (1, 72)))
        return m

    m = network("uint8")
    content, samples = m.content(), m.samples(3)
    compilation = compile_model(content, "cortex-m4")
    assert_same(run_on_target(compilation.code, samples), litert_outputs(content, samples))
    assert operator_names(compilation).count("flip_sign") == 2

    signed = compile_model(network("int8").content(), "cortex-m4")
    assert compilation.schedule.ram_bytes <= signed.schedule.ram_bytes + 64


def test_a_filter_over_all_of_the_input_reads_it_in_place():
    m = Model("int16")
    m.conv(m.input((1, 6, 20, 2)), 5, (6, 20), padding="valid")
    compilation = assert_matches_micro(m, "cortex-m0plus")
    assert compilation.schedule.ram_bytes < 2 * 6 * 20 * 2 + 16


def integer_sums(path):
    """Zero points that are constant, come at run time under padding, and differ by column."""
    g = OnnxGraph()
    x, zero_point = g.input([1, 9, 3, 5], "uint8"), g.input([1], "uint8", "zero")

    def weights(*shape):
        return g.rng.integers(0, 256, shape, np.uint8)

    sums = [
        g.add("ConvInteger", x, weights(6, 9, 2, 3), zero_point, np.uint8(90), pads=[1, 1, 0, 1]),
        g.add("ConvInteger", x, weights(9, 1, 1, 3), np.uint8(7), group=9, pads=[0, 1, 0, 1]),
        g.add("MatMulInteger", x, weights(5, 7), zero_point, weights(7)),
    ]
    samples = [weights(3, 1, 9, 3, 5), np.uint8([[0], [255], [77]])]
    return g.save(path, *sums), samples


@pytest.mark.parametrize("target", [*KERNELS, pytest.param("rv32imc", marks=pytest.mark.sweep)])
def test_dynamic_quantization_gives_raw_sums(tmp_path, target):
    path, samples = integer_sums(tmp_path / "net.onnx")
    compilation = Job(path, target, "net", Options(optimize="speed")).compile()
    assert_same(run_on_target(compilation.code, samples), runtime_outputs(path, samples))

    own = {
        "cortex-m0plus": {"thumb-dense", "tiled"},
        "cortex-m55": {"helium", "dsp"},
        "esp32": {"mac16", "tiled"},
        "rv32imc": {"rv32", "tiled"},
    }
    assert filter_kernels(compilation) == (KERNELS | own)[target]


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *(("cortex-m0plus", kind) for kind in MODELS),
        *(pytest.param("cortex-m3", kind, marks=pytest.mark.sweep) for kind in (*MODELS, "sums")),
        *(("cortex-m4", kind) for kind in ("uint8", "int16", "sums")),
        *(("cortex-m55", kind) for kind in ("uint8", "int4", "sums")),
        *(
            pytest.param("esp32", kind, marks=pytest.mark.sweep)
            for kind in ("uint8", "int4", "sums")
        ),
    ],
)
def test_portable_bodies_mean_the_same(tmp_path, name, kind):
    target = replace(find_target(name), platform=Platform())
    if kind == "sums":
        path, samples = integer_sums(tmp_path / "net.onnx")
        expected = runtime_outputs(path, samples)
    else:
        m = MODELS[kind]()
        path, samples = m.save(tmp_path / "net.tflite"), m.samples(3)
        expected = (litert_outputs if kind == "uint8" else micro_outputs)(m.content(), samples)

    graph = Job(path, name).imported.require_graph()
    code = compile_graph(graph, target, "net", Options("speed")).code
    assert_same(run_program(code, samples, ["-O0"]), expected)
