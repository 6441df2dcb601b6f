"""`Gallery`, `identify` and `owca identify`."""

import asyncio
import csv
import multiprocessing
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import toys
from films import film
from owca_plugin import (
    Gallery,
    Gate,
    NoFace,
    Oracle,
    UsageError,
    compares_many,
    identify,
    load_faces,
)
from support import ORL_EMBEDDINGS, blank, central, encoded, put

NEW, STRANGER = 50, 99
inherited = {}


class Backend:
    """A paid provider of pairs that counts its own calls."""

    def __init__(self):
        self.calls = []

    def __call__(self, a, b):
        self.calls.append(1)
        return toys.distance(a, b)


def paid(provider=None, *, guide="toy", cache=False, **settings):
    return Oracle(provider or Backend(), detector="toy", guide=guide, cache=cache, **settings)


def gallery_of(folder, oracle=None, **settings):
    return Gallery(folder, oracle or paid(), threshold=0.25, **settings)


def pair_of(left, right, sides=(112, 112)):
    faces = [toys.face(*who, side) for who, side in zip((left, right), sides, strict=True)]
    return toys.scene((faces[0], (10, 10)), (faces[1], (170, 10)))


def stored(cache):
    """Every answer in a cache, by database."""
    files = {kind: cache / kind / "cache.db" for kind in ("free", "paid")}
    query = "select key, value from Cache where key not like '#%'"
    return {
        k: dict(sqlite3.connect(f).execute(query)) if f.exists() else {} for k, f in files.items()
    }


@pytest.fixture
def people(tmp_path):
    return toys.album(tmp_path / "people", people=12, each=2)


def test_a_known_face_takes_one_call_and_a_stranger_none(people):
    backend = Backend()
    gallery = gallery_of(people, paid(backend))
    assert not backend.calls
    match = gallery.identify(toys.photo(7, NEW))
    assert (match.name, match.undecided, match.enrolled.folder) == ("s7", False, "s7")
    assert len(backend.calls) == 1
    assert match.distance == gallery.oracle.compare(match.face, match.enrolled)
    stranger = gallery.identify(toys.photo(STRANGER))
    assert (stranger.name, stranger.distance, stranger.undecided) == (None, None, False)
    assert len(backend.calls) == gallery.ledger.paid_calls == 1
    assert (gallery.ledger.faces, gallery.ledger.bound) == (2, 20)


def test_the_guide_alone_names_nobody(people):
    match = gallery_of(people, paid(lambda a, b: 0.9)).identify(toys.photo(7, NEW))
    assert (match.name, match.distance, match.undecided) == (None, 0.9, False)


def test_the_provider_chooses_between_look_alikes():
    """The guide sees the first two values, and prefers ann. The provider sees the third."""

    def gap(a, b):
        return abs(a[2] - b[2])

    gallery = Gallery(None, Oracle(gap, guide="cosine", cache=False), threshold=0.002)
    gallery.add("ann", [1, 0.1, 0.001])
    gallery.add("her twin", [1, 0.2, 0.0])
    gallery.add("bob", [0, 1, 0.0])
    assert gallery.identify([1, 0.1, 0.0]).name == "her twin"
    assert gallery.ledger.paid_calls == 2


def test_a_poor_face_is_undecided_and_a_blank_is_an_error(people):
    gallery = gallery_of(people)
    match = gallery.identify(toys.photo(7, NEW, side=16))
    assert (match.name, match.undecided, gallery.ledger.asked) == (None, True, 0)
    with pytest.raises(NoFace):
        gallery.identify(blank())


def test_a_face_that_the_provider_cannot_see_is_undecided(people):
    def blind_to_seven(a, b):
        if min(toys.distance(each, np.asarray(toys.photo(7, NEW))) for each in (a, b)) < 0.02:
            raise NoFace
        return toys.distance(a, b)

    match = gallery_of(people, paid(blind_to_seven)).identify(toys.photo(7, NEW))
    assert (match.name, match.undecided) == (None, True)


def test_without_a_guide_only_a_small_gallery_has_strangers(people, tmp_path):
    def answers(folder, **settings):
        gallery = gallery_of(folder, paid(guide="none"), **settings)
        matches = [gallery.identify(toys.photo(who, NEW)) for who in (3, STRANGER)]
        assert gallery.ledger.guide_distances == 0
        return [(match.name, match.undecided) for match in matches]

    assert answers(toys.album(tmp_path / "few", 5, 2)) == [("s3", False), (None, False)]
    assert answers(toys.album(tmp_path / "more", 6, 2)) == [("s3", False), (None, True)]
    assert answers(people) == [(None, True), (None, True)]
    assert answers(people, block_size=50) == [("s3", False), (None, False)]


