"""`owca watch`."""

from __future__ import annotations

import json
import os
import select
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import click

from owca_plugin.cli import options
from owca_plugin.cli.help import Command

_SECONDS = click.FloatRange(0)


@click.command(
    cls=Command,
    epilog="owca watch rtsp://camera.local/stream --gallery faces --save shots",
    context_settings={"allow_extra_args": True},  # click would quote them, password and all
)
@click.argument("source", envvar="OWCA_SOURCE")
@click.option(
    "--gallery",
    type=options.FOLDER,
    metavar="DIR",
    help="Name visitors from this folder, which has a subfolder for each person.",
)
@click.option(
    "--save", type=options.FOLDER, metavar="DIR", help="Keep each visit's best shot in this folder."
)
@options.fps
@click.option(
    "--gap",
    type=_SECONDS,
    metavar="SECONDS",
    default=2.0,
    show_default=True,
    help="End a visit when its face has been unseen for this long.",
)
@click.option(
    "--patience",
    type=_SECONDS,
    metavar="SECONDS",
    default=10.0,
    show_default=True,
    help="Let an event wait this long for a name.",
)
@options.threshold
@options.provider
def watch(source: str, save: Path | None, **given: Any) -> None:
    """Print a line of JSON when someone arrives in front of a camera, and when they leave.

    SOURCE is an RTSP or HTTP URL, a device, a file, a pipe or -. To keep a password out of the
    list of processes, put it in OWCA_SOURCE instead.
    """
    from owca_plugin.cli.session import open_oracle
    from owca_plugin.live.watch import watch as watch_source

    if click.get_current_context().args:
        raise click.UsageError("watch takes one source: run it once for each camera")
    with ExitStack() as stack:
        stop = stack.enter_context(_stop_on_request())
        oracle = stack.enter_context(open_oracle(given))
        settings = {
            name: given[name] for name in ("gallery", "threshold", "fps", "gap", "patience")
        }
        events = watch_source(source, oracle, save=save, stop=stop, **settings)
        for event in stack.enter_context(closing(events)):
            try:
                print(json.dumps(event.to_dict()), flush=True)
            except BrokenPipeError:
                # Later events, and Python's own flush at exit, now go nowhere.
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
                stop.set()


@contextmanager
def _stop_on_request() -> Iterator[threading.Event]:
    """An event that SIGTERM, Ctrl-C or the closing of our output sets. A second signal kills."""
    stop = threading.Event()

    def on_signal(number: int, frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        stop.set()

    before = {
        number: signal.signal(number, on_signal) for number in (signal.SIGTERM, signal.SIGINT)
    }
    threading.Thread(target=_notice_closed_output, args=(stop,), daemon=True).start()
    try:
        yield stop
    finally:
        stop.set()
        for number, handler in before.items():
            signal.signal(number, handler)


def _notice_closed_output(stop: threading.Event) -> None:
    """Without this, an empty scene would be watched for hours after the reader had gone."""
    if hasattr(select, "poll"):
        output = select.poll()
        output.register(1, select.POLLERR | select.POLLHUP)
        while not stop.is_set():
            if output.poll(500):
                stop.set()


COMMANDS = (watch,)
