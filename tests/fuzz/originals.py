"""Small sound files to damage. Models are grouped by operator, so that each gets its share."""

import copy
import functools
import io
import warnings
from collections import defaultdict

import flatbuffers
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.loader import load_model_tests

from compiler import (
    test_control,
    test_control_onnx,
    test_detection,
    test_flex,
    test_recurrent,
    test_state,
    test_weights,
)
from support import cases, long_tail, ml_models, needs, small_weights
from support.ml_models import ml_model
from support.models import Model, small_network
from support.random_models import random_model

STORED = needs.ROOT / "tests/compatibility/stored"
EXTERNAL_FILE = "weights.bin"
EXTERNAL_DATA = np.arange(64, dtype="float32").tobytes()

MOST_ELEMENTS, MOST_BYTES = 5000, 8000
EXPANDERS = ("DENSIFY", "DEQUANTIZE")
OPERATOR_NAMES = {
    number: name for name, number in vars(schema.BuiltinOperator).items() if name.isupper()
}


def packed(model):
    builder = flatbuffers.Builder(1024)
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


@functools.cache
def tflite_models(is_thorough):
    groups = defaultdict(list)
    for name, model, outputs in _whole_models(is_thorough):
        groups[name].append(model.content(outputs))
    for model in _models_of_many_cases(is_thorough):
        for name, part in _single_operators(model.writer.model):
            groups[name].append(packed(part))
    return list(groups.values())


def _whole_models(is_thorough):
    yield "network", small_network(), None
    yield "branch", test_control.one_branch(), None
    yield "branch", test_control.one_branch(True), None
    yield "loop", *test_control.nested_model("int8")
    yield "list", *test_control.counted_loop()
    yield "flex", test_flex.recurrence(), None
    yield "flex", test_flex.every_list_operator("Flex"), None
    yield "flex", test_flex.pooled("MaxPool3D", "SAME", "Flex"), None
    yield "external", _with_external_buffer(), None
    yield "free axes", _with_free_batch(small_network()), None
    yield "compressed", _compressed(), None
    yield "small weights", _with_small_weights(), None
    for dtype in ("int8", "float32"):
        yield "state", test_state.streaming_model(dtype), None
    for seed in range(60 if is_thorough else 3):
        yield f"random {seed % 6}", random_model(seed, operators=3), None


def _with_external_buffer():
    m = Model("float32")
    m.add(m.input((1, 8)), m.constant((1, 8), name="outside"))
    tensor = next(tensor for tensor in m.writer.graph.tensors if tensor.name == "outside")
    tensor.buffer, tensor.externalBuffer = 0, 1
    m.writer.model.externalBufferGroups = [schema.ExternalBufferGroupT(EXTERNAL_FILE)]
    m.writer.model.externalBuffers = [schema.ExternalBufferT(1, 0, 16, 32)]
    return m


def _models_of_many_cases(is_thorough):
    yield test_weights.sparse_layers()
    yield test_weights.packed_to_int4(test_weights.filters(Model(), transposed=False))
    yield _with_int2()
    yield test_weights.behind_dequantize(test_weights.filters(Model("float32")), zero_point=3)
    for dtype in ("float32", "uint8"):
        yield test_detection.detector(dtype, test_detection.VARIANTS[::4])[0]
    for dtype in ("float32", "int8", "int16", "float32/int8"):
        yield _recurrent(dtype)
    if not is_thorough:
        return

    for dtype in ("int16", "uint8", "float32/float16", "float32/int8"):
        yield test_weights.filters(Model(dtype))
    for dtype in ("int8", "float32"):
        yield from (case(dtype) for case in cases.IN_BOTH_TYPES)
    for table in (long_tail.MICRO, long_tail.LITERT):
        yield from (long_tail.model_of(listed, dtype) for dtype, listed in table.items())


