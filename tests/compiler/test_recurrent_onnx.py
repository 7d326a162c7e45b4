"""ONNX's LSTM, GRU and RNN against ONNX Runtime, with the attributes that the node tests lack."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import snugnet
from snugnet.importers import import_model
from snugnet.options import Options
from snugnet.pipeline import compile_graph
from snugnet.targets.registry import find_target
from support import needs
from support.builds import kernel_names, looking_ahead_in_short_sequences, run_on_target
from support.reference import assert_same

STEPS, BATCH, DEPTH, UNITS, RUNS = 5, 3, 4, 6, 2
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
BOTH = {"direction": "bidirectional"}


class Cells:
    """Inputs are named by letter: Weights, Recurrent weights, Bias, Lengths, H, C, Peepholes."""

    def __init__(self):
        self.rng = np.random.default_rng(0)
        self.nodes, self.constants, self.outputs = [], [], []
        self.samples = {"x": self.values(RUNS, STEPS, BATCH, DEPTH)}
        self.depth = DEPTH

    def values(self, *shape):
        return self.rng.uniform(-0.8, 0.8, shape).astype(np.float32)

    def add(self, kind, given="WRB", *, computed="", wanted="YHC", source="x", **attributes):
        name, rows = f"n{len(self.nodes)}", GATES[kind] * UNITS
        ways = 1 + (attributes.get("direction") == "bidirectional")
        state = (BATCH, ways, UNITS) if attributes.get("layout") else (ways, BATCH, UNITS)
        shapes = {"W": (ways, rows, self.depth), "R": (ways, rows, UNITS), "B": (ways, 2 * rows)}
        shapes |= {"H": state, "C": state, "P": (ways, 3 * UNITS)}
        for letter in given + computed:
            data = np.int32([[2, 5, 1], [4, 0, 5]])
            data = data if letter == "L" else self.values(RUNS, *shapes[letter])
            if letter in computed:
                self.samples[name + letter] = data
            else:
                self.constants.append(numpy_helper.from_array(data[0], name + letter))

        is_lstm = kind == "LSTM"
        inputs = [(name + k) * (k in given + computed) for k in "WRBLHCP"[: 5 + 2 * is_lstm]]
        outputs = [f"{name}_{k}" * (k in wanted) for k in "YHC"[: 2 + is_lstm]]
        attributes = {"hidden_size": UNITS} | attributes
        self.nodes.append(helper.make_node(kind, [source, *inputs], outputs, **attributes))
        self.outputs += filter(None, outputs)

    def content(self):
        inputs = [
            helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(v.dtype), v.shape[1:])
            for k, v in self.samples.items()
        ]
        outputs = [helper.make_tensor_value_info(k, TensorProto.FLOAT, None) for k in self.outputs]
        graph = helper.make_graph(self.nodes, "cells", inputs, outputs, self.constants)
        opsets = [helper.make_opsetid("", 14)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()

    def compiled(self, folder, target, **options):
        path = folder / "net.onnx"
        path.write_bytes(self.content())
        graph = import_model(path).require_graph()
        return compile_graph(graph, find_target(target), "net", Options(**options))

    def actual(self, folder, target="generic"):
        return run_on_target(self.compiled(folder, target).code, list(self.samples.values()))

    def expected(self):
        session = needs.package("onnxruntime").InferenceSession(self.content())
        feeds = ({k: v[run] for k, v in self.samples.items()} for run in range(RUNS))
        runs = [session.run(None, feed) for feed in feeds]
        return [np.stack(output) for output in zip(*runs, strict=True)]


def test_directions_lengths_and_states(tmp_path, target):
    m = Cells()
    m.add("LSTM", "WRBP", computed="LHC", **BOTH)
    m.add("LSTM", "C", computed="WRBP", wanted="C", direction="reverse")
    m.add("GRU", "WRBL", computed="H", linear_before_reset=1, **BOTH)
    m.add("GRU", "WR", computed="B", wanted="H")
    m.add("RNN", "WRH", computed="L", **BOTH)
    assert_same(m.actual(tmp_path, target), m.expected())


def test_activations_clips_and_coupled_gates(tmp_path):
    m = Cells()
    m.add("LSTM", "WRBP", clip=0.4, input_forget=1)
    m.add("GRU", clip=0.5)
    m.add("RNN", clip=0.7, activations=["Relu"])
    m.add(
        "LSTM",
        activations=["HardSigmoid", "Elu", "Softsign", "Sigmoid", "ScaledTanh", "LeakyRelu"],
        activation_alpha=[0.3, 0.9, 1.2, 0.1],
        activation_beta=[0.4, 0.7],
        **BOTH,
    )
    m.add(
        "GRU",
        activations=["Affine", "ThresholdedRelu", "Sigmoid", "Softplus"],
        activation_alpha=[0.1, 0.2],
        activation_beta=[0.5],
        **BOTH,
    )
    assert_same(m.actual(tmp_path), m.expected())


def test_weights_that_fit_float16(tmp_path):
    m = Cells()
    m.values = lambda *shape: m.rng.uniform(-0.8, 0.8, shape).astype("f2").astype("f4")
    m.add("GRU")
    assert_same(m.actual(tmp_path), m.expected())


def two_stacked_cells(steps):
    m = Cells()
    m.samples["x"] = m.values(RUNS, steps, 1, DEPTH)
    m.add("GRU", wanted="Y")
    m.constants.append(numpy_helper.from_array(np.int64([1]), "ways"))
    m.nodes.append(helper.make_node("Squeeze", [m.outputs.pop(), "ways"], ["between"]))
    m.depth = UNITS
    m.add("LSTM", source="between")
    return m


def test_stacked_cells_take_turns(tmp_path):
    m = two_stacked_cells(steps=40)
    compilation = m.compiled(tmp_path, "generic")
    assert compilation.schedule.ram_bytes < 1.25 * 40 * UNITS * 4
    assert_same(run_on_target(compilation.code, [m.samples["x"]]), m.expected())


@looking_ahead_in_short_sequences()
def test_inputs_multiplied_ahead_may_already_be_overwritten(tmp_path):
    """The last product takes some earlier steps again, and its results for those go unused."""
    m = two_stacked_cells(steps=17)
    compilation = m.compiled(tmp_path, "cortex-m4", optimize="speed")
    assert kernel_names(compilation).count("fpu-ahead") == 2
    assert_same(run_on_target(compilation.code, [m.samples["x"]]), m.expected())


@looking_ahead_in_short_sequences()
def test_pushed_inputs_are_multiplied_ahead_within_each_turn(tmp_path):
    m = two_stacked_cells(steps=101)
    compilation = m.compiled(tmp_path, "cortex-m4", optimize="speed", stream_input=True)
    assert "fpu-ahead" in kernel_names(compilation)
    assert_same(run_on_target(compilation.code, [m.samples["x"]]), m.expected())


@looking_ahead_in_short_sequences()
def test_inputs_multiplied_ahead_in_both_directions(tmp_path):
    m = Cells()
    m.samples["x"] = m.values(RUNS, 17, 1, DEPTH)
    m.add("GRU", linear_before_reset=1, **BOTH)
    m.add("GRU", direction="reverse")
    compilation = m.compiled(tmp_path, "cortex-m4", optimize="speed")
    assert kernel_names(compilation).count("fpu-ahead") == 3
    assert_same(run_on_target(compilation.code, [m.samples["x"]]), m.expected())


def test_the_batch_may_come_first(tmp_path):
    """ONNX Runtime lacks that layout, so it gets the same cell in the default one."""
    plain, turned = Cells(), Cells()
    plain.add("LSTM", **BOTH)
    turned.nodes.append(helper.make_node("Transpose", ["x"], ["turned"], perm=[1, 0, 2]))
    turned.add("LSTM", source="turned", layout=1, **BOTH)
    history, *states = plain.expected()
    expected = [history.transpose(0, 3, 1, 2, 4), *(state.swapaxes(1, 2) for state in states)]
    assert_same(turned.actual(tmp_path), expected)


@pytest.mark.parametrize(
    ("attributes", "reason"),
    [
        ({"activations": ["Sigmoid", "Swish"]}, "activation .Swish. is not supported"),
        ({"activations": ["Sigmoid"]}, "names 1 activations"),
        ({"hidden_size": 2}, "has the shape"),
    ],
)
def test_a_bad_attribute_is_named(tmp_path, attributes, reason):
    m = Cells()
    m.add("GRU", **attributes)
    with pytest.raises(snugnet.SnugnetError, match=reason):
        m.actual(tmp_path)
