"""Seeded random graphs of the supported operators."""

import math

from support.models import Model


def random_model(seed, operators=7):
    return _Generator(seed).model(operators)


class _Generator:
    def __init__(self, seed):
        self.m = Model("float32" if seed % 4 == 3 else "int8", seed)
        self.tensors = []

    def pick(self, *choices):
        return choices[self.m.rng.integers(len(choices))]

    def channels(self):
        return self.pick(1, 2, 3, 4, 7, 8, 12, 16, 21)

    def model(self, operators):
        m, pick = self.m, self.pick
        shape = (
            pick(1, 1, 1, 2),
            pick(1, 2, 3, 5, 12, 23, 30),
            pick(1, 2, 4, 7, 11),
            pick(1, 3, 4),
        )
        x = m.input(shape)
        if pick(False, False, False, True):
            x = m.transpose(x, (0, 2, 3, 1))
        self.tensors.append(x)

        kinds = [self.conv, self.conv, self.pointwise, self.depthwise, self.pool, self.add]
        kinds += [self.residual, self.gate, self.join, self.rearrange, self.resize]
        for _ in range(operators):
            self.tensors.append(pick(*kinds)(pick(*self.tensors[-1:] * 3, pick(*self.tensors))))
        self.head(self.tensors[-1])

        # An output that is read again.
        if pick(False, False, True) and (inner := pick(*self.tensors)) not in m.unread:
            m.unread.append(inner)
        return m

    def window(self, x, dilations=(1, 1, 1, 2, 3)):
        pick = self.pick
        kernel, dilation = [(pick(*c), pick(*c)) for c in ((1, 1, 2, 3, 3, 3, 5), dilations)]
        spans = [(size - 1) * gap + 1 for size, gap in zip(kernel, dilation, strict=True)]
        fits = all(span <= extent for span, extent in zip(spans, x.shape[1:3], strict=True))
        options = {
            "kernel": kernel,
            "stride": (pick(1, 1, 1, 1, 2, 3), pick(1, 1, 1, 2, 3)),
            "padding": pick("same", "same", "valid") if fits else "same",
            "activation": pick(None, None, "relu", "relu6"),
        }
        return options | ({"dilation": dilation} if len(dilations) > 1 else {})

    def conv(self, x):
        if self.pick(False, False, True):
            amounts = [(self.pick(0, 1, 3), self.pick(0, 1)) for _ in range(2)]
            x = self.m.pad(x, [(0, 0), *amounts, (0, 0)])
        return self.m.conv(x, self.channels(), **self.window(x))

    def pointwise(self, x):
        y = self.m.conv(x, self.channels(), 1)
        if self.pick(False, False, True):
            return self.m.curve(self.pick("HARD_SWISH", "LOGISTIC"), y)
        return self.m.relu(y) if self.pick(False, True) else y

    def depthwise(self, x):
        return self.m.depthwise(x, multiplier=self.pick(1, 1, 1, 2), **self.window(x))

    def pool(self, x):
        return self.m.pool(self.pick("max", "average"), x, **self.window(x, [1]))

    def add(self, x):
        alike = [other for other in self.tensors if other.shape == x.shape]
        return self.m.add(x, self.pick(*alike, self.m.constant(x.shape[-1:])))

    def residual(self, x):
        y = self.m.conv(x, x.shape[3], self.pick(1, 3))
        return self.m.add(x, self.pick(y, y, None) or self.m.depthwise(y))

    def gate(self, x):
        return self.m.multiply(x, self.m.conv(self.m.mean(x, [1, 2]), x.shape[3], 1))

    def join(self, x):
        coding = {"scale": x.scale, "zero_point": x.zero_point}
        parts = [
            self.pick(x, None) or self.m.conv(x, x.shape[3], **coding),
            self.m.depthwise(x, **coding),
        ]
        return self.m.concatenate(parts, self.pick(1, 1, 3))

    def rearrange(self, x):
        (batch, height, width, channels), whole = x.shape, slice(None)
        match self.pick("reshape", "transpose", "slice", "pad"):
            case "reshape":
                return self.m.reshape(x, (batch, width, height, channels))
            case "transpose":
                return self.m.transpose(x, (0, 2, 1, 3))
            case "slice":
                return self.m.take(
                    x, [whole, slice(height // 3, None, self.pick(1, 1, 2)), whole, whole]
                )
        return self.m.pad(x, [(0, 0), (1, 2), (0, 0), (0, 1)])

    def resize(self, x):
        if max(x.shape[1:3]) <= 12 and self.pick(False, True):
            return self.m.transposed_conv(x, self.pick(1, 4, 6), self.pick(2, 3, 4), 2)
        size = [max(min(extent * self.pick(1, 3, 4) // 2, 24), 1) for extent in x.shape[1:3]]
        return self.m.resize(
            self.pick("nearest", "bilinear"), x, size, centres=self.pick(False, True)
        )

    def head(self, x):
        match self.pick("nothing", "dense", "pool", "mean"):
            case "dense":
                self.m.dense(x, self.channels(), depth=math.prod(x.shape[1:]))
            case "pool":
                self.m.softmax(self.m.pool(self.pick("average", "max"), x, x.shape[1:3]))
            case "mean":
                self.m.mean(x, [1, 2])
