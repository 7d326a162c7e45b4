"""IF and WHILE, with the variables that they change."""

import numpy as np
import pytest

import snugnet
from snugnet.report.summary import summarize
from support.builds import (
    assert_matches_micro,
    compile_model,
    emulator,
    kernel_names,
    run_on_target,
)
from support.ownership import run_watched
from support.reference import assert_same, litert_outputs, micro_outputs
from support.subgraphs import Nesting

CODING = {"scale": 0.04, "zero_point": -9}


def flags(m, count):
    return [m.plain_input((), "bool") for _ in range(count)]


def repeat(m, go, values, body):
    """A trip for each true flag at the start of `go`. The flags move up by one each time."""

    def trip(s, *carried):
        return [*carried[1 : len(go)], s.flag(False), *body(s, *carried[len(go) :])]

    return m.while_([*go, *values], lambda s, first, *rest: [first], trip)[len(go) :]


def two_convolutions(s, x):
    return [s.conv(s.conv(x, 24, activation="relu"), x.shape[3], **CODING)]


def nested_model(dtype):
    m = Nesting(dtype)
    x = m.conv(m.input((1, 12, 6, 3)), 4, **CODING)
    y, (choice, *go) = m.input(x.shape, **CODING), flags(m, 4)

    def inner_loop(s, x, a, b):
        return repeat(s, [a, b], [x], lambda s, x: [s.depthwise(x, **CODING)])

    def body(s, x, y, choice, a, b):
        (z,) = s.if_(choice, [x, a, b], lambda s, x, a, b: two_convolutions(s, x), inner_loop)
        return [s.add(z, y, **CODING), x, choice, b, a]

    x, y, *_ = repeat(m, go, [x, y, choice, *flags(m, 2)], body)
    return m, [m.pool("max", x), y]


def test_branches_and_loops_inside_each_other(dtype, target):
    m, outputs = nested_model(dtype)
    assert_matches_micro(m, target, samples=m.samples(24), outputs=outputs)


def one_branch(condition=None):
    m = Nesting()
    x = m.input((1, 24, 16, 4), **CODING)
    go = m.plain_input((), "bool") if condition is None else m.flag(condition)
    m.if_(go, [x], two_convolutions, lambda s, x: [x])
    return m


def test_subgraphs_are_streamed_and_counted():
    m = one_branch()
    fast, small = (assert_matches_micro(m, "generic", optimize=goal) for goal in ("speed", "ram"))
    edges, middle = 3 * 24 * 16 * 4, 24 * 16 * 24
    assert summarize(small)["ram_bytes"] < edges + middle / 2
    assert summarize(fast)["ram_bytes"] >= edges + middle


def test_only_the_taken_arm_runs_and_with_tuned_kernels():
    m = one_branch()
    compilation, (x, _) = compile_model(m.content(), "cortex-m4"), m.samples(1)
    runner, report, instructions = emulator(compilation.code), summarize(compilation), []
    for go in (False, True):
        runner.run([x[0], np.array(go)])
        instructions.append(runner.cost.instructions)

    then, otherwise = report["layers"][0]["subgraphs"]
    assert len(then) == 2 and not any(x["declined"] or x["kernel"] == "portable" for x in then)
    assert not otherwise and 20 * instructions[0] < instructions[1]
    assert runner.cost.stack_bytes <= report["stack_bytes"]
    assert runner.cost.static_ram_bytes == report["ram_bytes"]


@pytest.mark.parametrize(("condition", "kernels"), [(True, 2), (False, 0)])
def test_a_constant_condition_inlines_its_arm(condition, kernels):
    assert len(kernel_names(assert_matches_micro(one_branch(condition), "generic"))) == kernels


def test_weights_that_a_loop_hands_on_stay_in_flash():
    m = Nesting("float32")
    x, weights = m.input((1, 40)), m.constant((40, 40))

    def body(s, x, weights):
        y = s.apply("FULLY_CONNECTED", [x, weights], s.like(x), "FullyConnectedOptions")
        return [y, weights]

    y, _ = repeat(m, flags(m, 2), [x, weights], body)
    assert assert_matches_micro(m, "generic", outputs=[y]).code.program.ram_bytes < 4 * 40 * 4


def test_variables_change_in_branches_loops_and_initialisers():
    m = Nesting("float32")
    x, (choice, *go) = m.input((1, 3)), flags(m, 4)

    def initialiser(s):
        for name in ("sum", "last", "step"):
            s.assign(s.handle(name), s.multiply(s.constant((1, 3)), s.constant((1, 3))))
        return []

    def accumulate(s, x):
        total = s.handle("sum")
        s.assign(total, s.add(s.read(total, x), x))
        return [s.read(total, x)]

    def remember(s, x):
        s.assign(s.handle("last"), x)
        return [s.add(x, s.read(s.handle("step"), x))]

    m.call_once(initialiser)
    y, _ = repeat(m, go, [x, choice], lambda s, x, c: [*s.if_(c, [x], accumulate, remember), c])
    outputs = [y, m.read(m.handle("sum"), x), m.read(m.handle("last"), x)]
    assert_matches_micro(m, "generic", samples=m.samples(20), outputs=outputs)


