"""`owca cache`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from owca_plugin.cli import options
from owca_plugin.cli.help import Command
from owca_plugin.cli.terminal import count, say, say_json

if TYPE_CHECKING:
    from owca_plugin.oracle.stores.cache import Cache


@click.group()
def cache() -> None:
    """See or clear the cache."""


@cache.command(cls=Command, epilog="owca cache info")
@options.cache
@options.as_json
def info(cache: Path | None, as_json: bool) -> None:
    """Show what the cache holds, and this month's spend."""
    found = open_cache(cache).summary()
    if as_json:
        return say_json(found)
    spent = ", ".join(f"{name} {count(calls, 'call')}" for name, calls in found["spent"].items())
    say(
        f"{found['folder']} ({found['bytes'] / 1e6:.1f} MB, format {found['format']})",
        f"  paid answers  {found['paid_answers']:,}",
        f"  free answers  {found['free_answers']:,}",
        f"  spent in {found['month']}  {spent or 'nothing'}",
    )


@cache.command(cls=Command, epilog="owca cache clear --paid")
@options.cache
@click.option("--paid", is_flag=True, help="Also delete the answers that were paid for.")
def clear(cache: Path | None, paid: bool) -> None:
    """Delete the free answers, embeddings among them. The month's spend stays."""
    store = open_cache(cache)
    say(f"Deleted {count(store.clear(paid=False), 'free answer')}")
    if paid:
        say(f"Deleted {count(store.clear(paid=True), 'paid answer')}")


def open_cache(folder: Path | None) -> Cache:
    from owca_plugin.oracle.stores.cache import Cache, default_folder

    return Cache(folder or default_folder())


COMMANDS = (cache,)
