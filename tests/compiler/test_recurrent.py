"""TensorFlow Lite's recurrent operators, over several runs so that their state counts."""

import numpy as np
import pytest

import snugnet
from support.builds import assert_matches_micro, compile_model, run_on_target
from support.models import ACTIVATIONS, Model
from support.reference import assert_same, litert_outputs

BIAS_TYPES = {"int8": "int32", "int16": "int64"}


class RecurrentModel(Model):
    def variable(self, shape, dtype=None, scale=None, zero_point=0):
        dtype = "float32" if self.dtype == "float32" else dtype or self.dtype
        scale = None if dtype == "float32" else scale
        return self.writer.tensor("state", shape, dtype, scale, zero_point, is_variable=True)

    def matrix(self, *shape, dtype=None):
        dtype = dtype or self.weight_type
        data, size = self.values(shape, dtype), 0.5 / shape[-1] ** 0.5
        if dtype == "float32":
            return self.writer.tensor("weights", shape, dtype, data=data * size)
        scale = size * self.rng.uniform(1, 2) / np.iinfo(dtype).max
        return self.writer.tensor("weights", shape, dtype, scale, data=data)

    def offsets(self, units, source, weights):
        data = self.rng.standard_normal(units)
        if self.dtype == "float32":
            return self.writer.tensor("bias", [units], "float32", data=data)
        scale = source.scale * weights.scale
        return self.writer.tensor("bias", [units], BIAS_TYPES[self.dtype], scale, data=data / scale)

    def lstm_inputs(self, x, batch, units, *, cell_bits=11, extras=""):
        """The seventeen weights, and the two states."""
        width = units - 2 if "projection" in extras else units
        of_input = [self.matrix(units, x.shape[2]) for _ in range(4)]
        of_hidden = [self.matrix(units, width) for _ in range(4)]
        peepholes = [self.matrix(units) if "peepholes" in extras else None for _ in range(3)]
        biases = [self.offsets(units, x, weights) for weights in of_input]
        if "coupled" in extras:
            of_input[0] = of_hidden[0] = peepholes[0] = biases[0] = None
        projection = [None, None]
        if "projection" in extras:
            projection = [self.matrix(width, units), self.offsets(width, x, None)]

        zero_point = 5 * (self.dtype == "int8")
        hidden = self.variable((batch, width), None, 0.007 * self.fineness, zero_point)
        cell = self.variable((batch, units), "int16", 2.0**-cell_bits)
        return [*of_input, *of_hidden, *peepholes, *biases, *projection], [hidden, cell]

    def lstm(self, x, units, *, time_major=False, clip=0.0, activation="tanh", norm=None, **kinds):
        weights, (hidden, cell) = self.lstm_inputs(x, x.shape[time_major], units, **kinds)
        return self.apply(
            "UNIDIRECTIONAL_SEQUENCE_LSTM",
            [x, *weights, hidden, cell, *[norm] * 4],
            self.tensor((*x.shape[:2], hidden.shape[1]), hidden.scale, hidden.zero_point),
            "UnidirectionalSequenceLSTMOptions",
            fusedActivationFunction=ACTIVATIONS[activation],
            cellClip=clip,
            projClip=clip / 2,
            timeMajor=time_major,
        )

    def rnn_inputs(self, x, batch, units):
        weights = [self.matrix(units, x.shape[2]), self.matrix(units, units)]
        return [*weights, self.offsets(units, x, None), self.variable((batch, units))]

    def both_ways(self, kind, x, inputs, widths, **options):
        outputs = [self.tensor((*x.shape[:2], width)) for width in widths]
        self.writer.operator(
            f"BIDIRECTIONAL_SEQUENCE_{kind}",
            [x, *inputs],
            outputs,
            f"BidirectionalSequence{kind}Options",
            fusedActivationFunction=ACTIVATIONS["tanh"],
            mergeOutputs=len(widths) == 1,
            **options,
        )
        self.unread += outputs

    def svdf(self, x, units, rank, length, state_type, activation=None):
        (batch, depth), filters = x.shape, units * rank
        state_type = "float32" if self.dtype == "float32" else state_type
        scale, zero_point = (0.015, 7) if state_type == "int8" else (0.01, 0)
        memory = self.variable((batch, filters * length), state_type, scale, zero_point)
        of_time = self.matrix(filters, length, dtype=state_type)
        return self.apply(
            "SVDF",
            [x, self.matrix(filters, depth), of_time, self.offsets(units, memory, of_time), memory],
            self.tensor((batch, units)),
            "SVDFOptions",
            rank=rank,
            fusedActivationFunction=ACTIVATIONS[activation],
        )

    def circular_buffer(self, x, length, stride, *, has_flag=False):
        shape = (1, length, *x.shape[2:])
        outputs = [self.variable(shape, None, x.scale, x.zero_point)]
        outputs += [self.writer.tensor("ready", [1], "bool")] * has_flag
        options = {"cycles_max": stride} if stride else None
        self.writer.operator("CUSTOM:CIRCULAR_BUFFER", [x], outputs, custom_options=options)
        self.unread += outputs[1:]
        return outputs[0]


