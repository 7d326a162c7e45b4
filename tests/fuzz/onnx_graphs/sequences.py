"""Sequences, which are made, edited and turned into tensors again."""

from fuzz.onnx_graphs.moves import parts_of
from fuzz.onnx_graphs.operands import SOME_AXES, operand, pick, pick_float
from fuzz.onnx_graphs.reference import graph_of
from fuzz.onnx_graphs.tensor import FLOAT, code_of


def _position(g, sequence):
    length = len(sequence.runs[0])
    return g.between(-length, length - 1)


def edit(g, name):
    """All items have one shape."""
    x = pick(g, "SequenceConstruct", SOME_AXES)
    if name == "SequenceEmpty":
        g.require(x.is_float)
        sequence = g.node("SequenceInsert", g.node(name, dtype=code_of(FLOAT)), x)
    else:
        others = [operand(g, x.shape, x.dtype) for _ in range(g.between(1, 2))]
        sequence = g.node("SequenceConstruct", *g.shuffled([x, *others]))

    if name == "SequenceInsert":
        item = operand(g, x.shape, x.dtype)
        sequence = g.node(name, sequence, item, g.maybe(_position(g, sequence)))
    if name == "SequenceErase":
        sequence = g.node(name, sequence, g.maybe(_position(g, sequence)))
    if name == "SequenceLength":
        return g.node("SequenceAt", sequence, g.node("Sub", g.node(name, sequence), 1))
    if name == "SequenceAt":
        return g.node(name, sequence, _position(g, sequence))
    is_new = g.one_of(0, 1)
    return g.node("ConcatFromSequence", sequence, axis=g.axis(x.rank + is_new), new_axis=is_new)


def split(g, name):
    x = pick(g, name, SOME_AXES)
    extent = x.shape[axis := g.axis(x.rank)]
    sizes = g.one_of(None, g.between(1, extent), parts_of(g, extent))
    sequence = g.node(name, x, sizes, axis=axis, keepdims=g.maybe(0) if sizes is None else None)
    return [g.node("SequenceAt", sequence, _position(g, sequence)) for _ in range(g.between(1, 2))]


def map_items(g, name):
    x = pick_float(g, SOME_AXES)
    sequence = g.node("SequenceConstruct", x, operand(g, x.shape))
    inner, item = g.inner(), g.tensor("item", x.runs)
    result = inner.node(g.one_of("Tanh", "Neg", "Relu"), item)
    body = graph_of([inner.nodes[0].proto], [item], [result.described()], [])
    return g.node("ConcatFromSequence", g.node(name, sequence, body=body), axis=g.axis(x.rank))


_EDITS = ("At", "Construct", "Empty", "Erase", "Insert", "Length")

STEPS = {
    **dict.fromkeys(["ConcatFromSequence", *(f"Sequence{name}" for name in _EDITS)], edit),
    "SequenceMap": map_items,
    "SplitToSequence": split,
}
