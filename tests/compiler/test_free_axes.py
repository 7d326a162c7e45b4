"""A .tflite file stores 1 for each free axis, so real shapes must follow from the inputs."""

import pytest

import snugnet
from snugnet.importers import import_model
from support import cases
from support.builds import compile_model, run_on_target
from support.long_tail import LITERT, MICRO, model_of
from support.models import Model, small_network
from support.reference import assert_same, litert_outputs


def with_placeholders(m, kept=()):
    """Free every axis of each tensor that is neither constant nor kept."""
    for index, tensor in enumerate(m.writer.graph.tensors):
        if not tensor.buffer and index not in [t.index for t in kept]:
            tensor.shape, tensor.shapeSignature = [1] * len(tensor.shape), [-1] * len(tensor.shape)
    return m


def views():
    m = Model()
    x = m.unchanged("EXPAND_DIMS", [m.input((3, 1, 4)), m.integers(-2)], (3, 1, 1, 4))
    m.unchanged("SQUEEZE", [x], (3, 1, 4), "SqueezeOptions", squeezeDims=[-3])
    m.unchanged("SQUEEZE", [x], (3, 4), "SqueezeOptions")
    m.unchanged("RESHAPE", [x, m.integers([2, -1, 3])], (2, 2, 3))
    m.unchanged("RESHAPE", [x], (6, 2), "ReshapeOptions", newShape=[-1, 2])
    return m


BUILDERS = {
    "views": views,
    "network": small_network,
    "dense": cases.dense_layers,
    "rearrangements": cases.rearrangements,
    "reductions": cases.reductions,
    "transposed": cases.transposed_convolutions,
    "matrices": cases.matrix_products,
    "resizings": cases.resizings,
    "long tail of Micro": lambda: model_of(MICRO["float32"], "float32"),
    "long tail of LiteRT": lambda: model_of(LITERT["float32"], "float32"),
}


@pytest.mark.parametrize("name", BUILDERS)
def test_every_shape_follows_from_those_of_the_inputs(name, tmp_path):
    m = BUILDERS[name]()
    fixed = import_model(m.save(tmp_path / "fixed.tflite"))
    shapes = {str(number): tensor.shape for number, tensor in enumerate(m.inputs)}
    free = import_model(with_placeholders(m).save(tmp_path / "free.tflite"), shapes)
    free.require_graph()
    assert free.operators == fixed.operators


def test_a_dense_layer_on_a_sequence_as_keras_exports_it():
    m = Model("float32")
    x = m.input((1, 6, 4))
    shape = m.apply("SHAPE", [x], m.tensor((3,), dtype="int32"), "ShapeOptions", outType=2)
    leading, rows = m.take(shape, [slice(0, 2)]), m.tensor((1,), dtype="int32")
    m.apply("REDUCE_PROD", [leading, m.integers([0])], rows, "ReducerOptions", keepDims=True)
    flat = m.apply("RESHAPE", [x, m.concatenate([rows, m.integers([4])], 0)], m.tensor((6, 4)))
    m.dense(flat, 3)

    content, samples = with_placeholders(m, kept=[x, shape]).content(), m.samples(2)
    outputs = run_on_target(compile_model(content, "generic").code, samples)
    assert_same(outputs, litert_outputs(content, samples))


def test_an_image_of_free_size_asks_for_a_shape():
    m = Model()
    m.conv(m.input((1, 5, 5, 1)), 1, padding="valid")
    with pytest.raises(snugnet.UnsupportedError, match="with --shape"):
        compile_model(with_placeholders(m).content(), "generic")
