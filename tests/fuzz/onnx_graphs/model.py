"""Some nodes as a model, with the reference's results."""

import numpy as np

from fuzz.onnx_graphs.accuracy import accuracies
from fuzz.onnx_graphs.reference import graph_of, model_of
from fuzz.onnx_graphs.tensor import Accuracy, UnfitError, unique
from fuzz.specimen import Specimen


class OnnxSpecimen(Specimen):
    suffix = ".onnx"

    def __init__(self, nodes, opset, outputs, known):
        self._nodes, self._opset, self._outputs = nodes, opset, outputs
        sources = sources_of(nodes)
        inputs = [tensor for tensor in sources if not tensor.is_constant]
        constants = [tensor for tensor in sources if tensor.is_constant]
        described = [tensor.described() for tensor in outputs]
        graph = graph_of([node.proto for node in nodes], inputs, described, constants)

        self.content = model_of(graph, opset).SerializeToString()
        self.operators = [node.name for node in nodes]
        self.samples = [np.stack(tensor.runs) for tensor in inputs]
        self.expected = [np.stack(tensor.runs) for tensor in outputs]
        self.tolerances = [known[tensor].error for tensor in outputs]

    @classmethod
    def of(cls, g):
        """The outputs are what nothing reads, and a few more. None if that makes no model."""
        read = {tensor for node in g.nodes for tensor in node.reads}
        nodes = [
            node
            for node in g.nodes
            if node.name != "DequantizeLinear" or node.writes[0] in read or g.chance(0.4)
        ]
        written = [tensor for node in nodes for tensor in node.writes]
        shown = [tensor for tensor in written if tensor in g.offered and g.chance(0.15)]
        outputs = _outputs(nodes, shown)
        known = {tensor: tensor.accuracy for tensor in written}
        return cls(nodes, g.opset, outputs, known) if _is_model(nodes, outputs) else None

    def only(self, kept):
        nodes = [self._nodes[position] for position in sorted(kept)]
        outputs = _outputs(nodes, self._outputs)
        if not _is_model(nodes, outputs):
            return None

        known = dict.fromkeys(sources_of(nodes), Accuracy())
        try:
            for node in nodes:
                known.update(zip(node.writes, accuracies(node, known), strict=True))
        except UnfitError:
            return None
        return OnnxSpecimen(nodes, self._opset, outputs, known)


def sources_of(nodes):
    """What the nodes read and do not write."""
    written = {tensor for node in nodes for tensor in node.writes}
    return unique(tensor for node in nodes for tensor in node.reads if tensor not in written)


def _outputs(nodes, shown):
    read = {tensor for node in nodes for tensor in node.reads}
    written = [tensor for node in nodes for tensor in node.writes]
    return [t for t in written if (t in shown or t not in read) and _may_be_at_an_end(t)]


def _may_be_at_an_end(tensor):
    return not tensor.is_sequence and tensor.dtype not in (np.float16, np.float64)


def _is_model(nodes, outputs):
    sources = sources_of(nodes)
    inputs = [tensor for tensor in sources if tensor.is_sequence or not tensor.is_constant]
    return outputs and inputs and all(map(_may_be_at_an_end, inputs))
