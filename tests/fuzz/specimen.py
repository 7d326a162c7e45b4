"""What a generator gives the differential fuzzer: a model, and its reference's results."""

from abc import ABC, abstractmethod


class Specimen(ABC):
    """A valid model. Arrays have a leading axis of runs, which follow one reset."""

    suffix: str
    """That of its file: .tflite or .onnx."""
    content: bytes
    operators: list[str]
    """The name of each operator, in the model's order."""
    samples: list
    """An array for each input."""
    expected: list
    """An array for each output."""
    tolerances: list
    """For each output, how far an element may be off: a number, or an array that broadcasts."""

    @abstractmethod
    def only(self, kept):
        """The model of the operators at these positions, or None if they make no model.

        What the others gave them becomes inputs, whose samples are the reference's values.
        """
