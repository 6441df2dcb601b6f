"""Folders as they really are, and `--copy-to`."""

import os
import shutil

import pytest

from owca_plugin import Oracle, load_faces, select
from support import blank, clusters_of, some_of_orl


def put(path, source):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(source if isinstance(source, bytes) else source.read_bytes())
    return path


def visible(folder):
    files = (path for path in folder.rglob("[!.]*") if path.is_file())
    return sorted(path.relative_to(folder).as_posix() for path in files)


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


def test_an_output_folder_inside_the_input_is_not_read_back(data, owca, tmp_path):
    folder = some_of_orl(data, tmp_path)
    first = owca("select", folder, "--copy-to", folder / "kept", "--json").json
    assert visible(folder / "kept") == sorted(clusters_of(first))
    assert owca("select", folder, "--json").json["clusters"] == first["clusters"]


@pytest.mark.parametrize("destination", [".", "..", "s1"])
def test_copies_never_go_among_the_originals(data, owca, tmp_path, destination):
    folder = some_of_orl(data, tmp_path / "in")
    assert owca("select", folder, "--copy-to", folder / destination).refused(2, "--copy-to")


def test_a_rerun_replaces_only_its_own_unchanged_copies(data, owca, tmp_path):
    folder, out = some_of_orl(data, tmp_path / "in", people=1), tmp_path / "out"
    put(out / "s1/1.pgm", b"the user's own")
    owca("select", folder, "--threshold", 0, "--copy-to", out)
    assert len(visible(out)) == 11
    (kept,) = clusters_of(owca("select", folder, "--threshold", 0.24, "--json").json)
    edited, orphaned = [name for name in ("s1/2.pgm", "s1/3.pgm", "s1/4.pgm") if name != kept][:2]
    put(out / edited, b"retouched")
    (folder / orphaned).unlink()
    (kept,) = clusters_of(
        owca("select", folder, "--threshold", 0.24, "--copy-to", out, "--json").json
    )
    assert set(visible(out)) == {"s1/1.pgm", edited, orphaned, kept.replace("/1.", "/1~2.")}
    assert ((out / "s1/1.pgm").read_bytes(), (out / edited).read_bytes()) == (
        b"the user's own",
        b"retouched",
    )


def test_each_person_keeps_a_renamed_folder(data, owca, tmp_path):
    everyone, folder, out = (
        some_of_orl(data, tmp_path / "all", 3),
        tmp_path / "in",
        tmp_path / "out",
    )
    for name in ("s2/1.pgm", "s2/2.pgm", "s3/1.pgm"):
        put(folder / name, everyone / name)
    owca("group", folder, "--copy-to", out)
    (out / "person-002").rename(out / "Third")
    shutil.copytree(everyone, folder, dirs_exist_ok=True)
    owca("group", folder, "--copy-to", out)
    people = {path.name: {name[:2] for name in visible(path)} for path in out.glob("[!.]*")}
    assert people == {"person-001": {"s2"}, "Third": {"s3"}, "person-003": {"s1"}}
    assert len(visible(out)) == 30


def test_kept_video_frames_are_copied_as_pictures(data, owca, tmp_path):
    kept = clusters_of(
        owca("select", data / "video/signers/eat.mkv", "--copy-to", tmp_path, "--json").json
    )
    assert visible(tmp_path) == sorted(f"{name}.jpg" for name in kept)
    assert len(load_faces(tmp_path)) == len(kept) > 0


def test_a_copy_outlives_an_original_that_was_overwritten(portraits, owca, tmp_path):
    for photos in portraits[:2]:
        owca(
            "select", put(tmp_path / "card/1.jpg", photos[0]).parent, "--copy-to", tmp_path / "out"
        )
    assert visible(tmp_path / "out") == ["1.jpg", "1~2.jpg"]


def test_a_folder_of_the_users_stays_readable_after_copying_into_it(portraits, owca, tmp_path):
    put(tmp_path / "family/mine.jpg", portraits[0][0])
    owca(
        "select",
        put(tmp_path / "new/1.jpg", portraits[1][0]).parent,
        "--copy-to",
        tmp_path / "family",
    )
    assert "family/mine.jpg" in [face.id for face in load_faces(tmp_path)]


def test_person_folders_survive_another_model_other_inputs_and_a_cap(data, facepp, owca, tmp_path):
    folder, out = some_of_orl(data, tmp_path / "in", 2), tmp_path / "out"
    owca("group", folder, "--copy-to", out)
    (out / "person-001").rename(out / "Ann")
    owca("group", folder, "--copy-to", out, "--provider", "arcface")
    owca("group", folder, "--copy-to", out, "--provider", "facepp", "--max-calls", 3)
    owca("group", data / "orl/s9", "--copy-to", out)
    sizes = {path.name: len(visible(path)) for path in out.glob("[!.]*")}
    assert sizes == {"Ann": 10, "person-002": 10, "person-003": 10}
