"""`group --copy-to` keeps a gallery, in which the user's edits are the truth."""

import shutil

import pytest

import toys
from films import film
from owca_plugin import Gallery, Oracle, UsageError, copy_to, group
from support import put, some_of_orl, visible


class Library:
    """Drawn photos named `PERSON-VIEW.png`, and the gallery that they are grouped into."""

    def __init__(self, owca, folder):
        self.owca, self.inputs, self.out = owca, folder / "in", folder / "people"

    def add(self, week, *names):
        """A name such as `1-1+2-1` is a photo of two people."""
        (self.inputs / week).mkdir(parents=True, exist_ok=True)
        for name in names:
            faces = [toys.face(*map(int, each.split("-"))) for each in name.split("+")]
            placed = [(face, (20 + 150 * n, 30)) for n, face in enumerate(faces)]
            picture = toys.scene(*placed, size=(150 * len(faces), 170))
            picture.save(self.inputs / week / f"{name}.png", compress_level=1)

    def run(self, week, *more):
        job = ("group", self.inputs / week, "--provider", "toy", "--copy-to", self.out)
        run = self.owca(*job, *more)
        assert (run.status, run.err) == (0, "")
        return run

    def move(self, picture, folder):
        (self.out / folder).mkdir(exist_ok=True)
        shutil.move(self.out / picture, self.out / folder)

    def folders(self):
        return {
            path.name: " ".join(name.rpartition("/")[2][:-4] for name in visible(path))
            for path in self.out.glob("[!.]*")
        }


def names_in(document):
    return {track["id"]: p["name"] for p in document["people"] for track in p["tracks"]}


@pytest.fixture
def library(owca, tmp_path):
    library = Library(owca, tmp_path)
    library.add("a", "1-1", "1-2", "1-3", "2-1", "2-2", "3-1", "3-2", "4-1")
    library.run("a")
    assert library.folders() == {
        "person-001": "1-1 1-2 1-3",
        "person-002": "2-1 2-2",
        "person-003": "3-1 3-2",
        "unsorted": "4-1",
    }
    return library


def test_edits_survive_a_rerun_and_names_agree_everywhere(library, tmp_path):
    out = library.out
    (out / "person-001").rename(out / "ann <b>")
    library.move("ann <b>/1-1.png", "person-002")
    (out / "ann <b>/1-2.png").unlink()
    shutil.rmtree(out / "person-003")
    edited = library.folders()
    names = names_in(library.run("a", "--json", "--report", tmp_path / "page.html").json)
    assert library.folders() == edited
    assert {id: name for id, name in names.items() if name} == {
        "1-3.png": "ann <b>",
        **dict.fromkeys(["1-1.png", "2-1.png", "2-2.png"], "person-002"),
    }
    assert len(names) == 8
    page, summary = (tmp_path / "page.html").read_text(), library.run("a").out
    assert "<h3>ann &lt;b&gt;" in page
    assert "<h3>person-002" in page
    assert "ann <b>, in 1 photo" in summary
    assert "person-002, in 3 photos" in summary


@pytest.mark.parametrize("how", ["pictures", "folder"])
def test_merged_folders_stay_merged(library, how):
    if how == "folder":
        library.move("person-003", "person-002")
    else:
        library.move("person-003/3-1.png", "person-002")
        library.move("person-003/3-2.png", "person-002")
        shutil.rmtree(library.out / "person-003")
    library.add("b", "2-3", "3-3", "5-1", "5-2")
    library.run("b")
    library.run(".")
    folders = {name: " ".join(sorted(each.split())) for name, each in library.folders().items()}
    assert folders == {
        "person-001": "1-1 1-2 1-3",
        "person-002": "2-1 2-2 2-3 3-1 3-2 3-3",
        "person-004": "5-1 5-2",
        "unsorted": "4-1",
    }


def test_a_split_folder_stays_split(library):
    library.move("person-001/1-3.png", "Twin")
    library.run("a")
    assert (library.folders()["person-001"], library.folders()["Twin"]) == ("1-1 1-2", "1-3")


def test_new_photos_join_the_people_who_are_there(library):
    (library.out / "person-001").rename(library.out / "Ann")
    library.add("hand", "6-1", "7-1")
    put(library.out / "Bob/6-1.png", library.inputs / "hand/6-1.png")
    put(library.out / "train/7-1.png", library.inputs / "hand/7-1.png")
    library.add("b", "1-4", "4-2", "6-2", "7-2")
    names = names_in(library.run("b", "--json").json)
    assert names == {"1-4.png": "Ann", "4-2.png": "person-004", "6-2.png": "Bob", "7-2.png": None}
    assert library.folders() == {
        "Ann": "1-1 1-2 1-3 1-4",
        "Bob": "6-1 6-2",
        "person-002": "2-1 2-2",
        "person-003": "3-1 3-2",
        "person-004": "4-1 4-2",
        "train": "7-1",
        "unsorted": "7-2",
    }


def test_a_crowd_is_in_unsorted_once_until_everybody_has_a_folder(library):
    library.add("b", "1-4+5-1+6-1")
    library.run("b")
    assert library.folders()["unsorted"] == "1-4+5-1+6-1 4-1"
    library.add("c", "5-2")
    library.run("c")
    assert library.folders()["unsorted"] == "1-4+5-1+6-1 4-1"
    library.add("d", "6-2")
    library.run("d")
    folders = library.folders()
    assert folders["unsorted"] == "4-1"
    assert (folders["person-004"], folders["person-005"]) == ("1-4+5-1+6-1 5-2", "1-4+5-1+6-1 6-2")


