"""The report as one page of HTML, which needs no network. `page/` holds its parts."""

from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from snugnet.gpu.placement import PlacedKernels
from snugnet.graph.tensor import describe_type
from snugnet.pipeline import Compilation
from snugnet.report.html.cpu import describe_cpu
from snugnet.report.html.gpu import describe_gpu
from snugnet.report.timing import at_clock, in_milliseconds
from snugnet.support.text import counted, printable


def render_html(compilation: Compilation, report: Mapping[str, Any]) -> str:
    """`report` is the build's summary."""
    if isinstance(compilation.schedule, PlacedKernels):
        template, parts = "gpu.html", describe_gpu(compilation.schedule)
    else:
        template, parts = "cpu.html", describe_cpu(compilation)
    return _environment().get_template(template).render(report=report, **parts)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__name__, "page"),
        autoescape=True,
        finalize=_visible,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters.update(counted=counted, number="{:,.0f}".format, share=_share)
    environment.filters.update(in_milliseconds=in_milliseconds, at_clock=at_clock)
    environment.globals.update(describe_type=describe_type, verbatim=_verbatim)
    return environment


def _visible(value: object) -> object:
    """Escaping would let through what reorders or hides the text around a name."""
    return printable(value) if type(value) is str else value


def _share(part: float, whole: float) -> str:
    share = part / whole if whole else 0
    return "<0.1%" if 0 < share < 0.001 else f"{share:.1%}"


def _verbatim(name: str) -> Markup:
    return Markup(files(__name__).joinpath("page", name).read_text(encoding="utf-8"))
