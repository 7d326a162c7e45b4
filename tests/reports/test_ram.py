"""The RAM that a build states is known beforehand, enough, and no more than it uses."""

import math
import re
from dataclasses import replace

import numpy as np
import pytest

import snugnet
from memory.oracle import random_requests
from reports.delivered import CALLERS_ARENA, Network, assert_delivers, linked, saved
from snugnet.memory import plan
from snugnet.report.summary import summarize
from support import needs
from support.builds import check, compile_model, emulator, kernel_names
from support.models import Model


def test_the_stated_size_runs_and_one_byte_less_is_refused_with_the_whole_need(tmp_path):
    m = Model()
    m.conv(m.conv(m.conv(m.input((1, 8, 8, 3)), 8), 16, stride=2), 4)
    need = saved(tmp_path, m, optimize="ram")["ram_bytes"]

    assert_delivers(tmp_path, m, f"{CALLERS_ARENA}size = {need}")
    with pytest.raises(snugnet.DoesNotFitError, match=f"needs {need:,} bytes"):
        saved(tmp_path, m, ram=need - 1)


def test_a_pool_of_exactly_the_stated_size_is_not_overrun(tmp_path):
    m = Model()
    m.dense(m.dense(m.dense(m.input((1, 1)), 17, activation="relu"), 15), 1)
    assert assert_delivers(tmp_path, m, CALLERS_ARENA)["ram_bytes"] <= 17 + 15 + 3


def wake_word():
    """Its second input is the history that its first output hands on."""
    m = Model()
    coding = {"scale": 0.04, "zero_point": -9}
    frame, history = m.input((1, 1, 1, 24), **coding), m.input((1, 4, 1, 24), **coding)
    window = m.concatenate([history, frame], axis=1)
    m.take(window, [slice(None), slice(1, None), slice(None), slice(None)])
    m.conv(m.depthwise(window, (5, 1), padding="valid"), 16, 1)
    return m


def test_each_targets_header_has_the_size_of_its_own_workspace(tmp_path):
    sizes = []
    for target in ("generic", "cortex-m4"):
        sizes.append(saved(tmp_path, wake_word(), target=target, state="0:1")["ram_bytes"])
        (tmp_path / "sizes.c").write_text(
            '#include "net.c"\n'
            f'_Static_assert(NET_RAM_BYTES == {sizes[-1]}, "as reported");\n'
            '_Static_assert(NET_RAM_BYTES == sizeof net_workspace, "as defined");\n'
        )
        check(["cc", "-fsyntax-only", "sizes.c"], tmp_path)
    assert sizes[0] != sizes[1]


def test_a_thousand_starts_need_no_heap(tmp_path):
    m = wake_word()
    report = saved(tmp_path, m, state="0:1")
    network, frame = Network(linked(tmp_path, "-fno-stack-protector"), report), m.samples(1)[0][0]

    results = set()
    for _ in range(1000):
        network.reset()
        results.add(network.run(frame)[0].tobytes())
    assert len(results) == 1 and network.run(frame)[0].tobytes() not in results

    wanted = re.findall(r" U (\w+)", check([needs.program("nm"), "net.so"], tmp_path))
    assert set(wanted) <= {"memcpy", "memmove", "memset"}


def mobilenet_v2():
    """At a width of 0.35, without most of the blocks that repeat."""
    m = Model()
    x = m.conv(m.input((1, 96, 96, 3)), 16, stride=2, activation="relu6")
    x = m.conv(m.depthwise(x, activation="relu6"), 8, 1)
    for channels, stride in ((8, 2), (8, 1), (16, 2), (24, 2), (32, 1), (56, 2)):
        wide = m.conv(x, 6 * x.shape[3], 1, activation="relu6")
        y = m.conv(m.depthwise(wide, stride=stride, activation="relu6"), channels, 1)
        x = m.add(x, y) if x.shape == y.shape else y
    m.dense(m.mean(x, [1, 2]), 2)
    return m


