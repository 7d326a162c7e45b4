"""Each integer form that the quantizer writes runs in Micro, and means what the float one did."""

import io
from contextlib import nullcontext
from zipfile import ZipFile

import numpy as np
import pytest

from snugnet.importers import import_model
from snugnet.quantizer.network import QuantizationPlan
from snugnet.quantizer.tflite import forms
from snugnet.quantizer.tflite.slots import LSTM
from snugnet.support.tflite_schema import unpacked
from support import needs
from support.quantizing import framework_outputs, operators_of, plan_of, simulation_of, worst_error
from support.recurrent import RecurrentModel
from support.subgraphs import Nesting

SHAPE = (1, 4, 4, 4)
ALLOWED = {8: 0.06, 16: 0.02}


@pytest.fixture(autouse=True)
def frameworks():
    needs.package("ai_edge_litert")
    needs.package("tflite_micro")


def moved(name, shape, *operands, options=None, **values):
    return lambda m, x: m.unchanged(name, [x, *map(m.integers, operands)], shape, options, **values)


def paired(name):
    return lambda m, x: m.unchanged(name, [x, m.conv(x, 4, 1)], SHAPE)


def positive(m, x):
    return m.add(m.curve("ABS", x), m.tensor((1,), data=[2.0]))


def index_of(name):
    def build(m, x):
        ramp = m.add(x, m.tensor((4,), data=[0.0, 40, -40, 0]))
        result, options = m.tensor(SHAPE[:3], dtype="int32"), name.title().replace("_", "")
        m.apply(name, [ramp, m.integers(3)], result, f"{options}Options", outputType=2)

    return build


def looked_up(m, x):
    rows = m.input((4,), dtype="int32", within=(0, 9))
    m.add(x, m.apply("EMBEDDING_LOOKUP", [rows, m.constant((10, 4))], m.tensor((4, 4))))


def selected(m, x):
    mask = m.tensor(SHAPE, dtype="bool", data=m.values(SHAPE, "bool"))
    m.apply("SELECT_V2", [mask, x, m.conv(x, 4, 1)], m.tensor(SHAPE))


def updated(m, x):
    part = m.conv(x, 4, 3, padding="valid")
    m.unchanged("DYNAMIC_UPDATE_SLICE", [x, part, m.integers([0, 1, 1, 0])], SHAPE)


