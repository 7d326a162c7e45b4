"""One small program for each frame. Each returns its arguments, and what its last must become."""

import numpy as np

from snugnet.ir import Buffer, Builder, const, libm, maximum, minimum, ramp, select, var

PROGRAMS = {}


def program(write):
    def built():
        b = Builder()
        with b.function(write.__name__):
            arguments, expected = write(b)
        return b.result, arguments, np.asarray(expected, arguments[-1].dtype)

    PROGRAMS[write.__name__] = built
    return write


def numbers(*shape, dtype="int32"):
    return np.random.default_rng(shape).integers(-20, 20, shape).astype(dtype)


def zeros(*shape, dtype="int32"):
    return np.zeros(shape, dtype)


def _each_loop(kind, **options):
    def write(b):
        n = var("n")
        x, y = b.input("x", "int32", [n]), b.output("y", "int32", [n])
        with getattr(b, kind)("i", n - 1, start=2, annotations={"note": 1}, **options) as i:
            b.store(y, i, x[i + 1] * i - x[i - 2])
        v = numbers(23)
        return [v, zeros(23)], [0, 0, *(v[3:] * np.arange(2, 22) - v[:20]), 0]

    write.__name__ = f"{kind}_loop"
    program(write)


for _kind in ("serial", "unrolled", "parallel", "vectorized"):
    _each_loop(_kind)
_each_loop("thread_binding", thread="threadIdx.x")


@program
def reduction_block(b):
    m, n = var("m"), var("n")
    x, y = b.input("x", "int32", [m, n]), b.output("y", "int32", [m])
    with b.grid(m, n) as loops, b.block("sum"):
        i, k = b.remap("SR", loops)
        with b.init():
            b.store(y, i, 100)
        b.store(y, i, y[i] + x[i, k])
    return [numbers(3, 5), numbers(3)], numbers(3, 5).sum(1) + 100


@program
def block_with_everything(b):
    x, y = b.input("x", "int32", [7, 2, 4]), b.output("y", "int32", [7])
    with b.grid(outer=2, inner=4) as (outer, inner), b.block("tile"):
        i = b.axis("i", "spatial", 7, outer * 4 + inner)
        b.where(outer * 4 + inner < 7)
        b.annotate({"tile": [2, 4]})
        total = b.alloc_buffer("total", "int32", [1], scope="local")
        pair = b.sub_view("pair", x[i, 0:2, 1:3], [2, 2])
        with b.init():
            b.store(total, 0, pair[0, 0])
        b.store(y, i, total[0] - pair[1, 1])
    v = numbers(7, 2, 4)
    return [v, zeros(7)], v[:, 0, 1] - v[:, 1, 2]


@program
def scan_from_one(b):
    y = b.output("y", "int32", [6])
    with b.serial("t", 6, start=1) as t, b.block("running"):
        step = b.axis("step", "scan", 6, t, start=1)
        b.store(y, step, y[step] + y[step - 1])
    return [numbers(6)], numbers(6).cumsum()


@program
def reduction_from_two(b):
    x, y = b.input("x", "int32", [6]), b.output("y", "int32", [])
    with b.serial("k", 6, start=2) as k, b.serial("once", 1) as once, b.block("largest"):
        at, _ = b.remap("RR", [k, once])
        with b.init():
            b.assign(y, -99)
        b.assign(y, maximum(y.value, x[at]))
    return [numbers(6), np.array(500, "int32")], numbers(6)[2:].max()


@program
def branches(b):
    x, y = b.input("x", "int32", [9]), b.output("y", "int32", [9])
    with b.serial("i", 9) as i, b.if_(x[i] > 0):
        with b.then(), b.let("square", x[i] * x[i]) as square:
            b.store(y, i, square + square)
        with b.otherwise(), b.switch(i % 3), b.case(1):
            b.store(y, i, ~x[i])
    v = numbers(9)
    return [v, zeros(9)], np.where(v > 0, 2 * v * v, np.where(np.arange(9) % 3 == 1, ~v, 0))


