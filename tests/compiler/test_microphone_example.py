"""`examples/microphone_to_word.py`, as a user runs it, and the sound files that it reads."""

import re
import runpy
import struct
import subprocess
import sys

import numpy as np
import pytest

import snugnet
from support import needs
from support.builds import WARNINGS, check
from support.needs import ROOT

SCRIPT = ROOT / "examples" / "microphone_to_word.py"
_INTEGERS, _FLOATS, _MU_LAW = 1, 3, 7


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(SCRIPT))


def printed_by(folder, *words):
    command = [sys.executable, SCRIPT, *words]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def wav(samples, rate, width=2, coding=_INTEGERS, *, is_extensible=False):
    """The samples are [time, channel]. An odd chunk comes first, as editors leave them."""
    if coding == _FLOATS:
        data = samples.astype(f"<f{width}").tobytes()
    else:
        stored = np.rint(samples * 2 ** (8 * width - 1)).astype("<i4") + 128 * (width == 1)
        data = stored.reshape(-1, 1).view(np.uint8)[:, :width].tobytes()

    channels, frame = samples.shape[1], samples.shape[1] * width
    tag = 0xFFFE if is_extensible else coding
    header = struct.pack("<HHIIHH", tag, channels, rate, rate * frame, frame, 8 * width)
    header += struct.pack("<HHIH14x", 22, 8 * width, 3, coding) * is_extensible
    chunks = ((b"LIST", b"odd"), (b"fmt ", header), (b"data", data))
    body = b"".join(name + struct.pack("<I", len(x)) + x + bytes(len(x) % 2) for name, x in chunks)
    return b"RIFF" + struct.pack("<I", 4 + len(body)) + b"WAVE" + body


def tone(rate, channels=1):
    return np.tile(np.sin(2 * np.pi * 440 * np.arange(rate // 10) / rate)[:, None] / 2, channels)


@pytest.mark.sweep
def test_it_tells_its_own_sounds_apart_on_a_cortex_m4(tmp_path):
    needs.package("unicorn")
    printed = printed_by(tmp_path)
    assert "Playing: rising, hiss, falling\n" in printed
    assert "Heard: rising, hiss, falling\n" in printed
    assert int(re.search(r"RAM: ([\d,]+) bytes", printed)[1].replace(",", "")) < 20_000
    assert list(tmp_path.iterdir()) == []


@pytest.mark.sweep
def test_it_hears_a_stereo_recording_and_leaves_clean_c(example, tmp_path):
    samples = example["resampled"](example["synthetic"]([2, 1], seed=7)[0], 16000, 44100)
    (tmp_path / "a.wav").write_bytes(wav(np.stack([samples] * 2, axis=1), 44100, 3))
    printed = printed_by(tmp_path, "a.wav", "--target", "host", "--hop", "2", "--keep", "c")
    assert "Heard: falling, rising\n" in printed
    check(["cc", *WARNINGS, "-std=c99", "-fsyntax-only", "main.c", "board.c"], tmp_path / "c")


@pytest.mark.parametrize(
    "content",
    [
        wav(tone(16000), 16000),
        wav(tone(8000), 8000, 1),
        wav(tone(44100, 2), 44100, 3),
        wav(tone(48000, 6), 48000, 4, is_extensible=True),
        wav(tone(22050), 22050, 4, _FLOATS, is_extensible=True),
        wav(tone(16000, 2), 16000, 8, _FLOATS),
        re.sub(rb"(?s)data....", b"data\0\0\0\0", wav(tone(16000), 16000), count=1),
    ],
    ids=["plain", "8 bits", "24 bits", "extensible", "floats", "doubles", "unfinished"],
)
def test_every_kind_of_wav_gives_the_same_sound(example, tmp_path, content):
    (tmp_path / "a.wav").write_bytes(content)
    sound = example["read_sound"](tmp_path / "a.wav", 16000)
    np.testing.assert_allclose(sound, tone(16000)[:, 0], atol=0.02)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.wav", b"ID3 and so on", "not a RIFF WAV file"),
        ("a.wav", wav(tone(8000), 8000, 1, _MU_LAW), "compressed"),
        ("a.wav", wav(tone(8000), 8000)[:30], "damaged"),
        ("a.wav", wav(tone(8000)[:0], 8000), "no sound"),
        ("a.npz", b"PK\3\4", "not a whole NumPy file"),
    ],
    ids=["mp3", "mu-law", "cut off", "empty", "archive"],
)
def test_a_file_that_it_cannot_read_gets_its_cause(example, tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(snugnet.InputError, match=cause):
        example["read_sound"](tmp_path / name, 16000)
