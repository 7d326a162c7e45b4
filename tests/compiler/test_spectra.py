"""Spectra in the forms that TensorFlow's converter and PyTorch's exporters write."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import snugnet
from snugnet.job import Job
from snugnet.options import Options
from snugnet.runners import start_runner
from support.builds import assert_matches_micro, compile_model, run_on_target
from support.models import Model
from support.onnx_graphs import OnnxGraph, assert_matches_runtime, operator_names
from support.reference import assert_same, litert_outputs
from support.spectra import add_inverse_stft, add_mel, add_stft, complex_tensor, flex_options
from support.verify import verify

TWO = np.float32(2)


def sweep(*values):
    return pytest.param(*values, marks=pytest.mark.sweep)


def log_mel(samples=2560, items=1, is_centred=False):
    """With its power spelled out as Keras does."""
    m = Model("float32")
    x = m.input((items, samples))
    if is_centred:
        amounts, shape = m.integers([(0, 0), (48, 48)]), (items, samples + 96)
        x = m.unchanged("MIRROR_PAD", [x, amounts], shape, "MirrorPadOptions", mode=0)
    z = add_stft(m, x, 96, 64, 128)
    parts = [m.apply(name, [z], m.tensor(z.shape)) for name in ("REAL", "IMAG")]
    size = m.curve("SQRT", m.add(*(m.curve("SQUARE", part) for part in parts)))
    m.mean(add_mel(m, m.multiply(size, size), 16), [1])
    return m


def torch_stft(g, x, size, step, margins=None, mode="reflect"):
    """As the older exporter writes it, whose signal lacks the last axis."""
    if margins:
        x = g.add("Pad", x, [0, margins[0], 0, margins[1]], mode=mode)
    taper = np.hanning(size + 2)[1:-1].astype("float32")
    return g.add(
        "Transpose", g.add("STFT", x, np.int64(step), taper, np.int64(size)), perm=[0, 2, 1, 3]
    )


def compiled(path, target="generic", **options):
    compilation = Job(path, target, "net", Options(**options)).compile()
    verify(compilation.graph)
    return compilation


def refusal(path):
    with pytest.raises(snugnet.UnsupportedError) as raised:
        snugnet.compile(path)
    return str(raised.value)


@pytest.mark.parametrize(
    ("target", "items", "is_centred"),
    [
        ("generic", 1, True),
        sweep("cortex-m4", 1, False),
        sweep("cortex-m55", 1, True),
        sweep("host", 2, True),
    ],
)
def test_a_log_mel_front_end_streams_by_frames(target, items, is_centred):
    m = log_mel(items=items, is_centred=is_centred)
    compilation = compile_model(m.content(), target, stream_input=True, optimize="ram")
    samples = m.samples(2)
    assert_same(run_on_target(compilation.code, samples), litert_outputs(m.content(), samples))

    assert operator_names(compilation)[-6:-3] == ["frames", "real_fft", "power"]
    pushed_row = 0 if items == 1 else 4 * 2560  # A batch arrives an item at a time.
    assert compilation.schedule.ram_bytes < 2500 + pushed_row


@pytest.mark.parametrize("spelling", ["sum", sweep("norm"), sweep("parts")])
def test_each_spelling_of_a_magnitude_is_one_layer(tmp_path, spelling):
    g = OnnxGraph()
    z = g.add("Div", torch_stft(g, g.input([1, 512]), 64, 32, (32, 32)), np.float32(8))
    if spelling == "norm":
        y = g.add("ReduceL2", z, axes=[-1], keepdims=0)
    elif spelling == "sum":
        y = g.add("Sqrt", g.add("ReduceSum", g.add("Pow", z, TWO), [-1], keepdims=0))
    else:
        parts = [g.add("Gather", z, np.int64(part), axis=3) for part in range(2)]
        y = g.add("Sqrt", g.add("Add", *(g.add("Pow", part, TWO) for part in parts)))
    g.add("Transpose", y, perm=[0, 2, 1])

    names = operator_names(assert_matches_runtime(g.save(tmp_path / "net.onnx")))
    assert names == ["frames", "real_fft", *["div"] * (spelling == "parts"), "magnitude"]


def test_the_root_of_a_negative_part_is_not_undone_by_a_square(tmp_path):
    g = OnnxGraph()
    real = g.add("Gather", torch_stft(g, g.input([1, 64]), 16, 16), np.int64(0), axis=3)
    g.add("Pow", g.add("Sqrt", real), TWO)
    code = compiled(g.save(tmp_path / "net.onnx")).code
    assert np.isnan(start_runner(code).run([-np.ones((1, 64), "float32")])[0][0, 0]).all()


@pytest.mark.parametrize(
    ("samples", "size", "step", "margins", "mode"),
    [
        (96, 32, 16, (16, 16), "reflect"),
        sweep(96, 16, 16, (40, 55), "reflect"),  # Some frames lie wholly in the mirror image.
        sweep(48, 64, 16, (20, 30), "reflect"),  # One frame passes both ends.
        sweep(96, 32, 24, (5, 70), "constant"),
        sweep(96, 16, 48, (3, 0), "edge"),
        sweep(101, 32, 20, None, None),
        sweep(101, 32, 20, (16, 16), "reflect"),
    ],
)
def test_frames_meet_any_padding(tmp_path, samples, size, step, margins, mode):
    g = OnnxGraph()
    torch_stft(g, g.input([1, samples]), size, step, margins, mode)
    assert_matches_runtime(g.save(tmp_path / "net.onnx"), stream_input=True)


@pytest.mark.parametrize(("error", "sign"), [(0, -1), sweep(0, 1), (1e-4, -1)])
def test_convolutions_by_cosines_and_sines_become_an_fft(error, sign):
    """As Keras' STFTSpectrogram converts. Its own filters are rounded too coarsely, and stay."""
    m, taper = Model("float32"), np.hanning(48)
    x, phases = m.reshape(m.input((1, 320)), (1, 1, 320, 1)), np.outer(range(33), range(48)) / 64
    parts = []
    for wave in (np.cos(2 * np.pi * phases), sign * np.sin(2 * np.pi * phases)):
        weights = (taper * wave + error * m.rng.random(wave.shape))[:, None, :, None]
        part = m.conv(x, 33, (1, 48), stride=(1, 16), padding="same", weights=weights, bias=0)
        parts.append(m.transpose(m.reshape(part, (1, 20, 33)), (0, 2, 1)))
    m.transpose(m.add(m.curve("SQUARE", parts[0]), parts[1]), (0, 2, 1))

    names = operator_names(assert_matches_micro(m, "generic"))
    assert names[:3] == ["frames", "real_fft", "magnitude"] if not error else "frames" not in names
    assert "transpose" not in names