def _recurrent(dtype):
    m = test_recurrent.RecurrentModel(dtype)
    x = m.input((2, 4, 5))
    m.lstm(x, 3, clip=0.8)
    if dtype.startswith("float32"):
        m.lstm(x, 6, extras="peepholes projection")
        rnn = [*m.rnn_inputs(x, 2, 3), *m.rnn_inputs(x, 2, 3), *[None] * 3]
        m.both_ways("RNN", x, rnn, [3, 3])
        (forward, first), (backward, second) = (m.lstm_inputs(x, 2, 3) for _ in range(2))
        m.both_ways("LSTM", x, [*forward, *backward, *first, *second, *[None] * 9], [3, 3])
    if dtype in ("float32", "int8"):
        m.svdf(m.input((2, 10)), 4, 2, 5, "int16")
    if dtype == "int8":
        m.circular_buffer(m.input((1, 1, 2, 4)), 3, 1)
    return m


def _with_free_batch(m):
    for tensor in m.writer.graph.tensors:
        if not tensor.buffer:
            tensor.shapeSignature = [-1, *tensor.shape[1:]]
    return m


def _compressed():
    """Indices of two bits, and a table of four values for each of two rows."""
    m = Model("float32")
    header = bytes([0, 0, 0, 0, 1, 2, 4]).ljust(16, b"\0")
    tables = np.frombuffer(header + m.values((2, 4), "float32").tobytes(), "uint8")
    parts = [m.writer.tensor("part", [len(x)], "uint8", data=x) for x in ([27, 228], tables)]
    weights = m.apply("CUSTOM:TFLM_DECODE", parts, m.tensor((2, 4)))
    inputs = [m.input((1, 4)), weights]
    m.apply("FULLY_CONNECTED", inputs, m.tensor((1, 2)), "FullyConnectedOptions")
    return m


def _with_small_weights():
    """One layer has scales by block, and the other a palette that the metadata names."""
    m = Model("float32")
    x = m.dense(m.input((1, 16)), 4)
    small_weights.pack_in_blocks(m.writer.model, 8)
    test_weights.records(m, "weights")[0].name = "blocks"
    m.dense(x, 3)
    small_weights.compress(m.writer.model)
    return m


def _with_int2():
    m = Model()
    m.dense(m.input((1, 10)), 3)
    small_weights.with_fields(m, 2)
    return m


def _single_operators(model):
    """Each operator as a model of its own, with those that expand its constants."""
    (graph,), expanders = model.subgraphs, {}
    for operator in graph.operators:
        code = model.operatorCodes[operator.opcodeIndex]
        name = code.customCode or OPERATOR_NAMES[code.builtinCode]
        operators = [*(x for index in operator.inputs for x in expanders.get(index, [])), operator]
        first = operator.inputs[0]
        if name in EXPANDERS and (graph.tensors[first].buffer or first in expanders):
            expanders[operator.outputs[0]] = operators

        part = _model_of(model, operators)
        if max(np.prod(tensor.shape) for tensor in part.subgraphs[0].tensors) <= MOST_ELEMENTS:
            yield f"{name} behind {len(operators) - 1}", part


def _model_of(model, operators):
    part = schema.ModelT(3, operatorCodes=[], buffers=[schema.BufferT()])
    graph, numbers = schema.SubGraphT(tensors=[], operators=[], inputs=[]), {-1: -1}
    written = {index for operator in operators for index in operator.outputs}

    def renumbered(index):
        if index not in numbers:
            numbers[index], tensor = (
                len(graph.tensors),
                copy.copy(model.subgraphs[0].tensors[index]),
            )
            graph.tensors.append(tensor)
            if tensor.buffer:
                part.buffers.append(model.buffers[tensor.buffer])
                tensor.buffer = len(part.buffers) - 1
            elif index not in written and not tensor.isVariable:
                graph.inputs.append(numbers[index])
        return numbers[index]

    for operator in map(copy.copy, operators):
        part.operatorCodes.append(model.operatorCodes[operator.opcodeIndex])
        operator.opcodeIndex = len(graph.operators)
        operator.inputs = list(map(renumbered, operator.inputs))
        operator.outputs = graph.outputs = list(map(renumbered, operator.outputs))
        graph.operators.append(operator)
    part.subgraphs = [graph]
    return part


