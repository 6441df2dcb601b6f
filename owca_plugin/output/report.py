"""`--report`: a result as one page that needs no network and no scripts."""

from __future__ import annotations

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

import jinja2

from owca_plugin.errors import StoreError
from owca_plugin.files import PathLike, write_atomically
from owca_plugin.output import charts
from owca_plugin.output.guard import check_report
from owca_plugin.output.words import count, what_was_trusted

if TYPE_CHECKING:
    from owca_plugin.result import Result


def write_report(result: Result, path: PathLike) -> None:
    """Write the page. It holds pictures of the faces, so share it as you would share them.

    Raises:
        UsageError: A file is there that isn't an earlier report.
    """
    check_report(path)
    # Each kind of result has a module that chooses what to show, and a template that lays it out.
    view = import_module(f"{__package__}.{result.kind}_page").view(result)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"n": "{:,}".format, "counted": count, "clock": _clock}
    chart = charts.asked_per_block(result.blocks) if result.ledger.asked else None
    page = templates.get_template(f"{result.kind}.html").render(
        result=result, chart=chart, trust=what_was_trusted(result), **view
    )
    try:
        write_atomically(Path(path), page.encode(errors="backslashreplace"))
    except OSError as error:
        raise StoreError(f"can't write the report {path}: {error.strerror}") from None


def _clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds, 1), 60)
    return f"{minutes:.0f}:{rest:04.1f}"
