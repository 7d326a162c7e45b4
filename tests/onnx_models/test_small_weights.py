"""ONNX's weights of a few bits, and palettes, against onnxruntime. They stay small in flash."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import snugnet
from snugnet.importers.onnx.operators.recurrent_integers import INTEGER_CELLS
from support.builds import filter_kernels
from support.onnx_graphs import OnnxGraph, assert_matches_runtime
from support.small_weights import fields

MICROSOFT = "com.microsoft"


def narrow(g, shape, kind):
    dtype = helper.tensor_dtype_to_np_dtype(getattr(TensorProto, kind.upper()))
    half = 2 ** (int(kind[-1]) - 1)
    return (g.rng.integers(0, 2 * half, shape) - half * (kind[0] == "i")).astype(dtype)


def scales(g, *shape):
    return g.rng.uniform(0.01, 0.03, shape).astype("float32")


def bits_for_each(weights, g, path, target="cortex-m4", **options):
    compilation = assert_matches_runtime(g.save(path / "net.onnx"), target, **options)
    assert filter_kernels(compilation) != {"portable"}
    return 8 * compilation.code.program.constant_bytes / weights


@pytest.mark.parametrize(
    ("kind", "block", "has_zero_points", "most"),
    [
        ("int4", 0, False, 4.5),
        ("uint2", 0, True, 2.6),
        ("uint4", 32, True, 5.8),
        ("int2", 48, False, 3.3),
    ],
)
def test_a_dense_layer_on_floats(kind, block, has_zero_points, most, tmp_path):
    g = OnnxGraph(25)
    shape = (-(-200 // block), 36) if block else (36,)
    operands = [narrow(g, (200, 36), kind), scales(g, *shape)]
    operands += [narrow(g, shape, kind)] * has_zero_points
    weights = g.add("DequantizeLinear", *operands, axis=int(not block), block_size=block)
    g.add("Mul", g.add("MatMul", g.input((2, 200)), weights), np.float32(3))
    assert bits_for_each(200 * 36, g, tmp_path) < most


def quantized(g, x, scale):
    coding = np.float32(scale), np.int8(3)
    return g.add("DequantizeLinear", g.add("QuantizeLinear", x, *coding), *coding)


@pytest.mark.parametrize("kind", ["int4", "uint4", "palette"])
def test_a_convolution_on_bytes(kind, tmp_path):
    g, shape = OnnxGraph(21), (16, 32, 3, 3)
    if kind == "palette":
        indices = g.add("Cast", narrow(g, shape, "uint8") % 16, to=TensorProto.INT32)
        operands = [g.add("Gather", narrow(g, 16, "int8"), indices), scales(g, 16) / 16]
    else:
        operands = [
            narrow(g, shape, kind),
            scales(g, 16),
            *[narrow(g, 16, kind)] * (kind[0] == "u"),
        ]
    weights, x = g.add("DequantizeLinear", *operands, axis=0), g.input((1, 32, 3, 10))
    quantized(g, g.add("Conv", quantized(g, x, 1 / 128), weights), 0.05)
    assert bits_for_each(16 * 288, g, tmp_path, "generic", tolerance=0.03) < 5


def test_a_palette_of_floats(tmp_path):
    g = OnnxGraph()
    weights = g.add("Gather", g.weights(8), g.rng.integers(0, 8, (24, 16 * 9)))
    g.add("Conv", g.input((1, 16, 1, 7)), g.add("Reshape", weights, [24, 16, 3, 3]), pads=[1] * 4)
    assert bits_for_each(24 * 144, g, tmp_path) < 5


def matmul_n_bits(bits, has_zero_points, **attributes):
    g, (depth, channels, size, blocks) = OnnxGraph(), (150, 30, 32, 5)
    whole = g.rng.integers(0, 2**bits, (channels, blocks, size))
    packed = fields(whole, bits).reshape(channels, blocks, -1)
    zero_points = np.stack([fields(row, bits) for row in whole[..., 0]]) if has_zero_points else ""
    operands = [packed, scales(g, channels, blocks), zero_points, "", g.weights(channels)]
    sizes = {"K": depth, "N": channels, "bits": bits, "block_size": size} | attributes
    g.add("MatMulNBits", g.input((1, 3, depth)), *operands, domain=MICROSOFT, **sizes)
    return g


@pytest.mark.parametrize(("bits", "has_zero_points"), [(4, False), (2, True), (8, True)])
def test_matmul_n_bits(bits, has_zero_points, tmp_path):
    g = matmul_n_bits(bits, has_zero_points)
    assert bits_for_each(150 * 30, g, tmp_path, "generic") < 1.6 * bits + 2


@pytest.mark.parametrize(
    ("attributes", "message"),
    [({"N": 31}, "do not fit K=150 and N=31"), ({"weight_prepacked": 1}, "prepacked for a GPU")],
)
def test_matmul_n_bits_of_another_layout_is_refused(attributes, message, tmp_path):
    with pytest.raises(snugnet.InputError, match=message):
        snugnet.compile(matmul_n_bits(4, False, **attributes).save(tmp_path / "net.onnx"))


@pytest.mark.parametrize(
    "form", ["standard", "int4", pytest.param("bytes", marks=pytest.mark.sweep)]
)
def test_an_embedding_in_blocks(form, tmp_path):
    g = OnnxGraph(21)
    picks, table = g.input((2, 3), "int64"), narrow(g, (120, 64), "int4")
    if form == "standard":
        real = g.add("DequantizeLinear", table, scales(g, 120, 2), axis=1, block_size=32)
        g.add("Gather", real, picks)
    else:
        table = narrow(g, (120, 32), "uint8") if form == "bytes" else table
        operands = [table, picks, scales(g, 120, 2)]
        g.add("GatherBlockQuantized", *operands, domain=MICROSOFT, block_size=32)
    assert bits_for_each(120 * 64, g, tmp_path, "generic") < 5.1


def test_an_embedding_that_stays_integer(tmp_path):
    g = OnnxGraph(21)
    table = g.add("DequantizeLinear", narrow(g, (120, 64), "int4"), np.float32(0.1))
    quantized(g, g.add("Gather", table, g.input((2, 3), "int64")), 0.1)
    assert bits_for_each(120 * 64, g, tmp_path, "generic") < 4.4


@pytest.mark.parametrize(
    ("kind", "block", "is_integer"),
    [
        ("GRU", 0, True),
        pytest.param("GRU", 0, False, marks=pytest.mark.sweep),
        pytest.param("LSTM", 32, False, marks=pytest.mark.sweep),
    ],
)
def test_a_recurrent_layer(kind, block, is_integer, tmp_path):
    g, rows = OnnxGraph(21), 64 * {"GRU": 3, "LSTM": 4}[kind]

    def matrix(depth):
        steps = scales(g, 1, rows, depth // block) if block else scales(g, rows)
        whole = narrow(g, (1, rows, depth), "int4")
        return g.add("DequantizeLinear", whole, steps, axis=1 + bool(block), block_size=block)

    x = g.input((3, 1, 96))
    x = quantized(g, x, 1 / 128) if is_integer else x
    y = g.add(kind, x, matrix(96), matrix(64), g.weights(1, 2 * rows), hidden_size=64)
    if is_integer:
        g.nodes[-1].metadata_props.append(INTEGER_CELLS)
        quantized(g, y, 1 / 120)
    tolerance = 0.012 if is_integer else 1e-5
    assert bits_for_each(rows * 160, g, tmp_path, tolerance=tolerance) < 6.2
