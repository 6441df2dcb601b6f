"""`group --copy-to` keeps a gallery, in which the user's edits are the truth."""

import os
import shutil
import subprocess
import sys
import unicodedata

import pytest
from PIL import Image

import toys
from archives import Archive, annotate, draw, names_in, regions, tag
from films import film
from owca_plugin import Gallery, Oracle, UsageError, copy_to, group, identify
from owca_plugin.gallery.folder.manifest import locked
from support import OWCA, put, some_of_orl, visible


@pytest.fixture
def archive(owca, tmp_path):
    archive = Archive(owca, tmp_path)
    archive.add("a", "1-1", "1-2", "1-3", "2-1", "2-2", "3-1", "3-2", "4-1")
    archive.run("a")
    assert archive.folders() == {
        "person-001": "1-1 1-2 1-3",
        "person-002": "2-1 2-2",
        "person-003": "3-1 3-2",
        "unsorted": "4-1",
    }
    return archive


def test_edits_survive_a_rerun_and_names_agree_everywhere(archive, tmp_path):
    out = archive.out
    (out / "person-001").rename(out / "ann <b>")
    archive.move("ann <b>/1-1.png", "person-002")
    (out / "ann <b>/1-2.png").unlink()
    shutil.rmtree(out / "person-003")
    edited = archive.folders()
    names = names_in(archive.run("a", "--json", "--report", tmp_path / "page.html").json)
    assert archive.folders() == edited
    assert {id: name for id, name in names.items() if name} == {
        "1-3.png": "ann <b>",
        **dict.fromkeys(["1-1.png", "2-1.png", "2-2.png"], "person-002"),
    }
    assert len(names) == 8
    page, summary = (tmp_path / "page.html").read_text(), archive.run("a").out
    assert "<h3>ann &lt;b&gt;" in page
    assert "<h3>person-002" in page
    assert "ann <b>, in 1 photo" in summary
    assert "person-002, in 3 photos" in summary


@pytest.mark.parametrize("how", ["pictures", "folder"])
def test_merged_folders_stay_merged(archive, how):
    if how == "folder":
        archive.move("person-003", "person-002")
    else:
        archive.move("person-003/3-1.png", "person-002")
        archive.move("person-003/3-2.png", "person-002")
        shutil.rmtree(archive.out / "person-003")
    archive.add("b", "2-3", "3-3", "5-1", "5-2")
    archive.run("b")
    archive.run(".")
    folders = {name: " ".join(sorted(each.split())) for name, each in archive.folders().items()}
    assert folders == {
        "person-001": "1-1 1-2 1-3",
        "person-002": "2-1 2-2 2-3 3-1 3-2 3-3",
        "person-004": "5-1 5-2",
        "unsorted": "4-1",
    }


def test_a_split_folder_stays_split(archive):
    archive.move("person-001/1-3.png", "Twin")
    archive.run("a")
    assert (archive.folders()["person-001"], archive.folders()["Twin"]) == ("1-1 1-2", "1-3")


def test_new_photos_join_the_people_who_are_there(archive):
    (archive.out / "person-001").rename(archive.out / "Ann")
    archive.add("hand", "6-1", "7-1")
    put(archive.out / "Bob/6-1.png", archive.inputs / "hand/6-1.png")
    put(archive.out / "train/7-1.png", archive.inputs / "hand/7-1.png")
    archive.add("b", "1-4", "4-2", "6-2", "7-2")
    names = archive.names("b")
    assert names == {"1-4.png": "Ann", "4-2.png": "person-004", "6-2.png": "Bob", "7-2.png": None}
    assert archive.folders() == {
        "Ann": "1-1 1-2 1-3 1-4",
        "Bob": "6-1 6-2",
        "person-002": "2-1 2-2",
        "person-003": "3-1 3-2",
        "person-004": "4-1 4-2",
        "train": "7-1",
        "unsorted": "7-2",
    }


def test_unsorted_has_a_portrait_of_each_face_until_it_gets_a_folder(archive):
    archive.add("b", "1-4+5-1+6-1")
    archive.run("b")
    assert archive.folders()["unsorted"] == "1-4+5-1+6-1#2 1-4+5-1+6-1#3 4-1"
    archive.add("c", "5-2")
    archive.run("c")
    assert archive.folders()["unsorted"] == "1-4+5-1+6-1#3 4-1"
    shutil.rmtree(archive.inputs / "b")
    archive.add("d", "6-2")
    archive.run("d")
    assert archive.folders()["unsorted"] == "4-1"
    assert visible(archive.out / "person-004") == ["1-4+5-1+6-1.png", "5-2.png"]
    assert visible(archive.out / "person-005") == ["1-4+5-1+6-1#3.jpg", "6-2.png"]


