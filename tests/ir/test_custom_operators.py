"""Users' own operators: on every target, streamed, and checked against what they declare."""

import json
import runpy
import subprocess
import sys
from itertools import islice

import numpy as np
import pytest

import snugnet
from snugnet import CustomOperator, InputError, UnsupportedError, Window, ir
from snugnet.codegen.program import MORE, RunError
from snugnet.ops.custom.definition import find_custom
from snugnet.runners.host import HostRunner
from snugnet.runners.own_pools import with_steps
from support import needs
from support.builds import compile_model, kernel_names, run_on_target, steps_of
from support.models import Model
from support.needs import ROOT
from support.steps import run_in_steps

EXAMPLE = ROOT / "examples" / "custom_operator.py"


def model_of(name, shape=(2, 9, 4, 8), output=None, dtype="float32", constant=None):
    m = Model(dtype)
    inputs = [m.input(shape)] + ([] if constant is None else [m.constant(constant)])
    m.apply(f"CUSTOM:{name}", inputs, m.tensor(shape if output is None else output))
    return m


def outputs_of(m, target="generic", **options):
    """Two runs: their first inputs, their outputs, and the compilation."""
    samples = m.samples(2)
    compilation = compile_model(m.content(), target, **options)
    return samples[0], run_on_target(compilation.code, samples)[0], compilation


def test_a_windowed_operator_is_streamed_on_every_target(target):
    example = runpy.run_path(str(EXAMPLE))
    content = example["MODEL"].read_bytes()
    compilation = compile_model(content, target, optimize="balanced", stream_input=True)
    image = np.random.default_rng(1).normal(size=(1, 1, 48, 48, 1)).astype("float32")

    (output,) = run_on_target(compilation.code, [image])
    np.testing.assert_allclose(output[0], example["with_numpy"](image[0]), atol=1e-3)
    assert compilation.code.program.ram_bytes < 48 * 48 * 16 * 4 / 3
    assert ("vector" if target == "host" else "portable") in kernel_names(compilation)


class Sparse(CustomOperator, tflite="Sparse", onnx="org.example::Sparse"):
    def output_shape(self):
        batch, height, *rest = self.inputs[0].shape
        return batch, self.window(0).output_extent(height), *rest

    def window(self, operand):
        return Window(2, stride=2, dilation=3, before=1, after=2) if operand == 0 else None

    def fill(self, operand):
        return 5

    def element(self, b, inputs, index):
        (x, offsets), (item, y, column, channel) = inputs, index
        top = b.bind("top", y * 2 - 1)
        pair = [x[item, row, column, channel] for row in (top, top + 3)]
        return ir.maximum(*pair) ^ offsets[channel]


def test_strides_dilation_padding_and_a_constant_input(target):
    m = model_of("Sparse", output=(2, 5, 4, 8), dtype="int8", constant=(8,))
    x, y, compilation = outputs_of(m, target)

    (layer,) = compilation.schedule.kernels
    padded = np.pad(x, [(0, 0), (0, 0), (1, 2), (0, 0), (0, 0)], constant_values=5)
    expected = np.maximum(padded[:, :, 0:9:2], padded[:, :, 3::2]) ^ layer.node.inputs[1].data
    np.testing.assert_array_equal(y, expected)
    assert find_custom("onnx", "org.example::Sparse") is Sparse


class Square(CustomOperator, tflite="Square"):
    elementwise = channelwise = True

    def element(self, b, inputs, index):
        return inputs[0][index] * inputs[0][index]


@pytest.mark.parametrize("shape", [(), (9,), (3, 9), (1, 6, 5, 16), (2, 2, 2, 2, 3)])
def test_an_elementwise_operator_of_any_rank(shape):
    x, y, _ = outputs_of(model_of("Square", shape), "host")
    np.testing.assert_array_equal(y, x * x)


def test_an_elementwise_operator_overwrites_its_input():
    code = compile_model(model_of("Square", (4, 100)).content(), "generic", optimize="speed").code
    assert code.program.ram_bytes == 4 * 100 * 4


