"""Drive a headless Chromium through its debugging protocol, over a pair of pipes."""

import base64
import json
import os
import select
import subprocess
import tempfile
from contextlib import contextmanager

_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --hide-scrollbars --remote-debugging-pipe"
)
_ON_DESCRIPTORS_3_AND_4 = 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1'
_PATIENCE_SECONDS = 120


@contextmanager
def start_browser(program):
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        command = [program, *_FLAGS.split(), *as_root, f"--user-data-dir={profile}"]
        with subprocess.Popen(
            ["sh", "-c", _ON_DESCRIPTORS_3_AND_4, "sh", *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        ) as process:
            try:
                yield Browser(process)
            finally:
                process.terminate()


class Browser:
    """One tab. `events` holds what its page has reported since it was opened."""

    def __init__(self, process):
        self._process, self._unread, self._calls, self._session = process, b"", 0, {}
        self.events = []
        tab = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **tab, flatten=True)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")

    def call(self, method, **parameters):
        self._calls += 1
        message = {"id": self._calls, "method": method, "params": parameters, **self._session}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        self._process.stdin.flush()
        while (reply := self._receive()).get("id") != self._calls:
            pass
        if "error" in reply:
            raise RuntimeError(f"{method}: {reply['error']}")
        return reply["result"]

    def open(self, path, *, width=1100, height=800, scheme="light"):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.call("Emulation.setEmulatedMedia", features=features)
        self.events.clear()
        self.call("Page.navigate", url=path.resolve().as_uri())
        while not self.reported("Page.loadEventFired"):
            self._receive()

    def reported(self, *methods):
        return [event["params"] for event in self.events if event["method"] in methods]

    def evaluate(self, expression):
        """After the page has drawn what is pending."""
        frames = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"
        script = f"{frames}.then(() => {expression})"
        reply = self.call(
            "Runtime.evaluate", expression=script, awaitPromise=True, returnByValue=True
        )
        if "exceptionDetails" in reply:
            raise RuntimeError(reply["exceptionDetails"])
        return reply["result"].get("value")

    def point(self, selector, across, down):
        """A place in an element, given as parts of its width and height."""
        box = self.evaluate(
            f"document.querySelector('{selector}').getBoundingClientRect().toJSON()"
        )
        return {"x": box["x"] + across * box["width"], "y": box["y"] + down * box["height"]}

    def mouse(self, kind, point, **details):
        self.call("Input.dispatchMouseEvent", type=f"mouse{kind}", **point, **details)

    def drag(self, start, end, **details):
        for kind, point in (("Pressed", start), ("Moved", end), ("Released", end)):
            self.mouse(kind, point, button="left", clickCount=1, **details)

    def screenshot(self):
        self.evaluate("null")
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])

    def _receive(self):
        pipe = self._process.stdout
        while b"\0" not in self._unread:
            is_ready = select.select([pipe], [], [], _PATIENCE_SECONDS)[0]
            if not is_ready or not (more := os.read(pipe.fileno(), 1 << 20)):
                raise RuntimeError("the browser does not answer")
            self._unread += more
        text, _, self._unread = self._unread.partition(b"\0")
        message = json.loads(text)
        if "method" in message:
            self.events.append(message)
        return message
