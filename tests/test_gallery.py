"""One `Gallery` in memory, in a folder and in PostgreSQL: photos, search and erasure."""

import asyncio
import multiprocessing
import pickle
import random
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import toys
from owca_plugin import (
    BudgetSpent,
    Gallery,
    NoFace,
    Oracle,
    StoreError,
    UsageError,
    compares_many,
    identify,
    load_faces,
)
from postgres_server import PASSWORD
from support import blank, encoded, put, visible

ANN, BOB, CAT, STRANGER = 1, 2, 3, 99
SELFIE = 50
everywhere = pytest.mark.parametrize("where", ["memory", "folder", "postgres"], indirect=True)
on_disk = pytest.mark.parametrize("where", ["folder", "postgres"], indirect=True)


@pytest.fixture
def where(request, tmp_path):
    if request.param == "postgres":
        return request.getfixturevalue("postgres")
    return tmp_path / "gallery" if request.param == "folder" else None


def paid(provider=toys.distance, *, guide="toy", cache=False, **settings):
    return Oracle(provider, detector="toy", guide=guide, cache=cache, **settings)


def open_at(where, oracle=None, **settings):
    return Gallery(where, oracle or paid(), threshold=0.25, **settings)


def photo(*people, view=0, **options):
    placed = [(toys.face(who, view), (20 + 160 * n, 30)) for n, who in enumerate(people)]
    return encoded(toys.scene(*placed, size=(160 * len(people), 170)), **options)


def selfie(who):
    return photo(who, view=SELFIE)


def party(where, oracle=None, **settings):
    gallery = open_at(where, oracle, **settings)
    for view, people in enumerate([(ANN, BOB), (BOB, CAT), (CAT, BOB, ANN)]):
        gallery.add_photo(photo(*people, view=view), key=f"{view}.jpg")
    return gallery


def keys(gallery, who):
    return sorted(hit.key for hit in gallery.search(selfie(who)))


def cached_embeddings(cache):
    files = cache.glob("*/cache.db")
    values = [
        v for file in files for (v,) in sqlite3.connect(file).execute("select value from Cache")
    ]
    return sum(isinstance(value, str) and value.startswith(("+", "-")) for value in values)


@everywhere
def test_a_selfie_finds_its_photos_nearest_first(where):
    gallery = party(where)
    assert gallery.ledger.paid_calls == 0
    hits = gallery.search(selfie(ANN))
    assert {hit.key: round(hit.box[0], -1) for hit in hits} == {"0.jpg": 20, "2.jpg": 340}
    assert 0 < hits[0].distance <= hits[1].distance < 0.25
    assert all(hit.checked and hit.name is None for hit in hits)
    assert (
        toys.distance(np.asarray(hits[0].face.cutout().portrait()), np.asarray(toys.photo(ANN)))
        < 0.1
    )
    assert (keys(gallery, STRANGER), gallery.ledger.paid_calls, gallery.names) == ([], 2, [])


@everywhere
def test_the_guide_alone_finds_nothing(where):
    assert keys(party(where, paid(lambda a, b: 0.9)), ANN) == []


@everywhere
def test_names_and_photos_live_side_by_side(where):
    gallery = party(where)
    gallery.add("ann", photo(ANN, view=7))
    face = gallery.add("ann", photo(STRANGER, ANN, view=8))
    assert face.box[0] > 160
    assert [gallery.identify(selfie(who)).name for who in (ANN, BOB)] == ["ann", None]
    names = {hit.key: hit.name for hit in gallery.search(selfie(ANN))}
    assert (len(names), names[face.source], names["0.jpg"]) == (4, "ann", None)
    gallery.remove(key=face.source)
    assert (len(keys(gallery, ANN)), gallery.names) == (3, ["ann"])


