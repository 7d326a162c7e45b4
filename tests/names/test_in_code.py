"""No name changes the meaning of generated C, OpenCL, CUDA, HTML or a linker script."""

import json
import re
from html.parser import HTMLParser

import numpy as np
import pytest

import snugnet
from snugnet import CustomOperator, ir
from snugnet.codegen.c.identifiers import default_prefix
from snugnet.codegen.constants import TAG_BYTES
from snugnet.memory import ConstantPool, WorkspacePool
from support import needs
from support.builds import WARNINGS, check
from support.models import Model
from support.names import HOSTILE, is_plain
from support.onnx_graphs import OnnxGraph

C_NAMES = [
    *("NULL", "FLASH", "NAN", "INT32_MAX", "NET_RAM_BYTES", "__FILE__", "_Bool", "linux", "errno"),
    *("int", "class", "decltype", "xor_eq", "uint8_t", "int32_t", "memcpy", "memset", "expf"),
    *("pools", "run", "run_in", "net_run", "input_0", "input_0_quantize", "output_0_dequantize"),
    *("check_pools", "status", "net_status", "net_constants", "net_reset_in", "custom_0"),
    *("self_test", "layer_begin", "int32", "unaligned_int32", "int32x4", "t", "ALIGNED", "9", "_"),
    *("a-b", "a.b", "A b", "a_b_2", "語", "文", HOSTILE),
]


class Echo(CustomOperator, tflite="Echo", onnx="plain::Echo"):
    def element(self, b, inputs, index):
        value = inputs[0][index]
        for name in C_NAMES:
            value = b.variable(name, value).value
        return value


class HostileEcho(Echo, tflite=HOSTILE, onnx=f"{HOSTILE}::{HOSTILE}"):
    pass


HostileEcho.__name__ = Echo.__name__


def tflite_model(folder, name):
    m = Model("float32")
    x = m.conv(m.input((1, 5, 4, 2)), 4)
    m.softmax(m.apply(f"CUSTOM:{name}", [x], m.tensor(x.shape)))
    for tensor in m.writer.graph.tensors:
        tensor.name = name
    return m.save(folder / "net.tflite")


def onnx_model(folder, name):
    g = OnnxGraph()
    g.add("Softmax", g.add("Conv", g.input((1, 2, 5, 4)), g.weights(4, 2, 3, 3)))
    for part in [*g.inputs, *g.constants, *g.nodes]:
        part.name = name + part.name
    for node in g.nodes:
        for names in (node.input, node.output):
            names[:] = [name + each for each in names]
    return g.save(folder / "net.onnx")


def from_file(write):
    def build(folder, name, target):
        return snugnet.compile(write(folder, name), target=target, layer_hooks=target == "generic")

    return build


def from_sketch(folder, name, target):
    sketch = snugnet.Sketch(target)
    x = sketch.tensor((1, 4, 4, 4), name=f"{name}x")
    kept = sketch.auxiliary(sketch.sigmoid(x), name=f"{name}t")
    sketch.output(sketch.add(kept, x), name=f"{name}y")
    return sketch.build("net")


def code_of(path):
    """As the preprocessor leaves it, with no strings' contents and no build's id."""
    build_id = json.loads(path.with_name("net.json").read_text())["build_id"]
    text = path.read_text("ascii").replace(build_id, "0")
    text = re.sub(r"#include <.*>|#include \"net.h\"|#error .net.h.*", "", text)
    (path.parent / "code.c").write_text(text)
    code = check(
        ["cc", "-std=c99", "-Wcomment", "-Werror", "-E", "-P", "-dD", "code.c"], path.parent
    )
    return re.sub(r'"(\\.|[^"\\])*"', '""', code)


def markup_of(path):
    found, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, *dict(attributes)))
    parser.handle_endtag = found.append
    parser.handle_comment = found.append
    parser.feed(path.read_text("utf-8"))
    return found