BORDER, NONE = [[0, 0], [1, 1], [1, 0], [0, 0]], [[0, 0], [0, 0]]
CURVES = ("ABS", "ELU", "GELU", "HARD_SWISH", "LOG_SOFTMAX", "LOGISTIC", "TANH")
REDUCTIONS = ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN")
BUILDERS = {
    **{name: lambda m, x, name=name: m.curve(name, x) for name in CURVES},
    **{name: lambda m, x, name=name: m.mean(x, [1], name=name) for name in REDUCTIONS},
    **{name: paired(name) for name in ("MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE")},
    **{name: index_of(name) for name in ("ARG_MAX", "ARG_MIN")},
    "ADD": lambda m, x: m.add(x, m.constant((4,))),
    "AVERAGE_POOL_2D": lambda m, x: m.pool("average", x),
    "BATCH_MATMUL": lambda m, x: m.matmul(x, m.conv(x, 4, 1)),
    "BATCH_TO_SPACE_ND": lambda m, x: moved("BATCH_TO_SPACE_ND", SHAPE, [2, 2], NONE)(
        m, m.reshape(x, (4, 2, 2, 4))
    ),
    "BROADCAST_TO": moved("BROADCAST_TO", (2, 4, 4, 4), [2, 4, 4, 4]),
    "CONCATENATION": lambda m, x: m.concatenate([x, m.constant(SHAPE)], 1),
    "CONV_2D": lambda m, x: m.conv(x, 6, stride=2, groups=2),
    "DEPTH_TO_SPACE": moved(
        "DEPTH_TO_SPACE", (1, 8, 8, 1), options="DepthToSpaceOptions", blockSize=2
    ),
    "DEPTHWISE_CONV_2D": lambda m, x: m.depthwise(x, multiplier=2, dilation=2),
    "DYNAMIC_UPDATE_SLICE": updated,
    "EMBEDDING_LOOKUP": looked_up,
    "EXPAND_DIMS": moved("EXPAND_DIMS", (1, *SHAPE), 0),
    "FULLY_CONNECTED": lambda m, x: m.dense(x, 5, depth=16),
    "GATHER": moved("GATHER", (1, 2, 4, 4), [3, 0], options="GatherOptions", axis=1),
    "GATHER_ND": moved("GATHER_ND", (2, 4, 4), [[0, 3], [0, 1]]),
    "L2_NORMALIZATION": moved("L2_NORMALIZATION", SHAPE, options="L2NormOptions"),
    "LEAKY_RELU": lambda m, x: m.curve("LEAKY_RELU", x, alpha=0.2),
    "MAX_POOL_2D": lambda m, x: m.pool("max", x),
    "MIRROR_PAD": moved("MIRROR_PAD", (1, 6, 5, 4), BORDER, options="MirrorPadOptions"),
    "MUL": lambda m, x: m.multiply(x, m.conv(x, 4, 1)),
    "PACK": lambda m, x: m.unchanged("PACK", [x, x], (2, *SHAPE), "PackOptions", valuesCount=2),
    "PAD": lambda m, x: m.pad(x, BORDER),
    "PADV2": lambda m, x: m.pad(x, BORDER, 1.5),
    "PRELU": lambda m, x: m.unchanged("PRELU", [x, m.constant((1, 1, 4))], SHAPE),
    "RELU": lambda m, x: m.relu(m.reshape(x, (16, 4))),
    "RELU6": lambda m, x: m.relu(m.reshape(x, (16, 4)), "RELU6"),
    "RESHAPE": lambda m, x: m.reshape(x, (16, 4)),
    "RESIZE_BILINEAR": lambda m, x: m.resize("bilinear", x, (8, 8), centres=True),
    "RESIZE_NEAREST_NEIGHBOR": lambda m, x: m.resize("nearest", x, (8, 8)),
    "REVERSE_V2": moved("REVERSE_V2", SHAPE, [1]),
    "RSQRT": lambda m, x: m.curve("RSQRT", positive(m, x)),
    "SELECT_V2": selected,
    "SLICE": moved("SLICE", (1, 2, 2, 4), [0, 1, 1, 0], [1, 2, 2, 4]),
    "SOFTMAX": lambda m, x: m.softmax(x),
    "SPACE_TO_BATCH_ND": moved("SPACE_TO_BATCH_ND", (4, 2, 2, 4), [2, 2], NONE),
    "SPACE_TO_DEPTH": moved(
        "SPACE_TO_DEPTH", (1, 2, 2, 16), options="SpaceToDepthOptions", blockSize=2
    ),
    "SPLIT": lambda m, x: m.split(x, [2, 2], 3),
    "SPLIT_V": lambda m, x: m.split(x, [1, 3], 3),
    "SQUEEZE": moved("SQUEEZE", SHAPE[1:], options="SqueezeOptions"),
    "STRIDED_SLICE": lambda m, x: m.take(x, [0, slice(1, 3), slice(None), slice(None)]),
    "SUB": lambda m, x: m.add(x, m.conv(x, 4, 1), name="Sub"),
    "SVDF": lambda m, x: m.svdf(m.reshape(x, (1, 64)), 6, 2, 5, "float32"),
    "TILE": moved("TILE", (1, 8, 4, 4), [1, 2, 1, 1]),
    "TRANSPOSE": lambda m, x: m.transpose(x, (0, 3, 1, 2)),
    "TRANSPOSE_CONV": lambda m, x: m.transposed_conv(x, 3, 3, 2),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": lambda m, x: m.lstm(m.reshape(x, (1, 8, 8)), 6),
    "UNPACK": lambda m, x: m.split(x, [], 1),
}
ONLY_IN_LITERT = ("GELU", "TILE")


def quantized(m, folder, bits=8, int4=False, framework="micro"):
    """The file, and its error in a framework."""
    samples = m.samples(24)
    simulation = simulation_of(m.content(), samples, folder)
    content = simulation.network.write(plan_of(simulation, bits, int4))
    (path := folder / "integer.tflite").write_bytes(content)
    import_model(path).require_graph()

    # The trials run a model that was rewritten, so where it can, Micro says what the first meant.
    expected = simulation.outputs(QuantizationPlan())
    if framework == "micro" and m.weight_type == "float32":
        assert worst_error(expected, framework_outputs(m.content(), samples)) < 1e-4
    return content, worst_error(framework_outputs(content, samples, framework), expected)