@everywhere
def test_a_key_is_replaced_and_removed(where, tmp_path):
    gallery = party(where)
    upload = put(tmp_path / "upload.jpg", photo(CAT, view=9))
    assert [face.id for face in gallery.add_photo(upload, key="0.jpg")] == ["0.jpg"]
    upload.unlink()
    assert (keys(gallery, ANN), keys(gallery, CAT)) == (["2.jpg"], ["0.jpg", "1.jpg", "2.jpg"])
    nothing = gallery.add_photo(blank(), key="1.jpg")
    assert (nothing, nothing.skipped) == ([], [("1.jpg", "no face found")])
    for _ in range(2):
        gallery.remove(key="2.jpg")
    assert (keys(gallery, BOB), keys(gallery, CAT)) == ([], ["0.jpg"])


@everywhere
def test_a_removed_person_leaves_the_photos_and_stays_away(where):
    gallery = party(where, paid(max_calls=12))
    gallery.add("ann", photo(ANN, view=7))
    assert gallery.remove("ann") == []
    assert gallery.ledger.paid_calls == 0
    assert (gallery.names, keys(gallery, ANN)) == ([], [])
    captioned = photo(ANN, BOB, comment=b"a caption")
    for key in ("0.jpg", "copy.jpg"):
        again = gallery.add_photo(captioned, key=key)
        assert (len(again), again.skipped) == (1, [(key, "the face was erased")])
    assert (keys(gallery, ANN), len(keys(gallery, BOB))) == ([], 4)
    with pytest.raises(UsageError, match="no person"):
        gallery.remove("ann")
    gallery.remove(key="0.jpg")
    assert len(gallery.add_photo(captioned, key="0.jpg")) == 2


@everywhere
def test_clear_leaves_a_gallery_that_can_be_filled_again(where):
    gallery = party(where)
    gallery.add("ann", photo(ANN, view=7))
    gallery.add("cat", photo(CAT, view=7))
    gallery.remove("cat")
    gallery.clear()
    assert (gallery.names, keys(gallery, ANN), keys(gallery, BOB)) == ([], [], [])
    gallery.add_photo(photo(BOB, CAT, view=1), key="new.jpg")
    assert keys(gallery, CAT) == ["new.jpg"]


@everywhere
def test_every_method_has_an_async_form(where):
    async def visit(gallery):
        await gallery.aadd_photo(photo(ANN, BOB), key="a")
        await gallery.aadd_photo(photo(BOB), key="b")
        await gallery.aadd("ann", photo(ANN, view=7))
        seen = [(await gallery.aidentify(selfie(ANN))).name]
        for step in (gallery.aremove("ann"), gallery.aremove(key="a"), gallery.aclear()):
            await step
            seen.append([len(await gallery.asearch(selfie(who))) for who in (ANN, BOB)])
        return seen

    assert asyncio.run(visit(open_at(where))) == ["ann", [0, 2], [0, 1], [0, 0]]


@everywhere
def test_a_tight_threshold_finds_only_the_same_face(where):
    gallery = party(where)
    hits = (open_at(where) if where else gallery).search(
        photo(BOB, view=1, quality=70), threshold=0.02
    )
    assert [hit.key for hit in hits] == ["1.jpg"]


@everywhere
def test_many_hits_stay_within_the_bound_and_share_calls(where):
    @compares_many(faces_per_call=20)
    def sheet(face, others):
        return [abs(face - other).sum() for other in others]

    gallery = open_at(where, Oracle(sheet, guide="cosine", cache=False))
    for number in range(70):
        gallery.add_photo([1, number / 1000] if number < 60 else [-1, number], key=str(number))
    assert [hit.key for hit in gallery.search([1, -0.001])] == list(map(str, range(60)))
    assert (gallery.ledger.paid_calls, gallery.ledger.asked, gallery.ledger.faces) == (3, 60, 61)
    with pytest.raises(UsageError, match="vectors of 2 values"):
        gallery.add_photo([1, 2, 3], key="longer")


