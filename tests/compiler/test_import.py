"""What the importer accepts, and how it refuses the rest."""

import numpy as np
import pytest

import snugnet
from snugnet.importers.tflite.convert import convert
from snugnet.importers.tflite.file import read_tflite
from support.models import Model, small_network
from support.subgraphs import Nesting


@pytest.fixture
def compile_bytes(tmp_path):
    def compile_bytes(content):
        (tmp_path / "model.tflite").write_bytes(content)
        return snugnet.compile(tmp_path / "model.tflite")

    return compile_bytes


def one_convolution():
    m = Model()
    m.conv(m.input((1, 4, 4, 2), name="image"), 3)
    return m, m.writer.graph.tensors, m.writer.graph.operators[0]


def test_every_unsupported_operator_is_listed_with_its_tensors(compile_bytes):
    m = Model()
    x = m.apply("UNIQUE", [m.input((1, 4), name="speech")], m.tensor((1, 4), name="distinct"))
    x = m.apply("CUSTOM:Shiny", [m.dense(x, 4)], m.tensor((1, 4), name="polished"))
    m.dense(x, 2, activation="tanh")
    wide = m.input((3,), dtype="complex128", name="waves")
    m.apply("ADD", [wide, wide], m.tensor((3,), dtype="complex128"), "AddOptions")

    with pytest.raises(snugnet.UnsupportedError) as refusal:
        compile_bytes(m.content())
    lines = str(refusal.value).splitlines()
    assert "operator 0 (UNIQUE)" in lines[1]
    assert "'speech' int8[1,4] -> 'distinct' int8[1,4]" in lines[1]
    assert "operator 2 (CUSTOM:Shiny)" in lines[2] and "'polished'" in lines[2]
    assert "operator 3 (FULLY_CONNECTED)" in lines[3] and "ReLU" in lines[3]
    assert "'waves' has the type complex128" in lines[4]


def test_all_that_cannot_be_static_is_refused_with_its_remedy(compile_bytes):
    m = Nesting("float32")
    x, go = m.input((6,)), m.plain_input((), "bool")
    found = m.apply("WHERE", [x], m.plain((1, 1), "int64"))
    m.reshape(m.apply("UNIQUE", [x], m.tensor((1,))), (2, 3))  # It only seems damaged.
    items = m.apply("CUSTOM:FlexTensorListSplit", [found], m.plain((), "variant"))
    m.apply("GATHER", [m.plain_input((1,), "string"), found], m.plain((1,), "string"))

    def using(name):
        return lambda s, x, *others: [s.apply(name, [x], s.like(x))]

    m.if_(go, [x], using("CUSTOM:Mfcc"), using("CUSTOM:ethos-u"))
    m.if_(go, [x, items], using("CUSTOM:edgetpu-custom-op"), using("RELU"))
    free = m.apply("RESHAPE", [x, m.plain_input((2,), "int32")], m.tensor((1, 1)))
    m.writer.graph.tensors[free.index].shapeSignature = [-1, -1]

    with pytest.raises(snugnet.UnsupportedError) as refusal:
        compile_bytes(m.content())
    for place, remedy in [
        ("operator 0 (WHERE)", "tf.where(condition, x, y)"),
        ("operator 1 (UNIQUE)", "depends on the data"),
        ("operator 3 (CUSTOM:FlexTensorListSplit)", "without SELECT_TF_OPS"),
        ("operator 4 (GATHER)", "turn text into numbers"),
        ("operator 0 (CUSTOM:Mfcc) of subgraph 1", "compute the features"),
        ("operator 0 (CUSTOM:ethos-u) of subgraph 2", "before Vela"),
        ("operator 0 (CUSTOM:edgetpu-custom-op) of subgraph 3", "Edge TPU"),
        ("operator 7 (RESHAPE)", "a fixed size for every axis"),
    ]:
        assert any(place in line and remedy in line for line in str(refusal.value).splitlines())