ONNX_TEXTS = [
    test_control_onnx.GROWING.format(count="three"),
    """g (float[2,3] x, int64 count, bool go) => (float[2,3] y) {
        y = Loop (count, go, x) <body = b (int64 i, bool on, float[2,3] old)
            => (bool more, float[2,3] new) {
            more = Not (on)
            new = If (on) <
                then_branch = t () => (float[2,3] a) { a = Mul (old, x) },
                else_branch = e () => (float[2,3] c) { c = Softmax <axis = 0> (old) }>
        }>
    }""",
    """g (float[2] h, float[5,2] xs) => (float[2] last, float[2,5] all) {
        last, all = Scan (h, xs) <num_scan_inputs = 1, scan_output_axes = [1],
            scan_input_directions = [1],
            body = s (float[2] old, float[2] x) => (float[2] new, float[2] item) {
                new = Add (old, x)
                item = Neg (old)
            }>
    }""",
    """g (float[1,4] x) => (float[1,4] y) {
        half = own.Leak <slope = 0.5> (x)
        y = own.Twice (half)
    }
    <domain: "own", opset_import: ["": 18]>
    Leak <slope> (a) => (b) { b = LeakyRelu <alpha: float = @slope> (a) }
    <domain: "own", opset_import: ["": 18, "own": 1]>
    Twice (a) => (b) { c = own.Leak <slope = 2.0> (a)  b = Add (c, c) }""",
    """g (uint8[1,1,4,4] x) => (uint8[1,2,3,3] y)
        <float s = {0.1}, uint8 z = {128}, int8[2,1,2,2] w = {1,2,3,4,-5,6,7,8},
         float[2] ws = {0.01,0.02}, int8[2] wz = {0,0}, int32[2] bias = {5,-7}> {
        c = QLinearConv (x, s, z, w, ws, wz, s, z, bias)
        y = com.microsoft.QLinearAdd (c, s, z, c, s, z, s, z)
    }""",
    """g (int64[2] picks) => (float[2,1] y)
        <uint8[2,8] table = {1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,255}, float[2,1] ts = {0.1,0.2},
         uint8[1,1,8] w = {17,2,3,4,5,6,7,200}, float[1,1] ws = {0.5}, uint8[1,1] wz = {7}> {
        rows = com.microsoft.GatherBlockQuantized <block_size = 16> (table, picks, ts)
        y = com.microsoft.MatMulNBits <K = 16, N = 1, bits = 4, block_size = 16> (rows, w, ws, wz)
    }""",
]


@functools.cache
def onnx_models(is_thorough):
    from fuzz.onnx_graphs import generate  # It needs onnxruntime.

    groups = defaultdict(list)
    for number, text in enumerate(ONNX_TEXTS):
        header = '<ir_version: 9, opset_import: ["": 18, "own": 1, "com.microsoft": 1]>'
        for share in range(4 if is_thorough else 1):
            groups[number, share].append(onnx.parser.parse_model(header + text))
    for share in range(6 if is_thorough else 2):
        groups["stored", share].append(_stored_in_other_ways())

    for number, model in enumerate(_classical_models()):
        groups["classical", number if is_thorough else number % 2].append(model)

    for seed in range(240 if is_thorough else 8):
        if len(content := generate(seed).content) <= MOST_BYTES:
            groups["random", seed % 40].append(onnx.load_from_string(content))
    for model in _node_tests() if is_thorough else []:
        groups[model.graph.node[-1].op_type].append(model)
    return [[model.SerializeToString() for model in group] for group in groups.values()]


