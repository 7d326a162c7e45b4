"""Model files in a sketch, and state."""

import numpy as np
import pytest
from onnx import numpy_helper

import snugnet
from compiler import test_control, test_state
from compiler.test_control import counted_loop
from snugnet import CustomOperator, InputError, Sketch, UnsupportedError
from snugnet.importers import import_model
from snugnet.runners.samples import generated_inputs
from snugnet.support.model_files import ModelBytes
from support import needs
from support.ml_models import named_forest
from support.models import Model
from support.onnx_graphs import OnnxGraph


def network(dtype="int8", channels=3, seed=0):
    m = Model(dtype, seed)
    x = m.conv(m.input((1, 10, 8, channels)), 8, activation="relu")
    m.conv(m.depthwise(x), channels, 1)
    return m


def ends_of(content):
    return import_model(ModelBytes(content)).require_graph()


def like(sketch, end):
    coding = {"scale": end.scale, "zero_point": end.zero_point} if end.quantization else {}
    return sketch.tensor(end.shape, end.dtype, **coding if end.dtype.itemsize < 4 else {})


def around(content, target="generic"):
    """A sketch of nothing but the model."""
    sketch = Sketch(target)
    results = sketch.model(content, *(like(sketch, end) for end in ends_of(content).inputs))
    for result in results if isinstance(results, tuple) else [results]:
        sketch.output(result)
    return sketch


def plan_of(build):
    report = build.report
    layers = [{k: v for k, v in layer.items() if k != "writes"} for layer in report["layers"]]
    return layers, build._compilation.schedule.ram_bytes, build._compilation.flash_bytes


@pytest.mark.parametrize("options", [{}, {"stream_input": True}, {"hop": 2}])
def test_a_model_is_planned_as_its_file_is(options):
    content = network().content()
    own = snugnet.compile(content, target="cortex-m4", **options)
    assert plan_of(around(content, "cortex-m4").build("model", **options)) == plan_of(own)


def test_a_channels_first_model_streams_as_its_file_does(tmp_path):
    g = OnnxGraph()
    g.add("Relu", g.add("Conv", g.input((1, 3, 12, 10)), g.weights(8, 3, 3, 3)))
    content = g.save(tmp_path / "model.onnx").read_bytes()
    own = snugnet.compile(content, target="cortex-m4", stream_input=True)
    assert plan_of(around(content, "cortex-m4").build("model", stream_input=True)) == plan_of(own)


@pytest.mark.sweep
def test_branches_loops_lists_and_state_run_as_in_the_file():
    for model, outputs in [
        (test_control.one_branch(), None),
        test_control.nested_model("int8"),
        test_control.counted_loop(),
        (test_state.streaming_model("int8"), None),
    ]:
        content = model.content(outputs)
        inputs = generated_inputs(ends_of(content), 4)
        expected = snugnet.compile(content).run(*inputs)
        for actual, wanted in zip(around(content).build().run(*inputs), expected, strict=True):
            np.testing.assert_array_equal(actual, wanted)


