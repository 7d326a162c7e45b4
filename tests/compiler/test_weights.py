"""The forms that weights take in TensorFlow Lite files: packed, computed, sparse and compressed."""

import struct

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import snugnet
from support import needs
from support.builds import (
    STRICT_C99,
    assert_matches_micro,
    compile_model,
    kernel_names,
    run_on_target,
    run_program,
)
from support.models import Model
from support.reference import assert_same, litert_outputs, micro_outputs


def records(m, name):
    return [tensor for tensor in m.writer.graph.tensors if tensor.name == name]


def stored_values(m, record, dtype):
    return np.frombuffer(m.writer.model.buffers[record.buffer].data, dtype).reshape(record.shape)


def store(m, record, values):
    m.writer.model.buffers[record.buffer].data = np.frombuffer(values.tobytes(), np.uint8)


def filters(m, *, transposed=True, **options):
    x = m.input((2, 5, 4, 3))
    m.conv(x, 5, stride=(2, 1), dilation=(1, 2), activation="relu", **options)
    m.depthwise(m.input((1, 4, 4, 4)), **options)
    m.depthwise(x, (3, 1), multiplier=3, **options)
    m.dense(x, 5, keep_dims=True, per_channel=False, **options)
    if transposed:
        m.transposed_conv(x, 4, (3, 2), (2, 3), **options)
        m.transposed_conv(x, 2, (4, 3), (2, 1), "valid", **options)
    return m


def packed_to_int4(m):
    for record in records(m, "weights"):
        nibbles = stored_values(m, record, "uint8").ravel() >> 4
        nibbles = np.pad(nibbles, (0, len(nibbles) % 2))
        store(m, record, nibbles[::2] | nibbles[1::2] << 4)
        record.type = schema.TensorType.INT4
    return m


def rounded_to_int4(m):
    """The weights keep about their real values."""
    for record in records(m, "weights") + records(m, "bias"):
        record.quantization.scale = [16 * scale for scale in record.quantization.scale]
    return packed_to_int4(m)


def behind_dequantize(m, zero_point, *, per_channel=False):
    """Replace each float constant that is named "weights" by int8 values and a DEQUANTIZE."""
    operators = m.writer.graph.operators
    for record in records(m, "weights"):
        scales = m.rng.uniform(0.005, 0.02, record.shape[0]) if per_channel else 0.01
        values = m.values(record.shape, "int8")
        small = m.writer.tensor("small", record.shape, "int8", scales, zero_point, data=values)
        record.buffer = 0
        m.writer.operator("DEQUANTIZE", [small], [])
        operators[-1].outputs = [m.writer.graph.tensors.index(record)]
        operators.insert(0, operators.pop())
    return m


def assert_matches(reference, m, target="generic", samples=None):
    content, samples = m.content(), samples or m.samples(4)
    compilation = compile_model(content, target)
    assert_same(run_on_target(compilation.code, samples), reference(content, samples))
    return compilation


def int4_layers():
    m = filters(Model(), transposed=False, bias=70)
    for depth in (1, 6, 76, 70):
        x = m.input((1, 2, 4, depth))
        m.conv(x, 7, 1, bias=-90, activation="relu")
        m.dense(x, 2, depth=8 * depth, per_channel=False, bias=None)
    return rounded_to_int4(m)


def test_int4(target):
    names = kernel_names(assert_matches_micro(int4_layers(), target))
    assert names.count("portable") <= 2


def test_int4_kernels_of_the_cortex_m_on_another_cpu():
    m = int4_layers()
    code, samples = compile_model(m.content(), "cortex-m4").code, m.samples(4)
    assert_same(run_program(code, samples, STRICT_C99), micro_outputs(m.content(), samples))


