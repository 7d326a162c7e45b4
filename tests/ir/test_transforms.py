"""Walking and rewriting, and loops that are split, reordered and bound."""

import os
import random
from collections import Counter
from contextlib import ExitStack, nullcontext
from dataclasses import replace

import numpy as np
import pytest

from ir.harness import assert_same_arrays, function, interpreted, rebuilt
from ir.kernels import integers, tiled_matmul
from ir.programs import PROGRAMS
from snugnet import ir
from snugnet.ir import nodes
from support import needs

SEEDS = 60 * int(os.environ.get("SNUGNET_RANDOM_BATCHES", "1"))


def loops(code):
    return [node for node in ir.walk(code) if isinstance(node, nodes.For)]


def names(code):
    return [loop.var.name for loop in loops(code)]


def matmul():
    m, n, k = map(ir.var, "mnk")
    with function("matmul") as b:
        x, y = b.input("x", "float32", [m, k]), b.input("y", "float32", [k, n])
        z = b.output("z", "float32", [m, n])
        with b.grid(i=m, j=n, k=k) as index, b.block("dot"):
            i, j, r = b.remap("SSR", index)
            with b.init():
                b.store(z, (i, j), 0.0)
            b.store(z, (i, j), z[i, j] + x[i, r] * y[r, j])
    return b.result


def nest(body, kinds=("serial", "serial")):
    """`body(b, y, i, j)` in two loops from 1 to 5, over an array of 8 by 8."""
    with function() as b:
        y = b.output("y", "int32", [8, 8])
        with getattr(b, kinds[0])("i", 5, start=1) as i, getattr(b, kinds[1])("j", 5, start=1) as j:
            body(b, y, i, j)
    return b.result


def stencil(down, across):
    return lambda b, y, i, j: b.store(y, (i, j), y[i + down, j + across] + 1)


# Loops


def test_a_product_is_tiled_for_a_gpu():
    needs.package("pyopencl")
    plain = matmul()
    code = ir.split(ir.split(plain, "i", 4), "j", 8, names=("across", "x"))
    code = ir.reorder(ir.split(code, "k", 3), "i_outer", "across", "i_inner", "x")
    assert names(code) == ["i_outer", "across", "i_inner", "x", "k_outer", "k_inner"]
    axes = ("blockIdx.y", "blockIdx.x", "threadIdx.y", "threadIdx.x")
    for loop, thread in zip(names(code)[:4], axes, strict=True):
        code = ir.bind(code, loop, thread)
    ir.check_bounds(code)
    assert ir.structural_equal(plain, matmul())

    x, y, z = (
        integers(9, 7, dtype="float32"),
        integers(7, 10, dtype="float32"),
        np.zeros((9, 10), "float32"),
    )
    ir.build(rebuilt(code), target="opencl")(x, y, z)
    np.testing.assert_array_equal(z, x @ y)


def product(style, dtype):
    """The ways to write one without a block. The inner size varies, and may be zero."""
    with function("product") as b:
        n, k = b.parameter("n", "int32"), b.parameter("k", "int32")
        x, y = b.input("x", dtype, [5, k]), b.input("y", dtype, [k, 3])
        z = b.output("z", dtype, [15] if style == "flat" else [5, 3])
        with b.grid(i=5, j=n if style == "flat" else 3) as (i, j):
            at = i * n + j if style == "flat" else (i, j)
            total, place = (b.local("sum", dtype, [1]), 0) if style == "local" else (z, at)
            b.store(total, place, 0)
            with b.serial("k", k) as r:
                b.store(total, place, total[place] + x[i, r] * y[r, j])
            b.store(z, at, total[place] + 1)
    return b.result


@pytest.mark.parametrize(
    ("style", "dtype", "inner"),
    [
        ("local", "float32", "i_inner j_inner k_inner"),
        pytest.param("in place", "int32", "k_inner i_inner j_inner", marks=pytest.mark.sweep),
        pytest.param("flat", "int32", "i_inner j_inner k_inner", marks=pytest.mark.sweep),
    ],
)
def test_a_product_is_tiled_however_its_sum_is_written(style, dtype, inner):
    needs.package("pyopencl")
    code = product(style, dtype)
    for name in "ijk":
        code = ir.split(code, name, 2)
    order = ["i_outer", "j_outer", "k_outer", *inner.split()]
    code = ir.reorder(code, *order)
    assert names(code) == order
    for name, axis in ("iy", "jx"):
        code = ir.bind(code, f"{name}_outer", f"blockIdx.{axis}")
        code = ir.bind(code, f"{name}_inner", f"threadIdx.{axis}")

    built = ir.build(rebuilt(code), target="opencl")
    for k in (0, 5):
        x, y = integers(5, k, dtype=dtype), integers(k, 3, dtype=dtype)
        z = np.full([15] if style == "flat" else [5, 3], 99, dtype)
        np.testing.assert_array_equal(
            interpreted(code, [3, k, x, y, z])[-1].reshape(5, 3), x @ y + 1
        )
        built(3, k, x, y, z)
        np.testing.assert_array_equal(z.reshape(5, 3), x @ y + 1)


