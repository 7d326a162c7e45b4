"""A camera's lines in and a network's answer out, on an emulated Cortex-M4. No frame is stored.

    python camera_to_answer.py
    python camera_to_answer.py person_detect.tflite [frame.raw ...] --resize nearest

Without a model, it makes one that tells the colour of a ball. A frame is 320x240 pixels of RGB565,
with the high byte first. `--keep FOLDER` saves the C.
"""

import argparse
import os
import sys
import tempfile
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import snugnet
from snugnet import InputError, ToolError

HEIGHT, WIDTH = 240, 320
COLOURS = ("red", "green", "blue")
MICRO = "TensorFlow Lite Micro"
TOLERANCE = 0.02
"""Of the largest output, for floats and for other frameworks. Micro's integers must be equal."""


class Wanted:
    """What a network takes, and how the middle of a frame becomes that."""

    def __init__(self, report, options):
        (self.input, *others), self.resize = report["inputs"], options.resize
        shape = self.input["shape"]
        if others or len(shape) != 4 or shape[0] != 1 or not {1, 3} & {shape[1], shape[3]}:
            raise InputError("the model must take one image, grey or RGB.")

        self.is_planar = shape[3] not in (1, 3)
        self.size = tuple(shape[2:] if self.is_planar else shape[1:3])
        self.is_grey = shape[1 if self.is_planar else 3] == 1
        zoom = min(HEIGHT / self.size[0], WIDTH / self.size[1])
        self.crop = tuple(round(extent * zoom) for extent in self.size)

        # Unless the options say otherwise, black to white is the whole range of an integer input.
        mean, std = 127.5, 127.5
        if self.input["scale"]:
            limits = np.iinfo(self.input["dtype"])
            steps = (limits.max - limits.min) / 255
            mean = (self.input["zero_point"] - limits.min) / steps
            std = 1 / (self.input["scale"] * steps)
        self.mean, self.std = options.mean or [mean], options.std or [std]


# The pipeline


def image_for(sketch, wanted):
    frame = sketch.tensor((1, HEIGHT, WIDTH, 2), "uint8", name="frame")
    image = sketch.pixels(frame, "rgb565_be", to="grey" if wanted.is_grey else "rgb")
    image = sketch.crop(image, wanted.crop)
    return sketch.resize(image, wanted.size, wanted.resize)


def build_pipeline(model, wanted, target):
    sketch = snugnet.Sketch(target)
    image = sketch.normalize(image_for(sketch, wanted), wanted.mean, wanted.std)
    results = sketch.model(
        model, sketch.transpose(image, (0, 3, 1, 2)) if wanted.is_planar else image
    )
    for result in results if isinstance(results, tuple) else [results]:
        sketch.output(result)
    return sketch.build("camera", stream_input=True)


def build_image_only(wanted, target):
    sketch = snugnet.Sketch(target)
    sketch.output(image_for(sketch, wanted))
    return sketch.build("image", stream_input=True)


# The same in NumPy, with whole frames, and then the model's own framework


