"""The .tflite side of the quantizer. LiteRT runs its trials."""

from collections.abc import Sequence

from snugnet.importers.model import ImportedModel
from snugnet.importers.tflite.file import read_tflite
from snugnet.quantizer.network import FloatNetwork, Key, Observer, QuantizationPlan
from snugnet.quantizer.refusals import required
from snugnet.quantizer.tflite.activations import find_activations
from snugnet.quantizer.tflite.editing import with_attachments
from snugnet.quantizer.tflite.links import find_links
from snugnet.quantizer.tflite.observing import observer
from snugnet.quantizer.tflite.survey import Survey
from snugnet.quantizer.tflite.writing import Rewriting


class TfliteNetwork(FloatNetwork):
    """A tensor's key is the number of its subgraph, and its index there."""

    def __init__(self, model: ImportedModel) -> None:
        required("ai_edge_litert.interpreter")
        self._stored = read_tflite(model.path, model.content)
        self._survey = Survey(self._stored, model)
        self._owners = find_activations(self._survey)
        self.activations = list(dict.fromkeys(self._owners.values()))
        self.layers = self._survey.layers
        self.links = find_links(self._survey)
        main = self._survey.file.graphs[model.subgraph]
        self.outputs = [(model.subgraph, index) for index in main.outputs]

    def observer(self, plan: QuantizationPlan, keys: Sequence[Key]) -> Observer:
        rewriting = Rewriting(self._survey, self._owners, plan, is_simulated=True)
        return observer(rewriting, self._survey.main, keys, self._stored.path)

    def write(self, plan: QuantizationPlan) -> bytes:
        content = Rewriting(self._survey, self._owners, plan).file.packed()
        return with_attachments(content, self._stored.content)

    def float_operators(self, plan: QuantizationPlan) -> Sequence[str]:
        return Rewriting(self._survey, self._owners, plan).float_operators

    def caveats(self, plan: QuantizationPlan) -> Sequence[str]:
        return [
            f"LiteRT cannot run an {form}. TensorFlow Lite Micro can, so `check` needs "
            "x86-64 Linux for this file."
            for form in dict.fromkeys(Rewriting(self._survey, self._owners, plan).only_in_micro)
        ]
