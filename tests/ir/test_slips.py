"""What a hurried author writes: either it has its plain meaning, or it is refused by name."""

import numpy as np
import pytest

from snugnet import ir
from snugnet.ir import IRError

X = np.arange(8, dtype="float32")


def kernel(body):
    b = ir.Builder()
    with b.function("f"):
        x, y = b.input("x", "float32", [8]), b.output("y", "float32", [8])
        body(b, x, y, b.parameter("n", "int32"))
    return b.result


def results(body, n=1):
    """Of the interpreter and of the built code, which must agree."""
    function, outputs = kernel(body), np.zeros((2, 8), "float32")
    ir.check_bounds(function)
    ir.interpret(function, X, outputs[0], n)
    ir.build(function)(X, outputs[1], n)
    np.testing.assert_array_equal(*outputs)
    return outputs[0].tolist()


# Python's own syntax


def in_loops(step):
    def body(b, x, y, n):
        with b.grid(i=8, j=8) as (i, j):
            step(b, x, y, i, j)

    return body


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda b, x, y, i, j: 1.0 if i == j else 0.0, "no truth value"),
        (lambda b, x, y, i, j: i == b.bind("wide", j.cast("int64")), "got int32 and int64"),
        (lambda b, x, y, i, j: b.variable("count", 0) == 0, "read its `.value`"),
        (lambda b, x, y, i, j: i != b.variable("count", 0), "read its `.value`"),
        (lambda b, x, y, i, j: x * 2, "'x' is a buffer and no number; index it"),
        (lambda b, x, y, i, j: b.when(i < j), r"write `with b.when\(...\):`"),
        (lambda b, x, y, i, j: b.while_(i < j) and None, r"write `with b.while_"),
        (lambda b, x, y, i, j: list(b.serial("k", 2)), r"write `with b.serial"),
        (lambda b, x, y, i, j: range(i), "no Python number"),
        (lambda b, x, y, i, j: i / 2.0, "drops the fraction"),
        (lambda b, x, y, i, j: b.assign(b.variable("best", 0), x[i]), "started as an integer"),
        (lambda b, x, y, i, j: b.store(y, i, x[-1]), "none counts from the end"),
        (lambda b, x, y, i, j: x[i] ** 0.5, r'use libm\("pow"'),
        (lambda b, x, y, i, j: b.call(print, x), "must be a function"),
        (lambda b, x, y, i, j: b.vstore(y, 0, 1.0), "must be an expression, not 1.0"),
        (lambda b, x, y, i, j: b.constant("table", [[1], [2, 3]]), "is ragged"),
        (lambda b, x, y, i, j: b.scratch("t", "int8", [2], 1.5), "whole number, not 1.5"),
    ],
)
def test_python_that_would_mean_something_else(step, message):
    with pytest.raises(IRError, match=rf"test_slips.py:\d+: .*{message}"):
        ir.build(kernel(in_loops(step)))


def test_whole_powers():
    body = in_loops(lambda b, x, y, i, j: b.store(y, i, +(x[i] ** 2) + (i**3).cast("float32")))
    assert results(body) == (X**2 + X**3).tolist()


# Reductions


def row_sums(kinds):
    def body(b, x, y, n):
        with b.grid(i=2, k=4) as (i, k), b.block("sum"):
            row, column = b.remap(kinds, [i, k]) if kinds else (i, k)
            with b.init():
                b.store(y, row, 0.0)
            b.store(y, row, y[row] + x[row * 4 + column])

    return body


@pytest.mark.parametrize("kinds", ["SS", "RS", ""])
def test_an_init_that_would_throw_the_sum_away(kinds):
    with pytest.raises(IRError, match="same element of 'y' again on each iteration of 'k'"):
        ir.verify(kernel(row_sums(kinds)))
    assert results(row_sums("SR"))[:2] == [6, 22]