@program
def collatz(b):
    y = b.output("y", "int32", [2])
    with b.assert_(y[0] > 0, "start above zero"), b.attr(y, "pragma", "keep */ going"):
        with b.while_(y[0] != 1):
            b.store(y, 0, select(y[0] % 2 == 0, y[0] // 2, 3 * y[0] + 1))
            b.store(y, 1, y[1] + 1)
        b.evaluate(y[1] + 1)
    return [np.array([27, 0], "int32")], [1, 111]


@program
def bounds_are_evaluated_once(b):
    y = b.output("y", "int32", [1])
    with b.serial("i", y[0]):
        b.store(y, 0, y[0] + 1)
    return [np.array([5], "int32")], [10]


@program
def early_return(b):
    y = b.output("y", "int32", [5])
    with b.serial("i", 5) as i:
        with b.when(i == 3):
            b.give()
        b.store(y, i, 1)
    return [zeros(5)], [1, 1, 1, 0, 0]


@program
def launched_threads(b):
    y, lane = b.output("y", "int32", [2, 3, 2]), b.thread("threadIdx.x")
    with b.launch_thread("blockIdx.x", 2) as group:
        for step in (1, 10):
            with b.launch_thread(lane, 3), b.launch_thread("vthread", 2) as v:
                b.store(y, (group, lane, v), y[group, lane, v] + (group * 6 + lane * 2 + v) * step)
    return [zeros(2, 3, 2)], np.arange(12).reshape(2, 3, 2) * 11


@program
def realized_window(b):
    n = var("n")
    x, y = b.input("x", "int32", [n + 2]), b.output("y", "int32", [n])
    squares = Buffer([n + 2], "int32", name="squares")
    with b.serial("i", n) as i, b.realize(squares[i : i + 3], "local", condition=i >= 0):
        with b.serial("j", i + 3, start=i) as j:
            b.store(squares, j, x[j] * x[j])
        b.store(y, i, squares[i] + squares[i + 2])
    v = numbers(8)
    return [v, zeros(6)], v[:6] ** 2 + v[2:] ** 2


@program
def allocations(b):
    y, n = b.output("y", "int32", [4]), b.parameter("n", "int32")
    out = b.output("out", "int32", [4])
    with (
        b.allocate_const("table", [3, 1, 4, 1], "int8", [2, 2]) as table,
        b.decl_buffer("digits", "int8", [4], data=table) as digits,
        b.allocate("raw", "uint8", [16], alignment=4, condition=n > 0) as raw,
        b.decl_buffer("words", "int32", [4], data=raw) as words,
        b.decl_buffer("many", "int32", [n, 2], strides=[3, 1]) as many,
        b.assert_(n >= 4, "n is too small"),
    ):
        with b.serial("i", 4) as i:
            b.store(words, i, digits[i])
            b.store(many, (n - 1 - i, 1), y[i])
        with b.serial("i", 4) as i:
            b.store(out, i, words[3 - i] * 100 + many[n - 4 + i, 1])
    return [numbers(4), 9, zeros(4)], numbers(4)[::-1] + np.array([100, 400, 100, 300])


@program
def growing_scratch_in_a_parallel_loop(b):
    n = var("n")
    x, y = b.input("x", "int32", [n]), b.output("y", "int32", [n])
    doubled = b.alloc_buffer("doubled", "int32", [n])
    with b.serial("i", n) as i:
        b.store(doubled, i, x[i] * 2)
    with b.parallel("i", n) as i:
        sums = b.local("sums", "int32", [i + 2])
        b.store(sums, 0, 0)
        with b.serial("j", i + 1) as j:
            b.store(sums, j + 1, sums[j] + doubled[j])
        b.store(y, i, sums[i + 1])
    return [numbers(40), zeros(40)], numbers(40).cumsum() * 2


def _reverse_and_weigh():
    b, n = Builder(), var("n")
    with b.function("reverse"):
        row = b.output("row", "int32", [n], strides=[var("step")])
        weights, spare = b.constant("weights", np.int32([1, 2])), b.scratch("spare", "int32", [n])
        with b.assert_(n > 0, "an empty row"):
            with b.serial("i", n) as i:
                b.store(spare, i, row[n - 1 - i] * weights[i % 2])
            with b.serial("i", n) as i:
                b.store(row, i, spare[i])
            b.give(spare[0])
    return b.result


@program
def calls(b):
    m, reverse = var("m"), _reverse_and_weigh()
    y = b.output("y", "int32", [m, 3])
    with b.assert_(m > 0, "no rows"), b.serial("j", 2) as j:
        column = Buffer([m], data=y.data, strides=[3], elem_offset=j, name="column")
        b.store(y, (0, 2), b.bind_call("first", reverse, column))
    v = numbers(4, 3)
    v[:, :2] = v[::-1, :2] * np.array([[1], [2], [1], [2]])
    v[0, 2] = v[0, 1]
    return [numbers(4, 3)], v


@program
def slices_and_separators(b):
    x = b.input("x", "int32", [4, 5])
    y = b.output("y", "int32", [2, 3], axis_separators=[1])
    part, flat = x.slice([1, 2], [2, 3]), x.flatten()
    window = b.view("window", x.access_ptr("r", offset=4, extent=6), [2, 3])
    with b.grid(i=2, j=3) as (i, j):
        b.store(y, (i, j), part[i, j] + flat[i + j] * window[i, j])
    v = numbers(4, 5)
    flat = v.reshape(-1)
    return [v, zeros(2, 3)], v[1:3, 2:] + np.stack([flat[:3], flat[1:4]]) * flat[4:10].reshape(2, 3)


@program
def explicit_vectors(b):
    x, y = b.input("x", "float32x4", [4]), b.output("y", "float32", [8, 2])
    columns = Buffer([2, 8], data=y.data, strides=[1, 2], name="columns")
    wide = b.bind("wide", x.vload(1, "float32x8"))
    b.vstore(columns, (0, 0), select(wide > 0, wide, ramp(0, 8).cast("float32")))
    b.vstore(columns, (1, 0), -columns.vload((0, 0), 8))
    v = numbers(4, 4, dtype="float32")
    first = np.where(v[1:3].reshape(-1) > 0, v[1:3].reshape(-1), np.arange(8))
    return [v, zeros(8, 2, dtype="float32")], np.stack([first, -first], 1)


@program
def vectorized_reduction_and_select(b):
    x, y = b.input("x", "int8", [3, 21]), b.output("y", "float32", [21])
    with b.vectorized("c", 21) as c:
        total = b.variable("total", 0)
        with b.serial("k", 3) as k:
            b.assign(total, total.value + (x[k, c] * 9).cast("int32") % 7)
        real = b.bind("real", total.value.cast("float32") - 9)
        b.store(y, c, select((real > 0) & (c != 2), real, real * 0.5))
    v = numbers(3, 21, dtype="int8")
    real = ((v * 9).astype(int) % 7).sum(0) - 9
    return [v, zeros(21, dtype="float32")], np.where(
        (real > 0) & (np.arange(21) != 2), real, real / 2
    )


@program
def vectorized_with_a_guarded_load(b):
    x, y = b.input("x", "int32", [8]), b.output("y", "int32", [8])
    with b.vectorized("i", 8) as i:
        b.store(y, i, select(i < 7, x[i + 1], -1))
    return [numbers(8), zeros(8)], [*numbers(8)[1:], -1]


@program
def wide_types(b):
    x, y = b.input("x", "bool", [const(3, "int64")]), b.output("y", "float64", [3])
    with b.serial("i", const(3, "int64")) as i:
        root = libm("sqrt", (i * 2**40).cast("float64"))
        b.store(y, i, select(x[i], root + 0.1, minimum(abs(-root), float("inf"))))
    return [np.array([True, False, True]), zeros(3, dtype="float64")], [0.1, 2**20, 2**20.5 + 0.1]


@program
def deepest_expression_and_unused_storage(b):
    x, y = b.input("x", "int32", [127]), b.output("y", "int32", [1])
    b.scratch("unused", "int8", [0])
    b.constant("empty", np.zeros(0, "int8"))
    b.store(y, 0, sum(x[i] for i in range(127)))
    return [numbers(127), zeros(1)], [numbers(127).sum()]


def _through_a_table():
    b = Builder()
    with b.function("lookup"):
        i = b.parameter("i", "int32")
        with b.when((i >= 0) & (i < 3)):
            spare = b.scratch("spare", "int32", [i + 1])
            b.store(spare, i, b.constant("table", np.int32([5, 7, 11]))[i])
            b.give(spare[i])
        b.give(0)
    return b.result


@program
def storage_of_a_callee_in_nested_parallel_loops(b):
    y, lookup = b.output("y", "int32", [3, 3]), _through_a_table()
    with b.parallel("i", 3) as i, b.parallel("j", 3, start=i) as j:
        b.store(y, (i, j), lookup(i) * lookup(j))
    return [zeros(3, 3)], np.triu(np.outer([5, 7, 11], [5, 7, 11]))


@program
def hostile_names(b):
    names = ["int", "int32_t", "NAN", "expf", "__x", "9", "", "a b", "é", "failure", "b", "lambda"]
    y = b.output("f0_run", "float32", [1])
    b.comment("*/ #error \\")
    total = y[0]
    for name in [*names, "f0_minimum_float32", "hostile_names_float32", "unix", "INT32_MIN"]:
        total = b.bind(name, minimum(total + libm("exp", y[0]), float("inf")))
    b.variable("never read", 1)
    with b.assert_(total > 0, '"); exit(9); ??/ \\ %s\n\0é'):
        b.store(y, 0, total)
    return [zeros(1, dtype="float32")], [16]