@pytest.mark.parametrize(
    ("name", "bits"),
    [
        pytest.param(name, bits, marks=[pytest.mark.sweep] * (name in forms.MOVING))
        for name, versions in forms.VERSIONS.items()
        for bits in (8, 16)[: len(versions)]
    ],
)
def test_an_integer_form_runs_and_stays_close(name, bits, tmp_path):
    m = RecurrentModel("float32")
    BUILDERS[name](m, m.conv(m.input(SHAPE), 4, 1))
    if name == "BROADCAST_TO":
        m.writer.model.operatorCodes[-1].version = 2

    framework = "litert" if name in ONLY_IN_LITERT else "micro"
    content, error = quantized(m, tmp_path, bits, framework=framework)
    types = [types for each, types in operators_of(content) if each == name][-1]
    assert f"int{bits}" in types
    assert "float32" not in types
    assert error < ALLOWED[bits]


@pytest.mark.parametrize("framework", ["micro", "litert"])
def test_int4_weights_run_in_both_frameworks(framework, tmp_path):
    m = RecurrentModel("float32")
    m.dense(m.conv(m.input((1, 5, 5, 3)), 7), 5)
    content, error = quantized(m, tmp_path, int4=True, framework=framework)
    assert [types[1] for _, types in operators_of(content) if len(types) == 3] == ["int4"] * 2
    assert error < 0.2


@pytest.mark.parametrize("stored", ["float32/float16", "float32/int8"])
def test_small_weights_are_quantized_anew(stored, tmp_path):
    m = RecurrentModel(stored)
    m.dense(m.conv(m.input(SHAPE), 4), 5)
    content, error = quantized(m, tmp_path)
    names = [name for name, _ in operators_of(content)]
    assert names == ["QUANTIZE", "CONV_2D", "FULLY_CONNECTED", "DEQUANTIZE"]
    assert error < ALLOWED[8]


def test_rewrites_give_pools_products_and_relus_their_best_forms(tmp_path):
    m = RecurrentModel("float32")
    x = m.pool("average", m.relu(m.conv(m.input(SHAPE), 6)), 4)
    m.matmul(m.reshape(x, (1, 1, 6)), m.constant((1, 6, 3)))
    content, error = quantized(m, tmp_path)
    names = [name for name, _ in operators_of(content)]
    assert names[1:-1] == ["CONV_2D", "MEAN", "RESHAPE", "FULLY_CONNECTED"]
    assert error < ALLOWED[8]


def test_an_operator_without_an_integer_form_stays_float_between_conversions(tmp_path):
    m = RecurrentModel("float32")
    x = m.curve("SIN", m.conv(m.input(SHAPE), 4))
    m.conv(m.curve("COS", m.add(x, x)), 4)
    content, error = quantized(m, tmp_path)
    names = [name for name, _ in operators_of(content)]
    assert names[1:-1] == ["CONV_2D", "DEQUANTIZE", "SIN", "ADD", "COS", "QUANTIZE", "CONV_2D"]
    assert error < ALLOWED[8]


def test_the_steps_of_an_unrolled_recurrence_still_share_their_weights(tmp_path):
    m = RecurrentModel("float32")
    x, weights = m.input((1, 12)), m.matrix(12, 12)
    for _ in range(3):
        x = m.apply("FULLY_CONNECTED", [x, weights], m.tensor((1, 12)), "FullyConnectedOptions")
        x = m.curve("TANH", x)
    content, error = quantized(m, tmp_path)
    operators = unpacked(content).subgraphs[0].operators
    assert len({int(op.inputs[1]) for op in operators if len(op.inputs) == 3}) == 1
    assert error < ALLOWED[8]