@pytest.mark.parametrize("width", ["n", "n + 1", "3"])
def test_the_rows_of_a_flat_index_are_apart_only_if_they_fit_its_pitch(width):
    with function() as b:
        n, y = b.parameter("n", "int32"), b.output("y", "int32", [99])
        with b.grid(i=4, j={"n": n, "n + 1": n + 1, "3": 3}[width]) as (i, j):
            b.store(y, i * n + j, i)
    with nullcontext() if width == "n" else pytest.raises(ir.IRError, match="order matters"):
        ir.bind(b.result, "i", "blockIdx.x")


def beside(work, inner=lambda b: b.serial("j", 4)):
    """`work` before an inner loop, which reads the buffer that it gives."""
    with function() as b, ExitStack() as frames:
        y = b.output("y", "int32", [4, 4])
        with b.serial("i", 4) as i, frames:
            source = work(b, y, i, frames)
            with inner(b) as j:
                b.store(y, (i, j.cast("int32")), source[0, 0])
    return b.result


def own(b, y, i, frames):
    storage = b.local("own", "int32", [1, 1])
    b.store(storage, (0, 0), i)
    return storage


def viewed(b, y, i, frames):
    return b.view("view", own(b, y, i, frames).address((0, 0)), [1, 1])


def growing(b, y, i, frames):
    return b.scratch("growing", "int32", [i + 1, 1])


def under_a_read(b, y, i, frames):
    frames.enter_context(b.when(y[i, 0] > 0))
    return y


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda: beside(viewed), "'own' is declared between them, and its address is taken"),
        (lambda: beside(growing), "would vary in size or number"),
        (lambda: beside(under_a_read), "a guard that reads no memory"),
        (lambda: beside(own, lambda b: b.vectorized("j", 4)), "beside 'j', which is vectorized"),
        (
            lambda: beside(own, lambda b: b.serial("j", ir.const(0, "uint8"), start=255)),
            "may start at the end of uint8",
        ),
    ],
)
def test_work_between_loops_is_refused_if_it_cannot_move(write, cause):
    with pytest.raises(ir.IRError, match=cause):
        ir.reorder(write(), "j", "i")


