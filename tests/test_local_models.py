import hashlib
import multiprocessing
import os
import shutil
import subprocess
import sys
import threading

import numpy as np
import onnx
import pytest
from PIL import Image

from owca_plugin import NotReady, Oracle, load_faces
from owca_plugin.testing.server import Reply, StandIn
from owca_providers.local.graphs import rewrite
from owca_providers.local.runtime import runtime
from owca_providers.local.weights import YUNET
from support import blank, collage, encoded, run_process

onnxruntime = runtime()  # with its telemetry off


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
    with pytest.raises(NotReady, match=r"onnxruntime-gpu\[cuda,cudnn\]"):
        Oracle("sface", options={"device": "cuda"})


def test_cuda_is_started_as_onnxruntime_asks(data, monkeypatch, tmp_path):
    """There is no GPU here, so the graph that is meant for it runs on the CPU."""
    steps = []

    class OnCpu(onnxruntime.InferenceSession):
        def __init__(self, graph, options, providers, **keywords):
            steps.append(providers)
            steps.append(
                "PRelu" in {node.op_type for node in onnx.load_from_string(graph).graph.node}
            )
            super().__init__(graph, options, ["CPUExecutionProvider"], **keywords)

        def get_providers(self):
            return ["CUDAExecutionProvider"]

        def disable_fallback(self):
            steps.append("no fallback")

    (face,) = load_faces(data / "orl/s1/1.pgm", "arcface")
    expected = Oracle("arcface").provider.embed(face)
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path)
    monkeypatch.setattr(onnxruntime, "InferenceSession", OnCpu)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: steps.append("libraries"))
    vector = Oracle("arcface", options={"device": "cuda"}).provider.embed(face)
    assert vector == pytest.approx(expected, abs=1e-3)
    providers = [("CUDAExecutionProvider", {"cudnn_conv_algo_search": "HEURISTIC"})]
    assert steps == ["libraries", providers, True, "no fallback"]


@pytest.mark.parametrize("family", ["sface", "arcface"])
def test_the_fast_detector_gives_exactly_the_published_graphs_values(data, family):
    path = data.parent / "models" / family / "detector.onnx"
    planes = np.random.default_rng(0).uniform(0, 9, (1, 3, 640, 640)).astype("f4")
    fast = rewrite(path, any_size=True, for_cpu=True, integers=False)
    theirs, ours = (
        session.run(None, {session.get_inputs()[0].name: planes})
        for session in map(onnxruntime.InferenceSession, (path, fast))
    )
    assert all(map(np.array_equal, theirs, ours))


@pytest.mark.parametrize(("provider", "other"), [("sface", "arcface"), ("arcface", "sface")])
def test_a_recogniser_of_the_other_family_gets_its_own_pixel_scaling(data, provider, other):
    file = data.parent / "models" / other / "recognizer.onnx"
    oracle = Oracle(provider, options={"recognizer": file}, detector="yunet")
    for second in ("s1/2.pgm", "s2/1.pgm"):
        pair = data / "orl/s1/1.pgm", data / "orl" / second
        expected = Oracle(other, detector="yunet").compare(*pair)
        assert oracle.compare(*pair) == pytest.approx(expected, abs=0.01)


def small_recogniser(path, gain):
    """One convolution, whose weights hold all the scaling that it does."""
    kernel = np.random.default_rng(0).normal(0, 0.3 * gain, (2, 3, 4, 4)).astype("f4")
    nodes = [
        onnx.helper.make_node("Conv", ["pixels", "kernel"], ["features"], strides=[4, 4]),
        onnx.helper.make_node("Flatten", ["features"], ["vector"]),
    ]
    ends = [
        [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)]
        for name, shape in [("pixels", (1, 3, 112, 112)), ("vector", None)]
    ]
    graph = onnx.helper.make_graph(
        nodes, "", *ends, [onnx.numpy_helper.from_array(kernel, "kernel")]
    )
    opsets = [onnx.helper.make_opsetid("", 13)]
    onnx.save(onnx.helper.make_model(graph, ir_version=8, opset_imports=opsets), path)
    return Oracle("arcface", options={"recognizer": path}, detector="none"), kernel.sum(
        axis=(1, 2, 3)
    )


@pytest.mark.parametrize(("gain", "white"), [(1, 1), (1 / 128, 255)])
def test_scaling_that_is_folded_into_the_weights_is_found(tmp_path, gain, white):
    oracle, sums = small_recogniser(tmp_path / "own.onnx", gain)
    (face,) = load_faces(blank(shade=255), oracle)
    assert oracle.provider.embed(face)[[0, -1]] == pytest.approx(white * sums, rel=1e-3)