@pytest.mark.parametrize("target", ["generic", "cortex-m4"])
@pytest.mark.parametrize(
    ("model", "shrink", "size"),
    [
        ("int8", packed_to_int4, 0.5),
        ("float32", lambda m: behind_dequantize(m, 3), 1),
        ("float32", lambda m: behind_dequantize(m, 0, per_channel=True), 1),
    ],
)
def test_weights_stay_small_in_flash(model, shrink, size, target):
    m = Model(model)
    m.dense(m.conv(m.input((1, 8, 8, 40)), 50), 6, depth=3200)
    program = compile_model(shrink(m).content(), target).code.program
    assert program.constant_bytes < (18_000 + 19_200) * size + 2500


def test_int8_weights_behind_dequantize(target):
    assert_matches_micro(behind_dequantize(filters(Model("float32")), zero_point=-7), target)


def test_constants_with_a_scale_for_each_channel_behind_dequantize():
    m = Model("float32")
    x = m.input((1, 5, 4, 3))
    m.dense(m.conv(x, 12), 4)
    m.transposed_conv(x, 4, 3, 2)
    behind_dequantize(m, zero_point=0, per_channel=True)

    values = m.values((5, 4, 3), "int8")
    offsets = m.writer.tensor(
        "offsets", (5, 4, 3), "int8", [1, 2, 3, 4], data=values, channel_axis=1
    )
    m.writer.graph.tensors[-1].quantization.zeroPoint = [5, 0, -9, 1]
    m.add(x, m.dequantize(offsets))
    assert_matches(litert_outputs, m)


def test_convolution_of_volumes():
    m = Model("float32")
    inputs = [m.input((2, 5, 6, 7, 2)), m.constant((3, 2, 3, 2, 4)), m.constant((4,))]
    steps = {"strideD": 2, "strideH": 1, "strideW": 3, "dilationHFactor": 2}
    same = {"padding": 0, "fusedActivationFunction": 1}
    m.apply("CONV_3D", inputs, m.tensor((2, 3, 6, 3, 4)), "Conv3DOptions", **same, **steps)
    m.apply("CONV_3D", inputs[:2], m.tensor((2, 2, 4, 2, 4)), "Conv3DOptions", padding=1, **steps)
    assert_matches(litert_outputs, m)


@pytest.mark.parametrize("computed", ["weights", "bias"])
@pytest.mark.parametrize("dtype", ["float32", "int8", "int16"])
def test_weights_or_biases_that_are_inputs(dtype, computed):
    m = filters(Model(dtype))
    samples, names = m.samples(4), {v: k.lower() for k, v in vars(schema.TensorType).items()}
    for record in records(m, computed):
        values = stored_values(m, record, names[record.type])
        samples.append(np.stack([np.roll(values, run) for run in range(4)]))
        record.buffer = 0
        index = m.writer.graph.tensors.index(record)
        m.inputs.append(type(m.inputs[0])(index, values.shape, values.dtype.name, None, 0))
    assert_matches(micro_outputs, m, samples=samples)


def test_int16_with_each_type_of_bias():
    m = Model("int16")
    for options in ({"bias": None}, {"bias_type": "int32"}, {"bias_type": "int64"}):
        x = m.input((1, 5, 4, 8))
        m.conv(x, 8, **options)
        m.dense(x, 8, **options)
        m.dense(x, 8, per_channel=False, **options)
    m.transposed_conv(x, 4, 3, 2, bias_type="int16")
    m.transposed_conv(x, 4, 3, 2, bias=None)
    assert_matches_micro(m, "generic")


def test_dense_weights_with_a_zero_point(target):
    m = Model()
    m.dense(m.input((3, 20)), 8, per_channel=False)
    records(m, "weights")[0].quantization.zeroPoint = [9]
    assert_matches_micro(m, target)


def test_uint8_transposed_convolution():
    m = Model("uint8")
    m.transposed_conv(m.input((1, 4, 4, 3)), 4, 3, 2)
    assert_matches(litert_outputs, m)


def test_scales_along_another_axis_are_refused():
    m = Model()
    m.conv(m.input((1, 4, 4, 3)), 3)
    records(m, "bias")[0].quantization.quantizedDimension = 3
    compile_model(m.content(), "generic")
    records(m, "weights")[0].quantization.quantizedDimension = 3
    with pytest.raises(snugnet.UnsupportedError, match="scales along axis 3"):
        compile_model(m.content(), "generic")


