"""Small models of each kind of layer that could keep a tensor whole, between layers that stream."""

import numpy as np

from support.models import Model
from support.onnx_graphs import OnnxGraph

TOKENS, WIDTH, HEADS = 48, 32, 4


def _conv(g, x, before, after, size=(3, 3), **attributes):
    attributes.setdefault("pads", [extent // 2 for extent in size] * 2)
    return g.add("Conv", x, g.weights(after, before, *size), **attributes)


def _onnx_image(channels, opset=17):
    """An input of 4 KB, spread over more channels."""
    g = OnnxGraph(opset)
    return g, _conv(g, g.input((1, 1, 32, 32)), 1, channels)


def _onnx_signal(channels):
    g = OnnxGraph()
    return g, _conv(g, g.input((1, 1, 256)), 1, channels, [3])


def _image(dtype, channels):
    m = Model(dtype)
    return m, m.conv(m.input((1, 32, 32, 1)), channels)


def _arg_max(m, x, axis):
    y = m.tensor(x.shape[:axis] + x.shape[axis + 1 :], dtype="int32")
    return m.apply("ARG_MAX", [x, m.integers(axis)], y, "ArgMaxOptions", outputType=2)


# Attention


def _onnx_heads(g, x, count=HEADS):
    heads = g.add("Reshape", x, [1, TOKENS, count, WIDTH // count])
    return g.add("Transpose", heads, perm=[0, 2, 1, 3])


def _onnx_block(attend, opset=17):
    """A transformer's block, which normalizes before attention, on narrow tokens."""
    g, ones = OnnxGraph(opset), np.ones(WIDTH, "float32")
    x = g.add("MatMul", g.input((1, TOKENS, 2)), g.weights(2, WIDTH))
    attended = attend(g, g.add("LayerNormalization", x, ones))
    x = g.add("Add", x, g.add("MatMul", attended, g.weights(WIDTH, WIDTH)))
    wide = g.add("MatMul", g.add("LayerNormalization", x, ones), g.weights(WIDTH, 4 * WIDTH))
    x = g.add("Add", x, g.add("MatMul", g.add("Relu", wide), g.weights(4 * WIDTH, WIDTH)))
    g.add("MatMul", x, g.weights(WIDTH, 2))
    return g


def _projected(g, x):
    product = g.add("MatMul", x, g.weights(WIDTH, WIDTH))
    return g.add("Add", product, g.weights(WIDTH))


def _onnx_attention(g, query, key, value):
    scores = g.add("MatMul", query, g.add("Transpose", key, perm=[0, 1, 3, 2]))
    scores = g.add("Add", g.add("Div", scores, np.float32(4)), g.weights(TOKENS, TOKENS))
    return g.add("MatMul", g.add("Softmax", scores), value)


def _joined(g, heads):
    return g.add("Reshape", g.add("Transpose", heads, perm=[0, 2, 1, 3]), [1, TOKENS, WIDTH])


def masked_attention(heads=HEADS):
    def attend(g, x):
        parts = (_onnx_heads(g, _projected(g, x), heads) for _ in "qkv")
        return _joined(g, _onnx_attention(g, *parts))

    return _onnx_block(attend)


def attention_with_heads_left_apart():
    """No transposition after the heads undoes those before them."""
    g = OnnxGraph()
    x = g.add("MatMul", g.input((1, TOKENS, 2)), g.weights(2, WIDTH))
    _onnx_attention(g, *(_onnx_heads(g, _projected(g, x), 8) for _ in "qkv"))
    return g


def attention_of_one_projection():
    def attend(g, x):
        all_three = g.add("MatMul", x, g.weights(WIDTH, 3 * WIDTH))
        parts = g.add("Reshape", all_three, [1, TOKENS, 3, HEADS, WIDTH // HEADS])
        parts = g.add("Transpose", parts, perm=[2, 0, 3, 1, 4])
        query, key, value = (g.add("Gather", parts, np.int64(n)) for n in range(3))
        return _joined(g, _onnx_attention(g, g.add("Mul", query, np.float32(0.5)), key, value))

    return _onnx_block(attend)


def attention_operator():
    def attend(g, x):
        parts = (_projected(g, x) for _ in "qkv")
        return g.add("Attention", *parts, q_num_heads=HEADS, kv_num_heads=HEADS, is_causal=1)

    return _onnx_block(attend, 23)


def rotary_attention_of_shared_keys():
    """Two heads share each key and each value."""
    depth = WIDTH // HEADS

    def heads(g, x, count):
        x = g.add("MatMul", x, g.weights(WIDTH, count * depth))
        return g.add("Transpose", g.add("Reshape", x, [1, TOKENS, count, depth]), perm=[0, 2, 1, 3])

    def rotated(g, x):
        low, high = (g.add("Slice", x, [at], [at + depth // 2], [3]) for at in (0, depth // 2))
        turned = g.add("Concat", g.add("Neg", high), low, axis=3)
        return g.add("Add", *(g.add("Mul", each, g.weights(TOKENS, depth)) for each in (x, turned)))

    def attend(g, x):
        query, key = (rotated(g, heads(g, x, count)) for count in (HEADS, HEADS // 2))
        return _joined(g, g.add("Attention", query, key, heads(g, x, HEADS // 2)))

    return _onnx_block(attend, 23)


def attention_of_inputs():
    g = OnnxGraph()
    _onnx_attention(g, *(g.input((1, HEADS, TOKENS, 4), name=name) for name in "qkv"))
    return g


def tflite_attention(dtype="int8"):
    m = Model(dtype)
    x = m.dense(m.input((1, TOKENS, 2)), WIDTH, keep_dims=True)

    def heads():
        projected = m.dense(x, WIDTH, keep_dims=True)
        return m.transpose(m.reshape(projected, (1, TOKENS, HEADS, WIDTH // HEADS)), (0, 2, 1, 3))

    scores = m.multiply(m.matmul(heads(), heads(), adjoint=(False, True)), m.constant((1,)))
    shares = m.softmax(m.add(scores, m.constant((1, 1, TOKENS, TOKENS))))
    joined = m.reshape(m.transpose(m.matmul(shares, heads()), (0, 2, 1, 3)), x.shape)
    m.dense(m.add(x, m.dense(joined, WIDTH, keep_dims=True)), 2, keep_dims=True)
    return m


def float_tflite_attention():
    return tflite_attention("float32")


# Moves


def channels_first_ends():
    g = OnnxGraph()
    _conv(g, g.input((1, 4, 32, 16)), 4, 4)
    return g


def many_planes_out():
    return _onnx_image(21)[0]


def channels_first_signal():
    g = OnnxGraph()
    _conv(g, g.input((1, 3, 256)), 3, 3, [5])
    return g


def quantized_planes():
    g, coding = OnnxGraph(), (np.float32(0.01), np.int8(0))
    x = g.add(
        "DequantizeLinear", g.add("QuantizeLinear", g.input((1, 3, 32, 32)), *coding), *coding
    )
    g.add("MaxPool", x, kernel_shape=[4, 4], strides=[4, 4])
    return g


def transposes_around_a_layer():
    m, x = _image("int8", 16)
    x = m.transpose(m.curve("TANH", m.transpose(x, (0, 3, 1, 2))), (0, 2, 3, 1))
    m.conv(x, 1)
    return m


def depth_to_space():
    g, x = _onnx_image(16)
    _conv(g, g.add("DepthToSpace", x, blocksize=2, mode="CRD"), 4, 1, strides=[2, 2])
    return g


def space_to_depth():
    g, x = _onnx_image(8)
    _conv(g, g.add("SpaceToDepth", x, blocksize=2), 32, 1)
    return g


def spelled_out_shuffle():
    g, x = _onnx_image(12)
    x = g.add("Transpose", g.add("Reshape", x, [1, 3, 2, 2, 32, 32]), perm=[0, 1, 4, 2, 5, 3])
    g.add("Reshape", x, [1, 3, 64, 64])
    return g


def tflite_shuffle():
    m, x = _image("int8", 16)
    x = m.transpose(m.reshape(m.transpose(x, (0, 3, 1, 2)), (4, 2, 2, 32, 32)), (0, 3, 1, 4, 2))
    m.conv(m.transpose(m.reshape(x, (1, 4, 64, 64)), (0, 2, 3, 1)), 1, stride=2)
    return m


def channel_shuffle():
    g, x = _onnx_image(16)
    x = g.add("Transpose", g.add("Reshape", x, [1, 2, 8, 32, 32]), perm=[0, 2, 1, 3, 4])
    _conv(g, g.add("Reshape", x, [1, 16, 32, 32]), 16, 1)
    return g


def flat_conversion():
    m, x = _image("int8", 8)
    m.dense(m.quantize(m.reshape(x, (1, 32 * 32 * 8))), 2)
    return m


def gather_before_mean():
    m = Model("int8")
    table, words = m.constant((50, 32)), m.input((1, 128), dtype="int32", within=(0, 49))
    m.mean(m.unchanged("GATHER", [table, words], (1, 128, 32), "GatherOptions", axis=0), [1])
    return m


def gather_of_pixels():
    m, x = _image("int8", 16)
    places = m.input((5, 3), dtype="int32", within=(0, 0))
    pixels = m.input((5,), dtype="int32", within=(0, 32 * 32 - 1))
    m.unchanged("GATHER_ND", [x, places], (5, 16))
    m.unchanged("GATHER", [m.reshape(x, (32 * 32, 16)), pixels], (5, 16), "GatherOptions", axis=0)
    return m


def signal_resize(mode="linear", scale=2):
    g, x = _onnx_signal(8)
    x = g.add("Resize", x, "", np.float32([1, 1, scale]), mode=mode)
    _conv(g, x, 8, 1, [3], strides=[4])
    return g


def nearest_signal_resize():
    return signal_resize("nearest", 3)


def tflite_signal_resize(kind="bilinear"):
    m = Model("int8")
    x = m.conv(m.input((1, 1, 256, 1)), 16, (1, 3))
    m.conv(m.resize(kind, x, (1, 512), centres=True), 1, (1, 3), stride=(1, 2))
    return m


def nearest_tflite_signal_resize():
    return tflite_signal_resize("nearest")


def padded_signal(mode="constant"):
    g, x = _onnx_signal(8)
    x = g.add("Pad", x, [0, 0, 4, 0, 0, 2], *[np.float32(-1)] * (mode == "constant"), mode=mode)
    _conv(g, x, 8, 1, [7], pads=[0, 0])
    return g


def mirrored_signal():
    return padded_signal("reflect")


def separable_floats():
    """Rows of 4,096 bytes, of which a strided filter would wait with two."""
    m = Model("float32")
    x = m.depthwise(m.conv(m.input((1, 17, 16, 1)), 64, 1), stride=2, activation="relu")
    x = m.depthwise(m.conv(x, 128, 1), stride=2, padding="valid")
    m.mean(m.conv(x, 256, 1), [1, 2])
    return m


# Reductions


def arg_max_of_pixels(dtype="int8"):
    m, x = _image(dtype, 17)
    _arg_max(m, m.reshape(x, (1, 32 * 32, 17)), 1)
    return m


def arg_max_of_everything():
    m, x = _image("float32", 8)
    _arg_max(m, m.reshape(x, (1, 32 * 32 * 8)), 1)
    return m


def mean_of_planes():
    m, x = _image("int8", 16)
    m.mean(m.transpose(x, (0, 3, 1, 2)), [2, 3])
    return m


def largest_of_everything():
    g, x = _onnx_image(8)
    g.add("ReduceMax", x)
    return g


def norm_of_rows():
    g, x = _onnx_signal(16)
    g.add("ReduceL2", x, axes=[2])
    return g


def instance_norm():
    g, x = _onnx_image(8)
    _conv(g, g.add("InstanceNormalization", x, g.weights(8), g.weights(8)), 8, 1)
    return g


def group_norm():
    g, x = _onnx_image(8, 21)
    _conv(g, g.add("GroupNormalization", x, g.weights(8), g.weights(8), num_groups=2), 8, 1)
    return g


def spelled_out_group_norm():
    g, x = _onnx_image(8)
    x = g.add("InstanceNormalization", g.add("Reshape", x, [1, 2, -1]), g.weights(2), g.weights(2))
    _conv(g, g.add("Reshape", x, [1, 8, 32, 32]), 8, 1)
    return g


def layer_norm_of_an_item():
    g = OnnxGraph()
    x = g.add("MatMul", g.input((1, 64, 2)), g.weights(2, 32))
    x = g.add("LayerNormalization", x, g.weights(64, 32), axis=1)
    g.add("MatMul", x, g.weights(32, 2))
    return g


def softmax_over_time():
    g, x = _onnx_signal(16)
    _conv(g, g.add("Softmax", x, axis=2), 16, 1, [3])
    return g
