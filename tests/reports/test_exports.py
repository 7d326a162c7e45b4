"""What converters really write compiles."""

import numpy as np

from reports.delivered import assert_delivers
from support.builds import compile_model, run_on_target
from support.models import Model
from support.reference import litert_outputs


def test_a_shape_that_operators_compute_from_a_free_batch_folds_away(tmp_path):
    m = Model()
    x = m.conv(m.input((1, 2, 2, 3)), 4)
    shape = m.apply("SHAPE", [x], m.writer.tensor("shape", [4], "int32"), "ShapeOptions", outType=2)
    bounds = [m.integers([value]) for value in (0, 1, 1)]
    batch = m.writer.tensor("batch", [], "int32")
    m.apply("STRIDED_SLICE", [shape, *bounds], batch, "StridedSliceOptions", shrinkAxisMask=1)
    flat = m.writer.tensor("flat", [2], "int32")
    m.apply("PACK", [batch, m.integers(16)], flat, "PackOptions", valuesCount=2)
    y = m.unchanged("RESHAPE", [x, flat], (1, 16))

    for tensor in (*m.inputs, x, y):
        m.writer.graph.tensors[tensor.index].shapeSignature = [-1, *tensor.shape[1:]]
    assert [layer["operator"] for layer in assert_delivers(tmp_path, m)["layers"]] == ["CONV_2D"]


def test_float_inputs_with_int8_weights_are_close_to_litert(target):
    """LiteRT also quantizes each input as it runs, so it is the less exact of the two."""
    m = Model("float32/int8")
    m.dense(m.conv(m.input((1, 6, 6, 4)), 8, activation="relu"), 5, depth=288)
    content, samples = m.content(), m.samples(3)

    (ours,) = run_on_target(compile_model(content, target).code, samples)
    (theirs,) = litert_outputs(content, samples)
    np.testing.assert_allclose(ours, theirs, atol=0.02 * np.abs(theirs).max())


def test_int16_activations_with_int8_weights_stay_integers(tmp_path):
    m = Model("int16")
    m.dense(m.input((1, 40)), 12)
    report = assert_delivers(tmp_path, m)
    assert [layer["operator"] for layer in report["layers"]] == ["FULLY_CONNECTED"]
    assert report["constant_bytes"] < 2 * 40 * 12