def test_a_picture_moved_to_or_from_unsorted_stays_there(archive):
    archive.add("a", "5-1+6-1")
    archive.run("a")
    archive.move("person-001/1-1.png", "unsorted")
    archive.move("unsorted/5-1+6-1#2.jpg", "Bob")
    edited = archive.folders()
    names = archive.names("a")
    assert archive.folders() == edited
    ids = ("1-1.png", "5-1+6-1.png#1", "5-1+6-1.png#2")
    assert [names[id] for id in ids] == [None, None, "Bob"]
    archive.add("b", "6-2")
    assert archive.names("b") == {"6-2.png": "Bob"}


def test_a_couple_keep_their_own_renamed_folders(archive):
    archive.add("b", "5-1+6-1", "5-2+6-2")
    archive.run("b")
    (archive.out / "person-004").rename(archive.out / "Zoe")
    (archive.out / "person-005").rename(archive.out / "Abe")
    archive.add("c", "5-3", "6-3")
    assert archive.names("c") == {"5-3.png": "Zoe", "6-3.png": "Abe"}


def test_a_retouched_picture_is_not_copied_again(archive):
    toys.photo(1, 1, side=150).save(archive.out / "person-001/1-1.png")
    assert archive.names("a")["1-1.png"] == "person-001"
    assert archive.folders()["person-001"] == "1-1 1-2 1-3"


def test_a_backup_of_the_folders_is_left_alone_and_is_nobody(archive):
    for name in ("person-001", "person-002"):
        shutil.copytree(archive.out / name, archive.out / "backup" / name)
    (archive.out / "person-001/1-1.png").unlink()
    before = visible(archive.out / "backup")
    archive.add("a", "1-4")
    assert "backup" not in archive.names("a").values()
    assert visible(archive.out / "backup") == before
    assert archive.folders()["person-001"] == "1-2 1-3 1-4"


def test_a_gallery_names_people_without_being_written_to(archive, owca):
    def state():
        return {path: path.is_file() and path.read_bytes() for path in archive.out.rglob("*")}

    before = state()
    archive.add("b", "1-4", "5-1", "5-2")
    job = ("group", archive.inputs / "b", "--provider", "toy", "--gallery")
    names = names_in(owca(*job, archive.out, "--json").json)
    assert (names, state()) == ({"1-4.png": "person-001", "5-1.png": None, "5-2.png": None}, before)
    assert owca(*job, archive.out, "--copy-to", archive.out).refused(2, "not both")
    assert owca(*job, archive.out / "nowhere").refused(2, "nowhere")


def test_a_name_rests_on_a_distance_that_the_provider_measured(archive):
    archive.add("b", "1-4")

    def name_by(provider, **caps):
        oracle = Oracle(provider, detector="toy", guide="toy", cache=False, **caps)
        result = group(archive.inputs / "b", oracle, threshold=0.275, gallery=archive.out)
        return result.people[0].name, result.partial

    assert name_by(toys.distance) == ("person-001", False)
    assert name_by(lambda a, b: 0.9) == (None, False)
    assert name_by(toys.distance, max_calls=0) == (None, True)


def test_min_size_and_a_track_that_lasts(owca, tmp_path):
    archive = Archive(owca, tmp_path)
    archive.add("a", "1-1", "1-2", "2-1", "2-2", "2-3")
    put(archive.inputs / "a/twin.png", archive.inputs / "a/1-1.png")
    film(archive.inputs / "a/long.mp4", [toys.photo(3, view) for view in range(8)])
    film(archive.inputs / "a/glimpse.mp4", [toys.photo(4, view) for view in range(2)])
    names = names_in(archive.run("a", "--min-size", 3, "--json").json)
    assert {id[:4] for id, name in names.items() if name} == {"2-1.", "2-2.", "2-3.", "long"}
    assert len(archive.folders()) == 3


def test_only_the_best_are_copied_and_their_folder_can_be_deleted(owca, tmp_path):
    archive = Archive(owca, tmp_path)
    archive.add("a", *(f"{person}-{view}" for person in (1, 2) for view in range(5)))
    job = ("a", "--only-best", "--best", 2, "--json")
    people = archive.run(*job).json["people"]
    best = {p["name"]: " ".join(sorted(face["id"][:-4] for face in p["best"])) for p in people}
    assert archive.folders() == best
    assert [len(each.split()) for each in best.values()] == [2, 2]
    shutil.rmtree(archive.out / "person-002")
    archive.run(*job)
    assert archive.folders() == {"person-001": best["person-001"]}


