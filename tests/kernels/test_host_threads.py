"""Threads change no output bit, with OpenMP or without."""

import re
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import snugnet
from ir.test_builtin_kernels import doubts_about
from snugnet.support.programs import host_compiler
from snugnet.targets.host import OPENMP_FLAG, host_target
from support.builds import (
    SANITIZERS,
    assert_matches_micro,
    compile_model,
    run_on_target,
    run_program,
    sharing_small_layers,
)
from support.models import Model, small_network
from support.random_models import random_model
from support.reference import assert_same, micro_outputs


def layers(dtype):
    """Each way to share a call: odd numbers of rows and of blocks, padding, a batch, in place."""
    m = Model(dtype, seed=1)
    x = m.conv(m.conv(m.input((2, 16, 4, 3)), 13, (3, 2)), 8, (2, 3))
    x = m.add(x, m.depthwise(x, (3, 1)), activation="relu")
    m.softmax(m.pool("max", x))
    m.mean(m.input((5, 3, 8)), [1])
    m.depthwise(m.conv(m.input((1, 2, 3, 5)), 203, 1), (1, 2))
    m.dense(m.input((1, 9)), 501)
    return m


@cache
def prepared(dtype, threads):
    model = layers(dtype)
    with sharing_small_layers():
        code = compile_model(model.content(), host_target(threads=threads)).code
    return code, model.samples(2)


def test_threads_give_the_bits_of_one_thread(dtype):
    (single, samples), (shared, _) = prepared(dtype, 1), prepared(dtype, 3)
    assert shared.files["net.c"].count("num_threads(") >= 9
    assert "own_output" in shared.files["net.c"] and "(thread * " in shared.files["net.c"]
    assert "num_threads(4)" not in shared.files["net.c"]
    assert OPENMP_FLAG in shared.files["net.h"] and OPENMP_FLAG in shared.target.platform.flags

    pairs = zip(run_on_target(shared, samples), run_on_target(single, samples), strict=True)
    for found, expected in pairs:
        np.testing.assert_array_equal(found, expected)


def test_threads_share_layers_that_take_turns():
    m = Model("int8", seed=3)
    m.conv(m.depthwise(m.conv(m.input((1, 48, 16, 8)), 64, 3), 3), 8, 1)
    with sharing_small_layers():
        code = assert_matches_micro(m, host_target(threads=2), optimize="balanced").code
    assert re.search(r"case \d+:[^;]*omp parallel", code.files["net.c"])


def test_threads_wait_for_each_other_between_the_turns_of_one_layer():
    """A later turn may write where an earlier one read, as the first thread would here."""
    model = random_model(7)
    with sharing_small_layers():
        compilation = compile_model(model.content(), host_target(threads=2), optimize="balanced")
    schedule, samples = compilation.schedule, model.samples(2)
    alone = [x for x in schedule.phases if len(x.fields) == 1 and not x.is_one_turn]
    assert any(schedule.kernels[layer].sharing.threads > 1 for x in alone for layer in x.fields)

    found = run_program(compilation.code, samples, ["-O1"])
    assert_same(found, micro_outputs(model.content(), samples))


def test_one_team_computes_the_edges_and_the_middle_of_a_padded_layer():
    m = Model("int8", seed=2)
    m.conv(m.input((1, 33, 32, 16)), 32, 5)
    source = assert_matches_micro(m, host_target(threads=2)).code.files["net.c"]
    of_a_run, _, _ = source.rpartition("#ifndef NET_WITHOUT_STEP")
    assert of_a_run.count("omp parallel") == 1
    assert re.search(r"thread < 2; thread\+\+\) {\s+for \(int32_t call = 0; call < 5;", source)


def test_threaded_code_is_right_without_openmp():
    code, samples = prepared("int8", 3)
    expected = micro_outputs(layers("int8").content(), samples)
    assert_same(run_program(code, samples, SANITIZERS), expected)


def test_no_thread_needs_an_earlier_one_to_have_run():
    code, samples = prepared("int8", 3)
    backwards, loops = re.subn(
        r"thread = 0; thread < (\d); thread\+\+",
        r"thread = \1 - 1; thread >= 0; thread--",
        code.files["net.c"],
    )
    assert loops >= 9
    code = replace(code, files={**code.files, "net.c": backwards})
    expected = micro_outputs(layers("int8").content(), samples)
    assert_same(run_program(code, samples, ["-O1"]), expected)


def test_no_thread_can_leave_its_buffers(dtype):
    with sharing_small_layers():
        steps = compile_model(layers(dtype).content(), host_target(threads=3)).schedule.steps
        calls = dict.fromkeys((step.layer, step.count) for step in steps)
        shared = [
            (layer, count) for layer, count in calls if layer.kernel.sharing(count).threads > 1
        ]
        doubted = {layer.node.origin.name for layer, count in shared if doubts_about(layer, count)}

    # Sparse dense layers take indices from memory, which no proof follows.
    assert len(shared) >= 9
    assert doubted == (set() if dtype == "int8" else {"FULLY_CONNECTED"})


def test_small_layers_stay_on_one_thread():
    m = Model("int8")
    m.depthwise(m.conv(m.input((1, 8, 8, 8)), 16, 1))
    assert (
        "pragma omp" not in compile_model(m.content(), host_target(threads=4)).code.files["net.c"]
    )


def test_a_compiler_without_openmp_draws_a_warning(tmp_path, monkeypatch):
    wrapper, model = tmp_path / "cc", small_network()
    refusal = f'case "$*" in *{OPENMP_FLAG}*) exit 1;; esac'
    wrapper.write_text(f'#!/bin/sh\n{refusal}\nexec {" ".join(host_compiler())} "$@"\n')
    wrapper.chmod(0o755)
    model.save(tmp_path / "net.tflite")
    build, samples = (
        snugnet.compile(tmp_path / "net.tflite", target="host", threads=2),
        model.samples(2),
    )

    monkeypatch.setenv("CC", str(wrapper))
    with pytest.warns(UserWarning, match="has no OpenMP"):
        assert_same(build.run(*samples), micro_outputs(model.content(), samples))