def test_only_the_stored_shape_can_be_asked_for(tmp_path):
    file = read_tflite(tmp_path / "model.tflite", one_convolution()[0].content())
    assert convert(file, {"image": (1, 4, 4, 2)}).graph is not None
    with pytest.raises(snugnet.InputError, match=r"Export the model again for \[2, 4, 4, 2\]"):
        convert(file, {"image": (2, 4, 4, 2)})
    with pytest.raises(snugnet.InputError, match=r"'imgae', but .* inputs are 'image'"):
        convert(file, {"imgae": (1, 4, 4, 2)})


def test_every_truncation_is_refused_or_harmless(compile_bytes):
    content = small_network().content()
    whole = compile_bytes(content).report["pools"]
    for length in [*range(0, len(content), 37), *range(len(content) - 40, len(content))]:
        try:
            pools = compile_bytes(content[:length]).report["pools"]
        except snugnet.InputError as error:
            assert "model.tflite: " in str(error)
        else:
            assert length > len(content) - 8 and pools == whole


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda t, op: setattr(t[1], "shape", [1, 9, 4, 3]), r"its inputs give \[1, 4, 4, 3\]"),
        (lambda t, op: setattr(t[1].quantization, "scale", [0.0]), "has the scale 0.0"),
        (lambda t, op: setattr(t[0].quantization, "zeroPoint", [300]), "the zero point 300"),
        (lambda t, op: setattr(t[2], "shape", [3, 5, 5, 2]), "needs 150 bytes, but has 54"),
        (lambda t, op: setattr(t[2].quantization, "scale", [1.0, 1.0]), "2 scales for 3 channels"),
        (lambda t, op: setattr(t[2].quantization, "zeroPoint", [0, 1, 0]), "not symmetric"),
        (lambda t, op: setattr(t[2], "buffer", 99), "refers to buffer 99"),
        (lambda t, op: setattr(t[2], "buffer", 0), "'weights' is read before anything writes it"),
        (lambda t, op: setattr(t[0], "shape", [-1, 4, 4, 2]), "each axis needs a size"),
        (lambda t, op: setattr(op, "inputs", [0, 77]), "refers to tensor 77"),
        (lambda t, op: setattr(op, "inputs", [0]), "input 1 is missing"),
        (lambda t, op: setattr(op, "outputs", [0]), "'image' already has a value"),
        (lambda t, op: setattr(op.builtinOptions, "strideW", 0), "stride 0"),
    ],
)
def test_each_fault_is_named(compile_bytes, damage, message):
    m, tensors, operator = one_convolution()
    damage(tensors, operator)
    with pytest.raises(snugnet.InputError, match=message):
        compile_bytes(m.content())


def test_what_real_files_do_changes_nothing(compile_bytes):
    m, tensors, _ = one_convolution()
    (sample,) = m.samples(3)
    (expected,) = compile_bytes(m.content()).run(sample)

    m.writer.model.operatorCodes[0].builtinCode = 0
    tensors[0].shapeSignature = [-1, 4, 4, 2]
    tensors[3].quantization.quantizedDimension = 3
    tensors[1].name = b"\xff\xfe"
    (output,) = compile_bytes(m.content() + b"PK\x05\x06" + bytes(18)).run(sample)
    np.testing.assert_array_equal(output, expected)


def test_weights_after_the_flatbuffer(compile_bytes):
    m, tensors, _ = one_convolution()
    (sample,) = m.samples(3)
    (expected,) = compile_bytes(m.content()).run(sample)

    buffer = m.writer.model.buffers[tensors[2].buffer]
    data, buffer.data = buffer.data.tobytes(), None
    buffer.offset, buffer.size = 4096, len(data)
    (output,) = compile_bytes(m.content().ljust(4096, b"\0") + data).run(sample)
    np.testing.assert_array_equal(output, expected)


def as_c_array(content, spell="0x{:02x}"):
    lines = (
        ", ".join(map(spell.format, content[at : at + 12])) for at in range(0, len(content), 12)
    )
    body = ",\n  ".join(lines)
    return f"/* x = {{1}} */\nalignas(8) const unsigned char g_model[] = {{\n  {body},\n}};\n"