@pytest.mark.parametrize("target", ["generic", "opencl", "cuda"])
@pytest.mark.parametrize(
    "build",
    [from_file(tflite_model), from_file(onnx_model), from_sketch],
    ids=["tflite", "onnx", "sketch"],
)
def test_tensors_and_operators_of_any_name_give_the_same_code_and_markup(build, target, tmp_path):
    plain = build(tmp_path, "Echo", target).save(tmp_path / "plain")
    hostile = build(tmp_path, HOSTILE, target).save(tmp_path / "hostile")

    for ours, theirs in zip(plain, hostile, strict=True):
        assert is_plain(theirs.read_text("utf-8"))
        if ours.suffix == ".json":
            assert HOSTILE in json.loads(theirs.read_text())["inputs"][0]["name"]
        elif ours.suffix == ".html":
            assert markup_of(theirs) == markup_of(ours)
        else:
            assert code_of(theirs) == code_of(ours)


def test_a_custom_operators_variables_may_have_any_name(tmp_path):
    path = tflite_model(tmp_path, "Echo")
    snugnet.compile(path).save(tmp_path)
    assert_builds(tmp_path, "net.c")

    snugnet.compile(path, target="opencl").save(tmp_path)
    check([needs.program("clang"), "-cl-std=CL1.2", "-fsyntax-only", "net.cl"], tmp_path)


def assert_builds(folder, *sources):
    for language in (["-std=gnu11"], ["-xc++", "-std=c++17"]):
        flags = [*language, *WARNINGS, "-Wshadow", "-I.", "-DFLASH=(1)", "-fsyntax-only"]
        check([needs.program("clang"), *flags, *sources], folder)


def write_board(folder, kind, pools):
    tables = [
        "\n".join([f"[[{kind}]]", *(f"{key} = {json.dumps(value)}" for key, value in pool.items())])
        for pool in pools
    ]
    other = ["[[workspace]]\nname = 'ram'"] if kind == "constants" else []
    (folder / "board.toml").write_text("\n".join(tables + other))
    return folder / "board.toml"


def chain(folder, layers):
    """Each layer's weights, and each output, fill a pool of 64 bytes."""
    m = Model()
    x = m.input((1, 64))
    outputs = [m.add(x, m.constant((1, 64))) for _ in range(layers)]
    return m.save(folder / "net.tflite", outputs)


@pytest.mark.sweep
@pytest.mark.parametrize("owner", ["generated", "caller"])
@pytest.mark.parametrize(("kind", "prefix"), [("workspace", "net"), ("constants", "NET")])
def test_pools_may_have_any_name(tmp_path, kind, prefix, owner):
    pools = [{"name": name, "size": 64 + TAG_BYTES, "owner": owner} for name in C_NAMES]
    board = write_board(tmp_path, kind, [*pools, {"name": "rest"}])
    build = snugnet.compile(
        chain(tmp_path, len(pools)), name=prefix, board=board, optimize="speed", layer_hooks=True
    )
    used = {pool["name"]: pool["used_bytes"] for pool in build.report["pools"]}
    assert all(used[name] for name in C_NAMES)

    paths = build.save(tmp_path)
    assert all(is_plain(path.read_text("utf-8")) for path in paths)
    assert_builds(tmp_path, *(path.name for path in paths if path.suffix == ".c"))


