"""The error of `snugnet quantize` beside that of the format's usual quantizer.

For a .tflite file, install ai-edge-quantizer first. The model has one input, and the two .npy files
hold samples of it: to calibrate on, and to measure on. snugnet's own code runs every model.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import numpy as np

import snugnet
from snugnet.quantizer.tflite.editing import made
from snugnet.support.tflite_schema import packed, unpacked


def with_ai_edge_quantizer(model: Path, samples: np.ndarray, output: Path) -> None:
    from ai_edge_quantizer import quantizer, recipe

    # It refuses a file without a signature.
    parsed = unpacked(model.read_bytes())
    (source,), results = parsed.subgraphs[0].inputs, parsed.subgraphs[0].outputs
    inputs = [made("TensorMap", name=b"x", tensorIndex=source)]
    outputs = [made("TensorMap", name=b"y%d" % index, tensorIndex=index) for index in results]
    parsed.signatureDefs = [made("SignatureDef", signatureKey=b"f", inputs=inputs, outputs=outputs)]

    tool = quantizer.Quantizer(bytearray(packed(parsed)), recipe.static_wi8_ai8())
    ranges = tool.calibrate({"f": [{"x": sample} for sample in samples]}, num_threads=1)
    output.write_bytes(tool.quantize(ranges).quantized_model)


def with_onnxruntime(model: Path, samples: np.ndarray, output: Path) -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    from onnxruntime import InferenceSession, quantization

    (source,) = InferenceSession(model, providers=["CPUExecutionProvider"]).get_inputs()
    feeds = ({source.name: sample} for sample in samples)

    class Reader(quantization.CalibrationDataReader):
        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(feeds, None)

    quantization.quantize_static(model, output, Reader())


def with_snugnet(model: Path, samples: np.ndarray, output: Path) -> None:
    snugnet.quantize(model, samples, output)


def real_outputs(model: Path, samples: np.ndarray) -> np.ndarray:
    build = snugnet.compile(model, target="host")
    port, stored = build.report["outputs"][0], build.run(samples)[0].astype(float)
    return stored if port["scale"] is None else (stored - port["zero_point"]) * port["scale"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "calibration", "unseen"):
        parser.add_argument(name, type=Path)
    given = parser.parse_args()

    shape = snugnet.compile(given.model).report["inputs"][0]["shape"]
    calibration, unseen = (
        np.load(path).reshape(-1, *shape).astype(np.float32)
        for path in (given.calibration, given.unseen)
    )
    expected = real_outputs(given.model, unseen)
    peer = with_onnxruntime if given.model.suffix == ".onnx" else with_ai_edge_quantizer
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, given.model.name)
        for tool in (peer, with_snugnet):
            start = time.process_time()
            tool(given.model, calibration, output)
            seconds = time.process_time() - start
            error = np.sqrt(np.mean((real_outputs(output, unseen) - expected) ** 2))
            print(f"{tool.__name__}: RMS error {error:.4f}, in {seconds:.0f} s of this process")


if __name__ == "__main__":
    main()
