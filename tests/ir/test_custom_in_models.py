"""Custom operators among a model's own: their layout, their type, and replacing a built-in one."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import snugnet
from snugnet import CustomOperator, InputError, UnsupportedError, Window, ir
from snugnet.ops.custom import definition
from support.models import Model
from support.onnx_graphs import OnnxGraph

X = np.linspace(-3, 4, 8, dtype="float32").reshape(2, 4)


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(definition, "_REGISTERED", {})


def register(function, *, onnx=None, tflite=None, **members):
    """An operator that applies a function to its inputs' elements."""

    def element(self, b, inputs, index):
        return function(*(source[index] for source in inputs))

    type("Mine", (CustomOperator,), {"element": element, **members}, onnx=onnx, tflite=tflite)


def compiled(g, folder, declared=(), **options):
    """`declared` holds the name, type and shape of some results."""
    model = onnx.load(path := g.save(folder / "net.onnx"))
    for info in (helper.make_tensor_value_info(*each) for each in declared):
        if info.name == model.graph.output[0].name:
            model.graph.output[0].CopyFrom(info)
        else:
            model.graph.value_info.append(info)
    onnx.save(model, path)
    return snugnet.compile(path, **options)


@pytest.mark.parametrize(
    ("space", "recomputes"), [((24, 20), False), ((24, 20), True), ((300,), False)]
)
def test_an_elementwise_operator_streams_between_convolutions(
    tmp_path, space, recomputes, monkeypatch
):
    if not recomputes:
        monkeypatch.setattr("snugnet.preparation.leaner_graphs", lambda *_, **__: iter(()))
    # Only built-in operators fuse, which would save more.
    monkeypatch.setattr("snugnet.preparation.fuse_elementwise", lambda graph, **_: graph)
    register(ir.maximum, onnx="my::Max", elementwise=True, channelwise=True)
    builds, window, pads = [], [3] * len(space), [1, 1] * len(space)
    for domain in ("", "my"):
        g = OnnxGraph()
        x = g.add("Conv", g.input((1, 1, *space)), g.weights(16, 1, *window), pads=pads)
        x = g.add("Max", x, g.weights(1, 16, *space), domain=domain)
        x = g.add("Max", g.add("Neg", x), x, domain=domain)
        g.add("Conv", x, g.weights(1, 16, *window), pads=pads)
        builds.append(compiled(g, tmp_path, optimize="ram"))

    built_in, custom, sample = *builds, g.weights(1, 1, *space)
    assert custom.report["peak"]["live_bytes"] == built_in.report["peak"]["live_bytes"]
    assert bool(custom.report["extra_multiplies"]) == recomputes
    if not recomputes:  # The planner packs strips less closely, and so not always alike.
        assert custom.report["ram_bytes"] == built_in.report["ram_bytes"]
    np.testing.assert_array_equal(custom.run(sample), built_in.run(sample))


class LookUp(CustomOperator):
    elementwise = True

    def element(self, b, inputs, index):
        entry = ir.minimum(ir.maximum((inputs[0][index] * 8.0).cast("int32") + 32, 0), 63)
        return inputs[1][entry]


ENTRIES = np.linspace(-1, 2, 64, dtype="float32") ** 2


def looked_up(x):
    return ENTRIES[np.clip((x * 8).astype(int) + 32, 0, 63)]


def test_channel_groups_do_not_cut_a_table(tmp_path):
    type("Mine", (LookUp,), {}, onnx="my::LookUp")
    g = OnnxGraph()
    x = g.add("Conv", g.input((1, 2, 12, 12)), np.ones((64, 2, 1, 1), "float32"))
    x = g.add("LookUp", x, ENTRIES, domain="my")
    x = g.add("Conv", x, np.ones((64, 1, 3, 3), "float32"), group=64, strides=[3, 3])
    g.add("ReduceMax", x)

    sample = g.weights(1, 2, 12, 12)
    expected = looked_up(sample.sum(1)).reshape(4, 3, 4, 3).sum((1, 3)).max()
    np.testing.assert_allclose(compiled(g, tmp_path, optimize="ram").run(sample)[0], expected, 1e-5)


def test_a_table_is_not_transposed(tmp_path):
    type("Mine", (LookUp,), {}, tflite="LookUp")
    m = Model("float32")
    x, table = m.transpose(m.input((2, 5, 3)), (0, 2, 1)), m.tensor((64,), data=ENTRIES)
    m.transpose(m.apply("CUSTOM:LookUp", [x, table], m.tensor(x.shape)), (0, 2, 1))

    sample = m.samples(3)[0][2]
    build = snugnet.compile(m.save(tmp_path / "net.tflite"))
    np.testing.assert_array_equal(build.run(sample)[0], looked_up(sample))


def test_an_elementwise_operator_streams_along_time(tmp_path):
    register(lambda x: x * 2, tflite="Twice", elementwise=True)
    m = Model("float32")
    x = m.conv(m.input((1, 1, 200, 1)), 16, (1, 3))
    m.conv(m.apply("CUSTOM:Twice", [x], m.tensor(x.shape)), 1, (1, 3))
    build = snugnet.compile(m.save(tmp_path / "net.tflite"), optimize="ram")
    assert build.report["ram_bytes"] < 200 * 16 * 4 / 2