def test_a_video_follows_its_frames(archive):
    film(archive.inputs / "a/clip.mp4", [toys.photo(5, view) for view in range(12)])
    archive.run("a")
    for frame in visible(archive.out / "person-004"):
        archive.move(f"person-004/{frame}", "person-001")
    shutil.rmtree(archive.out / "person-004")
    edited = archive.folders()
    assert archive.names("a")["clip.mp4#1"] == "person-001"
    assert set(archive.folders()) == set(edited)


def test_a_result_made_without_the_gallery_is_named_by_its_filed_pictures(archive):
    (archive.out / "person-002").rename(archive.out / "Bob")
    archive.add("a", "2-3", "2-4")
    result = group(archive.inputs / "a", "toy")
    assert copy_to(result, archive.out) == 10
    assert [person.name for person in result.people] == ["Bob", "person-001", "person-003", None]
    assert archive.folders()["Bob"] == "2-1 2-2 2-3 2-4"


def test_real_people_keep_their_folders_with_another_model_and_a_cap(data, facepp, owca, tmp_path):
    folder, out = some_of_orl(data, tmp_path / "in", 2), tmp_path / "out"
    owca("group", folder, "--copy-to", out)
    (out / "person-001").rename(out / "Ann")
    owca("group", folder, "--copy-to", out, "--provider", "arcface")
    owca("group", data / "orl/s8", "--copy-to", out, "--provider", "facepp", "--max-calls", 3)
    owca("group", data / "orl/s9", "--copy-to", out)
    sizes = {path.name: len(visible(path)) for path in out.glob("[!.]*")}
    assert sizes == {"Ann": 10, "person-002": 10, "person-003": 10}