def test_samples_are_converted_and_scaled_as_they_stream(tmp_path):
    g = OnnxGraph()
    x = g.add("Div", g.add("Cast", g.input([1, 4096], "int16"), to=1), np.float32(32768))
    size = g.add("ReduceL2", torch_stft(g, x, 64, 32, (32, 32)), axes=[-1], keepdims=0)
    g.add("ReduceMean", size, axes=[2])
    path = g.save(tmp_path / "net.onnx")
    assert assert_matches_runtime(path, stream_input=True, optimize="ram").schedule.ram_bytes < 1500


@pytest.mark.parametrize(("is_centred", "hop"), [(False, 1), sweep(True, 1), sweep(True, 3)])
def test_windows_share_their_frames(is_centred, hop):
    content = log_mel(1280, is_centred=is_centred).content()
    whole, sliding = (compile_model(content, "generic", hop=each) for each in (None, hop))
    assert sliding.signal.hop_shape == (1, hop, 64)
    assert sliding.model.trimmed.multiplies == whole.graph.multiplies
    assert sliding.graph.multiplies < whole.graph.multiplies * (hop + 3) / 20

    signal = np.random.default_rng(0).uniform(-1, 1, 48 * 64).astype("float32")
    windows = sliding_window_view(np.pad(signal, (1280, 0)), 1280)[64 * hop :: 64 * hop, None]
    actual = run_on_target(sliding.code, [signal.reshape(-1, 1, hop, 64)])
    assert_same(actual, litert_outputs(content, [windows.copy()]))


