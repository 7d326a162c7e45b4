"""Operators that combine values along axes."""

from fuzz.onnx_graphs.operands import SOME_AXES, is_small, pick, pick_float, within


def reduce(g, name):
    if name in ("ReduceLogSum", "ReduceLogSumExp"):
        x = pick_float(g, SOME_AXES)
    else:
        x = pick(g, name, SOME_AXES, None if name in ("ReduceMax", "ReduceMin") else is_small)
    if name == "ReduceLogSumExp" and g.chance(0.3):
        total = g.node("ReduceSum", g.node("Exp", within(g, x, -3, 3)), axes=g.axes(x.rank))
        return g.node("Log", total)
    if name == "ReduceLogSum":
        x = within(g, x, 0.2, 20)

    axes = g.axes(x.rank, 3) if g.chance(0.85) else None
    if x.rank > 2 and g.chance(0.3):
        axes = list(range(2, x.rank))
    skips = 1 if axes is None and g.chance(0.3) else None
    result = g.node(name, x, axes=axes, keepdims=g.maybe(0), noop_with_empty_axes=skips)
    if name == "ReduceProd" and not x.is_float:
        # onnxruntime saturates this product, where other integer arithmetic wraps.
        g.require(x.size // result.size <= 3)
    return result


def position_of_extreme(g, name):
    x = pick(g, name, SOME_AXES)
    return g.node(name, x, axis=g.axis(x.rank), keepdims=g.maybe(0), select_last_index=g.maybe(1))


def top(g, name):
    x = pick(g, name, SOME_AXES)
    count = g.between(1, min(x.shape[axis := g.axis(x.rank)], 5))
    return g.node(name, x, k=count, K=[count], axis=axis, largest=g.maybe(0), outputs=2)


def running(g, name):
    x = pick(g, name, SOME_AXES)
    return g.node(name, x, g.axis(x.rank), exclusive=g.maybe(1), reverse=g.maybe(1))


def along(g, name):
    x = pick_float(g, SOME_AXES)
    return g.node(name, x, axis=g.axis(x.rank))


_KINDS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")

STEPS = {
    **dict.fromkeys([f"Reduce{kind}" for kind in _KINDS], reduce),
    **dict.fromkeys(["ArgMax", "ArgMin"], position_of_extreme),
    **dict.fromkeys(["CumProd", "CumSum"], running),
    **dict.fromkeys(["Hardmax", "LogCumSumExp", "LogSoftmax", "Softmax"], along),
    "TopK": top,
}
