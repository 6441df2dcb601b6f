"""A table's rows as faces, and the rule that finds their vectors and ids.

A table's numbers fall into sets: each column of lists, each run of numbered columns such as v0 to
v127, the columns x, y and z, and all the others together. The vector is the one set with the most
signs of an embedding, which are its title and its length. A tie is refused.
"""

from __future__ import annotations

import re
from collections import Counter
from copy import copy
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from owca_plugin.errors import InputError
from owca_plugin.face import Face, Floats, digest
from owca_plugin.inputs.sources import Source
from owca_plugin.inputs.tables.columns import (
    EMBEDDING_LENGTH,
    ID_TITLE,
    SAMPLE_ROWS,
    Column,
    Table,
    is_number,
    spelled,
)
from owca_plugin.inputs.tables.formats import open_table
from owca_plugin.plugins.contracts import Embedder, Provider

_SUMMARY = re.compile(r"((grand |sub)?totals?|sum|mean|average):?", re.I)
_ADVICE = "choose with `vector_column` and `id_column`"


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class RowFace(Face):
    """A row of a table that has other columns than the vector's, such as one of labels."""

    beside: Table = field(repr=False)
    """Those other columns, which all the table's rows share."""
    index: int = field(repr=False)


def faces_of_table(
    source: Source,
    provider: Provider,
    vector_column: str | None,
    id_column: str | None,
) -> list[Face]:
    table = open_table(source.content, source.name)
    ids, values, beside = _read_points(table, vector_column, id_column)
    if values.dtype.kind != "f":
        values = values.astype(float)
    # Row sums find both faults without a mask as large as the table.
    squares = np.einsum("ij,ij->i", values, values, dtype=float)
    if not (finite := np.isfinite(squares)).all():
        raise table.error(int(finite.argmin()), "it has a NaN, infinite or missing value")
    if _needs_directions(provider) and not squares.all():
        raise table.error(int(squares.argmin()), "it is a zero vector, which has no cosine")
    rows = zip(ids, values, strict=True)
    if not beside.columns:
        return [Face(id, digest(row.data), id, row) for id, row in rows]
    return [
        RowFace(id, digest(row.data), id, row, beside=beside, index=index)
        for index, (id, row) in enumerate(rows)
    ]


def face_of_row(name: str, row: Any, provider: Provider) -> Face:
    try:
        vector = np.array(row, dtype=float, ndmin=1)
    except (TypeError, ValueError):
        raise InputError(f"row {name}: it is not a list of numbers") from None
    if vector.ndim != 1 or not vector.size or not np.isfinite(vector).all():
        raise InputError(f"row {name}: it must be one row of numbers, none NaN or infinite")
    if _needs_directions(provider) and not vector.any():
        raise InputError(f"row {name}: it is a zero vector, which has no cosine")
    return Face(name, digest(vector.data), name, vector)


def _needs_directions(provider: Provider) -> bool:
    return (
        isinstance(provider, Embedder) and provider.metric == "cosine" and not provider.reads_pixels
    )


class _Points(NamedTuple):
    """A table's rows: a name and a vector for each."""

    names: list[str]
    values: Floats
    beside: Table
    """The columns that could hold labels."""


def _read_points(table: Table, vector_column: str | None, id_column: str | None) -> _Points:
    ids = table.ids if id_column is None else table.named(id_column)[0]
    columns = table.columns if vector_column is None else table.named(vector_column)
    columns = [column for column in columns if column is not ids]
    vector = _vector(table, columns) if vector_column is None else columns
    values = table.matrix(vector)
    if vector_column is None and (strays := _strays(vector, values[:SAMPLE_ROWS])):
        cause = f"column {spelled(strays)} may be ids, a box or a score, or part of the vector"
        raise table.error(0, f"{cause} {spelled(vector)}: {_ADVICE}")

    naming = [c for c in table.columns if c not in vector and _may_name_rows(c)]
    ids = ids or max(naming, key=lambda column: _fitness_as_ids(column, len(values)), default=None)
    names = ids.texts() if ids else [""] * len(values)
    if len(names) != len(values):
        raise InputError(f"{table.name} has {len(names)} ids for {len(values)} vectors: {_ADVICE}")
    if table.lines and id_column is None and _SUMMARY.fullmatch(names[-1]):
        raise table.error(-1, f"{names[-1]!r} may sum up the others: delete the row, or rename it")
    others = [c for c in table.columns if c not in vector and c.title and c.kind != "list"]
    # Copies, since a column of text is a view that would keep the whole file in memory.
    beside = [Column(c.title, copy(c.cells)) for c in others if len(c.cells) == len(values)]
    names = [name or str(number) for number, name in enumerate(names, 1)]
    return _Points(names, values, Table(table.name, beside))


