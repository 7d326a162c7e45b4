"""Strips, channel groups, second passes and the choice of axis: less RAM for the same bits."""

import math
import re
from collections import Counter
from functools import cache
from unittest import mock

import pytest

import snugnet
from snugnet.boards import Board
from snugnet.memory import WorkspacePool
from snugnet.recompute import ladder
from snugnet.report.html import render_html
from snugnet.report.html.cpu import describe_cpu
from snugnet.report.profile import profile_build
from snugnet.report.summary import summarize
from snugnet.schedule.fitting import Fitter
from snugnet.schedule.memories import Memories
from support.builds import assert_matches_micro, compile_model
from support.models import Model
from support.ownership import run_watched
from support.random_models import random_model
from support.reference import assert_same, micro_outputs
from support.rewrites import rewriting_at_random

POOLS = WorkspacePool("fast", size_bytes=1000), WorkspacePool("slow", read_latency_cycles=9)


def ram(compilation):
    return compilation.schedule.ram_bytes


def extra(compilation):
    return summarize(compilation)["extra_multiplies"]


def operators(compilation):
    return Counter(layer.node.operator.name for layer in compilation.schedule.layers)


def wide_rows():
    m = Model()
    x = m.depthwise(m.conv(m.input((1, 16, 16, 2)), 64, 3), stride=2)
    m.conv(m.depthwise(x, stride=2), 2, 1)
    return m


def inverted_residual(kernel=3, stride=2, channels=96):
    m = Model()
    wide = m.curve("HARD_SWISH", m.conv(m.input((1, 8, 12, 4)), channels, 1))
    m.mean(m.conv(m.conv(m.depthwise(wide, kernel, stride=stride), 16, 1), 16), (1, 2))
    return m


def squeeze_and_excite():
    m = Model()
    x = m.conv(m.input((1, 16, 4, 2)), 32, 3)
    gate = m.curve("LOGISTIC", m.conv(m.mean(x, (1, 2)), 32, 1))
    m.mean(m.conv(m.multiply(x, gate), 96, 1), (1, 2))
    return m


def spectrogram():
    m = Model()
    x = m.depthwise(m.conv(m.input((1, 6, 40, 1)), 16, (3, 5), stride=(1, 2)), (5, 3))
    m.dense(m.pool("max", m.conv(x, 4, 1)), 3, depth=3 * 10 * 4)
    return m


@cache
def built(make, **options):
    return compile_model(make().content(), "cortex-m4", **options)


@pytest.mark.parametrize(
    ("make", "options", "share"),
    [
        (wide_rows, {}, 0.6),
        pytest.param(inverted_residual, {"stream_input": True}, 0.7, marks=pytest.mark.sweep),
        (squeeze_and_excite, {}, 0.6),
    ],
)
def test_the_least_ram_recomputes_and_reads_only_its_own_bytes(make, options, share):
    least, model = built(make, optimize="ram", **options), make()
    plain, samples = least.chooser.smallest_plain, model.samples(2)
    assert ram(least) < share * plain.ram_bytes
    assert extra(least) == least.schedule.multiplies - plain.multiplies <= plain.multiplies / 2
    assert_same(run_watched(least, samples), micro_outputs(model.content(), samples))


@pytest.mark.parametrize(
    "options", [{}, {"optimize": "speed"}, {"ram": 5000}, {"board": Board(None, POOLS, ())}]
)
def test_nothing_else_even_looks_for_what_to_recompute(options):
    with mock.patch("snugnet.preparation.leaner_graphs", side_effect=AssertionError):
        assert extra(compile_model(wide_rows().content(), "cortex-m4", **options)) == 0


@pytest.mark.sweep
def test_a_limit_recomputes_no_more_than_it_must():
    least = built(wide_rows, optimize="ram")
    limit = least.chooser.smallest_plain.ram_bytes - 1
    some = built(wide_rows, ram=limit)
    assert ram(least) < ram(some) <= limit
    assert extra(some) < extra(least)


@pytest.mark.sweep
def test_more_ram_never_recomputes_more():
    least = built(wide_rows, optimize="ram")
    limits = range(ram(least), least.chooser.smallest_plain.ram_bytes + 100, 100)
    fitters = (Fitter(least.chooser, Memories.of(None, x, "cortex-m4"), None) for x in limits)
    multiplies = [fitter.fit("speed").multiplies for fitter in fitters]
    assert multiplies == sorted(multiplies, reverse=True) and multiplies[0] > multiplies[-1]


def test_a_refusal_searches_once_and_not_for_its_hints():
    with (
        mock.patch("snugnet.preparation.leaner_graphs", return_value=[]) as search,
        pytest.raises(snugnet.DoesNotFitError, match="keep-inputs it would need at most"),
    ):
        built(squeeze_and_excite, ram=100, keep_inputs=True)
    assert search.call_count == 1


