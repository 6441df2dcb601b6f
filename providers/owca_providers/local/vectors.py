"""Providers that need no model: table rows, and the VQ-faces paper's raw pixels."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from owca_plugin import Embedder, Face, Thresholds, UsageError
from owca_plugin.face import Floats


class Rows(Embedder):
    """A provider whose faces are a table's rows, which it takes as their own vectors."""

    free = True
    stored = False
    reads_pixels = False
    rows_are_vectors = True
    detector = "none"

    def embed(self, face: Face) -> Floats:
        if face.vector is None:
            raise UsageError(f"{self.name} reads tables, and {face.id} is a picture")
        return face.vector

    def embed_all(self, faces: Sequence[Face]) -> Floats:
        try:
            return np.array([self.embed(face) for face in faces])
        except UsageError:
            raise
        except ValueError:
            raise UsageError("the vectors don't all have the same number of values") from None


class Euclidean(Rows):
    """Points from a table, in their own units."""

    name = "euclidean"
    metric = "euclidean"
    max_distance = math.inf


class Cosine(Rows):
    """Ready-made embeddings from a table."""

    name = "cosine"
    thresholds = Thresholds(0.12, 0.275, max_duplicate=0.4, max_same_person=0.4)

    def caveat(self) -> str:
        return "was measured on sface's embeddings"


class Pixels(Embedder):
    """Grey 18x22 crops, as in the VQ-faces paper. A baseline: it mostly sees pose and light."""

    name = "pixels"
    reads_tables = False
    free = True
    stored = False
    thresholds = Thresholds(0.01, 0.06, max_duplicate=0.3, max_same_person=0.3)

    def embed(self, face: Face) -> Floats:
        from PIL import Image

        crop = Image.fromarray(face.cutout().aligned()).convert("L")
        # An aligned face is square, and the paper's crops are narrower.
        inside = (10, 0, 102, 112) if face.landmarks else None
        grey = np.asarray(crop.resize((18, 22), Image.Resampling.BOX, inside), np.float32).ravel()
        # The offset gives a blank crop a direction.
        return np.asarray(grey - grey.mean() + 1e-3)