def _vector(table: Table, columns: list[Column]) -> list[Column]:
    runs = Counter(column.run for column in columns if column.kind == "number")
    sets: dict[Column | str, list[Column]] = {}
    for column in columns:
        if column.kind == "list":
            sets[column] = [column]
        elif column.run == "xyz" or (column.run and runs[column.run] > 1):
            sets.setdefault(column.run, []).append(column)
        elif column.kind == "number":
            sets.setdefault("", []).append(column)
    if not table.columns:
        raise InputError(f"{table.name} has no list of records or of vectors at its top level")
    if not sets:
        raise InputError(f"{table.name} has no column of numbers: it has {spelled(table.columns)}")
    most = max(map(_signs, sets.values()))
    best = [candidate for candidate in sets.values() if _signs(candidate) == most]
    if len(best) == 1 and best[0][0].is_titled_as_place and best[0][0].kind == "list":
        cause = f"its only vector is {spelled(best[0])}, which seems to say where a face is"
        raise InputError(f"{table.name}: {cause}: save embeddings as lists, or {_ADVICE}")
    if len(best) > 1:
        options = " or ".join(map(spelled, best[:6]))
        raise InputError(f"{table.name}: the vector may be {options}: {_ADVICE}")
    return best[0]


def _signs(columns: list[Column]) -> int:
    is_long = max(len(columns), columns[0].list_length) >= EMBEDDING_LENGTH
    return is_long + all(column.is_titled_as_vector for column in columns)


def _strays(columns: list[Column], values: Floats) -> list[Column]:
    """Where titles don't tell, the columns whose numbers are unlike the rest."""
    count, run = len(columns), columns[0].run
    if count < 2 or run not in ("", "#") or not np.isfinite(values).all():
        return []
    whole = (values % 1 == 0).all(axis=0) & values.any(axis=0)
    among_fractions = whole & (values % 1).any()
    if count >= EMBEDDING_LENGTH:
        # No value of an embedding is three times the largest in its middle half, on average.
        sizes = np.abs(values).mean(axis=0)
        stray = among_fractions | (sizes > 3 * (sizes[count // 4 : -count // 4].max() or np.inf))
    else:
        stray = np.zeros(count, bool)
    if not run and len(values) > 2:  # ids are whole and distinct, and stand at either end
        steps = np.diff(np.sort(values, axis=0), axis=0)
        signs = np.sum([among_fractions, (steps == 1).all(axis=0), [count > 2] * count], axis=0)
        stray[[0, -1]] |= (whole & steps.all(axis=0) & (signs >= 2))[[0, -1]]
    return [column for column, is_stray in zip(columns, stray, strict=True) if is_stray]


def _may_name_rows(column: Column) -> bool:
    is_first_with_no_header = column.title == "1" and not column.is_titled
    is_serial = is_first_with_no_header and all(map(str.isdigit, column.texts(SAMPLE_ROWS)))
    return column.kind == "name" or is_serial


def _fitness_as_ids(column: Column, rows: int) -> tuple[bool, bool, int, bool]:
    names = set(column.texts(SAMPLE_ROWS))
    is_titled = bool(ID_TITLE.fullmatch(column.title))
    return len(column.cells) == rows, is_titled, len(names), not all(map(is_number, names))