@pytest.mark.parametrize("dtype", ["float32", "int8", "int16"])
def test_lstms_equal_micro(dtype, target):
    m = RecurrentModel(dtype)
    x = m.input((3, 40, 9))
    m.lstm(m.lstm(x, 7, clip=0.8), 5, time_major=True, cell_bits=14)
    m.lstm(x, 16, cell_bits=12, clip=10.0)
    m.lstm(m.input((1, 1, 4)), 3, cell_bits=9)
    assert_matches_micro(m, target)


def test_the_forms_that_only_litert_has():
    m = RecurrentModel("float32")
    x = m.input((2, 4, 5))
    m.lstm(x, 6, extras="peepholes projection", clip=0.6)
    m.lstm(x, 6, extras="coupled peepholes", activation="relu", time_major=True)
    m.apply(
        "UNIDIRECTIONAL_SEQUENCE_RNN",
        [x, *m.rnn_inputs(x, 2, 3)],
        m.tensor((2, 4, 3)),
        "SequenceRNNOptions",
        fusedActivationFunction=ACTIVATIONS["relu6"],
    )

    # LiteRT misplaces the later items of a merged LSTM output unless time is the major axis.
    for time_major, widths in ((True, [6]), (False, [3, 3])):
        batch = x.shape[time_major]
        (forward, first), (backward, second) = (m.lstm_inputs(x, batch, 3) for _ in range(2))
        inputs = [*forward, *backward, *first, *second, *[None] * 9]
        m.both_ways("LSTM", x, inputs, widths, timeMajor=time_major)
        inputs = [*m.rnn_inputs(x, batch, 3), *m.rnn_inputs(x, batch, 3), *[None] * 3]
        m.both_ways("RNN", x, inputs, widths, timeMajor=time_major)

    content, samples = m.content(), m.samples(3)
    code = compile_model(content, "generic").code
    assert_same(run_on_target(code, samples), litert_outputs(content, samples))


def test_hybrid_weights_are_close_to_litert_which_also_rounds_the_inputs():
    m = RecurrentModel("float32/int8")
    m.lstm(m.input((2, 4, 12)), 8, extras="peepholes projection")
    content, samples = m.content(), m.samples(3)
    (actual,) = run_on_target(compile_model(content, "generic").code, samples)
    np.testing.assert_allclose(actual, litert_outputs(content, samples)[0], atol=0.005)


def test_svdfs_equal_micro(dtype, target):
    m = RecurrentModel(dtype)
    x = m.input((2, 10))
    m.svdf(m.svdf(x, 8, 1, 5, "int16", "relu"), 3, 2, 4, "int8")
    m.svdf(x, 1, 3, 1, "int16")
    m.svdf(m.input((1, 6)), 8, 1, 7, "int8")
    assert_matches_micro(m, target, samples=m.samples(20))


def test_circular_buffers_equal_micro(target):
    m = RecurrentModel()
    x = m.input((1, 1, 2, 4))
    m.conv(m.circular_buffer(x, 5, None), 4, (5, 1), padding="valid")
    m.unread.append(m.circular_buffer(x, 3, 1))
    m.conv(m.circular_buffer(x, 2, 3, has_flag=True), 4, 2, padding="valid")
    assert_matches_micro(m, target, samples=m.samples(10))


def svdf_whose_state_is_read(m):
    output = m.svdf(m.input((1, 6)), 4, 1, 3, "int8")
    memory = m.writer.graph.operators[-1].inputs[-1]
    m.relu(output)
    m.writer.graph.operators[-1].inputs = [memory]
    m.writer.graph.tensors[-1].shape = [1, 12]
    return output


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda m, x: m.lstm(x, 4, norm=m.matrix(4)), "layer normalization"),
        (lambda m, x: m.lstm(x, 4, extras="coupled"), "coupled gates need a float LSTM"),
        (lambda m, x: m.lstm(x, 4, activation="relu"), "other than tanh"),
        (lambda m, x: m.lstm(x, 4, cell_bits=-3), "cell state has the scale"),
        (lambda m, x: m.circular_buffer(m.input((1, 1, 1, 4)), 3, 2), "cut runs short"),
        (lambda m, x: svdf_whose_state_is_read(m), "nothing else may read it"),
    ],
)
def test_what_cannot_be_compiled_is_named(build, reason):
    m = RecurrentModel()
    output = build(m, m.input((1, 2, 3)))
    with pytest.raises(snugnet.SnugnetError, match=reason):
        compile_model(m.content([output]), "generic")
