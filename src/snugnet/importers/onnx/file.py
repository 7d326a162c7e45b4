"""Read a .onnx file, with the weights that it keeps in files beside it."""

from pathlib import Path

import onnx
from google.protobuf.message import DecodeError, Message

from snugnet.errors import InputError
from snugnet.importers.refusals import damaged
from snugnet.text import printable


def read_onnx(path: Path, content: bytes) -> onnx.ModelProto:
    try:
        model = onnx.load_model_from_string(content)
    except DecodeError:
        raise damaged(path, "it does not parse as ONNX, as a truncated file does not") from None
    if not model.graph.output:
        raise damaged(path, "its graph has no outputs")
    _escape_invalid_text(model)

    try:
        # The library refuses a location outside the model's folder.
        onnx.load_external_data_for_model(model, str(path.parent))
    except (onnx.checker.ValidationError, OSError, TypeError, ValueError) as error:
        raise InputError(
            f"{path}: cannot read the weights that it keeps in another file: "
            f"{printable(str(error).strip())} Keep that file, whole, in the model's folder."
        ) from None
    return model


def _escape_invalid_text(message: Message) -> None:
    """Protobuf gives text that is not UTF-8 as bytes. Escaped, equal names stay equal."""

    def escaped(text: str | bytes) -> str:
        return text if isinstance(text, str) else text.decode(errors="backslashreplace")

    for field, value in message.ListFields():
        if field.type == field.TYPE_MESSAGE:
            for part in [value] if isinstance(value, Message) else value:
                _escape_invalid_text(part)
        elif field.type == field.TYPE_STRING and isinstance(value, str | bytes):
            setattr(message, field.name, escaped(value))
        elif field.type == field.TYPE_STRING:
            value[:] = list(map(escaped, value))
