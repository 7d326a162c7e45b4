"""Each of the quantizer's methods lowers the error that it is there for."""

import itertools
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from snugnet.quantizer.budget import cheapest
from snugnet.quantizer.equalizing import equalize
from snugnet.quantizer.fitting import fit_weights, rounded_to_nearest
from snugnet.quantizer.moments import Moments, from_blocks, in_blocks
from snugnet.quantizer.network import PlannedWeights, QuantizationPlan
from snugnet.quantizer.ranges import find_grids, spanning_grid
from snugnet.quantizer.rounding import round_weights
from snugnet.quantizer.widths import choose_widths
from support import needs
from support.models import Model
from support.quantizing import framework_outputs, plan_of, simulation_of, worst_error

FLOAT = QuantizationPlan()


@pytest.fixture(autouse=True)
def litert():
    needs.package("ai_edge_litert")


def int8_grids(simulation, plan):
    return replace(plan, grids={x: each[8] for x, each in find_grids(simulation, plan).items()})


def dense_with(m, x, weights, activation=0):
    inputs = [x, m.tensor(np.shape(weights), data=weights)]
    result = m.tensor((1, len(weights)))
    options = {"fusedActivationFunction": activation}
    return m.apply("FULLY_CONNECTED", inputs, result, "FullyConnectedOptions", **options)


@pytest.mark.parametrize(
    "build",
    [
        lambda m, x: m.conv(x, 6, (3, 2), stride=2, groups=2),
        lambda m, x: m.conv(x, 3, dilation=2, padding="valid"),
        lambda m, x: m.depthwise(x, multiplier=2, stride=(1, 2)),
        lambda m, x: m.transposed_conv(x, 3, (3, 4), 2),
        lambda m, x: m.transposed_conv(x, 3, 3, 2, "valid"),
    ],
)
def test_weights_times_patches_are_the_layer(build, tmp_path):
    m = Model("float32")
    build(m, m.input((1, 7, 6, 4)))
    simulation = simulation_of(m.content(), samples := m.samples(1), tmp_path)
    (layer,), (expected,) = simulation.network.layers, simulation.outputs(FLOAT)
    sums = layer.patches(samples[0][0]) @ layer.weights.swapaxes(1, 2) + layer.bias[:, None]
    assert np.allclose(sums.swapaxes(0, 1).ravel(), expected.ravel(), atol=1e-4)


def test_compensating_beats_rounding_to_nearest_on_other_samples(tmp_path):
    m = Model("float32")
    m.dense(m.input((1, 48)), 16)
    inputs = m.rng.normal(size=(600, 1, 6)) @ m.rng.normal(size=(6, 48))
    inputs = (inputs + 0.2 * m.rng.normal(size=inputs.shape) + 3).astype("f4")
    seen, unseen = (simulation_of(m.content(), [x], tmp_path) for x in (inputs[:300], inputs[300:]))
    unseen, (layer,) = replace(unseen, network=seen.network), seen.network.layers

    plan = plan_of(seen, int4=True)
    nearest = replace(
        plan, weights={layer: rounded_to_nearest(replace(plan, weights={}), layer, 4)}
    )
    assert unseen.loss(plan) < unseen.loss(nearest) / 10
    assert plan.weights[layer].values.min() >= -8
    assert plan.weights[layer].values.max() <= 7


def test_last_bits_of_equal_variances_do_not_change_the_weights():
    rng = np.random.default_rng(0)
    exact = PlannedWeights(rng.normal(size=(1, 8, 9)), np.ones((1, 8)), None, 32)
    correlations = np.corrcoef(rng.normal(size=(9, 20)))

    def rounded(noise):
        covariance = (correlations + np.diag(noise))[None, None]
        zeros = [np.zeros((1, 1, *shape)) for shape in ((1, 9), (1, 8), (8, 9))]
        moments = Moments(1000, zeros[0], covariance, *zeros[1:])
        return round_weights(exact, moments, 8, np.zeros((1, 8)), True).values

    noise = np.arange(9) * 1e-15
    assert np.array_equal(rounded(noise), rounded(-noise))