def test_an_init_needs_no_reduction_axis_where_its_sum_is_read():
    def body(b, x, y, n):
        total = b.variable("total", 9.0)
        with b.serial("i", 2) as i, b.block("sum"):
            with b.init():
                b.assign(total, 0.0)
            with b.serial("k", 4) as k:
                b.assign(total, total.value + x[i * 4 + k])
            b.store(y, i, total.value)

    assert results(body)[:2] == [6, 22]


# Bounds. Each body strays for n = 0 if `strays`, and is otherwise safe for every n.


def conditional_storage(b, x, y, n, strays):
    with b.allocate("p", "float32", [8], condition=n > 0) as p, b.when(n > -strays):
        b.store(b.view("t", p, [8]), 0, x[0])


def conditional_region(b, x, y, n, strays):
    t = ir.Buffer([8], name="t")
    with b.realize(t, condition=n > 0), b.when(n > -strays):
        b.store(t, 0, x[0])


def axis_beyond_its_range(b, x, y, n, strays):
    with b.serial("i", 8) as i, b.block("copy"):
        b.store(y, b.axis("at", "spatial", 8 - strays, i), 1.0)


def backward_storage(b, x, y, n, strays):
    b.store(b.scratch("t", "float32", [8], strides=[-1 if strays else 1]), 7, x[0])


def chosen_pointer(b, x, y, n, strays):
    b.store(b.view("t", ir.select(n > 0, y.address(0), y.address(4 + strays)), [4]), 3, x[0])


def pointer_in_a_callee(b, x, y, n, strays):
    inner = ir.Builder()
    with inner.function("clear"):
        first, count = inner.parameter("first", "float32*"), inner.parameter("count", "int32")
        with inner.serial("i", count) as i:
            inner.store(inner.view("t", first, [count]), i, 0.0)
    b.call(inner.result, y.address(0), 8)
    b.call(inner.result, y.address(4), 4 + strays)


def backward_view_in_a_callee(b, x, y, n, strays):
    inner = ir.Builder()
    with inner.function("clear_last"):
        t = inner.output("t", "float32", [4], strides=[ir.var("step")])
        inner.store(t, 3, 0.0)
    with b.decl_buffer("t", "float32", [4], data=y.address(3 - strays), strides=[-1]) as t:
        b.call(inner.result, t)


@pytest.mark.parametrize(
    "body",
    [
        axis_beyond_its_range,
        backward_storage,
        backward_view_in_a_callee,
        chosen_pointer,
        conditional_region,
        conditional_storage,
        pointer_in_a_callee,
    ],
)
def test_the_bounds_check_agrees_with_the_interpreter(body):
    results(lambda *arguments: body(*arguments, strays=0), n=0)

    straying = kernel(lambda *arguments: body(*arguments, strays=1))
    with pytest.raises(IRError, match="outside"):
        ir.interpret(straying, X, X.copy(), 0)
    with pytest.raises(IRError, match=r"may (leave|pass|start)|has storage only if"):
        ir.check_bounds(straying)


def test_nothing_is_proven_behind_a_plain_pointer():
    b = ir.Builder()
    with b.function("f"):
        b.store(b.view("t", b.parameter("p", "float32*"), [8]), 7, 0.0)
    with pytest.raises(IRError, match="storage of no known size"):
        ir.check_bounds(b.result)


# Modules


def module_of(*roots):
    b = ir.Builder()
    with b.module() as module:
        with b.function("twice"):
            b.give(b.parameter("n", "int32") * 2)
        for name in roots:
            with b.function(name):
                b.give(module["twice"](b.parameter("n", "int32")) + len(name))
    return module


def test_a_module_stands_for_the_function_that_no_other_calls():
    module = module_of("main")
    assert ir.interpret(ir.simplify(module), 5) == ir.build(module)(5) == 14
    assert ir.access_regions(module) == ((), ())


def test_a_built_module_has_each_function(tmp_path):
    built = ir.build(module_of("one", "other"))
    assert {name: call(5) for name, call in built.items()} == {"twice": 10, "one": 13, "other": 15}
    assert [path.name for path in built.save(tmp_path)] == ["one.c", "one.h", "other.c", "other.h"]
    with pytest.raises(IRError, match="has 'one', 'other'; choose one"):
        built(5)
