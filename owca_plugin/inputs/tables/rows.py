"""Rows of numbers as faces."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from owca_plugin.errors import InputError
from owca_plugin.face import Face, digest
from owca_plugin.inputs.sources import Source
from owca_plugin.inputs.tables.formats import open_sheet
from owca_plugin.inputs.tables.points import read_points
from owca_plugin.inputs.tables.sheets import Sheet
from owca_plugin.plugins.contracts import Embedder, Provider


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class RowFace(Face):
    """A row of a table that has other columns than the vector's, such as one of labels."""

    beside: Sheet = field(repr=False)
    """Those other columns, which all the table's rows share."""
    index: int = field(repr=False)


def faces_of_table(
    source: Source,
    provider: Provider,
    vector_column: str | None,
    id_column: str | None,
) -> list[Face]:
    sheet = open_sheet(source.content, source.name)
    ids, values, beside = read_points(sheet, vector_column, id_column)
    if values.dtype.kind != "f":
        values = values.astype(float)
    # Row sums find both faults without a mask as large as the table.
    squares = np.einsum("ij,ij->i", values, values, dtype=float)
    if not (finite := np.isfinite(squares)).all():
        raise sheet.error(int(finite.argmin()), "it has a NaN, infinite or missing value")
    if _needs_directions(provider) and not squares.all():
        raise sheet.error(int(squares.argmin()), "it is a zero vector, which has no cosine")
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
