"""What is past a limit is refused by that limit's name, and what is just within one compiles."""

import re
import tracemalloc
from collections import Counter

import numpy as np
import pytest
from click.testing import CliRunner

import snugnet
from snugnet.cli import main
from snugnet.codegen.c import byte_arrays
from snugnet.graph.regions import Regions
from snugnet.importers import import_model
from snugnet.importers.tflite.sparse import Level, Sparsity
from snugnet.options import Options
from snugnet.pipeline import compile_graph
from snugnet.support import limits
from snugnet.support.limits import Limit
from snugnet.support.tflite_schema import schema
from snugnet.targets.registry import find_target
from support import needs, oversized
from support.builds import assert_matches_micro, compile_model, run_program
from support.gpu import run_cuda_program
from support.models import Model
from support.onnx_graphs import OnnxGraph, assert_matches_runtime
from support.reference import assert_same, micro_outputs


@pytest.mark.parametrize("case", oversized.CASES)
def test_past_a_limit_there_is_one_message(case, tmp_path):
    limit, arguments = oversized.CASES[case]
    result = CliRunner().invoke(main, list(map(str, arguments(tmp_path))))

    assert (result.exit_code, result.stderr.count("error: ")) == (2, 1)
    assert f"{limit.most:,}" in result.stderr or str(limit) in result.stderr
    assert not (tmp_path / "out").exists()


def test_the_manual_gives_every_limit():
    manual = (needs.ROOT / "docs/limits.md").read_text()
    cells = " ".join(re.findall(r"^\| [^|]+ \| ([^|]+) \|$", manual, re.MULTILINE))
    listed = Counter(str(limit) for limit in vars(limits).values() if isinstance(limit, Limit))
    assert {text: len(re.findall(rf"(?<![\d,]){text}", cells)) for text in listed} == listed


def test_the_deepest_nesting_compiles(tmp_path):
    branches = oversized.nested_branches(tmp_path, limits.SUBGRAPH_DEPTH.most, doubles=False)
    functions = oversized.nested_functions(tmp_path, limits.ONNX_DEPTH.most, "y = {0} (x)")
    for model in (branches, functions):
        assert len(snugnet.compile(model).report["layers"]) == 1


def test_a_function_that_calls_itself_is_refused(tmp_path):
    with pytest.raises(snugnet.InputError, match="none calls itself"):
        snugnet.compile(oversized.nested_functions(tmp_path, 3, "y = own.F1 (x)"))


def test_tables_that_share_a_long_vector_are_not_read_again_and_again(tmp_path):
    path = oversized.tflite_of_equal_tables(tmp_path, schema.SubGraphAddTensors, 5000, [1] * 5000)
    with pytest.raises(snugnet.InputError, match="its parts overlap"):
        snugnet.compile(path)


def test_views_of_a_constant_do_not_count_as_folded(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "FOLDED_BYTES", Limit(1024))
    g = OnnxGraph()
    weights = g.weights(10, 20)
    for _ in range(4):
        weights = g.add("Transpose", weights)
    g.add("MatMul", g.input([1, 10]), weights)
    assert len(snugnet.compile(g.save(tmp_path / "net.onnx")).report["layers"]) == 1


def test_a_signal_too_long_to_be_rows_stays_one(monkeypatch):
    m = Model()
    m.conv(m.conv(m.input((1, 1, 300, 2)), 16, (1, 3)), 2, (1, 3))
    streamed = compile_model(m.content(), "generic").code.program.ram_bytes

    monkeypatch.setattr(limits, "ROWS", Limit(100, "rows"))
    assert streamed < 300 * 16 < assert_matches_micro(m, "generic").code.program.ram_bytes


def test_a_view_at_an_odd_offset_does_not_cut_a_tensor_into_bytes():
    m, length = Model(), 2 * limits.ROW_READS.most
    x = m.relu(m.input((length,)))
    m.relu(m.unchanged("SLICE", [x, m.integers([1]), m.integers([length - 2])], (length - 2,)))
    assert compile_model(m.content(), "generic").code.program.ram_bytes <= 2 * length


def layer_count(graph, folder):
    return len(snugnet.compile(graph.save(folder / "net.onnx")).report["layers"])


