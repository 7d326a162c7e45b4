"""Seeded random functions over every type, operator and frame."""

import operator
import random

import numpy as np

from snugnet.ir import Buffer, Builder, const, maximum, minimum, select, var

INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
TYPES = [*INTEGERS, "int32", "int32", "float16", "float32", "float64"]
LENGTH = 19

_COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]
_LOOPS = ["serial", "unrolled", "parallel", "vectorized", "vectorized", "thread_binding"]


def random_program(seed):
    """A function and its arguments. A few overflow, which the interpreter then reports."""
    writer = _Writer(random.Random(seed))
    values = np.random.default_rng(seed)
    arguments = [_values(values, str(buffer.dtype)) for buffer in writer.inputs + writer.outputs]
    return writer.b.result, [int(values.integers(-9, 9)), *arguments]


def _values(rng, dtype):
    if dtype in ("int32", "int64"):
        return rng.integers(-99, 99, LENGTH).astype(dtype)
    if dtype in INTEGERS:
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, LENGTH, dtype, endpoint=True)
    return rng.normal(0, 30, LENGTH).astype(dtype)


class _Writer:
    def __init__(self, rng):
        self.rng, self.b = rng, Builder()
        b, self.n = self.b, var("n")
        with b.function("random"):
            self.names = [b.parameter("k", "int32"), self.n]
            self.inputs = [b.input("x", dtype, [self.n]) for dtype in rng.sample(TYPES, 3)]
            self.outputs = [b.output("y", dtype, [self.n]) for dtype in rng.sample(TYPES, 3)]
            self.readable, self.lane = list(self.inputs), None
            for _ in range(4):
                self.statement(3)

    # Expressions

    def index(self):
        if self.lane is not None and self.rng.random() < 0.85:
            return self.lane
        value = self.value("int32", 1)
        return value % self.n if self.rng.random() < 0.5 else minimum(maximum(value, 0), self.n - 1)

    def leaf(self, dtype):
        choice = self.rng.random()
        if choice < 0.2:
            return const(self.rng.randint(0 if dtype[0] == "u" else -9, 9), dtype)
        if choice < 0.7:
            return self.converted(self.rng.choice(self.names), dtype)
        return self.converted(self.rng.choice(self.readable)[self.index()], dtype)

    def converted(self, value, dtype):
        if value.dtype.kind == "float" and dtype in INTEGERS:
            return minimum(maximum(const(0, value.dtype), value), 100).cast(dtype)
        if dtype in ("int32", "int64") and value.dtype.kind == "uint" and value.dtype.bits > 8:
            return value.cast("int8").cast(dtype)
        return value.cast(dtype)

    def value(self, dtype, depth):
        rng = self.rng
        if depth == 0 or rng.random() < 0.1:
            return self.leaf(dtype)
        a, b = self.value(dtype, depth - 1), self.value(dtype, depth - 1)
        forms = [
            lambda: a + b,
            lambda: a - b,
            lambda: a * self.leaf(dtype),
            lambda: minimum(a, b),
            lambda: maximum(a, b),
            lambda: select(self.condition(depth - 1), a, b),
            lambda: self.converted(self.value(rng.choice(TYPES), depth - 1), dtype),
        ]
        if dtype not in INTEGERS:
            return rng.choice([*forms, lambda: a / (abs(b) + 1), lambda: -a])()

        small = rng.randint(1, 7)
        divisor = rng.choice([small, small, (b & 7) + 1, b | 1, -small if dtype[0] == "i" else 3])
        forms += [
            lambda: a // divisor,
            lambda: a % divisor,
            lambda: a / divisor,
            lambda: a // divisor * divisor + a % divisor,
            lambda: (a * small + b % small) // small,
            lambda: (a * small + b) % small,
            lambda: a + b - a + small,
            lambda: a << rng.choice([small, b & 3]),
            lambda: a >> rng.choice([small, b & 7]),
            lambda: rng.choice([operator.and_, operator.or_, operator.xor])(a, b),
            lambda: ~a,
        ]
        return rng.choice(forms)()

    def condition(self, depth):
        rng = self.rng
        if depth > 0 and rng.random() < 0.3:
            combine = rng.choice([operator.and_, operator.or_, operator.xor])
            return combine(self.condition(depth - 1), ~self.condition(depth - 1))
        dtype = rng.choice(["int32", rng.choice(TYPES)])
        return rng.choice(_COMPARISONS)(self.value(dtype, depth), self.leaf(dtype))

    # Statements

    def statement(self, depth):
        names, readable = list(self.names), list(self.readable)
        frames = [self.branch, self.let, self.loop, self.accumulate, self.block, self.repeat]
        if self.lane is None:
            frames += [self.map, self.map, self.map, self.stage]
        self.rng.choice(frames)(depth - 1) if depth else self.store()
        self.names, self.readable = names, readable

    def store(self, value=None):
        output = self.rng.choice(self.outputs)
        dtype, index = str(output.dtype), self.index() if self.lane is None else self.lane
        value = self.value(dtype, 3) if value is None else self.converted(value, dtype)
        self.b.store(output, index, value + output[index] if self.rng.random() < 0.5 else value)

    def branch(self, depth):
        with self.b.if_(self.condition(1)):
            with self.b.then():
                self.statement(depth)
            with self.b.otherwise():
                self.statement(depth)

    def let(self, depth):
        with self.b.let("t", self.value(self.rng.choice(TYPES), 2)) as name:
            self.names.append(name)
            self.statement(depth)

    def loop(self, depth):
        start = self.rng.randint(-2, 2)
        stop = self.rng.choice([start + 3, self.value("int32", 1) % 4])
        with self.b.serial("i", stop, start=start) as i:
            self.names += [i, i]
            self.statement(depth)

    def map(self, depth):
        kind = self.rng.choice(_LOOPS)
        thread = ["threadIdx.x"] * (kind == "thread_binding")
        stop = self.rng.choice([self.n, self.n - 2, 8, 5])
        with getattr(self.b, kind)("j", stop, *thread, start=self.rng.randint(0, 1)) as self.lane:
            self.names.append(self.lane)
            self.statement(self.rng.randint(0, depth))
        self.lane = None

    def accumulate(self, depth):
        dtype = self.rng.choice(TYPES)
        total = self.b.variable("total", self.value(dtype, 1))
        with self.b.serial("r", 3) as r:
            self.b.assign(total, total.value + self.value(dtype, 2) + r.cast(dtype))
        self.store(total.value)

    def block(self, depth):
        b = self.b
        with b.grid(outer=2, inner=2) as (outer, inner), b.block("block"):
            b.where(outer * 2 + inner < 3)
            self.names.append(b.axis("v", "reduce", 3, outer * 2 + inner))
            with b.init():
                self.store()
            self.statement(depth)

    def repeat(self, depth):
        left = self.b.variable("left", self.value("int32", 1) % 3)
        with self.b.while_(left.value > 0):
            self.names.append(self.b.bind("now", left.value))
            self.statement(depth)
            self.b.assign(left, left.value - 1)

    def stage(self, depth):
        b, dtype, scope = self.b, self.rng.choice(TYPES), self.rng.choice(["global", "local"])

        def fill_and_use(buffer):
            with b.serial("s", self.n) as s:
                b.store(buffer, s, self.value(dtype, 1) + s.cast(dtype))
            self.readable += [buffer, buffer]
            self.statement(depth)

        if self.rng.random() < 0.5:
            with b.decl_buffer("t", dtype, [self.rng.choice([self.n, LENGTH])], scope=scope) as t:
                fill_and_use(t)
        else:
            whole = Buffer([1000], dtype)
            with b.realize(whole[0 : self.n], scope):
                fill_and_use(whole)