def test_the_mean_of_the_near_faces_finds_a_far_one():
    def at(degrees):
        return [np.cos(np.radians(degrees)), np.sin(np.radians(degrees))]

    gallery = open_at(None, Oracle(lambda a, b: 0.1, guide="cosine", cache=False))
    gallery.add_photo(at(68), key="far")
    gallery.add_photo(at(-68), key="opposite")
    assert gallery.search(at(0)) == []
    gallery.add_photo(at(40), key="near")
    assert sorted(hit.key for hit in gallery.search(at(0))) == ["far", "near"]


@pytest.mark.parametrize(("guide", "calls"), [("none", 30), (toys.embed, 15)])
def test_a_search_needs_no_threshold_from_the_guide(guide, calls):
    gallery = open_at(None, paid(guide=guide))
    for number in range(30):
        gallery.add_photo(photo(ANN if number < 7 else number, view=number), key=str(number))
    assert (keys(gallery, ANN), gallery.ledger.paid_calls) == (list("0123456"), calls)
    gallery.add("ann", selfie(ANN))
    gallery.remove("ann")
    assert (keys(gallery, ANN), keys(gallery, 8)) == ([], ["8"])


def test_under_agreement_sure_hits_go_unchecked():
    gallery = open_at(None, Oracle(lambda a, b: 0.1, guide="cosine", agreement=0.9, cache=False))
    views = 1 + 0.3 * np.random.default_rng(0).normal(size=(25, 16))
    for number, view in enumerate(views[:20]):
        gallery.add_photo(view, key=str(number))
    first, *_, hits = (gallery.search(view) for view in views[20:])
    assert all(hit.checked for hit in first)
    unchecked = [hit.distance for hit in hits if not hit.checked]
    assert (len(hits), set(unchecked)) == (20, {None})
    assert gallery.ledger.paid_calls == 100 - gallery.ledger.trusted < 70


def test_a_spent_cap_raises_and_loses_no_answer(tmp_path):
    def capped(calls):
        return party(None, paid(cache=tmp_path, fingerprint="1", max_calls=calls))

    with pytest.raises(BudgetSpent):
        capped(2).search(selfie(BOB))
    assert len(capped(1).search(selfie(BOB))) == 3


@everywhere
def test_bad_input_is_refused_and_loses_nothing(where):
    gallery = party(where)
    for key in (7, "", "a\0b", "\ud800", "x" * 2000):
        with pytest.raises(UsageError, match="`key`"):
            gallery.add_photo(photo(ANN), key=key)
    for arguments in ({}, {"name": "ann", "key": "0.jpg"}, {"name": 7}):
        with pytest.raises(UsageError):
            gallery.remove(**arguments)
    with pytest.raises(Exception, match="the picture"):
        gallery.add_photo(b"not a picture", key="0.jpg")
    for picture in (blank(), toys.photo(ANN, side=16)):
        with pytest.raises(NoFace):
            gallery.search(picture)
    odd = "../é?%s';--"
    gallery.add_photo(photo(ANN, view=5), key=odd)
    assert keys(gallery, ANN) == [odd, "0.jpg", "2.jpg"]


@pytest.mark.parametrize("where", ["memory", "postgres"], indirect=True)
def test_the_cache_gets_no_free_embedding(where, tmp_path):
    gallery = party(where, paid(cache=tmp_path / "cache", fingerprint="1"))
    gallery.add("ann", photo(ANN, view=7))
    assert (len(keys(gallery, ANN)), gallery.identify(selfie(ANN)).name) == (3, "ann")
    assert cached_embeddings(tmp_path / "cache") == 0


@everywhere
@pytest.mark.parametrize("detector", ["toy", "none"])
def test_a_paid_embedding_is_bought_once_and_erased(where, tmp_path, detector):
    """With no detector, the guide can't see the faces, and the provider ranks for itself."""
    picture = toys.photo if detector == "toy" else toys.face
    cache = tmp_path / "cache"
    oracle = Oracle(toys.embed, detector=detector, guide="toy", cache=cache, fingerprint="1")
    gallery = open_at(where, oracle)
    for who in (ANN, BOB):
        gallery.add_photo(picture(who), key=str(who))
    assert oracle.ledger.paid_calls == 0
    for view in (SELFIE, SELFIE + 1):
        for who in (ANN, BOB):
            assert [hit.key for hit in gallery.search(picture(who, view))] == [str(who)]
    assert (oracle.ledger.paid_calls, cached_embeddings(cache)) == (2 + 4, 2)
    gallery.remove(key=str(BOB))
    assert cached_embeddings(cache) == 1
    gallery.add("ann", picture(ANN, 7))
    gallery.remove("ann")
    assert (cached_embeddings(cache), gallery.search(picture(ANN, SELFIE))) == (0, [])


