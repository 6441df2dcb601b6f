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
from typing import Any

import click

from owca_plugin.cli import options
from owca_plugin.cli.help import Command, reword

_SECONDS = click.FloatRange(0)
_SETTINGS = ("gallery", "threshold", "save", "fps", "ignore", "insecure", "gap", "patience")


def _boxes(context: object, parameter: object, values: tuple[str, ...]) -> list[tuple[int, ...]]:
    try:
        return [tuple(map(int, value.split(","))) for value in values]
    except ValueError:
        raise click.BadParameter("give four whole numbers of pixels, as in 0,0,200,150") from None


@click.command(
    cls=Command,
    epilog="owca watch rtsp://camera.local/stream --gallery faces --save shots",
    context_settings={"allow_extra_args": True},  # click would quote them, password and all
)
@click.argument("source", envvar="OWCA_SOURCE")
@click.option(
    "--gallery",
    type=click.Path(),
    metavar="DIR",
    help="Name visitors from this folder, which has a subfolder for each person, or from a table "
    "or a postgresql:// address.",
)
@click.option(
    "--save", type=options.FOLDER, metavar="DIR", help="Keep each visit's best shot in this folder."
)
@options.fps
@click.option(
    "--rotate",
    type=click.Choice([90, 180, 270]),
    help="Turn the picture clockwise by this many degrees.",
)
@click.option(
    "--ignore",
    multiple=True,
    callback=_boxes,
    metavar="LEFT,TOP,RIGHT,BOTTOM",
    help="Take no face in this part of the picture for a visitor, as with a portrait or a screen. "
    "It is in pixels, like an event's box, and can be given several times.",
)
@click.option(
    "--insecure",
    is_flag=True,
    help="Accept any TLS certificate, such as one that the camera signed itself.",
)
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
    help="Let an event wait for this long for a name.",
)
@options.threshold
@options.agreement
@options.provider
def watch(source: str, rotate: int | None, **given: Any) -> None:
    """Print a line of JSON when someone arrives in front of a camera, gets a name, or leaves.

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
        settings = {name: given[name] for name in _SETTINGS}
        events = watch_source(source, oracle, rotate=rotate or 0, stop=stop, **settings)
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


reword(
    watch,
    threshold="Give a name only at this distance or less. Lower is stricter. [default: a rule that "
    "allows for what the gallery holds]",
    options="Set an option of the provider.",
    concurrency="Make at most this many paid calls at once. [default: up to four lookups]",
)

COMMANDS = (watch,)
