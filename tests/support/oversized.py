"""Inputs that are just past each limit. A case writes its files, and gives the command."""

import gzip
import io
import math
import zipfile
from functools import partial

import flatbuffers
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from onnx import TensorProto, helper, numpy_helper

from snugnet.support import limits
from support.models import Model
from support.onnx_graphs import OnnxGraph
from support.subgraphs import Nesting

MIB = 2**20
HEADER = b"id,lower,upper,size\n"
POOL = '[[workspace]]\nname = "ram{}"\nsize = "1K"\n'

CASES = {}
"""By name: the limit, and what makes the command's arguments in a folder."""


def past(limit, command="compile"):
    def register(write):
        def arguments(folder):
            file, result = write(folder), ["-o", folder / "out"]
            if command in ("compile", "plan"):
                return [command, file, *result]
            m = Model()
            m.relu(m.input((1, 4)))
            model = m.save(folder / "small.tflite")
            return ["run" if command == "--input" else "compile", model, command, file, *result]

        CASES[write.__name__] = limit, arguments
        return write

    return register


def written(path, content, size=0):
    """What is missing from the size is a hole, which takes no space."""
    with path.open("wb") as file:
        file.write(content)
        file.truncate(max(size, len(content)))
    return path


def parsed(folder, text):
    header = '<ir_version: 9, opset_import: ["": 18, "own": 1]>'
    return written(folder / "net.onnx", onnx.parser.parse_model(header + text).SerializeToString())


def field(number, content):
    """A part of a Protobuf message."""
    length, size = bytearray(), len(content)
    while size >= 128:
        length.append(size & 127 | 128)
        size >>= 7
    return bytes([number << 3 | 2, *length, size]) + content


def onnx_of_graph(folder, graph):
    return written(folder / "net.onnx", b"\x08\x09" + field(7, graph))


def tflite_of_equal_tables(folder, add_list, count, shape=()):
    """A subgraph with a list whose entries all point at one table."""
    b = flatbuffers.Builder()
    extents = b.CreateNumpyVector(np.array(shape, "int32"))
    schema.TensorStart(b)
    schema.TensorAddShape(b, extents)
    table = schema.TensorEnd(b)

    def listed(offset, count):
        b.StartVector(4, count, 4)
        for _ in range(count):
            b.PrependUOffsetTRelative(offset)
        return b.EndVector()

    tables = listed(table, count)
    schema.SubGraphStart(b)
    add_list(b, tables)
    graphs = listed(schema.SubGraphEnd(b), 1)
    schema.ModelStart(b)
    schema.ModelAddVersion(b, 3)
    schema.ModelAddSubgraphs(b, graphs)
    b.Finish(schema.ModelEnd(b), b"TFL3")
    return written(folder / "net.tflite", b.Output())


# Files


@past(limits.FILE_BYTES)
def model_file(folder):
    return written(folder / "net.tflite", b"\0\0\0\0TFL3", limits.FILE_BYTES.most + 1)


@past(limits.C_ARRAY_BYTES)
def c_array(folder):
    return written(folder / "net.cc", b"char model[] = {0x1c,", limits.C_ARRAY_BYTES.most + 1)


@past(limits.NUMPY_BYTES, "--input")
def npy_file(folder):
    return written(folder / "x.npy", b"\x93NUMPY", limits.NUMPY_BYTES.most + 1)


@past(limits.NUMPY_BYTES, "--input")
def npz_unpacked(folder):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", bytes(1000))
        archive.getinfo("x.npy").file_size = limits.NUMPY_BYTES.most + 1
    return written(folder / "x.npz", content.getvalue())


# TensorFlow Lite


@past(limits.OPERATORS)
def tflite_operators(folder):
    return tflite_of_equal_tables(folder, schema.SubGraphAddOperators, limits.OPERATORS.most + 1)


