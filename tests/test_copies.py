"""`--copy-to`."""

import shutil

import pytest

from owca_plugin import load_faces
from support import clusters_of, put, some_of_orl, visible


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