@pytest.mark.parametrize(
    "types",
    [
        ("int8", "int8"),
        ("float32", "int8"),
        pytest.param(("int8", "float32"), marks=pytest.mark.sweep),
        pytest.param(("uint8", "int16"), marks=pytest.mark.sweep),
    ],
)
def test_scales_are_converted_between_models(types):
    first, second = (network(dtype, seed=seed) for seed, dtype in enumerate(types))
    (given,), (taken,) = ends_of(first.content()).outputs, ends_of(second.content()).inputs
    sketch = Sketch("generic")
    middle = sketch.model(first.content(), like(sketch, ends_of(first.content()).inputs[0]))
    sketch.output(middle), sketch.output(sketch.model(second.content(), middle))
    if not taken.is_float:
        coding = {"scale": taken.scale, "zero_point": taken.zero_point}
        sketch.output(sketch.quantize(middle, taken.dtype, **coding))
    stored, result, *fed = sketch.build().run(*first.samples(3))

    reals = stored if given.is_float else (stored.astype(int) - given.zero_point) * given.scale
    if fed:
        assert np.abs(fed[0] - taken.steps_for(reals)).max() <= 1
    (expected,) = snugnet.compile(second.content()).run(*fed or [reals])
    np.testing.assert_allclose(result, expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("form", ["no zero point", "moved first", "scale in a node"])
def test_an_onnx_input_is_converted_to_the_scale_that_it_is_read_with(form):
    g, coding = OnnxGraph(), [np.float32(0.5), np.int8(3)]
    x = g.input((1, 4), "int8")
    if form == "scale in a node":
        coding = [g.add("Constant", value=numpy_helper.from_array(np.array(n))) for n in coding]
    x = g.add("Transpose", x) if form == "moved first" else x
    g.add("DequantizeLinear", x, *coding[: 1 if form == "no zero point" else 2])

    sketch = Sketch("generic")
    sketch.output(sketch.model(g.content(), sketch.tensor((1, 4), "int8", scale=2)))
    assert sketch.build().run(np.int8([[-3, 0, 1, 7]]))[0].ravel().tolist() == [-6, 0, 2, 14]


def test_each_use_of_a_model_has_state_of_its_own():
    content = test_state.streaming_model("int8").content()
    graph, sketch = ends_of(content), Sketch("generic")
    for _ in range(2):
        sketch.output(sketch.model(content, like(sketch, graph.inputs[0])))
    (first,) = generated_inputs(graph, 4)
    own = snugnet.compile(content)
    inputs = first, first[::-1]
    for actual, given in zip(sketch.build().run(*inputs), inputs, strict=True):
        own.reset()
        np.testing.assert_array_equal(actual, own.run(given)[0])


def test_an_output_keeps_a_models_labels():
    forest, sketch = named_forest(np.random.default_rng(0), ["sit", "walk", "run"]), Sketch()
    sketch.output(sketch.model(forest.SerializeToString(), sketch.tensor((1, 4)))[0])
    assert sketch.build().report["outputs"][0]["labels"] == ["sit", "walk", "run"]


def test_free_axes_follow_the_inputs_and_a_file_may_serve_twice(tmp_path):
    g = OnnxGraph()
    left, right = g.input(("time", 3), name="1"), g.input((3,), name="0")
    path = g.save(tmp_path / "model.onnx", g.add("Add", left, right), g.add("Neg", left))
    sketch = Sketch("generic")
    x, y = sketch.tensor((5, 3)), sketch.tensor((3,), "float16")
    total, negated = sketch.model(path, x, y)
    sketch.output(sketch.model(str(path), total[:2], negated[4])[0])

    a, b = np.arange(15.0).reshape(5, 3), np.float16([1, 2, 3])
    np.testing.assert_array_equal(sketch.build().run(a, b)[0], a[:2] + b - a[4])
    assert str(sketch).splitlines()[3:5] == [
        "   1    Add: float32[5,3]",
        "   2    Neg: float32[5,3]",
    ]


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        ([], {}, "given 0 tensors, but the model's inputs are 't0'"),
        ([((1, 10, 8, 3), "int8")] * 2, {}, "given 2 tensors"),
        ([((1, 9, 8, 3), "int8")], {}, r"has the shape \[1, 10, 8, 3\]"),
        ([((1, 10, 8, 3), "uint8")], {}, "for the input 't0': .* one of them has no scale"),
        ([((1, 10, 8, 3), "int8")], {"signature": "decode"}, "signature"),
    ],
)
def test_a_refused_model_changes_nothing(inputs, options, message):
    sketch = Sketch("generic")
    tensors, content = [sketch.tensor(*each) for each in inputs], network().content()
    before = str(sketch), sketch.memory
    assert not sketch.validate("model", content, *tensors, **options)
    with pytest.raises(InputError, match=message):
        sketch.model(content, *tensors, **options)
    assert (str(sketch), sketch.memory) == before


class Shift(CustomOperator, tflite="SketchedShift"):
    elementwise = True

    def element(self, b, inputs, index):
        return inputs[0][index] + (self.attributes["by"] if not self.options else 1)


class RowMeans(CustomOperator):
    def output_shape(self):
        return (len(self.inputs[0].data),) if self.attributes else self.inputs[0].shape[:1]

    def element(self, b, inputs, index):
        return (inputs[0][index[0], 0] + inputs[0][index[0], 1]).cast("int32")


def test_custom_operators_come_with_a_model_or_by_themselves():
    m = Model("float32")
    m.apply("CUSTOM:SketchedShift", [m.input((3, 2))], m.tensor((3, 2)))
    m.writer.graph.operators[0].customOptions = list(b"x")
    sketch = Sketch("generic")
    shifted = sketch.model(m.content(), sketch.tensor((3, 2)))
    shifted = sketch.custom(Shift, shifted, attributes={"by": 10})
    sketch.output(sketch.custom(RowMeans, shifted, dtype="int32"))
    assert sketch.build().run(np.arange(6).reshape(3, 2))[0].tolist() == [23, 27, 31]

    assert "TypeError" in sketch.validate("custom", RowMeans, shifted, attributes={"a": 1}).reason
    assert "no subclass" in sketch.validate("custom", int, shifted).reason
    with pytest.raises(UnsupportedError, match="float16"):
        sketch.custom(Shift, shifted, dtype="float16")


