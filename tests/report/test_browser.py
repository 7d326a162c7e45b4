"""The report's page in a headless Chromium, with a real mouse and keyboard."""

import re

import pytest

import snugnet
from browser import start_browser
from snugnet.support.text import printable
from support import needs
from support.models import Model
from support.pages import residual, two_pools
from support.subgraphs import Nesting

HOSTILE_NAME = (
    "</script><script>window.ran=1</script>\"'><img src=x onerror=window.ran=1>"
    "<!--&amp;{{7*7}}${1}\\\n\u2028\u202eé語"
)
SHIFT, CONTROL = 8, 2


@pytest.fixture(scope="module")
def browser():
    with start_browser(needs.program("chromium")) as started:
        yield started


@pytest.fixture
def show(browser, tmp_path):
    """Opens a model's page. It must fetch nothing and log nothing, to the end of the test."""

    def open_page(model, scheme="light", **options):
        build = snugnet.compile(model.save(tmp_path / "net.tflite"), **options)
        build.save(tmp_path)
        browser.open(tmp_path / "net.html", scheme=scheme)
        return build.report

    yield open_page
    browser.evaluate("null")
    assert not browser.reported("Runtime.exceptionThrown", "Log.entryAdded")
    assert len(browser.reported("Network.requestWillBeSent")) == 1


def texts(browser, selector):
    return browser.evaluate(f"[...document.querySelectorAll('{selector}')].map(e => e.textContent)")


def tip_at(browser, across, down, selector=".pool"):
    browser.mouse("Moved", browser.point(selector, across, down))
    return texts(browser, "#tip:not([hidden]) div")


def click(browser, selector):
    browser.evaluate(f"document.querySelector('{selector}').scrollIntoView({{block: 'center'}})")
    point = browser.point(selector, 0.5, 0.5)
    browser.drag(point, point)


def drawing(browser):
    browser.mouse("Moved", {"x": 1, "y": 1})
    return browser.evaluate("document.querySelector('.pool').toDataURL()")


def tall_filter(rows, layers, name="signal"):
    model = Model()
    x = model.input((1, rows, 8, 4), name=name)
    for _ in range(layers):
        x = model.conv(x, 8)
    model.conv(x, 1, stride=2)
    return model


def running_row(browser, across):
    return int(re.search(r"on rows? (\d+)", tip_at(browser, across, 0.2, "#stages")[0])[1])


def test_hovering_names_a_tensor_and_names_stay_text(browser, show):
    show(tall_filter(40, 2, HOSTILE_NAME))
    name, about, place, turn = next(
        tip for down in range(1, 10) if len(tip := tip_at(browser, 0.058, down / 10)) == 4
    )
    assert (name, about) == (printable(HOSTILE_NAME), "int8[1,40,8,4], 1,280 bytes")
    assert re.fullmatch(r"\d+ bytes at offset [\d,]+: rows? .* of 40", place)
    assert turn == "Before the run; 1,280 bytes are alive"

    assert texts(browser, "#edges .name")[0] == printable(HOSTILE_NAME)
    assert browser.evaluate("[window.ran, document.images.length]") == [None, 0]


@pytest.mark.sweep
def test_zooming_and_moving_over_thousands_of_blocks(browser, show):
    show(tall_filter(250, 8), optimize="ram", stream_input=True)
    boxes = "JSON.parse(picture.textContent).pools[0].boxes.length / 6"
    assert browser.evaluate(boxes) > 2000

    def rows_shown():
        return [running_row(browser, across) for across in (0.1, 0.95)]

    whole, (first, last) = drawing(browser), rows_shown()
    browser.drag(browser.point(".pool", 0.5, 0.5), browser.point(".pool", 0.6, 0.5))
    low, high = rows_shown()
    assert first < low < high < last and high - low < (last - first) / 5
    assert drawing(browser) != whole

    ends = browser.point(".pool", 0.9, 0.5), browser.point(".pool", 0.1, 0.5)
    browser.drag(*ends, modifiers=SHIFT)
    assert rows_shown()[0] > (low + high) / 2

    browser.call("Input.dispatchKeyEvent", type="keyDown", key="0")
    assert drawing(browser) == whole

    browser.mouse("Wheel", ends[1], deltaX=0, deltaY=-100, modifiers=CONTROL)
    assert rows_shown()[1] < last * 0.8
    click(browser, "#show-all")
    assert drawing(browser) == whole


def test_two_pools_the_peak_and_the_layers(browser, show, tmp_path):
    report = show(residual(), "dark", target="cortex-m4", board=two_pools(tmp_path))
    assert texts(browser, "figcaption b") == ["fast", "slow"]
    assert browser.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(21, 24, 28)"

    by_turns = drawing(browser)
    click(browser, "[value=time]")
    assert drawing(browser) != by_turns
    click(browser, "[value=turns]")
    click(browser, "#to-peak")
    turn, alive = tip_at(browser, 0.527, 0.2, "#stages")
    assert turn.startswith(f"{report['peak']['index']} {report['peak']['operator']} is running")
    assert alive == f"{report['peak']['live_bytes']:,} bytes are alive"

    click(browser, "#layers th:nth-child(7) button")
    multiplies = sorted((layer["multiplies"] for layer in report["layers"]), reverse=True)
    expected = [f"{count:,}" if count else "" for count in multiplies]
    assert texts(browser, "#layers tbody td:nth-child(7)") == expected


def only_a_view():
    model = Model()
    model.reshape(model.input((1, 4, 2)), (1, 8))
    return model


def a_branch():
    model = Nesting("int8")
    coding = {"scale": 0.04, "zero_point": -9}
    x = model.input((1, 6, 6, 4), **coding)

    def arm(inner, value):
        return [inner.conv(value, 4, **coding)]

    model.if_(model.plain_input((), "bool"), [x], arm, arm)
    return model


@pytest.mark.parametrize(
    ("model", "target", "layers"),
    [
        (only_a_view, "generic", 0),
        (only_a_view, "opencl", 1),
        (a_branch, "cortex-m4", 3),
        (lambda: residual("float32", HOSTILE_NAME), "opencl", 6),
    ],
)
def test_unusual_builds_draw(browser, show, model, target, layers):
    show(model(), target=target)
    assert len(texts(browser, "#layers tbody tr")) == layers
    if texts(browser, ".pool"):
        click(browser, "#to-peak")
        assert "bytes are alive" in tip_at(browser, 0.5, 0.5)[-1]
