"""A gallery that owca 0.2.0 wrote, and its user corrected. See fixtures/README.md."""

import shutil
from pathlib import Path

import pytest

from archives import annotate, draw, embeddings, names_in
from support import ROOT, visible

OPTIONS = ("--provider", "toy", "--cache", "cache")
NAMES = {
    **dict.fromkeys(["s1/2.png", "s1/3.png", "two.png#1"], "Ann"),
    **dict.fromkeys(["s2/2.png", "s2/3.png", "two.png#2", "guest.png#1"], "Bob"),
    **dict.fromkeys(["s2/1.png", "s3/1.png", "s3/2.png", "s3/3.png"], "Cy"),
    **dict.fromkeys(["s1/1.png", "s4/1.png", "s4/2.png", "s4/3.png", "guest.png#2", "once.png"]),
    "clip.mp4#1": "Eve",
}


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "fixtures/gallery-0.2", tmp_path / "old"))
    for manifest in Path().rglob(".owca-*.json"):
        manifest.write_text(manifest.read_text().replace("FOLDER", str(Path.cwd())))


def regroup(owca, inputs="photos", *more):
    return owca("group", inputs, "--copy-to", "people", "--best", 2, "--json", *OPTIONS, *more).json


def rate(folder, but=""):
    for photo in Path(folder).rglob("*.png"):
        if photo.parent.name != but:
            annotate(photo)


def test_it_opens_whole_and_then_survives_metadata_edits(owca):
    files, stored = visible(Path("people")), embeddings(Path("cache"))
    for edited in ("photos", "people", "photos"):
        assert (names_in(regroup(owca)), visible(Path("people"))) == (NAMES, files)
        rate(edited)
    assert embeddings(Path("cache")) == stored


def test_photos_that_were_edited_before_the_upgrade(owca):
    files = visible(Path("people"))
    rate("photos", but="s4")  # of a forgotten person's files, only the hashes are left
    assert (names_in(regroup(owca)), visible(Path("people"))) == (NAMES, files)


@pytest.mark.parametrize("trace", ["a backup", "the cache", "a run on other photos"])
def test_a_person_whom_it_forgot_does_not_return_after_an_edit(owca, trace):
    stored = embeddings(Path("cache"))
    for photo in Path("photos/s4").iterdir():
        photo = photo.rename(f"photos/s1/gone{photo.name}")
        if trace == "a backup":
            shutil.copy(photo, f"{photo}_original")
    if trace == "the cache":
        owca("group", "photos", "--gallery", "people", *OPTIONS)
    elif trace == "a run on other photos":
        owca("identify", "photos/s2", "--gallery", "people", "--xmp", *OPTIONS)
        regroup(owca, "photos/s2")
    rate("photos")
    assert [names_in(regroup(owca))[f"s1/gone{n}.png"] for n in (1, 2, 3)] == [None] * 3
    assert embeddings(Path("cache")) == stored


def test_originals_that_the_first_run_after_the_upgrade_did_not_read(owca):
    regroup(owca, draw(Path("new.png"), "1-9"))
    rate(moved := Path("photos/s1").rename("moved"))
    assert names_in(regroup(owca, moved)) == {"1.png": None, "2.png": "Ann", "3.png": "Ann"}


def test_a_whole_photo_leaves_unsorted_when_its_last_face_gets_a_folder(owca):
    draw(Path("new/guest-again.png"), "5-2")
    regroup(owca, "new")
    assert visible(Path("people/person-006")) == ["guest-again.png", "guest.png"]
    assert visible(Path("people/unsorted")) == ["once.png"]


def test_its_sidecars_are_ours_to_update(owca):
    owca("forget", "people/Ann", "--yes", *OPTIONS)
    regroup(owca, "photos", "--xmp")
    text = "".join(path.read_text() for path in Path("photos").rglob("*.xmp"))
    assert [text.count(f">{name}<") for name in ("Ann", "Bob", "Cy", "Dee")] == [0, 4, 4, 0]


def test_its_kept_pictures_are_still_ours_to_replace(owca):
    rate("photos")
    owca("select", "photos/s1", "--copy-to", "kept", *OPTIONS)
    assert len(visible(Path("kept"))) == 1
