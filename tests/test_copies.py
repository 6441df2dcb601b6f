"""`select --copy-to`, and the files that `--report` leaves alone."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

import toys
from films import film
from owca_plugin import UsageError, copy_to, load_faces, select, write_report
from support import clusters_of, put, visible


@pytest.fixture
def thin(owca):
    """`owca select` on drawn faces. With a threshold of 0, it keeps them all."""
    return lambda folder, *more: owca("select", folder, "--provider", "toy", *more)


@pytest.fixture
def album(tmp_path):
    return toys.album(tmp_path / "in", people=1)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def test_an_output_folder_inside_the_input_is_not_read_back(thin, album):
    first = thin(album, "--copy-to", album / "kept", "--json").json
    assert visible(album / "kept") == sorted(clusters_of(first))
    assert thin(album, "--json").json["clusters"] == first["clusters"]


@pytest.mark.parametrize("destination", [".", "..", "s1"])
def test_copies_never_go_among_the_originals(thin, album, destination):
    assert thin(album, "--copy-to", album / destination).refused(2, "--copy-to")


def test_a_rerun_replaces_only_its_own_unchanged_copies(thin, album, out):
    put(out / "s1/1.png", b"the user's own")
    thin(album, "--threshold", 0, "--copy-to", out)
    assert len(visible(out)) == 11
    (kept,) = clusters_of(thin(album, "--json").json)
    edited, orphaned = [name for name in ("s1/2.png", "s1/3.png", "s1/4.png") if name != kept][:2]
    put(out / edited, b"retouched")
    (album / orphaned).unlink()
    (kept,) = clusters_of(thin(album, "--copy-to", out, "--json").json)
    assert set(visible(out)) == {"s1/1.png", edited, orphaned, kept.replace("/1.", "/1~2.")}
    assert (out / "s1/1.png").read_bytes() == b"the user's own"
    assert (out / edited).read_bytes() == b"retouched"


def test_a_rerun_follows_inputs_that_were_moved(thin, album, out, tmp_path):
    thin(album, "--threshold", 0, "--copy-to", out)
    kept = clusters_of(thin(album.rename(tmp_path / "moved"), "--copy-to", out, "--json").json)
    assert visible(out) == list(kept)


def test_a_run_leaves_the_copies_of_other_inputs(thin, album, out, tmp_path):
    thin(album, "--threshold", 0, "--copy-to", out)
    other = shutil.copytree(album / "s1", tmp_path / "other")  # even if they are the same pictures
    (kept,) = clusters_of(thin(other, "--copy-to", out, "--json").json)
    assert visible(out) == sorted([kept, *visible(album)])


@pytest.mark.parametrize("link", ["folder", "files", "hard"])
def test_a_copy_that_is_read_through_a_link_is_not_removed(thin, album, out, tmp_path, link):
    thin(album, "--threshold", 0, "--copy-to", out)
    shutil.rmtree(album)
    (linked := tmp_path / "linked").mkdir()
    if link == "folder":
        (linked / "ann").symlink_to(out / "s1")
    else:
        for path in (out / "s1").iterdir():
            (os.link if link == "hard" else os.symlink)(path, linked / path.name)
    assert thin(linked, "--copy-to", out).status == (0 if link == "hard" else 2)
    assert len(visible(out / "s1")) == 10


def test_nothing_is_written_through_a_link_in_the_destination(thin, album, out, tmp_path):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    out.mkdir()
    (out / "s1").symlink_to(elsewhere)
    thin(album, "--threshold", 0, "--copy-to", out)
    assert (visible(elsewhere), len(visible(out / "s1~2"))) == ([], 10)


def test_kept_video_frames_are_copied_as_pictures(thin, out, tmp_path):
    video = film(tmp_path / "clip.mp4", [toys.photo(n // 3) for n in range(6)])
    kept = clusters_of(thin(video, "--copy-to", out, "--json").json)
    assert visible(out) == sorted(f"{name}.jpg" for name in kept)
    assert len(load_faces(out, "toy")) == len(kept) == 2


def test_a_copy_outlives_an_original_that_was_overwritten(thin, out, tmp_path):
    (card := tmp_path / "card").mkdir()
    name = "é" * 125 + "x.png"  # as long as a name can be
    for person in (1, 2):
        toys.photo(person).save(card / name)
        thin(card, "--copy-to", out)
    assert visible(out) == ["é" * 124 + "~2.png", name]


def test_a_folder_of_the_users_stays_readable_after_copying_into_it(thin, album, tmp_path):
    put(tmp_path / "family/mine.png", album / "s1/1.png")
    thin(album, "--copy-to", tmp_path / "family")
    assert "family/mine.png" in [face.id for face in load_faces(tmp_path, "toy")]


KILLED_IN_MID_COPY = """
import os, signal, sys
from owca_plugin.cli import main