def test_a_picture_moved_to_or_from_unsorted_stays_there(library):
    library.add("a", "5-1+6-1")
    library.run("a")
    library.move("person-001/1-1.png", "unsorted")
    library.add("hand", "6-2")
    put(library.out / "Bob/6-2.png", library.inputs / "hand/6-2.png")
    library.move("unsorted/5-1+6-1.png", "Bob")
    edited = library.folders()
    names = names_in(library.run("a", "--json").json)
    assert library.folders() == edited
    assert [names[id] for id in ("1-1.png", "5-1+6-1.png#1", "5-1+6-1.png#2")] == [
        None,
        None,
        "Bob",
    ]


def test_a_couple_keep_their_own_renamed_folders(library):
    library.add("b", "5-1+6-1", "5-2+6-2")
    library.run("b")
    (library.out / "person-004").rename(library.out / "Zoe")
    (library.out / "person-005").rename(library.out / "Abe")
    library.add("c", "5-3", "6-3")
    assert names_in(library.run("c", "--json").json) == {"5-3.png": "Zoe", "6-3.png": "Abe"}


def test_a_retouched_picture_is_not_copied_again(library):
    toys.photo(1, 1, side=150).save(library.out / "person-001/1-1.png")
    assert names_in(library.run("a", "--json").json)["1-1.png"] == "person-001"
    assert library.folders()["person-001"] == "1-1 1-2 1-3"


def test_a_backup_of_the_folders_is_left_alone_and_is_nobody(library):
    for name in ("person-001", "person-002"):
        shutil.copytree(library.out / name, library.out / "backup" / name)
    (library.out / "person-001/1-1.png").unlink()
    before = visible(library.out / "backup")
    library.add("a", "1-4")
    assert "backup" not in names_in(library.run("a", "--json").json).values()
    assert visible(library.out / "backup") == before
    assert library.folders()["person-001"] == "1-2 1-3 1-4"


def test_a_gallery_names_people_without_being_written_to(library, owca):
    def state():
        return {path: path.is_file() and path.read_bytes() for path in library.out.rglob("*")}

    before = state()
    library.add("b", "1-4", "5-1", "5-2")
    job = ("group", library.inputs / "b", "--provider", "toy", "--gallery")
    names = names_in(owca(*job, library.out, "--json").json)
    assert (names, state()) == ({"1-4.png": "person-001", "5-1.png": None, "5-2.png": None}, before)
    assert owca(*job, library.out, "--copy-to", library.out).refused(2, "not both")
    assert owca(*job, library.out / "nowhere").refused(2, "nowhere")


def test_a_name_rests_on_a_distance_that_the_provider_measured(library):
    library.add("b", "1-4")

    def name_by(provider, **caps):
        oracle = Oracle(provider, detector="toy", guide="toy", cache=False, **caps)
        result = group(library.inputs / "b", oracle, threshold=0.275, gallery=library.out)
        return result.people[0].name, result.partial

    assert name_by(toys.distance) == ("person-001", False)
    assert name_by(lambda a, b: 0.9) == (None, False)
    assert name_by(toys.distance, max_calls=0) == (None, True)


def test_min_size_and_a_track_that_lasts(owca, tmp_path):
    library = Library(owca, tmp_path)
    library.add("a", "1-1", "1-2", "2-1", "2-2", "2-3")
    put(library.inputs / "a/twin.png", library.inputs / "a/1-1.png")
    film(library.inputs / "a/long.mp4", [toys.photo(3, view) for view in range(8)])
    film(library.inputs / "a/glimpse.mp4", [toys.photo(4, view) for view in range(2)])
    names = names_in(library.run("a", "--min-size", 3, "--json").json)
    assert {id[:4] for id, name in names.items() if name} == {"2-1.", "2-2.", "2-3.", "long"}
    assert len(library.folders()) == 3


def test_only_the_best_are_copied_and_their_folder_can_be_deleted(owca, tmp_path):
    library = Library(owca, tmp_path)
    library.add("a", *(f"{person}-{view}" for person in (1, 2) for view in range(5)))
    job = ("a", "--only-best", "--best", 2, "--json")
    people = library.run(*job).json["people"]
    best = {p["name"]: " ".join(sorted(face["id"][:-4] for face in p["best"])) for p in people}
    assert library.folders() == best
    assert [len(each.split()) for each in best.values()] == [2, 2]
    shutil.rmtree(library.out / "person-002")
    library.run(*job)
    assert library.folders() == {"person-001": best["person-001"]}


def test_a_video_follows_its_frames(library):
    film(library.inputs / "a/clip.mp4", [toys.photo(5, view) for view in range(12)])
    library.run("a")
    for frame in visible(library.out / "person-004"):
        library.move(f"person-004/{frame}", "person-001")
    shutil.rmtree(library.out / "person-004")
    edited = library.folders()
    assert names_in(library.run("a", "--json").json)["clip.mp4#1"] == "person-001"
    assert set(library.folders()) == set(edited)


def test_a_result_made_without_the_gallery_is_named_by_its_filed_pictures(library):
    (library.out / "person-002").rename(library.out / "Bob")
    library.add("a", "2-3", "2-4")
    result = group(library.inputs / "a", "toy")
    assert copy_to(result, library.out) == 10
    assert [person.name for person in result.people] == ["Bob", "person-001", "person-003", None]
    assert library.folders()["Bob"] == "2-1 2-2 2-3 2-4"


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