@everywhere
def test_a_photo_that_is_replaced_leaves_no_paid_embedding(where, tmp_path):
    gallery = open_at(where, paid(toys.embed, cache=tmp_path / "cache", fingerprint="1"))
    for who, embeddings in [(ANN, 0), (ANN, 1), (BOB, 0)]:
        gallery.add_photo(photo(who), key="k")
        assert cached_embeddings(tmp_path / "cache") == embeddings
        assert keys(gallery, who) == ["k"]


def test_remove_in_a_folder_forgets_as_the_command_does(tmp_path):
    people, cache = toys.album(tmp_path / "people", people=2, each=2), tmp_path / "cache"
    gallery = open_at(people, paid(cache=cache))
    gallery.add("s1", photo(1, view=9))
    notes = put(people / "s1/notes.txt", b"mine")
    assert cached_embeddings(cache) == 5
    with pytest.raises(UsageError, match="didn't write"):
        gallery.remove(key="s2/1.png")
    assert gallery.remove("s1") == [notes]
    assert visible(people) == ["s1/notes.txt", "s2/1.png", "s2/2.png"]
    assert (cached_embeddings(cache), open_at(people).names) == (2, ["s2"])


def test_the_command_forgets_the_unnamed_faces_too(tmp_path, owca):
    gallery = party(toys.album(tmp_path / "people", people=2, each=2))
    assert owca("forget", tmp_path / "people/s1", "--yes", "--provider", "toy").status == 0
    assert (gallery.identify(selfie(1)).name, keys(gallery, 1)) == (None, [])
    assert len(keys(gallery, 2)) == 3 + 2


def test_a_folders_database_keeps_no_byte_of_what_was_erased(tmp_path):
    gallery = party(tmp_path)
    (file,) = (tmp_path / ".owca-photos").iterdir()
    assert file.read_bytes().count(b"JFIF") == file.read_bytes().count(b"landmarks") == 7
    gallery.add("ann", selfie(ANN))
    gallery.remove("ann")
    assert file.read_bytes().count(b"JFIF") == file.read_bytes().count(b"landmarks") == 5
    gallery.clear()
    assert not any(trace in file.read_bytes() for trace in (b"JFIF", b"landmarks", b".jpg"))


def test_postgres_keeps_no_name_or_pixel_of_what_was_erased(postgres, postgres_server):
    def count(rows):
        return postgres_server.query(f"SELECT count(*) FROM {rows}", postgres)[0][0]

    gallery = party(postgres)
    gallery.add("annabel", selfie(ANN))
    assert count("owca_faces f WHERE f::text LIKE '%annabel%'") == 1
    gallery.remove("annabel")
    assert count("owca_faces f WHERE f::text LIKE '%annabel%'") == 0
    assert count("owca_faces WHERE portrait IS NOT NULL OR details IS NOT NULL") == 5
    gallery.clear()
    assert [count(f"owca_{table}") for table in ("faces", "erased", "galleries")] == [0, 0, 0]


@on_disk
def test_the_next_query_sees_another_workers_change(where):
    here, there = open_at(where), party(where)
    assert keys(here, ANN) == ["0.jpg", "2.jpg"]
    there.add("ann", photo(ANN, view=7))
    here.remove("ann")
    assert (there.identify(selfie(ANN)).name, keys(there, ANN)) == (None, [])
    there.add("bob", photo(BOB, view=7))
    assert here.identify(selfie(BOB)).name == "bob"
    there.clear()
    there.add_photo(photo(CAT, view=4), key="after")
    assert (keys(here, BOB), keys(here, CAT), here.names) == ([], ["after"], [])


