"""Seeded random graphs of the supported operators."""

import math

from support.models import Model


def random_model(seed, operators=7):
    m = Model("float32" if seed % 4 == 3 else "int8", seed)

    def pick(*choices):
        return choices[m.rng.integers(len(choices))]

    def window(x, dilations=(1, 1, 1, 2, 3)):
        kernel, dilation = [(pick(*c), pick(*c)) for c in ((1, 1, 2, 3, 3, 3, 5), dilations)]
        spans = [(size - 1) * gap + 1 for size, gap in zip(kernel, dilation, strict=True)]
        fits = all(span <= extent for span, extent in zip(spans, x.shape[1:3], strict=True))
        options = {
            "kernel": kernel,
            "stride": (pick(1, 1, 1, 2, 3), pick(1, 1, 1, 2, 3)),
            "padding": pick("same", "same", "valid") if fits else "same",
            "activation": pick(None, None, "relu", "relu6"),
        }
        return options | ({"dilation": dilation} if len(dilations) > 1 else {})

    def channels():
        return pick(1, 2, 3, 4, 7, 8, 12, 16, 21, 32)

    tensors = [m.input((pick(1, 1, 1, 2), pick(1, 2, 5, 12, 23), pick(1, 2, 4, 7, 11), channels()))]
    for _ in range(operators):
        x = pick(*tensors[-2:], tensors[-1], pick(*tensors))
        match pick("conv", "conv", "pointwise", "depthwise", "pool", "add", "residual", "reshape"):
            case "conv":
                y = m.conv(x, channels(), **window(x))
            case "pointwise":
                y = m.conv(x, channels(), 1, activation=pick(None, "relu"))
            case "depthwise":
                y = m.depthwise(x, multiplier=pick(1, 1, 1, 2), **window(x))
            case "pool":
                y = m.pool(pick("max", "average"), x, **window(x, [1]))
            case "add":
                alike = [other for other in tensors if other.shape == x.shape]
                y = m.add(x, pick(*alike, m.constant(x.shape[-1:])))
            case "residual":
                y = m.add(m.depthwise(m.conv(x, x.shape[3], pick(1, 3))), x)
            case _:
                y = m.reshape(x, (x.shape[0], x.shape[2], x.shape[1], x.shape[3]))
        tensors.append(y)

    x = tensors[-1]
    match pick("nothing", "dense", "average"):
        case "dense":
            m.dense(x, channels(), depth=math.prod(x.shape[1:]))
        case "average":
            m.softmax(m.pool("average", x, x.shape[1:3]))
    return m