def test_a_cap_leaves_undecided_only_what_needs_a_call(people):
    pictures = [toys.photo(who, NEW) for who in (1, 2, 3, 4, STRANGER)]
    gallery = gallery_of(people, paid(max_calls=2, concurrency=1))
    result = identify(pictures, gallery=gallery)
    assert [match.name for match in result.matches] == ["s1", "s2", None, None, None]
    assert [match.undecided for match in result.matches] == [False, False, True, True, False]
    assert result.partial
    assert "max_calls" in gallery.identify(pictures[2]).reason


def test_a_shortlist_is_one_call_where_the_provider_compares_many(people):
    calls = []

    @compares_many(faces_per_call=20)
    def never_sure(face, others):
        calls.append(len(others))
        return [0.9] * len(others)

    gallery_of(people, paid(never_sure)).identify(toys.photo(7, NEW))
    assert calls == [2]


def test_shortlists_that_overlap_take_no_more_than_a_call_each():
    """All three queries are near the hub, and each is near a face of its own as well."""

    @compares_many(faces_per_call=20)
    def far(face, others):
        return [0.9] * len(others)

    gallery = Gallery(None, Oracle(far, guide="cosine", cache=False), threshold=0.25)
    hub, *own = np.eye(4)
    for number, vector in enumerate([hub, *own]):
        gallery.add(str(number), vector)
    ledger = identify([hub + vector for vector in own], gallery=gallery).ledger
    assert (ledger.asked, ledger.paid_calls) == (6, 3)


@pytest.mark.parametrize(("detector", "first_calls"), [("toy", 2), ("none", 25)])
def test_a_paid_embedder_sees_each_enrolled_face_once(tmp_path, detector, first_calls):
    calls = []
    picture = toys.photo if detector == "toy" else toys.face
    oracle = Oracle(
        lambda crop: calls.append(1) or toys.embed(crop), detector=detector, guide="toy"
    )
    gallery = gallery_of(None, oracle)
    for person in range(24):
        gallery.add(f"s{person}", picture(person))
    assert (gallery.identify(picture(7, NEW)).name, len(calls)) == ("s7", first_calls)
    assert (gallery.identify(picture(7, NEW + 1)).name, len(calls)) == ("s7", first_calls + 1)
    assert oracle.ledger.paid_calls == len(calls) <= oracle.ledger.bound


@pytest.mark.parametrize("provider", [toys.distance, toys.embed])
def test_only_the_paid_distance_of_a_query_is_stored(people, tmp_path, provider):
    def run(picture):
        with paid(provider, cache=tmp_path / "cache", fingerprint="1") as oracle:
            match = gallery_of(people, oracle).identify(picture)
        return match, oracle.ledger.paid_calls, stored(tmp_path / "cache")

    _, _, before = run(toys.photo(STRANGER))
    match, calls, after = run(toys.photo(7, NEW))
    assert calls
    assert after["free"] == before["free"]
    about_it = {value for key, value in after["paid"].items() if match.face.key in key}
    assert about_it - {"face"} == {match.distance}
    again, calls, _ = run(toys.photo(7, NEW))
    assert (again.distance, calls) == (match.distance, 0)


@pytest.mark.parametrize("guide", ["cosine", lambda vector: vector])
def test_real_embeddings_are_named_as_by_comparing_with_every_photo(guide):
    faces = load_faces(ORL_EMBEDDINGS, "cosine")
    exact = Oracle("cosine")
    oracle = Oracle(lambda a, b: exact.compare(a, b), guide=guide, cache=False)
    gallery = Gallery(None, oracle, threshold=0.275)
    for face in (face for number, face in enumerate(faces[:320]) if number % 10 < 2):
        gallery.add(face.folder, face)
    known = [face for number, face in enumerate(faces[:320]) if number % 10 >= 2]
    assert [gallery.identify(face).name for face in known] == [face.folder for face in known]
    assert (calls := oracle.ledger.paid_calls) <= 1.05 * len(known)
    assert {gallery.identify(face).name for face in faces[320:]} == {None}
    assert oracle.ledger.paid_calls - calls <= 0.25 * 80


def test_vectors_of_another_length_are_refused():
    gallery = Gallery(None, "cosine")
    gallery.add("ann", [1, 0, 0])
    for wrong in (gallery.identify, lambda vector: gallery.add("bob", vector)):
        with pytest.raises(UsageError, match=r"3 values.*2 values"):
            wrong([1, 0])


