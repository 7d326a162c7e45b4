"""The ready parts for cameras: their values, what they leave uncomputed, and their refusals."""

import re
import subprocess
import sys

import numpy as np
import pytest

from snugnet import InputError, Sketch
from snugnet.runners.arrays import run_all
from snugnet.targets.names import FAMILIES
from support import camera_reference as reference
from support import needs
from support.builds import STRICT_C99, run_on_target, run_program
from support.onnx_graphs import OnnxGraph
from support.ownership import run_watched
from support.random_cameras import RandomBlend, random_parts
from support.strict_core import StrictCore, clang


def frame_of(sketch, height, width, size=2):
    frame = np.random.default_rng(0).integers(0, 256, (1, height, width, size), "u1")
    return sketch.tensor(frame.shape, "uint8"), frame


def layers_of(build):
    nodes = (layer.node for layer in build._compilation.schedule.kernels)
    return [(n.operator.name, n.output.shape) for n in nodes if n.operator.name != "receive"]


def test_every_rgb565_pixel_in_both_byte_orders():
    sketch, frame = Sketch(), np.arange(2**16, dtype="<u2").view("u1").reshape(1, 256, 256, 2)
    x = sketch.tensor(frame.shape, "uint8")
    kinds = [("rgb565_le", "rgb"), ("rgb565_be", "bgr"), ("rgb565_le", "grey")]
    for format, to in kinds:
        sketch.output(sketch.pixels(x, format, to=to))

    images = [image.astype(int) + 128 for image in sketch.build().run(frame)]
    for image, kind in zip(images, kinds, strict=True):
        np.testing.assert_array_equal(image, reference.pixels(frame, *kind))
    colours = images[0].reshape(-1, 3)
    assert colours[[0xF800, 0x07E0, 0x001F]].tolist() == (255 * np.eye(3)).tolist()
    assert images[2].ravel()[[0, 0xFFFF]].tolist() == [0, 255]


@pytest.mark.parametrize(("video_range", "lumas", "chromas"), [(False, 255, 255), (True, 219, 224)])
def test_yuv_is_within_a_level_of_bt601(video_range, lumas, chromas):
    sketch = Sketch()
    x, frame = frame_of(sketch, 32, 64)
    sketch.output(sketch.pixels(x, "uyvy", video_range=video_range))
    (image,) = sketch.build().run(frame)

    y = (frame[..., 1] - 16.0 * video_range) / lumas
    u, v = ((frame[:, :, at::2, 0].repeat(2, -1) - 128.0) / chromas for at in range(2))
    red, blue = y + 1.402 * v, y + 1.772 * u
    colours = np.stack([red, (y - 0.299 * red - 0.114 * blue) / 0.587, blue], -1)
    np.testing.assert_allclose(image + 128.0, 255 * colours.clip(0, 1), atol=1)


@pytest.mark.parametrize("method", ["nearest", "bilinear"])
def test_converting_cropping_resizing_and_normalising_are_one_layer(method):
    sketch = Sketch()
    x, frame = frame_of(sketch, 30, 40)
    image = sketch.resize(sketch.crop(sketch.pixels(x, "rgb565_be"), 30), 11, method)
    sketch.output(sketch.normalize(image, 128, 64, scale=1 / 32, zero_point=0))
    build = sketch.build(stream_input=True)

    assert layers_of(build) == [("pixel_pass", (1, 11, 11, 3))]
    levels = (reference.pixels(frame, "rgb565_be")[:, :, 5:35] - 128).astype("i1")
    halves = reference.resize(levels, (11, 11), method) / 2
    np.testing.assert_array_equal(build.run(frame)[0], np.trunc(halves + np.sign(halves) / 2))


@pytest.mark.parametrize(("method", "side"), [("nearest", 4), ("bilinear", 8)])
def test_any_work_on_each_pixel_runs_only_on_those_that_are_read(method, side):
    sketch, rng = Sketch(), np.random.default_rng(0)
    image, weights = np.float32(rng.normal(size=(1, 20, 24, 6))), rng.normal(size=(6, 1, 1, 6))
    x = sketch.tensor(image.shape)
    mixed = sketch.conv2d(x, sketch.constant(weights, "float32"))
    sketch.output(sketch.resize(sketch.crop(sketch.softmax(mixed) * mixed + x, 16), 4, method))
    build = sketch.build()

    assert max(shape[1:3] for _, shape in layers_of(build)) == (side, side)
    mixed = image @ weights[:, 0, 0].T
    whole = np.exp(mixed) / np.exp(mixed).sum(-1, keepdims=True) * mixed + image
    expected = reference.resize(whole[:, 2:18, 4:20], (4, 4), method)
    np.testing.assert_allclose(build.run(image)[0], expected, atol=1e-5)


