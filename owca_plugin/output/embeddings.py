"""Writing embeddings to an .npz file."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from owca_plugin.errors import UsageError
from owca_plugin.files import PathLike, write_atomically
from owca_plugin.inputs.tables.saved import Saved, read_notes
from owca_plugin.output.guard import check_output


def write_embeddings(result: Saved, path: PathLike) -> None:
    """Save what `embed` returned, for NumPy or as an input of `select` and `group`.

    Raises:
        UsageError: The name doesn't end in .npz, or the file exists and owca didn't write it.
    """
    check_embeddings(path)
    write_atomically(Path(path), result.to_bytes())


def check_embeddings(path: PathLike, in_use: Iterable[PathLike] = ()) -> None:
    if Path(path).suffix.lower() != ".npz":
        raise UsageError(f"embeddings are written to a file that ends in .npz, and {path} doesn't")
    check_output(path, "embeddings", lambda file: read_notes(file) is not None, in_use)
