"""`--report`: a result as one page that needs no network and no scripts."""

from __future__ import annotations

import heapq
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np

from owca_plugin.errors import StoreError
from owca_plugin.face import Face, Track
from owca_plugin.files import PathLike, write_atomically
from owca_plugin.output import charts
from owca_plugin.output.pages import check_report
from owca_plugin.output.thumbnails import heat_map, thumbnails
from owca_plugin.selection.result import Selection

if TYPE_CHECKING:
    from owca_plugin.grouping.result import Grouping

MOST_PICTURES = 2500
MOST_CARDS = 1000
_MOST_LISTED = 20_000
_LARGE, _SMALL = 144, 64


class _Pictures:
    """Hands out the page's allowance of pictures, first come first served."""

    def __init__(self) -> None:
        self.sides: dict[Face, int] = {}

    def want(self, faces: list[Face], side: int) -> None:
        for face in faces:
            if face in self.sides or len(self.sides) < MOST_PICTURES:
                self.sides[face] = max(side, self.sides.get(face, 0))


def write_report(result: Selection | Grouping, path: PathLike) -> None:
    """Write the page. It holds pictures of the faces, so share it as you would share them.

    Raises:
        UsageError: A file is there that isn't an earlier report.
    """
    check_report(path)
    pictures = _Pictures()
    if isinstance(result, Selection):
        view = _selection_view(result, pictures)
    else:
        view = _grouping_view(result, pictures)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"n": "{:,}".format, "distance": "{:.3g}".format, "clock": _clock}
    page = templates.get_template(f"{result.kind}.html").render(
        result=result,
        chart=charts.asked_per_block(result.blocks) if result.blocks else None,
        pictures=thumbnails(pictures.sides),
        **view,
    )
    try:
        write_atomically(Path(path), page.encode())
    except OSError as error:
        raise StoreError(f"can't write the report {path}: {error.strerror}") from None


def _selection_view(result: Selection, pictures: _Pictures) -> dict[str, Any]:
    members = result.members
    shared = sorted(
        (c for c in result.clusters if len(c.members) > 1), key=lambda c: -len(c.members)
    )
    alone = [cluster.members[0] for cluster in result.clusters if len(cluster.members) == 1]
    closest = heapq.nlargest(12, (m for m in members if m.behind), key=lambda m: m.distance)
    singles = {
        "special": [m.face for m in alone if not (m.poor or m.undecided)],
        "poor": [m.face for m in alone if m.poor],
        "undecided": [m.face for m in alone if m.undecided],
    }
    cards = shared[:MOST_CARDS]
    pictures.want([face for m in closest for face in (m.face, m.behind) if face], _LARGE)
    pictures.want([cluster.kept for cluster in cards], _LARGE)
    pictures.want([face for faces in singles.values() for face in faces[:200]], _LARGE)
    each = max(1, (MOST_PICTURES - len(pictures.sides)) // max(1, len(cards)))
    for most in (each, 60):
        for cluster in cards:
            pictures.want([m.face for m in cluster.members if m.behind][:most], _SMALL)
    pictures.want([face for faces in singles.values() for face in faces], _LARGE)
    return {
        "faces": len(members),
        "cards": cards,
        "uncarded": shared[MOST_CARDS:][: _MOST_LISTED // 4],
        "shared": len(shared),
        "singles": singles,
        "closest": closest,
        "most_names": _MOST_LISTED // max(4, len(cards)),
        "scatter": _scatter(result),
    }


def _scatter(result: Selection) -> charts.Svg | None:
    members = result.members
    vectors = [member.face.vector for member in members]
    if not members or any(vector is None or len(vector) != 2 for vector in vectors):
        return None
    place = {member.face: i for i, member in enumerate(members)}
    centres = [place[member.behind or member.face] for member in members]
    return charts.scatter(np.array(vectors, float), np.array(centres))


def _grouping_view(result: Grouping, pictures: _Pictures) -> dict[str, Any]:
    people, codebook = result.people[:MOST_CARDS], result.codebook[:40]
    pictures.want([face for area in codebook for face in area.faces[:10]], _SMALL)
    pictures.want([person.best[0] for person in people], _LARGE)
    pictures.want([face for person in people for face in person.best], _LARGE)
    tracks = [track for person in result.people for track in person.tracks]
    lengths: dict[str, float] = {}
    for track in tracks:
        lengths[track.source] = max(lengths.get(track.source, 0.1), track.end or 0)
    return {
        "faces": sum(track.length for track in tracks),
        "tracks": len(tracks),
        "people": [(person, _timelines(person.tracks, lengths)) for person in people],
        "most_names": _MOST_LISTED // max(4, len(people)),
        "codebook": codebook,
        "person_of": {
            track: n for n, person in enumerate(result.people, 1) for track in person.tracks
        },
        "matrix": heat_map(result.weights.values) if len(result.weights.tracks) > 1 else None,
    }


def _timelines(
    tracks: list[Track], lengths: dict[str, float]
) -> dict[str, list[tuple[Track, float, float]]]:
    """For each video, its tracks with their left edges and widths, in percent."""
    timelines: dict[str, list[tuple[Track, float, float]]] = {}
    for track in tracks:
        if track.start is not None and track.end is not None:
            scale = 100 / lengths[track.source]
            span = (
                track,
                round(track.start * scale, 2),
                round((track.end - track.start) * scale, 2),
            )
            timelines.setdefault(track.source, []).append(span)
    return timelines


def _clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds, 1), 60)
    return f"{minutes:.0f}:{rest:04.1f}"