def test_a_counted_loop_slices_at_its_counter_and_is_handed_a_variable():
    m = Nesting("float32")
    x, trips, total = m.input((12,)), m.plain_input((1,), "int32"), m.handle("total")

    def initialiser(s):
        s.assign(s.handle("total"), s.constant((3,)))
        return []

    def condition(s, i, x, trips, total):
        return [s.apply("LESS", [i, trips], s.plain((1,), "bool"))]

    def body(s, i, x, trips, total):
        window = s.apply("SLICE", [x, i, s.integers([3])], s.tensor((3,)))
        s.assign(total, s.add(s.read(total, window), window))
        return [s.apply("ADD", [i, s.integers([1])], s.like(i), "AddOptions"), x, trips, total]

    m.call_once(initialiser)
    count, *_ = m.while_([m.integers([0]), x, trips, total], condition, body)
    content = m.content([count, m.read(total, m.constant((3,)))])
    samples = [m.samples(4)[0], np.int32([[10], [0], [1], [6]])]
    code = compile_model(content, "generic").code
    assert_same(run_on_target(code, samples), litert_outputs(content, samples))


def test_a_loop_on_a_streamed_input():
    m = Nesting()
    x = m.conv(m.input((1, 12, 6, 3)), 4, stride=2, **CODING)
    (y,) = repeat(m, [m.flag(True), m.flag(True)], [x], two_convolutions)
    assert_matches_micro(m, "generic", outputs=[m.conv(y, 2)], stream_input=True)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda graphs, op: setattr(op.builtinOptions, "thenSubgraphIndex", 0), "no subgraph 0"),
        (lambda graphs, op: setattr(op.builtinOptions, "elseSubgraphIndex", 9), "no subgraph 9"),
        (lambda graphs, op: setattr(op, "inputs", [0, 0]), "condition is not one bool"),
        (lambda graphs, op: setattr(op, "inputs", [1]), "does not take 0 inputs"),
        (lambda graphs, op: setattr(graphs[2], "outputs", []), "does not give 1 outputs"),
        (lambda graphs, op: setattr(graphs[2].tensors[0], "shape", [3]), "one fixed shape"),
    ],
)
def test_each_fault_of_a_call_is_named(damage, message):
    m = one_branch()
    damage(m.writer.model.subgraphs, m.writer.graph.operators[0])
    with pytest.raises(snugnet.InputError, match=message):
        compile_model(m.content(), "generic")


def counted_loop():
    """A recurrent layer as Keras exports it, with a list whose slices change shape each trip."""
    m = Nesting("float32")
    sequence, empty = m.input((20, 1, 4)), m.tensor((20, 1, 8), data=np.zeros((20, 1, 8)))
    trips = m.plain_input((), "int32")

    def vector(s, first, rest):
        first = s.apply("RESHAPE", [first, s.integers([1])], s.plain((1,), "int32"))
        parts, whole = [first, s.integers([rest, rest])], s.plain((3,), "int32")
        return s.apply("CONCATENATION", parts, whole, "ConcatenationOptions")

    def free_slice(s, *inputs):
        part = s.apply("SLICE", inputs, s.tensor((1, 1, 8)))
        s.writer.graph.tensors[part.index].shapeSignature = [-1, 1, 8]
        return part

    def body(s, i, items, hidden, sequence, trips):
        x = s.apply("GATHER", [sequence, i], s.tensor((1, 4)), "GatherOptions")
        hidden = s.curve("TANH", s.add(s.dense(x, 8), s.dense(hidden, 8)))
        following = s.apply("ADD", [i, s.integers(1)], s.like(i), "AddOptions")
        head = free_slice(s, items, s.integers([0] * 3), vector(s, i, -1))
        tail = free_slice(s, items, vector(s, following, 0), s.integers([-1] * 3))
        parts = [head, s.reshape(hidden, (1, 1, 8)), tail]
        items = s.apply("CONCATENATION", parts, s.like(items), "ConcatenationOptions")
        return [following, items, hidden, sequence, trips]

    def condition(s, i, *others):
        return [s.apply("LESS", [i, others[-1]], s.plain((), "bool"))]

    results = m.while_([m.integers(0), empty, m.constant((1, 8)), sequence, trips], condition, body)
    return m, results[:3]


def test_a_list_is_filled_where_it_lies(target):
    m, outputs = counted_loop()
    content, samples = m.content(outputs), [m.samples(4)[0], np.int32([20, 0, 7, -3])]
    code = compile_model(content, target).code
    assert_same(run_on_target(code, samples), litert_outputs(content, samples))
    assert code.program.ram_bytes < 4 * 20 * (4 + 8 * 1.5)


@pytest.mark.parametrize("target", ["cortex-m4", pytest.param("esp32", marks=pytest.mark.sweep)])
def test_layers_in_subgraphs_read_only_their_own_bytes(target):
    m, outputs = nested_model("int8")
    content, samples = m.content(outputs), m.samples(3)
    compilation = compile_model(content, target)
    assert_same(run_watched(compilation, samples), micro_outputs(content, samples))
