"""Custom operators with several outputs, and with channels last in an ONNX model."""

import numpy as np
import onnx
import pytest
from onnx import helper

import snugnet
from snugnet import CustomOperator, InputError, Window, ir
from support import needs
from support.builds import compile_model, run_on_target
from support.models import Model
from support.onnx_graphs import OnnxGraph


class Peak(CustomOperator, tflite="Peak", onnx="my::Peak"):
    """Each pixel's largest channel, that channel's number less 2, and whether it is over 1."""

    channels_last = True

    def output_shape(self):
        return (*self.inputs[0].shape[:-1], 1)

    def output_type(self):
        return ("float32", "int8", "bool")[self.output_number]

    def window(self, operand):
        return Window()

    def row(self, b, inputs, position, largest, number, is_large):
        pixels = inputs[0].row(*position)
        with b.serial("x", pixels.shape[0]) as x:
            b.store(largest, (x, 0), -np.inf)
            with (
                b.serial("channel", pixels.shape[1]) as channel,
                b.if_(pixels[x, channel] > largest[x, 0]),
                b.then(),
            ):
                b.store(largest, (x, 0), pixels[x, channel])
                b.store(number, (x, 0), (channel - 2).cast("int8"))
            b.store(is_large, (x, 0), largest[x, 0] > 1)


def peaks(x):
    largest = x.max(-1, keepdims=True)
    return [largest, (x.argmax(-1, keepdims=True) - 2).astype("int8"), largest > 1]


def assert_equal(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        assert ours.dtype == theirs.dtype
        np.testing.assert_array_equal(ours, theirs)


def applied(m, name, x, *outputs):
    tensors = [m.writer.tensor(f"y{n}", *output) for n, output in enumerate(outputs)]
    m.writer.operator(f"CUSTOM:{name}", [x], tensors)
    return m.content(tensors)


def test_a_row_of_each_output_is_written_at_once(target):
    m, shape = Model("float32"), (2, 5, 3, 1)
    types = ("float32", "int8", "bool")
    content = applied(m, "Peak", m.input((2, 5, 3, 4)), *((shape, dtype) for dtype in types))
    (x,) = m.samples(2)
    assert_equal(run_on_target(compile_model(content, target).code, [x]), peaks(x))


def test_with_channels_last_it_streams_between_onnx_convolutions(tmp_path):
    g, weights = OnnxGraph(), np.float32(np.arange(16) % 5 - 2 + np.arange(16) / 64)
    wide = g.add("Conv", g.input([1, 1, 48, 40]), weights.reshape(16, 1, 1, 1))
    g.nodes.append(helper.make_node("Peak", [wide], ["a", "b", "c"], domain="my"))
    build = snugnet.compile(g.save(tmp_path / "net.onnx"), optimize="ram")

    x = np.random.default_rng(0).normal(size=(1, 1, 48, 40)).astype("float32")
    expected = peaks(x.transpose(0, 2, 3, 1) * weights)
    assert_equal(build.run(x), [each.transpose(0, 3, 1, 2) for each in expected])
    assert build.report["ram_bytes"] < 48 * 40 * 16 * 4 / 6


class Sides(CustomOperator, tflite="Sides", onnx="my::Sides"):
    """The input less the row above it, and less its right neighbour in a circle."""

    channels_last = True

    def window(self, operand):
        return Window(2, before=1) if self.output_number == 0 else Window()

    def element(self, b, inputs, index):
        item, y, x, channel = index
        width = self.output.shape[2]
        other = (y - 1, x) if self.output_number == 0 else (y, (x + 1) % width)
        return inputs[0][index] - inputs[0][item, *other, channel]


def test_each_output_has_its_own_element_and_window(tmp_path):
    g = OnnxGraph()
    g.nodes.append(helper.make_node("Sides", [g.input([1, 2, 3, 4])], ["a", "b"], domain="my"))
    model = onnx.load(g.save(tmp_path / "net.onnx"))
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("a", 1, [1, 2, 3, 4]))

    x = np.random.default_rng(0).normal(size=(1, 2, 3, 4)).astype("float32")
    expected = [np.diff(x, axis=2, prepend=np.float32(0)), x - np.roll(x, -1, axis=3)]
    assert_equal(snugnet.compile(model.SerializeToString()).run(x), expected)


