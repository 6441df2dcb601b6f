"""Opens a table of any format, in a file or in memory, as a `Table` of columns."""

from __future__ import annotations

import json
import zipfile
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from owca_plugin.errors import InputError, missing_extra
from owca_plugin.inputs.tables.columns import VECTOR_TITLE, Column, Table, is_number, list_length
from owca_plugin.inputs.tables.text import read_text, read_text_table

FORMATS = "CSV, .npy, .npz, JSON, JSON Lines or Parquet"


def open_table(content: Any, name: str) -> Table:
    """`content` is a path, a 2-D array, a data frame, a series or a list of records."""
    if isinstance(content, Path):
        if (read := _READERS.get(content.suffix.lower())) is None:
            raise InputError(f"{content.name} is in a format that isn't read: save it as {FORMATS}")
        return read(content)
    if isinstance(content, np.ndarray):
        return _of_array(name, content)
    return _of_rows(name, content) if isinstance(content, Sequence) else _of_frame(name, content)


def is_table_in_memory(item: Any) -> bool:
    """Whether it is a data frame, a series of vectors or numbers, or a list of records."""
    if hasattr(item, "to_frame") and len(item):
        first = np.asarray(item)[0]
        return (is_number(first) and not isinstance(first, str)) or list_length(first) > 0
    is_records = isinstance(item, list | tuple) and bool(item) and isinstance(item[0], Mapping)
    return is_records or hasattr(item, "columns")


