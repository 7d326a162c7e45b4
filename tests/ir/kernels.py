"""Functions with blocks, threads and barriers, each with arguments and its last array's result."""

import random
import runpy

import numpy as np

from ir.harness import function
from snugnet import ir
from support.needs import ROOT

tiled_matmul = runpy.run_path(str(ROOT / "examples" / "tiled_matmul.py"))["tiled_matmul"]
KERNELS = {}


def kernel(write):
    KERNELS[write.__name__] = write
    return write


def integers(*shape, dtype="int32"):
    return np.random.default_rng(0).integers(-9, 9, shape).astype(dtype)


def blocks(b, count, axis="x"):
    return b.thread_binding("block", count, f"blockIdx.{axis}")


def threads(b, count, axis="x", **keywords):
    return b.thread_binding("t", count, f"threadIdx.{axis}", **keywords)


def shared(b, *shape, dtype="int32"):
    return b.scratch("s", dtype, shape, scope="shared")


@kernel
def ragged_matmul():
    x, y = integers(5, 7, dtype="float32"), integers(7, 6, dtype="float32")
    return tiled_matmul(4), [x, y, np.zeros((5, 6), "float32")], x @ y


@kernel
def sum_in_two_launches():
    """A tree in a while loop, whose counter each thread keeps, and scratch between launches."""
    with function("total") as b:
        x, y = b.input("x", "int32", [n := ir.var("n")]), b.output("y", "int32", [1])
        with b.assert_(n > 0, "there is nothing to add"):
            count = b.bind("count", (n + 7) // 8)
            parts = b.scratch("parts", "int32", [count])
            with blocks(b, count) as block:
                s = shared(b, 8)
                with threads(b, 8) as t:
                    b.store(s, t, ir.select(block * 8 + t < n, x[block * 8 + t], 0))
                    half = b.variable("half", 4)
                    with b.while_(half.value > 0):
                        b.barrier()
                        with b.when(t < half.value):
                            b.store(s, t, s[t] + s[t + half.value])
                        b.assign(half, half.value // 2)
                    with b.when(t == 0):
                        b.store(parts, block, s[0])
            with threads(b, 1), b.serial("i", count) as i:
                b.store(y, 0, y[0] + parts[i])
    return b.result, [integers(37), np.zeros(1, "int32")], [integers(37).sum()]


@kernel
def loops_that_wait_by_themselves():
    """There is no barrier and no loop over blocks, and the block reads what its threads write."""
    with function("rotate") as b:
        y, s = b.output("y", "int32", [6]), shared(b, 6)
        with b.serial("round", 3):
            first = b.bind("first", y[0])
            with b.launch_thread("threadIdx.x", 6) as t:
                b.store(s, t, y[(t + 1) % 6])
            with b.launch_thread("threadIdx.x", 6) as t:
                b.store(y, t, s[t] + first)
    expected = integers(6)
    for _ in range(3):
        expected = np.roll(expected, -1) + expected[0]
    return b.result, [integers(6)], expected


@kernel
def three_axes_with_their_own_storage():
    with function("axes") as b:
        y = b.output("y", "int64", [2, 3, 2, 4])
        table = b.constant("table", np.array([5, 7, 11, 13], "int16"))
        start = ir.const(-1, "int64")
        outermost = b.thread_binding("i", 1, "blockIdx.z", start=start)
        with outermost as i, blocks(b, 3, "y") as j:  # noqa: SIM117
            with threads(b, 2, "z") as k, threads(b, 6, start=2) as t:
                small, large = b.local("small", "int32", [2]), b.scratch("large", "int32", [300])
                b.store(small, 1, table[t - 2].cast("int32") * (k + 1))
                b.store(large, 299, j * 100)
                b.barrier()
                b.store(y, (i + 1, j, k, t - 2), (small[1] + large[299]).cast("int64") + i)
    i, j, k, t = np.indices((2, 3, 2, 4))
    expected = np.array([5, 7, 11, 13])[t] * (k + 1) + j * 100 + i - 1
    return b.result, [np.zeros((2, 3, 2, 4), "int64")], expected


@kernel
def functions_that_call_each_other():
    """One launches, one is the work of a block's threads, and one is that of a single thread."""
    b, n = ir.Builder(), ir.var("n")
    with b.module() as module:
        with b.function("square"):
            x = b.parameter("x", "int32")
            b.give(x * x)
        with b.function("load"):
            x, s = b.input("x", "int32", [4]), b.output("s", "int32", [4], scope="shared")
            with threads(b, 4) as t:
                b.store(s, t, module["square"](x[t]))
        with b.function("flip"):
            x, y = b.input("x", "int32", [n, 4]), b.output("y", "int32", [n, 4])
            with blocks(b, n) as block:
                s = shared(b, 4)
                b.call(module["load"], x.slice([block, 0], [1, 4]).flatten(), s)
                with threads(b, 4) as t:
                    b.store(y, (block, t), s[3 - t] + t)
        with b.function("twice"):
            x, y = b.input("x", "int32", [n, 4]), b.output("y", "int32", [n, 4])
            between = b.scratch("between", "int32", [n, 4])
            b.call(module["flip"], x, between)
            b.call(module["flip"], between, y)

    expected = x = integers(3, 4)
    for _ in range(2):
        expected = expected[:, ::-1] ** 2 + np.arange(4)
    return module, [x, np.zeros_like(x)], expected


@kernel
def vectors_anywhere():
    """Of narrow types, off their alignment, and along a stride."""
    with function("vectors") as b:
        x, scale = b.input("x", "int8", [20]), b.parameter("scale", "float16")
        columns = b.input("columns", "int32", [3, 4], strides=[1, 3])
        y = b.argument(ir.Buffer([3, 5], "float32", name="y"))
        with threads(b, 3) as t:
            total = b.variable("total", columns.vload((t, 0), 4) << 1)
            narrow = ((x.vload(t, 4) * 100 + 3) >> 1 & 0x3F).cast("float16") * scale
            b.vstore(y, (t, 1), narrow.cast("float32") + total.value.cast("float32"))
    x, columns, expected = integers(20, dtype="int8"), integers(4, 3).T, np.zeros((3, 5))
    for t in range(3):
        expected[t, 1:] = ((x[t : t + 4] * 100 + 3) >> 1 & 0x3F) * 0.5 + columns[t] * 2
    return b.result, [x, 0.5, columns, np.zeros((3, 5), "float32")], expected


def random_kernel(seed):
    """Threads on two axes exchange values through shared memory, under every kind of control."""
    rng = random.Random(seed)
    rows, columns = rng.randint(1, 3), rng.randint(2, 4)
    count = rows * columns

    def statement(names, depth):
        names = list(names)
        for _ in range(rng.randint(1, 3)):
            value = (rng.choice(names) * rng.randint(1, 5) + own.value) % 101
            kind = rng.choice(["exchange", "name", "variable"] + ["frame"] * 3 * bool(depth))
            if kind == "exchange":
                b.store(s, me, value)
                b.barrier()
                names.append(b.bind("other", s[(me + rng.choice(names)) % count]))
                b.barrier()
            elif kind == "name":
                names.append(b.bind("name", rng.choice([value, me + 3])))
            elif kind == "variable":
                names.append(b.variable("variable", value).value)
            else:
                frame(names, depth - 1)
            b.assign(own, (own.value * 3 + names[-1]) % 1009)

    def frame(names, depth):
        uniform = b.bind("uniform", (rng.choice([block, x[block], k]) + rng.randint(0, 2)) % 3)
        kind = rng.choice(["for", "if", "while", "switch"])
        if kind == "for":
            with b.serial("i", uniform + 1) as i:
                statement([*names, i], depth)
        elif kind == "if":
            with b.when(uniform > 0):
                statement(names, depth)
            with b.otherwise():
                statement(names, depth)
        elif kind == "while":
            left = b.variable("left", uniform)
            with b.while_(left.value > 0):
                statement(names, depth)
                b.assign(left, left.value - 1)
        else:
            with b.switch(uniform), b.case(1):
                statement(names, depth)

    with function(f"random_{seed}") as b:
        k, x = b.parameter("k", "int32"), b.input("x", "int32", [3])
        y = b.output("y", "int32", [3, count])
        with blocks(b, 3) as block:
            s = shared(b, count)
            with threads(b, rows, "y") as row:
                first = b.bind("first", row * columns)
                with threads(b, columns) as column:
                    me = b.bind("me", first + column)
                    own = b.variable("own", me + block)
                    statement([me, row], 2)
                    b.store(y, (block, me), own.value)
    return b.result, [seed, integers(3), np.zeros((3, count), "int32")]
