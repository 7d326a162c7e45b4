"""Random float ONNX graphs, quantized with random widths."""

import random
from dataclasses import replace

import numpy as np
import onnx
import pytest

import snugnet
from fuzz.onnx_graphs import generate
from snugnet.importers import import_model
from snugnet.quantizer.equalizing import equalize
from snugnet.quantizer.fitting import fit_weights
from snugnet.quantizer.onnx import OnnxNetwork
from snugnet.quantizer.ranges import find_grids
from snugnet.quantizer.samples import Samples
from snugnet.quantizer.simulation import Simulation, relative_error
from support.onnx_graphs import runtime, runtime_outputs

NEWEST_OPSET = 26
QUICK, SWEPT = range(0, 52, 13), range(1, 170, 9)


def random_plan(simulation, exact, chance):
    """Mostly int8, but every mix of widths must make a sound file."""
    grids = {
        activation: each[chance.choice([8, 8, *each])]
        for activation, each in find_grids(simulation, exact).items()
        if chance.random() < 0.9
    }
    plan = replace(exact, grids=grids)
    narrow = (layer for layer in simulation.network.layers if plan.activation_bits(layer) == 8)
    return fit_weights(
        simulation, plan, [n for n in narrow if n.has_int4 and chance.random() < 0.3]
    )


def is_runnable(path):
    """The generator also draws operators and opsets that onnxruntime lacks."""
    try:
        runtime().InferenceSession(str(path))
    except Exception:
        return False
    return onnx.load(path).opset_import[0].version <= NEWEST_OPSET


def quantize_randomly(folder, seed):
    specimen, source, path = generate(seed, ("images", "any")), folder / "a.onnx", folder / "b.onnx"
    source.write_bytes(specimen.content)
    if not is_runnable(source):
        return
    model = import_model(source)
    try:
        network = OnnxNetwork(model)
    except snugnet.InputError as error:
        assert "already quantized" in str(error)
        return

    samples = Samples(specimen.samples, None)
    simulation = Simulation(network, model.require_graph(), {}, samples, lambda stage: None)
    exact = equalize(simulation)
    for found, expected in zip(simulation.outputs(exact), specimen.expected, strict=True):
        assert found.shape == expected.shape
        assert relative_error(found, expected) < 0.01, "lifting or folding changed the model"

    plan = random_plan(simulation, exact, random.Random(seed))
    path.write_bytes(network.write(plan))
    # Before opset 22, ONNX's inference miscounts a pool's windows with ceil_mode.
    onnx.checker.check_model(path, full_check=b"ceil_mode" not in specimen.content)
    for is_optimized in (False, True):
        written = runtime_outputs(path, specimen.samples, is_optimized=is_optimized)
        for found, simulated in zip(written, simulation.outputs(plan), strict=True):
            off = np.abs(found.astype(float) - simulated) > 0.05 * np.abs(simulated).max(initial=0)
            assert off.sum() <= 0.1 * off.size, "the file is not what was simulated"

    report = snugnet.compile(path, target="generic").check(*specimen.samples)
    assert report["agrees"] or not report["is_conclusive"], report


@pytest.mark.parametrize(
    "seed", [*QUICK, *(pytest.param(seed, marks=pytest.mark.sweep) for seed in SWEPT)]
)
def test_the_file_is_sound_and_agrees(tmp_path, seed):
    quantize_randomly(tmp_path, seed)