def as_c_string(content, spell):
    lines = ("".join(map(spell, content[at : at + 16])) for at in range(0, len(content), 16))
    body = "".join(f'\n    "{line}"' for line in lines)
    return f'#include "model.h"\nconst char url[] = "a://b/*", quote = \'"\', model[] ={body};\n'


def shortest(byte):
    named = {10: "\\n", 9: "\\t", 34: '\\"', 92: "\\\\", 63: "\\?"}
    return named.get(byte, chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}")


@pytest.mark.parametrize(
    "save",
    [
        lambda content: as_c_array(content).encode(),
        lambda content: as_c_array(content, "{}u").replace("\n", " // a, 7\r\n").encode("utf-16"),
        lambda content: ("// A model.\n" + as_c_array(content)).replace("\n", "\r").encode(),
        lambda content: as_c_array(np.frombuffer(content, "i1"), "{}").encode("utf-8-sig"),
        lambda content: ("int sizes[] = {1, 2};" + as_c_array(content, "0X{:X}")).encode(),
        lambda content: ", ".join(map(hex, content)).encode(),
        lambda content: as_c_array(content).replace("= {", "{{").replace("};", "}};").encode(),
        lambda content: as_c_array(content, "0{:o}UL").replace("\n", " \\\r\n").encode(),
        lambda content: as_c_array(content, "(char)0b{:b}").encode(),
        lambda content: as_c_array(content, "std::byte{{{}}}").encode(),
        lambda content: as_c_array(content, "UINT8_C({})").encode(),
        lambda content: as_c_array(content, "((BYTE){})").encode(),
        lambda content: as_c_array(np.frombuffer(content, "<u4", len(content) // 4)).encode(),
        lambda content: f"#define SIZE 9\n#define MODEL {str(list(content))[1:-1]}\n".encode(),
        lambda content: f"static M: [u8; 9] = [{'u8, '.join(map(str, content))}];".encode(),
        lambda content: as_c_array(content, "static_cast<char>({})").encode(),
        lambda content: as_c_array(content, "'\\x{:02x}'").replace("\n", "\n#if 1\n").encode(),
        lambda content: as_c_string(content, "\\x{:02x}".format).replace("\n", "\r").encode(),
        lambda content: as_c_string(content, shortest).replace("\n", ' // "\r\n').encode("utf-16"),
    ],
)
def test_a_model_saved_as_a_c_array(compile_bytes, save):
    content = small_network().content()
    assert compile_bytes(save(content)).report == compile_bytes(content).report


def test_c_arrays_that_hold_no_single_whole_model(compile_bytes):
    text = as_c_array(small_network().content())
    with pytest.raises(snugnet.InputError, match="holds 2 models"):
        compile_bytes((text + text).encode())
    with pytest.raises(snugnet.InputError, match="truncated"):
        compile_bytes(text[: text.index(",", 3000)].encode())
    for none in ("extern const unsigned char g_model[];", text.replace("0x54", "0x154", 1)):
        with pytest.raises(snugnet.InputError, match="holds no C array"):
            compile_bytes(none.encode())


@pytest.mark.parametrize(
    ("name", "content", "remedy"),
    [
        ("model.H5", b"\x89HDF", "from_keras_model"),
        ("model.keras", b"PK", "snugnet quantize model.tflite --input samples.npy"),
        ("model.pt", b"PK", "(?s)Build the network.*onnx.export.*quantize.*--integer-io"),
        ("model.pt", b"PK model/constants.pkl", "(?s)torch.jit.load.*dynamo=False"),
        ("model.pth", b"PK torch.nn.modules.linear", "weights_only=False"),
        ("model.pt2", b"PK", "torch.export.load"),
        ("model.onnx", b"<html>", "not an ONNX model"),
        ("model.tflite", b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("saved/saved_model.pb", b"\x08\x01", "from_saved_model"),
    ],
)
def test_other_formats_get_their_remedy(tmp_path, name, content, remedy):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(snugnet.InputError, match=remedy):
        snugnet.compile(tmp_path / name.split("/")[0])