@past(limits.TENSORS)
def tflite_tensors(folder):
    return tflite_of_equal_tables(folder, schema.SubGraphAddTensors, limits.TENSORS.most + 1)


@past(limits.LIST_ENTRIES)
def tflite_list(folder):
    shape = [1] * (limits.LIST_ENTRIES.most + 1)
    return tflite_of_equal_tables(folder, schema.SubGraphAddTensors, 1, shape)


def nested_branches(folder, depth, *, doubles):
    def arm(depth, s, x, go):
        if not depth:
            return [s.relu(x)]
        results = s.if_(go, [x, go], partial(arm, depth - 1), lambda s, x, go: [x])
        if doubles:
            options = s.writer.graph.operators[-1].builtinOptions
            options.elseSubgraphIndex = options.thenSubgraphIndex
        return results

    m = Nesting("float32")
    arm(depth, m, m.input((4,)), m.plain_input((), "bool"))
    return m.save(folder / "net.tflite")


@past(limits.OPERATORS)
def tflite_calls_that_double(folder):
    return nested_branches(folder, limits.SUBGRAPH_DEPTH.most, doubles=True)


@past(limits.SUBGRAPH_DEPTH)
def tflite_subgraphs(folder):
    return nested_branches(folder, limits.SUBGRAPH_DEPTH.most + 1, doubles=False)


def one_relu(folder, shape):
    m = Model()
    m.relu(m.input(shape))
    return m.save(folder / "net.tflite")


@past(limits.RANK)
def tflite_rank(folder):
    return one_relu(folder, [1] * (limits.RANK.most + 1))


@past(limits.TENSOR_BYTES)
def tflite_elements(folder):
    return one_relu(folder, [limits.TENSOR_BYTES.most + 1])


@past(limits.WINDOW)
def tflite_window(folder):
    m = Model()
    m.pool("max", m.input((1, 4, 4, 1)), limits.WINDOW.most + 1, stride=1, padding="same")
    return m.save(folder / "net.tflite")


@past(limits.TABULATED_AXIS)
def tflite_tiled_axis(folder):
    m, length = Model(), limits.TABULATED_AXIS.most + 1
    m.unchanged("TILE", [m.input((1,)), m.integers([length])], (length,))
    return m.save(folder / "net.tflite")


def expansions(folder, name, small_form):
    m = Model("float32")
    for _ in range(3):
        m.apply(name, small_form(m), m.tensor((25, MIB)))
    return m.save(folder / "net.tflite")


@past(limits.CONSTANT_BYTES)
def tflite_sparse(folder):
    def small_form(m):
        sparse = m.writer.tensor("sparse", (25, MIB), "float32", data=[1])
        m.writer.graph.tensors[-1].sparsity = schema.SparsityParametersT([0, 1], [], [])
        return [sparse]

    return expansions(folder, "DENSIFY", small_form)


@past(limits.CONSTANT_BYTES)
def tflite_compressed(folder):
    return expansions(folder, "CUSTOM:TFLM_DECODE", lambda m: [m.integers([0]), m.integers([0])])


