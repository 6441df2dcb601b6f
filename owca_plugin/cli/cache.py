"""`owca cache`."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

import click

from owca_plugin.cli import options
from owca_plugin.cli.help import Command
from owca_plugin.cli.terminal import count, say, say_json
from owca_plugin.errors import UsageError


@click.group()
def cache() -> None:
    """See, clear or copy the cache."""


@cache.command(cls=Command, epilog="owca cache info")
@options.cache
@options.as_json
def info(cache: str | None, as_json: bool) -> None:
    """Show what the cache holds, and this month's spend."""
    from owca_plugin.oracle.stores.cache import open_cache

    with closing(open_cache(cache)) as opened:
        found = opened.summary()
    if as_json:
        return say_json(found)
    say(
        f"{found['folder']} ({found['bytes'] / 1e6:.1f} MB, format {found['format']})",
        f"  paid answers  {found['paid_answers']:,}",
        f"  free answers  {found['free_answers']:,}",
        f"  spent in {found['month']}  {_calls(found['spent']) or 'nothing'}",
        *(f"    by {account}  {_calls(spent)}" for account, spent in found["accounts"].items()),
    )


@cache.command(cls=Command, epilog="owca cache clear --paid")
@options.cache
@click.option("--paid", is_flag=True, help="Also delete the answers that were paid for.")
def clear(cache: str | None, paid: bool) -> None:
    """Delete the free answers, embeddings among them. The month's spend stays."""
    from owca_plugin.oracle.stores.cache import open_cache

    with closing(open_cache(cache)) as opened:
        say(f"Deleted {count(opened.clear(paid=False), 'free answer')}")
        if paid:
            say(f"Deleted {count(opened.clear(paid=True), 'paid answer')}")


@cache.command(cls=Command, epilog="owca cache copy old-cache --cache postgresql://db/owca")
@click.argument("source", metavar="SOURCE")
@options.cache
def copy(source: str, cache: str | None) -> None:
    """Add the paid answers of the cache SOURCE to this one.

    SOURCE keeps all that it has. Its count of this month's calls is not copied.
    """
    from owca_plugin.oracle.stores.cache import cache_address, open_cache

    folder = cache_address(source)
    if isinstance(folder, Path) and not (folder / "paid").is_dir():
        raise UsageError(f"{folder} is not a cache with paid answers")
    with closing(open_cache(source)) as origin, closing(open_cache(cache)) as target:
        if origin.location == target.location:
            raise UsageError(f"{origin.location} is the cache itself: name another with `cache`")
        copied = target.copy_paid_answers(origin)
    say(f"Copied {count(copied, 'paid answer')} to {target.location}")


def _calls(spent: Mapping[str, int]) -> str:
    return ", ".join(f"{name} {count(calls, 'call')}" for name, calls in spent.items())


COMMANDS = (cache,)
