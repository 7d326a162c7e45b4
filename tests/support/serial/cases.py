"""Builds to check through a serial line, and noise for it."""

import numpy as np

import snugnet
from support.models import Model

SAMPLES = np.random.default_rng(0).integers(-99, 99, (6, 1, 300)).astype("int32")


def network(target="generic", **options):
    m = Model()
    m.dense(m.depthwise(m.conv(m.input((1, 12, 8, 2)), 8)), 5, depth=768)
    return snugnet.compile(m.content(), target=target, name="net", serial=True, **options), m


def summing(**options):
    """One run too many or too few changes every later output."""
    sketch = snugnet.Sketch()
    x, total = sketch.tensor((1, 300), "int32"), sketch.state((1, 300), "int32")
    sketch.update(total, total + x)
    sketch.output(total + x)
    return sketch.build("net", serial=True, **options)


def noisy(seed, share):
    """Loses, damages or doubles that share of the bytes."""
    rng = np.random.default_rng(seed)

    def spoilt(content):
        result = bytearray()
        for byte in content:
            faults = [[], [byte ^ 1 << int(rng.integers(8))], [byte, byte]]
            result.extend(faults[rng.integers(3)] if rng.random() < share else [byte])
        return bytes(result)

    return spoilt
