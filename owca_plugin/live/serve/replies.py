"""Keeps CompreFace's reply to `recognize`, and carries it over to another picture."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any, NamedTuple

from owca_plugin.boxes import area, overlap
from owca_plugin.face import Box, Face
from owca_plugin.live.recent import Entry, Turn
from owca_plugin.live.serve.questions import Question

_EDGES = ("x_min", "y_min", "x_max", "y_max")
_LEAST_OVERLAP = 0.3
"""Two detectors frame one face differently, but their boxes share more than this."""


class _Answer(NamedTuple):
    result: dict[str, Any]
    """What the backend said of one face."""
    extras: dict[str, Any]
    """What it said beside the list of faces."""


@dataclass(frozen=True, kw_only=True)
class Reuse:
    """How far an answer may be reused. `owca serve --help` describes each setting."""

    confident: float
    ttl: float
    weak_ttl: float
    min_area: int

    def seconds_for(self, result: dict[str, Any]) -> float:
        similarity = max((subject["similarity"] for subject in result["subjects"]), default=0)
        return self.ttl if similarity >= self.confident else min(self.ttl, self.weak_ttl)

    def outgrown(self, entries: list[Entry], question: Question) -> list[Entry]:
        """The answers whose box was too small for a client, and would now be large enough."""
        return [
            entry
            for entry, box in zip(entries, _carried_boxes(entries, question), strict=True)
            if area(_edges(entry.answer.result)) < self.min_area <= area(box)
        ]


def keep_answers(turn: Turn, question: Question, content: bytes, reuse: Reuse) -> None:
    """Keep the reply only if the backend saw exactly the faces that we saw."""
    reply = json.loads(content)
    results = reply["result"]
    matches = [
        [result for result in results if overlap(_box_of(face), _edges(result)) > _LEAST_OVERLAP]
        for face in question.faces
    ]
    distinct = {id(found[0]) for found in matches if len(found) == 1}
    if not len(distinct) == len(matches) == len(results):
        return
    extras = {name: value for name, value in reply.items() if name != "result"}
    for place, (result,) in enumerate(matches):
        turn.keep(place, _Answer(result, extras), reuse.seconds_for(result))


def reused_reply(entries: list[Entry], question: Question) -> dict[str, Any]:
    """The remembered answers with this picture's boxes, largest first as CompreFace has them."""
    results = []
    for entry, box in zip(entries, _carried_boxes(entries, question), strict=True):
        result = entry.answer.result
        results.append(result | {"box": result["box"] | dict(zip(_EDGES, box, strict=True))})
    results.sort(key=lambda result: -area(_edges(result)))
    return {"result": results, **entries[0].answer.extras}


def _carried_boxes(entries: list[Entry], question: Question) -> list[Box]:
    return [
        _carry(
            _edges(entry.answer.result), _box_of(entry.face), _box_of(face), question.picture_size
        )
        for entry, face in zip(entries, question.faces, strict=True)
    ]


def _carry(theirs: Box, then: Box, now: Box, size: tuple[int, int]) -> Box:
    """Move the backend's box as ours moved: detectors frame differently, and clients check area."""

    def moved(edge: int, axis: int) -> int:
        scale = (now[axis + 2] - now[axis]) / (then[axis + 2] - then[axis])
        return min(max(round(now[axis] + (edge - then[axis]) * scale), 0), size[axis])

    left, top, right, bottom = theirs
    return moved(left, 0), moved(top, 1), moved(right, 0), moved(bottom, 1)


def _box_of(face: Face) -> Box:
    assert face.box
    return face.box


def _edges(result: dict[str, Any]) -> Box:
    left, top, right, bottom = (result["box"][edge] for edge in _EDGES)
    return left, top, right, bottom
