"""From the shared options to an oracle, a way of reading, and the outputs."""

from __future__ import annotations

import gc
import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import click

from owca_plugin.cli import exports, terminal
from owca_plugin.errors import BudgetSpent, InputError, UsageError
from owca_plugin.face import Loaded
from owca_plugin.inputs.reader import Reading
from owca_plugin.inputs.tables.saved_model import saved_model
from owca_plugin.oracle.oracle import Oracle
from owca_plugin.oracle.parts import DEFAULT_PROVIDER
from owca_plugin.run import Estimate, dry_run

T = TypeVar("T")

_ORACLE_OPTIONS = (
    "options detector guide record replay models max_calls monthly_calls concurrency agreement"
)
_READING_OPTIONS = ("fps", "workers", "exclude", "vector_column", "id_column")
_CONTENTS = ("clusters", "people", "matches", "names")
"""Every kind of result has one of these, which is empty if no face was usable."""
_FILING_OPTIONS = ("min_size", "only_best", "portraits")


def open_oracle(given: dict[str, Any]) -> Oracle:
    return Oracle(
        given["provider"] or DEFAULT_PROVIDER,
        cache=False if given.get("no_cache") else given["cache"],
        **{name: given.get(name) for name in _ORACLE_OPTIONS.split()},
    )


class Session:
    """One command's oracle and options, from reading its inputs to delivering its result."""

    def __init__(self, given: dict[str, Any], oracle: Oracle, reading: dict[str, Any]) -> None:
        self.oracle, self.as_json, self.is_dry = oracle, given["as_json"], given["dry_run"]
        self._given, self._reading = given, reading

    def run(self, job: Callable[..., T], inputs: Any, **settings: Any) -> T:
        """Call a public function that reads inputs. A dry run prints its estimate, and exits."""
        with terminal.progress("Reading") as advance:
            call = partial(job, inputs, self.oracle, progress=advance, **self._reading, **settings)
            outcome = dry_run(call) if self.is_dry else call()
        if isinstance(outcome, Estimate):
            self.estimate(outcome)
            raise click.exceptions.Exit
        return outcome

    def load(self, loader: Callable[..., Loaded[T]], inputs: Any, **settings: Any) -> Loaded[T]:
        loaded = self.run(loader, inputs, **settings)
        if not loaded:
            refuse_nothing(loaded.skipped)
        return loaded

    def estimate(self, estimate: Estimate) -> None:
        """What `--dry-run` prints."""
        faces, bound, calls = estimate
        provider, caps = self.oracle.provider, self.oracle.caps
        limits = (calls, caps.max_calls, caps.monthly_calls)
        paid = 0 if provider.free else min(limit for limit in limits if limit is not None)
        price = provider.settings.get("price")
        cost = None if price is None else round(paid * price, 6)
        if self.as_json:
            figures = {"faces": faces, "bound": bound, "most_paid_calls": paid, "most_cost": cost}
            terminal.say_json(
                {"format": 1, "kind": "dry-run", "provider": provider.name, **figures}
            )
            return
        at_a_cost = "" if cost is None else f", costing at most {cost:g}"
        terminal.say(
            f"Nothing was sent. The input has {terminal.count(faces, 'face')}.",
            f"Paid calls: at most {paid:,} to {provider.name}{at_a_cost}, before retries.",
            f"Distances: at most {bound:,}, which is Eq. 5's bound.",
        )

    def deliver(self, result: Any, summarise: Callable[[Any], None]) -> None:
        """Files come first, as copying names the people. A fault in one never costs the result."""
        if not any(getattr(result, name, None) for name in _CONTENTS):
            refuse_nothing(result.skipped)
        notes: list[str] = []
        try:
            notes += self._write_files(result)
        finally:
            if self.as_json:
                result.write_json(sys.stdout.buffer)
                sys.stdout.flush()
            else:
                summarise(result)
                terminal.say(*notes)
        if result.stopped:
            raise BudgetSpent(f"the result is partial: {result.stopped}")

    def _write_files(self, result: Any) -> Iterator[str]:
        """Write what was asked for, and yield a line about each."""
        if folder := self._given.get("copy_to"):
            from owca_plugin.output.copies import copy_to

            how = {name: self._given[name] for name in _FILING_OPTIONS if name in self._given}
            yield f"{terminal.count(copy_to(result, folder, **how), 'picture')} in {folder}"
        if path := self._given["report"]:
            from owca_plugin.output.report import write_report

            write_report(result, path)
            yield f"Report in {path}"
        yield from exports.write_exports(result, self._given)


@contextmanager
def open_session(given: dict[str, Any], inputs: tuple[Path, ...]) -> Iterator[Session]:
    """Everything that can be found wrong before a call is, here."""
    reading = {name: given[name] for name in _READING_OPTIONS if name in given}
    Reading(**reading)
    if missing := [path for path in given.get("exclude", ()) if not path.exists()]:
        raise UsageError(f"--exclude {missing[0]} doesn't exist")
    if folder := given.get("copy_to"):
        from owca_plugin.output.copies import check_destination

        check_destination(folder, inputs)
        reading["exclude"] += (folder,)
    if report := given.get("report"):
        from owca_plugin.output.guard import check_report

        check_report(report, given["record"] or os.environ.get("OWCA_RECORD"))
    exports.check_exports(given, inputs)
    if model := saved_model(inputs):
        given = given | {"provider": given["provider"] or model.metric}
    with ExitStack() as stack:
        oracle = stack.enter_context(open_oracle(given))
        if folder and not oracle.provider.reads_pixels:
            raise UsageError("--copy-to copies pictures; for a table's rows, use --json or --csv")
        if given.get("xmp") and not oracle.provider.reads_pixels:
            raise UsageError("--xmp writes beside photos; for a table's rows, use --csv")
        if given["scheduler"]:
            from owca_plugin.inputs.cluster import dask_executor

            reading["executor"], threads = stack.enter_context(dask_executor(given["scheduler"]))
            reading["workers"] = reading["workers"] or threads
        # The command ends by saying which cap was spent, so the oracle needn't say it too.
        caps = logging.getLogger("owca_plugin.oracle.caps")
        stack.callback(caps.setLevel, caps.level)
        caps.setLevel(logging.ERROR)
        # A large run makes millions of objects that live to its end, so sweeping finds nothing.
        stack.callback(gc.set_threshold, *gc.get_threshold())
        gc.set_threshold(100_000, 50, 100)
        yield Session(given, oracle, reading)


def refuse_nothing(skipped: list[Any]) -> None:
    if not skipped:
        raise InputError("the input holds no picture or video")
    others = f", and {len(skipped) - 1} more were skipped" if len(skipped) > 1 else ""
    raise InputError(f"no usable face: {skipped[0].source}: {skipped[0].reason}{others}")