def test_a_group_photo_enrols_the_face_that_the_others_show(people):
    pair_of((STRANGER, 0), (3, 9), sides=(140, 80)).save(people / "s3/party.png")
    for oracle in (paid(), paid(guide="none")):
        gallery = gallery_of(people, oracle, block_size=60)
        assert gallery.identify(toys.photo(STRANGER, NEW)).name is None
    assert gallery_of(people).identify(toys.photo(3, 9, 80)).enrolled.source == "s3/party.png"
    assert [entry.source for entry in gallery.skipped] == ["s3/party.png"]


def test_a_misfiled_picture_does_not_turn_a_bystander_into_the_person(tmp_path):
    for bystander in range(20, 26):
        folder = tmp_path / str(bystander)
        put(folder / "ann/1.png", encoded(pair_of((bystander, 0), (1, 0), (60, 130)), "PNG"))
        put(folder / "ann/2.png", encoded(toys.photo(2), "PNG"))
        assert Gallery(folder, "toy").identify(toys.photo(1, NEW)).name == "ann"


def test_what_other_programs_leave_in_a_gallery_is_no_person(people):
    put(people / "train/attempt.webp", encoded(toys.photo(STRANGER), "WEBP"))
    put(people / "unsorted/1.jpg", encoded(toys.photo(STRANGER)))
    put(people / "ds_model_vggface.pkl", b"\x80\x04")
    put(people / "loose.jpg", encoded(toys.photo(STRANGER)))
    put(people / "s1/notes.txt", b"hello")
    put(people / "s1/broken.jpg", b"no picture")
    put(people / "s2/tiny.png", encoded(toys.photo(STRANGER, side=16), "PNG"))
    put(people / "Zoë/2019/tight.webp", encoded(toys.face(40), "WEBP"))
    gallery = Gallery(people, "toy")
    assert set(gallery.names) == {"Zoë", *(f"s{number}" for number in range(1, 13))}
    assert {source for source, _ in gallery.skipped} == {
        "loose.jpg",
        "s1/broken.jpg",
        "s2/tiny.png",
    }
    assert [gallery.identify(toys.photo(who, NEW)).name for who in (40, STRANGER)] == ["Zoë", None]


def test_an_unchanged_gallery_opens_without_decoding(people, tmp_path, monkeypatch):
    Gallery(people, Oracle("toy", cache=tmp_path / "cache"))
    monkeypatch.setattr(Image, "open", None)
    oracle = Oracle("toy", cache=tmp_path / "cache")
    assert len(Gallery(people, oracle).names) == 12
    assert (oracle.ledger.calls, oracle.ledger.cache_hits) == (0, 24)


def test_add_writes_the_picture_and_remove_deletes_it(tmp_path):
    gallery, jpeg = gallery_of(tmp_path / "new"), encoded(toys.photo(1))
    for picture in (jpeg, jpeg, np.asarray(toys.photo(1, 1))):
        gallery.add("ann", picture)
    crowd = load_faces(pair_of((2, 0), (3, 0), (80, 130)), "toy")
    gallery.add("bob", crowd[0])
    files = [path.read_bytes() for path in (tmp_path / "new/ann").iterdir()]
    assert (len(files), jpeg in files) == (2, True)
    for each in (gallery, gallery_of(tmp_path / "new")):
        assert [each.identify(toys.photo(who, NEW)).name for who in (1, 2, 3)] == [
            "ann",
            "bob",
            None,
        ]
    assert gallery.remove("ann") == []
    assert gallery.identify(toys.photo(1, NEW)).name is None
    assert [path.name for path in (tmp_path / "new").glob("[!.]*")] == ["bob"]
    with pytest.raises(UsageError, match="no person"):
        gallery.remove("ann")


@pytest.mark.parametrize(
    "name",
    [
        "",
        ".",
        "..",
        "../out",
        "a/b",
        "a\\b",
        ".hidden",
        "train",
        "Unsorted",
        " ann",
        "a\n",
        "x" * 300,
        7,
    ],
)
def test_a_name_must_be_a_plain_folder_name(tmp_path, name):
    with pytest.raises(UsageError, match="name"):
        gallery_of(tmp_path / "people").add(name, toys.photo(1))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("picture", [blank(), toys.photo(1, side=16)])
def test_a_picture_without_a_clear_face_is_not_added(tmp_path, picture):
    with pytest.raises(NoFace, match="nothing was added"):
        gallery_of(tmp_path).add("ann", picture)
    assert not list(tmp_path.iterdir())


def test_a_gallery_in_memory_outlives_the_file_that_was_added(tmp_path):
    gallery, upload = gallery_of(None), put(tmp_path / "upload.jpg", encoded(toys.photo(1)))
    gallery.add("ann", upload)
    upload.unlink()
    assert gallery.identify(toys.photo(1, NEW)).name == "ann"


