"""Chooses how to compare the vectors of a table, such as one that `owca embed` wrote."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from owca_plugin.errors import InputError
from owca_plugin.inputs.tables.formats import TABLE_SUFFIXES, holds_vectors, is_table_in_memory
from owca_plugin.inputs.tables.saved import Model, read_notes
from owca_plugin.oracle.oracle import Oracle, ProviderLike, as_oracle
from owca_plugin.plugins.contracts import Provider
from owca_plugin.plugins.registry import registry


def saved_model(inputs: Any) -> Model | None:
    """The model whose embeddings are among the inputs, if any are."""
    paths = (Path(item) for item in _items(inputs) if isinstance(item, str | os.PathLike))
    notes = (read_notes(p) for p in paths if p.suffix.lower() == ".npz" and p.is_file())
    models = list(dict.fromkeys(each.model for each in notes if each))
    if len(models) > 1:
        names = " and ".join(model.provider for model in models)
        raise InputError(f"the embeddings come from different models, {names}: give one model's")
    return models[0] if models else None


def oracle_for(inputs: Any, given: Oracle | ProviderLike | None) -> Oracle:
    """The given oracle. For saved embeddings, it has their model's metric and thresholds."""
    model = saved_model(inputs)
    oracle = as_oracle(given or (model.metric if model else None))
    refuse_unreadable_tables(inputs, oracle.provider)
    if not model or oracle.provider.name != model.metric or not model.thresholds:
        return oracle
    return oracle.with_provider(_with_defaults_of(model))


def oracle_for_labelled(inputs: Any, given: Oracle | ProviderLike | None) -> Oracle:
    """The same for faces of known people. A table of those holds embeddings, and not points."""
    is_array = isinstance(inputs, np.ndarray) and holds_vectors(inputs)
    if is_array or is_table_in_memory(inputs) or _is_table(inputs):
        given = given or (None if saved_model(inputs) else "cosine")
    return oracle_for(inputs, given)


def refuse_unreadable_tables(inputs: Any, provider: Provider) -> None:
    """Raise `InputError` if the inputs are all tables, and the provider needs pictures.

    Beside pictures, a table is only skipped.
    """
    if not provider.reads_tables and (items := _items(inputs)) and all(map(_is_table, items)):
        raise InputError(
            f"{Path(items[0]).name} holds vectors, and {provider.name} compares pictures: "
            "a table needs `provider` cosine or euclidean. A gallery must then be a table too, "
            "such as owca embed writes"
        )


def _items(inputs: Any) -> Sequence[Any]:
    return inputs if isinstance(inputs, list | tuple) else [inputs]


def _is_table(item: Any) -> bool:
    is_path = isinstance(item, str | os.PathLike)
    return is_path and Path(item).suffix.lower() in TABLE_SUFFIXES and Path(item).is_file()


def _with_defaults_of(model: Model) -> type[Provider]:
    class AsSaved(registry().provider(model.metric)):  # type: ignore[misc]
        thresholds = model.thresholds

        def caveat(self) -> str | None:
            return model.caveat

    return AsSaved
