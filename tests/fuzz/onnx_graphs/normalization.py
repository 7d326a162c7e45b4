"""The normalizations."""

import numpy as np

from fuzz.onnx_graphs.moves import divisors
from fuzz.onnx_graphs.operands import SOME_AXES, operand, pick_float
from fuzz.onnx_graphs.tensor import FLOAT
from fuzz.onnx_graphs.windows import IMAGES


def _epsilon(g, x):
    """References take the mean's square from that of the squares. This keeps that accurate."""
    return g.random.uniform(0.1, 1) * max(x.magnitude, 1) ** 2


def _vectors(g, count, extent):
    return [operand(g, [extent], share=0.08) for _ in range(count)]


def batch(g, name):
    x = pick_float(g, (*IMAGES, 2))
    variance = operand(g, x.shape[1:2], FLOAT, 0.3, 3, share=0.08)
    return g.node(name, x, *_vectors(g, 3, x.shape[1]), variance, epsilon=g.maybe(0.1))


def instance(g, name):
    x = pick_float(g, IMAGES)
    return g.node(name, x, *_vectors(g, 2, x.shape[1]), epsilon=_epsilon(g, x))


def group(g, name):
    x = pick_float(g, IMAGES)
    count = g.one_of(*divisors(x.shape[1]))
    return g.node(name, x, *_vectors(g, 2, x.shape[1]), num_groups=count, epsilon=_epsilon(g, x))


def layer(g, name):
    x = pick_float(g, SOME_AXES)
    shape = x.shape[(axis := g.axis(x.rank)) :]
    scale, attributes = operand(g, shape, share=0.1), {"axis": axis, "epsilon": _epsilon(g, x)}
    if name == "RMSNormalization":
        return g.node(name, x, scale, **attributes)
    bias = g.maybe(operand(g, shape, share=0.1))
    return g.node(name, x, scale, bias, **attributes, outputs=g.one_of(1, 1, 3))


def mean_variance(g, name):
    x = pick_float(g, IMAGES)
    axes = sorted(axis % x.rank for axis in g.axes(x.rank))
    g.require(min(np.std(run, tuple(axes)).min() for run in x.runs) > 0.3 * x.magnitude)
    return g.node(name, x, axes=axes)


def lp(g, name):
    x = pick_float(g, SOME_AXES)
    axis = g.axis(x.rank)
    g.require(min(np.abs(run).max(axis).min() for run in x.runs) > 10 * x.accuracy.error)
    return g.node(name, x, axis=axis, p=g.one_of(None, 1))


def local_response(g, name):
    x, size = pick_float(g, [4]), g.one_of(1, 3, 5)
    return g.node(name, x, size=size, alpha=g.maybe(0.3), beta=g.maybe(0.5), bias=g.maybe(2.0))


STEPS = {
    **dict.fromkeys(["LayerNormalization", "RMSNormalization"], layer),
    "BatchNormalization": batch,
    "GroupNormalization": group,
    "InstanceNormalization": instance,
    "LpNormalization": lp,
    "LRN": local_response,
    "MeanVarianceNormalization": mean_variance,
}
