"""Random sketches, each with what NumPy makes of it. Run this file to check a range of seeds.

`RandomSketch` has the floats that a GPU fuses, and `MixedSketch` every method and type.
"""

import math
import sys

import numpy as np

import snugnet
from support import sketch_reference as reference
from support.mixed_sketches import MixedSketch
from support.sketch_calls import Dice

_INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32")


class RandomSketch(Dice):
    """Any earlier tensor may feed an operator, so there are branches, diamonds and dead ends."""

    def __init__(self, seed, target, operators=8):
        self.rng, self.sketch = np.random.default_rng(seed), snugnet.Sketch(target)
        self.bindings, self.values, self.has_halves = {}, {}, False
        shape = (self.number(1, 2), self.number(1, 7), self.number(1, 7), self.pick(1, 3, 4, 8))
        self.live = [self.fresh(shape, self.pick("float32", "float32", "float16"), 0)]

        makers = [self.binary] * 4 + [self.unary] * 3 + [self.cast, self.reshape, self.softmax]
        makers += [self.conv2d, self.depthwise, self.pool2d, self.resize, self.matmul]
        while len(self.live) <= operators:
            x = self.live[-1] if self.chance(0.7) else self.pick(*self.live)
            if (result := self.pick(*makers)(x)) is not None:
                self.live.append(result)

        stored = [self.live[-1], *(x for x in self.live if self.chance(0.2))]
        self.outputs = {self.sketch.output(x): self.values[x] for x in stored}
        kept = [x for x in self.live if self.chance(0.08)]
        self.kept = {self.sketch.auxiliary(x): self.values[x] for x in kept}

    def check(self, **options):
        build = self.sketch.build(**options)
        results = build.run_bound(reversed(self.bindings.items()))
        results |= {tensor.id: build.read(tensor) for tensor in self.kept}
        for tensor, expected in (self.outputs | self.kept).items():
            assert results[tensor.id].dtype == expected.dtype
            tolerance = (1e-2 if self.has_halves else 1e-4) * max(1, float(abs(expected).max()))
            np.testing.assert_allclose(results[tensor.id], expected, rtol=0, atol=tolerance)
        return build

    def fresh(self, shape, dtype, constant_chance=0.5, scale=1):
        array = np.asarray(self.rng.uniform(-scale, scale, shape), dtype)
        if self.chance(constant_chance):
            tensor = self.sketch.constant(array)
        else:
            self.bindings[tensor := self.sketch.tensor(shape, dtype)] = array
        self.values[tensor] = array
        self.has_halves |= array.dtype == np.float16
        return tensor

    def operand(self, shape, dtype, scale=1):
        """New, or computed, or an earlier result."""
        earlier = [x for x in self.live if (x.shape, x.dtype) == (shape, dtype)]
        if earlier and self.chance(0.6):
            return self.pick(*earlier)
        tensor = self.fresh(shape, dtype, scale=scale)
        return self.apply("tanh", tensor) if self.chance(0.2) else tensor

    def apply(self, operator, *inputs, **attributes):
        if not self.sketch.validate(operator, *inputs, **attributes):
            return None
        result = getattr(self.sketch, operator)(*inputs, **attributes)
        self.values[result] = reference.apply(operator, map(self.values.get, inputs), attributes)
        assert (self.values[result].shape, self.values[result].dtype) == (
            result.shape,
            result.dtype,
        )
        self.has_halves |= result.dtype == np.float16
        return result

    def binary(self, x):
        shape = x.shape
        if self.chance(0.3):
            shape = tuple(self.pick(1, n if n > 1 else 2) for n in shape[self.number(0, 2) :])
        pair = [x, self.operand(shape, x.dtype)]
        return self.apply(self.pick("add", "sub", "mul"), *pair[:: self.pick(1, -1)])

    def unary(self, x):
        if self.chance(0.3):
            return self.apply("clamp", x, low=self.pick(-math.inf, -0.5, 0), high=0.75)
        return self.apply(self.pick("sigmoid", "tanh"), x)

    def cast(self, x):
        """Through an integer only where rounding errors cannot change it."""
        if self.chance(0.3) and abs(self.values[x] - self.values[x].round()).min() > 0.03:
            x = self.apply("cast", x, dtype=self.pick(*_INTEGERS))
        return self.apply("cast", x, dtype=self.pick("float32", "float16"))

    def reshape(self, x):
        extents = [*map(int, self.rng.permutation(x.shape)), 1, 1, 1, 1]
        rank = self.pick(1, 2, 3, 4, 4, 4)
        return self.apply(
            "reshape", x, shape=(*extents[: rank - 1], math.prod(extents[rank - 1 :]))
        )

    def softmax(self, x):
        return self.apply("softmax", x, beta=self.pick(1, 1, 0.5, -2), log=self.chance(0.4))

    def conv2d(self, x):
        shape = (self.pick(1, 3, 8, 10), *self.pair(1, 3), x.shape[-1])
        return self._filter("conv2d", x, shape, shape[0])

    def depthwise(self, x):
        shape = (*self.pair(1, 3), x.shape[-1] * self.pick(1, 1, 2))
        rounding = self.pick("floor", "ceil")
        return self._filter("depthwise_conv2d", x, shape, shape[2], rounding=rounding)

    def _filter(self, operator, x, shape, outputs, **attributes):
        if len(x.shape) != 4:
            return None
        inputs = [x, self.operand(shape, x.dtype, scale=math.sqrt(outputs / math.prod(shape)))]
        inputs += [self.fresh((outputs,), x.dtype, 0.8)] if self.chance(0.6) else []
        window = {"stride": self.pair(1, 2), "dilation": self.pair(1, 2)}
        padding = (self.pair(0, 2), self.pair(0, 2))
        return self.apply(operator, *inputs, padding=padding, **window, **attributes)

    def pool2d(self, x):
        window = {"size": self.pair(1, 3), "stride": self.pair(1, 2)}
        padding = (self.pair(0, 1), self.pair(0, 1))
        return self.apply("pool2d", x, kind=self.pick("max", "average"), padding=padding, **window)

    def resize(self, x):
        sampling, corners = self.pick(("center", False), ("top_left", False), ("top_left", True))
        size, method = self.pair(1, 9), self.pick("nearest", "bilinear")
        return self.apply(
            "resize", x, size=size, method=method, sampling=sampling, align_corners=corners
        )

    def matmul(self, x):
        if len(x.shape) < 2:
            return None
        left, right = self.chance(0.2), self.chance(0.5)
        depth = x.shape[-2 if left else -1]
        matrix = (depth, self.pick(1, 5, 8, x.shape[-2]))[:: -1 if right else 1]
        other = self.operand((*self.pick((), x.shape[:-2]), *matrix), x.dtype, depth**-0.5)
        return self.apply("matmul", x, other, transpose_left=left, transpose_right=right)


if __name__ == "__main__":
    target, first, stop, *family = sys.argv[1:]
    builds = []  # Oclgrind takes a buffer for uninitialized where it replaces a freed one.
    for seed in range(int(first), int(stop)):
        if family == ["mixed"]:
            builds += MixedSketch(seed, target).check()
        else:
            for fuse in (True, False) if target in ("opencl", "cuda") else (True,):
                builds.append(RandomSketch(seed, target).check(fuse=fuse))
        print(f"sketch {seed} equals NumPy", flush=True)
