"""Branches, loops and resource variables."""

import numpy as np
from ai_edge_litert.schema_py_generated import TensorType

from fuzz.tflite_graphs.drawing import REAL, Drawing, require, step
from fuzz.tflite_graphs.elementwise import arithmetic, clamp, residual, sigmoid
from fuzz.tflite_graphs.filters import convolution, depthwise, history_filter, pool
from fuzz.tflite_graphs.meanings import reals_of, steps_of
from fuzz.tflite_graphs.moves import move, reverse
from fuzz.tflite_graphs.records import RUNS, Graph, Operator, Value
from fuzz.tflite_graphs.references import evaluate, results_of

_MOST_TRIPS = 3


def _changed(d, x, *, may_nest=False):
    """A few steps from a value to one of the same shape and coding."""
    y = x
    for _ in range(d.one_of(1, 2)):
        if x.rank == 4 and d.chance(0.6):
            y = d.take(d.one_of(convolution, depthwise, pool), y, keeps_shape=True)
        else:
            nested = [branch, loop] * may_nest
            y = d.take(d.one_of(arithmetic, clamp, residual, sigmoid, reverse, *nested), y)
    require(y.shape == x.shape and not y.slack)
    return d.apply("QUANTIZE", [y], x.like()) if x.is_quantized else y


def _subgraph(d, arguments, build):
    inner = Drawing(d.random.getrandbits(32), takes_inputs=False)
    inputs = [value.like() for value in arguments]
    for own, argument in zip(inputs, arguments, strict=True):
        own.runs = argument.runs if argument.data is None else np.stack([argument.data] * RUNS)
    inner.values += inputs
    outputs = build(inner, *inputs)
    return Graph(inner.operators, inputs, outputs)


def _all_inputs(operator, arrays):
    given = dict(zip(operator.operands, arrays, strict=True))
    return [given[v] if v in given else np.stack([v.data] * RUNS) for v in operator.inputs]


def _chosen(flags, these, those):
    """For each run, one or the other."""
    pairs = zip(these, those, strict=True)
    return [np.where(flags.reshape(RUNS, *[1] * (a.ndim - 1)), a, b) for a, b in pairs]


def _deciding(d, x, dtype, within):
    """An input, a constant, or something that depends on the data."""
    if d.takes_inputs or not x.is_quantized or x.dtype == "int16" or d.chance(0.3):
        return d.fed_or_filled(Value((1,), dtype), within)
    flat = move(d, "RESHAPE", [x, d.integers([1, x.size])], x, (1, x.size))
    at = d.apply(
        "ARG_MAX", [flat, d.integers([1])], Value((1,), "int32"), "ArgMaxOptions", {"outputType": 2}
    )
    left = d.apply("FLOOR_MOD", [at, d.integers([within[1] + 1])], at.like())
    return left if dtype == "int32" else d.apply("CAST", [left], Value((1,), "bool"))


@step(REAL, weight=2)
def branch(d, x):
    def arm(inner, x, other):
        return [_changed(inner, x, may_nest=inner.chance(0.3)) if inner.chance(0.9) else other]

    def by_both_arms(operator, arrays):
        flags, *arguments = _all_inputs(operator, arrays)
        (stored,) = _chosen(flags, *(results_of(a, arguments) for a in operator.subgraphs.values()))
        if y.is_quantized:
            stored = np.rint(steps_of(y, reals_of(x, stored))).astype(y.dtype)
        return [stored]

    arguments = [x, d.partner(x, broadcasts=False, is_coded_alike=True)]
    arms = {f"{side}SubgraphIndex": _subgraph(d, arguments, arm) for side in ("then", "else")}
    inputs = [_deciding(d, x, "bool", (0, 1)), *arguments]
    y = x.like()
    if y.is_quantized and d.chance(0.2):
        y.scale, y.zero_point = x.scale / 2, d.coded((), x.dtype, 1).zero_point
    return d.apply("IF", inputs, y, "IfOptions", subgraphs=arms, reference=by_both_arms)


@step(REAL, weight=2)
def loop(d, x):
    def goes_on(inner, trips, *_):
        return [inner.apply("GREATER", [trips, inner.integers([0])], Value((1,), "bool"))]

    def trip(inner, trips, x, other):
        left = inner.apply("ADD", [trips, inner.integers([-1])], trips.like(), "AddOptions")
        y = _changed(inner, x, may_nest=inner.chance(0.3))
        return [left, *inner.one_of([y, other], [y, x], [other, y])]

    trips = _deciding(d, x, "int32", (0, _MOST_TRIPS))
    inputs = [trips, x, d.partner(x, broadcasts=False, is_coded_alike=True)]
    return _while(d, inputs, goes_on, trip)[1]


