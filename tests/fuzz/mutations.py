"""Ways to damage a file: as bytes, as text, and as the tables or messages that it holds."""

import math

import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from google.protobuf.message import Message
from onnx import AttributeProto, TensorProto, defs, helper, numpy_helper

from fuzz.originals import EXTERNAL_FILE, packed

FAR_INTEGERS = (-(2**31), -129, -7, 9, 17, 127, 255, 300, 4000, 65_535, 65_537, 2**24, 2**31 - 1)
FLOATS = (math.nan, math.inf, -math.inf, 0.0, -1.0, 1e-42, 1e-20, 1e-7, 0.5, 3.0, 1e4, 1e12, 3e38)
WORDS = (
    *(b"-1", b"0", b"1e400", b"nan", b"9" * 30, b"9" * 5000, b"0.5", b"4K", b"0x10", b"1-2@0:9"),
    *(b'""', b'"', b"[]", b"{}", b"[[", b"true", b"1979-05-27", b"\n", b"\r", b",", b" ", b"\0"),
    *(b"/*", b"#", "\N{SUPERSCRIPT TWO}\N{ARABIC-INDIC DIGIT THREE}".encode()),
)
LOCATIONS = (
    f"./{EXTERNAL_FILE}",
    f"a/../{EXTERNAL_FILE}",
    f"{EXTERNAL_FILE}/a",
    ".",
    "a\0",
    "a" * 300,
)


def integer(old, rng):
    if rng.random() < 0.2:
        return rng.choice(FAR_INTEGERS)
    return rng.choice([old - 1, old + 1, old + 1, old * 2, -old, -1, 0, 1, 2, 3, rng.randrange(8)])


def number(old, rng):
    if isinstance(old, bool):
        return not old
    return rng.choice(FLOATS) if isinstance(old, float) else integer(old, rng)


def edited(items, rng, change):
    """A list with an item changed, lost, repeated or moved, or with none."""
    items, at = list(items), rng.randrange(len(items))
    match rng.randrange(12):
        case 0:
            return []
        case 1:
            del items[at]
        case 2:
            items.insert(at, rng.choice(items))
        case 3:
            items.insert(rng.randrange(len(items)), items.pop(at))
        case _:
            items[at] = change(items[at], rng)
    return items


def damage_bytes(content, rng):
    """Small bytes are mostly sizes, indices and codes, where a change gets past the parser."""
    content = bytearray(content)
    places = [rng.randrange(len(content)) for _ in range(rng.choice([1, 12, 12]))]
    at = next((at for at in places if 0 < content[at] < 24 or content[at] == 255), places[0])
    near = content[at] + rng.choice([-2, -1, 1, 2])
    content[at] = rng.choice([near, near, 0, 1, 127, 255, rng.randrange(256)]) % 256
    return bytes(content[: rng.randrange(len(content)) + 1] if rng.random() < 0.03 else content)


def damage_text(content, rng):
    if rng.random() < 0.1:
        return b"\n".join(edited(content.split(b"\n"), rng, lambda line, _: line[1:])) or b"\n"
    at = rng.randrange(len(content))
    elsewhere = content[rng.randrange(len(content)) :][: rng.randrange(12)]
    digits = str(integer(rng.randrange(99), rng)).encode()
    word = rng.choice([rng.choice(WORDS), digits, elsewhere, rng.randbytes(1)])
    return content[:at] + word + content[at + rng.randrange(4) :] or b"\n"


# TensorFlow Lite


@np.errstate(all="ignore")
def damage_tables(content, rng):
    """An edit that finds no place, or whose number does not fit its field, is drawn again."""
    while True:
        model = schema.ModelT.InitFromPackedBuf(content)
        try:
            for _ in range(rng.choice([1, 1, 1, 2, 3])):
                rng.choice(TABLE_EDITS)(model, rng)
            return packed(model)
        except (TypeError, ValueError, OverflowError, IndexError, AttributeError):
            continue


def _tables(table):
    yield table
    for value in vars(table).values():
        for part in value if isinstance(value, list) else [value]:
            if hasattr(part, "Pack"):
                yield from _tables(part)


def _edit_field(table, name, rng):
    value = getattr(table, name)
    if isinstance(value, np.ndarray):
        value = np.array(edited(value.tolist(), rng, number), value.dtype)
    elif isinstance(value, list):
        value = edited(value, rng, lambda old, _: old if hasattr(old, "Pack") else number(old, rng))
    elif isinstance(value, int | float):
        value = number(value, rng)
    else:
        value = None
    setattr(table, name, value)


