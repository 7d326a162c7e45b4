"""On a GPU a custom body is the work of one thread, whatever loops and storage it asks for."""

import numpy as np
import pytest

import snugnet
from snugnet import CustomOperator, Window, ir
from support import needs
from support.gpu import compile_gpu, run_cuda_program, run_under_oclgrind
from support.models import Model

WIDTH = 300


def in_loop(loop):
    def body(b, x, y):
        with loop(b) as i:
            b.store(y, i, x[WIDTH - 1 - i])

    return body


def through(storage):
    def body(b, x, y):
        with storage(b) as spare:
            with b.thread_binding("i", WIDTH, "threadIdx.x") as i:
                b.store(spare, i, x[i])
            with b.thread_binding("i", WIDTH, "threadIdx.x") as i:
                b.store(y, i, b.view("again", spare.data, [WIDTH])[WIDTH - 1 - i])

    return body


def in_callee(body):
    def calling(b, x, y):
        inner = ir.Builder()
        with inner.function("reverse"):
            body(inner, inner.input("x", "float32", [WIDTH]), inner.output("y", "float32", [WIDTH]))
        b.call(inner.result, x, y)

    return calling


def by_blocks_and_threads(b, x, y):
    with b.launch_thread("blockIdx.x", 10) as block, b.launch_thread("threadIdx.x", 30) as thread:
        b.store(y, block * 30 + thread, x[WIDTH - 1 - block * 30 - thread])


def across_a_barrier(b, x, y):
    with b.launch_thread("blockIdx.x", 1):
        spare = b.scratch("spare", "float32", [WIDTH], scope="shared")
        with b.thread_binding("i", WIDTH, "threadIdx.x") as i:
            kept = b.variable("kept", x[i])
            b.store(spare, i, -kept.value)
            b.barrier()
            b.store(y, i, kept.value + spare[i] - spare[WIDTH - 1 - i])
        b.barrier()


def as_bits(b, x, y):
    source, target = (b.view("bits", row.address(0), [WIDTH], "uint32") for row in (x, y))
    with b.serial("i", WIDTH) as i:
        b.store(target, i, source[WIDTH - 1 - i])


def with_vectors(b, x, y):
    in_loop(lambda b: b.serial("i", WIDTH))(b, x, y)
    with b.serial("i", WIDTH - 4) as i:
        v = y.vload(i, 4)
        zeros = (ir.ramp(0, 4) >> 3).cast("float32")
        b.vstore(y, i, ir.select((v > 0) & (v < 9), ir.maximum(v, 0.0), v / 1.0) + zeros)


def in_doubles(b, x, y):
    with b.serial("i", WIDTH) as i:
        b.store(y, i, x[WIDTH - 1 - i].cast("float64") * 3.0 / 3.0)


def spare_in(scope):
    return through(lambda b: b.decl_buffer("spare", "float32", [WIDTH], scope=scope))


BODIES = {
    **{
        thread: in_loop(lambda b, thread=thread: b.thread_binding("i", WIDTH, thread))
        for thread in ("threadIdx.x", "threadIdx.y", "blockIdx.x", "vthread")
    },
    "parallel": in_loop(lambda b: b.parallel("i", WIDTH)),
    "unrolled": in_loop(lambda b: b.unrolled("i", WIDTH)),
    "unrolled to a variable": in_loop(
        lambda b: b.unrolled("i", ir.minimum(b.variable("n", WIDTH).value, WIDTH))
    ),
    "launches": by_blocks_and_threads,
    **{scope: spare_in(scope) for scope in ("global", "shared", "local", "warp")},
    "callee": in_callee(spare_in("global")),
    "barrier": across_a_barrier,
    "bits": as_bits,
    "vectors": with_vectors,
    "doubles": in_doubles,
}


class Reverse(CustomOperator, tflite="Reverse"):
    def window(self, operand):
        return Window()

    def row(self, b, inputs, position, output):
        list(BODIES.values())[self.options[0]](b, inputs[0].row(*position), output)


class SecondOfFour(CustomOperator, tflite="SecondOfFour"):
    def element(self, b, inputs, index):
        lanes = b.local("lanes", "float32", [4])
        b.vstore(lanes, 0, inputs[0].whole().vload((index[0], 1), 4))
        return lanes[1]


def every_body(rows):
    """A model with an output for each, a sample, and what it should give."""
    m = Model("float32")
    x = m.input((rows, WIDTH))
    for number in range(len(BODIES)):
        m.apply("CUSTOM:Reverse", [x], m.tensor(x.shape))
        m.writer.graph.operators[-1].customOptions = [number]
    m.apply("CUSTOM:SecondOfFour", [x], m.tensor(x.shape))
    (sample,) = m.samples(1)
    expected = dict.fromkeys(BODIES, sample[..., ::-1])
    return m, sample, expected | {"second of four": sample[..., [2] * WIDTH]}


def assert_right(results, expected):
    pairs = zip(expected.items(), results, strict=True)
    assert [name for (name, wanted), got in pairs if not np.array_equal(got, wanted)] == []


def test_on_opencl(tmp_path):
    needs.package("pyopencl")
    m, sample, expected = every_body(rows=40)
    assert_right(
        snugnet.compile(m.save(tmp_path / "n.tflite"), target="opencl").run(sample), expected
    )


def test_a_barrier_in_a_model_on_a_cpu(tmp_path):
    m = Model("float32")
    m.apply("CUSTOM:Reverse", [m.input((3, WIDTH))], m.tensor((3, WIDTH)))
    m.writer.graph.operators[-1].customOptions = [list(BODIES).index("barrier")]
    (sample,) = m.samples(1)
    (result,) = snugnet.compile(m.save(tmp_path / "n.tflite")).run(sample)
    np.testing.assert_array_equal(result, sample[..., ::-1])


def test_on_cuda():
    m, sample, expected = every_body(rows=40)
    assert_right(run_cuda_program(compile_gpu(m, "cuda").code, [sample]), expected)


def test_no_two_threads_share_storage():
    m, sample, expected = every_body(rows=3)
    assert_right(run_under_oclgrind(compile_gpu(m).code, [sample]), expected)


def test_what_no_gpu_has_is_refused(monkeypatch):
    monkeypatch.setitem(BODIES, "vectors", lambda b, x, y: b.vstore(y, 0, x.vload(0, 32)))
    with pytest.raises(snugnet.UnsupportedError, match="a vector of over 16 lanes"):
        compile_gpu(every_body(rows=3)[0])