def kill_at_the_fifth_picture(event, arguments, renamed=[]):
    if event == "os.rename" and str(arguments[1]).endswith(".png"):
        renamed.append(1)
        if len(renamed) == 5:
            os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(kill_at_the_fifth_picture)
main(sys.argv[1:])
"""


@pytest.mark.parametrize("command", ["select", "group"])
def test_a_rerun_mends_what_a_kill_left(owca, album, out, command):
    job = [command, str(album), "--provider", "toy", "--copy-to", str(out)]
    keep_all = ["--threshold", "0"] * (command == "select")
    killed = subprocess.run([sys.executable, "-c", KILLED_IN_MID_COPY, *job, *keep_all])
    assert (killed.returncode, len(visible(out))) == (-signal.SIGKILL, 4)
    expected = 1 if command == "select" else 10
    assert f"{expected} picture" in owca(*job).out
    assert len(visible(out)) == expected
    assert {path.name for path in out.rglob(".*")} <= {".owca-manifest.json", ".owca-person.json"}


@pytest.mark.parametrize(
    "manifest",
    [
        [],
        {"format": "1"},
        {"format": 1, "files": ["ab"]},
        {"format": 1, "files": {"a.png": 1}},
        {"format": 1, "files": {"a.png": {"name": "a.png"}}},
        {"format": 1, "files": {"a.png": {"name": [], "key": "", "hash": "", "from": 1}}},
    ],
)
def test_a_malformed_manifest_is_refused_before_any_work(thin, album, out, manifest):
    put(out / ".owca-manifest.json", json.dumps(manifest).encode())
    assert thin(album, "--copy-to", out).refused(1, ".owca-manifest.json is damaged")


def test_a_manifest_cannot_reach_outside_its_folder(album, out, tmp_path):
    copy_to(select(album, "toy", threshold=0), out)
    manifest = out / ".owca-manifest.json"
    manifest.write_text(manifest.read_text().replace('"s1/', '"../backup/'))
    backup = (out / "s1").rename(tmp_path / "backup")
    copy_to(select(album, "toy"), out)
    assert len(visible(backup)) == 10


def test_a_report_replaces_only_a_report(album, tmp_path):
    result, page = select(album, "toy"), tmp_path / "report.html"
    write_report(result, page)
    write_report(result, page)
    page.write_text(mine := "<!doctype html><title>owca select</title>My notes on it")
    with pytest.raises(UsageError, match="didn't write"):
        write_report(result, page)
    assert page.read_text() == mine


@pytest.mark.parametrize("name", ["mine.html", "run.html", "link.html", "pipe.html"])
def test_a_report_that_would_overwrite_something_is_refused_before_any_work(thin, album, out, name):
    put(out / "mine.html", b"<!doctype html>Mine")
    (out / "link.html").symlink_to("run.html")
    os.mkfifo(out / "pipe.html")
    assert thin(album, "--report", out / name, "--record", out / "run.html").refused(2, "report")
    assert visible(out) == ["mine.html"]


@pytest.mark.parametrize("address", ["postgresql://u:SECRET@h/d", "postgresql://h?password=SECRET"])
def test_a_misplaced_address_makes_no_folder_and_shows_no_password(
    owca, album, tmp_path, monkeypatch, address
):
    monkeypatch.chdir(tmp_path)
    for command in (("group", album, "--copy-to"), ("cache", "info")):
        run = owca(*command, address)
        assert (run.status, "SECRET" in run.err) == (2, False)
    assert not list(tmp_path.glob("postgresql*"))
