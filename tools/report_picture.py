"""Remake docs/report.png: the top of the report for a small image classifier. It needs Chromium."""

import shutil
import sys
import tempfile
from pathlib import Path

import snugnet
from browser import start_browser

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from support.models import Model  # noqa: E402


def network():
    """Its weights are random, since the picture shows only memory."""
    model = Model()
    x = model.conv(model.input((1, 64, 64, 3), name="image"), 8, stride=2, activation="relu")
    for channels in (16, 32):
        x = model.conv(model.depthwise(x, activation="relu"), channels, 1, activation="relu")
        x = model.depthwise(x, stride=2, activation="relu")
    model.dense(model.pool("average", model.conv(x, 64, 1, activation="relu"), 8), 10)
    return model


def main():
    chromium = shutil.which("chromium") or sys.exit("chromium is not on the PATH")
    with tempfile.TemporaryDirectory() as folder, start_browser(chromium) as browser:
        snugnet.compile(network().save(Path(folder, "net.tflite")), target="cortex-m4").save(folder)
        browser.open(Path(folder, "net.html"), width=960, height=618)
        (ROOT / "docs" / "report.png").write_bytes(browser.screenshot())


if __name__ == "__main__":
    main()