def first_positions(dtype, start=None, stop=None):
    """A loop that notes its first five positions, and ends there. Other bounds are arguments."""
    with function() as b:
        seen, given = b.output("seen", dtype, [5]), b.input("bounds", dtype, [2])
        count = b.variable("count", ir.const(0))
        start, stop = (
            given[at] if x is None else ir.const(x, dtype) for at, x in enumerate((start, stop))
        )
        with b.serial("i", stop, start=start) as i:
            b.store(seen, count.value, i)
            b.assign(count, count.value + 1)
            with b.when(count.value == 5):
                b.give()
    return b.result


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint32", "int64", "uint64"])
def test_a_split_takes_any_bounds_of_its_type(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    short = [(high - 4, high), (high - 3, high), (low, low + 2), (high // 2 - 1, high // 2 + 3)]
    for start, stop in (*short, (low, high), (high, low), (high, high), (0, low), (1, low)):
        expected = [*range(start, stop)[:5], *[7] * 5][:5]
        for known in ((None, None), (start, None), (None, stop), (start, stop)):
            code = ir.split(first_positions(dtype, *known), "i", 3)
            arguments = [np.full(5, 7, dtype), np.array([start, stop], dtype)]
            assert interpreted(code, arguments)[0].tolist() == expected, known


@pytest.mark.parametrize(("is_bounded", "counter"), [(True, "int32"), (False, "int64")])
def test_a_split_counts_in_a_wider_type_only_if_it_must(is_bounded, counter):
    with function() as b:
        start, stop = b.parameter("start", "int32"), b.parameter("stop", "int32")
        y = b.output("y", "int32", [99])
        with (
            b.serial("row", 4) as row,
            b.serial("i", stop, start=row if is_bounded else start) as i,
        ):
            b.store(y, i, 1)
    code = ir.bind(ir.bind(ir.split(b.result, i, 4), "i_outer", "vthread"), "i_inner", "vthread")
    assert str(loops(code)[-1].var.dtype) == counter


def test_a_split_evaluates_bounds_once_and_guards_only_a_surplus():
    with function() as b:
        y = b.output("y", "int32", [1])
        with b.serial("i", y[0]):
            b.store(y, 0, y[0] + 1)
    assert interpreted(ir.split(b.result, "i", 2), [np.array([5], "int32")])[0] == [10]

    code = nest(stencil(0, 0), ("parallel", "vectorized"))
    assert "when" in str(ir.split(code, "j", 3))
    code = ir.split(ir.split(code, "j", 2), "i", 2)
    assert "when" not in str(code)
    assert [loop.kind for loop in loops(code)] == ["parallel", "serial", "serial", "vectorized"]


def flat(b, y, i, j):
    b.store(y.flatten(), i * 8 + j, y.flatten()[i * 8 + j] + 1)


def through_a_view(b, y, i, j):
    row = b.view("row", y.address((i, 0)), [8])
    b.store(row, j, y[i - 1, j + 1])


def odd_from_even(b, y, i, j):
    b.store(y.flatten(), 2 * (i * 4 + j) + 1, y.flatten()[2 * (i + j)])


def with_own_storage(b, y, i, j):
    b.store(y, (i, j), b.variable("own", y[i, j]).value)


def scattered(b, y, i, j):
    b.store(y, (b.bind("at", y[0, i] % 7 + 1), 0), j)


def by_a_call(b, y, i, j):
    with function("clear") as inner:
        inner.store(inner.output("cell", "int32", [1]), 0, 0)
    b.call(inner.result, y.slice([i, j], [1, 1]).flatten())


def sliding(b, y, i, j):
    step = b.bind("step", y[7, 7])
    b.store(ir.Buffer([5, 5], data=y.data, strides=[step, step]), (i, j), i)


def once(b, y, i, j):
    with b.when((i == 1) & (j == 2)):
        b.store(y, (0, 0), y[0, 0] + 1)


@pytest.mark.parametrize(
    ("body", "allowed"),
    [
        (stencil(0, 0), "reorder i j"),
        (stencil(-1, 0), "reorder j"),
        (stencil(0, 1), "reorder i"),
        (stencil(-1, -1), "reorder j"),
        (stencil(-1, 1), "j"),
        (through_a_view, "j"),
        (scattered, ""),
        (sliding, ""),
        *(
            (body, "reorder i j")
            for body in (flat, odd_from_even, with_own_storage, by_a_call, once)
        ),
    ],
)
def test_exactly_what_keeps_the_result_is_allowed(body, allowed):
    code, found = nest(body), []
    changes = {
        "reorder": lambda: ir.reorder(code, "j", "i"),
        **{name: lambda name=name: ir.bind(code, name, "threadIdx.x") for name in "ij"},
    }
    for name, change in changes.items():
        try:
            change()
            found.append(name)
        except ir.IRError as error:
            assert "may touch the same memory" in error.cause
    assert found == allowed.split()


def test_a_promise_is_trusted_only_where_it_was_made():
    assert "thread_binding" in str(ir.bind(nest(scattered, ("parallel", "serial")), "i", "vthread"))
    with pytest.raises(ir.IRError, match="may touch the same memory"):
        ir.reorder(nest(stencil(-1, -1), ("serial", "parallel")), "j", "i")


def test_c_that_may_keep_state_is_found_behind_any_calls():
    b = ir.Builder()
    with b.module() as module:
        with b.function("tick", source="int32_t tick(void) { static int32_t n; return n++; }"):
            b.give(ir.const(0))
        for caller, callee in (("near", "tick"), ("far", "near")):
            with b.function(caller):
                b.give(b.bind_call("time", module[callee]))

    with pytest.raises(ir.IRError, match="the order of its calls matters"):
        module["far"]()
    code = nest(lambda b, y, i, j: b.store(y, (i, j), b.bind_call("time", module["far"])))
    with pytest.raises(ir.IRError, match="'far' runs C that may keep state"):
        ir.reorder(code, "j", "i")


def triangle():
    with function() as b:
        y = b.output("y", "int32", [4, 4])
        with b.serial("i", 4) as i, b.serial("j", i) as j:
            b.store(y, (i, j), 1)
        with b.serial("k", 4) as k:
            b.store(y, (k, k), 0)
            with b.serial("l", 4):
                b.give()
        with b.serial("twice", 2), b.serial("twice", 2):
            pass
    return b.result


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (
            lambda: ir.bind(matmul(), "k", "threadIdx.x"),
            r"'k' cannot be bound to threadIdx.x: the write of z\[",
        ),
        (lambda: ir.reorder(ir.split(matmul(), "k", 2), "k_inner", "k_outer"), "order matters"),
        (lambda: ir.bind(matmul(), "i", "warp"), "'warp' is not a thread"),
        (lambda: ir.split(matmul(), "x", 2), "has no loop 'x'. Its loops are 'i', 'j', 'k'"),
        (lambda: ir.split(matmul(), "i", 0), "a positive int32, not by 0"),
        (lambda: ir.split(matmul(), "i", 2, names="ab"), "the names must be a pair"),
        (lambda: ir.split(matmul(), 0, 2), "a loop must be its name"),
        (lambda: ir.reorder(matmul(), "i", "i"), "each once"),
        (lambda: ir.split(triangle(), "twice", 2), "has 2 loops 'twice'"),
        (lambda: ir.reorder(triangle(), "j", "i"), "the bounds of 'j' depend on 'i'"),
        (lambda: ir.reorder(triangle(), "k", "i"), "do not lie inside each other"),
        (lambda: ir.bind(triangle(), "l", "blockIdx.x"), "reaches `give`"),
        (lambda: ir.split(tiled_matmul(), "x", 2), "Split a loop before binding it"),
        (lambda: ir.reorder(tiled_matmul(), "x", "y"), "they hold a barrier"),
        (lambda: ir.bind(tiled_matmul(), "step", "threadIdx.z"), "meet at a barrier"),
        (lambda: ir.bind(tiled_matmul(), "y", "threadIdx.x"), "already bound"),
    ],
)
def test_a_refusal_names_its_cause(change, cause):
    with pytest.raises(ir.IRError, match=cause):
        change()


def random_nest(rng):
    """Three loops whose accesses have small affine indices, so that many of them meet.

    In half of the nests, sums begin before an inner loop and are stored after it.
    """

    def index(positions):
        chosen = rng.sample(positions, rng.choice([1, 1, 1, 2]))
        return sum(x * rng.choice([1, 1, 1, 2, -1]) for x in chosen) + 12 + rng.choice([0, 0, 1])

    with function() as b, ExitStack() as stack:
        n, y = b.parameter("n", "int32"), b.output("y", "uint32", [40, 40, 40])
        positions, sums, is_perfect = [], [], rng.random() < 0.5
        for name in "ijk":
            if positions and not is_perfect:
                place = [*(x + 12 for x in positions), 0, 0][:3]
                first = b.bind("first", y[(place[0] + rng.choice([0, 0, 1]), *place[1:])])
                sums.append(b.variable("sum", first))
                stack.callback(b.store, y, place, sums[-1].value + first)
            stop = rng.choice([n, n - 3, 3, 4, *positions[:1]])
            positions.append(stack.enter_context(b.serial(name, stop, start=rng.randint(0, 1))))
            if rng.random() < 0.2:
                stack.enter_context(b.when(positions[-1] != rng.choice([2, positions[0] + 1])))

        for _ in range(rng.randint(1, 2)):
            place = [
                b.bind("at", index(positions) if rng.random() < 0.3 else x + 12) for x in positions
            ]
            other = [x + rng.choice([0, 0, 1, -1]) for x in place]
            if rng.random() < 0.2:
                rng.shuffle(other)
            value = y[other] * 3 + sum(positions).cast("uint32")
            if sums:
                b.assign(sums[-1], sums[-1].value * 5 + value)
            elif rng.random() < 0.3:
                b.store(b.view("row", y.address((*place[:2], 0)), [40]), place[2], value)
            else:
                b.store(y, place, value)
    return b.result


@pytest.mark.sweep
def test_whatever_is_allowed_keeps_the_result():
    """The interpreter also finds a race in a loop that was bound."""
    outcomes, start = Counter(), np.arange(40**3, dtype="uint32").reshape(40, 40, 40)
    for seed in range(SEEDS):
        rng = random.Random(seed)
        code, arguments = random_nest(rng), [rng.randint(3, 5), start]
        expected = interpreted(code, arguments)
        for _ in range(4):
            change, some = (
                rng.choice([ir.split, ir.reorder, ir.reorder, ir.bind]),
                rng.sample(loops(code), 3),
            )
            given = {ir.split: [some[0], rng.randint(1, 4)], ir.bind: [some[0], "vthread"]}
            try:
                code = change(code, *given.get(change, some[: rng.randint(2, 3)]))
            except ir.IRError as error:
                outcomes[change, "order matters" in error.cause and "refused"] += 1
            else:
                outcomes[change, "done"] += 1
                outcomes["sunk"] += "first_copies" in str(code)
                assert_same_arrays(interpreted(code, arguments), expected, f"seed {seed}")

    for change in (ir.reorder, ir.bind):
        assert min(outcomes[change, "done"], outcomes[change, "refused"]) >= SEEDS // 10, outcomes
    assert outcomes["sunk"] >= SEEDS // 10, outcomes


@pytest.mark.parametrize("name", PROGRAMS)
def test_every_loop_of_every_frame_can_be_split(name):
    code, arguments, expected = PROGRAMS[name]()
    for loop in loops(code):
        code = ir.split(code, loop, 3) if loop.thread is None else code
    np.testing.assert_array_equal(interpreted(code, arguments)[-1], expected)


# Walking and rewriting


def test_a_walk_shows_parents_first():
    code = nest(stencil(0, 1))
    kinds = [type(x).__name__ for x in ir.walk(code) if isinstance(x, nodes.Stmt | nodes.Load)]
    assert kinds == ["For", "For", "Store", "Load"]
    assert ir.rewrite(code, lambda node: None) is code


def test_a_rule_replaces_expressions_and_statements():
    def rule(node):
        match node:
            case nodes.Var(name="j"):
                return node + 1
            case nodes.Const(value=1):
                return 2
            case nodes.Store():
                return [node, node]
            case nodes.For(var=nodes.Var(name="i")):
                return replace(node, kind="unrolled")
        return None

    code, expected = ir.rewrite(nest(stencil(0, 0)), rule), np.zeros((8, 8), "int32")
    expected[2:5, 3:6] = 4
    assert_same_arrays(interpreted(code, [np.zeros_like(expected)]), [expected])
    assert [loop.kind for loop in loops(code)] == ["unrolled", "serial"]


def test_a_changed_block_gets_its_regions_again():
    def without_x(node):
        return 1.0 if isinstance(node, nodes.Load) and node.buffer.name == "x" else None

    reads = ir.access_regions(ir.rewrite(matmul(), without_x)).reads
    assert {region.buffer.name for region in reads} == {"y", "z"}


def test_a_module_is_rewritten_with_its_calls():
    b = ir.Builder()
    with b.module() as module:
        with b.function("inner"):
            b.give(b.parameter("x", "int32") + 1)
        with b.function("outer"):
            b.give(module["inner"](b.parameter("x", "int32")) + 1)
    changed = ir.rewrite(module, lambda node: 10 if isinstance(node, nodes.Const) else None)
    assert (ir.interpret(module, 0), ir.interpret(changed, 0)) == (2, 20)
    assert sum(isinstance(node, nodes.Return) for node in ir.walk(module)) == 2


@pytest.mark.parametrize(
    ("kind", "change", "cause"),
    [
        (nodes.Load, lambda x: x.cast("float32"), "is int32, so .* cannot replace it"),
        (nodes.Load, lambda x: ir.var("stray"), "'stray' is used where it is not defined"),
        (nodes.Load, lambda x: replace(x, indices=x.indices[:1]), "has 2 axes, not 1"),
        (nodes.Binary, lambda x: replace(x, right=ir.const(1.0)), "got int32 and float32"),
        (nodes.Store, lambda x: x.value, "what replaces a statement must be a statement"),
        (nodes.Store, lambda x: replace(x, value=ir.const(1.0)), "float32 cannot be stored"),
        (nodes.Store, lambda x: nodes.If(x.value, (x,)), "a condition must be bool"),
        (ir.Buffer, lambda x: x.flatten(), "the same type and number of axes"),
    ],
)
def test_a_wrong_rule_is_refused(kind, change, cause):
    with pytest.raises(ir.IRError, match=cause):
        ir.rewrite(
            nest(stencil(0, 1)), lambda node: change(node) if isinstance(node, kind) else None
        )
