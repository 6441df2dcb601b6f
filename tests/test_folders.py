"""Folders as they really are."""

import os

import pytest

from owca_plugin import Oracle, load_faces, select
from support import blank, clusters_of, put, some_of_orl, visible


def test_folders_are_read_in_natural_order(orl_faces):
    ids = [face.id for face in orl_faces]
    assert ids == [f"s{person}/{n}.pgm" for person in range(1, 41) for n in range(1, 11)]


def test_any_name_and_any_extension(portraits, owca, tmp_path):
    names = [
        "A.JPG",
        "b.png",
        "c",
        "d.mp4",
        "e [red] (1).jpg",
        "é/顔 😀.jpeg",
        os.fsdecode(b"\xff.jpg"),
    ]
    for name, (photo, *_) in zip(names, portraits, strict=False):
        put(tmp_path / name, photo)
    assert sorted(clusters_of(owca("select", tmp_path, "--json").json)) == sorted(
        [*names[:-1], "\\xff.jpg"]
    )
    assert "e [red] (1).jpg" in owca("select", tmp_path / names[4]).out


def test_what_cannot_be_used_is_skipped_and_clutter_is_counted(portraits, owca, tmp_path):
    photo = put(tmp_path / "good.jpg", portraits[0][0]).read_bytes()
    put(tmp_path / "cut.jpg", photo[: len(photo) // 2])
    put(tmp_path / "empty.jpg", b"")
    put(tmp_path / "text.jpg", b"hello")
    put(tmp_path / "text.mp4", b"#EXTM3U\n#EXTINF:1,\ngood.jpg\n")
    blank().save(tmp_path / "wall.png")
    os.mkfifo(tmp_path / "pipe.jpg")
    for link, target in [("broken.jpg", "nowhere"), ("self.jpg", "self.jpg"), ("loop", ".")]:
        (tmp_path / link).symlink_to(target)
    for clutter in (".DS_Store", "._good.jpg", "Thumbs.db", "@eaDir/a.jpg", "good.xmp", "good.THM"):
        put(tmp_path / clutter, photo)
    put(tmp_path / "notes.txt", b"hello")
    document = owca("select", tmp_path, "--json").json
    reasons = {entry["source"]: entry["reason"].partition(" (")[0] for entry in document["skipped"]}
    assert reasons == {
        "broken.jpg": "broken link",
        "cut.jpg": "truncated picture",
        "empty.jpg": "empty file",
        "pipe.jpg": "not a file",
        "self.jpg": "broken link",
        "text.jpg": "not a picture, or its start is damaged",
        "text.mp4": "damaged video",
        "wall.png": "no face found",
    }
    assert (list(clusters_of(document)), document["ignored"]) == (["good.jpg"], 8)
    assert "Ignored 8" in owca("select", tmp_path).out


@pytest.mark.parametrize(
    ("provider", "guide"), [("facepp", "none"), ("facepp", None), ("sface", None)]
)
def test_identical_bytes_cost_no_call(facepp, portraits, tmp_path, provider, guide):
    for name in "abc":
        put(tmp_path / f"in/{name}.jpg", portraits[0][0])
    result = select(tmp_path / "in", Oracle(provider, guide=guide, cache=False), block_size=2)
    assert [[m.distance for m in cluster.members] for cluster in result.clusters] == [[0, 0, 0]]
    assert (result.ledger.calls, facepp.requests) == (provider == "sface", 0)


def test_a_file_that_vanishes_mid_run_is_skipped(data, facepp, tmp_path):
    oracle = Oracle("facepp", detector="none")
    faces = load_faces(some_of_orl(data, tmp_path / "in", people=1), oracle)
    (tmp_path / "in/s1/1.pgm").unlink()
    result = select(faces, oracle)
    assert ([entry.source for entry in result.skipped], len(result.members)) == (["s1/1.pgm"], 9)


def test_inputs_with_the_same_names_stay_apart(portraits, owca, tmp_path):
    inputs = [put(tmp_path / f"{n}/pics/1.jpg", portraits[n][0]).parent for n in range(2)]
    document = owca("select", *inputs, inputs[0], "--copy-to", tmp_path / "out", "--json").json
    assert (
        list(clusters_of(document)) == visible(tmp_path / "out") == ["0/pics/1.jpg", "1/pics/1.jpg"]
    )
    assert (tmp_path / "out/1/pics/1.jpg").read_bytes() == portraits[1][0].read_bytes()
