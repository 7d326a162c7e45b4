"""Write examples/custom_operator.tflite."""

import runpy
from pathlib import Path

import numpy as np
from flatbuffers import flexbuffers

from tflite_writer import TfliteWriter

EXAMPLE = Path(__file__).resolve().parents[1] / "examples" / "custom_operator.py"


def model_content() -> bytes:
    example, writer = runpy.run_path(str(EXAMPLE)), TfliteWriter()
    first, second = example["filters"]()

    def image(name, channels):
        return writer.tensor(name, (1, example["SIDE"], example["SIDE"], channels), "float32")

    def convolution(name, source, weights):
        kernel = writer.tensor(f"{name}_weights", weights.shape, "float32", data=weights)
        bias = writer.tensor(f"{name}_bias", [len(weights)], "float32", data=np.zeros(len(weights)))
        result = image(name, len(weights))
        writer.operator(
            "CONV_2D", [source, kernel, bias], [result], "Conv2DOptions", strideH=1, strideW=1
        )
        return result

    source, ranges = image("image", 1), image("ranges", len(first))
    writer.operator("CUSTOM:LocalRange", [convolution("features", source, first)], [ranges])
    writer.graph.operators[-1].customOptions = list(flexbuffers.Dumps({"size": example["WINDOW"]}))
    return writer.finish([source], [convolution("edges", ranges, second)])


if __name__ == "__main__":
    EXAMPLE.with_suffix(".tflite").write_bytes(model_content())
