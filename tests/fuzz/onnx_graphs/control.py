"""Branches and loops, whose subgraphs are random too."""

import numpy as np

from fuzz.onnx_graphs.growth import grow
from fuzz.onnx_graphs.model import sources_of
from fuzz.onnx_graphs.operands import SOME_AXES, fitted, given, operand, pick_float
from fuzz.onnx_graphs.reference import NEWEST_IN_RUNTIME, graph_of
from fuzz.onnx_graphs.tensor import FLOAT, RUNS, code_of

_DEEPEST = 2
_IN_LOOPS = (
    *("Add", "AveragePool", "Concat", "Conv", "Gemm", "If", "Loop", "MatMul", "MaxPool", "Mul"),
    *("Pad", "ReduceSum", "Relu", "Reshape", "Scan", "Slice", "Softmax", "Sub", "Transpose"),
)
"""Only the first trip is seen while a body is made, and these suit any values."""


def _inner(g):
    g.require(g.depth < _DEEPEST and 10 < g.opset <= NEWEST_IN_RUNTIME)
    return g.inner()


def _subgraph(inner, inputs, outputs):
    """The graph, what it borrows from around it, and its results' largest error."""
    written = {tensor for node in inner.nodes for tensor in node.writes}
    outputs = [
        t if t in written and t not in outputs[:at] else inner.node("Identity", t)
        for at, t in enumerate(outputs)
    ]
    sources = [tensor for tensor in sources_of(inner.nodes) if tensor not in inputs]
    own = [t for t in sources if t.name.startswith("constant") and inner.chance(0.7)]
    nodes, described = [node.proto for node in inner.nodes], [t.described() for t in outputs]
    error = max(tensor.accuracy.error for tensor in outputs)
    return graph_of(nodes, inputs, described, own), [t for t in sources if t not in own], error


def _newest_floats(inner, shapes):
    floats = [tensor for tensor in inner.offered if tensor.dtype == FLOAT][-3:]
    chosen = [floats[-1], *inner.each(len(shapes) - 1, *floats)]
    return [fitted(inner, tensor, shape) for tensor, shape in zip(chosen, shapes, strict=True)]


def _condition(g):
    if g.depth or g.chance(0.5):
        return given(g, lambda: np.array(g.chance(0.5)), 0.8)
    element = fitted(g, pick_float(g), ())
    return g.node("Less", element, float(np.mean(element.runs)))


def branch(g, name):
    shapes = [pick_float(g).shape for _ in range(g.one_of(1, 1, 2))]
    g.require(any(tensor.dtype == FLOAT for tensor in g.offered))
    condition, arms = _condition(g), []
    for _ in range(2):
        inner = _inner(g)
        grow(inner, g.between(0, 2))
        arms.append(_subgraph(inner, [], _newest_floats(inner, shapes)))
    (then, otherwise), borrowed, errors = zip(*arms, strict=True)
    return g.node(
        name,
        condition,
        then_branch=then,
        else_branch=otherwise,
        outputs=len(shapes),
        borrowed=[*borrowed[0], *borrowed[1]],
        inner_error=max(errors),
    )


def _trip(g, inner, carried, others, scans):
    """The next carried values, and what the trip adds to each scan output."""
    inner.is_qdq = False  # An error of a step in each trip would leave nothing to compare.
    inner.choose_operator = lambda: g.one_of(*_IN_LOOPS)
    inner.offered = [t for t in inner.offered if t.dtype == FLOAT] + g.shuffled([*carried, *others])
    grow(inner, g.between(1, 3))

    results = _newest_floats(inner, [tensor.shape for tensor in carried])
    following = [
        inner.node("Tanh", inner.node("Add", *pair)) for pair in zip(results, carried, strict=True)
    ]
    if len(carried) > 1 and g.chance(0.4):
        following[1] = fitted(inner, g.one_of(*carried), carried[1].shape)
    return following, g.each(scans, *inner.offered[-2:], *following)


def _stand_ins(g, tensors):
    return [g.tensor("carried", tensor.runs) for tensor in tensors]


def repeat(g, name):
    initials = [pick_float(g) for _ in range(g.one_of(1, 1, 2))]
    inner, trips, carried = _inner(g), g.between(1, 4), _stand_ins(g, initials)
    number = g.tensor("number", [np.array(0)] * RUNS)
    goes_on = g.tensor("condition", [np.array(True)] * RUNS)

    ending = g.one_of("count", "count", "input", "condition")
    others = [inner.node("Cast", number, to=code_of(FLOAT))] if g.chance(0.3) else []
    following, scanned = _trip(g, inner, carried, others, g.between(0, 2) * (ending == "count"))
    limit, starts, next_condition = np.int64(trips), g.maybe(np.True_), goes_on
    if ending != "count":
        limit = operand(g, (), np.dtype("int64"), 0, trips, share=0.9)
    if ending == "condition":
        next_condition = inner.node("Less", number, limit)
        limit, starts = g.maybe(np.int64(3)), _condition(g)

    if scanned and g.chance(0.3):
        # PyTorch exports a list that a loop appends to in this way.
        initials.append(g.node("SequenceEmpty"))
        carried += _stand_ins(g, initials[-1:])
        following.append(inner.node("SequenceInsert", carried[-1], scanned.pop()))

    outputs = [next_condition, *following, *scanned]
    body, borrowed, error = _subgraph(inner, [number, goes_on, *carried], outputs)
    results = g.node(
        name,
        *(limit, starts, *initials),
        body=body,
        outputs=len(outputs) - 1,
        borrowed=borrowed,
        inner_error=error * (trips + 1),
    )
    return [
        g.node("ConcatFromSequence", result, axis=0, new_axis=1) if result.is_sequence else result
        for result in results
    ]


def scan(g, name):
    x = pick_float(g, SOME_AXES)
    trips = x.shape[axis := g.axis(x.rank)]
    initials = [pick_float(g) for _ in range(g.one_of(1, 1, 2))]
    inner, carried = _inner(g), _stand_ins(g, initials)
    item = g.tensor("item", [np.asarray(run.take(0, axis)) for run in x.runs])

    following, scanned = _trip(g, inner, carried, [item], g.between(1, 2))
    body, borrowed, error = _subgraph(inner, [*carried, item], [*following, *scanned])
    return g.node(
        name,
        *(*initials, x),
        body=body,
        num_scan_inputs=1,
        scan_input_axes=[axis],
        scan_input_directions=g.maybe([1]),
        scan_output_axes=g.maybe([g.axis(tensor.rank + 1) for tensor in scanned]),
        scan_output_directions=g.maybe(g.each(len(scanned), 0, 1)),
        outputs=len(following) + len(scanned),
        borrowed=borrowed,
        inner_error=error * trips,
    )


STEPS = {"If": branch, "Loop": repeat, "Scan": scan}