@on_disk
def test_accounts_and_names_keep_galleries_apart(where):
    oracle = paid()
    owners = [("acme", "party"), ("zeta", "party"), ("acme", "../Party")]
    owners += [("名" * 200, "名" * 300 + ending) for ending in "ab"]
    first, *others = (party(where, oracle.for_account(who), name=name) for who, name in owners)
    for gallery in (first, *others):
        gallery.add("ann", selfie(ANN))
    first.remove("ann")
    first.clear()
    for who, name in owners[1:]:
        gallery = open_at(where, oracle.for_account(who), name=name)
        assert (gallery.names, len(keys(gallery, ANN))) == (["ann"], 3)
    assert keys(open_at(where, oracle, name="party"), ANN) == []


class NewGuide(toys.ToyProvider):
    def version(self):
        return "2"

    def embed(self, face):
        return super().embed(face)[::-1][:150]


@on_disk
def test_a_new_guide_embeds_the_portraits_once(where):
    party(where)
    for guide, embedded in [("toy", 0), (NewGuide(), 7), (NewGuide(), 0), ("toy", 0)]:
        oracle = paid(guide=guide)
        assert keys(open_at(where, oracle), ANN) == ["0.jpg", "2.jpg"]
        assert oracle.ledger.guide_embeddings == 1 + embedded


def test_a_new_guide_names_the_people_in_postgres(postgres):
    open_at(postgres).add("ann", photo(ANN))
    for embedded in (1, 0):
        oracle = paid(guide=NewGuide())
        assert open_at(postgres, oracle).identify(selfie(ANN)).name == "ann"
        assert oracle.ledger.guide_embeddings == 1 + embedded


@everywhere
def test_a_recording_replays_and_postgres_needs_none_of_its_own(where, tmp_path):
    def run(where, provider, **recording):
        with paid(provider, fingerprint="1", **recording) as oracle:
            gallery = party(where, oracle)
            gallery.add("ann", photo(ANN, view=7))
            found = [hit.distance for hit in gallery.search(selfie(ANN))]
            name = gallery.identify(selfie(ANN)).name
            gallery.remove(key="0.jpg")
            return found, name, gallery.search(selfie(BOB)), oracle.ledger.calls

    def unreachable(a, b):
        raise AssertionError

    unreachable.__name__ = unreachable.__qualname__ = "distance"
    first = tmp_path / "first" if isinstance(where, Path) else None
    live = run(first, toys.distance, record=tmp_path / "calls.jsonl")
    assert (len(live[0]), live[1], len(live[2])) == (3, "ann", 2)
    assert run(where, unreachable, replay=tmp_path / "calls.jsonl") == live


@on_disk
def test_workers_agree_with_a_plain_dict_after_any_changes(where):
    chance, directions = random.Random(0), np.eye(6)
    workers, photos = [Gallery(where, "cosine") for _ in range(3)], {}
    for _ in range(150):
        key, who, move = str(chance.randrange(12)), chance.randrange(6), chance.random()
        if move < 0.6:
            chance.choice(workers).add_photo(directions[who], key=key)
            photos[key] = who
        elif move < 0.97:
            chance.choice(workers).remove(key=key)
            photos.pop(key, None)
        else:
            chance.choice(workers).clear()
            photos = {}
        found = [hit.key for hit in chance.choice(workers).search(directions[who])]
        assert found == sorted(key for key in photos if photos[key] == who)


@everywhere
def test_threads_add_search_and_remove_at_once(where):
    gallery, directions = Gallery(where, "cosine"), np.eye(24)

    def visit(who):
        gallery.add_photo(directions[who], key=str(who))
        before = [hit.key for hit in gallery.search(directions[who])]
        gallery.remove(key=str(who))
        return before, gallery.search(directions[who])

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(visit, range(24))) == [([str(who)], []) for who in range(24)]


