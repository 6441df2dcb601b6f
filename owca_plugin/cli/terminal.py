"""Text, tables and progress bars. Users' text is never read as markup or as control codes."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click

from owca_plugin.output.words import count as count


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def say(*lines: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    for line in lines:
        click.echo(printable(line).encode(encoding, "replace").decode(encoding))


def say_json(document: Any) -> None:
    click.echo(json.dumps(document, indent=1))


def say_table(headings: Sequence[str], rows: Iterable[Sequence[object]], *, words: int = 1) -> None:
    """The first `words` columns are aligned left, and the rest right."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for place, heading in enumerate(headings):
        table.add_column(
            Text(heading), justify="left" if place < words else "right", overflow="fold"
        )
    for row in rows:
        table.add_row(*(Text("\n".join(map(printable, cell(value).split("\n")))) for value in row))
    Console(width=None if sys.stdout.isatty() else 160).print(table)


def cell(value: object) -> str:
    if value is None:
        return "-"
    return f"{value:.4g}" if isinstance(value, float) else str(value)


@contextmanager
def progress(description: str) -> Iterator[Callable[..., None]]:
    """A bar on standard error, if that is a terminal. Call it with what is done, and the total."""
    if not sys.stderr.isatty():
        yield lambda *step: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as bars:
        task = bars.add_task(description, total=None)
        yield lambda done, total: bars.update(task, completed=done, total=total)


def with_flags(message: str, owca: click.Command) -> str:
    """The library names a setting by its Python keyword, and here it is a flag."""
    commands = owca.commands.values() if isinstance(owca, click.Group) else [owca]
    flags = {flag for command in commands for each in command.params for flag in each.opts}

    def as_flag(keyword: re.Match[str]) -> str:
        flag = "--" + keyword[1].replace("_", "-")
        return flag if flag in flags else keyword[0]

    return re.sub(r"`([a-z_]+)`", as_flag, message)