def test_mediapipe_transposed_convolution_is_the_built_in_one():
    m = Model("float32")
    x = m.input((1, 4, 6, 3))
    for kernel, stride, padding in [(2, (2, 2), "same"), (4, (2, 1), "same"), (3, (1, 2), "valid")]:
        y = m.transposed_conv(x, 2, kernel, stride, padding)
        _, weights, _, bias = m.writer.graph.operators[-1].inputs
        m.apply("CUSTOM:Convolution2DTransposeBias", [], m.tensor(y.shape))
        custom = m.writer.graph.operators[-1]
        custom.inputs = [x.index, weights, bias]
        custom.customOptions = list(struct.pack("<3i", 1 + (padding == "valid"), *stride[::-1]))
    outputs = run_on_target(compile_model(m.content(), "generic").code, m.samples(2))
    assert_same(outputs[1::2], outputs[::2])


@pytest.mark.parametrize(
    ("dtype", "target"), [("int8", "cortex-m4"), ("int16", "generic"), ("float32", "host")]
)
def test_a_constant_matrix_makes_a_dense_layer(dtype, target):
    m = Model(dtype)
    x = m.input((2, 8, 8))
    m.matmul(x, m.constant((8, 5), zero_point=0))
    m.matmul(x, m.constant((1, 5, 8), zero_point=0), adjoint=(True, True))
    m.matmul(x, m.constant((8, 5), zero_point=40))
    names = kernel_names(assert_matches_micro(m, target))
    assert target == "generic" or len([name for name in names if name in ("vector", "dsp")]) >= 2


def test_hybrid_matrix_products():
    m, expected = Model("float32"), []
    x = m.input((2, 3, 8))
    (samples,) = m.samples(2)
    for shape, scales in [((8, 5), 0.02), ((2, 8, 5), 0.02), ((2, 8, 5), np.arange(1, 6) / 100)]:
        values = m.values(shape, "int8")
        axis = len(shape) - 1
        m.matmul(x, m.writer.tensor("w", shape, "int8", scales, data=values, channel_axis=axis))
        expected.append(samples @ np.float32(values * scales))
    assert_same(run_on_target(compile_model(m.content(), "generic").code, [samples]), expected)


def test_a_hybrid_dense_layer_takes_its_input_by_rows(target):
    m = Model("float32")
    x = m.conv(m.input((1, 12, 5, 1)), 9, 1, weights=1.0, bias=None)
    values, scales = m.values((7, 540), "int8"), np.arange(1, 8) / 100
    weights, bias = (
        m.writer.tensor("w", (7, 540), "int8", scales, data=values),
        m.values((7,), "float32"),
    )
    operands = [x, weights, m.tensor((7,), data=bias)]
    m.apply("FULLY_CONNECTED", operands, m.tensor((1, 7)), "FullyConnectedOptions")

    compilation, (samples,) = compile_model(m.content(), target, optimize="ram"), m.samples(3)
    flat = samples.repeat(9, -1).reshape(3, 1, 540)
    expected = np.float32(flat @ (values.T * scales) + bias)
    assert_same(run_on_target(compilation.code, [samples]), [expected])
    assert compilation.schedule.ram_bytes < 4 * 540 // 2


def lookup(m, indices, table, dtype):
    y = m.tensor((*indices.shape, *table.shape[1:]), table.scale, 0, dtype=dtype)
    m.apply("EMBEDDING_LOOKUP", [indices, table], y)


def test_embedding_lookup(target):
    m = Model()
    m.inputs.append(indices := m.writer.tensor("indices", (5,), "int32"))
    for stored, result in [("int8", "int8"), ("int8", "float32"), ("float32", "float32")]:
        options = {"dtype": stored, "zero_point": 0}
        lookup(m, indices, m.tensor((9, 2, 3), data=m.values((9, 2, 3), stored), **options), result)
        lookup(m, indices, m.input((9, 4), **options), result)
    samples = m.samples(3)
    samples[0] %= 9
    assert_matches_micro(m, target, samples=samples)