@pytest.mark.parametrize("is_elementwise", [False, True])
def test_results_have_the_declared_types(tmp_path, is_elementwise):
    register(lambda x: x > 0, onnx="my::Positive", elementwise=is_elementwise)
    register(lambda x: x.cast("int32") * (2**24 + 1), onnx="my::Large", elementwise=is_elementwise)
    g = OnnxGraph()
    mask = g.add("Positive", g.input(X.shape), domain="my")
    large = g.add("Large", mask, domain="my")
    declared = [(mask, TensorProto.BOOL, None), (large, TensorProto.INT32, ["batch", 4])]
    (result,) = compiled(g, tmp_path, declared).run(X)
    assert result.dtype == "int32" and (result == (X > 0) * (2**24 + 1)).all()


def test_a_result_that_is_not_as_declared_is_refused(tmp_path):
    register(lambda x: x, onnx="my::Same")
    g = OnnxGraph()
    same = g.add("Same", g.input(X.shape), domain="my")
    with pytest.raises(InputError, match=r"gives \[2, 4\], but the model has \[2, 1\]"):
        compiled(g, tmp_path, [(same, TensorProto.FLOAT, [2, 1])])
    with pytest.raises(UnsupportedError, match="declared int32, but its operators give float32"):
        compiled(g, tmp_path, [(g.add("Identity", same), TensorProto.INT32, None)])


def test_a_replacement_takes_the_models_nodes_and_no_others(tmp_path):
    register(lambda x: x + 100, onnx="ai.onnx::Tanh")
    register(lambda x, y: x - y, onnx="ai.onnx::Add")
    g = OnnxGraph(20)
    product = g.add("MatMul", g.input(X.shape), np.eye(4, dtype="float32"))
    lowered = g.add("Add", product, g.add("Tanh", np.zeros(X.shape, "float32")))
    g.add("Sub", g.add("Mish", "x"), lowered)  # The standard defines Mish through Tanh.
    mish = X * np.tanh(np.log1p(np.exp(X)))
    np.testing.assert_allclose(compiled(g, tmp_path).run(X)[0], mish - (X - 100), 1e-6)


def test_a_replacement_has_the_standards_defaults_and_types(tmp_path):
    register(lambda x, y: x < y, onnx="ai.onnx::Greater")
    register(None, onnx="ai.onnx::Elu", element=lambda self, *_: self.attributes["alpha"])
    g = OnnxGraph()
    g.add("Greater", g.input(X.shape), g.add("Elu", "x"))
    (result,) = compiled(g, tmp_path).run(X)
    assert result.dtype == bool and (result == (X < 1)).all()


def test_a_namesake_in_another_domain_is_no_part_of_an_idiom(tmp_path):
    register(lambda x: x * x, onnx="my::Exp")
    g = OnnxGraph()
    g.add("Log", g.add("ReduceSum", g.add("Exp", g.input(X.shape), domain="my")))
    np.testing.assert_allclose(compiled(g, tmp_path).run(X)[0], np.log((X * X).sum()), 1e-6)


def test_a_definition_wins_over_a_function_of_the_model(tmp_path):
    register(lambda x: x + 1, onnx="my::Step")
    g, body = OnnxGraph(), [helper.make_node("Neg", ["a"], ["b"])]
    g.functions.append(helper.make_function("my", "Step", "a", "b", body, []))
    g.add("Step", g.input(X.shape), "", domain="my")
    np.testing.assert_array_equal(compiled(g, tmp_path).run(X)[0], X + 1)


def test_a_tflite_built_in_is_replaced_and_gives_its_options(tmp_path):
    register(None, tflite="LEAKY_RELU", element=lambda self, *_: self.attributes["Alpha"])
    m = Model("float32")
    m.curve("LEAKY_RELU", m.input(X.shape), alpha=0.25)
    assert (snugnet.compile(m.save(tmp_path / "net.tflite")).run(X)[0] == 0.25).all()


def test_a_row_starts_as_zeros(tmp_path):
    class Pairs(CustomOperator, tflite="CUSTOM:Pairs"):
        def window(self, operand):
            return Window(np.int64(1))

        def row(self, b, inputs, position, output):
            with b.serial("i", 4) as i:
                b.store(output, i // 2, output[i // 2] + inputs[0][*position, i])

    m = Model("float32")
    m.apply("CUSTOM:Pairs", [m.input(X.shape)], m.tensor(X.shape))
    (result,) = snugnet.compile(m.save(tmp_path / "net.tflite")).run(X)
    assert result.tolist() == [[-5, -1, 0, 0], [3, 7, 0, 0]]


def test_an_operator_in_c_takes_a_small_constant(tmp_path):
    b = ir.Builder()
    with b.function("seven", source="int seven(void) { return 7; }"):
        b.returns("int32")
    seven = b.result
    register(None, tflite="Seven", element=lambda self, b, *_: b.bind_call("value", seven))
    m = Model("float32")
    m.add(m.input(X.shape), m.apply("CUSTOM:Seven", [m.constant(X.shape)], m.tensor(X.shape)))
    assert (snugnet.compile(m.save(tmp_path / "net.tflite")).run(X)[0] == X + 7).all()
