"""Folders as they really are."""

import os
import subprocess

import pytest

import toys
from owca_plugin import Oracle, load_faces, select
from support import blank, clusters_of, encoded, put, visible

TOY = ("--provider", "toy")
DELETED = [
    *("Camera/.trashed-1700000000-IMG_0.jpg", "Camera/.pending-1700000000-IMG_3.jpg"),
    *(".Trash-1000/files/1.jpg", "$RECYCLE.BIN/S-1/$R1.jpg", "$Recycle.Bin/1.jpg"),
    *("RECYCLER/1.jpg", "System Volume Information/1.jpg", "Backups.backupdb/mac/1.jpg"),
    *("#recycle/1.jpg", "#Recycle/1.jpg", "#snapshot/GMT-2026.01.01/1.jpg", "@sharesnap/1.jpg"),
    *("@Recycle/1.jpg", "@Recently-Snapshot/1.jpg", "~snapshot/1.jpg", "Camera/@eaDir/1.jpg"),
    *("@GMT-2026.01.01-00.00.00/1.jpg", "Network Trash Folder/1.jpg", "files_trashbin/1.jpg"),
]


def jpeg(person):
    return encoded(toys.photo(person))


def test_folders_are_read_in_natural_order(tmp_path):
    ids = [face.id for face in load_faces(toys.album(tmp_path, 11, 11), "toy")]
    assert ids == [f"s{person}/{n}.png" for person in range(1, 12) for n in range(1, 12)]


def test_any_name_and_any_extension(owca, tmp_path):
    names = ["A.JPG", "b.png", "c", "d.mp4", "e [red] (1).jpg", "é/顔 😀.jpeg"]
    for person, name in enumerate([*names, os.fsdecode(b"\xff.jpg")]):
        put(tmp_path / name, jpeg(person))
    document = owca("select", tmp_path, *TOY, "--json").json
    assert sorted(clusters_of(document)) == sorted([*names, "\\xff.jpg"])
    assert "e [red] (1).jpg" in owca("select", tmp_path / names[4], *TOY).out


def test_what_cannot_be_used_is_skipped_and_clutter_is_counted(owca, tmp_path):
    photo = put(tmp_path / "good.jpg", jpeg(1)).read_bytes()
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
    document = owca("select", tmp_path, *TOY, "--json").json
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
    assert "Ignored 8" in owca("select", tmp_path, *TOY).out


def test_trash_and_snapshots_are_read_only_when_named(tmp_path):
    albums = ["#1 fan/1.jpg", "@home/1.jpg", "Recycled/1.jpg", "Snapshots/1.jpg", "Trash/1.jpg"]
    for name in DELETED + albums:
        put(tmp_path / name, jpeg(1))
    faces = load_faces(tmp_path, "toy")
    assert sorted(face.id for face in faces) == albums
    assert (faces.ignored, faces.skipped) == (len(DELETED), [])
    for name in (DELETED[0], "#snapshot", "$RECYCLE.BIN/S-1"):
        assert len(load_faces(tmp_path / name, "toy")) == 1


@pytest.mark.parametrize(("name", "depth", "found"), [("d", 1100, 2), ("d" * 200, 30, 1)])
def test_deeply_nested_folders(tmp_path, name, depth, found):
    """A path that is too long for the system is listed in `skipped`."""
    put(tmp_path / "top.jpg", jpeg(1))
    inside = os.open(tmp_path, os.O_RDONLY)
    try:
        for _ in range(depth):
            os.mkdir(name, dir_fd=inside)
            outside, inside = inside, os.open(name, os.O_RDONLY, dir_fd=inside)
            os.close(outside)
        os.link(tmp_path / "top.jpg", "deep.jpg", dst_dir_fd=inside)
        faces = load_faces(tmp_path, "toy")
    finally:
        os.close(inside)
        subprocess.run(["rm", "-rf", tmp_path / name], check=True)  # too deep for shutil
    assert len(faces) == found
    assert [entry.reason for entry in faces.skipped] == ["File name too long"] * (2 - found)


@pytest.mark.parametrize("guide", ["none", "toy"])
def test_identical_bytes_cost_no_call(tmp_path, guide):
    for name in "abc":
        put(tmp_path / f"{name}.jpg", jpeg(1))
    oracle = Oracle(toys.distance, detector="toy", guide=guide, cache=False)
    result = select(tmp_path, oracle, block_size=2, threshold=0.12)
    assert [[m.distance for m in cluster.members] for cluster in result.clusters] == [[0, 0, 0]]
    assert result.ledger.calls == 0


def test_a_file_that_vanishes_mid_run_is_skipped(tmp_path):
    oracle = Oracle(toys.distance, detector="none", guide="none")
    faces = load_faces(toys.album(tmp_path, people=1), oracle)
    (tmp_path / "s1/1.png").unlink()
    result = select(faces, oracle, threshold=0.12)
    assert ([entry.source for entry in result.skipped], len(result.members)) == (["s1/1.png"], 9)


def test_inputs_with_the_same_names_stay_apart(owca, tmp_path):
    inputs = [put(tmp_path / f"{n}/pics/1.jpg", jpeg(n)).parent for n in range(2)]
    out = tmp_path / "out"
    document = owca("select", *inputs, inputs[0], *TOY, "--copy-to", out, "--json").json
    assert list(clusters_of(document)) == visible(out) == ["0/pics/1.jpg", "1/pics/1.jpg"]
    assert (out / "1/pics/1.jpg").read_bytes() == jpeg(1)


def test_backups_and_previews_are_ignored(data, tmp_path):
    faces = load_faces(data / "awkward/app_previews", Oracle("pixels", detector="none"))
    assert ({face.folder.split("/")[-2] for face in faces}, len(faces)) == ({"originals"}, 6)
    for name in ("a.jpg", "a.jpg_original", "Catalog Previews.lrdata/1", "b.c_original/1.jpg"):
        put(tmp_path / name, jpeg(1))
    faces = load_faces(tmp_path, "toy")
    assert ([face.id for face in faces], faces.ignored) == (["a.jpg", "b.c_original/1.jpg"], 2)
    assert len(load_faces(sorted(tmp_path.glob("a.*")), "toy")) == 1


def test_no_raw_file_is_read_as_its_thumbnail_under_any_name(data, tmp_path):
    for path in (data / "awkward/raw/photos").iterdir():
        put(tmp_path / path.name, path.read_bytes())
    for name in ("renamed.tif", "unknown.xyz"):
        put(tmp_path / name, path.read_bytes())
    faces = load_faces([tmp_path, path.read_bytes()], Oracle("pixels", detector="none"))
    assert not faces
    assert [entry.reason[:10] for entry in faces.skipped] == ["camera RAW"] * 7