def image_in_numpy(frame, wanted):
    """Levels from -128 to 127, as (height, width, channels)."""
    words = frame[0, :, :, 0].astype(int) << 8 | frame[0, :, :, 1]
    red, green, blue = words >> 11, words >> 5 & 63, words & 31
    image = np.stack([red << 3 | red >> 2, green << 2 | green >> 4, blue << 3 | blue >> 2], -1)
    if wanted.is_grey:
        image = (image @ [[77], [150], [29]] + 128) >> 8

    top, left = (HEIGHT - wanted.crop[0]) // 2, (WIDTH - wanted.crop[1]) // 2
    image = image[top : top + wanted.crop[0], left : left + wanted.crop[1]] - 128

    down, across = map(weights_along, wanted.crop, wanted.size, [wanted.resize] * 2)
    sums = np.einsum("yi,ijc->yjc", down, image).transpose(0, 2, 1) @ across.T
    sums, whole = sums.transpose(0, 2, 1), down[0].sum() * across[0].sum()
    if wanted.resize == "bilinear":
        return np.sign(sums) * ((abs(sums) + whole // 2) // whole)
    return (sums + whole // 2) // whole


def weights_along(before, after, method):
    """How much each output position takes of each input position."""
    outputs, inputs = np.arange(after)[:, None], np.arange(before)
    if method == "nearest":
        centres = (outputs + 0.5).astype("f4") * (np.float32(before) / np.float32(after))
        return (centres.astype(int) == inputs).astype(int)
    if method == "bilinear":
        step = (before * 1024 + after // 2) // after
        centres = np.clip(outputs * step + step // 2 - 512, 0, (before - 1) * 1024)
        return np.maximum(1024 - abs(centres - inputs * 1024), 0)
    stops = np.minimum((outputs + 1) * before, (inputs + 1) * after)
    return np.maximum(stops - np.maximum(outputs * before, inputs * after), 0)


def input_in_numpy(image, wanted):
    reals = ((image + 128).astype("f4") - np.float32(wanted.mean)) / np.float32(wanted.std)
    if wanted.input["scale"]:
        steps, limits = reals / np.float32(wanted.input["scale"]), np.iinfo(wanted.input["dtype"])
        steps = np.trunc(steps.astype(float) + np.copysign(0.5, steps))
        reals = np.clip(steps + wanted.input["zero_point"], limits.min, limits.max)
    reals = reals.transpose(2, 0, 1) if wanted.is_planar else reals
    return np.ascontiguousarray(reals[None], wanted.input["dtype"])


def framework_for(model, outputs):
    """Its name, and a function from an input to the outputs."""
    if model.read_bytes()[4:8] != b"TFL3":
        if not find_spec("onnxruntime"):
            raise ToolError("comparing needs onnxruntime, from snugnet's `check` extra.")
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        session = import_module("onnxruntime").InferenceSession(model)
        return "onnxruntime", lambda x: session.run(None, {session.get_inputs()[0].name: x})

    # Micro has wheels only for Linux on x86-64, and lacks some kernels, such as those of uint8.
    with suppress(ImportError, RuntimeError):
        micro = import_module("tflite_micro").runtime.Interpreter.from_file(
            str(model), arena_size=64 << 20
        )

        def run_micro(x):
            micro.set_input(x, 0)
            micro.invoke()
            return [micro.get_output(number) for number in range(outputs)]

        return MICRO, run_micro

    litert = Interpreter(str(model), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    litert.allocate_tensors()

    def run_litert(x):
        litert.set_tensor(litert.get_input_details()[0]["index"], x)
        litert.invoke()
        return [litert.get_tensor(output["index"]) for output in litert.get_output_details()]

    return "LiteRT", run_litert


def largest_error(ours, theirs):
    """A build fills the places that NonMaxSuppression leaves unused with zeros."""
    if ours.size > theirs.size:
        theirs = np.pad(theirs, [(0, a - b) for a, b in zip(ours.shape, theirs.shape, strict=True)])
    return abs(ours.ravel().astype(float) - theirs.ravel()).max()


# Frames and a model, for when none are given


def frame_with_ball(colour, rng):
    y, x = np.mgrid[:HEIGHT, :WIDTH]
    levels = (60 + y / 3 + x / 4)[..., None] + rng.normal(0, 8, (HEIGHT, WIDTH, 3))
    is_ball = np.hypot(y - rng.uniform(60, 180), x - rng.uniform(100, 220)) < rng.uniform(20, 50)
    levels[is_ball] *= np.where(np.arange(3) == colour, 1.6, 0.3)

    red, green, blue = levels.clip(0, 255).astype(int).transpose(2, 0, 1)
    words = red >> 3 << 11 | green >> 2 << 5 | blue >> 3
    return words.astype(">u2").view("u1").reshape(1, HEIGHT, WIDTH, 2)


def read_frame(path):
    if (size := path.stat().st_size) != HEIGHT * WIDTH * 2:
        raise InputError(f"{path} has {size:,} bytes, but a frame has {HEIGHT * WIDTH * 2:,}.")
    return np.fromfile(path, "u1").reshape(1, HEIGHT, WIDTH, 2)


def write_colour_model(path):
    """A filter finds where one colour outweighs the others, and the strongest place decides."""
    tensors, buffers, kinds = [], [schema.BufferT()], schema.BuiltinOperator

    def tensor(shape, scale, zero_point=0, data=None):
        coding = schema.QuantizationParametersT(scale=[scale], zeroPoint=[zero_point])
        is_wide = data is not None and data.dtype == "i4"
        type = schema.TensorType.INT32 if is_wide else schema.TensorType.INT8
        buffers.append(schema.BufferT(data=None if data is None else data.ravel().view("u1")))
        name = f"tensor_{len(tensors)}"
        tensors.append(schema.TensorT(list(shape), type, len(buffers) - 1, name, coding))
        return len(tensors) - 1

    def layer(number, inputs, output, options):
        type = getattr(schema.BuiltinOptions, options.__class__.__name__[:-1])
        return schema.OperatorT(number, inputs, [output], type, options)

    taps = np.broadcast_to((3 * np.eye(3) - 1)[:, None, None] * 60, (3, 4, 4, 3)).astype("i1")
    image = tensor((1, 96, 96, 3), 1 / 255, -128)
    weights = tensor(taps.shape, 1 / 120 / 16, data=taps)
    bias = tensor([3], 1 / 255 / 120 / 16, data=np.zeros(3, "i4"))
    excess, most = (tensor((1, side, side, 3), 1 / 127) for side in (24, 1))
    scores = tensor((1, 1, 1, 3), 1 / 256, -128)

    valid = schema.Padding.VALID
    layers = [
        layer(0, [image, weights, bias], excess, schema.Conv2DOptionsT(valid, 4, 4)),
        layer(1, [excess], most, schema.Pool2DOptionsT(valid, 1, 1, 24, 24)),
        layer(2, [most], scores, schema.SoftmaxOptionsT(beta=6)),
    ]
    used = (kinds.CONV_2D, kinds.MAX_POOL_2D, kinds.SOFTMAX)
    codes = [schema.OperatorCodeT(kind, builtinCode=kind) for kind in used]
    model = schema.ModelT(3, codes, [schema.SubGraphT(tensors, [image], [scores], layers)])
    model.buffers = buffers

    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())
    return path


# Running


def answer(options, model):
    alone = snugnet.compile(model, target=options.target)
    wanted = Wanted(alone.report, options)
    build = build_pipeline(model, wanted, options.target)
    if options.keep:
        build.save(options.keep)

    rng = np.random.default_rng(0)
    frames = {str(path): read_frame(path) for path in options.frames} or {
        f"a {name} ball": frame_with_ball(colour, rng) for colour, name in enumerate(COLOURS)
    }
    framework, run = framework_for(model, len(alone.report["outputs"]))
    image_only, largest = build_image_only(wanted, options.target), 0

    for name, frame in frames.items():
        # `run` hands each of the frame's lines to camera_push, as a camera's driver would.
        outputs, image = build.run(frame), image_in_numpy(frame, wanted)
        best = int(outputs[0].argmax())
        print(f"{name}: {f'class {best}' if options.model else COLOURS[best]}")
        if not np.array_equal(image_only.run(frame)[0][0], image):
            sys.exit("error: the resized image differs from NumPy's.")

        for ours, theirs in zip(outputs, run(input_in_numpy(image, wanted)), strict=False):
            error = largest_error(ours, theirs)
            is_exact = framework == MICRO and ours.dtype.kind != "f"
            if error > (0 if is_exact else TOLERANCE * abs(theirs.astype(float)).max(initial=1)):
                sys.exit(f"error: an output differs from NumPy and then {framework} by {error:g}.")
            largest = max(largest, error)

    verdict = f"are within {largest:g} of" if largest else "equal"
    print(f"The outputs {verdict} those of NumPy and then {framework}.")
    report(build, alone, options.target)


def report(build, alone, target):
    ram, stack = build.report["ram_bytes"], build.report["stack_bytes"]
    print(f"RAM: {ram:,} bytes, and {stack:,} of stack. A frame is {HEIGHT * WIDTH * 2:,} bytes.")
    whole, model = (each.profile().get("instructions") for each in (build, alone))
    if whole:
        more = f"{abs(whole / model - 1):.1%} {'more' if whole >= model else 'fewer'}"
        more += f" than the {model:,} of the model alone"
        print(f"Instructions on an emulated {target}: {whole:,}, {more}.")


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", nargs="?", type=Path, help="a .tflite or .onnx file")
    parser.add_argument("frames", nargs="*", type=Path, help="files of raw RGB565")
    parser.add_argument("--resize", default="bilinear", choices=["nearest", "bilinear", "area"])
    parser.add_argument("--mean", type=float, nargs="+", help="of levels from 0 to 255")
    parser.add_argument("--std", type=float, nargs="+", help="what divides them after that")
    parser.add_argument("--target", default="cortex-m4")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="where to save the C")
    return parser.parse_args()


def main():
    options = parse_options()
    with tempfile.TemporaryDirectory() as scratch:
        try:
            answer(options, options.model or write_colour_model(Path(scratch, "colours.tflite")))
        except (snugnet.SnugnetError, OSError) as error:
            sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
