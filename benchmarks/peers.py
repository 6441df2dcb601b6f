"""The peers, each as a program of its own: python peers.py NAME ARGUMENT...

They use the weights in OWCA_MODELS, and import only what they need.
"""

from __future__ import annotations

import os
import pickle
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np


def _insightface(size: int) -> Any:
    from insightface.app import FaceAnalysis

    models = str(Path(os.environ["OWCA_MODELS"], "arcface"))
    app = FaceAnalysis(models, providers=["CPUExecutionProvider"])
    app.prepare(ctx_id=-1, det_size=(size, size))  # 0 stands for its defaults
    return app


def _pictures(folder: str, reduction: int = 1) -> Iterator[tuple[str, Any]]:
    import cv2

    flag = {1: cv2.IMREAD_COLOR, 4: cv2.IMREAD_REDUCED_COLOR_4}[reduction]
    for path in sorted(Path(folder).rglob("*.jpg")):
        yield path.relative_to(folder).as_posix(), cv2.imread(str(path), flag)


def insightface(folder: str, size: str, reduction: str, output: str) -> None:
    app, factor = _insightface(int(size)), int(reduction)
    pictures = _pictures(folder, factor)
    found = [(name, f.bbox * factor, f.embedding) for name, bgr in pictures for f in app.get(bgr)]
    Path(output).write_bytes(pickle.dumps(found))


def opencv(folder: str, output: str) -> None:
    import cv2

    models = Path(os.environ["OWCA_MODELS"], "sface")
    detector = cv2.FaceDetectorYN.create(str(models / "detector.onnx"), "", (320, 320), 0.8)
    recognizer = cv2.FaceRecognizerSF.create(str(models / "recognizer.onnx"), "")
    found = []
    for name, bgr in _pictures(folder):
        detector.setInputSize(bgr.shape[1::-1])
        _, faces = detector.detect(bgr)
        for face in [] if faces is None else faces:
            vector = recognizer.feature(recognizer.alignCrop(bgr, face)).ravel().copy()
            found.append((name, np.r_[face[:2], face[:2] + face[2:4]], vector))
    Path(output).write_bytes(pickle.dumps(found))


def dbscan(path: str, threshold: str) -> None:
    from sklearn.cluster import DBSCAN

    DBSCAN(2 * float(threshold) ** 0.5, min_samples=1, n_jobs=-1).fit(np.load(path))


def birch(path: str, threshold: str) -> None:
    from sklearn.cluster import Birch

    # Its threshold is a radius, and this one gives about as many clusters as owca keeps.
    Birch(threshold=1.5 * float(threshold) ** 0.5, n_clusters=None).fit(np.load(path))


def video(path: str, fps: str) -> None:
    import cv2

    app, vectors = _insightface(0), []
    for clip in sorted(Path(path).iterdir()) if Path(path).is_dir() else [path]:
        capture, due = cv2.VideoCapture(str(clip)), 0.0
        while capture.grab():
            if capture.get(cv2.CAP_PROP_POS_MSEC) / 1000 >= due - 1e-3:
                due += 1 / float(fps)
                vectors += [face.normed_embedding for face in app.get(capture.retrieve()[1])]
    rows = np.array(vectors).reshape(len(vectors), -1)
    chinese_whispers((1 - rows @ rows.T) / 2, 0.28)


def chinese_whispers(distances: Any, threshold: float) -> Any:
    """Each node in turn takes the label that is most alike among its neighbours (Biemann, 2006)."""
    chance, labels = np.random.default_rng(0), list(range(len(distances)))
    edges = {}
    for node, row in enumerate(distances):
        if len(others := np.setdiff1d(np.flatnonzero(row <= threshold), node)):
            edges[node] = list(zip(others.tolist(), (1 - 2 * row[others]).tolist(), strict=True))
    for _ in range(20):
        before = list(labels)
        for node in chance.permutation(list(edges)).tolist():
            votes: dict[int, float] = {}
            for other, cosine in edges[node]:
                votes[labels[other]] = votes.get(labels[other], 0) + cosine
            labels[node] = max(votes, key=votes.__getitem__)
        if labels == before:
            break
    return np.array(labels)


def nearest_fifty(rows: Any) -> tuple[Any, Any]:
    """Each row's cosines to its nearest rows, and their places, by faiss's exact search."""
    import faiss

    index = faiss.IndexFlatIP(rows.shape[1])
    index.add(rows)
    return index.search(rows, min(51, len(rows)))


def infomap_labels(cosines: Any, places: Any, threshold: float) -> Any:
    from infomap import Infomap

    labels = np.arange(len(places))
    rows, ranks = np.nonzero((cosines >= 1 - 2 * threshold) & (places != labels[:, None]))
    if len(rows):
        flow = Infomap(two_level=True, silent=True, seed=1)
        flow.add_links(np.column_stack([rows, places[rows, ranks], cosines[rows, ranks]]))
        modules = flow.run().modules()
        labels[list(modules)] = len(labels) + np.array(list(modules.values()))
    return labels


def infomap(path: str, threshold: str, output: str) -> None:
    np.save(output, infomap_labels(*nearest_fifty(np.load(path)), float(threshold)))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