class Reversed(CustomOperator, tflite="Reversed"):
    """It has no window, and uses a block, scratch and an assertion."""

    def row(self, b, inputs, position, output):
        (y,), (height, width) = position, self.output.shape
        source, spare = inputs[0].row(height - 1 - y), b.scratch("spare", "float32", [width])
        with b.vectorized("i", width) as i, b.block("copy"):
            (at,) = b.remap("S", [i])
            b.store(spare, at, source[at])
        with b.serial("i", width) as i, b.assert_(spare[i] == spare[i], "not a number"):
            b.store(output, width - 1 - i, spare[i])


def test_a_body_may_use_any_frame_and_fail(tmp_path):
    m = model_of("Reversed", (3, 6))
    x, y, _ = outputs_of(m)
    np.testing.assert_array_equal(y, x[:, ::-1, ::-1])

    build = snugnet.compile(m.save(tmp_path / "net.tflite"))
    with pytest.raises(InputError, match="an assertion in a custom operator"):
        build.run(np.full((3, 6), np.nan, "float32"))


def test_a_step_fails_as_a_run_does_and_the_next_starts_anew():
    m = model_of("Reversed", (3, 6))
    with steps_of(20):
        runner = HostRunner(with_steps(compile_model(m.content(), "generic").code))
    x = m.samples(1)[0][0]
    runner.fill_inputs([np.where([[0], [0], [1]], np.nan, x).astype("float32")])
    statuses = list(islice(iter(lambda: runner.status_of("step"), RunError.ASSERTION), 100))
    assert set(statuses) == {MORE.value}
    np.testing.assert_array_equal(run_in_steps(runner, [x])[0][0], runner.run([x])[0])


def _negate_in_c():
    source = "#include <stdint.h>\nvoid negate(const float *x, float *y, int32_t n)\n"
    b, n = ir.Builder(), ir.var("n")
    with b.function("negate", source=source + "{ while (n--) y[n] = -x[n]; }"):
        b.input("x", "float32", [n])
        b.output("y", "float32", [n])
    return b.result


class Negate(CustomOperator, tflite="Negate"):
    def window(self, operand):
        return Window()

    def row(self, b, inputs, position, output):
        b.call(_negate_in_c(), inputs[0].row(*position).flatten(), output.flatten())


def test_the_users_own_c_is_linked_saved_and_streamed(target, tmp_path):
    m = Model("float32")
    x = m.input((1, 32, 4, 8))
    for _ in range(3):
        x = m.apply("CUSTOM:Negate", [x], m.tensor(x.shape))
    if target == "cortex-m4":
        needs.package("unicorn")
    build = snugnet.compile(m.save(tmp_path / "net.tflite"), target=target, optimize="ram")

    image = m.samples(1)[0][0]
    np.testing.assert_array_equal(build.run(image)[0], -image)
    assert build.report["ram_bytes"] < 1.5 * image.nbytes
    assert build.save(tmp_path) == build.save(tmp_path)
    assert [path.name for path in tmp_path.glob("*custom*")] == ["net-custom-0.c"]


def below(self, b, inputs, index):
    return inputs[0][index[0], index[1] + 1, *index[2:]]


def beside(self, b, inputs, index):
    return inputs[0][*index[:2], index[2] + 1, index[3]]


def first_item(self, b, inputs, index):
    return inputs[0][0, *index[1:]]


def positional(self, b, inputs, index):
    return inputs[0][index] + index[3].cast("float32")


def scalar_only(self, b, inputs, index):
    return ir.libm("exp", inputs[0][index])


def declines(self):
    raise UnsupportedError("only int8 is supported")