def test_the_bias_takes_up_the_mean_error(tmp_path):
    m = Model("float32")
    m.dense(m.input((1, 16)), 8)
    simulation = simulation_of(m.content(), [m.samples(200)[0] + 20], tmp_path)
    plan = plan_of(simulation, int4=True)
    (source, _) = simulation.network.activations
    (found,) = simulation.outputs(replace(plan, grids={source: plan.grids[source]}))
    assert np.abs((found - simulation.outputs(FLOAT)[0]).mean(axis=0)).max() < 1e-3


def test_equalizing_keeps_the_outputs_and_saves_narrow_channels(tmp_path):
    m = Model("float32")
    spreads = np.array([1, 0.03, 0.02, 1, 0.05, 0.02])
    x = dense_with(m, m.input((1, 8)), m.rng.normal(size=(6, 8)) * spreads[:, None], activation=3)
    dense_with(m, x, m.rng.normal(size=(5, 6)) / spreads)
    simulation = simulation_of(m.content(), m.samples(100), tmp_path)

    exact = equalize(simulation)
    assert simulation.loss(exact) < 1e-10
    plain, equalized = (fit_weights(simulation, int8_grids(simulation, x)) for x in (FLOAT, exact))
    assert simulation.loss(equalized) < simulation.loss(plain) / 5


def test_a_range_clips_a_long_tail_and_keeps_pixels_exact(tmp_path):
    m = Model("float32")
    m.dense(m.input((1, 4000)), 2)
    tailed = m.rng.laplace(size=(60, 1, 4000)).astype("f4")
    pixels = m.rng.binomial(255, 0.5, tailed.shape).astype("f4")
    pixels[0, 0, 0] = 255

    def grid_for(values):
        simulation = simulation_of(m.content(), [values], tmp_path)
        return find_grids(simulation, FLOAT)[simulation.network.activations[0]][8]

    whole = spanning_grid(tailed.min(), tailed.max(), 8)
    errors = [np.mean((grid.rounded(tailed) - tailed) ** 2) for grid in (grid_for(tailed), whole)]
    assert errors[0] < 0.95 * errors[1]
    assert np.array_equal(grid_for(pixels).rounded(pixels), pixels)


@pytest.mark.parametrize(("spread", "bits"), [(1, 8), (300, 16), (1e6, None)])
def test_a_tensor_gets_the_bits_that_it_needs(spread, bits, tmp_path):
    """The input's first column sets its range, and counts for nothing."""
    m = Model("float32")
    dense_with(m, m.input((1, 8)), m.rng.normal(size=(8, 8)) * (np.arange(8) > 0))
    (inputs,) = m.samples(50)
    inputs[..., 0] *= spread
    simulation = simulation_of(m.content(), [inputs], tmp_path)
    best = choose_widths(simulation, FLOAT, find_grids(simulation, FLOAT)).choices[0]
    grid = best.get(simulation.network.activations[0])
    assert (grid and grid.bits) == bits


def test_losses_that_are_each_small_and_add_up_get_int16(tmp_path):
    """Each layer turns all columns but the first, which sets the range and counts for nothing."""
    m = Model("float32")
    x, turn = m.input((1, 8)), np.eye(8)
    for _ in range(12):
        turn[1:, 1:] = np.linalg.qr(m.rng.normal(size=(7, 7)))[0]
        x = m.transpose(dense_with(m, x, turn.copy()), (0, 1))  # Equalizing stops at it.
    dense_with(m, x, np.eye(8)[1:])
    (inputs,) = m.samples(50)
    inputs[..., 0] *= 8
    simulation = simulation_of(m.content(), [inputs], tmp_path)

    widths = choose_widths(simulation, FLOAT, find_grids(simulation, FLOAT))
    best, plain = (simulation.loss(QuantizationPlan(widths.choices[at])) for at in (0, -1))
    assert max(each[8] for each in widths.losses.values()) < 0.1**2
    assert best < 0.1**2 < plain
    assert {grid.bits for grid in widths.choices[0].values()} == {8, 16}


