"""Scores a result against labels, by the criteria of both papers."""

from __future__ import annotations

import json
import os
import statistics
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from owca_plugin.errors import InputError, UsageError
from owca_plugin.files import PathLike
from owca_plugin.inputs.labels import (
    FOLDERS,
    Labels,
    labels_of,
    names_of,
    plain,
    read_names,
    require_labels,
    table_path,
)
from owca_plugin.result import FORMAT, Result
from owca_plugin.studies.scores import grouping_scores, wrong_ids

Document = Mapping[str, Any]


class _Item(NamedTuple):
    id: str
    source: str


def evaluate(
    result: Result | Document | PathLike,
    labels: Labels = FOLDERS,
    special: Collection[str] | PathLike | None = None,
) -> dict[str, Any]:
    """VQ-faces' Table 1, adjusted Rand and BCubed scores; for a selection, OWCA's Table 2 too.

    "with_strangers" and "split_off" list the ids of the tracks or faces that count as wrong.

    Args:
        result: A result, its JSON document, or the path of that.
        labels: "folders" for each source's top folder, a sequence with a person for each of
            `result.faces`, the name of a column of the table that was read, a table's path, or a
            mapping from ids or sources to people.
        special: The special faces, for Eq. 6: their ids or sources, or a table's path.
    """
    document = _document(result)
    try:
        is_selection = document["kind"] == "select"
        outer, inner = ("clusters", "members") if is_selection else ("people", "tracks")
        groups = [group[inner] for group in document[outer]]
        items = [item for group in groups for item in group]
        if not items:
            raise InputError("the result has no faces to score")
        label_of = _labelled(result, items, labels)
        scores = grouping_scores([[label_of[item["id"]] for item in group] for group in groups])
        scores |= wrong_ids([[item["id"] for item in group] for group in groups], label_of)
        if not is_selection:
            if special is not None:
                raise UsageError("special faces belong to a selection, and this is a grouping")
            return {"kind": "group", **scores}
        return {"kind": "select", **_table_2(document, items, label_of, special), **scores}
    except (KeyError, TypeError) as error:
        raise InputError(f"this is not a whole owca result ({error!r})") from None


def costs(document: Document) -> dict[str, Any]:
    """The figures of OWCA's Table 2 that need no labels, from the JSON of a selection."""
    clusters, ledger = document["clusters"], document["ledger"]
    return {
        "faces_in": sum(len(cluster["members"]) for cluster in clusters),
        "faces_out": len(clusters),
        "bound": ledger["bound"],
        "asked": ledger["asked"],
        "seconds_a_call": ledger["provider_seconds"] / ledger["calls"] if ledger["calls"] else None,
        "special_out": sum(bool(cluster["special"]) for cluster in clusters),
    }


def _table_2(
    document: Document,
    members: list[Document],
    label_of: dict[str, str],
    special: Collection[str] | PathLike | None,
) -> dict[str, Any]:
    clusters = document["clusters"]
    found = [cluster["members"][0] for cluster in clusters if cluster["special"]]
    if isinstance(special, str | os.PathLike):
        special = read_names(Path(special), names_of(_named(members)))
    listed = None if special is None else set(map(plain, special))
    hits = sum(bool(names_of([face]) & (listed or set())) for face in _named(found))
    return {
        **costs(document),
        "people_in": len(set(label_of.values())),
        "people_out": len({label_of[cluster["kept"]] for cluster in clusters}),
        "special_in": None if listed is None else len(listed),
        "special_hit_ratio": 100 * hits / len(found) if listed is not None and found else None,
        "misclassified": sum(
            label_of[member["id"]] != label_of[cluster["kept"]]
            for cluster in clusters
            for member in cluster["members"]
        ),
    }


def _document(result: Result | Document | PathLike) -> Document:
    if isinstance(result, Result):
        return result.to_dict()
    document: Any = result
    if not isinstance(result, Mapping):
        try:
            document = json.loads(Path(result).read_bytes())
        except OSError as error:
            raise InputError(f"can't read {result}: {error.strerror}") from None
        except ValueError:
            raise InputError(f"{result} is not JSON: save a result with --json") from None
    if not isinstance(document, Mapping) or document.get("kind") not in ("select", "group"):
        raise InputError("this is not the result of owca select or owca group")
    if (version := document.get("format", FORMAT)) != FORMAT:
        raise InputError(f"the result has format {version}, from a newer owca: upgrade owca")
    return document


def _labelled(result: object, items: list[Document], labels: Labels) -> dict[str, str]:
    """The person of each of the result's faces or tracks, by its id."""
    if isinstance(labels, str) and labels == FOLDERS:
        found = _top_folders(items)
    elif isinstance(labels, Mapping) or table_path(labels):
        found = labels_of(_named(items), labels)
    elif isinstance(result, Result):
        found = _in_input_order(result, items, labels)
    else:
        raise UsageError(
            "a result's JSON has neither the order nor the columns of its input, so `labels` must "
            'be "folders", a mapping from ids to people, or the path of a table that exists'
        )
    return require_labels(_named(items), found)


def _in_input_order(result: Any, items: list[Document], labels: Labels) -> list[str | None]:
    """A track is the person that most of its faces are."""
    label_of = dict(zip(result.faces, labels_of(result.faces, labels), strict=True))
    if result.kind == "select":
        by_id = {face.id: label for face, label in label_of.items()}
    else:
        tracks = (track for person in result.people for track in person.tracks)
        by_id = {t.id: statistics.mode(map(label_of.get, t.faces)) for t in tracks}
    return [by_id[item["id"]] for item in items]


def _top_folders(items: list[Document]) -> list[str | None]:
    has_folder_tracks = any(item.get("faces", 1) > 1 for item in items)
    for source in (item["source"] for item in items):
        # With no slash it can only be a folder's own track, and not a file or a row.
        if "/" not in source and not (has_folder_tracks and not Path(source).suffix):
            raise InputError(f"{source} is in no folder that could name its person: give `labels`")
    return [item["source"].partition("/")[0] for item in items]


def _named(items: list[Document]) -> list[_Item]:
    return [_Item(item["id"], item["source"]) for item in items]