@pytest.mark.parametrize(("size", "step"), [(64, 32), sweep(64, 24)])
def test_an_inverse_stft_streams_by_frames(size, step):
    m = Model("float32")
    m.inputs.append(z := complex_tensor(m, (1, 30, size // 2 + 1)))
    output = add_inverse_stft(m, z, size, step)
    compilation = compile_model(m.content(), "generic")
    assert operator_names(compilation) == ["inverse_real_fft", "overlap_add"]

    parts, expected = m.values((1, *z.shape, 2), "float32"), np.zeros((1, *output.shape), "float32")
    for number, frame in enumerate(np.fft.irfft(parts[0, 0] @ [1, 1j], size)):
        expected[0, 0, number * step :][:size] += frame
    assert_same(run_on_target(compilation.code, [parts]), [expected])


@pytest.mark.sweep
def test_check_follows_complex_values_and_tensorflows_own_operators(tmp_path):
    """The phase of the first bin depends on the sign of a zero, so only the layers agree."""
    m = Model("float32")
    z = add_stft(m, m.input((1, 256)), 48, 16, 48)
    z = m.apply("CUSTOM:Conj", [z], complex_tensor(m, z.shape), custom_options={})
    angle = m.apply("CUSTOM:Angle", [z], m.tensor(z.shape), custom_options={})
    path = m.save(tmp_path / "net.tflite", [z, angle, add_inverse_stft(m, z, 48, 16)])
    report = snugnet.compile(path).check()
    assert report["agrees"] and "NumPy" in report["reference"]


@pytest.mark.parametrize(
    ("name", "lengths", "options", "reason"),
    [
        ("RFFT2D", [8], None, "[8] is no fft_length for [2, 8]"),
        ("RFFT2D", [1, -8], None, "[1, -8] is no fft_length for [2, 8]"),
        ("RFFT2D", [1, 2**20], None, "its length is 1,048,576, not 1 to 65,536"),
        ("CUSTOM:FlexIRFFT", [8], flex_options("IRFFT", {}), "float32 to complex64 is not"),
        ("CUSTOM:FlexStridedSlice", [0], b"\x07", "its options hold no attributes"),
        ("TILE", [1, 1], None, "its inputs give float32, but its output is complex64"),
        ("SUM", [0], None, "it is not supported on complex64"),
    ],
)
def test_a_tflite_operator_that_does_not_fit_is_refused(tmp_path, name, lengths, options, reason):
    m = Model("float32")
    inputs, z = [m.input((2, 8)), m.integers(lengths)], complex_tensor(m, (2, 8))
    m.apply(name, inputs, z, custom_options=options)
    assert reason in refusal(m.save(tmp_path / "net.tflite"))


@pytest.mark.parametrize(
    ("name", "shape", "operands", "attributes", "reason"),
    [
        ("DFT", [1, 8, 3], [], {}, "[1, 8, 3] does not end in an axis of one or two parts"),
        ("DFT", [1, 8, 1], [np.int64(0)], {}, "its dft_length is 0"),
        ("DFT", [1, 8, 1], [[4, 4]], {}, "its dft_length holds 2 values, not one"),
        ("DFT", [1, 8, 2], [], {"axis": -1}, "its axis is the last"),
        ("DFT", [1, 8, 2], [], {"onesided": 1}, "a one-sided transform needs real values"),
        ("DFT", [1, 8, 1], [], {"onesided": 1, "inverse": 1}, "inverse needs complex values"),
        ("STFT", [1, 8, 1], [np.int64(-2)], {}, "its frame_step is -2"),
        ("STFT", [1, 8], [np.int64(2), "", np.int64(9)], {}, "but the signal only 8"),
        ("STFT", [1, 8], [np.int64(2), np.ones(3, "f"), np.int64(4)], {}, "shape [3], not [4]"),
    ],
)
def test_an_onnx_operator_that_does_not_fit_is_refused(
    tmp_path, name, shape, operands, attributes, reason
):
    g = OnnxGraph()
    g.add(name, g.input(shape), *operands, **attributes)
    assert reason in refusal(g.save(tmp_path / "net.onnx"))
