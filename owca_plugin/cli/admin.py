"""`owca providers`, `owca cache` and `owca forget`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from owca_plugin.cli import options
from owca_plugin.cli.help import Command
from owca_plugin.cli.terminal import count, printable, say, say_json, say_table

if TYPE_CHECKING:
    from owca_plugin.plugins.contracts import Component
    from owca_plugin.stores.cache import Cache


@click.command(cls=Command, epilog="owca providers")
@options.models
@options.as_json
def providers(models: Path | None, as_json: bool) -> None:
    """List the providers and detectors, and whether each is ready."""
    from owca_plugin.plugins.registry import registry

    if not models and os.environ.get("OWCA_MODELS"):
        models = Path(os.environ["OWCA_MODELS"]).expanduser()
    found = {
        "providers": [_describe(each, models) for each in registry().providers.values()],
        "detectors": [_describe(each, models) for each in registry().detectors.values()],
    }
    if as_json:
        return say_json({**found, "problems": registry().problems})
    rows = [
        [
            each["name"],
            "\n".join(
                [each["about"], *(f"-o {k}: {v['help']}" for k, v in each["options"].items())]
            ),
            "\n".join(f"{name} {value:g}" for name, value in (each["thresholds"] or {}).items()),
            "ready" if each["ready"] else each["status"],
        ]
        for each in found["providers"]
    ]
    say_table(["provider", "about", "thresholds", "status"], rows, words=4)
    say("")
    rows = [[each["name"], each["about"], each["status"]] for each in found["detectors"]]
    say_table(["detector", "about", "status"], rows, words=3)


def _describe(kind: type[Component], models: Path | None) -> dict[str, Any]:
    status, thresholds = "ready", getattr(kind, "thresholds", None)
    try:
        kind(None, models).check()
    except Exception as error:  # one provider's fault must not hide the others
        status = str(error) or type(error).__name__
    return {
        "name": kind.name,
        "about": (kind.__doc__ or "").strip().partition("\n")[0],
        "free": getattr(kind, "free", True),
        "options": {
            k: {"default": v.default, "help": v.help} for k, v in kind.all_options().items()
        },
        "thresholds": thresholds
        and {"duplicate": thresholds.duplicate, "same_person": thresholds.same_person},
        "ready": status == "ready",
        "status": status,
    }


@click.group()
def cache() -> None:
    """See or clear the cache."""


@cache.command(cls=Command, epilog="owca cache info")
@options.cache
@options.as_json
def info(cache: Path | None, as_json: bool) -> None:
    """Show what the cache holds, and this month's spend."""
    found = _open(cache).summary()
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
    store = _open(cache)
    say(f"Deleted {count(store.clear(paid=False), 'free answer')}")
    if paid:
        say(f"Deleted {count(store.clear(paid=True), 'paid answer')}")


@click.command(cls=Command, epilog="owca forget people/Ann")
@click.argument("folder", type=options.FOLDER, metavar="DIR/NAME")
@click.option("--yes", is_flag=True, help="Don't ask first.")
@options.cache
def forget(folder: Path, yes: bool, cache: Path | None) -> None:
    """Delete a person's folder from a gallery, and their embeddings from the cache."""
    from owca_plugin.filing.forgetting import Forgetting

    plan, store = Forgetting(folder), _open(cache)
    say(f"This deletes {plan.folder}, and the embeddings of their faces in {store.folder}.")
    only_copies = set(plan.only_copies)
    files = [f"{path}{' (no other copy is known)' * (path in only_copies)}" for path in plan.files]
    _say_list("To be deleted", files)
    _say_list("Originals that still show them, and stay", plan.originals)
    _say_list("Other copies that still show them, and stay", plan.copies)
    if not (yes or _agrees(f"Forget {printable(plan.folder.name)}?")):
        raise click.ClickException("nothing was deleted: answer yes, or give --yes")
    erased = plan.carry_out(store)
    say(f"Deleted {count(len(plan.files), 'file')} and {count(erased, 'embedding')}")


def _say_list(heading: str, items: Sequence[object]) -> None:
    if items:
        say(f"{heading}: {count(len(items), 'file')}", *(f"    {item}" for item in items))


def _agrees(question: str) -> bool:
    try:
        return click.confirm(question)
    except click.Abort:  # Ctrl-C, or nobody is there to answer
        click.echo()
        return False


def _open(folder: Path | None) -> Cache:
    from owca_plugin.stores.cache import Cache, default_folder

    return Cache(folder or default_folder())


COMMANDS = (providers, cache, forget)