def _classical_models():
    rng, values, shape = np.random.default_rng(0), [-1, 0, 0.5, 2], [1, 4]
    for labels in (["no", "yes"], ["idle", "walk", "run"]):
        yield ml_models.named_forest(rng, labels, trees=2)
    trees = ml_models.old_trees(rng, "target", 4, values, ml_models.boosts(rng, 2), depth=2)
    yield ml_model("TreeEnsembleRegressor", shape, n_targets=2, base_values=[1.0, 2.0], **trees)
    yield ml_model("TreeEnsemble", shape, **ml_models.new_trees(rng, 4, values, 2, depth=2))
    yield ml_model("TreeEnsemble", shape, **ml_models.new_trees(rng, 4, values, 1, 1, 2, [6]))

    yield ml_model("SVMRegressor", shape, **ml_models.machine(rng, 4, "POLY"))
    platt = {"prob_a": [-1.0] * 3, "prob_b": [0.1] * 3, "classlabels_ints": [3, 5, 7]}
    yield ml_model("SVMClassifier", shape, **ml_models.machine(rng, 4, "RBF", 3), **platt)
    linear = {"coefficients": ml_models.reals(rng, 2, 4), "intercepts": [0.5, 1.0]}
    yield ml_model("LinearClassifier", shape, classlabels_strings=["a", "b"], **linear)
    yield ml_model("LabelEncoder", shape, keys_floats=[1.0, np.nan], values_int64s=[4, 5])
    yield ml_model("Imputer", shape, imputed_value_floats=[1.0] * 4, replaced_value_float=np.nan)


def _stored_in_other_ways():
    """External, sparse and int4 constants."""
    text = """<ir_version: 10, opset_import: ["": 21]>
    g (float[1,4] x) => (float[1,4] y) <float scale = {0.5}> {
        wide = DequantizeLinear (nibbles, scale)
        a = Gemm (x, outside, sparse)
        y = MatMul (a, wide)
    }"""
    model = onnx.parser.parse_model(text)
    graph = model.graph
    graph.initializer.append(helper.make_tensor("nibbles", TensorProto.INT4, [4, 4], range(-8, 8)))

    outside = graph.initializer.add(name="outside", data_type=TensorProto.FLOAT, dims=[4, 4])
    outside.data_location = TensorProto.EXTERNAL
    for key, value in {"location": EXTERNAL_FILE, "offset": "8", "length": "64"}.items():
        outside.external_data.add(key=key, value=value)

    values = numpy_helper.from_array(np.float32([1, 2]), "sparse")
    indices = numpy_helper.from_array(np.int64([0, 3]))
    graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [1, 4]))
    return model


def _node_tests():
    """ONNX's own. Of their inputs, the later integers, all later ones, or all become constants."""
    with warnings.catch_warnings(action="ignore"):
        found = load_model_tests(kind="node")

    for number, case in enumerate(found):
        arrays = case.data_sets[0][0] if case.data_sets else []
        is_plain = all(
            isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "fiub" for x in arrays
        )
        if not (case.model and is_plain) or "_expanded" in case.name:
            continue

        model = copy.deepcopy(case.model)
        for position, (info, array) in enumerate(zip(case.model.graph.input, arrays, strict=False)):
            if number % 8 == 0 or (position and (number % 4 or array.dtype.kind != "f")):
                model.graph.initializer.append(numpy_helper.from_array(np.array(array), info.name))
                model.graph.input.remove(info)
        if model.ByteSize() <= MOST_BYTES:
            yield model


@functools.cache
def arrays():
    one, several, compressed = (io.BytesIO() for _ in range(3))
    np.save(one, np.arange(12, dtype="int8").reshape(3, 4))
    np.savez(several, x=np.ones((2, 3), "float32"), label=np.arange(2))
    np.savez_compressed(compressed, x=np.zeros((2, 30), "int16"))
    return [file.getvalue() for file in (one, several, compressed)]
