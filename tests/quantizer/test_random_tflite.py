"""Random float graphs, quantized: snugnet's code for each is as close as the trials promised."""

import numpy as np
import pytest

import snugnet
from fuzz import tflite_graphs
from snugnet.quantizer.network import QuantizationPlan
from support import needs
from support.quantizing import operators_of, plan_of, simulation_of, worst_error

PASSED_OVER = ("QUANTIZE", "BROADCAST_TO", *tflite_graphs.plugins.NAMES)
"""The generator gives the second a version that LiteRT does not know."""


@pytest.mark.sweep
@pytest.mark.parametrize("seed", range(12))
def test_a_random_graph_is_quantized(seed, tmp_path):
    needs.package("ai_edge_litert")
    simulation = drawn(seed, tmp_path)
    plan = plan_of(simulation, bits=(8, 16, 8)[seed % 3], int4=seed % 3 == 2)
    (path := tmp_path / "integer.tflite").write_bytes(content := simulation.network.write(plan))
    assert any({"int8", "int4"}.intersection(types) for _, types in operators_of(content))

    expected = simulation.outputs(QuantizationPlan())
    promised = worst_error(simulation.outputs(plan), expected)
    found = snugnet.compile(path).run(*simulation.samples.arrays)
    assert worst_error(found, expected) < 2 * promised + 0.03


def drawn(seed, folder):
    """The first graph from this seed on that has a float layer, with its samples varied."""
    random = np.random.default_rng(seed)
    for each in range(100 * seed, 100 * seed + 100):
        specimen = tflite_graphs.generate(each, {"float32": 1})
        if not {"CONV_2D", "FULLY_CONNECTED"}.intersection(specimen.operators):
            continue
        if set(PASSED_OVER).intersection(specimen.operators):
            continue
        runs = [array[np.arange(20) % len(array)] for array in specimen.samples]
        if all(array.dtype == np.float32 for array in runs):
            varied = [(array * random.uniform(0.7, 1, array.shape)).astype("f4") for array in runs]
            return simulation_of(specimen.content, varied, folder)
    raise AssertionError("no graph has a float layer")
