"""ONNX's If, Loop and Scan, against onnxruntime."""

import numpy as np
import pytest

import snugnet
from snugnet.job import Job
from snugnet.report.summary import summarize
from support import needs
from support.builds import run_on_target
from support.reference import assert_same

RNG = np.random.default_rng(0)


def compiled(tmp_path, text, target="generic", opset=18, **weights):
    onnx = needs.package("onnx")
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}]> {text}')
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(floats(*shape) / 3, name) for name, shape in weights.items()
    )
    onnx.save(model, tmp_path / "net.onnx")
    return Job(tmp_path / "net.onnx", target).compile()


def floats(*shape):
    return RNG.standard_normal(shape).astype("f4")


def assert_matches(tmp_path, text, samples, **options):
    """Returns the names of the outermost kernels."""
    compilation = compiled(tmp_path, text, **options)
    session = needs.package("onnxruntime").InferenceSession(tmp_path / "net.onnx")
    names = [given.name for given in session.get_inputs()]
    runs = [
        session.run(None, dict(zip(names, map(np.asarray, sample), strict=True)))
        for sample in zip(*samples, strict=True)
    ]
    expected = [np.stack(output) for output in zip(*runs, strict=True)]
    assert_same(run_on_target(compilation.code, samples), expected)
    return [layer["kernel"] for layer in summarize(compilation)["layers"]]


def test_a_branch_in_a_loop_with_a_run_time_count(tmp_path, target):
    text = """
    g (float[1,3,5,4] x, int64 count, bool go) => (float[1,3,5,4] y, int64 total) {
        zero = Constant <value = int64 {0}> ()
        start = Conv <pads = [1,1,1,1]> (x, w)
        y, total, unused = Loop (count, go, start, zero, w) <body = b (
            int64 i, bool on, float[1,3,5,4] image, int64 sum, float[3,3,3,3] kept
        ) => (bool more, float[1,3,5,4] next, int64 summed, float[3,3,3,3] same) {
            same = Identity (kept)
            two = Constant <value = int64 {2}> ()
            odd = Mod (i, two)
            is_even = Equal (odd, zero)
            next, step = If (is_even) <
                then_branch = t () => (float[1,3,5,4] a, int64 one) {
                    filtered = Conv <pads = [1,1,1,1]> (image, kept)
                    a = Tanh (filtered)
                    one = Constant <value = int64 {1}> ()
                },
                else_branch = e () => (float[1,3,5,4] c, int64 own) {
                    c = Sub (x, image)
                    own = Identity (i)
                }>
            summed = Add (sum, step)
            limit = Constant <value = int64 {9}> ()
            more = Less (summed, limit)
        }>
    }"""
    samples = [floats(5, 1, 3, 5, 4), np.int64([3, 0, 100, 1, 4]), np.array([1, 1, 1, 1, 0], bool)]
    assert "loop" in assert_matches(tmp_path, text, samples, target=target, w=(3, 3, 3, 3))


def test_a_scan_along_any_axis_in_either_direction(tmp_path):
    text = """
    g (float[2,4] h, float[2,7,4] xs, float[7] gains)
        => (float[2,4] l, float[2,4,7] a, float[7] b) {
        l, a, b = Scan (h, xs, gains) <
            num_scan_inputs = 2, scan_input_axes = [-2, 0], scan_input_directions = [1, 0],
            scan_output_axes = [-1, 0], scan_output_directions = [0, 1],
            body = s (float[2,4] old, float[2,4] x, float gain)
                => (float[2,4] new, float[2,4] earlier, float negated) {
                mixed = MatMul (old, w)
                scaled = Mul (x, gain)
                new = Add (mixed, scaled)
                earlier = Identity (old)
                negated = Neg (gain)
            }>
    }"""
    samples = [floats(2, 2, 4), floats(2, 2, 7, 4), floats(2, 7)]
    assert "loop" in assert_matches(tmp_path, text, samples, w=(4, 4))


def test_a_counter_of_its_own_fixes_the_length_of_a_scan_output(tmp_path):
    text = """
    g (float[2] x) => (int32 count, float[2] y, float[5,2] all) {
        zero = Constant <value = int32 {0}> ()
        go = Constant <value = bool {1}> ()
        count, y, all = Loop ("", go, zero, x) <body = b (int64 i, bool on, int32 n, float[2] old)
            => (bool more, int32 next, float[2] new, float[2] item) {
            one = Constant <value = int32 {1}> ()
            five = Constant <value = int32 {5}> ()
            next = Add (n, one)
            more = Less (next, five)
            new = Mul (old, x)
            item = Neg (old)
        }>
    }"""
    assert assert_matches(tmp_path, text, [floats(2, 2)]) == ["loop"]


GROWING = """
g (float[2] x, int64 n) => (float[8] y, float[3,2] all) {{
    three = Constant <value = int64 {{3}}> ()
    y, all = Loop ({count}, , x) <body = b (int64 i, bool on, float[?] old)
        => (bool more, float[?] new, float[2] item) {{
        more = Identity (on)
        factor = Cast <to = 1> (i)
        item = Mul (x, factor)
        new = Concat <axis = 0> (old, item)
    }}>
}}"""


def test_a_value_that_grows_is_unrolled(tmp_path):
    samples = [floats(2, 2), np.int64([0, 0])]
    assert "loop" not in assert_matches(tmp_path, GROWING.format(count="three"), samples)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GROWING.format(count="n"), r"\(Loop\): 'x' is float32\[2\] or float32\[4\]"),
        (
            GROWING.format(count="n").replace("Concat <axis = 0>", "Add"),
            "the length of its scan outputs depends on the data",
        ),
        (
            """g (bool c, float[2] x) => (float[?] y) { y = If (c) <
                then_branch = t () => (float[2] a) { a = Neg (x) },
                else_branch = e () => (float[4] b) { b = Concat <axis = 0> (x, x) }> }""",
            "one fixed shape",
        ),
    ],
    ids=["carried", "scanned", "chosen"],
)
def test_shapes_that_depend_on_the_data_are_refused(tmp_path, text, message):
    with pytest.raises(snugnet.UnsupportedError, match=message):
        compiled(tmp_path, text)