class Halves(CustomOperator, tflite="Halves"):
    """A quantized copy with twice the step, and the number of elements."""

    def output_shape(self):
        return self.output.shape

    def row(self, b, inputs, position, copy, count):
        assert (position, self.outputs[0].scale) == ((), 2 * self.inputs[0].scale)
        with b.serial("i", copy.count) as i:
            b.store(copy.flatten(), i, inputs[0].whole().flatten()[i] >> 1)
        b.store(count, 0, ir.const(-(2**40), "int64") + self.inputs[0].count)


def halves(m):
    x = m.input((1, 3, 2, 2), 0.25, 0)
    return applied(m, "Halves", x, (x.shape, "int8", 0.5, 0), ((), "int64"))


def test_outputs_with_other_rows_are_written_whole():
    build, [[x]] = snugnet.compile(halves(m := Model())), m.samples(1)
    assert_equal(build.run(x), [x >> 1, np.int64(12 - 2**40)])
    assert build.report["outputs"][0]["scale"] == 0.5


@pytest.mark.parametrize(
    ("member", "value", "words"),
    [
        ("window", Window(), "its outputs need the same leading axes"),
        ("output_type", "int8", "gives int8 for output 1, but the model has int64"),
        ("output_type", "complex64", "must give float32, an integer type or bool"),
        ("output_shape", (2,), r"gives \[2\] for output 0, but the model has \[1, 3, 2, 2\]"),
    ],
)
def test_a_rule_that_does_not_hold_is_named(member, value, words, monkeypatch):
    monkeypatch.setattr(Halves, member, lambda *_: value)
    with pytest.raises(InputError, match=words):
        snugnet.compile(halves(Model()))


def test_a_sketch_gets_the_outputs_as_a_tuple():
    sketch = snugnet.Sketch("generic")
    for result in sketch.custom(Peak, sketch.tensor((1, 3, 2, 4), "float32"), outputs=3):
        sketch.output(result)
    x = np.random.default_rng(0).normal(size=(1, 3, 2, 4)).astype("float32")
    assert_equal(sketch.build().run(x), peaks(x))


class Packed(CustomOperator):
    """Steps of the output's own scale, their number, and the first input negated."""

    def output_shape(self):
        return (self.inputs[0].shape, (), (1,))[self.output_number]

    def output_type(self):
        return ("int8", "int64", "float32")[self.output_number]

    def row(self, b, inputs, position, steps, count, negated):
        values = inputs[0].whole().flatten()
        with b.serial("i", values.count) as i:
            b.store(steps.flatten(), i, (values[i] / self.outputs[0].scale).cast("int8"))
        b.store(count, 0, ir.const(-(2**40), "int64") + values.count)
        b.store(negated, 0, -values[0])


def packed(target):
    sketch, x = snugnet.Sketch(target), np.float32(np.arange(1024) % 99 - 50).reshape(1, 32, 32) / 4
    results = sketch.custom(Packed, sketch.tensor(x.shape), outputs=3, scale=0.25)
    assert [result.scale for result in results] == [0.25, None, None]
    for result in results:
        sketch.output(result)

    build = sketch.build()
    assert_equal(build.run(x), [np.int8(x * 4), np.int64(1024 - 2**40), np.float32([12.5])])
    return build


def test_a_wide_output_does_not_widen_the_others():
    assert packed("generic").report["ram_bytes"] < 1024 * (4 + 2) + 256


@pytest.mark.sweep
def test_outputs_of_several_widths_on_opencl():
    needs.package("pyopencl")
    packed("opencl")


def test_a_scale_that_no_output_can_have_is_refused():
    sketch = snugnet.Sketch()
    with pytest.raises(InputError, match="have a scale, and not float32"):
        sketch.custom(Sides, sketch.tensor((1, 2, 3, 4)), outputs=2, scale=0.5)