def test_a_file_whose_scaling_is_unclear_or_that_is_no_recogniser_is_refused(tmp_path):
    with pytest.raises(NotReady, match="can't tell whether"):
        load_faces(blank(), small_recogniser(tmp_path / "own.onnx", 1 / 14)[0])
    (text := tmp_path / "text.onnx").write_text("hello")
    with pytest.raises(NotReady, match="is not a recogniser"):
        load_faces(blank(), Oracle("arcface", options={"recognizer": text}, detector="none"))


@pytest.mark.parametrize("chosen", [None, "1"])
def test_onnxruntime_stores_no_device_id_and_the_environment_is_as_it_was(tmp_path, chosen):
    small_recogniser(tmp_path / "own.onnx", 1)
    script = (
        "import os, numpy; from owca_plugin import Oracle, load_faces;"
        "oracle = Oracle('arcface', options={'recognizer': 'own.onnx'}, detector='none');"
        "load_faces(numpy.zeros((50, 50, 3), 'u1'), oracle);"
        "print(os.environ.get('ORT_DISABLE_TELEMETRY'))"
    )
    home = tmp_path / "home"
    environment = {
        "HOME": str(home),
        "OWCA_CACHE": "cache",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    environment |= {"ORT_DISABLE_TELEMETRY": chosen} if chosen else {}
    home.mkdir()
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment)
    assert printed.decode().strip() == str(chosen)
    assert {path.parent.name for path in home.rglob("*") if path.is_file()} == {"graphs"}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_in_mid_work_finds_the_same_faces(portraits):
    large = encoded(collage((5000, 3400), (Image.open(portraits[0][0]).resize((900, 900)), (0, 0))))
    oracle, done = Oracle(cache=False), threading.Event()
    (expected,) = load_faces(large, oracle)

    def keep_busy():
        while not done.is_set():
            load_faces(portraits[1][0], oracle)

    def check():
        assert [face.box for face in load_faces(large, oracle)] == [expected.box]

    (busy := threading.Thread(target=keep_busy)).start()
    children = [
        multiprocessing.get_context("fork").Process(target=check, daemon=True) for _ in "ab"
    ]
    for child in children:
        child.start()
    done.set()
    for each in (busy, *children):
        each.join(120)
    assert [child.exitcode for child in children] == [0, 0]


class Hub(StandIn):
    throttled_reply = error_reply = Reply(500, b"")

    def __init__(self, files):
        super().__init__()
        self.files, self.paths = files, set()

    def answer(self, request):
        self.paths.add(request.path)
        data = self.files.get(request.path.partition("/resolve/")[2].partition("/")[0])
        if data is None:
            return Reply(404, b"", {"X-Error-Code": "RevisionNotFound"})
        tags = {"X-Repo-Commit": "0" * 40, "ETag": f'"{hashlib.sha256(data).hexdigest()}"'}
        return Reply(200, data, tags)


def downloading_run(hub, home, *arguments):
    environment = {k: v for k, v in os.environ.items() if k != "OWCA_MODELS"}
    environment |= {"HF_ENDPOINT": hub.address, "HOME": str(home), "XDG_CACHE_HOME": str(home)}
    return run_process("select", *arguments, "--no-cache", env=environment)


@pytest.mark.parametrize(
    ("right", "wrong"), [(YUNET.revision, "main"), ("main", None), ("main", YUNET.revision)]
)
def test_a_model_is_downloaded_once_from_its_revision_or_else_main(data, tmp_path, right, wrong):
    job = (data / "orl/s1", "--provider", "pixels", "--json")
    with Hub(
        {right: (data.parent / "models/sface/detector.onnx").read_bytes(), wrong: b"x"}
    ) as hub:
        assert downloading_run(hub, tmp_path, *job).json["counts"]["faces"] == 10
        requests = hub.requests
        assert downloading_run(hub, tmp_path, *job).status == 0
        assert hub.requests == requests > 0
    # With telemetry on, the client also asks the hub for a list of programs to report.
    assert all("/resolve/" in path for path in hub.paths)


@pytest.mark.parametrize(("files", "cause"), [({}, "can't download"), ({"main": b"x"}, "SHA-256")])
def test_a_failed_download_stops_before_any_call(data, facepp, tmp_path, files, cause):
    with Hub(files) as hub:
        run = downloading_run(hub, tmp_path, data / "orl/s1", "--provider", "facepp")
    assert (run.status, facepp.requests) == (1, 0)
    assert all(word in run.err for word in (cause, f"{hub.address}/opencv/face_recognition_sface"))
    assert not list(tmp_path.rglob("*.onnx"))
