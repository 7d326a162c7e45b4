"""The generator of random ONNX graphs, which the differential fuzzer relies on."""

import re

import numpy as np
import onnx
import pytest

import operator_table
from fuzz.onnx_graphs import STEPS, generate
from fuzz.onnx_graphs.reference import NEWEST_IN_RUNTIME, session_of

NOT_GENERATED = {
    "ai.onnx.ml::ZipMap": "its result is no tensor, so test_ml_labels.py has it",
    "NonMaxSuppression": "its result has a count, so support/random_cameras.py draws it",
    "NonZero": "it compiles only beside NonMaxSuppression, and is drawn with that",
    "MelWeightMatrix": "it takes only constants, so the reference itself computes it",
    "com.microsoft::DynamicQuantizeLSTM": "snugnet leaves out onnxruntime's rounding on purpose",
}


@pytest.fixture(scope="module")
def specimens():
    return [generate(seed) for seed in range(len(STEPS))]


def assert_consistent(specimen):
    """The whole model gives what its nodes gave one by one."""
    model = onnx.load_from_string(specimen.content)
    onnx.checker.check_model(model)
    assert [name.rpartition("::")[2] for name in specimen.operators] == [
        node.op_type for node in model.graph.node
    ]
    if model.opset_import[0].version > NEWEST_IN_RUNTIME:
        return
    try:
        session = session_of(model)
    except Exception as error:
        assert "NOT_IMPLEMENTED" in str(error)
        return

    for run in range(len(specimen.samples[0])):
        feeds = zip(model.graph.input, specimen.samples, strict=True)
        results = session.run(None, {info.name: runs[run, ...] for info, runs in feeds})
        for result, expected, tolerance in zip(
            results, specimen.expected, specimen.tolerances, strict=True
        ):
            np.testing.assert_allclose(result, expected[run], rtol=0, atol=tolerance)


def test_the_graphs_use_every_operator_of_the_table(specimens):
    table = operator_table.page().partition("## ONNX")[2]
    cells = re.findall(r"^\| (`.*?) \|", table, re.MULTILINE)
    listed = set(re.findall(r"`(.+?)`", " ".join(cells)))
    used = {name for specimen in specimens for name in specimen.operators}
    assert listed - used == set(NOT_GENERATED)


def test_a_seed_gives_one_graph(specimens):
    again = generate(7)
    assert (again.content, again.tolerances) == (specimens[7].content, specimens[7].tolerances)
    np.testing.assert_equal(again.samples, specimens[7].samples)


def test_the_graphs_are_valid(specimens):
    for specimen in specimens[::4]:
        assert_consistent(specimen)


def test_a_part_of_a_graph_is_a_smaller_specimen(specimens):
    parts = 0
    for specimen in specimens[1::4]:
        kept = range(1, len(specimen.operators) - 1)
        if part := specimen.only(kept):
            assert part.operators == specimen.operators[1:-1]
            assert_consistent(part)
            parts += 1
    assert parts > len(specimens[1::4]) / 2
