"""`check` compares a sketch with the IR's interpreter, and fails when a build is wrong."""

from dataclasses import replace

import numpy as np
import pytest

import snugnet
from compiler.test_control import counted_loop
from fuzz.originals import tflite_models
from snugnet import pipeline, preparation
from snugnet.checking.evidence import Evidence
from snugnet.checking.interpreting import graphs, lockstep
from snugnet.checking.interpreting.graphs import interpret_graph
from snugnet.checking.interpreting.lanes import OutOfStepError, folded
from snugnet.checking.interpreting.lockstep import interpret_in_lockstep
from snugnet.graph.operator import INDEPENDENT
from snugnet.importers import import_model
from snugnet.ir import Builder, IRError, interpret, libm, select
from snugnet.ops.linear.convolution import Convolution
from snugnet.runners.samples import generated_inputs
from snugnet.support.model_files import ModelBytes
from support import needs
from support.mixed_sketches import MixedSketch
from support.models import Model

APART = {INDEPENDENT: True}


def around_a_model(target="generic"):
    m = Model()
    m.dense(m.depthwise(m.conv(m.input((1, 8, 8, 2)), 4)), 5, depth=256)

    sketch = snugnet.Sketch(target)
    x = sketch.tensor((1, 16, 16, 2))
    sketch.output(sketch.model(m.content(), sketch.pool2d(x * 3, "average", 2)))
    return sketch


def summing():
    sketch = snugnet.Sketch("generic")
    x, total = sketch.tensor((1, 3)), sketch.state((1, 3), initial=1)
    before = sketch.tensor((1, 3), name="before")
    sketch.update(total, total + x)
    sketch.output(total * before + x)
    sketch.output(x, name="latest")
    return sketch


@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("cortex-m4", {"stream_input": True}),
        pytest.param("generic", {"hop": 4}, marks=pytest.mark.sweep),
        pytest.param("opencl", {}, marks=pytest.mark.sweep),
    ],
)
def test_right_code_agrees(target, options):
    if target == "opencl":
        needs.package("pyopencl")
    report = around_a_model(target).build(**options).check()
    assert (report["agrees"], report["reference"]) == (True, "the IR's interpreter")


def test_state_of_both_kinds_is_followed():
    assert summing().build(state="latest:before").check()["agrees"]


def test_a_pass_that_changes_the_meaning_is_found_with_its_layer(monkeypatch):
    def misread(node):
        operator = node.operator
        if isinstance(operator, Convolution) and operator.is_depthwise(node):
            flipped = replace(operator.weights, data=operator.weights.data[:, ::-1].copy())
            return [replace(node, operator=replace(operator, weights=flipped))]
        return None

    simplified = preparation._simplified
    monkeypatch.setattr(preparation, "_simplified", lambda g: simplified(g.rewritten(misread)))
    report = around_a_model().build().check()
    assert not report["agrees"]
    assert "DEPTHWISE" in report["first_layer"]["operator"]


@pytest.mark.sweep
def test_a_fault_of_only_the_first_build_is_found(monkeypatch):
    def forgetful(graph, options):
        state = tuple(replace(each, value=each.current) for each in graph.state)
        return replace(graph, state=state)

    with monkeypatch.context() as patch:
        patch.setattr(pipeline, "with_interface", forgetful)
        build = summing().build()
    report = build.check()
    assert (report["agrees"], report["outputs"][0]["first_run"]) == (False, 1)


def test_a_sketch_that_nothing_moves_is_not_passed():
    sketch = snugnet.Sketch("generic")
    sketch.output(sketch.clamp(sketch.tensor((4,)), 1e9, 2e9))
    report = sketch.build().check()
    assert (report["agrees"], report["is_conclusive"]) == (False, False)


@pytest.mark.sweep
@pytest.mark.parametrize("seed", range(4))
def test_every_layer_of_random_sketches_agrees(seed, monkeypatch):
    monkeypatch.setattr(Evidence, "is_varied", False)
    mixed = MixedSketch(seed, "generic")
    for *_, results in mixed.calls:
        for result in results:
            mixed.sketch.output(result)
    report = mixed.sketch.build().check()
    assert report["agrees"] and report["compared_layers"] > len(mixed.calls)


@pytest.mark.sweep
def test_the_interpreter_follows_branches_loops_and_lists():
    models = [import_model(ModelBytes(x)) for group in tflite_models(False)[1:4] for x in group]
    for model, content in zip(models, (model.path.content for model in models), strict=True):
        inputs = generated_inputs(model.graph, 4)
        expected = snugnet.compile(content).run(*inputs)
        for ours, theirs in zip(interpret_graph(model.graph, inputs, 4), expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5)
    assert {"IF", "WHILE"} <= {each.origin.name for x in models for each in x.operators}


