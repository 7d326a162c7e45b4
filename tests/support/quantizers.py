"""Layers that only quantize, and what IEEE 754 arithmetic gives for them."""

from dataclasses import replace

import numpy as np

from snugnet.importers import import_model
from snugnet.ops.elementwise.quantize import Quantize
from snugnet.options import Options
from snugnet.pipeline import compile_graph
from snugnet.support.model_files import ModelBytes
from snugnet.targets.registry import find_target
from support.builds import run_on_target
from support.models import Model, limits
from support.reference import assert_same


def assert_quantizes(target, ties_to_even, codings, floats_for):
    """A coding is a scale, a type and a zero point. `floats_for(rng, scale, dtype)` feeds it."""
    m, samples, expected = Model("float32"), [], []
    for scale, dtype, zero_point in codings:
        values = floats_for(m.rng, scale, dtype)
        m.quantize(m.input(values.shape), dtype, scale, zero_point)
        with np.errstate(all="ignore"):
            steps = np.nan_to_num(values / np.float32(scale), nan=-1e9).astype(float)
        steps = np.rint(steps) if ties_to_even else np.trunc(steps + np.copysign(0.5, steps))
        samples.append(values[None])
        expected.append(np.clip(steps + zero_point, *limits(dtype)).astype(dtype)[None])

    graph = import_model(ModelBytes(m.content())).require_graph()
    graph = graph.rewritten(lambda node: [replace(node, operator=Quantize(ties_to_even))])
    compilation = compile_graph(graph, find_target(target), "net", Options("speed"))
    assert_same(run_on_target(compilation.code, samples), expected)
    return compilation