@pytest.mark.sweep
def test_mobilenet_v2_fits_a_tight_pool_or_its_peak_and_shortfall_are_named(tmp_path):
    """Its widest tensor alone has 110,592 bytes."""
    assert saved(tmp_path, mobilenet_v2(), ram="48K")["ram_bytes"] <= 48 * 1024

    with pytest.raises(snugnet.DoesNotFitError) as raised:
        saved(tmp_path, mobilenet_v2(), ram="4K", stream_input=True)
    message = str(raised.value).replace(",", "")
    need = int(re.search(r"needs (\d+) bytes", message)[1])
    assert f" {need - 4096} more" in message and re.search(r"operator \d+ \(\w+\)", message)


class Centred(snugnet.CustomOperator, tflite="Centred"):
    """One nest of loops doubles a row, and a second takes from each value its mirror image."""

    def window(self, operand):
        return snugnet.Window(1)

    def row(self, b, inputs, position, output):
        source, (width, depth) = inputs[0].row(*position), self.output.shape[2:]
        doubled = b.scratch("doubled", "float32", [width, depth])
        with b.grid(x=width, c=depth) as (x, c):
            b.store(doubled, (x, c), source[x, c] * 2.0)
        with b.grid(x=width, c=depth) as (x, c):
            b.store(output, (x, c), doubled[x, c] - doubled[width - 1 - x, c])


def test_a_temporary_between_two_loop_nests_is_counted(tmp_path):
    m = Model("float32")
    m.apply("CUSTOM:Centred", [m.input((1, 3, 40, 8))], m.tensor((1, 3, 40, 8)))
    report, x = saved(tmp_path, m, CALLERS_ARENA), m.samples(1)[0][0]

    # The finished row is scratch too.
    assert report["layers"][0]["scratch_bytes"] == 2 * 40 * 8 * 4
    (y,) = Network(linked(tmp_path), report).run(x)
    np.testing.assert_array_equal(y, 2 * x - 2 * x[:, :, ::-1])


def test_reshapes_take_no_memory_and_no_kernel():
    def build(reshapes):
        m = Model()
        x = m.conv(m.input((1, 6, 6, 2)), 4)
        for shape in reshapes:
            x = m.reshape(x, shape)
        m.dense(x, 3, depth=math.prod(x.shape))
        return compile_model(m.content(), "generic", optimize="speed")

    plain, reshaped = build([]), build([(1, 36, 4), (144,)])
    assert reshaped.code.program.ram_bytes == plain.code.program.ram_bytes
    assert len(kernel_names(reshaped)) == 2


def test_buffers_of_mixed_sizes_pack_close_to_the_bytes_that_are_alive():
    requests = random_requests(1, 60, times=30, largest=64)
    requests = [replace(r, size=r.size * 40 ** (n % 3)) for n, r in enumerate(requests)]
    alive = max(sum(r.size for r in requests if t in range(*r.lifetime)) for t in range(30))

    result = plan(requests)
    assert alive <= result.used_bytes(result.pools[0].name) <= 1.01 * alive


def test_two_hundred_buffers_keep_their_two_pins():
    """With no time limit, the search has a fixed effort."""
    requests = random_requests(0, 200, times=100, largest=50)
    requests[0] = replace(requests[0], offset=100)
    requests[1] = replace(requests[1], offset=700)
    result = plan(requests)

    offsets = [place.offset for place in result.placements.values()]
    assert offsets[:2] == [100, 700]
    assert result.used_bytes(result.pools[0].name) <= 1.01 * result.lower_bound


@pytest.mark.parametrize("target", ["cortex-m0plus", "cortex-m4", "cortex-m55"])
def test_a_padded_depthwise_layer_touches_all_the_scratch_that_it_reserves(target):
    m = Model()
    m.depthwise(m.input((1, 8, 8, 16)))
    compilation = compile_model(m.content(), target, optimize="speed", keep_inputs=True)
    report, runner = summarize(compilation), emulator(compilation.code)
    start, size = runner.symbols["net_workspace"], report["ram_bytes"]

    # A byte that is written differs from at least one of two paints.
    touched, sample = np.zeros(size, bool), m.samples(1)[0][0]
    for paint in (0x55, 0xAA):
        runner.write(start, bytes([paint]) * size)
        runner.run([sample])
        touched |= np.frombuffer(runner.read(start, size), "uint8") != paint
    assert touched.sum() - 2 * sample.size == report["layers"][0]["scratch_bytes"]
