"""The tutorials run as they are written, and the manual's links lead somewhere."""

import os
import re
import shlex
import subprocess
import sys

import pytest

from support import needs
from support.needs import ROOT

BLOCK = re.compile(r"(?:Save this as `(\S+)`:\n\n)?```(\w*)\n(.*?)```", re.DOTALL)
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/*.md")]


def run_page(name, folder, repeated=lambda step: False):
    """Runs all but the installation, and gives how often the last promised line was printed."""
    needs.program("arm-none-eabi-gcc")
    needs.program("qemu-system-arm")
    (folder / "examples").symlink_to(ROOT / "examples")

    _installation, *blocks = BLOCK.findall((ROOT / "docs" / name).read_text())
    script = [f'snugnet() {{ {shlex.quote(sys.executable)} -m snugnet "$@"; }}']
    for file, language, text in blocks:
        if file:
            script.append(f"printf %s {shlex.quote(text)} > {file}")
        elif language == "sh":
            script.append(text)
    script += list(filter(repeated, script))

    done = subprocess.run(
        ["bash", "-ec", "\n".join(script)],
        cwd=folder,
        env=os.environ | {"COLUMNS": "120"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout

    printed = [line.split() for line in done.stdout.splitlines()]
    promised = "".join(text for _, language, text in blocks if language == "text").splitlines()
    assert [line for line in promised if line.split() not in printed] == []
    return printed.count(promised[-1].split())


def test_the_tutorial_runs(tmp_path):
    """Its last step says to build and run the firmware again."""
    needs.package("tflite_micro")
    assert run_page("tutorial.md", tmp_path, lambda step: "qemu-system-arm" in step) == 2


@pytest.mark.sweep
def test_the_way_from_pytorch_runs(tmp_path):
    """PyTorch is too large for the tests to ask for. Any `python` on the PATH may have it."""
    needs.package("onnxruntime")
    if subprocess.run(["bash", "-c", "python -c 'import onnxscript, torch'"]).returncode:
        pytest.skip("PyTorch is not installed")
    assert run_page("pytorch.md", tmp_path) == 1


def prose(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    broken = []
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose(page)):
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{file}#{anchor}")
    assert broken == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme] == []
