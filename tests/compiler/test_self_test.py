"""What `net_self_test` notices."""

import re

import numpy as np
import pytest

import snugnet
from snugnet.job import Job
from snugnet.options import Options
from snugnet.runners import self_test
from support.builds import STRICT_C99, WARNINGS, check, emulator
from support.models import Model, small_network
from support.onnx_graphs import OnnxGraph

_MAIN = '#include <stdio.h>\n#include "net.h"\nint main(void) { printf("%d", net_self_test()); }\n'

_DAMAGING = """
#define _DEFAULT_SOURCE
#include <assert.h>
#include <sys/mman.h>
#include <unistd.h>
#include "net.h"
#include "net-constants.c"

static void damage_each_byte(const uint8_t *pool, size_t size)
{
    const size_t before = (uintptr_t)pool % (size_t)getpagesize();
    assert(!mprotect((void *)(pool - before), before + size, PROT_READ | PROT_WRITE));

    for (size_t i = 0; i < size; i++) {
        ((volatile uint8_t *)pool)[i] ^= 1 << i % 8;
        assert(net_self_test() == NET_SELF_TEST_BAD_CONSTANTS);
        ((volatile uint8_t *)pool)[i] ^= 1 << i % 8;
    }
}

int main(void)
{
    damage_each_byte(net_near, sizeof net_near);
    damage_each_byte(net_far, sizeof net_far);
    return net_self_test();
}
"""


def result(folder):
    (folder / "main.c").write_text(_MAIN)
    sources = sorted(path.name for path in folder.glob("*.c"))
    check(["cc", *WARNINGS, *STRICT_C99, *sources, "-lm"], folder)
    return int(check(["./a.out"], folder))


def compiled(path, target="generic", **options):
    return Job(path, target, "net", Options(self_test=True, **options)).compile().code


@pytest.mark.parametrize("flags", [["-O1"], ["-O2", "-flto"]], ids=["plain", "lto"])
def test_one_flipped_bit_in_any_byte_of_any_pool_is_noticed(tmp_path, flags):
    """That includes the step tables, which must be checked before they are followed."""
    board = tmp_path / "board.toml"
    board.write_text(
        'workspace = [{ name = "ram" }]\n'
        'constants = [{ name = "near", size = 600 }, { name = "far" }]'
    )
    path = small_network().save(tmp_path / "net.tflite")
    snugnet.compile(path, board=board, optimize="ram", self_test=True).save(tmp_path)
    assert "record" in (tmp_path / "net.c").read_text()

    (tmp_path / "main.c").write_text(_DAMAGING)
    check(["cc", *WARNINGS, *flags, "main.c", "net.c", "net-self-test.c"], tmp_path)
    check(["./a.out"], tmp_path)


def running_sum(dtype, size):
    m = Model(dtype)
    coding = {} if dtype == "float32" else {"scale": 0.1, "zero_point": 0}
    total = m.add(m.input((1, size), **coding), m.input((1, size), **coding), **coding)
    return m, [total, m.relu(total, **coding)]


@pytest.mark.parametrize("size", [4, 700])
def test_state_that_is_not_kept_is_noticed(tmp_path, dtype, size):
    model, outputs = running_sum(dtype, size)
    path = model.save(tmp_path / "net.tflite", outputs)
    snugnet.compile(path, state="0:1", self_test=True).save(tmp_path)
    assert result(tmp_path) == 0

    code = tmp_path / "net.c"
    code.write_text(re.sub(r"(int net_run\(void\)\s*\{)", r"\1 net_reset();", code.read_text()))
    assert result(tmp_path) == 1


@pytest.mark.parametrize(("size", "runs"), [(4, 8), (700, 3)])
def test_each_run_has_another_input_and_adds_little(tmp_path, size, runs):
    model, outputs = running_sum("float32", size)
    test = compiled(model.save(tmp_path / "net.tflite", outputs), state=("0:1",)).program.self_test
    (tape,) = test.inputs
    assert (
        len({tape.content[run * tape.step :][: 4 * size] for run in range(runs)})
        == test.runs
        == runs
    )
    assert len(tape.content) <= 4 * size + (runs - 1) * 256


def test_inputs_that_saturate_the_outputs_are_passed_over(tmp_path, monkeypatch):
    def mostly_negative(graph, runs, seed, spread):
        values = np.linspace(1, 2, 6, dtype="float32") * (1 if seed == 5 else -1 - seed)
        return [values.reshape(1, 1, 6)]

    monkeypatch.setattr(self_test, "generated_inputs", mostly_negative)
    m = Model("float32")
    m.relu(m.input((1, 6)))
    (output,) = compiled(m.save(tmp_path / "net.tflite")).program.self_test.outputs
    assert output.min() == 1


def test_a_channels_first_input_with_state_is_pushed_as_it_was_recorded(tmp_path):
    g = OnnxGraph()
    x = g.add("Conv", g.input((1, 3, 9, 5)), g.weights(2, 3, 3, 3))
    total = g.add("Add", x, g.input((1, 2, 7, 3), name="total"))
    path = g.save(tmp_path / "net.onnx", total, g.add("Relu", total))
    build = snugnet.compile(path, state="0:1", stream_input=True, self_test=True)
    build.save(tmp_path)
    assert build.report["pushed_rows"]["is_planar"] and result(tmp_path) == 0


def test_it_passes_on_a_cortex_m_and_takes_little_flash(tmp_path, dtype):
    code = compiled(small_network(dtype).save(tmp_path / "net.tflite"), "cortex-m4")
    with_test = emulator(code, flags=["-Wl,-u,net_self_test"])
    assert with_test.call("self_test") == 0

    added = with_test.cost.flash_bytes - emulator(code).cost.flash_bytes
    assert 0 < added - code.program.self_test.stored_bytes < 1024