@pytest.mark.parametrize("linker", ["ld", "ld.lld"])
def test_pools_and_sections_may_be_named_like_the_linkers_words(tmp_path, linker):
    names = ["memory", "origin", "a-b", "a.b", "default", "_sram", "語", "文", "2nd", HOSTILE]
    sections = [".a", "SECTIONS", "COMMON", "KEEP", "org", "ALIGN", "plain", ".b", ".c", ".d"]
    pools = [{"name": n, "size": 64, "section": s} for n, s in zip(names, sections, strict=True)]
    board = write_board(tmp_path, "workspace", pools)
    snugnet.compile(chain(tmp_path, len(pools)), board=board, optimize="speed").save(tmp_path)

    # Each region has room for one pool only.
    regions = re.findall(r"} > (.*)", (tmp_path / "net.ld").read_text())
    assert regions[:6] == ["MEMORY_POOL", "ORIGIN_POOL", "A_B", "A_B_2", "DEFAULT", "_SRAM"]
    memory = [f"{name} : ORIGIN = {n + 1}M, LENGTH = 64" for n, name in enumerate(regions)]
    rest = "SECTIONS { .text : { *(.text*) *(.rodata*) *(.eh_frame) *(.note*) } > ROM }"
    script = ["MEMORY {", "ROM : ORIGIN = 0, LENGTH = 1M", *memory, "}", "INCLUDE net.ld", rest]
    (tmp_path / "chip.ld").write_text("\n".join(script))

    check(["cc", "-fno-pic", "-fno-stack-protector", "-c", "net.c", "net-constants.c"], tmp_path)
    objects = ["net.o", "net-constants.o", "--unresolved-symbols=ignore-all"]
    check([needs.program(linker), "-T", "chip.ld", *objects], tmp_path)
    symbols = check([needs.program("nm"), "a.out"], tmp_path)
    places = sorted(int(address, 16) for address in re.findall(r"(\w+) b net_", symbols))
    assert places == [(n + 1) << 20 for n in range(len(pools))]


def test_models_of_any_name_build_side_by_side(tmp_path):
    m = Model("float32")
    m.softmax(m.dense(m.input((1, 4)), 3))
    path = m.save(tmp_path / "m.tflite")
    board = write_board(tmp_path, "workspace", [{"name": "t"}])
    names = ["int", "net", "net_run", "memcpy", "size", "uint8", "NULL", "static", "x" * 200]
    for name in names:
        snugnet.compile(path, name=name, board=board).save(tmp_path)

    (tmp_path / "all.c").write_text("".join(f'#include "{name}.c"\n' for name in names))
    assert_builds(tmp_path, "all.c")


@pytest.mark.parametrize(
    "name", ["stdint", "String", "math", "xmmintrin", "arm_mve", "omp", "cuda_runtime", "x" * 201]
)
def test_a_name_that_cannot_work_is_refused_and_never_the_default(tmp_path, name):
    path = chain(tmp_path, 1)
    with pytest.raises(
        snugnet.InputError, match=f"cannot name the C .* Try {default_prefix(name)}"
    ):
        snugnet.compile(path, name=name)
    assert snugnet.compile(path.rename(tmp_path / f"{name}.tflite")).report["name"] != name


def test_a_model_may_be_named_like_the_files_of_a_runner(tmp_path):
    build = snugnet.compile(chain(tmp_path, 1), name="hooks", layer_hooks=True)
    assert build.run(np.zeros((1, 64), "int8"))[0].shape == (1, 64)


def test_a_kernel_takes_no_name_of_opencls_own(tmp_path):
    sketch = snugnet.Sketch("opencl")
    x = sketch.tensor((1, 4, 4, 4))
    sketch.output(sketch.add(x, x))
    (layer,) = sketch.build("atomic").report["layers"]
    assert layer["symbol"] == "atomic_add_2"


def test_buffers_functions_and_pools_of_the_ir_may_have_any_name(tmp_path):
    b = ir.Builder()
    with b.function("step", source="void step(float *x) { *x += 1; }"):
        b.output("x", "float32", [1])
    step = b.result

    b = ir.Builder()
    with b.function(HOSTILE, summary=HOSTILE):
        arrays = [b.output(name, "float32", [1]) for name in [*C_NAMES, "step"]]
        with b.assert_(arrays[0][0] < 5.0, HOSTILE):
            for array in arrays:
                b.call(step, array)
    built = ir.build(b.result, pools=[WorkspacePool(HOSTILE), ConstantPool("t")])

    values = np.zeros((len(arrays), 1), "float32")
    built(*values)
    assert values.tolist() == [[1]] * len(arrays)
    assert is_plain(built.source)
    assert_builds(tmp_path, built.save(tmp_path)[0].name)