def diverging():
    """Its iterations take different branches, trips and returns."""
    b = Builder()
    with b.function("steps", linkage="inline"):
        n, count = b.variable("n", b.parameter("start", "int32")), b.variable("count", 0)
        with b.while_(n.value > 1):
            with b.when(count.value.equals(9)):
                b.give(-n.value / 4)
            b.assign(n, select((n.value % 2).equals(0), n.value >> 1, 3 * n.value + 1))
            b.assign(count, count.value + 1)
        b.give(count.value)
    steps = b.result

    b = Builder()
    with b.function("diverging"):
        out, table = b.output("out", "float32", (5, 7)), b.constant("table", np.int8([3, -4, 5]))
        with b.serial("y", 5, annotations=APART) as y, b.serial("x", 7, annotations=APART) as x:
            total = b.variable("total", steps(y * 7 + x))
            with b.serial("i", x, start=y) as i, b.when((i < 3) & (table[i] > 0)):
                b.assign(total, total.value + table[i].cast("int32") // -2)
            b.store(out, (y, x), libm("exp", total.value.cast("float32") / 8))
    return b.result


def test_lockstep_gives_the_bits_of_the_plain_interpreter():
    plain, in_step = np.zeros((2, 5, 7), "float32")
    interpret(diverging(), plain)
    interpret_in_lockstep(diverging(), in_step)
    assert len(np.unique(plain)) > 15
    np.testing.assert_array_equal(in_step, plain)


def folding(body):
    """Its terms differ so much in size that another order of them gives other bits."""
    b, rng = Builder(), np.random.default_rng(0)
    with b.function("folding"):
        out = b.output("out", "float32", (3, 40))
        terms = b.constant("terms", np.float32(rng.normal(size=(3, 40)) * 9.0 ** rng.random(40)))
        with b.serial("y", 3, annotations=APART) as y:
            total, line = b.variable("total", 0.5), b.view("line", out.address((y, 0)), (40,))
            alias = b.view("alias", out.address((y, 0)), (40,))
            with b.serial("i", 40, start=1) as i:
                body(b, total, line, alias, i, b.bind("term", terms[y, i]))
            b.store(line, 0, total.value)
    return b.result


def summed(b, total, line, alias, i, term):
    b.assign(total, total.value + term)
    b.store(line, i, term)


def running(b, total, line, alias, i, term):
    b.assign(total, total.value + term)
    b.store(line, i, total.value)


def twice(b, total, line, alias, i, term):
    b.assign(total, total.value + term)
    b.assign(total, total.value * 0.75)


def aliased(b, total, line, alias, i, term):
    b.store(line, i, alias[i - 1] + term)


def through_a_new_view(b, total, line, alias, i, term):
    b.store(b.view("own", line.address([0]), (40,)), i, term)


@pytest.mark.parametrize(
    ("body", "batches"),
    [(summed, 3), (running, 0), (twice, 0), (aliased, 0), (through_a_new_view, 0)],
)
def test_a_serial_loop_runs_in_step_only_if_that_keeps_every_bit(body, batches, monkeypatch):
    folds = []
    monkeypatch.setattr(lockstep, "LANES_AT_ONCE", 3 * 16)
    monkeypatch.setattr(lockstep, "folded", lambda *given: folds.append(0) or folded(*given))
    plain, in_step = np.zeros((2, 3, 40), "float32")
    interpret(folding(body), plain)
    interpret_in_lockstep(folding(body), in_step)
    np.testing.assert_array_equal(in_step, plain)
    assert len(folds) == batches


def test_all_runs_share_the_trips_of_a_loop(monkeypatch):
    m, outputs = counted_loop()
    graph, calls, called = import_model(ModelBytes(m.content(outputs))).graph, [], graphs._called
    monkeypatch.setattr(graphs, "_called", lambda *given: calls.append(0) or called(*given))
    inputs = [generated_inputs(graph, 4)[0], np.int32([3, 0, 5, 1])]
    together = interpret_graph(graph, inputs, 4)
    assert len(calls) == 5 and together[0].tolist() == [3, 0, 5, 1]
    for run in range(4):
        alone = interpret_graph(graph, [array[run : run + 1] for array in inputs], 1)
        np.testing.assert_array_equal(together[1][run], alone[1][0])


def asserting(b, out, i):
    with b.assert_(i < 3, "too far"):
        b.store(out, i, 1)


@pytest.mark.parametrize(
    ("body", "error"),
    [
        (lambda b, out, i: b.store(out, 0, out[0] + i), OutOfStepError),
        (lambda b, out, i: b.store(out, i + 1, 0), OutOfStepError),
        (asserting, IRError),
    ],
)
def test_lockstep_stops_at_races_strays_and_assertions(body, error):
    b = Builder()
    with b.function("f"):
        out = b.output("out", "int32", (4,))
        with b.serial("i", 4, annotations=APART) as i:
            body(b, out, i)
    with pytest.raises(error):
        interpret_in_lockstep(b.result, np.zeros(4, "int32"))