def _any_field(kinds, *names):
    def edit(model, rng):
        table = rng.choice([t for t in _tables(model) if type(t).__name__.endswith(kinds)])
        present = [name for name, value in vars(table).items() if value is not None]
        _edit_field(table, rng.choice(names or present), rng)

    return edit


def _tensors(model):
    return [table for table in _tables(model) if isinstance(table, schema.TensorT)]


def _constant_values(model, rng):
    tensor = rng.choice([tensor for tensor in _tensors(model) if tensor.buffer])
    buffer, types = model.buffers[tensor.buffer], schema.TensorType
    dtype = {types.FLOAT32: "f4", types.INT32: "i4", types.INT64: "i8"}.get(tensor.type, "i1")
    values = edited(np.frombuffer(buffer.data, dtype).tolist(), rng, number)
    buffer.data = np.array(values, dtype).view("u1")


def _extent_everywhere(model, rng):
    """Shapes then still agree with each other, so the damage gets further."""
    old = int(rng.choice(rng.choice(_tensors(model)).shape))
    new = integer(old, rng)
    for tensor in _tensors(model):
        count, buffer = math.prod(map(int, tensor.shape)), model.buffers[tensor.buffer]
        tensor.shape = [new if extent == old else int(extent) for extent in tensor.shape]
        if buffer.data is not None and count and 0 < math.prod(tensor.shape) < 10**5:
            buffer.data = np.resize(
                buffer.data, len(buffer.data) * math.prod(tensor.shape) // count
            )


def _rank_everywhere(model, rng):
    at, added = rng.randrange(4), [1] * rng.choice([0, 0, 2, 3, 9])
    for tensor in _tensors(model):
        if not tensor.buffer:
            shape = list(tensor.shape)
            tensor.shape = shape[:at] + added + shape[at + 1 :]


def _type_everywhere(model, rng):
    old, new = rng.choice(_tensors(model)).type, rng.choice([0, 1, 2, 3, 4, 6, 7, 9, 15, 17])
    for tensor in _tensors(model):
        tensor.type = new if tensor.type == old else tensor.type


def _other_operator(model, rng):
    code = rng.choice(model.operatorCodes)
    code.builtinCode, code.deprecatedBuiltinCode = rng.randrange(165), 0


def _free_axis(model, rng):
    for tensor in rng.choices(_tensors(model), k=3):
        tensor.shapeSignature = [rng.choice([-1, extent]) for extent in tensor.shape]


def _constant_as_input(model, rng):
    graph = model.subgraphs[0]
    index = rng.choice([index for index, tensor in enumerate(graph.tensors) if tensor.buffer])
    graph.tensors[index].buffer, graph.inputs = 0, [*graph.inputs, index]


def _input_as_constant(model, rng):
    graph = model.subgraphs[0]
    tensor, graph.inputs = graph.tensors[graph.inputs[-1]], graph.inputs[:-1]
    tensor.buffer = len(model.buffers)
    model.buffers.append(schema.BufferT(np.frombuffer(rng.randbytes(4000), "u1")))


TABLE_EDITS = [
    *[_any_field("T"), _any_field("OptionsT"), _constant_values] * 3,
    *[_any_field("TensorT", "shape"), _any_field("OperatorT", "inputs", "outputs")] * 2,
    _any_field("TensorT", "type", "buffer", "isVariable", "quantization"),
    _any_field("QuantizationParametersT", "scale"),
    _any_field("QuantizationParametersT", "scale", "zeroPoint", "quantizedDimension"),
    _any_field(("SparsityParametersT", "MetadataT", "VectorT")),
    _any_field("OperatorT", "customOptions", "builtinOptions"),
    _any_field("SubGraphT", "inputs", "outputs", "operators"),
    *(_extent_everywhere, _rank_everywhere, _type_everywhere, _other_operator, _free_axis),
    *(_constant_as_input, _input_as_constant),
]


# ONNX


@np.errstate(all="ignore")
def damage_messages(content, rng):
    while True:
        model = onnx.load_model_from_string(content)
        try:
            for _ in range(rng.choice([1, 1, 1, 2, 3])):
                rng.choice(MESSAGE_EDITS)(model, rng)
            return model.SerializeToString()
        except (TypeError, ValueError, OverflowError, IndexError, KeyError, defs.SchemaError):
            continue