def add_in_a_worker(gallery, who):
    gallery.add_photo(photo(who, ANN, view=who), key=f"by {who}")
    return keys(gallery, who)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@on_disk
def test_processes_share_a_gallery(where):
    gallery = party(where)
    assert len(keys(gallery, ANN)) == 2
    with multiprocessing.get_context("fork").Pool(3) as pool:
        found = pool.starmap_async(add_in_a_worker, [(gallery, who) for who in (11, 12, 13)])
        assert found.get(120) == [["by 11"], ["by 12"], ["by 13"]]
    assert len(keys(gallery, ANN)) == 5


@everywhere
def test_a_gallery_can_be_pickled(where):
    gallery = party(where, paid(agreement=0.99).for_account("acme"))
    assert keys(gallery, ANN) == keys(pickle.loads(pickle.dumps(gallery)), ANN) != []


def test_many_galleries_take_the_connections_of_one(postgres, postgres_server):
    oracle, galleries, counts = Oracle("cosine", cache=False), [], set()
    for number in range(30):
        galleries.append(Gallery(postgres, oracle.for_account(str(number)), name="party"))
        galleries[-1].add_photo([1, 0], key=str(number))
        assert [hit.key for hit in galleries[-1].search([1, 0])] == [str(number)]
        if number in (0, 29):
            counts.add(postgres_server.connections(postgres))
    assert counts == {1}


def test_a_gallery_outlives_a_restart_and_shows_no_password(postgres, postgres_server):
    gallery = party(postgres)
    postgres_server.stop()
    postgres_server.start()
    assert keys(gallery, ANN) == ["0.jpg", "2.jpg"]
    for address in (postgres + "_missing", postgres.replace("postgresql", "mysql")):
        with pytest.raises((StoreError, UsageError)) as refusal:
            open_at(address)
        assert PASSWORD not in str(refusal.value)
    with pytest.raises(UsageError, match="knows nobody") as refusal:
        identify([selfie(ANN)], "toy", gallery=postgres)
    assert PASSWORD not in str(refusal.value)


def test_no_attribute_shows_the_password_to_a_debugger(postgres):
    def shown(thing, depth=5):
        parts = getattr(thing, "__dict__", {}).values() if depth else ()
        return repr(thing) + "".join(shown(part, depth - 1) for part in parts)

    gallery = party(postgres, paid(cache=postgres))
    origin = gallery.search(selfie(ANN))[0].face.origin
    assert PASSWORD not in shown(gallery) + shown(origin.engine)


@on_disk
def test_a_search_leaves_out_the_faces_that_are_erased_while_it_runs(where):
    def erasing(a, b):
        elsewhere.clear()
        return toys.distance(a, b)

    elsewhere = party(where)
    assert len(keys(open_at(where, paid(erasing)), BOB)) == 1


def test_the_command_names_people_from_postgres(postgres, owca, tmp_path):
    open_at(postgres).add("ann", photo(ANN))
    picture = put(tmp_path / "door.jpg", selfie(ANN))
    done = owca("identify", picture, "--gallery", postgres, "--provider", "toy", "--json")
    assert [face["name"] for face in done.json["faces"]] == ["ann"]
    assert PASSWORD not in done.out + done.err


def test_real_portraits_embed_as_their_photos_did(data, tmp_path):
    gallery = Gallery(tmp_path, "sface")
    people = [[data / f"orl/s{who}/{view}.pgm" for view in range(1, 5)] for who in (2, 3, 4)]
    for own in people:
        for path in own[1:]:
            gallery.add_photo(path, key=f"{path.parent.name}/{path.name}")
    other_model = Gallery(tmp_path, "arcface", refresh_every=None)
    for own in people:
        for each in (gallery, other_model):
            assert [hit.face.folder for hit in each.search(own[0])] == [own[0].parent.name] * 3
    hit = gallery.search(people[0][1])[0]
    (original,) = load_faces(people[0][1])
    gap = hit.face.cutout().aligned().astype(int) - original.cutout().aligned()
    assert abs(gap).mean() < 2
