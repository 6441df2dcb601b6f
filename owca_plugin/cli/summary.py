"""A result in a few lines."""

from __future__ import annotations

from typing import TYPE_CHECKING

from owca_plugin.cli.terminal import say
from owca_plugin.output.words import count, what_was_read, what_was_trusted

if TYPE_CHECKING:
    from owca_plugin.face import Track
    from owca_plugin.grouping.result import Grouping
    from owca_plugin.inputs.embed import Embeddings
    from owca_plugin.oracle.ledger import Ledger
    from owca_plugin.result import Result
    from owca_plugin.selection.result import Selection

_MOST_LINES = 10
_WHY_KEPT_ALONE = {
    "special": "unlike any other",
    "poor": "too small or blurred to compare",
    "undecided": "not compared, because the calls ran out",
}


def of_selection(result: Selection) -> None:
    members, clusters = result.members, result.clusters
    read = what_was_read(member.face for member in members)
    say(f"Kept {len(clusters):,} of {count(len(members), 'face')} in {read}.")
    for reason, faces in result.kept_alone().items():
        if faces:
            say(f"  Kept as {_WHY_KEPT_ALONE[reason]}: {len(faces):,}")
    if result.forgotten:
        say(f"  Forgotten for want of room, so look-alikes were kept too: {result.forgotten:,}")
    largest = sorted(clusters, key=lambda cluster: -len(cluster.members))[:5]
    lines = [f"{c.kept.id} stands for {count(len(c.members), 'face')}" for c in largest]
    listing(lines, len(clusters))
    left_out(result)
    costs(result)


def of_grouping(result: Grouping) -> None:
    tracks = [track for person in result.people for track in person.tracks]
    people = count(len(result.people), "person", "people")
    say(f"Found {people} in {what_was_read(face for track in tracks for face in track.faces)}.")
    if once := sum(len(person.tracks) == 1 for person in result.people):
        poor = f", of whom {len(result.poor):,} too small or blurred to compare"
        say(f"  Seen only once: {once:,}{poor if 0 < len(result.poor) <= once else ''}")
    lines = []
    for number, person in enumerate(result.people[:_MOST_LINES], 1):
        some = ", ".join(map(where, person.tracks[:3])) + (", ..." if person.tracks[3:] else "")
        seen_in = what_was_read(face for track in person.tracks for face in track.faces)
        lines.append(f"{result.label(number)}, in {seen_in}: {some}")
    listing(lines, len(result.people))
    left_out(result)
    costs(result)


def where(track: Track) -> str:
    return (
        track.id if track.start is None else f"{track.source} {track.start:.1f}-{track.end:.1f} s"
    )


def costs(result: Result, comparison: str = "") -> None:
    """Money first, then the free work, then the bound."""
    ledger = result.ledger
    say(f"Paid calls: {paid_calls(ledger, result.provider)}.{comparison}")
    if trust := what_was_trusted(result):
        say(trust)
    free = {
        f"from {result.provider}": ledger.calls - ledger.paid_calls - ledger.replayed_calls,
        "from the recording": ledger.replayed_calls,
        "from the cache": ledger.cache_hits,
    }
    work = [f"{count(number, 'answer')} {source}" for source, number in free.items() if number]
    if embedded := ledger.guide_embeddings + ledger.guide_cache_hits:
        work.append(f"{count(embedded, 'face')} read by {result.guide}")
    if ledger.guide_distances and result.guide != result.provider:
        work.append(f"{count(ledger.guide_distances, 'pair')} ranked to choose what to ask")
    if work:
        say(f"Free work: {', '.join(work)}.")
    say(
        f"Distances: {ledger.asked:,} asked of {result.provider} at a threshold of "
        f"{result.threshold:.4g}, within Eq. 5's bound of {ledger.bound:,}."
    )


def paid_calls(ledger: Ledger, provider: str) -> str:
    if not ledger.attempts:
        return "none"
    cost = f", costing {ledger.cost:,.6g}" if ledger.cost else ""
    failed = ledger.attempts - ledger.paid_calls
    retries = f", and {count(failed, 'request')} that failed" if failed else ""
    return f"{ledger.paid_calls:,} to {provider}{cost}{retries}"


def left_out(result: Result | Embeddings) -> None:
    if result.skipped:
        say(f"Skipped {len(result.skipped):,}:")
        # One of each reason first, so that a rare one isn't buried.
        firsts = {entry.reason: entry for entry in reversed(result.skipped)}
        entries = list(dict.fromkeys([*reversed(firsts.values()), *result.skipped]))
        listing([f"{source}: {reason}" for source, reason in entries[:_MOST_LINES]], len(entries))
    if result.ignored:
        say(f"Ignored {count(result.ignored, 'other file or folder', 'other files or folders')}.")


def listing(lines: list[str], total: int) -> None:
    say(*(f"    {line}" for line in lines))
    if total > len(lines):
        say(f"    ... and {total - len(lines):,} more, which --json lists")