@past(limits.CONSTANT_BYTES)
def tflite_int4_in_one_buffer(folder):
    m = Model()
    for _ in range(limits.CONSTANT_BYTES.most // MIB + 1):
        m.relu(m.writer.tensor("weights", (MIB,), "int4", 1.0))
        m.writer.graph.tensors[-2].buffer = 1
    m.writer.model.buffers.append(schema.BufferT(np.zeros(MIB // 2, "uint8")))
    return m.save(folder / "net.tflite")


@past(limits.FOLDED_BYTES)
def tflite_folded(folder):
    m = Model()
    for _ in range(3):
        bounds = [m.integers(number) for number in (0, 25 * MIB, 1)]
        m.apply("RANGE", bounds, m.tensor((25 * MIB,), dtype="int32"))
    return m.save(folder / "net.tflite")


# Schedules


@past(limits.ROWS)
def rows(folder):
    return one_relu(folder, (limits.ROWS.most // 2 + 1, 1))


@past(limits.ROW_READS)
def reads_of_rows(folder):
    m = Model()
    m.pool("max", m.input((1, limits.ROW_READS.most // 100 + 100, 1, 1)), (100, 1), stride=1)
    return m.save(folder / "net.tflite")


@past(limits.CALLS)
def calls(folder):
    m = Model()
    m.conv(m.input((limits.CALLS.most // 3 + 1, 3, 3, 1)), 1, 3)
    return m.save(folder / "net.tflite")


@past(limits.ROW_POINTERS)
def pointers_to_rows(folder):
    g, taps = OnnxGraph(opset=19), math.isqrt(limits.ROW_POINTERS.most) + 1
    window = {"kernel_shape": [taps, 1], "dilations": [2, 1], "pads": [taps - 1, 0] * 2}
    g.add("AveragePool", g.input((1, 1, taps, 1)), **window)
    return g.save(folder / "net.onnx")


@past(limits.POOL_BYTES)
def workspace(folder):
    m = Model()
    for _ in range(8):
        m.relu(m.input((limits.TENSOR_BYTES.most,)))
    return m.save(folder / "net.tflite")


# ONNX


@past(limits.OPERATORS)
def onnx_operators(folder):
    node = helper.make_node("Relu", ["x"], ["y"]).SerializeToString()
    return onnx_of_graph(folder, field(1, node) * (limits.OPERATORS.most + 1))


@past(limits.TENSORS)
def onnx_tensors(folder):
    return onnx_of_graph(folder, field(5, b"") * (limits.TENSORS.most + 1))


@past(limits.PROTOBUF_FIELDS)
def protobuf_fields(folder):
    return onnx_of_graph(folder, field(1, field(5, b"") * limits.PROTOBUF_FIELDS.most))


@past(limits.PROTOBUF_DEPTH)
def protobuf_nesting(folder):
    graph = b""
    for _ in range(limits.PROTOBUF_DEPTH.most // 3 + 1):
        graph = field(1, field(5, field(6, graph)))
    return onnx_of_graph(folder, graph)


def nested_functions(folder, depth, body):
    start = '<domain: "own", opset_import: ["": 18, "own": 1]> F{} (x) => (y) {{ {} }}'
    functions = [start.format(n, body.format(f"own.F{n + 1}")) for n in range(1, depth)]
    main = "g (float[2] x) => (float[2] y) { y = own.F1 (x) }"
    return parsed(folder, "\n".join([main, *functions, start.format(depth, "y = Neg (x)")]))


@past(limits.ONNX_DEPTH)
def onnx_functions(folder):
    return nested_functions(folder, limits.ONNX_DEPTH.most + 1, "y = {0} (x)")


@past(limits.OPERATORS)
def onnx_calls_that_double(folder):
    return nested_functions(folder, limits.ONNX_DEPTH.most, "z = {0} (x)  y = {0} (z)")


def counted_loop(trips, source, body):
    return f"""Loop ({trips}, , {source}) <body = b (int64 i, bool on, float[?] old)
        => (bool more, float[?] new) {{ more = Identity (on)  new = {body} }}>"""


@past(limits.IMPORTED_OPERATORS)
def onnx_unrolled_loops(folder):
    body = "Neg (old)"
    for source in ("old", "old", "c"):
        body = counted_loop("n", source, body)
    return parsed(
        folder, f"g () => (float[1] y) <int64 n = {{200}}, float[1] c = {{1}}> {{ y = {body} }}"
    )


@past(limits.UNROLLED_TRIPS)
def onnx_growing_loop(folder):
    body, trips = (
        counted_loop("n", "x", "Concat <axis = 0> (old, x)"),
        limits.UNROLLED_TRIPS.most + 1,
    )
    return parsed(
        folder, f"g (float[1] x) => (float[?] y) <int64 n = {{{trips}}}> {{ y = {body} }}"
    )


@past(limits.RANK)
def onnx_rank(folder):
    g = OnnxGraph()
    g.add("Add", g.input([1]), g.weights(*[1] * (limits.RANK.most + 1)))
    return g.save(folder / "net.onnx")


@past(limits.TENSOR_BYTES)
def onnx_elements(folder):
    g = OnnxGraph()
    g.add("ConstantOfShape", [limits.TENSOR_BYTES.most // 4 + 1])
    return g.save(folder / "net.onnx")


@past(limits.FOLDED_BYTES)
def onnx_folded(folder):
    g = OnnxGraph()
    g.add("Neg", g.add("Neg", g.add("ConstantOfShape", [25 * MIB])))
    return g.save(folder / "net.onnx")


@past(limits.FOLDED_BYTES)
def onnx_range(folder):
    g = OnnxGraph()
    g.add("Neg", g.add("Range", *np.float32([0, 60 * MIB, 1])))
    return g.save(folder / "net.onnx")


@past(limits.TENSOR_BYTES)
def onnx_grid(folder):
    g = OnnxGraph(opset=20)
    g.add("AffineGrid", g.input((1, 2, 3)), [1, 1, 5700, 5700])
    return g.save(folder / "net.onnx")


def with_constant(folder, add):
    g = OnnxGraph()
    g.add("Add", g.input([1]), "c")
    model = onnx.load(g.save(folder / "net.onnx"))
    add(model.graph)
    return written(folder / "net.onnx", model.SerializeToString())


@past(limits.CONSTANT_BYTES)
def onnx_sparse(folder):
    values, indices = (
        numpy_helper.from_array(np.float32([1]), "c"),
        numpy_helper.from_array(np.int64([0])),
    )
    sparse = helper.make_sparse_tensor(values, indices, [25 * MIB])
    return with_constant(folder, lambda graph: graph.sparse_initializer.extend([sparse] * 3))


@past(limits.CONSTANT_BYTES)
def onnx_external_data(folder):
    written(folder / "weights.bin", b"", 100 * MIB)
    tensor = TensorProto(name="c", data_type=TensorProto.FLOAT, data_location=TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value="weights.bin")
    return with_constant(folder, lambda graph: graph.initializer.extend([tensor] * 3))


# Traces and boards


@past(limits.FILE_BYTES, "plan")
def trace_unpacked(folder):
    member = gzip.compress(b"a,0,1,8\n" * (MIB // 8))
    content = gzip.compress(HEADER) + member * (limits.FILE_BYTES.most // MIB)
    return written(folder / "trace.csv.gz", content)


@past(limits.TRACE_LINES, "plan")
def trace_lines(folder):
    return written(folder / "trace.csv", HEADER + b"a,0,1,8\n" * limits.TRACE_LINES.most)


@past(limits.TRACE_CELLS, "plan")
def trace_cells(folder):
    header = HEADER.strip() + b",x" * 10_000 + b"\n"
    return written(
        folder / "trace.csv", header + b"a,0,1,8\n" * (limits.TRACE_CELLS.most // 10_000)
    )


@past(limits.BOARD_BYTES, "--board")
def board_file(folder):
    return written(folder / "board.toml", b"#" * (limits.BOARD_BYTES.most + 1))


@past(limits.BOARD_POOLS, "--board")
def board_pools(folder):
    text = "".join(map(POOL.format, range(limits.BOARD_POOLS.most + 1)))
    return written(folder / "board.toml", text.encode())


@past(limits.TOML_DEPTH, "--board")
def board_keys(folder):
    return written(folder / "board.toml", b'"a".' * 15_000 + b"a = 1")


@past(limits.TOML_DEPTH, "--board")
def board_brackets(folder):
    return written(folder / "board.toml", b"a = " + b"[" * (limits.TOML_DEPTH.most + 1))