def test_loops_branches_and_variables_are_integer_inside_and_across(tmp_path):
    def goes_on(m, count, x):
        return [m.apply("LESS", [count, m.integers(3)], m.plain((), "bool"))]

    def trip(m, count, x):
        following = m.apply("ADD", [count, m.integers(1)], m.like(count), "AddOptions")
        return [following, m.curve("TANH", m.dense(x, 8))]

    def arm(m, x):
        return [m.dense(x, 8)]

    m = Nesting("float32")
    m.call_once(lambda inner: inner.assign(inner.handle("last"), inner.constant((1, 8))) or [])
    x, handle = m.dense(m.input((1, 8)), 8), m.handle("last")
    total = m.add(x, m.read(handle, x))
    m.assign(handle, x)
    _, looped = m.while_([m.integers(0), total], goes_on, trip)
    m.unread = m.if_(m.plain_input((), "bool"), [looped], arm, arm)

    content, error = quantized(m, tmp_path)
    assert [name for name, types in operators_of(content) if "float32" in types] == ["QUANTIZE"]
    assert error < ALLOWED[8]


def test_a_loop_that_compares_floats_stays_float(tmp_path):
    """On an int8 grid, the time would never pass its first step."""

    def goes_on(m, time, x):
        return [m.apply("LESS", [time, m.tensor((), data=1.0)], m.plain((), "bool"))]

    def trip(m, time, x):
        return [m.add(time, m.tensor((), data=1e-3)), m.curve("TANH", m.multiply(x, time))]

    m = Nesting("float32")
    _, looped = m.while_([m.tensor((), data=0.0), m.dense(m.input((1, 8)), 8)], goes_on, trip)
    m.unread = []
    m.dense(looped, 3)
    simulation = simulation_of(m.content(), m.samples(1), tmp_path)
    assert {key[0] for each in simulation.network.activations for key in each.keys} == {0}
    operators = operators_of(simulation.network.write(plan_of(simulation)))
    assert ("WHILE", ["float32", "float32"]) in operators
    assert [types[0] for name, types in operators if name == "FULLY_CONNECTED"] == ["int8"] * 2


@pytest.mark.parametrize(
    ("name", "bits", "runs"), [("SVDF", 8, False), (LSTM, 16, False), (LSTM, 8, True)]
)
def test_a_form_that_litert_lacks_is_reported(name, bits, runs, tmp_path):
    m = RecurrentModel("float32")
    BUILDERS[name](m, m.input(SHAPE))
    simulation = simulation_of(m.content(), samples := m.samples(4), tmp_path)
    plan = plan_of(simulation, bits)
    assert len(simulation.network.caveats(plan)) == (not runs)
    with nullcontext() if runs else pytest.raises((RuntimeError, ValueError)):
        framework_outputs(simulation.network.write(plan), samples, "litert-tuned")


def test_signatures_and_the_other_entry_points_are_kept(tmp_path):
    m = Nesting("float32")
    x = m.input((1, 8), name="x")
    m.writer.signature("serving_default", {"features": x}, {"scores": m.dense(x, 3)})

    def other(inner, given):
        inner.writer.signature("other", {"a": given}, {"b": (result := inner.dense(given, 2))})
        return [result]

    m.subgraph(other, [x])
    content, _ = quantized(m, tmp_path)
    litert = needs.package("ai_edge_litert.interpreter")
    before, after = (litert.Interpreter(model_content=each) for each in (m.content(), content))
    assert after.get_signature_list() == before.get_signature_list()
    given = np.ones((1, 8), np.float32)
    first, second = (each.get_signature_runner("other")(a=given)["b"] for each in (before, after))
    assert np.array_equal(first, second)
    assert after.get_signature_runner("serving_default")(features=given)["scores"].dtype == "f4"


def test_weights_are_aligned_and_attached_files_are_kept(tmp_path):
    m = Nesting("float32")
    m.dense(m.conv(m.input(SHAPE), 5), 3)
    with ZipFile(original := io.BytesIO(m.content()), "a") as archive:
        archive.writestr("labels.txt", "yes\nno\n")
    simulation = simulation_of(original.getvalue(), m.samples(4), tmp_path)
    content = simulation.network.write(plan_of(simulation, bits=16))

    assert ZipFile(io.BytesIO(content)).read("labels.txt") == b"yes\nno\n"
    start = np.frombuffer(content, np.uint8).ctypes.data
    arrays = [buffer.data for buffer in unpacked(content).buffers[1:]]
    assert [(array.ctypes.data - start) % 16 for array in arrays] == [0] * 4
