import hashlib
import os
import shutil

import numpy as np
import onnx
import onnxruntime
import pytest

from owca_plugin import NotReady, Oracle, load_faces
from owca_plugin.testing.server import Reply, StandIn
from owca_providers.local.weights import YUNET
from support import run_process


@pytest.mark.parametrize(
    ("provider", "same", "different"), [("arcface", 0.836, 0.05), ("sface", 0.81, 0.08)]
)
def test_every_orl_face_is_found_with_the_reference_cosines(data, provider, same, different):
    oracle = Oracle(provider)
    faces = load_faces(data / "orl", oracle)
    assert (len(faces), faces.skipped) == (400, [])
    rows = np.array([oracle.provider.embed(face) for face in faces])
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    one_person = np.equal.outer(*2 * [np.arange(400) // 10])
    cosines = rows @ rows.T
    assert cosines[one_person & ~np.eye(400, dtype=bool)].mean() == pytest.approx(same, abs=0.02)
    assert cosines[~one_person].mean() == pytest.approx(different, abs=0.02)


@pytest.mark.parametrize(
    ("provider", "centre", "scale", "least"),
    [("arcface", 127.5, 127.5, 0.99999), ("sface", 0, 1, 0.99)],
)
def test_the_fast_graph_gives_the_published_graphs_vectors(
    data, orl_faces, provider, centre, scale, least
):
    session = onnxruntime.InferenceSession(data.parent / "models" / provider / "recognizer.onnx")
    for face in orl_faces[::40]:
        planes = (face.cutout().aligned().transpose(2, 0, 1)[None].astype("f4") - centre) / scale
        theirs = session.run(None, {session.get_inputs()[0].name: planes})[0][0]
        ours = Oracle(provider).provider.embed(face)
        assert ours @ theirs / np.linalg.norm(ours) / np.linalg.norm(theirs) >= least


def test_published_names_and_weights_listed_as_inputs_work(data, tmp_path):
    models = data.parent / "models/sface"
    shutil.copyfile(models / "detector.onnx", tmp_path / "face_detection_yunet_2023mar.onnx")
    model = onnx.load(models / "recognizer.onnx")
    model.graph.input.extend(
        onnx.helper.make_tensor_value_info(t.name, t.data_type, t.dims)
        for t in model.graph.initializer
    )
    onnx.save(model, tmp_path / "face_recognition_sface_2021dec.onnx")
    pair = data / "orl/s1/1.pgm", data / "orl/s1/2.pgm"
    assert Oracle(models=tmp_path).compare(*pair) == pytest.approx(
        Oracle().compare(*pair), abs=0.02
    )


def test_a_missing_model_says_where_to_get_it_and_put_it(data, owca, tmp_path):
    run = owca("select", data / "orl/s1", "--models", tmp_path, "--no-cache")
    places = (str(tmp_path / "sface" / name) for name in ("detector.onnx", "recognizer.onnx"))
    assert run.refused(1, "face_detection_yunet_2023mar.onnx", "face_recognition_sface", *places)


@pytest.mark.skipif(
    "CUDAExecutionProvider" in onnxruntime.get_available_providers(), reason="has CUDA"
)
def test_cuda_says_why_it_cannot():
    with pytest.raises(NotReady, match="onnxruntime-gpu"):
        Oracle("sface", options={"device": "cuda"})


class Hub(StandIn):
    throttled_reply = error_reply = Reply(500, b"")

    def __init__(self, files):
        super().__init__()
        self.files = files

    def answer(self, request):
        data = self.files.get(request.path.rpartition("/")[2])
        if data is None:
            return Reply(403, b"")
        tags = {"X-Repo-Commit": "0" * 40, "ETag": f'"{hashlib.sha256(data).hexdigest()}"'}
        return Reply(200, data, tags)


def downloading_run(hub, home, *arguments):
    environment = {k: v for k, v in os.environ.items() if k != "OWCA_MODELS"}
    environment |= {"HF_ENDPOINT": hub.address, "HOME": str(home), "XDG_CACHE_HOME": str(home)}
    return run_process("select", *arguments, "--no-cache", env=environment)


def test_a_model_is_downloaded_once(data, tmp_path):
    job = (data / "orl/s1", "--provider", "pixels", "--json")
    with Hub({YUNET.file: (data.parent / "models/sface/detector.onnx").read_bytes()}) as hub:
        assert downloading_run(hub, tmp_path, *job).json["counts"]["faces"] == 10
        requests = hub.requests
        assert downloading_run(hub, tmp_path, *job).status == 0
        assert hub.requests == requests > 0


@pytest.mark.parametrize(
    ("files", "cause"), [({}, "can't download"), ({YUNET.file: b"x"}, "SHA-256")]
)
def test_a_failed_download_stops_before_any_call(data, facepp, tmp_path, files, cause):
    with Hub(files) as hub:
        run = downloading_run(hub, tmp_path, data / "orl/s1", "--provider", "facepp")
    assert (run.status, facepp.requests) == (1, 0)
    assert all(word in run.err for word in (cause, f"{hub.address}/opencv/face_recognition_sface"))
    assert not list(tmp_path.rglob("*.onnx"))