@pytest.mark.sweep
def test_the_need_is_the_least_ram_with_recomputing():
    need = ram(built(wide_rows, optimize="ram"))
    assert ram(built(wide_rows, ram=need)) == need
    with pytest.raises(snugnet.DoesNotFitError, match=f"--ram {need}"):
        built(wide_rows, ram=need - 1)


@pytest.mark.sweep
def test_a_limit_on_flash_gives_up_the_recomputing():
    flash = built(wide_rows).flash_bytes * 3 // 4
    assert extra(built(wide_rows, flash=flash)) == 0
    least = built(wide_rows, optimize="ram", flash=flash)
    assert least.flash_bytes <= flash and ram(least) <= least.chooser.smallest_plain.ram_bytes


def test_the_extra_work_is_bounded(monkeypatch):
    unbounded = built(squeeze_and_excite, optimize="ram")
    monkeypatch.setattr(ladder, "MOST_WORK", 1.01)
    bounded = compile_model(squeeze_and_excite().content(), "cortex-m4", optimize="ram")
    assert extra(bounded) == 0 < extra(unbounded)


def test_reports_and_hooks_have_the_models_own_layers():
    def shown(report):
        return [(layer["index"], layer["operator"], layer["writes"]) for layer in report["layers"]]

    least, usual = built(wide_rows, optimize="ram", layer_hooks=True), summarize(built(wide_rows))
    report, profile = summarize(least), profile_build(least, [])
    assert len(least.schedule.layers) > 2 * len(usual["layers"])
    assert shown(report) == shown(profile) == shown(usual)
    assert least.code.program.layer_names == tuple(f"{i} {name}" for i, name, _ in shown(usual))

    for own, plain in zip(report["layers"], usual["layers"], strict=True):
        assert own["multiplies"] - own.get("extra_multiplies", 0) == plain["multiplies"]
    measured = sum(layer["instructions"] for layer in profile["layers"])
    assert measured == pytest.approx(profile["instructions"], 0.1)

    costs = describe_cpu(least)["costs"]
    assert [cost.multiplies for cost in costs] == [x["multiplies"] for x in report["layers"]]
    assert re.search(f"Extra multiplies</dt><dd>{extra(least):,}<", render_html(least, report))


@pytest.mark.parametrize(
    "target",
    [
        "cortex-m4",
        *(
            pytest.param(target, marks=pytest.mark.sweep)
            for target in ("generic", "cortex-m0plus", "cortex-m55", "rv32imc", "esp32-s3")
        ),
    ],
)
def test_strips_store_their_weights_once(target, monkeypatch):
    monkeypatch.setattr("snugnet.schedule.choice._WORTH_RECOMPUTING", math.inf)
    m = Model()
    m.conv(m.conv(m.conv(m.input((1, 24, 24, 2)), 48), 48, stride=2), 2, stride=2)
    least = compile_model(m.content(), target, optimize="ram")
    assert extra(least)

    kernels = least.schedule.kernels.values()
    stored = {constant.data.tobytes() for kernel in kernels for constant in kernel.constants}
    assert sum(map(len, stored)) < 1.5 * 48 * 9 * 48


def test_a_wide_model_streams_along_its_width():
    turned = assert_matches_micro(spectrogram(), "cortex-m4")
    with mock.patch("snugnet.preparation.has_wide_layers", return_value=False):
        upright = compile_model(spectrogram().content(), "cortex-m4")
    assert ram(turned) < 0.6 * ram(upright)
    assert operators(turned)["transpose"] == 1  # The other is in the dense layer's weights.
    assert extra(turned) == 0


@pytest.mark.parametrize("options", [{"stream_input": True}, {"hop": 1}, {"optimize": "speed"}])
def test_pushed_rows_windows_and_whole_tensors_do_not_turn(options):
    assert "transpose" not in operators(built(spectrogram, **options))


@pytest.mark.sweep
@pytest.mark.parametrize("seed", [300, 302, 304, 305, 306, 307, 309, 310, 311])
def test_random_rewrites_change_no_result(seed):
    model = inverted_residual(3 + seed // 3 % 4, 1, 12) if seed % 3 == 0 else random_model(seed)
    content, samples, is_pushed = model.content(), model.samples(2), seed % 4 == 1
    with rewriting_at_random(seed, turns=seed % 2 == 0) as made:
        compilation = compile_model(content, "cortex-m4", optimize="ram", stream_input=is_pushed)
    assert made and compilation.schedule.graph.is_ordered
    assert_same(run_watched(compilation, samples), micro_outputs(content, samples))