def test_state_is_kept_between_runs_until_a_reset(cpu_or_gpu):
    sketch = Sketch(cpu_or_gpu)
    x = sketch.tensor((2,))
    total, latest = sketch.state((2,), initial=[1, 2]), sketch.state((3, 2), "int8", scale=0.5)
    is_first = sketch.state((), "bool", initial=True)
    sketch.update(total, total + x)
    sketch.update(latest, sketch.concatenate([sketch.dequantize(latest[1:]), x[None]]))
    sketch.update(is_first, False)
    for result in (total, latest[-1], is_first):
        sketch.output(result)
    doubled = sketch.auxiliary(x * 2)

    build = sketch.build()
    for _ in range(2):
        totals, lasts, firsts = build.run([[1, 2], [3, 4], [5, 6]])
        assert totals.tolist() == [[1, 2], [2, 4], [5, 8]]
        assert lasts.tolist() == [[0, 0], [2, 4], [6, 8]]
        assert firsts.tolist() == [True, False, False]
        assert build.read(doubled).tolist() == [10, 12]
        build.reset()

    assert build.memory[total.id].kind == "state"
    assert "next value already" in sketch.validate("update", total, x).reason
    assert "is user" in sketch.validate("update", x, x).reason


def test_check_compares_the_results_of_a_recurrent_layer_apart():
    sketch, weights = Sketch("generic"), np.eye(4)
    for result in sketch.rnn(sketch.tensor((2, 3, 4)), weights, weights):
        sketch.output(result)
    sketch.output(sketch.tensor((1,)) * 0)  # An output that never varies has the layers compared.
    report = sketch.build().check()
    assert report["agrees"] and report["compared_layers"]


def test_a_recurrent_layer_continues_from_state():
    rng, builds = np.random.default_rng(0), []
    matrices, signal = rng.normal(size=(2, 16, 4)), rng.normal(size=(6, 4))
    for steps in (6, 1):
        sketch = Sketch("generic")
        hidden, cell = sketch.state((1, 4)), sketch.state((1, 4))
        x = sketch.tensor((1, steps, 4))
        history, *last = sketch.lstm(x, *matrices, hidden=hidden, cell=cell)
        sketch.update(hidden, last[0]), sketch.update(cell, last[1]), sketch.output(history)
        builds.append(sketch.build().run(signal.reshape(-1, 1, steps, 4))[0].reshape(6, 4))
    np.testing.assert_allclose(*builds, atol=1e-6)


@pytest.mark.parametrize("dtype", ["int8", pytest.param("int16", marks=pytest.mark.sweep)])
def test_a_convolution_takes_the_instructions_that_it_does_from_a_file(dtype):
    needs.program("arm-none-eabi-gcc")
    m = Model(dtype)
    m.conv(m.input((1, 16, 16, 8)), 16, activation="relu")
    graph = ends_of(m.content())
    (layer,), (result,) = (node.operator for node in graph.nodes), graph.outputs

    sketch = Sketch("cortex-m4")
    weights = sketch.constant(layer.weights.data, scale=layer.weights.quantization.scales)
    coding = {"scale": result.scale, "zero_point": result.zero_point}
    operands = like(sketch, graph.inputs[0]), weights, sketch.constant(layer.bias.data)
    sketch.output(sketch.relu(sketch.conv2d(*operands, padding="same", **coding)))

    builds, samples = (
        (sketch.build(), snugnet.compile(m.content(), target="cortex-m4")),
        m.samples(1),
    )
    np.testing.assert_array_equal(*(build.run(*samples) for build in builds))
    own, from_file = (build._runner().last_instructions for build in builds)
    assert own == from_file


def test_the_interpreter_gives_up_on_a_loop_that_an_input_makes_long(monkeypatch):
    monkeypatch.setattr("snugnet.checking.interpreting.graphs._MOST_TRIPS", 4)
    m, outputs = counted_loop()
    build, sequence = around(m.content(outputs)).build(), m.samples(1)[0][0]
    with pytest.raises(snugnet.InputError, match="does not end within 4 trips"):
        build.check(sequence, np.int32(5))
