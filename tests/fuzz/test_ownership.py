"""Watch each load of random graphs that have subgraphs, sequences, caches or state."""

import pytest

from snugnet.options import GOALS
from support import needs
from support.builds import compile_model
from support.ownership import run_watched

FIRST_STEPS = ["branch", "loop", "walk", "cached", "remembered", "lstm", "other_sequences"]


@pytest.mark.sweep
@pytest.mark.parametrize("first_step", FIRST_STEPS)
@pytest.mark.parametrize("turn", range(3))
def test_layers_read_only_their_own_bytes(first_step, turn):
    for package in ("tflite_micro", "ai_edge_litert"):
        needs.package(package)
    graphs = needs.package("fuzz.tflite_graphs")
    names = [step.__name__ for step in graphs.STEPS]
    specimen = graphs.generate(3 * (turn * len(names) + names.index(first_step)) + 2)

    compilation = compile_model(specimen.content, "cortex-m4", optimize=GOALS[turn % len(GOALS)])
    run_watched(compilation, [runs[:2] for runs in specimen.samples])
