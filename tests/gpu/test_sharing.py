"""Work that threads share: products in any split, folds in teams, and recurrent layers."""

import random

import numpy as np
import pytest

from snugnet.gpu import split
from snugnet.gpu.splitting import ProductSizes, Split, choose_split, splits
from snugnet.gpu.teams import longest_fold
from snugnet.ir import Builder
from snugnet.ir.expr import maximum, select
from support.gpu import compile_gpu, run_cuda_program, run_under_oclgrind
from support.models import Model
from support.recurrent import RecurrentModel
from support.reference import assert_same, micro_outputs

RUNNERS = {"cuda": run_cuda_program, "opencl": run_under_oclgrind}


def compared(m, target):
    compilation, samples = compile_gpu(m, target), m.samples(3)
    assert_same(RUNNERS[target](compilation.code, samples), micro_outputs(m.content(), samples))
    return compilation


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.sweep) for n in range(1, 4))]
)
def test_any_split_is_right(dtype, seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(split, "choose_split", lambda sizes: rng.choice(list(splits(sizes))))
    m = Model(dtype, seed)
    for channels in (3, 4, 8, 16):
        x = m.input((2, 5, 3, channels))
        m.conv(x, rng.randint(1, 19), (3, 2), stride=(rng.randint(1, 2), 1))
        m.dense(x, rng.randint(1, 19), depth=3 * channels)
    for rows, depth, columns in ((9, 7, 5), (5, 12, 12)):
        m.matmul(m.input((2, rows, depth)), m.input((2, depth, columns)))
    compared(m, "cuda")


def test_bytes_are_multiplied_four_at_a_time():
    m = Model()
    m.conv(m.input((1, 4, 4, 8), zero_point=-77), 5)
    assert "__dp4a" in compared(m, "cuda").code.program.source


def test_a_thread_sums_a_long_part_in_blocks(monkeypatch):
    monkeypatch.setattr(split, "choose_split", lambda sizes: Split(1, 1, 2, 1, 1))
    m, depth = Model("float32"), 400_002
    m.matmul(m.input((1, depth)), m.input((depth, 1)))
    tenths = [np.full((1, 1, depth), 0.1, np.float32), np.ones((1, depth, 1), np.float32)]
    (total,) = run_cuda_program(compile_gpu(m, "cuda").code, tenths)
    np.testing.assert_allclose(total, depth * 0.1, rtol=1e-5)


def test_a_product_with_few_outputs_splits_its_depth():
    sizes = ProductSizes(1, 49, 9, 512, 512, 4, 4)
    tile = choose_split(sizes)
    assert tile.parts >= 16 and tile.blocks(sizes) >= 64


def test_teams_share_long_folds(dtype):
    m = Model(dtype)
    x = m.input((1, 7, 5, 37))
    m.softmax(x)
    m.mean(x, (1, 2))
    for kind in ("max", "average"):
        m.pool(kind, x, (5, 4), stride=3, padding="same")
    kernels = compared(m, "cuda").schedule.kernels
    assert len(kernels) == 4
    assert all("from_lane" in str(kernel.function) for kernel in kernels)


@pytest.mark.parametrize(
    ("update", "terms"),
    [
        (lambda total, term: total + term, 40),
        (maximum, 40),
        (lambda total, term: total + term * total, 1),
        (lambda total, term: total * 0.5 + term, 1),
        (lambda total, term: total - term, 1),
        (lambda total, term: select(term > total, term, total), 1),
    ],
)
def test_only_terms_that_may_come_in_any_order_are_shared(update, terms):
    b = Builder()
    with b.function("fold"):
        x, total = b.input("x", "float32", [40]), b.variable("total", 0.0)
        with b.serial("i", 40) as i:
            b.assign(total, update(total.value, x[i]))
    assert longest_fold(b.result.body) == terms


@pytest.mark.parametrize(("target", "kind"), [("cuda", "int8"), ("opencl", "float32")])
def test_a_recurrent_layer_takes_a_block(target, kind):
    m = RecurrentModel(kind)
    m.lstm(m.input((2, 3, 18)), 19)
    grid = compared(m, target).schedule.kernels[0].grid
    assert grid.kind == "block" and grid.threads >= 19