def test_layers_stay_apart_where_vectors_are_faster_than_one_pass():
    sketch = Sketch("cortex-m55")
    image = sketch.tensor((1, 32, 32, 4), "int8", scale=0.02)
    sketch.output(sketch.relu(sketch.flip(image, 2)))
    assert [name for name, _ in layers_of(sketch.build())] == ["slice", "relu"]


def test_pixels_are_converted_once_before_they_are_enlarged():
    sketch = Sketch()
    sketch.output(sketch.resize(sketch.pixels(frame_of(sketch, 6, 6)[0], "yuyv"), 24, "nearest"))
    assert layers_of(sketch.build())[0] == ("pixel_pass", (1, 6, 6, 3))


@pytest.mark.sweep
@pytest.mark.parametrize("format", ["rgb", "rgb565_le"])
def test_lines_stream_into_a_model_that_takes_planes(tmp_path, format):
    g, sketch = OnnxGraph(), Sketch()
    weights = g.weights(2, 3, 1, 1)
    g.add("GlobalAveragePool", g.add("Conv", g.input((1, 3, 32, 32)), weights))
    x, frame = frame_of(sketch, 36, 40, reference.BYTES.get(format, 2))
    image = sketch.normalize(sketch.crop(sketch.pixels(x, format), 32), [90, 100, 110], 50)
    sketch.output(sketch.model(g.save(tmp_path / "m.onnx"), sketch.transpose(image, (0, 3, 1, 2))))
    build = sketch.build(stream_input=True, optimize="ram")

    means = (reference.pixels(frame, format)[0, 2:34, 4:36].mean((0, 1)) - [90, 100, 110]) / 50
    np.testing.assert_allclose(build.run(frame)[0].ravel(), weights[:, :, 0, 0] @ means, atol=1e-4)
    assert build.report["ram_bytes"] < 32 * 32 * 3


def test_planes_for_a_quantized_model_cost_neither_floats_nor_transposes(tmp_path):
    g, sketch, coding = OnnxGraph(), Sketch(), (np.float32(0.02), np.int8(-3))
    steps = g.add("QuantizeLinear", g.input((1, 3, 32, 32)), *coding)
    g.add("MaxPool", steps, kernel_shape=[32, 32])
    image = sketch.resize(sketch.pixels(frame_of(sketch, 50, 50, 3)[0], "rgb"), 32, "nearest")
    planes = sketch.transpose(sketch.normalize(image, [90, 100, 110], 50), (0, 3, 1, 2))
    sketch.output(sketch.model(g.save(tmp_path / "m.onnx"), planes))

    first, *others = layers_of(build := sketch.build(stream_input=True))
    _, fused, *_ = (layer.node.operator for layer in build._compilation.schedule.kernels)
    assert not any(link.output.is_float for link in fused.links)
    assert first == ("pixel_pass", (1, 32, 32, 3))
    assert max(np.prod(shape) for _, shape in others) == 3


def test_a_quantized_head_is_never_whole_nor_float():
    sketch = Sketch()
    head = sketch.tensor((1, 300, 85), "int8", scale=1 / 255, zero_point=-128)
    for result in sketch.yolo_boxes(head, "v5", capacity=5):
        sketch.output(result)
    assert sketch.build(stream_input=True).report["ram_bytes"] < 300 * 12


@pytest.mark.parametrize("seed", range(6))
def test_random_parts(seed):
    random_parts(seed, "generic").check()


@pytest.mark.sweep
@pytest.mark.parametrize(("number", "target"), list(enumerate(["host", *FAMILIES])))
def test_random_parts_on_every_cpu(number, target):
    for seed in (10 + 2 * number, 11 + 2 * number):
        parts = random_parts(seed, target)
        code = parts.sketch.build("net", **parts.options)._compilation.code
        parts.compare([runs[0] for runs in run_on_target(code, [parts.input[None]])])


@pytest.mark.sweep
@pytest.mark.parametrize("seed", range(40, 45))
def test_random_parts_on_opencl(opencl, seed):
    random_parts(seed, opencl).check(fuse=seed % 2 == 0)


@pytest.mark.sweep
@pytest.mark.parametrize("seed", range(50, 56))
def test_random_parts_read_only_their_own_bytes(seed):
    parts = random_parts(seed, "cortex-m4")
    compilation = parts.sketch.build("net", **parts.options)._compilation
    parts.compare([runs[0] for runs in run_watched(compilation, [parts.input[None]])])