def one_row(self, operand):
    return Window()


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"element": below}, r"operators.py:\d+: it reads row y \+ 1 of input 0, which may be out"),
        ({"element": first_item}, "reads input 0 in another item"),
        ({"element": beside}, r"operators.py:\d+: the read of input_0_row\[x \+ 1, channel\]"),
        ({"element": beside, "elementwise": True}, r"may read only inputs\[0\]\[index\]"),
        ({"element": positional, "elementwise": True}, "depends on the index"),
        ({"channelwise": True}, "declared channelwise, but .* not float32x4"),
        ({"output_shape": lambda self: (1, 2)}, r"gives \[1, 2\], but the model has"),
        ({"window": lambda self, operand: Window(3)}, "makes 7 rows of input 0, but the"),
        ({"window": lambda self, operand: Window(0)}, "cannot be Window"),
        ({"window": lambda self, operand: 3}, "must be a Window or None"),
        ({"element": lambda self, b, inputs, index: inputs[0].whole()[index]}, "never whole"),
        ({"element": lambda self, b, inputs, index: None}, "not a NoneType"),
        ({"element": lambda self, *_: self.attributes["size"]}, r"operators.py:\d+: KeyError"),
        ({"element": lambda self, *_: sys.exit()}, r"operators.py:\d+: SystemExit"),
        ({"fill": lambda self, operand: None}, "must be a number, not a NoneType"),
        ({"element": CustomOperator.element, "row": lambda self, *_: 0}, r"py:\d+: `row` never"),
        ({"output_shape": declines}, "cannot compile .*\n.*only int8 is supported"),
    ],
)  # fmt: skip
def test_a_declaration_that_does_not_hold_is_named(members, message):
    members = {"element": scalar_only, "window": one_row, **members}
    type("Faulty", (CustomOperator,), members, tflite="Faulty")
    with pytest.raises(InputError, match=message) as caught:
        compile_model(model_of("Faulty").content(), "generic")
    assert "operator 0 (CUSTOM:Faulty)" in str(caught.value)


def test_a_float16_input_is_refused():
    m = Model("float32")
    halves = m.tensor((3,), dtype="float16", data=np.ones(3))
    m.apply("CUSTOM:Square", [m.input((3,)), halves], m.tensor((3,)))
    with pytest.raises(UnsupportedError, match="cannot read float16"):
        compile_model(m.content(), "generic")


def test_options_that_are_not_a_map_are_bytes():
    class Raw(CustomOperator, tflite="Raw"):
        def element(self, b, inputs, index):
            with pytest.raises(InputError, match="not a FlexBuffers map"):
                self.attributes.get("size")
            return self.options[1]

    m = model_of("Raw", (3,))
    m.writer.graph.operators[0].customOptions = [255, 42, 7]
    assert np.all(outputs_of(m)[1] == 42)


def test_a_class_must_have_one_body_and_a_whole_onnx_name():
    with pytest.raises(ir.IRError, match="either `element` or `row`"):
        type("Empty", (CustomOperator,), {}, tflite="Empty")
    with pytest.raises(ir.IRError, match="DOMAIN::NAME"):
        type("Short", (CustomOperator,), {"element": below}, onnx="Short")


def command(*arguments, folder):
    line = [sys.executable, "-m", "snugnet", *map(str, arguments)]
    return subprocess.run(line, cwd=folder, capture_output=True, text=True, check=False)


def test_the_command_line_loads_a_plugin(tmp_path):
    compile_it = "compile", EXAMPLE.with_suffix(".tflite"), "-o", "out", "--json"
    without = command(*compile_it, folder=tmp_path)
    assert without.returncode == 2
    assert "without a --plugin that defines it" in without.stderr

    done = command(*compile_it, "--plugin", EXAMPLE, folder=tmp_path)
    assert json.loads(done.stdout)["layers"][1]["operator"] == "CUSTOM:LocalRange"


def test_a_plugin_can_bring_a_planning_algorithm(tmp_path):
    (tmp_path / "trace.csv").write_text("id,lower,upper,size\na,0,1,8\nb,1,2,8\n")
    (tmp_path / "apart.py").write_text(
        "from snugnet.memory import register_algorithm\n"
        "def apart(requests, pools, lower_bound):\n"
        "    return {r.name: (pools[0].name, 100 * k) for k, r in enumerate(requests)}\n"
        "register_algorithm('apart', apart)\n"
    )
    options = "--algorithm", "apart", "--plugin", "apart.py"
    done = command("plan", "trace.csv", "-o", "out.csv", *options, folder=tmp_path)
    assert "108 bytes" in done.stdout


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "no such file"),
        ("def f(:\n", "SyntaxError: .*line 1"),
        ("import os\nos.listdir('absent')\n", "bad.py:2: FileNotFoundError"),
        ("from snugnet import ir\nir.const(300, 'int8')\n", "bad.py:2: 300 is not a value of int8"),
    ],
)
def test_a_broken_plugin_gets_one_message(text, message, tmp_path):
    if text is not None:
        (tmp_path / "bad.py").write_text(text)
    with pytest.raises(InputError, match=message):
        snugnet.compile(EXAMPLE.with_suffix(".tflite"), plugin=[tmp_path / "bad.py"])
