"""TensorFlow Lite Micro's outputs, and comparing with them."""

import numpy as np

from support import needs


def micro_outputs(content, samples, arena_bytes=32 << 20):
    """Each output, with the same leading axis of runs as the samples."""
    runtime = needs.package("tflite_micro.python.tflite_micro.runtime")
    count = len(runtime.convert_bytearray_to_object(content).subgraphs[0].outputs)
    interpreter = runtime.Interpreter.from_bytes(content, arena_size=arena_bytes)

    runs = []
    for sample in _each_run(samples):
        for number, value in enumerate(sample):
            interpreter.set_input(np.asarray(value), number)
        interpreter.invoke()
        runs.append([interpreter.get_output(number).copy() for number in range(count)])
    return [np.stack(output) for output in zip(*runs, strict=True)]


def litert_outputs(content, samples):
    """The same from LiteRT's reference kernels, for the types that Micro lacks."""
    litert = needs.package("ai_edge_litert.interpreter")
    kernels = litert.OpResolverType.BUILTIN_REF
    interpreter = litert.Interpreter(model_content=content, experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()

    runs = []
    for sample in _each_run(samples):
        for details, value in zip(interpreter.get_input_details(), sample, strict=True):
            interpreter.set_tensor(details["index"], np.asarray(value))
        interpreter.invoke()
        runs.append([interpreter.get_tensor(d["index"]) for d in interpreter.get_output_details()])
    return [np.stack(output) for output in zip(*runs, strict=True)]


def _each_run(samples):
    """A model without inputs runs once."""
    return zip(*samples, strict=True) if samples else [()]


def assert_same(actual, expected):
    """Integers must be equal, and floats close."""
    assert len(actual) == len(expected)
    for number, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.kind == "f":
            tolerance = 1e-5 * np.abs(wanted).max()
            np.testing.assert_allclose(got, wanted, 1e-5, tolerance, err_msg=f"output {number}")
        else:
            np.testing.assert_array_equal(got, wanted, err_msg=f"output {number}")
