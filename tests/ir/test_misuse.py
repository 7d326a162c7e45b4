"""Each misuse is one error that names its cause and points at the author's own line."""

import inspect
import operator
from contextlib import ExitStack

import numpy as np
import pytest

from snugnet.ir import Buffer, Builder, IRError, const, libm, ramp, var, verify


def within(*frames, then=lambda *yielded: None):
    """Open each frame inside the one before, and act in the innermost."""
    with ExitStack() as stack:
        then(*(stack.enter_context(frame) for frame in frames))


def twice(action):
    return lambda *yielded: (action(), action())


def in_block(b, action, **options):
    within(b.block("unit", **options), then=lambda _: action())


def in_loop(b, action, kind="serial"):
    within(getattr(b, kind)("i", 4), then=action)


def in_switch(b, action):
    within(b.switch(var("n")), then=action)


def launch(b, extent):
    within(b.launch_thread("blockIdx.x", extent))


def in_if(b, *branches):
    within(b.if_(True), then=lambda _: [within(branch()) for branch in branches])


def remap_in_loop(b, kinds, choose, kind="serial"):
    in_loop(b, lambda i: in_block(b, lambda: b.remap(kinds, choose(i))), kind)


def view(b, source, *shape, **demands):
    in_block(b, lambda: b.sub_view("view", source, *shape, **demands))


def takes(*shape, **layout):
    b = Builder()
    with b.function("callee"):
        b.output("y", "float32", shape, **layout)
        b.give(1)
    return b.result