def _while(d, inputs, goes_on, trip):
    def by_trips(operator, arrays):
        carried = _all_inputs(operator, arrays)
        while (flags := results_of(condition, carried)[0]).any():
            carried = _chosen(flags, results_of(body, carried), carried)
        return carried

    condition, body = (_subgraph(d, inputs, build) for build in (goes_on, trip))
    parts = {"condSubgraphIndex": condition, "bodySubgraphIndex": body}
    outputs = [value.like() for value in inputs]
    d.apply("WHILE", inputs, outputs, "WhileOptions", subgraphs=parts, reference=by_trips)
    return outputs


def _update(d, x, block, corner):
    return d.apply("DYNAMIC_UPDATE_SLICE", [x, block, corner], x.like(), is_exact=True)


@step("float32 int8", weight=2)
def walk(d, x):
    """A loop over a sequence that fills a list, as Keras writes a recurrent layer."""
    require(x.rank >= 2 and 1 < (steps := x.size // x.shape[-1]) <= 40)
    shape, trips = (steps, 1, x.shape[-1]), steps - d.chance(0.2)
    x = d.apply("RESHAPE", [x, d.integers(shape)], x.like(shape), is_exact=True)
    hidden = d.fed_or_filled(x.like((1, *shape[1:])))

    def goes_on(inner, number, *_):
        return [inner.apply("LESS", [number, inner.integers([trips])], Value((1,), "bool"))]

    def trip(inner, number, items, old, x):
        inner.may_miscode = False
        item = inner.apply("GATHER", [x, number], old.like(), "GatherOptions")
        new = _changed(inner, inner.apply("ADD", [item, old], old.like(), "AddOptions"))
        parts = [number, inner.integers([0, 0])]
        corner = inner.apply("CONCATENATION", parts, Value((3,), "int32"), "ConcatenationOptions")
        items = _update(inner, items, inner.one_of(new, new, old, item), corner)
        following = inner.apply("ADD", [number, inner.integers([1])], number.like(), "AddOptions")
        return [following, items, new, x]

    results = _while(d, [d.integers([0]), d.filled(x.like()), hidden, x], goes_on, trip)
    return results[d.one_of(1, 1, 2)]


def _as_list(d, value):
    """The drawing has a list's items in one array. The file has neither its type nor its shape."""
    value.stored = {"type": TensorType.VARIANT, "shape": []}
    if value in d.values:
        d.values.remove(value)
    return value


def _on_list(d, name, inputs, output, function):
    def reference(operator, arrays):
        runs = zip(*_all_inputs(operator, arrays), strict=True)
        return [np.stack([function(*operands) for operands in runs])]

    name = f"CUSTOM:{d.one_of('', 'Flex')}TensorList{name}"
    return d.apply(name, inputs, output, reference=reference, is_exact=True)


def _with_item(items, position, item):
    return np.where((np.arange(len(items)) == position)[:, None, None], item, items)


@step("float32", weight=2)
def listing(d, x):
    """The same loop with TensorFlow's own lists."""
    require(x.rank >= 2 and 1 < (steps := x.size // x.shape[-1]) <= 40)
    shape, trips = (steps, 1, x.shape[-1]), steps - d.chance(0.2)
    x = d.apply("RESHAPE", [x, d.integers(shape)], x.like(shape), is_exact=True)
    hidden, open_shape = d.fed_or_filled(x.like(shape[1:])), d.integers([-1, -1])

    def goes_on(inner, number, items, _, given):
        for each in (items, given):
            _as_list(inner, each)
        return [inner.apply("LESS", [number, inner.integers(trips)], Value((), "bool"))]

    def trip(inner, number, items, old, given):
        inputs = [_as_list(inner, given), number, inner.integers([-1, -1])]
        item = _on_list(inner, "GetItem", inputs, old.like(), lambda all_, at, _: all_[at % steps])
        _as_list(inner, items)
        new = _changed(inner, inner.apply("ADD", [item, old], old.like(), "AddOptions"))
        inputs = [items, number, inner.one_of(new, new, old, item)]
        items = _as_list(inner, _on_list(inner, "SetItem", inputs, x.like(), _with_item))
        following = inner.apply("ADD", [number, inner.integers(1)], number.like(), "AddOptions")
        return [following, items, new, given]

    given = _on_list(d, "FromTensor", [x, open_shape], x.like(), lambda values, _: values)
    inputs = [open_shape, d.integers(steps)]
    items = _on_list(d, "Reserve", inputs, x.like(), lambda *_: np.zeros(shape, "float32"))
    inputs = [d.integers(0), _as_list(d, items), hidden, _as_list(d, given)]
    _, items, _, given = _while(d, inputs, goes_on, trip)
    _as_list(d, given)
    return _on_list(d, "Stack", [_as_list(d, items), open_shape], x.like(), lambda all_, _: all_)


@step("float32 int8", weight=2)
def cached(d, x):
    """The value follows a part of a cache, which the model is given and hands on."""
    require(2 <= x.rank <= 4 and d.takes_inputs)
    axis, length, first = max(d.axis(x), d.axis(x)), d.one_of(2, 5, 12), d.one_of(0, 2)
    d.may_miscode = False

    def shaped(extent, others=x.shape):
        return (*others[:axis], extent, *others[axis + 1 :])

    def part(whole, start):
        bounds = map(d.integers, (shaped(start, [0] * x.rank), shaped(length)))
        return move(d, "SLICE", [whole, *bounds], x, shaped(length))

    cache = d.fed(x.like(shaped(first + length)))
    parts, shape = [part(cache, first) if first else cache, x], shaped(length + x.shape[axis])
    y = joined = move(d, "CONCATENATION", parts, x, shape, "ConcatenationOptions", {"axis": axis})
    if d.chance(0.7):
        order = [axis, *(other for other in range(x.rank) if other != axis)]
        y = move(d, "TRANSPOSE", [joined, d.integers(order)], x, [shape[n] for n in order])
    newest = part(joined, x.shape[axis])
    if first or d.chance(0.3):
        _update(d, cache, newest, d.integers(shaped(first, [0] * x.rank)))
    d.may_miscode = True
    return y


@step("float32 int8 int16", weight=3)
def remembered(d, x, time_axis=None):
    """A history of the value, or a state that it changes."""
    axis = time_axis or min(d.axis(x), d.one_of(1, 4))
    is_history = time_axis or d.chance(0.6)
    length = d.one_of(1, 2, 5) if is_history else x.shape[axis]
    initial = d.filled(x.like((*x.shape[:axis], length, *x.shape[axis + 1 :])))
    old, first = initial.like(), len(d.operators) + 1
    old.runs = np.stack([initial.data] * RUNS)
    d.operators.append(Operator("READ_VARIABLE", [], [old], variable=initial))

    if is_history:
        shape = (*x.shape[:axis], length + x.shape[axis], *x.shape[axis + 1 :])
        d.may_miscode = False
        y = move(d, "CONCATENATION", [old, x], x, shape, "ConcatenationOptions", {"axis": axis})
        start = np.subtract(shape, old.shape)
        bounds = map(d.integers, (start, shape, np.ones_like(start)))
        require(x.rank <= 4)
        new = move(d, "STRIDED_SLICE", [y, *bounds], x, old.shape, "StridedSliceOptions")
        d.may_miscode = True
    else:
        y = new = d.take(arithmetic, old, other=x)
        if x.is_quantized:
            new = d.apply("QUANTIZE", [y], x.like())

    # Each pass makes one more run right.
    for _ in range(RUNS - 1):
        old.runs = np.concatenate([initial.data[None], new.runs[:-1]])
        if new.shadow is not None:
            old.shadow = np.concatenate([initial.data[None], new.shadow[:-1]])
        for operator in d.operators[first:]:
            evaluate(operator)
    d.operators.append(Operator("ASSIGN_VARIABLE", [new], [], variable=initial))
    d.values.append(old)
    return y


@step("int8 int16", weight=3)
def streaming_filter(d, x):
    """The value is one moment, which is filtered together with the last few."""
    shape = (1, 1, 1, x.size)
    require(x.size <= 600)
    moment = d.apply("RESHAPE", [x, d.integers(shape)], x.like(shape), is_exact=True)
    return history_filter(d, remembered(d, moment, time_axis=1))
