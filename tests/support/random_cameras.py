"""Random sketches of the ready parts for cameras. Run this file to check a range of seeds."""

import sys
import tempfile
from pathlib import Path

import numpy as np

import snugnet
from support import camera_reference as reference
from support.onnx_graphs import OnnxGraph, runtime_outputs

GPUS = ("opencl", "cuda")


class RandomCamera:
    """A frame's pixels, and then sampling and work on each pixel, in any order."""

    def __init__(self, seed, target):
        self.rng, self.sketch = np.random.default_rng(seed), snugnet.Sketch(target)
        self.options = {} if target in GPUS else {"stream_input": self.pick(True, False)}
        self.expected = self.draw()

    def check(self, **options):
        build = self.sketch.build(**self.options, **options)
        self.compare(build.run(self.input))
        return build

    def compare(self, outputs):
        for actual, expected in zip(outputs, self.expected, strict=True):
            tolerance = 1e-4 * max(1, abs(expected).max()) if expected.dtype.kind == "f" else 0
            np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, strict=True)

    def number(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def draw(self):
        format, to = self.pick(*reference.FORMATS), self.pick("rgb", "bgr", "grey")
        shape = self.pick(1, 1, 1, 2), self.number(4, 24), 2 * self.number(2, 14)
        self.input = self.rng.integers(0, 256, (*shape, reference.BYTES.get(format, 2)), "u1")

        options = {"to": to, "video_range": "u" in format and self.pick(True, False)}
        x = self.sketch.pixels(self.sketch.tensor(self.input.shape, "uint8"), format, **options)
        value = (reference.pixels(self.input, format, **options) - 128).astype("i1")

        sampling = [self.crop, self.resize, self.resize, self.resize, self.skip, self.mirror]
        steps, values = [*sampling, self.normalize, self.normalize, self.rotate, self.mix], []
        for _ in range(self.number(1, 5)):
            if self.rng.random() < 0.08:
                self.sketch.output(x)
                values.append(value)
            x, value = self.pick(*steps)(x, value)
        self.sketch.output(x)
        return [*values, value]

    def crop(self, x, value):
        height, width = (self.pick(n, self.number(-(-n // 2), n)) for n in x.shape[1:3])
        top, left = self.number(0, x.shape[1] - height), self.number(0, x.shape[2] - width)
        kept = value[:, top : top + height, left : left + width]
        return self.sketch.crop(x, (height, width), corner=(top, left)), kept

    def resize(self, x, value):
        zoom = self.pick(0.2, 0.34, 0.4, 0.5, 0.7, 1.5)
        size = tuple(max(round(n * zoom) + self.pick(0, 0, 1), 1) for n in x.shape[1:3])
        method = self.pick("nearest", "bilinear", "bilinear", "area")
        return self.sketch.resize(x, size, method), reference.resize(value, size, method)

    def skip(self, x, value):
        index = np.s_[:, :: self.number(1, 3), :: self.number(1, 3)]
        return x[index], value[index]

    def mirror(self, x, value):
        axis = self.number(1, 3)
        return self.sketch.flip(x, axis), np.flip(value, axis)

    def rotate(self, x, value):
        parts = [x[..., at - 1 : at or None] for at in range(x.shape[3])]
        return self.sketch.concatenate(parts, 3), np.roll(value, 1, 3)

    def normalize(self, x, value):
        reals = _reals(x, value)
        count, spread = self.pick(1, x.shape[3]), max(float(reals.std()), 1)
        mean = np.float32(reals.mean() + self.rng.uniform(-spread, spread, count))
        std = np.float32(self.rng.uniform(spread, 2 * spread, count))
        reals = (reals - mean) / std

        # Rounding errors of floats could tip a step.
        if value.dtype.kind == "f" or self.pick(True, False, False):
            return self.sketch.normalize(x, mean, std), reals
        steps, zero_point = (reals * 32).astype(float), self.number(-20, 20)
        stored = np.trunc(steps + np.copysign(0.5, steps)) + zero_point
        result = self.sketch.normalize(x, mean, std, scale=1 / 32, zero_point=zero_point)
        return result, stored.clip(-128, 127).astype("i1")

    def mix(self, x, value):
        """Work on each pixel that is too much to unroll."""
        weights = np.float32(self.rng.uniform(0, 0.3, (self.pick(3, 8), 1, 1, x.shape[3])))
        reals = x if x.scale is None else self.sketch.dequantize(x)
        mixed = self.sketch.conv2d(reals, self.sketch.constant(weights))
        return mixed, _reals(x, value) @ weights[:, 0, 0].T


class RandomBlend(RandomCamera):
    """RGB565 to fewer pixels, bilinearly, which Arm's cores have micro-kernels for."""

    def draw(self):
        format = self.pick("rgb565_be", "rgb565_le")
        to, size = self.pick("rgb", "rgb", "bgr", "grey"), (self.number(2, 6), self.number(2, 21))
        zoom = self.pick(2, 2.5, 2.5, 3, 1.875, 2.2, 23)
        extents = [max(round(n * zoom), 2 * n) for n in size]
        extents[0] = self.pick(extents[0], extents[0], 2 * size[0])
        shape = self.pick(1, 1, 2), *(n + self.number(0, 3) for n in extents), 2

        # Few different bytes make ties, and reach both ends of the range.
        choices = self.pick(range(256), range(256), [0, 0x7B, 0x84, 0xEF, 0x10, 0xFF])
        self.input = self.rng.choice(choices, shape).astype("u1")
        x = self.sketch.pixels(self.sketch.tensor(shape, "uint8"), format, to=to)
        value = (reference.pixels(self.input, format, to) - 128).astype("i1")

        x = self.sketch.crop(x, tuple(extents), corner=(0, shape[2] - extents[1]))
        value = value[:, : extents[0], -extents[1] :]
        x, value = self.pick(self.keep, self.keep, self.mirror)(x, value)
        x, value = (
            self.sketch.resize(x, size, "bilinear"),
            reference.resize(value, size, "bilinear"),
        )
        x, value = self.pick(self.keep, self.keep, self.mirror, self.rotate)(x, value)
        x, value = self.pick(self.keep, self.normalize)(x, value)
        self.sketch.output(x)
        return [value]

    def keep(self, x, value):
        return x, value


class RandomDetector(RandomCamera):
    """A head with many equal scores, and with boxes and cells that crowd each other."""

    def draw(self):
        style, classes = self.pick("v5", "v8", "fomo"), self.pick(1, 2, 5)
        options = {"min_score": self.pick(0.11, 0.43, 0.71), "capacity": self.pick(1, 6, 40)}
        if style == "fomo":
            head, reals = self.head(self.number(1, 9), self.number(1, 9), 1 + classes)
            results = self.sketch.fomo_centroids(head, **options)
            expected = reference.fomo_centroids(reals, **options)
        else:
            shape = self.number(1, 60), 4 + (style == "v5") + classes
            head, reals = self.head(*shape[:: 1 if style == "v5" else -1])
            options |= {
                "max_overlap": self.pick(0.1013, 0.4507),
                "by_class": self.pick(True, False),
            }
            results = self.sketch.yolo_boxes(head, style, **options)
            expected = reference.yolo_boxes(reals, style, **options)
        for result in results:
            self.sketch.output(result)
        return expected

    def head(self, *shape):
        steps = self.rng.integers(0, 33, (1, *shape))
        dtype, zero_point = self.pick(("f4", None), ("i1", -128), ("i1", 3), ("u1", 9), ("i2", 0))
        if zero_point is None:
            self.input = np.float32(steps / 32)
            return self.sketch.tensor(steps.shape), steps / 32
        self.input = (steps * 2 + zero_point).astype(dtype)
        head = self.sketch.tensor(steps.shape, dtype, scale=1 / 64, zero_point=zero_point)
        return head, steps / 32


class RandomSelection(RandomCamera):
    """ONNX's NonMaxSuppression of floats or of quantized values, perhaps after a mask."""

    def draw(self):
        items, classes, count = self.pick(1, 1, 2), self.number(1, 3), self.number(1, 30)
        self.options, dtype, g = {}, self.pick("f4", "i1"), OnnxGraph()
        self.input = self.rng.integers(-2, 17, (items, 4 + classes, count)).astype(dtype)

        head = g.input(self.input.shape, dtype)
        head = g.add("DequantizeLinear", head, np.float32(1), np.int8(0)) if dtype == "i1" else head
        if self.pick(True, False):
            mask = g.add("Greater", g.add("ReduceSum", head, [0, 1], keepdims=0), np.float32(45))
            head = g.add("Gather", head, g.add("Squeeze", g.add("NonZero", mask), [0]), axis=2)
        boxes = g.add("Transpose", g.add("Slice", head, [0], [4], [1]), perm=[0, 2, 1])
        limits = [[self.pick(1, 4, 2**63 - 1)], np.float32([self.pick(0, 0.25, 0.5, 1)])]
        limits += self.pick([], [np.float32([self.pick(8, 12.5, 16)])])
        scores = g.add("Slice", head, [4], [4 + classes], [1])
        g.add("NonMaxSuppression", boxes, scores, *limits, center_point_box=self.pick(0, 1))

        with tempfile.TemporaryDirectory() as folder:
            path = g.save(Path(folder, "selection.onnx"))
            results = self.sketch.model(path, self.sketch.tensor(self.input.shape, dtype))
            ((selected,),) = runtime_outputs(path, [self.input[None]])
        for result in results:
            self.sketch.output(result)
        unused = results[0].shape[0] - len(selected)
        return [np.pad(selected, [(0, unused), (0, 0)]), np.array([len(selected)])]


def _reals(x, value):
    if x.scale is None:
        return value
    return (value.astype("f4") - np.float32(x.zero_point)) * np.float32(x.scale)


def random_parts(seed, target):
    kinds = (*[RandomCamera] * 3, RandomDetector, RandomSelection, RandomBlend)
    return kinds[seed % len(kinds)](seed, target)


if __name__ == "__main__":
    target, first, stop = sys.argv[1:]
    builds = []  # Oclgrind takes a buffer for uninitialized where it replaces a freed one.
    for seed in range(int(first), int(stop)):
        builds.append(random_parts(seed, target).check())
        print(f"camera {seed} equals NumPy", flush=True)
