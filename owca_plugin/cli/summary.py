"""A result in a few lines."""

from __future__ import annotations

import math
from collections import Counter
from typing import TYPE_CHECKING

from owca_plugin.cli.terminal import count, say

if TYPE_CHECKING:
    from owca_plugin.face import Track
    from owca_plugin.grouping.result import Grouping
    from owca_plugin.result import Result
    from owca_plugin.selection.result import Selection

_BARS = "▁▂▃▄▅▆▇█"
_MOST_BARS, _MOST_LINES = 60, 10


def of_selection(result: Selection) -> None:
    alone = [cluster.members[0] for cluster in result.clusters if len(cluster.members) == 1]
    kinds = Counter("poor" if m.poor else "undecided" if m.undecided else "special" for m in alone)
    among = ", ".join(f"{number:,} {kind}" for kind, number in kinds.items())
    kept = f"Kept {len(result.clusters):,} of {count(result.ledger.faces, 'face')}"
    say(f"{kept} ({among})" if among else kept)
    costs(result, f"{result.strategy} strategy")
    largest = sorted(result.clusters, key=lambda cluster: -len(cluster.members))
    _list([f"{c.kept.id}: {count(len(c.members), 'face')}" for c in largest[:5]], len(largest))
    _left_out(result)


def of_grouping(result: Grouping) -> None:
    tracks = sum(len(person.tracks) for person in result.people)
    poor = f" ({len(result.poor):,} of them poor)" if result.poor else ""
    say(f"{count(len(result.people), 'person', 'people')} in {count(tracks, 'track')}{poor}")
    costs(result, f"{result.proximity} proximity, {result.solver} solver")
    lines = []
    for number, person in enumerate(result.people[: 2 * _MOST_LINES], 1):
        some = ", ".join(map(_where, person.tracks[:3])) + (", ..." if person.tracks[3:] else "")
        lines.append(f"{result.label(number)}: {count(len(person.tracks), 'track')}: {some}")
    _list(lines, len(result.people))
    _left_out(result)


def _where(track: Track) -> str:
    return (
        track.id if track.start is None else f"{track.source} {track.start:.1f}-{track.end:.1f} s"
    )


def costs(result: Result, method: str) -> None:
    ledger, blocks = result.ledger, result.blocks
    guide = f" guided by {result.guide}" if result.guide else ""
    attempts = f" in {count(ledger.attempts, 'attempt')}" if ledger.attempts else ""
    say(
        f"  provider   {result.provider}{guide}, threshold {result.threshold:g}, {method}",
        f"  asked      {ledger.asked:,} distances of a bound of {ledger.bound:,}; "
        f"the guide ranked {ledger.guide_distances:,} for free",
        f"  calls      {ledger.calls:,}{attempts}, and {ledger.cache_hits:,} from the cache",
    )
    if ledger.asked:
        span = math.ceil(len(blocks) / _MOST_BARS)
        shares = [block.asked / block.bound for block in blocks]
        peaks = [max(shares[start : start + span]) for start in range(0, len(shares), span)]
        bars = "".join(_BARS[round(peak * (len(_BARS) - 1))] for peak in peaks)
        busiest = max(blocks, key=lambda block: block.asked)
        say(f"  per block  {bars}  at most {busiest.asked:,} of {busiest.bound:,}")


def _left_out(result: Result) -> None:
    if result.skipped:
        say(f"Skipped {len(result.skipped):,}")
        # One of each reason first, so that a rare one isn't buried.
        firsts = {entry.reason: entry for entry in reversed(result.skipped)}
        entries = list(dict.fromkeys([*reversed(firsts.values()), *result.skipped]))
        _list([f"{source}: {reason}" for source, reason in entries[:_MOST_LINES]], len(entries))
    if result.ignored:
        say(f"Ignored {count(result.ignored, 'other file or folder', 'other files or folders')}")


def _list(lines: list[str], total: int) -> None:
    say(*(f"    {line}" for line in lines))
    if total > len(lines):
        say(f"    ... and {total - len(lines):,} more, which --json lists")