@pytest.mark.parametrize(
    ("target", "seed", "signs"),
    [
        ("cortex-m4", 8, "rev16 *tables"),
        ("cortex-m55", 26, "vidup.u16 *tables"),
        pytest.param("cortex-m4", 0, "smlad", marks=pytest.mark.sweep),
        pytest.param("cortex-m4", 2, "smuad", marks=pytest.mark.sweep),
        pytest.param("cortex-m55", 27, "vidup.u16", marks=pytest.mark.sweep),
        pytest.param("cortex-m55", 30, "vrshr.u16 *tables", marks=pytest.mark.sweep),
        pytest.param("cortex-m55", 42, "vidup.u32", marks=pytest.mark.sweep),
    ],
)
def test_each_body_of_a_blend_equals_numpy(target, seed, signs):
    """The signs show that a seed still reaches the form for which it was chosen."""
    parts = RandomBlend(seed, target)
    code, samples = (
        parts.sketch.build("net", **parts.options)._compilation.code,
        [parts.input[None]],
    )
    assert all(sign in code.files["net.c"] for sign in ("blend_rgb565", *signs.split()))

    def on_core(*arguments):
        return run_all(code.program, samples, lambda: StrictCore(code, *arguments))

    for results in (
        on_core(clang(code.target)),
        on_core(None, ["-mno-unaligned-access"]),
        run_program(code, samples, STRICT_C99),
    ):
        parts.compare([runs[0] for runs in results])


@pytest.mark.sweep
@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55"])
@pytest.mark.parametrize(
    ("shape", "size"),
    [((9, 2), (2, 2)), ((24, 7), (2, 10)), ((3, 65), (5, 3)), ((5, 16_384), (2, 5))],
    ids=["two columns", "wider", "taller", "too long for a gather"],
)
def test_a_blend_takes_extreme_shapes(target, shape, size):
    sketch = Sketch(target)
    tensor, frame = frame_of(sketch, *shape)
    image = sketch.flip(sketch.pixels(tensor, "rgb565_le"), 2)
    sketch.output(sketch.resize(image, size, "bilinear"))
    build = sketch.build("net")
    assert "blend_rgb565" in build._compilation.code.files["net.c"]

    levels = (reference.pixels(frame, "rgb565_le", "rgb") - 128).astype("i1")
    expected = reference.resize(levels[:, :, ::-1], size, "bilinear")
    np.testing.assert_array_equal(build.run(frame)[0], expected)


@pytest.mark.sweep
@pytest.mark.parametrize(("target", "most"), [("cortex-m4", 42), ("cortex-m55", 10)])
def test_instructions_of_a_blended_pixel(target, most):
    sketch = Sketch(target)
    image = sketch.pixels(frame_of(sketch, 20, 240)[0], "rgb565_be")
    sketch.output(sketch.resize(image, (8, 96), "bilinear"))
    assert sketch.build().profile()["instructions"] < most * 8 * 96


@pytest.mark.parametrize(
    ("method", "shape", "dtype", "arguments", "reason"),
    [
        ("pixels", (1, 4, 4, 3), "uint8", ["yuyv"], r"uint8 of \(batch, height, width, 2\)"),
        ("pixels", (4, 4, 2), "uint8", ["rgb565_be"], r"uint8 of \(batch, height, width, 2\)"),
        ("pixels", (1, 4, 5, 2), "uint8", ["yuyv"], "pairs of pixels"),
        ("pixels", (1, 4, 4, 2), "uint8", ["rgb565"], "'rgb565_be' or 'rgb565_le'"),
        ("crop", (1, 4, 4, 1), "float32", [(2, 5)], r"\(4, 4\) has no \(2, 5\) pixels"),
        ("normalize", (1, 4, 4, 3), "float32", [[1, 2]], "or 3 of them"),
        ("normalize", (1, 4, 4, 3), "float32", [0, [1, 0, 1]], "must not be zero"),
        ("yolo_boxes", (1, 9, 5), "float32", ["v5"], "from 1 to 65,536 classes"),
        ("yolo_boxes", (2, 9, 9), "float32", ["v8"], "of one image"),
        ("yolo_boxes", (1, 9, 9), "int8", ["v8"], "no scale"),
        ("fomo_centroids", (1, 9, 2), "float32", [], "height, width"),
    ],
)
def test_refusals(method, shape, dtype, arguments, reason):
    sketch = Sketch()
    with pytest.raises(InputError, match=f"^{method}: .*{reason}"):
        getattr(sketch, method)(sketch.tensor(shape, dtype), *arguments)


def test_the_manual():
    page = (needs.ROOT / "docs" / "camera.md").read_text()
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    assert names["count"] == 2


@pytest.mark.sweep
def test_the_example_runs_from_any_folder(tmp_path):
    for package in ("tflite_micro", "unicorn"):
        needs.package(package)
    command = [sys.executable, needs.ROOT / "examples" / "camera_to_answer.py", "--keep", "c"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    assert done.returncode == 0, done.stderr
    assert len(re.findall(r"a (\w+) ball: \1\n", done.stdout)) == 3
    assert "The outputs equal" in done.stdout
    assert "camera_push" in (tmp_path / "c" / "camera.h").read_text()
