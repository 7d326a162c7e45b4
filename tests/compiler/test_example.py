import numpy as np

import snugnet
from support.builds import WARNINGS, check
from support.needs import ROOT
from support.reference import micro_outputs

EXAMPLE = ROOT / "examples" / "digits"


def test_the_example_is_as_accurate_as_in_tensorflow_lite_micro(tmp_path):
    build = snugnet.compile(EXAMPLE / "digits.tflite")
    sources = [path for path in build.save(tmp_path) if path.suffix == ".c"]
    check(["cc", *WARNINGS, f"-I{tmp_path}", EXAMPLE / "main.c", *sources, "-o", "demo"], tmp_path)
    printed = check(["sh", "-c", './demo < "$0"', EXAMPLE / "unseen.txt"], tmp_path)

    rows = np.loadtxt(EXAMPLE / "unseen.txt")
    images = (np.floor(rows[:, 1:] / 16 * 255 + 0.5) - 128).astype("i1").reshape(-1, 1, 8, 8, 1)
    (scores,) = micro_outputs((EXAMPLE / "digits.tflite").read_bytes(), [images])
    right = np.sum(scores.argmax(axis=-1).ravel() == rows[:, 0])

    assert right > 0.97 * len(rows)
    assert f"{right} of {len(rows)} unseen digits" in printed
    assert f"RAM: {build.report['ram_bytes']} bytes" in printed
