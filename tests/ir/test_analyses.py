"""The simplifier, region inference and the bounds check."""

import random

import numpy as np
import pytest

from ir.harness import function
from snugnet.ir import (
    Buffer,
    IRError,
    access_regions,
    check_bounds,
    const,
    interpret,
    maximum,
    minimum,
    select,
    simplify,
    var,
)


def simplified(formula):
    """With `i` in 0:4, `j` in 0:8, `t` in 0:n, and `k` any int32."""
    with function() as b:
        k, n = b.parameter("k", "int32"), b.parameter("n", "int32")
        y = b.output("y", "int32", [])
        with b.grid(i=4, j=8, t=n) as (i, j, t):
            b.assign(y, formula(i, j, t, k, n))
    return str(simplify(b.result).body[0].body[0].body[0].body[0].value)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        (lambda i, j, t, k, n: k // n * n + k % n, "k"),
        (lambda i, j, t, k, n: (i * 8 + j) // 8, "i"),
        (lambda i, j, t, k, n: (i * 8 + j) % 8, "j"),
        (lambda i, j, t, k, n: (i * n + t) // n, "i"),
        (lambda i, j, t, k, n: (i * 8 + j) >> 5, "0"),
        (lambda i, j, t, k, n: k + i + 2 - k + 3, "i + 5"),
        (lambda i, j, t, k, n: minimum(t, n - 1) + maximum(j, 9), "t + 9"),
        (lambda i, j, t, k, n: select((t < n) & (j >= 0), k, 0), "k"),
        (lambda i, j, t, k, n: select(k > 3, maximum(k, 2), 0), "select(k > 3, k, 0)"),
        (lambda i, j, t, k, n: (const(100, "int8") + 100).cast("int32"), "-56"),
        # Written as 2 * k - 2 * n, the products could overflow where the original does not.
        (lambda i, j, t, k, n: (k - n) + (k - n) + i - i, "k - n + (k - n) + i - i"),
        (lambda i, j, t, k, n: k % 8 // 8, "0"),
    ],
)
def test_simplification(formula, expected):
    assert simplified(formula) == expected


def test_simplification_drops_what_cannot_run_or_fail():
    with function() as b:
        y = b.output("y", "int32", [4])
        with b.serial("i", 4) as i, b.assert_(i < 4, "in range"):
            with b.when(i > 3):
                b.store(y, i, 1)
            with b.otherwise():
                b.store(y, i, 2)
            with b.serial("never", i - 3):
                b.store(y, i, 3)

    text = str(simplify(b.result))
    assert text.count("b.store") == text.count("b.store(y, i, 2)") == 1
    assert "assert_" not in text
    assert "b.when" not in text


def test_a_fact_about_memory_ends_at_the_next_store():
    with function() as b:
        y = b.output("y", "int32", [])
        value = y.value
        with b.when(value > 0):
            b.assign(y, -5)
            b.assign(y, maximum(value, 0))

    result = np.array(1, np.int32)
    interpret(simplify(b.result), result)
    assert result == 0


def texts(regions):
    return [str(region) for region in regions]


def test_a_block_infers_its_regions():
    n = var("n")
    with function() as b:
        x, table = b.input("x", "uint8", [n, 10]), b.input("table", "int32", [300, 7])
        y = b.output("y", "int32", [n])
        with b.serial("i", n - 1) as i, b.block("outer"):
            (row,) = b.remap("S", [i])
            total, pair = b.variable("total", 0), b.sub_view("pair", x[row : row + 2, 3:9])
            with b.serial("j", 3) as j, b.block("inner"):
                (tap,) = b.remap("R", [j])
                b.assign(total, total.value + table[pair[1, tap * 2], x[row, 0]])
            b.store(y, row, total.value)

    outer = b.result.body[0].body[0].body[0]
    assert texts(outer.reads) == ["table[0:256, 0:7]", "x[vi:vi + 2, 0:8]"]
    assert texts(outer.writes) == ["y[vi]"]
    reads, writes = access_regions(b.result)
    assert texts(reads + writes) == ["table[0:256, 0:7]", "x[0:n, 0:8]", "y[0:n - 1]"]


def test_declared_regions_are_kept_and_allow_raw_pointers():
    with function() as b:
        x = b.output("x", "int32", [8])
        with b.block("raw"):
            b.reads()
            b.writes(x[2:4])
            b.store(b.view("pair", x.address(2), [2]), 1, 0)
    assert [texts(regions) for regions in access_regions(b.result)] == [[], ["x[2:4]"]]


def checked(write):
    n = var("n")
    with function() as b:
        write(b, b.output("x", "int32", [n]), n)
    check_bounds(b.result)


def tiles(b, x, n, guarded=True):
    with b.grid(tile=(n + 3) // 4, i=4) as (tile, i):
        at = b.bind("at", tile * 4 + i)
        with b.when(at < n if guarded else True):
            b.store(x, at, 0)


def short_last_tile(b, x, n):
    with b.serial("tile", (n + 3) // 4) as tile, b.serial("i", minimum(4, n - tile * 4)) as i:
        b.store(x, tile * 4 + i, 0)


def fused_loops(b, x, n):
    m = var("m")
    y = b.output("y", "int32", [m, n])
    with b.serial("k", m * n) as k:
        b.store(y, (k // n, k % n), y.flatten()[k])


def clamped_lookup(b, x, n):
    with b.serial("i", n) as i:
        b.store(x, i, x[minimum(maximum(x[i], 0), n - 1)])


@pytest.mark.parametrize("write", [tiles, short_last_tile, fused_loops, clamped_lookup])
def test_safe_accesses_are_proven(write):
    assert checked(write) is None


def one_past(b, x, n):
    with b.serial("i", n) as i:
        b.store(x, i, x[i + 1])


def one_before(b, x, n):
    with b.serial("i", n) as i:
        b.store(x, i - 1, 0)


def lookup(b, x, n):
    with b.when(n > 0):
        b.evaluate(x[x[0]])


def last_lanes(b, x, n):
    with b.serial("i", n) as i:
        b.evaluate(x.vload(i, 4))


def long_view(b, x, n):
    b.store(b.view("wide", b.scratch("bytes", "int8", [7]).data, [2], "int32"), 1, 0)


def outside_the_realized(b, x, n):
    part = Buffer([10], name="part")
    with b.realize(part[2:5]):
        b.store(part, 5, 0)


def short_argument(b, x, n):
    with function("clear") as callee:
        callee.store(callee.output("y", "int32", [4]), 3, 0)
    b.call(callee.result, x.data)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (
            one_past,
            r"read of x\[i \+ 1\] may leave 'x': on axis 0 it can reach n, and must be below n",
        ),
        (one_before, r"write of x\[i - 1\] may leave 'x': on axis 0 it can reach -1"),
        (lambda b, x, n: tiles(b, x, n, guarded=False), r"write of x\[at\]"),
        (lookup, r"read of x\[x\[0\]\] .* no known lower bound"),
        (last_lanes, r"x\[ramp\(i, 4\)\] .* can reach n \+ 2"),
        (long_view, r"write of wide\[1\] may pass the end of 'bytes'"),
        (outside_the_realized, "can reach 5, and must be below 5"),
        (short_argument, "the buffer 'y' of 'clear' may pass the end of 'x'"),
    ],
)
def test_a_doubtful_access_is_named(write, message):
    with pytest.raises(IRError, match=message) as caught:
        checked(write)
    assert caught.value.span.file == __file__


def random_index(rng, leaves, depth):
    if depth == 0:
        return rng.choice([*leaves, const(rng.randint(-2, 5))])
    a, b = (random_index(rng, leaves, rng.randrange(depth)) for _ in "ab")
    by = rng.choice([1, 2, 3, -2, leaves[0] + 1])
    forms = [a + b, a - b, a * b, a // by, a % by, a / by, a >> 1, a & 3, minimum(a, b)]
    return rng.choice(
        [*forms, maximum(a, b), select(a < b, a, b + 1), a.cast("uint8").cast("int32")]
    )


def test_what_the_bounds_check_proves_is_true():
    proven = 0
    for seed in range(300):
        rng, n = random.Random(seed), var("n")
        with function() as b:
            x = b.output("x", "int32", [n])
            with b.serial("i", n) as i, b.serial("j", 3, start=-1) as j:
                index = random_index(rng, [n, i, i, j], 3)
                guards = [index < n, index >= 0, random_index(rng, [n, i, j], 2) < i, i != j]
                with b.when(rng.choice(guards) & rng.choice(guards)):
                    b.store(x, index, 1)
        try:
            check_bounds(b.result)
        except IRError:
            continue

        proven += 1
        for size in (1, 2, 5, 9):
            interpret(b.result, np.zeros(size, np.int32))
    assert proven > 75