def holds_vectors(array: np.ndarray[Any, Any]) -> bool:
    """Whether an array is rows of embeddings, and can't be a grey picture."""
    if array.ndim != 2 or array.dtype.kind != "f" or not array.size:
        return False
    # Resampling leaves a few pixels under zero, while about half of an embedding's values are.
    rows = array[:: max(1, len(array) // 100)]
    return bool((rows < 0).mean() > 0.25 or np.allclose(np.linalg.norm(rows, axis=1), 1, atol=1e-3))


def load_arrays(path: Path) -> Any:
    """The array of an .npy file, or a dict of the arrays of an .npz file."""
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        pickled = "it is pickled, or damaged: save names with .astype(str)"
        cause = pickled if "pickle" in str(error) else error
        raise InputError(f"{path.name} is not arrays of plain numbers or text ({cause})") from None


def _read_numpy(path: Path) -> Table:
    content = load_arrays(path)
    return (_of_mapping if isinstance(content, dict) else _of_array)(path.name, content)


def _read_json(path: Path) -> Table:
    """One document, or one on each line. Python's own reader takes the NaN that Python writes."""
    text, documents, end = read_text(path).rstrip(), [], 0
    try:
        while end < len(text):
            while text[end].isspace():
                end += 1
            document, end = json.JSONDecoder().raw_decode(text, end)
            documents.append(document)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path.name} is not valid JSON ({error})") from None
    if len(documents) != 1 or list_length(documents[0]):
        return _of_rows(path.name, documents)
    if isinstance(documents[0], dict):
        return _of_mapping(path.name, documents[0])
    return _of_rows(path.name, documents[0] if isinstance(documents[0], list) else [])


def _read_parquet(path: Path) -> Table:
    try:
        import pyarrow.parquet
    except ImportError:
        raise missing_extra("Parquet", "parquet") from None
    try:
        with path.open("rb") as file:
            arrow = pyarrow.parquet.ParquetFile(file).read().flatten()
    except (OSError, pyarrow.ArrowException) as error:
        raise InputError(f"{path.name} can't be read as Parquet ({error})") from None
    table = _of_frame(path.name, arrow)
    index = (arrow.schema.pandas_metadata or {}).get("index_columns", [])
    if not (levels := [column for column in table.columns if column.title in index]):
        return table
    table.columns = [column for column in table.columns if column not in levels]
    keys = zip(*(level.cells for level in levels), strict=True)
    return _indexed(table, levels[0].title.removeprefix("__index_level_0__"), keys)


def _of_array(name: str, array: np.ndarray[Any, Any]) -> Table:
    if array.dtype.names:
        return _of_mapping(name, {title: array[title] for title in array.dtype.names})
    if array.ndim == 3 and array.shape[1] == 1:  # stacked batches of one
        array = array[:, 0]
    if array.ndim != 2 or array.dtype.kind not in "fiu":
        raise InputError(
            f"{name} must hold a row of numbers for each face, not {array.dtype} of shape "
            f"{array.shape}"
        )
    return Table(name, [Column("vector", array)])


def _of_frame(name: str, frame: Any) -> Table:
    """A data frame or series of pandas or Polars, or an Arrow table."""
    frame = frame.to_frame() if hasattr(frame, "to_frame") else frame
    if not hasattr(frame, "index"):
        titles = getattr(frame, "column_names", frame.columns)
        return Table(name, [Column(title, np.asarray(frame[title])) for title in titles])
    table = Table(name, [Column(str(title), np.asarray(cells)) for title, cells in frame.items()])
    return _indexed(table, str(frame.index.names[0] or ""), frame.index)


def _indexed(table: Table, title: str, keys: Iterable[Any]) -> Table:
    names = ["/".join(map(str, key)) if isinstance(key, tuple) else str(key) for key in keys]
    index = Column(title, names)
    # An index that only counts the rows gives way to a column of names.
    only_counts = not title and all(map(str.isdigit, names))
    return Table(table.name, [index, *table.columns], ids=None if only_counts else index)


def _of_rows(name: str, rows: Iterable[Any]) -> Table:
    """Records, lists such as [name, vector], or bare vectors."""
    records = list(map(_as_record, rows))
    # A record for each photo, with a list of its faces, gives a row for each face.
    if faces := next((t for r in records for t, cell in r.items() if _lists_faces(cell)), None):
        records = [
            record | _flattened({faces: face})
            for record in records
            for face in (record[faces] if isinstance(record.get(faces), list) else [])
        ]
    titles = dict.fromkeys(title for record in records for title in record)
    columns = [Column(str(t), [r.get(t) for r in records], isinstance(t, str)) for t in titles]
    return Table(name, columns)


def _as_record(row: Any) -> dict[Any, Any]:
    if isinstance(row, list) and row and isinstance(row[0], str):
        return dict(enumerate(row, 1))
    return _flattened(row) if isinstance(row, Mapping) else {"vector": row}


def _flattened(record: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in record.items():
        title = f"{prefix}{key}"
        flat |= _flattened(value, f"{title}.") if isinstance(value, Mapping) else {title: value}
    return flat


def _of_mapping(name: str, content: dict[str, Any]) -> Table:
    """A JSON object, or the arrays of an .npz."""
    vectors = next((value for key, value in content.items() if VECTOR_TITLE.fullmatch(key)), None)
    if list_length(vectors) and np.ndim(vectors[0]) == 0:  # type: ignore[index]
        return _of_rows(name, [content])
    if isinstance(vectors, dict):  # {title: {id: cell}}, as pandas writes
        columns = {title: cells for title, cells in content.items() if isinstance(cells, dict)}
        rows = ({title: cells.get(key) for title, cells in columns.items()} for key in vectors)
        return _indexed(_of_rows(name, rows), "", vectors)
    is_by_id = all(_has_vector(value) or _lists_faces(value) for value in content.values())
    is_wrapped = len(content) == 1 and _lists_faces(*content.values())
    if vectors is None and {"x", "y"} - set(content) and content and is_by_id and not is_wrapped:
        table = _of_rows(name, ({"id": key, "face": value} for key, value in content.items()))
        return replace(table, ids=table.columns[0])
    lists = {k: v for k, v in content.items() if isinstance(v, list) or getattr(v, "shape", None)}
    records = [value for value in lists.values() if len(value) and isinstance(value[0], dict)]
    if vectors is None and len(records) == 1:  # {"faces": [...]}
        return _of_rows(name, records[0])
    return Table(name, list(map(Column, lists, lists.values())))


def _has_vector(value: Any) -> bool:
    cells = _flattened(value).values() if isinstance(value, Mapping) else [value]
    return any(map(list_length, cells))


def _lists_faces(value: Any) -> bool:
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, Mapping) and any(map(VECTOR_TITLE.fullmatch, _flattened(first)))


_READERS: dict[str, Callable[[Path], Table]] = {
    **dict.fromkeys([".csv", ".tsv", ".txt"], read_text_table),
    **dict.fromkeys([".npy", ".npz"], _read_numpy),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], _read_json),
    **dict.fromkeys([".parquet", ".pq"], _read_parquet),
}
_UNREAD = ".pkl .pickle .pt .pth .h5 .hdf5 .mat .xlsx .xls .ods .feather .arrow .safetensors"
TABLE_SUFFIXES = frozenset([*_READERS, *_UNREAD.split()])
"""Files that are tables, including those that can only be refused as such."""