IN_A_FUNCTION = [
    # Functions
    ("already named 'f'", lambda b, x: b.name("g")),
    ("attributes are already set", lambda b, x: twice(lambda: b.attributes({}))()),
    ("already returns int8", lambda b, x: twice(lambda: b.returns("int8"))()),
    ("both int8 and float32", lambda b, x: (b.returns("int8"), b.give(x[0, 0]))),
    ("directly in a function", lambda b, x: in_loop(b, lambda i: b.parameter("n", "int32"))),
    ("directly in a function", lambda b, x: in_loop(b, lambda i: b.attributes({}))),
    ("directly in a function", lambda b, x: in_block(b, lambda: b.returns("int8"))),
    ("only a parameter", lambda b, x: b.match_buffer(Buffer([2]).data, [2])),
    ("already has a buffer", lambda b, x: b.match_buffer(x.data, [6])),
    ("function cannot open inside", lambda b, x: within(b.function("g"))),
    ("module cannot open inside", lambda b, x: within(b.module())),
    # Slips
    ("name must be text, not a Const", lambda b, x: within(b.serial(x.shape[0], 4))),
    ("needs a buffer, not a Load", lambda b, x: b.assign(x[0, 0], 1.0)),
    # Calls
    ("takes 1 argument, not 2", lambda b, x: b.call(takes(2, 3), x, x)),
    ("has 1 axes, not 2", lambda b, x: b.call(takes(6), x)),
    ("axis 1 of 'y' of 'callee' is 3, but must be 4", lambda b, x: b.call(takes(2, 4), x)),
    ("must be compact", lambda b, x: b.call(takes(2, 2), x.slice([0, 0], [2, 2]))),
    ("global scope, not local", lambda b, x: b.call(takes(2), b.local("t", "float32", [2]))),
    ("pass a buffer", lambda b, x: b.call(takes(var("n")), x.data)),
    ("order of its calls matters", lambda b, x: takes(2, 3)(x.data)),
    # Blocks
    ("already has its reads", lambda b, x: in_block(b, twice(lambda: b.reads(x)))),
    ("already has its writes", lambda b, x: in_block(b, twice(lambda: b.writes()))),
    ("already has a predicate", lambda b, x: in_block(b, twice(lambda: b.where(True)))),
    ("already has its annotations", lambda b, x: in_block(b, twice(lambda: b.annotate({})))),
    ("reads belong directly in a block", lambda b, x: b.reads(x)),
    ("writes belong directly in a block", lambda b, x: b.writes(x)),
    ("predicate belongs directly in a block", lambda b, x: b.where(True)),
    ("annotations belong directly in a block", lambda b, x: b.annotate({})),
    ("axes belong directly", lambda b, x: in_block(b, lambda: remap_outside(b))),
    ("binding must be a scalar int", lambda b, x: in_block(b, lambda: b.axis("i", "scan", 2, 0.5))),
    ("an axis is spatial", lambda b, x: in_block(b, lambda: b.axis("i", "other", 2, 0))),
    ("needs a binding", lambda b, x: in_block(b, lambda: b.axis("i", "scan", 2))),
    ("predicate must be bool", lambda b, x: in_block(b, lambda: b.where(x[0, 0]))),
    ("cannot be bound", lambda b, x: in_block(b, lambda: b.axis("i", "scan", 2, 0), no_realize=1)),
    ("cannot have a predicate", lambda b, x: in_block(b, lambda: b.where(True), no_realize=True)),
    ("`init` belongs directly in a block", lambda b, x: within(b.init())),
    ("already has an `init`", lambda b, x: in_block(b, twice(lambda: within(b.init())))),
    ("2 letters for 1", lambda b, x: remap_in_loop(b, "SR", lambda i: [i])),
    ("not 'X'", lambda b, x: remap_in_loop(b, "X", lambda i: [i])),
    (r"i \+ 1 is not the variable of", lambda b, x: remap_in_loop(b, "S", lambda i: [i + 1])),
    ("block or function", lambda b, x: in_loop(b, lambda i: b.alloc_buffer("t", "int8", [1]))),
    ("raw pointer", lambda b, x: in_block(b, lambda: b.call(takes(2, 3), x))),
    ("is int8, but its source is float32", lambda b, x: view(b, x, dtype="int8")),
    ("in shared scope", lambda b, x: view(b, x, scope="shared")),
    ("alignment of 64", lambda b, x: view(b, x, data_alignment=64)),
    ("multiple of 2", lambda b, x: view(b, x[1, :], offset_factor=2)),
    ("axis 1 of the source .* is 3, not 2", lambda b, x: view(b, x, [2, 2])),
    ("axis 0 of the source .* is 2, not 1", lambda b, x: view(b, x, [3])),
    ("may broadcast", lambda b, x: view(b, Buffer([2], auto_broadcast=True))),
    # Loops and threads
    ("bound must be a scalar integer", lambda b, x: within(b.serial("i", ramp(0, 4)))),
    ("bound must be a scalar integer", lambda b, x: within(b.grid(2, 1.5))),
    ("int8 to int32", lambda b, x: within(b.parallel("i", var("n"), start=const(0, "int8")))),
    ("'warp' is not a thread", lambda b, x: within(b.thread_binding("i", 2, "warp"))),
    ("not a thread of this function", lambda b, x: within(b.launch_thread(var("t"), 2))),
    ("extent 2, and now with 3", lambda b, x: (launch(b, 2), launch(b, 3))),
    ("cannot be a literal", lambda b, x: within(b.while_(True))),
    ("must be bool, not boolx4", lambda b, x: within(b.while_(ramp(0, 4) < 2))),
    # Branches and names
    ("must be bool, not float32", lambda b, x: within(b.assert_(x[0, 0], "positive"))),
    ("is int32, but its value is float32", lambda b, x: within(b.let("t", x[0, 0], "int32"))),
    ("directly in an `if_`", lambda b, x: within(b.if_(True), then=lambda _: b.evaluate(1))),
    ("needs a `then`", lambda b, x: in_if(b)),
    ("needs its `then` first", lambda b, x: in_if(b, b.otherwise)),
    ("already has a `then`", lambda b, x: in_if(b, b.then, b.then)),
    ("has one already", lambda b, x: in_if(b, b.then, b.otherwise, b.otherwise)),
    ("`then` belongs directly", lambda b, x: within(b.if_(True), b.scope(), b.then())),
    ("`case` belongs directly", lambda b, x: within(b.case(1))),
    ("already has a case 1", lambda b, x: in_switch(b, twice(lambda: within(b.case(1))))),
    # Storage
    ("has 2 axes, not 1", lambda b, x: within(b.realize(x[0:1]))),
    ("extent must be a scalar", lambda b, x: within(b.allocate("t", "int8", [ramp(0, 4)]))),
    ("must be bool", lambda b, x: within(b.allocate("t", "int8", [1], condition=1))),
    ("has no data", lambda b, x: within(b.allocate_const("t", None))),
    ("has 3 values, not 4", lambda b, x: within(b.allocate_const("t", [1, 2, 3], "int8", [4]))),
    ("is float64, not int8", lambda b, x: within(b.allocate_const("t", np.ones(1), "int8"))),
    ("is int64, not int8", lambda b, x: within(b.allocate_const("t", [300], "int8"))),
    ("read-only", lambda b, x: b.store(b.constant("t", np.ones(1)), 0, 1)),
    ("needs a pointer", lambda b, x: within(b.decl_buffer("t", "int8", [1], data=var("n")))),
    ("has 2 axes, not 3", lambda b, x: b.store(x, (0, 0, 0), 1)),
    ("cannot store float32x2 as float32", lambda b, x: b.store(x, (0, 0), x.vload((0, 0), 2))),
    # Buffers and expressions
    ("must be a pointer variable", lambda b, x: Buffer([1], data=var("n"))),
    ("'half' is not a type", lambda b, x: Buffer([1], "half")),
    ("rise strictly", lambda b, x: Buffer([1, 2, 3], axis_separators=[2, 1])),
    ("rise strictly", lambda b, x: Buffer([1, 2], axis_separators=[2])),
    ("rise strictly", lambda b, x: Buffer([1, 2], axis_separators=[0])),
    ("2 axes, but 1 strides", lambda b, x: Buffer([1, 2], strides=[1])),
    ("negative extent", lambda b, x: Buffer([-1])),
    ("not a multiple of 8", lambda b, x: Buffer([1], elem_offset=4, offset_factor=8)),
    ("too many elements", lambda b, x: Buffer([2**20, 2**20])),
    ("cannot be sliced", lambda b, x: Buffer([2, 2], axis_separators=[1]).slice([0, 0], [1, 1])),
    ("an access is", lambda b, x: x.access_ptr("x")),
    ("has no float32x2", lambda b, x: Buffer([4], "float32x4").vload(0, "float32x2")),
    ("power of two", lambda b, x: x.vload((0, 0), 3)),
    ("cannot be iterated", lambda b, x: list(x)),
    ("no truth value", lambda b, x: 1 if x[0, 0] == 0 else 2),
    ("not defined on float32", lambda b, x: x[0, 0] // 2),
    ("cannot be shifted by 32", lambda b, x: var("n") << 32),
    ("not a str", lambda b, x: x[0, 0] + "1"),
    ("'system' is not one of", lambda b, x: libm("system", 1.0)),
    ("needs its builder", lambda b, x: operator.setitem(x, (0, 0), 1)),
    # What only the verifier sees
    ("more than 128 deep", lambda b, x: b.evaluate(sum([x[0, 0]] * 2000))),
    ("'i' is used where it is not defined", lambda b, x: leak(b, lambda i: b.evaluate(i))),
    ("'n' is used where", lambda b, x: b.input("y", "int8", [var("n") + 1])),
    ("'buffer' has no storage", lambda b, x: b.store(Buffer([1]), 0, 1)),
    ("already has storage", lambda b, x: within(b.realize(x))),
    ("cannot return from a", lambda b, x: within(b.parallel("i", 2), then=lambda i: b.give())),
    ("same element", lambda b, x: within(b.parallel("i", 2), then=lambda i: b.store(x, (0, 0), i))),
    ("already bound", lambda b, x: within(*(b.thread_binding("i", 2, "blockIdx.x") for _ in "ab"))),
    ("runs in order", lambda b, x: remap_in_loop(b, "R", lambda i: [i], "vectorized")),
]  # fmt: skip


def remap_outside(b):
    in_loop(b, lambda i: b.remap("S", [i]))


def leak(b, use):
    escaped = []
    in_loop(b, escaped.append)
    use(escaped[0])


@pytest.mark.parametrize(("message", "misuse"), IN_A_FUNCTION)
def test_misuse_in_a_function(message, misuse):
    b = Builder()
    with pytest.raises(IRError, match=message) as caught:
        with b.function("f"):
            misuse(b, b.output("x", "float32", (2, 3)))
        verify(b.result)

    # The misuse is on its own line, or in one of the helpers that it calls.
    helpers = (within, remap_in_loop, view, remap_outside)
    sources = [inspect.getsourcelines(helper) for helper in helpers]
    lines = {first + n for text, first in sources for n in range(len(text))}
    assert caught.value.span.file == __file__
    assert caught.value.span.line in {misuse.__code__.co_firstlineno, *lines}


@pytest.mark.parametrize(
    ("message", "misuse"),
    [
        ("no function is open", lambda b: b.evaluate(1)),
        ("no function is open", lambda b: within(b.serial("i", 2))),
        ("no function is open", lambda b: within(b.module(), b.launch_thread("vthread", 2))),
        ("expected a function, such as `b.result`", lambda b: verify(b)),
        ("has not finished", lambda b: b.result),
        ("one function or one module", lambda b: twice(lambda: within(b.function("f")))()),
        ("needs a name", lambda b: within(b.module(), b.function())),
        (
            "already has a function 'f'",
            lambda b: within(b.module(), then=twice(lambda: within(b.function("f")))),
        ),
        ("name of a C function", lambda b: within(b.function("f(); g", source=""))),
    ],
)
def test_misuse_of_the_builder(message, misuse):
    with pytest.raises(IRError, match=message) as caught:
        misuse(Builder())
    assert caught.value.span.file == __file__


def test_an_error_found_later_points_back_at_the_frame():
    b = Builder()
    with pytest.raises(IRError) as caught, b.function("f"):
        line = inspect.currentframe().f_lineno + 1
        with b.if_(True):
            pass
    assert str(caught.value) == f"{__file__}:{line}: an `if_` needs a `then`"


def test_an_assertion_without_its_with_is_not_lost():
    b = Builder()
    with pytest.raises(IRError, match="`assert_` is a frame") as caught, b.function("f"):
        line = inspect.currentframe().f_lineno + 1
        b.assert_(b.parameter("n", "int32") > 0, "empty")
    assert caught.value.span == (__file__, line)


def test_a_result_must_be_given_on_every_path():
    b = Builder()
    with b.function("f"), b.when(b.parameter("flag", "bool")):
        b.give(1)
    with pytest.raises(IRError, match="can end without giving its int32"):
        verify(b.result)


def test_weaker_alignment_only_warns():
    b = Builder()
    with b.function("f"), pytest.warns(UserWarning, match="alignment of 64") as caught:
        b.call(takes(2, data_alignment=64), b.output("x", "float32", [2]))
    assert caught[0].filename == __file__
