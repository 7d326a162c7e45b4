"""A file, its bytes and a sketch are compiled with one list of options."""

import inspect

import numpy as np
import onnx
import pytest

import snugnet
import snugnet.sketch
from snugnet import ir
from snugnet.cli.compile import compile_command
from snugnet.memory import ConstantEntry, ConstantPool, Pool, Request, WorkspacePool, plan
from snugnet.options import BuildOptions
from support.commands import command
from support.models import Model

KEYWORDS = list(BuildOptions.__annotations__)
WEIGHTS = np.random.default_rng(0).standard_normal((4, 3, 3, 2)).astype("float32")
IMAGE = np.random.default_rng(1).standard_normal((1, 12, 6, 2)).astype("float32")


def small_model(dtype="int8"):
    m = Model(dtype)
    m.conv(m.conv(m.input((1, 8, 8, 2)), 4), 2)
    return m


def filtering(context="generic"):
    sketch = snugnet.Sketch(context)
    x = sketch.tensor(IMAGE.shape, name="x")
    y = sketch.conv2d(x, sketch.constant(WEIGHTS))
    return sketch, x, sketch.output(sketch.pool2d(y, "max", 2))


def adding_onnx():
    x, y = (onnx.helper.make_tensor_value_info(name, 1, (1, 4)) for name in "xy")
    weights = onnx.numpy_helper.from_array(np.arange(4, dtype="float32"), "w")
    node = onnx.helper.make_node("Add", ["x", "w"], ["y"])
    graph = onnx.helper.make_graph([node], "adding", [x], [y], [weights])
    return onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)])


def test_the_calls_and_the_commands_have_the_same_options():
    flags = {parameter.name for parameter in compile_command.params}
    assert flags - {"model", "folder", "listing", "as_json"} == set(KEYWORDS) - {"pools"}
    for call in (snugnet.compile, snugnet.Sketch.build):
        assert set(KEYWORDS) <= inspect.signature(call).parameters.keys()
        assert all(f"{keyword}: " in call.__doc__ for keyword in KEYWORDS)


def test_none_is_the_default_of_every_option():
    content, nothing = small_model().content(), dict.fromkeys(KEYWORDS)
    assert snugnet.compile(content, **nothing).report == snugnet.compile(content).report

    sketch, _, _ = filtering()
    assert sketch.build(fuse=None, **nothing).report == sketch.build().report

    requests = [Request("a", 8, lifetime=(0, 2)), Request("b", 4, lifetime=(1, 3))]
    planned = plan(requests, None, algorithm=None, time_limit=None, effort=None)
    assert planned.placements == plan(requests).placements


def test_none_is_the_default_of_operators_pools_and_the_ir():
    def ranked(*axis, **options):
        sketch = snugnet.Sketch()
        x = sketch.clamp(sketch.tensor((2, 3), *axis), *axis)
        assert sketch.validate("top_k", x, 1, **options)
        sketch.output(sketch.top_k(x, 1, **options)[0])
        return sketch.build().run(np.float32([[1, 5, 2], [7, -3, 4]]))[0].tolist()

    assert ranked(None, axis=None, largest=None) == ranked() == [[5], [7]]
    assert WorkspacePool("a", alignment=None, owner=None, targets=None) == WorkspacePool("a")
    assert Request("a", 8, lifetime=(0, 1), alignment=None, gaps=None).alignment == 1

    b, ones = ir.Builder(), np.zeros(3, "float32")
    with b.function("f", linkage=None):
        y = b.output("y", "float32", [3], strides=None)
        with b.serial("i", 3, start=None) as i:
            b.store(y, i, 1.0)
    ir.build(b.result, target=None, pools=None)(ones)
    assert ones.all()


def public_calls():
    """Errors, functions and memories are results, which no caller makes."""
    for module in (snugnet, snugnet.memory, snugnet.sketch, ir):
        for name in set(module.__all__) - {"ShortfallError", "Function", "Memory"}:
            if inspect.isfunction(value := getattr(module, name)):
                yield value
            elif inspect.isclass(value):
                for key, method in inspect.getmembers(value, inspect.isfunction):
                    if key == "__init__" or not key.startswith("_"):
                        yield method


def test_no_public_call_with_a_default_refuses_none():
    def is_defaulting(call):
        return call.__code__.co_name == "defaulting"

    def has_default(call):
        parameters = inspect.signature(call).parameters.values()
        return any(x.default is not None and x.default is not x.empty for x in parameters)

    calls = [inspect.unwrap(x, stop=is_defaulting) for x in public_calls() if has_default(x)]
    assert len(calls) > 50
    assert [call.__qualname__ for call in calls if not is_defaulting(call)] == []


def test_a_misspelt_option_is_named():
    with pytest.raises(TypeError, match="Did you mean 'stream_input'"):
        filtering()[0].build(stream_inputs=True)


@pytest.mark.parametrize("kind", [bytes, bytearray, memoryview])
def test_bytes_compile_as_their_file_does(tmp_path, kind):
    for content in (small_model().content(), adding_onnx().SerializeToString()):
        (path := tmp_path / "model.bin").write_bytes(content)
        assert snugnet.compile(kind(content)).report == snugnet.compile(path).report