def _messages(message):
    yield message
    for field, value in message.ListFields():
        if field.type == field.TYPE_MESSAGE:
            for part in [value] if isinstance(value, Message) else value:
                yield from _messages(part)


def _all(model, kind):
    return [part for part in _messages(model) if kind in (None, type(part).__name__)]


def _any_member(kind, *names):
    def edit(model, rng):
        def change(old, rng):
            if isinstance(old, str):
                known = [name for n in _all(model, "NodeProto") for name in (*n.input, *n.output)]
                return rng.choice(
                    [*known, "", "?", "-1", str(integer(8, rng)), rng.choice(LOCATIONS)]
                )
            if isinstance(old, bytes):
                return rng.choice([old[:-1], old * 2, b"", damage_bytes(old or b"\0", rng)])
            return old if isinstance(old, Message) else number(old, rng)

        message = rng.choice(_all(model, kind))
        name = rng.choice(names or [field.name for field, _ in message.ListFields()])
        value = getattr(message, name)
        if isinstance(value, Message):
            message.ClearField(name)
        elif isinstance(value, str | bytes | int | float):
            setattr(message, name, change(value, rng))
        else:
            items = edited(value, rng, change)
            message.ClearField(name)
            getattr(message, name).extend(items)

    return edit


def _tensor_values(model, rng):
    tensor = rng.choice([t for t in _all(model, "TensorProto") if not t.external_data])
    array = numpy_helper.to_array(tensor)
    values = np.array(edited(array.ravel().tolist(), rng, number), array.dtype)
    values = values.reshape(array.shape) if values.size == array.size else values
    tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))


def _attribute_of_the_schema(model, rng):
    node = rng.choice(_all(model, "NodeProto"))
    schema = defs.get_schema(node.op_type, domain=node.domain)
    name, about = rng.choice(sorted(schema.attributes.items()))
    value = {
        AttributeProto.INT: integer(1, rng),
        AttributeProto.FLOAT: rng.choice(FLOATS),
        AttributeProto.INTS: [integer(1, rng) for _ in range(rng.choice([1, 2, 2, 3, 4]))],
        AttributeProto.FLOATS: rng.choices(FLOATS, k=rng.randint(1, 4)),
        AttributeProto.STRING: rng.choice(["", "?", "SAME_UPPER", "VALID", "reflect", "reverse"]),
    }[about.type.value]
    others = [given for given in node.attribute if given.name != name]
    node.ClearField("attribute")
    node.attribute.extend([*others, helper.make_attribute(name, value)])


def _dimension_everywhere(model, rng):
    old = rng.choice(_all(model, "Dimension")).dim_value
    new = rng.choice([integer(old, rng)] * 30 + [2**40, 2**63 - 1])
    for dimension in _all(model, "Dimension"):
        dimension.dim_value = new if dimension.dim_value == old else dimension.dim_value
    for tensor in model.graph.initializer:
        shape = [new if extent == old else extent for extent in tensor.dims]
        if not tensor.external_data and 0 <= math.prod(shape) < 10**5:
            resized = np.resize(numpy_helper.to_array(tensor), shape)
            tensor.CopyFrom(numpy_helper.from_array(resized, tensor.name))


def _element_type_everywhere(model, rng):
    new = rng.randrange(TensorProto.INT4 + 1)
    for info in (*model.graph.input, *model.graph.output):
        info.type.tensor_type.elem_type = new


def _other_node(model, rng):
    rng.choice(_all(model, "NodeProto")).op_type = rng.choice(SCHEMA_NAMES)


def _other_opset(model, rng):
    rng.choice(model.opset_import).version = rng.randrange(26)


SCHEMA_NAMES = sorted({schema.name for schema in defs.get_all_schemas()})
MESSAGE_EDITS = [
    *[_any_member(None), _any_member("AttributeProto"), _tensor_values, _attribute_of_the_schema]
    * 3,
    *[_any_member("NodeProto", "input", "input", "output", "attribute")] * 2,
    _any_member("TensorProto", "dims", "data_type", "raw_data"),
    _any_member("Dimension", "dim_value"),
    _any_member("TensorShapeProto", "dim"),
    _any_member("GraphProto", "node", "input", "output", "initializer"),
    *[_any_member("StringStringEntryProto")] * 3,
    *(_dimension_everywhere, _element_type_everywhere, _other_node, _other_opset),
]
