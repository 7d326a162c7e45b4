"""What is past a limit is refused by that limit's name, and what is just within one compiles."""

import tracemalloc

import numpy as np
import onnx
import pytest
import tflite
from click.testing import CliRunner

import snugnet
from snugnet import limits
from snugnet.cli import main
from snugnet.importers.onnx.wire import PARTS
from snugnet.importers.tflite.sparse import Level, Sparsity
from snugnet.limits import Limit
from snugnet.targets.c import files
from support import needs, oversized
from support.builds import assert_matches_micro, compile_model, run_program
from support.models import Model
from support.onnx_graphs import OnnxGraph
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
    listed = [str(limit) for limit in vars(limits).values() if isinstance(limit, Limit)]
    assert [limit for limit in listed if limit not in manual] == []


def test_the_deepest_nesting_compiles(tmp_path):
    branches = oversized.nested_branches(tmp_path, limits.SUBGRAPH_DEPTH.most, doubles=False)
    functions = oversized.nested_functions(tmp_path, limits.ONNX_DEPTH.most, "y = {0} (x)")
    for model in (branches, functions):
        assert len(snugnet.compile(model).report["layers"]) == 1


def test_a_function_that_calls_itself_is_refused(tmp_path):
    with pytest.raises(snugnet.InputError, match="none calls itself"):
        snugnet.compile(oversized.nested_functions(tmp_path, 3, "y = own.F1 (x)"))


def test_tables_that_share_a_long_vector_are_not_read_again_and_again(tmp_path):
    path = oversized.tflite_of_equal_tables(tmp_path, tflite.SubGraphAddTensors, 5000, [1] * 5000)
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


@pytest.mark.parametrize(("side", "layers"), [(4, 1), (200, 2)])
def test_a_large_constant_is_resized_at_run_time(side, layers, tmp_path):
    g, shape = OnnxGraph(), [1, 1, side, side]
    resized = g.add("Resize", g.weights(1, 1, 2, 2), "", "", shape, mode="linear")
    g.add("Add", g.input(shape), resized)
    assert len(snugnet.compile(g.save(tmp_path / "net.onnx")).report["layers"]) == layers


def test_the_count_of_fields_enters_every_message_of_onnx():
    waiting, seen = [(onnx.ModelProto.DESCRIPTOR, "model")], set()
    while waiting:
        seen.add(pair := waiting.pop())
        inner = (field for field in pair[0].fields if field.message_type)
        waiting += {(f.message_type, PARTS[pair[1]][f.number]) for f in inner} - seen
    assert {kind for _, kind in seen} == set(PARTS)


@pytest.mark.parametrize("compiler", ["gcc -std=c99", "clang -std=c99", "g++ -std=c++17"])
def test_long_constants_are_a_string(compiler, monkeypatch):
    program, standard = compiler.split()
    needs.program(program)
    monkeypatch.setattr(files, "_MOST_NUMBERS", 5000)
    m = Model("float32")
    m.dense(m.input((1, 100)), 20)

    code, samples = compile_model(m.content(), "generic").code, m.samples(2)
    assert '"\\' in code.files["net-constants.c"]
    outputs = run_program(code, samples, [standard, "-pedantic"], [program])
    assert_same(outputs, micro_outputs(m.content(), samples))


def test_a_sparse_tree_is_not_grown_beyond_its_values():
    levels = tuple(Level(4096, None, np.empty(0, np.int64)) for _ in range(2))
    tracemalloc.start()
    try:
        with pytest.raises(ValueError):
            Sparsity((0, 1), (), levels).expand(np.zeros(3, "int8"), (4096, 4096))
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()