def test_edits_in_the_file_manager_are_taken_in(people):
    def names(gallery):
        return [gallery.identify(toys.photo(who, NEW)).name for who in (1, 2, 3, 40)]

    watching, still = gallery_of(people, refresh_every=0), gallery_of(people, refresh_every=None)
    (people / "s1").rename(people / "ann")
    shutil.rmtree(people / "s2")
    put(people / "zoe/1.jpg", encoded(toys.photo(40)))
    assert names(watching) == ["ann", None, "s3", "zoe"]
    assert watching.oracle.ledger.guide_embeddings == 24 + 3 + 4
    assert still.identify(toys.photo(1, NEW)).undecided
    still.refresh()
    assert names(still) == names(watching)


def test_a_gallery_that_cannot_be_reached_keeps_its_people(people, caplog):
    gallery = Gallery(people, "toy", refresh_every=0)
    people.rename(people.with_name("unmounted"))
    assert gallery.identify(toys.photo(1, NEW)).name == "s1"
    assert "stays as it was" in caplog.text


def test_threads_add_remove_and_identify_at_once(people):
    gallery = gallery_of(people, refresh_every=0)

    def visit(who):
        gallery.add(f"guest{who}", toys.photo(who))
        seen = [gallery.identify(toys.photo(each, NEW)).name for each in (who, who % 12 + 1)]
        gallery.remove(f"guest{who}")
        return [*seen, gallery.identify(toys.photo(who, NEW)).name]

    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(visit, range(20, 38)))
    assert answers == [[f"guest{who}", f"s{who % 12 + 1}", None] for who in range(20, 38)]


def name_in_a_worker(who, gallery):
    return (gallery or inherited["gallery"]).identify(toys.photo(who, NEW)).name


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("is_pickled", [False, True])
def test_workers_identify_with_their_parents_gallery(people, tmp_path, is_pickled):
    oracle = paid(toys.distance, cache=tmp_path / "cache", fingerprint="1", monthly_calls=9)
    gallery = inherited["gallery"] = gallery_of(people, oracle)
    assert name_in_a_worker(1, gallery) == "s1"
    with multiprocessing.get_context("fork").Pool(2) as pool:
        jobs = [(who, gallery if is_pickled else None) for who in (2, 3, STRANGER)]
        assert pool.starmap_async(name_in_a_worker, jobs).get(120) == ["s2", "s3", None]
    assert (name_in_a_worker(2, gallery), oracle.ledger.paid_calls) == ("s2", 1)


def test_a_gate_wraps_identify_and_aidentify(people):
    async def slow(a, b):
        await asyncio.sleep(0)
        return toys.distance(a, b)

    async def ask_twice(gate):
        return [await gate(toys.photo(7, view)) for view in (NEW, NEW + 1)]

    gallery = gallery_of(people, paid(slow))
    gate, async_gate = Gate(gallery.identify, "toy"), Gate(gallery.aidentify, "toy")
    matches = [gate(toys.photo(6, NEW)), gate(toys.photo(6, NEW + 1))]
    matches += asyncio.run(ask_twice(async_gate))
    assert [match.name for match in matches] == ["s6", "s6", "s7", "s7"]
    assert gallery.ledger.paid_calls == 2


def test_a_recording_replays_without_the_provider(people, tmp_path):
    def run(provider, **tape):
        with paid(provider, fingerprint="1", **tape) as oracle:
            gallery = gallery_of(people, oracle)
            gallery.add("zoe", toys.photo(40))
            matches = [gallery.identify(toys.photo(who, NEW)) for who in (40, 7, STRANGER)]
            gallery.remove("zoe")
            matches.append(gallery.identify(toys.photo(40, NEW)))
        return [match.to_dict() for match in matches], gallery.ledger.asked

    pair_of((STRANGER, 0), (3, 9)).save(people / "s3/party.png")
    live, silent = run(Backend(), record=tmp_path / "tape.jsonl"), Backend()
    assert [match["name"] for match in live[0]] == ["zoe", "s7", None, None]
    assert (run(silent, replay=tmp_path / "tape.jsonl"), silent.calls) == (live, [])


def test_the_ledger_of_a_collection_adds_up(people):
    backend = Backend()
    pictures = [toys.photo(who, NEW) for who in range(1, 26)]
    result = identify(pictures, paid(backend), gallery=people, threshold=0.25)
    assert [block.faces for block in result.blocks] == [20, 5]
    assert result.ledger.paid_calls == result.ledger.asked == len(backend.calls) == 12
    assert (result.ledger.guide_embeddings, result.exhaustive_calls) == (24 + 25, 24 * 25)


