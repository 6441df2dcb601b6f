"""Scores a result against labels, by the criteria of both papers."""

from __future__ import annotations

import json
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from owca_plugin.errors import InputError, UsageError
from owca_plugin.files import PathLike
from owca_plugin.result import FORMAT, Result
from owca_plugin.studies.labels import plain, read_labels, read_names
from owca_plugin.studies.scores import grouping_scores, wrong_ids

Document = Mapping[str, Any]


def evaluate(
    result: Result | Document | PathLike,
    labels: Mapping[str, str] | PathLike = "folders",
    special: Collection[str] | PathLike | None = None,
) -> dict[str, Any]:
    """VQ-faces' Table 1, adjusted Rand and BCubed scores; for a selection, OWCA's Table 2 too.

    "with_strangers" and "split_off" list the ids of the tracks or faces that count as wrong.

    Args:
        result: A result, its JSON document, or the path of that.
        labels: "folders" for each source's top folder, a table's path, or a mapping from ids or
            sources to people.
        special: The special faces, for Eq. 6: their ids or sources, or a table's path.
    """
    if not isinstance(labels, str | os.PathLike | Mapping):
        raise UsageError('labels are "folders", a table\'s path, or a mapping from ids to people')
    document = _document(result)
    try:
        is_selection = document["kind"] == "select"
        outer, inner = ("clusters", "members") if is_selection else ("people", "tracks")
        groups = [group[inner] for group in document[outer]]
        items = [item for group in groups for item in group]
        if not items:
            raise InputError("the result has no faces to score")
        label_of = _labelled(items, labels)
        scores = grouping_scores([[label_of[item["id"]] for item in group] for group in groups])
        scores |= wrong_ids([[item["id"] for item in group] for group in groups], label_of)
        if not is_selection:
            if special is not None:
                raise UsageError("special faces belong to a selection, and this is a grouping")
            return {"kind": "group", **scores}
        return {"kind": "select", **_table_2(document, items, label_of, special), **scores}
    except (KeyError, TypeError) as error:
        raise InputError(f"this is not a whole owca result ({error!r})") from None


def _table_2(
    document: Document,
    members: list[Document],
    label_of: dict[str, str],
    special: Collection[str] | PathLike | None,
) -> dict[str, Any]:
    clusters, ledger = document["clusters"], document["ledger"]
    found = [cluster["members"][0] for cluster in clusters if cluster["special"]]
    if isinstance(special, str | os.PathLike):
        special = read_names(Path(special), _names(members))
    listed = None if special is None else set(map(plain, special))
    hits = sum(bool(_names([member]) & (listed or set())) for member in found)
    return {
        "faces_in": len(members),
        "faces_out": len(clusters),
        "people_in": len(set(label_of.values())),
        "people_out": len({label_of[cluster["kept"]] for cluster in clusters}),
        "bound": ledger["bound"],
        "asked": ledger["asked"],
        "seconds_a_call": ledger["provider_seconds"] / ledger["calls"] if ledger["calls"] else None,
        "special_in": None if listed is None else len(listed),
        "special_out": len(found),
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


def _names(items: list[Document]) -> set[str]:
    return {plain(item[field]) for item in items for field in ("id", "source")}


def _labelled(items: list[Document], labels: Mapping[str, str] | PathLike) -> dict[str, str]:
    if labels == "folders":
        has_folder_tracks = any(item.get("faces", 1) > 1 for item in items)
        for source in (item["source"] for item in items):
            # With no slash it can only be a folder's own track, and not a file or a row.
            is_folder = has_folder_tracks and not Path(source).suffix
            if "/" not in source and not is_folder:
                raise InputError(f"{source} is in no folder that could name its person: give a CSV")
        return {item["id"]: item["source"].partition("/")[0] for item in items}
    if isinstance(labels, Mapping):
        table = {plain(str(name)): label for name, label in labels.items()}
    else:
        table = read_labels(Path(labels), _names(items))
    label_of = {i["id"]: table.get(plain(i["id"]), table.get(plain(i["source"]))) for i in items}
    if missing := [name for name, label in label_of.items() if label is None]:
        others = f" and {len(missing) - 1} more have" if len(missing) > 1 else " has"
        raise InputError(f"{missing[0]}{others} no label")
    return {name: str(label) for name, label in label_of.items()}
