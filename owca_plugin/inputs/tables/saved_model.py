"""Chooses how to compare the vectors of a table, such as one that `owca embed` wrote."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np

from owca_plugin.errors import InputError
from owca_plugin.face import Face
from owca_plugin.guide.thresholds import ENOUGH_TO_DOUBT, FEWEST_TO_DOUBT, checked_default
from owca_plugin.inputs.tables.saved import Model, read_notes
from owca_plugin.oracle.eq5_bound import Block
from owca_plugin.oracle.oracle import Oracle, ProviderLike, as_oracle
from owca_plugin.oracle.requests import Rank, Space, ask
from owca_plugin.plugins.contracts import Provider
from owca_plugin.plugins.registry import registry

_FIRST_LOOK = 100
"""Rows whose pairs show whether there is any doubt about a default."""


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


def default_for(faces: list[Face], oracle: Oracle, block: Block, default: float) -> float:
    """The default threshold, or a stricter one for rows whose model puts strangers within it."""
    if not (oracle.provider.caveat() and block.traits.is_own_guide):
        return default
    places = np.random.default_rng(0).permutation(len(faces))[:ENOUGH_TO_DOUBT]
    drawn = (faces[place] for place in places)
    sample = [face for face in drawn if face.vector is not None and not face.poor]
    if len(sample) < FEWEST_TO_DOUBT:
        return default

    def check(space: Space) -> float:
        few = sample[:_FIRST_LOOK]
        pairs = space.between(few, few)[np.triu_indices(len(few), 1)]
        near, far = np.quantile(pairs, [0.25, 0.75])
        if near < far * 2 / 3:  # most pairs aren't in one band: it may be one person's video
            return default
        return checked_default(default, pairs, lambda: space.between(sample, sample))

    return float(oracle.distances.run(ask(Rank(block, "strangers", sample, check))))


def _with_defaults_of(model: Model) -> type[Provider]:
    class AsSaved(registry().provider(model.metric)):  # type: ignore[misc]
        thresholds = model.thresholds

        def caveat(self) -> str | None:
            return model.caveat

    return AsSaved
