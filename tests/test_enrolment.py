"""Galleries as people keep them, and which face of each picture is the person's."""

import os
import shutil

import pytest

import toys
from archives import draw, tag
from owca_plugin import Gallery, Oracle, copy_to, group, identify


def gallery_of(root, pictures, oracle="toy"):
    for file, name in pictures.items():
        draw(root / f"{file}.png", name)
    return Gallery(root, oracle)


def names(gallery, *people):
    return [gallery.identify(toys.photo(person, 99)).name for person in people]


def test_a_flat_folder_is_a_gallery_and_stays_one(tmp_path):
    pictures = {"Ann_1": "1-1", "Ann_2": "1-2", "Bob Lee": "2-1", "IMG_0042": "3-1", "7": "4-1"}
    gallery = gallery_of(root := tmp_path / "faces", pictures)
    assert names(gallery, 1, 2, 3) == ["Ann", "Bob Lee", None]
    assert {entry.source for entry in gallery.skipped} == {"7.png", "IMG_0042.png"}
    gallery.add("Cy", toys.photo(5))
    copy_to(group(draw(tmp_path / "new.png", "1-3"), "toy", gallery=root), root)
    assert (root / "Ann/new.png").exists()
    assert Gallery(root, "toy").names == ["Ann", "Bob Lee", "Cy"]


def test_a_folder_of_several_peoples_folders_gets_a_warning(tmp_path, caplog):
    pictures = {
        "Family/Ann/1": "1-1",
        "Family/Bob/1": "2-1",
        "Cy/2019/1": "3-1",
        "Cy/2020/1": "3-2",
    }
    gallery_of(tmp_path, pictures)
    (warning,) = caplog.messages
    assert warning.startswith("Family holds several people's folders (Ann, Bob)")


def test_a_folder_that_cannot_be_read_is_listed(tmp_path, monkeypatch):
    scandir = os.scandir

    def refusing(path):  # permissions don't stop root, whom tests often run as
        if str(path).endswith("Bob"):
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    gallery = gallery_of(tmp_path, {"Ann/1": "1-1", "Bob/1": "2-1"})
    assert (gallery.names, gallery.skipped) == (["Ann"], [("Bob", "Permission denied")])


@pytest.mark.parametrize(
    ("pictures", "expected", "unclear"),
    [
        ({"Ann/us": "2-1+1-1", "Bob/1": "2-2"}, ["Ann", "Bob"], []),
        ({"Ann/us": "2-1+1-1", "Ann/1": "1-2"}, ["Ann", None], []),
        ({"Ann/a": "2-1+1-1", "Ann/b": "3-1+1-2"}, ["Ann", None], []),
        ({"Ann/us": "2-1+1-1", "Bob/a": "2-2+3-1", "Bob/b": "4-1+2-3"}, ["Ann", "Bob"], []),
        ({"Ann/us": "2-1+1-1"}, [None, None], ["Ann/us"]),
        ({"Ann/a": "2-1+1-1", "Ann/b": "2-2+1-2"}, [None, None], ["Ann/a", "Ann/b"]),
        ({"Ann/us": "2-1+1-1", "Bob/us": "2-1+1-1"}, [None, None], ["Ann/us", "Bob/us"]),
        ({"Ann/1": "1-1", "Ann/without her": "2-1+3-1"}, ["Ann", None], ["Ann/without her"]),
    ],
)
def test_a_photo_of_several_people_enrols_the_right_one_or_nobody(
    tmp_path, pictures, expected, unclear
):
    gallery = gallery_of(tmp_path, pictures)
    assert names(gallery, 1, 2) == expected
    assert [source[:-4] for source, reason in gallery.skipped if "unclear" in reason] == unclear


@pytest.mark.parametrize("guide", ["toy", "none"])
def test_a_small_face_in_the_background_leaves_no_doubt(tmp_path, guide):
    (tmp_path / "Ann").mkdir()
    scene = toys.scene((toys.face(2, side=56), (20, 40)), (toys.face(1), (180, 40)))
    scene.save(tmp_path / "Ann/1.png")
    gallery = Gallery(tmp_path, Oracle(toys.distance, detector="toy", guide=guide), threshold=0.275)
    assert names(gallery, 1, 2) == ["Ann", None]


def test_a_region_says_which_face_is_theirs(tmp_path):
    tag(draw(tmp_path / "Ann/us.png", "2-1+1-1"), "Bob", "Ann")
    assert names(Gallery(tmp_path, "toy"), 1, 2) == ["Ann", None]


def test_a_real_couple(data, tmp_path):
    couple = shutil.copytree(data / "awkward/couple", tmp_path / "couple")
    matches = identify(couple / "new", gallery=couple / "gallery").matches
    named = [(match.face.source[:3], match.name.lower()) for match in matches if match.name]
    assert set(named) == {("ann", "ann"), ("bob", "bob")}


def test_a_second_folder_of_group_photos_enrols_no_bystander(tmp_path):
    pictures = {"Ann/1": "1-1", "Ann/2": "1-2", "Annie/3": "1-3+2-1", "Annie/4": "1-4+3-1"}
    assert names(gallery_of(tmp_path, pictures), 1, 2, 3) == ["Ann", None, None]