def test_a_long_filter_on_raw_samples_takes_them_as_one_row(tmp_path):
    g, taps = OnnxGraph(), 1025
    samples = g.input((1, 1, limits.ROW_READS.most // taps + 1))
    g.add("Conv", samples, g.weights(2, 1, taps), pads=[taps // 2] * 2)
    assert_matches_runtime(g.save(tmp_path / "net.onnx"))


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_a_large_constant_is_resized_at_compile_time(mode, tmp_path):
    g, shape = OnnxGraph(), [1, 8, 28, 31]
    resized = g.add("Resize", g.weights(1, 8, 14, 14), "", "", shape, mode=mode)
    g.add("Add", g.input(shape), resized)
    assert layer_count(g, tmp_path) == 1
    assert_matches_runtime(tmp_path / "net.onnx")


@pytest.mark.parametrize(
    ("operator", "shapes", "name", "multiplies"),
    [
        ("Conv", [(1, 32, 16, 16), (4, 32, 3, 3), (1, 4, 14, 14)], "FOLDED_CONVOLUTION", 225_792),
        ("MatMul", [(10, 20), (20, 30), (10, 30)], "FOLDED_PRODUCT", 6000),
    ],
)
def test_folding_is_limited_by_its_work(operator, shapes, name, multiplies, monkeypatch, tmp_path):
    g = OnnxGraph()
    g.add("Add", g.input(shapes[2]), g.add(operator, g.weights(*shapes[0]), g.weights(*shapes[1])))
    monkeypatch.setattr(limits, name, Limit(multiplies, "multiplies"))
    assert layer_count(g, tmp_path) == 1
    monkeypatch.setattr(limits, name, Limit(multiplies - 1, "multiplies"))
    assert layer_count(g, tmp_path) > 1


def test_an_operator_that_only_folds_names_the_limit_that_stops_it(tmp_path):
    g = OnnxGraph()
    sampled = g.add("GridSample", g.weights(1, 32, 14, 14), g.weights(1, 2, 2, 2))
    g.add("Add", g.input((1, 32, 2, 2)), sampled)
    with pytest.raises(snugnet.InputError, match=f"only up to {limits.SLOWLY_FOLDED}"):
        layer_count(g, tmp_path)


def test_a_second_of_audio_can_be_resampled(tmp_path):
    g = OnnxGraph()
    g.add("Resize", g.input((1, 1, 48_000)), "", "", [1, 1, 96_000], mode="linear")
    assert layer_count(g, tmp_path) == 1


def test_counting_trips_imports_only_the_counter(monkeypatch, tmp_path):
    chain = " ".join(f"v{n + 1} = Neg (v{n})" for n in range(20))
    text = f"""g (float[2] x) => (float[?,2] all) <int64 zero = {{0}}, bool go = {{1}}> {{
        n, y, all = Loop ("", go, zero, x) <body = b (int64 i, bool on, int64 count, float[2] v0)
            => (bool more, int64 next, float[2] v20, float[2] item) {{
            one = Constant <value_int = 1> ()
            end = Constant <value_int = 50> ()
            next = Add (count, one)
            more = Less (next, end)
            {chain}
            item = Abs (v20)
        }}>
    }}"""
    monkeypatch.setattr(limits, "IMPORTED_OPERATORS", Limit(300, "operators"))
    build = snugnet.compile(oversized.parsed(tmp_path, text))
    np.testing.assert_array_equal(build.run(np.float32([-1, 2])), [[[1, 2]] * 50])


@pytest.mark.parametrize("kind", ["filter", "depthwise", "pool", "computed"])
def test_a_long_filter_takes_no_call_for_each_row_at_an_edge(kind):
    m, taps = Model("float32" if kind == "computed" else "int8"), (101, 1)
    x = m.input((2, 150, 1, 2))
    if kind == "pool":
        m.pool("MAX", x, taps, stride=1, padding="same")
    elif kind == "computed":
        inputs = [x, m.input((3, *taps, 2)), m.constant((3,))]
        m.apply("CONV_2D", inputs, m.tensor((2, 150, 1, 3)), "Conv2DOptions", strideH=1, strideW=1)
    else:
        m.conv(x, 3, taps) if kind == "filter" else m.depthwise(x, taps)

    compilation = assert_matches_micro(m, "cortex-m4", optimize="speed")
    steps = compilation.schedule.steps
    assert 2 <= sum(step.layer.node.operator.name != "pad" for step in steps) < 50


def test_a_long_filter_takes_no_call_for_each_row_between_two_blocks():
    m = Model()
    x = m.conv(m.conv(m.input((1, 3000, 1, 1)), 1, (3, 1)), 4, (301, 1), dilation=(2, 1))
    m.pool("MAX", x, (30, 1), stride=30)
    steps = assert_matches_micro(m, "generic").schedule.steps
    assert sum(step.layer.node.output.shape == x.shape for step in steps) < 301


def test_a_long_filter_needs_no_copy_of_its_input_where_ram_comes_first():
    m = Model()
    m.conv(m.input((1, 200, 1, 4)), 1, (201, 1))
    assert assert_matches_micro(m, "generic", optimize="ram").schedule.ram_bytes < (200 + 200) * 4


@pytest.mark.parametrize("kind", ["average", "streamed"])
@pytest.mark.sweep
def test_the_work_of_placing_a_long_window_grows_in_line_with_it(kind, monkeypatch):
    spans, rows = [], Regions.rows
    monkeypatch.setattr(Regions, "rows", lambda *given: spans.append(1) or rows(*given))

    def work(taps):
        m = Model()
        x = m.input((1, 2 * taps, 1, 1))
        if kind == "average":
            m.pool("AVERAGE", x, (taps, 1), stride=1, padding="same")
        else:
            m.conv(x, 1, (taps, 1))
        spans.clear()
        assert_matches_micro(m, "generic", stream_input=kind == "streamed")
        return len(spans)

    assert work(301) < 1.5 * 3 * work(101)


def test_a_limit_on_rows_names_the_file_and_the_operator(tmp_path):
    m = Model()
    m.conv(m.relu(m.input((limits.CALLS.most, 3, 3, 1))), 1, 3)
    with pytest.raises(snugnet.InputError, match=r"net.tflite: .* operator 1 \(CONV_2D\)"):
        snugnet.compile(m.save(tmp_path / "net.tflite"))


def test_the_fields_inside_functions_are_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "PROTOBUF_FIELDS", Limit(100, "fields"))
    path = oversized.nested_functions(tmp_path, 10, "y = {0} (x)")
    with pytest.raises(snugnet.InputError, match="more than 100 fields"):
        snugnet.compile(path)


@pytest.mark.parametrize("compiler", ["gcc -std=c99", "clang -std=c99", "g++ -std=c++17"])
def test_long_constants_are_a_string(compiler, monkeypatch):
    program, standard = compiler.split()
    needs.program(program)
    monkeypatch.setattr(byte_arrays, "_MOST_NUMBERS", 5000)
    m = Model("float32")
    m.dense(m.input((1, 100)), 20)

    code, samples = compile_model(m.content(), "generic").code, m.samples(2)
    assert '"\\' in code.files["net-constants.c"]
    outputs = run_program(code, samples, [standard, "-pedantic"], [program])
    assert_same(outputs, micro_outputs(m.content(), samples))


def test_long_constants_of_a_gpu_are_a_string(monkeypatch, tmp_path):
    monkeypatch.setattr(byte_arrays, "_MOST_NUMBERS", 5000)
    m = Model("float32")
    m.dense(m.input((1, 100)), 20)

    graph = import_model(m.save(tmp_path / "net.tflite")).require_graph()
    code, samples = compile_graph(graph, find_target("cuda"), "net", Options()).code, m.samples(2)
    assert '"\\' in code.files["net-constants.c"]
    assert_same(run_cuda_program(code, samples), micro_outputs(m.content(), samples))


def test_a_sparse_tree_is_not_grown_beyond_its_values():
    levels = tuple(Level(4096, None, np.empty(0, np.int64)) for _ in range(2))
    tracemalloc.start()
    try:
        with pytest.raises(ValueError):
            Sparsity((0, 1), (), levels).expand(np.zeros(3, "int8"), (4096, 4096))
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()
