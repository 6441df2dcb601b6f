"""Chooses how to compare the vectors of a table, such as one that `owca embed` wrote."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from owca_plugin.errors import InputError
from owca_plugin.inputs.tables.saved import Model, read_notes
from owca_plugin.oracle.oracle import Oracle, ProviderLike, as_oracle
from owca_plugin.plugins.contracts import Provider
from owca_plugin.plugins.registry import registry


def saved_model(inputs: Any) -> Model | None:
    """The model whose embeddings are among the inputs, if any are."""
    items = inputs if isinstance(inputs, list | tuple) else [inputs]
    paths = (Path(item) for item in items if isinstance(item, str | os.PathLike))
    notes = (read_notes(p) for p in paths if p.suffix.lower() == ".npz" and p.is_file())
    models = list(dict.fromkeys(each.model for each in notes if each))
    if len(models) > 1:
        names = " and ".join(model.provider for model in models)
        raise InputError(f"the embeddings come from different models, {names}: give one model's")
    return models[0] if models else None


def oracle_for(inputs: Any, given: Oracle | ProviderLike | None) -> Oracle:
    """The given oracle. For saved embeddings, it has their model's metric and thresholds."""
    if (model := saved_model(inputs)) is None:
        return as_oracle(given)
    oracle = as_oracle(given or model.metric)
    if oracle.provider.name != model.metric or not model.thresholds:
        return oracle
    return oracle.with_provider(_with_defaults_of(model))


def _with_defaults_of(model: Model) -> type[Provider]:
    class AsSaved(registry().provider(model.metric)):  # type: ignore[misc]
        thresholds = model.thresholds

        def caveat(self) -> str | None:
            return model.caveat

    return AsSaved
