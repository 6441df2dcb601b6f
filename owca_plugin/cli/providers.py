"""`owca providers`."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from owca_plugin.cli import options
from owca_plugin.cli.help import Command
from owca_plugin.cli.terminal import say, say_json, say_table

if TYPE_CHECKING:
    from owca_plugin.plugins.contracts import Component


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


COMMANDS = (providers,)