def test_python_takes_a_home_folder_and_a_lone_picture(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    photos = toys.album(tmp_path / "in", people=1, each=2)
    copy_to(group(photos, "toy", known={"ann": str(photos / "s1/1.png")}), "~/people")
    assert group(photos, "toy", gallery="~/people").people[0].name == "ann"
    with pytest.raises(UsageError, match="give its folder"):
        group(photos, "toy", gallery=Gallery(tmp_path / "people", "toy"))


@pytest.mark.parametrize("more", [(), ("--no-cache",), ("--portraits",)])
def test_metadata_written_into_the_originals_changes_nothing(archive, more):
    (archive.out / "person-001/1-1.png").unlink()
    archive.move("person-001/1-2.png", "person-002")
    annotate(archive.out / "person-002/1-2.png")
    edited, names = archive.folders(), archive.names("a")
    for photo in (archive.inputs / "a").iterdir():
        annotate(photo)
    assert (archive.names("a", *more), archive.folders()) == (names, edited)


@pytest.mark.parametrize("format", ["mp4", "avi"])
def test_a_video_whose_file_was_rewritten_is_not_filed_again(archive, format):
    clip = film(archive.inputs / "a/clip.mp4", [toys.photo(5, view) for view in range(8)], format)
    archive.run("a")
    shutil.rmtree(archive.out / "person-004")
    edited = archive.folders()
    clip.write_bytes(clip.read_bytes() + b"\0\0\0\x0cfree2019")
    assert (archive.names("a")["clip.mp4#1"], archive.folders()) == (None, edited)


def test_a_face_is_known_though_another_detector_moves_its_box(archive):
    class Shifted(toys.ToyDetector):
        name = "shifted"

        def detect(self, picture):
            boxes = (found.box for found in super().detect(picture))
            return [toys.Detection([edge + 9 for edge in box]) for box in boxes]

    (archive.out / "person-001/1-1.png").unlink()
    edited, oracle = archive.folders(), Oracle("toy", detector=Shifted())
    copy_to(group(archive.inputs / "a", oracle, gallery=archive.out), archive.out)
    assert archive.folders() == edited


def test_a_moved_original_is_followed(archive):
    (archive.inputs / "a").rename(archive.inputs / "2019")
    archive.run("2019")
    archive.add("b", "4-2")
    archive.run("b")
    assert visible(archive.out / "person-004") == ["4-1.png", "4-2.png"]


@pytest.mark.parametrize("edit", ["rename", "merge", "delete", "forget"])
def test_a_folder_that_is_edited_between_grouping_and_copying(archive, owca, edit):
    archive.add("b", "3-3", "3-4")
    result = group(archive.inputs / "b", "toy", gallery=archive.out)
    folder = archive.out / "person-003"
    if edit == "rename":
        folder.rename(archive.out / "Cy")
    elif edit == "merge":
        for picture in visible(folder):
            archive.move(f"person-003/{picture}", "Cy")
    elif edit == "delete":
        shutil.rmtree(folder)
    else:
        owca("forget", folder, "--yes", "--provider", "toy")
    copy_to(result, archive.out)
    archive.run("b")
    theirs = {name: own for name, own in archive.folders().items() if "3-" in own}
    assert theirs == ({"Cy": "3-1 3-2 3-3 3-4"} if edit in ("rename", "merge") else {})
    assert result.people[0].name == next(iter(theirs), None)


RENAMED_IN_MID_COPY = """
import os, sys
from owca_plugin.cli import main

def rename_at_the_second_picture(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith("person-003/3-4.png"):
        folder = os.path.dirname(arguments[1])
        os.rename(folder, os.path.join(os.path.dirname(folder), "Cy"))

sys.addaudithook(rename_at_the_second_picture)
sys.exit(main(sys.argv[1:]))
"""


def test_a_folder_that_is_renamed_while_a_picture_is_written(archive):
    archive.add("b", "3-3", "3-4", "3-5")
    subprocess.run([sys.executable, "-c", RENAMED_IN_MID_COPY, *archive.job("b")], check=True)
    assert not (archive.out / "person-003").exists()
    assert sorted(os.listdir(archive.out / "Cy")) == [  # noqa: PTH208
        ".owca-person.json",
        *(f"3-{view}.png" for view in range(1, 6)),
    ]


def test_a_second_run_waits_for_the_first_and_sees_its_work(owca, tmp_path):
    archive = Archive(owca, tmp_path)
    archive.add("a", "1-1", "1-2")
    archive.add("b", "1-3", "1-4")
    with locked(archive.out):  # as the first run holds it
        second = subprocess.Popen([*OWCA, *archive.job("b")], stderr=subprocess.PIPE, text=True)
        assert "waiting for another run" in second.stderr.readline()
        archive.run("a")
    second.communicate()
    assert (second.returncode, archive.folders()) == (0, {"person-001": "1-1 1-2 1-3 1-4"})


def test_results_that_were_made_side_by_side_share_a_new_persons_folder(archive):
    archive.add("b", "5-1", "5-2")
    archive.add("c", "5-3", "5-4", "6-1", "6-2")
    with Oracle("toy") as oracle:
        results = [group(archive.inputs / week, oracle, gallery=archive.out) for week in "bc"]
    asked = [result.ledger.asked for result in results]
    for result in results:
        copy_to(result, archive.out)
    assert [r.ledger.asked > n for r, n in zip(results, asked, strict=True)] == [False, True]
    assert [person.name for person in results[1].people] == ["person-004", "person-005"]
    assert archive.folders()["person-004"] == "5-1 5-2 5-3 5-4"


def test_a_photo_keeps_its_name_when_its_portrait_leaves_unsorted(tmp_path):
    (tmp_path / "people").mkdir()
    for view in (1, 2):
        photo = tmp_path / f"{view}.jpg"
        toys.photo(1, view).save(photo)
        copy_to(group(photo, "toy", gallery=tmp_path / "people"), tmp_path / "people")
    assert visible(tmp_path / "people") == ["person-001/1.jpg", "person-001/2.jpg"]


def test_a_run_that_fails_leaves_no_gallery(owca, tmp_path):
    archive = Archive(owca, tmp_path)
    put(archive.inputs / "a/1.png", b"no picture")
    assert owca(*archive.job("a")).refused(1, "no usable face")
    assert not archive.out.exists()


def test_any_two_folders_can_be_merged_and_copies_keep_their_dates(owca, tmp_path):
    archive = Archive(owca, tmp_path)
    for person, week in ((1, "a"), (2, "b")):
        for view in (1, 2):
            photo = draw(archive.inputs / week / f"2019/IMG_{view}.png", f"{person}-{view}")
            os.utime(photo, (1e9, 1e9))
        archive.run(week)
    for picture in visible(archive.out / "person-002"):
        archive.move(f"person-002/{picture}", "person-001")
    assert [path.stat().st_mtime for path in archive.out.glob("*/[!.]*")] == [1e9] * 4
    assert set(archive.names("b").values()) == {"person-001"}


def test_a_gallery_of_portraits_is_small_and_outlives_the_originals(owca, tmp_path):
    archive = Archive(owca, tmp_path)
    archive.add("a", "1-1+2-1", "1-2+2-2")
    archive.run("a", "--portraits")
    portraits = list(archive.out.glob("*/*.jpg"))
    assert len(portraits) == len(visible(archive.out)) == 4
    assert all(path.stat().st_size <= 30_000 for path in portraits)
    names = archive.names("a", "--portraits")
    shutil.rmtree(archive.inputs / "a")
    archive.add("b", "1-3", "2-3")
    expected = {"1-3.png": names["1-1+2-1.png#1"], "2-3.png": names["1-1+2-1.png#2"]}
    assert archive.names("b", "--portraits") == expected
    assert owca("group", archive.inputs, "--portraits").refused(2, "--copy-to")


def test_a_portrait_of_noise_is_still_small(tmp_path):
    Image.frombytes("RGB", (288, 288), os.urandom(288 * 288 * 3)).save(tmp_path / "noise.png")
    copy_to(group(tmp_path / "noise.png", Oracle("toy", detector="none")), tmp_path / "out")
    assert (tmp_path / "out/unsorted/noise.jpg").stat().st_size <= 30_000


@pytest.mark.parametrize("where", ["photo", "5-1+6-1.xmp", "5-1+6-1.png.xmp"])
def test_the_names_that_photos_carry_make_folders(archive, where):
    archive.add("b", "5-1+6-1", "6-2")
    if where == "photo":
        tag(archive.inputs / "b/5-1+6-1.png", "Unknown", "Bob")
    else:
        (archive.inputs / "b" / where).write_text(regions(None, "Bob"))
    assert archive.names("b") == {"5-1+6-1.png#1": None, "5-1+6-1.png#2": "Bob", "6-2.png": "Bob"}
    assert archive.folders()["Bob"] == "5-1+6-1 6-2"


def test_tags_keep_look_alikes_apart(archive):
    archive.add("b", "5-1", "5-2")
    tag(archive.inputs / "b/5-1.png", "Ann")
    tag(archive.inputs / "b/5-2.png", "Twin")
    assert archive.names("b") == {"5-1.png": "Ann", "5-2.png": "Twin"}


def test_a_tag_names_a_numbered_folder_and_yields_to_the_users(archive):
    (archive.out / "person-001").rename(archive.out / "Anna")
    archive.add("b", "1-4", "2-3")
    for photo, name in {"b/1-4": "Ann", "b/2-3": "Bob", "a/3-1": "Cy", "a/4-1": "Dee"}.items():
        tag(archive.inputs / f"{photo}.png", name)
    assert archive.names("b") == {"1-4.png": "Anna", "2-3.png": "Bob"}
    archive.run("a")
    expected = {"Anna": "1-1 1-2 1-3 1-4", "Bob": "2-1 2-2 2-3", "Cy": "3-1 3-2", "Dee": "4-1"}
    assert archive.folders() == expected
    (archive.out / "Bob").rename(archive.out / "Robert")
    archive.move("Cy/3-1.png", "Dee")
    edited = archive.folders()
    archive.run(".")
    assert archive.folders() == edited


def test_a_name_is_the_same_in_both_forms_of_unicode(archive):
    (archive.out / "person-001").rename(folder := archive.out / unicodedata.normalize("NFD", "Zoë"))
    archive.add("b", "1-4", "8-1")
    tag(archive.inputs / "b/8-1.png", "Zoë")
    assert set(archive.names("b").values()) == {"Zoë"}
    gallery = Gallery(archive.out, "toy")
    gallery.add("Zoë", toys.photo(1, 9))
    assert (gallery.names, len(visible(folder))) == (["Zoë", "person-002", "person-003"], 6)


def test_a_link_to_a_missing_disk_is_listed(archive, tmp_path):
    (archive.out / "Eve").symlink_to(tmp_path / "unplugged")
    (archive.out / "person-001/older").symlink_to(tmp_path / "unplugged")
    skipped = archive.run("a", "--json").json["skipped"]
    assert {entry["source"] for entry in skipped} == {"people/Eve", "people/person-001/older"}
    result = identify(archive.inputs / "a/1-1.png", "toy", gallery=archive.out)
    assert {entry.source for entry in result.not_enrolled} == {"Eve", "person-001/older"}


def test_a_face_in_unsorted_is_not_paid_for_again(owca, tmp_path):
    archive = Archive(owca, tmp_path)
    archive.add("a", "1-1", "2-1")
    archive.add("b", "1-2")
    archive.out.mkdir()
    calls = []
    for week in ("a", "b", "a"):
        paid = Oracle(
            toys.embed, fingerprint="1", detector="toy", guide="none", cache=tmp_path / "cache"
        )
        result = group(archive.inputs / week, paid, threshold=0.275, gallery=archive.out)
        copy_to(result, archive.out)
        calls.append(result.ledger.paid_calls)
        for photo in (archive.inputs / week).iterdir():
            annotate(photo)
    assert archive.folders() == {"person-001": "1-1 1-2", "unsorted": "2-1"}
    assert calls == [2, 1, 0]
