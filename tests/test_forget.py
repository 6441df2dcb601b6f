"""`owca forget`."""

import base64
import io
import shutil
import sqlite3

import pytest

import toys
from films import film
from owca_plugin import Oracle, copy_to, group
from support import put, visible


def embeddings(cache):
    """Each is known by a stretch of its text, which must not be found in the files afterwards."""
    found = set()
    for file in cache.glob("*/cache.db"):
        database = sqlite3.connect(file)
        found |= {
            value[1:65]
            for (value,) in database.execute("SELECT value FROM Cache WHERE value GLOB '[+-]*'")
        }
        database.close()
    assert all(base64.b64decode(text) for text in found)
    return found


def left_in(cache, texts):
    everything = b"".join(path.read_bytes() for path in cache.rglob("*") if path.is_file())
    return {text for text in texts if text.encode() in everything}


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("OWCA_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def people(owca, cache, tmp_path):
    """Ann and person-002 have three photos each, and share a fourth."""
    photos = toys.album(tmp_path / "in", people=2, each=3)
    toys.scene((toys.face(1), (20, 40)), (toys.face(2), (180, 40))).save(photos / "two.png")
    owca("group", photos, "--provider", "toy", "--copy-to", tmp_path / "people")
    (tmp_path / "people/person-001").rename(tmp_path / "people/Ann")
    return tmp_path / "people"


def test_the_folder_and_the_bytes_of_their_embeddings_go(owca, people, cache, tmp_path):
    photos = tmp_path / "in"
    with Oracle(toys.embed, fingerprint="1", detector="toy", guide="toy") as paid:  # left open too
        paid.compare(photos / "s1/1.png", photos / "s2/1.png")
        before, originals = embeddings(cache), visible(photos)
        run = owca("forget", people / "Ann", "--yes")
        left = left_in(cache, before)
    assert (len(before), len(left)) == (8, 4)
    assert "Deleted 4 files and 5 embeddings" in run.out
    listed = [line.strip() for line in run.out.splitlines() if line.startswith("  ")][4:]
    names = ["in/s1/1.png", "in/s1/2.png", "in/s1/3.png", "in/two.png", "people/person-002/two.png"]
    assert listed == [str(tmp_path / name) for name in names]
    assert (visible(photos), len(visible(people))) == (originals, 4)
    assert "s1/" not in (people / ".owca-manifest.json").read_text()
    theirs = owca("select", photos / "s2", "--provider", "toy", "--json").json
    assert theirs["ledger"]["cache_hits"] == 3
    owca("group", photos, "--provider", "toy", "--copy-to", people)
    assert [path.name for path in people.glob("[!.]*")] == ["person-002"]


def test_hidden_files_are_listed_before_they_go(owca, people):
    (people / "Ann/.picasaoriginals").mkdir()
    (hidden := people / "Ann/.picasaoriginals/1.png").write_bytes(b"before it was retouched")
    assert f"{hidden} (no other copy is known)" in owca("forget", people / "Ann", "--yes").out


@pytest.mark.parametrize(("answer", "status"), [("y\n", 0), ("n\n", 1), ("", 1)])
def test_it_asks_first(owca, people, cache, monkeypatch, answer, status):
    before = embeddings(cache)
    monkeypatch.setattr("sys.stdin", io.StringIO(answer))
    assert owca("forget", people / "Ann").status == status
    assert (people / "Ann").exists() == (embeddings(cache) == before) == bool(status)


def test_every_frame_of_their_video_goes(owca, cache, tmp_path):
    video = film(tmp_path / "clip.mp4", [toys.photo(1, view) for view in range(80)])
    copy_to(group(video, "toy"), tmp_path / "people")
    before = embeddings(cache)
    assert str(video) in owca("forget", tmp_path / "people/person-001", "--yes").out
    assert (len(before), left_in(cache, before)) == (80, set())


def test_a_gallery_that_was_made_by_hand(owca, cache, tmp_path):
    faces = toys.album(tmp_path / "faces", people=2, each=2)
    owca("select", faces, "--provider", "toy")
    before = embeddings(cache)
    assert owca("forget", faces, "--yes").refused(2, "whole gallery")
    shutil.copy(next((faces / "s2").iterdir()), loose := faces / "loose.png")
    assert owca("forget", faces, "--yes").refused(2, "whole gallery")
    loose.unlink()
    assert owca("forget", faces / "s1", "--yes").out.count("no other copy is known") == 2
    assert (len(before), len(left_in(cache, before))) == (4, 2)
    assert sorted(path.name for path in faces.iterdir()) == ["s2"]


def test_a_link_goes_and_what_it_leads_to_stays(owca, people, tmp_path):
    elsewhere = (people / "Ann").rename(tmp_path / "elsewhere")
    (people / "Ann").symlink_to(elsewhere)
    assert "0 files and 4 embeddings" in owca("forget", people / "Ann", "--yes").out
    assert (len(visible(elsewhere)), (people / "Ann").is_symlink()) == (4, False)


@pytest.mark.parametrize("name", [".", "unsorted", "train", "notes", "nobody", "Ann/.."])
def test_only_a_persons_folder_can_be_forgotten(owca, people, name):
    for folder in ("unsorted", "train"):
        shutil.copytree(people / "Ann/s1", people / folder)
    put(people / "notes/todo.txt", b"mine")
    before = visible(people)
    assert owca("forget", people / name, "--yes").refused(2)
    assert visible(people) == before


def test_the_pages_of_a_tiff_lead_back_to_it(owca, cache, tmp_path):
    pages = [toys.photo(1, 1), toys.photo(1, 2), toys.photo(2, 1)]
    pages[0].save(scan := tmp_path / "scan.tif", save_all=True, append_images=pages[1:])
    copy_to(group(scan, "toy"), tmp_path / "people")
    before = embeddings(cache)
    assert str(scan) in owca("forget", tmp_path / "people/person-001", "--yes").out
    assert (len(before), len(left_in(cache, before))) == (3, 1)


@pytest.mark.parametrize("gallery", ["photos/people", "people"])
def test_the_originals_are_not_a_person(owca, cache, tmp_path, gallery):
    photos = (toys.album(tmp_path / "in", people=1, each=2) / "s1").rename(tmp_path / "photos")
    owca("group", photos, "--provider", "toy", "--copy-to", tmp_path / gallery)
    before = visible(tmp_path)
    assert owca("forget", photos, "--yes").refused(2, "not a person")
    assert visible(tmp_path) == before


def test_what_is_no_picture_stays(owca, people):
    put(people / "Ann/papers/will.pdf", b"%PDF-1.7")
    assert "will.pdf" in owca("forget", people / "Ann", "--yes").out
    assert [path.name for path in (people / "Ann").rglob("*")] == ["papers", "will.pdf"]
