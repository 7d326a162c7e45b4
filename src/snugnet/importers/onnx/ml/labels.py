"""Replace a classifier's labels of text by numbers, before anything else reads the model."""

from collections.abc import Iterable
from itertools import count, takewhile

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper

from snugnet.importers.onnx.ml.scores import DOMAIN
from snugnet.importers.refusals import NotSupportedError
from snugnet.support.text import brief, printable

Labels = dict[str, tuple[str, ...]]

_KEY = "snugnet.label."
_MOVES = (
    *("ArrayFeatureExtractor", "Concat", "Flatten", "Gather", "Identity", "Reshape", "Slice"),
    *("Squeeze", "Transpose", "Unsqueeze"),
)
_AS_NUMBERS = {
    "LinearClassifier": ("classlabels_strings", "classlabels_ints"),
    "SVMClassifier": ("classlabels_strings", "classlabels_ints"),
    "TreeEnsembleClassifier": ("classlabels_strings", "classlabels_int64s"),
    "ZipMap": ("classlabels_strings", "classlabels_int64s"),
}


def number_labels(model: ModelProto) -> None:
    """The names go into the model's metadata, so that a quantized copy keeps them.

    All labels of a model are numbered together, so a lone classifier's keep their order.
    """
    graph = model.graph
    if not any(node.domain == DOMAIN for node in graph.node):
        return
    numbers: dict[bytes, int] = {}

    def numbered(labels: Iterable[bytes]) -> list[int]:
        return [numbers.setdefault(label, len(numbers)) for label in labels]

    texts: set[str] = set()
    for node in sorted(graph.node, key=lambda node: node.op_type != "ZipMap"):
        if (names := _AS_NUMBERS.get(node.op_type)) and node.domain == DOMAIN:
            for given in [given for given in node.attribute if given.name == names[0]]:
                if labels := numbered(given.strings):
                    _replace(node, given.name, names[1], labels)
                    texts.update(node.output[: node.op_type != "ZipMap"])

    for tensor in graph.initializer:
        if tensor.data_type == TensorProto.STRING:
            content = np.array(numbered(tensor.string_data), "<i8").tobytes()
            tensor.data_type, tensor.raw_data = TensorProto.INT64, content
            del tensor.string_data[:]
            texts.add(tensor.name)

    for node in graph.node:
        if not texts.isdisjoint(node.input):
            _pass_on(node, texts)
    for info in (*graph.value_info, *graph.output):
        if info.name in texts and info.type.tensor_type.elem_type == TensorProto.STRING:
            info.type.tensor_type.elem_type = TensorProto.INT64

    for info in graph.output:
        for number, label in enumerate(numbers if info.name in texts else ()):
            text = label.decode(errors="replace")
            model.metadata_props.add(key=f"{_KEY}{number}:{info.name}", value=text)


def labels_of(model: ModelProto) -> Labels:
    """By output, the text of each number."""
    noted = {entry.key: entry.value for entry in model.metadata_props}

    def of_output(name: str) -> tuple[str, ...]:
        keys = takewhile(noted.__contains__, (f"{_KEY}{number}:{name}" for number in count()))
        return tuple(noted[key] for key in keys)

    return {info.name: of_output(info.name) for info in model.graph.output}


def _pass_on(node: NodeProto, texts: set[str]) -> None:
    if node.op_type == "Cast" and any(given.i == TensorProto.STRING for given in node.attribute):
        _replace(node, "to", "to", TensorProto.INT64)
    elif node.op_type not in _MOVES:
        name = next(name for name in node.input if name in texts)
        raise NotSupportedError(
            f"{printable(node.op_type)} computes with the text {brief(name)}, which is supported "
            "only as a class's label. Encode it as numbers before training"
        )
    texts.update(node.output)


def _replace(node: NodeProto, old: str, new: str, value: int | list[int]) -> None:
    for given in [given for given in node.attribute if given.name in (old, new)]:
        node.attribute.remove(given)
    node.attribute.append(helper.make_attribute(new, value))