@pytest.mark.sweep
def test_bytes_are_pinned_quantized_and_checked(tmp_path):
    m = small_model("float32")
    path = m.save(tmp_path / "net.tflite")
    for name, model in (("a", path), ("b", m.content())):
        snugnet.pin_model(model, tmp_path / f"pinned_{name}")
    assert (tmp_path / "pinned_a").read_bytes() == (tmp_path / "pinned_b").read_bytes()

    output = tmp_path / "int8.tflite"
    snugnet.quantize(m.content(), m.samples(24), output, target="host", shape=None, state=None)
    assert snugnet.compile(output.read_bytes()).check()["agrees"]


def test_bytes_that_are_no_whole_model_are_refused(tmp_path):
    onnx.save(adding_onnx(), tmp_path / "net.onnx", save_as_external_data=True, size_threshold=0)
    for content, message in (
        (b"", "has no bytes"),
        (b"net.tflite", "the model's bytes: "),
        (small_model().content()[:200], "the model's bytes: the model is damaged"),
        ((tmp_path / "net.onnx").read_bytes(), "weights are in other files"),
    ):
        with pytest.raises(snugnet.InputError, match=message):
            snugnet.compile(content)


def test_a_sketch_streams_and_tests_itself(tmp_path):
    sketch, _, _ = filtering()
    whole, streamed = sketch.build(), sketch.build(stream_input=True, self_test=True)
    np.testing.assert_array_equal(streamed.run(IMAGE), whole.run(IMAGE))

    streamed.save(tmp_path)
    assert "sketch_self_test(" in (tmp_path / "sketch.h").read_text()
    assert "_ROW_BYTES" in (tmp_path / "sketch.h").read_text()


def test_a_sketch_slides():
    sketch, x, y = filtering()
    sliding = sketch.build(hop=2)
    for start in range(0, 12, 2):
        last = sliding.run_bound({x: IMAGE[:, start : start + 2]})[y.id]
    np.testing.assert_allclose(last, sketch.build().run(IMAGE)[0], rtol=1e-5, atol=1e-5)

    with pytest.raises(snugnet.InputError, match=r"This build takes float32\[1,2,6,2\]"):
        sliding.run_bound({x: IMAGE})


def test_a_sketch_feeds_an_output_back():
    sketch = snugnet.Sketch("generic")
    total, x = sketch.tensor((1, 3), name="total"), sketch.tensor((1, 3))
    added = sketch.add(total, x)
    sketch.output(added, name="next")
    y, kept = sketch.output(sketch.mul(added, added)), sketch.auxiliary(added)

    build = sketch.build(state="next:total")
    squares = [build.run_bound({x: np.ones((1, 3))})[y.id][0, 0] for _ in range(3)]
    assert squares == [1, 4, 9]
    assert (build.read(kept) == 3).all()
    with pytest.raises(snugnet.InputError, match="is state"):
        build.run_bound({x: np.ones((1, 3)), total: np.ones((1, 3))})


def test_the_target_is_the_options_then_the_sketchs_then_the_boards():
    def target(context, **options):
        return filtering(context)[0].build(**options).report["target"]

    assert target("cortex-m4", target="rv32imc") == "rv32imc"
    assert target("cortex-m4", board="rp2040") == "cortex-m4"
    assert target(None, board="rp2040") == "cortex-m0plus"
    assert target(None) == "generic"


@pytest.mark.sweep
def test_pools_build_what_their_board_file_does(tmp_path):
    (board := tmp_path / "board.toml").write_text(
        '[[workspace]]\nname = "fast"\nsize = 256\nsection = ".fast"\n'
        '[[workspace]]\nname = "slow"\nowner = "caller"\n[[constants]]\nname = "flash"\n'
    )
    pools = [
        WorkspacePool("fast", size_bytes=256, section=".fast"),
        WorkspacePool("slow", owner="caller"),
        ConstantPool("flash"),
    ]
    content, (sketch, _, _) = small_model().content(), filtering()
    assert (
        snugnet.compile(content, pools=pools).report == snugnet.compile(content, board=board).report
    )
    np.testing.assert_array_equal(sketch.build(pools=pools).run(IMAGE), sketch.build().run(IMAGE))
    with pytest.raises(snugnet.DoesNotFitError):
        sketch.build(pools=WorkspacePool("small", size_bytes=64))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pools": []}, "no WorkspacePool"),
        ({"pools": [Pool("a")]}, "must be a WorkspacePool or a ConstantPool"),
        ({"pools": [WorkspacePool("a"), ConstantPool("A")]}, "two pools are named"),
        ({"pools": [WorkspacePool("a", section='x")')]}, "no name for a linker"),
        ({"pools": [ConstantPool("a", entries=[ConstantEntry("w", 0, b"1")])]}, "has entries"),
        ({"pools": [WorkspacePool("a")], "ram": 100}, "takes the place of"),
        ({"pools": [WorkspacePool("a")], "target": "cuda"}, "`pools`, is not for cuda"),
        ({"shape": "x=1x2"}, "A sketch fixes its own shapes"),
    ],
)
def test_bad_options_of_a_sketch_are_refused(options, message):
    with pytest.raises(snugnet.InputError, match=message):
        filtering()[0].build(**options)


def test_a_trace_is_planned_on_a_bundled_board(tmp_path):
    (trace := tmp_path / "trace.csv").write_text("id,lower,upper,size\na,0,2,64\nb,1,3,32\n")
    result = command("plan", trace, "-o", tmp_path / "out.csv", "--board", "rp2040")
    assert result.exit_code == 0
    assert "96 bytes of " in result.output