def test_embedding_of_int4_with_a_scale_for_each_row():
    m = Model()
    m.inputs.append(indices := m.writer.tensor("indices", (5,), "int32"))
    table = m.writer.tensor(
        "weights", (9, 6), "int8", np.arange(1, 10), data=m.values((9, 6), "i1")
    )
    lookup(m, indices, table, "float32")
    assert_matches(litert_outputs, packed_to_int4(m), samples=[m.samples(4)[0] % 9])


def sparse_matrix(m, dtype, block):
    """Compressed rows of blocks, behind a DENSIFY."""
    grid = (6 // block[0], 8 // block[1])
    present = m.rng.random(grid) < 0.4
    values = m.rng.standard_normal((present.sum(), *block))
    sparse = m.writer.tensor("sparse", (6, 8), dtype, data=values)

    columns = schema.DimensionMetadataT(
        format=schema.DimensionType.SPARSE_CSR,
        arraySegmentsType=schema.SparseIndexVector.Int32Vector,
        arraySegments=schema.Int32VectorT([0, *np.cumsum(present.sum(axis=1)).tolist()]),
        arrayIndicesType=schema.SparseIndexVector.Uint8Vector,
        arrayIndices=schema.Uint8VectorT(np.nonzero(present)[1].tolist()),
    )
    blocked = [axis for axis in range(2) if block[axis] > 1]
    rows, *inner = (
        schema.DimensionMetadataT(denseSize=n) for n in (grid[0], *(block[a] for a in blocked))
    )
    m.writer.graph.tensors[-1].sparsity = schema.SparsityParametersT(
        list(range(2 + len(blocked))), blocked, [rows, columns, *inner]
    )

    dense = m.writer.tensor("dense", (6, 8), dtype)
    m.writer.operator("DENSIFY", [sparse], [dense])
    return dense if dtype == "float32" else m.dequantize(dense)


def sparse_layers():
    m = Model("float32")
    x = m.input((2, 8))
    for dtype, block in [("float32", (1, 1)), ("float16", (1, 4)), ("float32", (3, 2))]:
        inputs = [x, sparse_matrix(m, dtype, block), None]
        m.apply("FULLY_CONNECTED", inputs, m.tensor((2, 6)), "FullyConnectedOptions")
    return m


def test_sparse_weights():
    assert_matches(litert_outputs, sparse_layers())


def test_a_sparse_index_out_of_range_is_damage():
    m = sparse_layers()
    records(m, "sparse")[0].sparsity.dimMetadata[1].arrayIndices.values[0] = 8
    with pytest.raises(snugnet.InputError, match="compressed form of 'sparse' does not fit"):
        compile_model(m.content(), "generic")


@pytest.mark.filterwarnings("ignore:Compression of tensor")
def test_weights_compressed_with_look_up_tables():
    package = "tflite_micro.tensorflow.lite.micro.compression"
    compress, spec = needs.package(f"{package}.compress"), needs.package(f"{package}.spec")
    m = filters(Model())
    modes = [spec.PerChannel(0), spec.PerChannel(3), spec.PerChannel(3), *[spec.PerTensor()] * 3]
    choices = [*zip(records(m, "weights"), modes, strict=True), (records(m, "bias")[0], modes[-1])]
    for record in records(m, "weights"):
        store(m, record, stored_values(m, record, "int8") & -32)

    tensors = m.writer.graph.tensors
    specs = [
        spec.Tensor(0, tensors.index(record), [spec.LookUpTableCompression(3, mode)])
        for record, mode in choices
    ]
    content, samples = bytes(compress.compress(m.content(), specs)), m.samples(4)
    assert b"TFLM_DECODE" in content
    outputs = run_on_target(compile_model(content, "generic").code, samples)
    assert_same(outputs, micro_outputs(m.content(), samples))