@pytest.fixture
def facepp_scorer():
    return "toy"


def test_the_command_names_photos_and_tracks(owca, people, tmp_path, facepp_stand_in):
    inputs = tmp_path / "in"
    put(inputs / "two.png", encoded(pair_of((1, NEW), (STRANGER, 0)), "PNG"))
    put(inputs / "far.png", encoded(toys.photo(2, NEW, side=16), "PNG"))
    put(inputs / "wall.png", encoded(blank(), "PNG"))
    walk = [toys.scene((toys.face(3, NEW), (20 + 6 * step, 40))) for step in range(10)]
    film(inputs / "walk.mp4", walk)
    (people / "s1").rename(people / "<b>ann")
    command = ["identify", inputs, "--gallery", people, "--provider", "facepp", *toys.TOY_PARTS]
    assert owca(*command, "--dry-run", "--json").json["bound"] == 41
    assert facepp_stand_in.requests == 0

    report, table = tmp_path / "who.html", tmp_path / "who.csv"
    run = owca(*command, "--report", report, "--csv", table, "--xmp")
    assert run.status == 0, run.err
    assert "Paid calls: 2 to facepp. Comparing with everyone would take 96 calls." in run.out
    assert facepp_stand_in.requests == 2
    assert "&lt;b&gt;ann" in report.read_text()
    assert "&lt;b&gt;ann" in (inputs / "two.png.xmp").read_text()
    rows = list(csv.DictReader(table.read_text().splitlines()))
    assert [row["name"] for row in rows] == ["", "<b>ann", "", "s3"]

    document = owca(*command, "--json").json
    answers = [(face["source"], face["name"], face["undecided"]) for face in document["faces"]]
    assert answers == [
        ("far.png", None, True),
        ("two.png", "<b>ann", False),
        ("two.png", None, False),
        ("walk.mp4", "s3", False),
    ]
    assert (document["kind"], document["faces"][3]["end"]) == ("identify", pytest.approx(1.8))
    assert document["skipped"] == [{"source": "wall.png", "reason": "no face found"}]
    capped = owca(*command, "--json", "--no-cache", "--max-calls", 1)
    assert (capped.status, capped.json["partial"], capped.json["counts"]["named"]) == (3, True, 1)
    assert "of --max-calls" in owca(*command, "--no-cache", "--max-calls", 1).out


def test_a_table_is_identified_against_a_table(owca, tmp_path):
    (tmp_path / "known.csv").write_text("ann/1.jpg,1,0,0\nann/2.jpg,1,0.1,0\nbob,0,1,0\n")
    (tmp_path / "new.csv").write_text("x,0,1,0.1\ny,0,0,1\nz,1,0,0.1\n")
    command = ["identify", tmp_path / "new.csv", "--gallery", tmp_path / "known.csv"]
    faces = owca(*command, "--provider", "cosine", "--json").json["faces"]
    assert [face["name"] for face in faces] == ["bob", None, "ann"]


def test_saved_embeddings_are_a_gallery(owca, people, tmp_path):
    pair_of((STRANGER, 0), (3, 9), sides=(140, 80)).save(people / "s3/party.png")
    put(tmp_path / "new/1.png", encoded(pair_of((STRANGER, NEW), (3, NEW)), "PNG"))
    for name in ("people", "new"):
        done = owca("embed", tmp_path / name, "--provider", "toy", tmp_path / f"{name}.npz")
        assert done.status == 0, done.err
    run = owca("identify", tmp_path / "new.npz", "--gallery", tmp_path / "people.npz", "--json")
    assert [face["name"] for face in run.json["faces"]] == [None, "s3"]


def test_a_gallery_that_knows_nobody_is_refused(owca, people):
    for command in (("identify", people, "--gallery"), ("audit",)):
        assert owca(*command, people / "typo", "--provider", "toy").refused(2, "doesn't exist")
        assert owca(*command, people / "s1", "--provider", "toy").refused(2, "subfolder")


def test_tight_crops_of_real_faces_are_enrolled(portraits, tmp_path):
    """Frigate and Double Take keep little more than the detector's box."""
    for number, photos in enumerate(portraits):
        for face, photo in zip(central(load_faces(photos[:2])), photos, strict=False):
            put(
                tmp_path / f"{number}/{photo.stem}.webp",
                encoded(Image.open(photo).crop(face.box), "WEBP"),
            )
    gallery = Gallery(tmp_path)
    assert gallery.skipped == []
    assert [gallery.identify(photos[3]).name for photos in portraits] == list("01234567")