def test_a_range_leaves_out_what_a_hard_swish_makes_zero(tmp_path):
    m = Model("float32")
    m.curve("HARD_SWISH", m.dense(m.input((1, 8)), 8))
    simulation = simulation_of(m.content(), [m.samples(20)[0] * 10], tmp_path)
    grid = find_grids(simulation, FLOAT)[simulation.network.activations[1]][8]
    assert -4 < grid.rounded(-100) <= -3


@pytest.mark.parametrize(("mask", "floats"), [(0, []), (-1e9, ["ADD", "SOFTMAX"])])
def test_attention_is_integer_unless_a_mask_swamps_its_scores(mask, floats, tmp_path):
    needs.package("tflite_micro")
    m = Model("float32")
    x = m.input((1, 12, 16))
    queries, keys, values = (m.dense(x, 16, keep_dims=True) for _ in range(3))
    scores = m.multiply(m.matmul(queries, keys, adjoint=(False, True)), m.tensor((), data=0.25))
    masked = m.add(scores, m.tensor((12, 12), data=np.triu(np.full((12, 12), mask), 1)))
    x = m.add(x, m.matmul(m.softmax(masked), values))
    mean = m.mean(x, [2])
    variance = m.mean(m.unchanged("SQUARED_DIFFERENCE", [x, mean], x.shape), [2])
    scale = m.curve("RSQRT", m.add(variance, m.tensor((), data=1e-5)))
    m.multiply(m.add(x, mean, name="Sub"), scale)

    simulation = simulation_of(m.content(), samples := m.samples(30), tmp_path)
    grids = choose_widths(simulation, FLOAT, find_grids(simulation, FLOAT)).choices[0]
    plan = fit_weights(simulation, QuantizationPlan(grids))
    assert simulation.network.float_operators(plan) == floats
    found = framework_outputs(simulation.network.write(plan), samples)
    assert worst_error(found, simulation.outputs(FLOAT)) < 0.08


def test_a_channel_of_zeros_keeps_its_bias_in_32_bits(tmp_path):
    m = Model("float32")
    weights = m.tensor((2, 4), data=[[1.0, -1, 2, 1], [0, 1e-30, 0, 0]])
    inputs = [m.input((1, 4)), weights, m.tensor((2,), data=[0.0, 5])]
    m.apply("FULLY_CONNECTED", inputs, m.tensor((1, 2)), "FullyConnectedOptions")
    simulation = simulation_of(m.content(), m.samples(20), tmp_path)
    plan = plan_of(simulation)
    (planned,), source = plan.weights.values(), plan.grids[simulation.network.activations[0]]
    assert np.abs(planned.bias / planned.scales / source.scale).max() < 2**31


def test_a_deep_layer_goes_into_blocks_and_back():
    weights = np.arange(2 * 3 * 2501).reshape(2, 3, 2501)
    assert in_blocks(weights).shape == (2, 3, 3, 834)
    assert np.array_equal(from_blocks(in_blocks(weights), 2501), weights)


def test_the_knapsack_finds_the_least_loss_that_saves_enough():
    class Sized(SimpleNamespace):
        __hash__, __eq__ = object.__hash__, object.__eq__

    random = np.random.default_rng(0)
    sizes = random.integers(1, 40, 8) * 100
    losses = {Sized(weights=np.empty(size)): random.random() for size in sizes}
    subsets = [x for count in range(9) for x in itertools.combinations(losses, count)]
    for wanted in (50, 3050, 9050):
        enough = (some for some in subsets if sum(x.weights.size for x in some) >= wanted)
        assert cheapest(losses, wanted) == min(enough, key=lambda some: sum(map(losses.get, some)))
    assert cheapest(losses, 1e6) == tuple(losses)
