"""`owca forget`."""

import io
import shutil

import pytest

import toys
from archives import annotate, draw, embeddings, tag
from films import film
from owca_plugin import Gallery, Oracle, UsageError, copy_to, embed, group, identify
from support import put, visible


@pytest.fixture
def forget(owca):
    return lambda person: owca("forget", person, "--yes", "--provider", "toy")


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


def test_the_folder_and_the_bytes_of_their_embeddings_go(owca, forget, people, cache, tmp_path):
    photos = tmp_path / "in"
    with Oracle(toys.embed, fingerprint="1", detector="toy", guide="toy") as paid:  # left open too
        paid.compare(photos / "s1/1.png", photos / "s2/1.png")
        before, originals = embeddings(cache), visible(photos)
        run = forget(people / "Ann")
        left = left_in(cache, before)
    assert (len(before), len(left)) == (8, 4)
    assert "Deleted 4 files and 5 embeddings" in run.out
    listed = [line.strip() for line in run.out.splitlines() if line.startswith("  ")][4:]
    names = ["in/s1/1.png", "in/s1/2.png", "in/s1/3.png", "in/two.png", "people/person-002/two.png"]
    assert listed == [str(tmp_path / name) for name in names]
    assert (visible(photos), len(visible(people))) == (originals, 4)
    assert "s1" not in (people / ".owca-manifest.json").read_text()
    theirs = owca("select", photos / "s2", "--provider", "toy", "--json").json
    assert theirs["ledger"]["cache_hits"] == 3
    owca("group", photos, "--provider", "toy", "--copy-to", people)
    assert [path.name for path in people.glob("[!.]*")] == ["person-002"]


def test_hidden_files_are_listed_before_they_go(forget, people):
    (people / "Ann/.picasaoriginals").mkdir()
    (hidden := people / "Ann/.picasaoriginals/1.png").write_bytes(b"before it was retouched")
    assert f"{hidden} (no other copy is known)" in forget(people / "Ann").out


@pytest.mark.parametrize(("answer", "status"), [("y\n", 0), ("n\n", 1), ("", 1)])
def test_it_asks_first(owca, people, cache, monkeypatch, answer, status):
    before = embeddings(cache)
    monkeypatch.setattr("sys.stdin", io.StringIO(answer))
    assert owca("forget", people / "Ann", "--provider", "toy").status == status
    assert (people / "Ann").exists() == (embeddings(cache) == before) == bool(status)


def test_every_frame_of_their_video_goes(forget, cache, tmp_path):
    video = film(tmp_path / "clip.mp4", [toys.photo(1, view) for view in range(80)])
    copy_to(group(video, "toy"), tmp_path / "people")
    before = embeddings(cache)
    assert str(video) in forget(tmp_path / "people/person-001").out
    assert (len(before), left_in(cache, before)) == (80, set())


def test_a_gallery_that_was_made_by_hand(owca, forget, cache, tmp_path):
    faces = toys.album(tmp_path / "faces", people=2, each=2)
    owca("select", faces, "--provider", "toy")
    before = embeddings(cache)
    assert forget(faces).refused(2, "not a person")
    shutil.copy(next((faces / "s2").iterdir()), loose := faces / "loose.png")
    assert forget(faces).refused(2, "not a person")
    loose.unlink()
    assert forget(faces / "s1").out.count("no other copy is known") == 2
    assert (len(before), len(left_in(cache, before))) == (4, 2)
    assert [path.name for path in faces.glob("[!.]*")] == ["s2"]


def test_a_link_goes_and_what_it_leads_to_stays(forget, people, tmp_path):
    elsewhere = (people / "Ann").rename(tmp_path / "elsewhere")
    (people / "Ann").symlink_to(elsewhere)
    assert "0 files and 4 embeddings" in forget(people / "Ann").out
    assert (len(visible(elsewhere)), (people / "Ann").is_symlink()) == (4, False)


@pytest.mark.parametrize("name", [".", "unsorted", "train", "notes", "nobody", "Ann/.."])
def test_only_a_persons_folder_can_be_forgotten(forget, people, name):
    for folder in ("unsorted", "train"):
        shutil.copytree(people / "Ann", people / folder)
    put(people / "notes/todo.txt", b"mine")
    before = visible(people)
    assert forget(people / name).refused(2)
    assert visible(people) == before


def test_the_pages_of_a_tiff_lead_back_to_it(forget, cache, tmp_path):
    pages = [toys.photo(1, 1), toys.photo(1, 2), toys.photo(2, 1)]
    pages[0].save(scan := tmp_path / "scan.tif", save_all=True, append_images=pages[1:])
    copy_to(group(scan, "toy"), tmp_path / "people")
    before = embeddings(cache)
    assert str(scan) in forget(tmp_path / "people/person-001").out
    assert (len(before), len(left_in(cache, before))) == (3, 1)


@pytest.mark.parametrize("gallery", ["photos/people", "people"])
def test_the_originals_are_not_a_person(owca, forget, cache, tmp_path, gallery):
    photos = (toys.album(tmp_path / "in", people=1, each=2) / "s1").rename(tmp_path / "photos")
    owca("group", photos, "--provider", "toy", "--copy-to", tmp_path / gallery)
    before = visible(tmp_path)
    assert forget(photos).refused(2, "not a person")
    assert visible(tmp_path) == before


def test_what_is_no_picture_stays(forget, people):
    put(people / "Ann/papers/will.pdf", b"%PDF-1.7")
    put(people / "Ann/Thumbs.db", b"thumbnails")
    assert "will.pdf" in forget(people / "Ann").out
    assert [path.name for path in (people / "Ann").rglob("*")] == ["papers", "will.pdf"]


def test_a_folder_of_several_peoples_photos_is_not_a_person(forget, cache, tmp_path):
    for year, names in {"2019": ("1-1", "1-2", "2-1", "3-1"), "2020": ("1-3",)}.items():
        for name in names:
            draw(tmp_path / f"pictures/{year}/{name}.png", name)
    assert forget(tmp_path / "pictures/2019").refused(2, "same face")
    assert (len(visible(tmp_path / "pictures")), embeddings(cache)) == (5, set())


def test_a_person_of_a_flat_gallery(forget, cache, tmp_path):
    for file, name in {"Ann_1": "1-1", "Ann_2": "1-2", "Bob": "2-1"}.items():
        draw(tmp_path / f"faces/{file}.png", name)
    assert forget(tmp_path / "faces/Ann").status == 0
    assert visible(tmp_path / "faces") == ["Bob.png"]


@pytest.mark.parametrize("more", [(), ("--no-cache",)])
def test_no_rerun_stores_their_faces_again(owca, forget, people, cache, tmp_path, more):
    before = embeddings(cache)
    forget(people / "Ann")
    erased = before - embeddings(cache)
    for photo in (tmp_path / "in").rglob("*.png"):
        annotate(photo)
    job = ("group", tmp_path / "in", "--provider", "toy", "--copy-to", people)
    owca(*job, *more)
    shutil.rmtree(cache)
    for rerun in (job, ("audit", people, "--provider", "toy")):
        assert owca(*rerun).status == 0
    assert (len(erased), embeddings(cache)) == (4, before - erased)
    assert [path.name for path in people.glob("[!.]*")] == ["person-002"]


def test_no_rerun_stores_their_video_again(owca, forget, cache, tmp_path):
    frames = [
        toys.scene((toys.face(1, n), (20, 40)), (toys.face(2, n), (180, 40))) for n in range(8)
    ]
    job = ("group", film(tmp_path / "clip.mp4", frames), "--provider", "toy")
    for _ in range(2):
        owca(*job, "--copy-to", tmp_path / "people")
    before = embeddings(cache)
    forget(tmp_path / "people/person-001")
    left = embeddings(cache)
    owca(*job, "--copy-to", tmp_path / "people")
    assert len(left) <= len(before) / 2
    assert embeddings(cache) == left


def test_their_face_in_a_picture_that_the_user_gave_somebody_else(forget, cache, tmp_path):
    faces = tmp_path / "faces"
    draw(faces / "Ann/1.png", "1-1")
    for number, name in enumerate(("2-1", "2-2+1-2")):
        draw(faces / f"Bob/{number}.png", name)
    Gallery(faces, "toy")
    assert len(embeddings(cache)) == 4
    forget(faces / "Ann")
    assert Gallery(faces, "toy").identify(toys.photo(2, 9)).name == "Bob"
    assert len(embeddings(cache)) == 2


def test_paid_vectors_go_though_the_free_cache_was_cleared(owca, forget, cache, tmp_path):
    faces = toys.album(tmp_path / "faces", people=2, each=2)
    with Oracle(toys.embed, fingerprint="1", detector="toy", guide="none") as paid:
        embed(faces, paid)
    annotate(faces / "s1/1.png")
    owca("cache", "clear")
    before = embeddings(cache)
    forget(faces / "s1")
    assert (len(before), len(left_in(cache, before))) == (4, 2)


def test_their_name_leaves_our_sidecars(owca, forget, people, tmp_path):
    photos, later = tmp_path / "in", draw(tmp_path / "later/1.png", "1-7")
    (people / "person-002").rename(people / "Bob")
    tag(photos / "s1/1.png", "Anne")
    owca("group", photos, "--provider", "toy", "--gallery", people, "--xmp")
    (people / "Ann").rename(people / "Anne")
    owca("identify", later, "--provider", "toy", "--gallery", people, "--xmp")
    assert "Anne" in (tmp_path / "later/1.png.xmp").read_text()
    run = forget(people / "Anne")
    sidecars = [path.read_text() for path in tmp_path.rglob("*.xmp")]
    assert [("Ann" in text, "Bob" in text) for text in sidecars] == [(False, True)] * 4
    assert run.out.endswith(f"still holding their name: 1 file\n    {photos / 's1/1.png'}\n")


def test_a_forgotten_person_can_be_put_back(owca, forget, people, tmp_path):
    forget(people / "Ann")
    put(people / "Ann/again.png", tmp_path / "in/s1/1.png")
    assert Gallery(people, "toy").identify(toys.photo(1, 9)).name == "Ann"


def test_their_unnamed_faces_go_too(forget, people):
    Gallery(people, "toy").add_photo(toys.photo(1, 8), key="party")
    assert "1 face of theirs" in forget(people / "Ann").out
    assert "party" not in [hit.key for hit in Gallery(people, "toy").search(toys.photo(1, 9))]


def test_originals_that_are_sorted_by_person_are_not_a_gallery(forget, cache, tmp_path):
    photos = toys.album(tmp_path / "photos/2019", people=2, each=2)
    copy_to(group(photos, "toy"), tmp_path / "people")
    run = forget(photos / "s1")
    assert (run.status, len(visible(photos))) == (2, 4)
    assert f"originals of the gallery {tmp_path / 'people'}" in run.err


def test_a_part_of_a_persons_folder_is_not_a_person(forget, people):
    photo = draw(people / "Ann/2019/1.png", "1-8")
    assert (forget(photo.parent).status, photo.exists()) == (2, True)


def test_python_refuses_what_the_command_refuses(cache, tmp_path):
    for person in (1, 2, 3):
        draw(tmp_path / f"photos/2019/{person}.png", f"{person}-1")
    gallery = Gallery(tmp_path / "photos", "toy")
    for erase in (lambda: gallery.remove("2019"), gallery.clear):
        with pytest.raises(UsageError, match="not a person"):
            erase()
    assert len(visible(tmp_path / "photos")) == 3


def test_faces_that_were_only_named_go_and_stay_away(owca, forget, people, cache, tmp_path):
    before = embeddings(cache)
    for name in ("1-7", "1-8", "2-7", "3-1"):
        draw(tmp_path / f"later/{name}.png", name)
    job = ("group", tmp_path / "later", "--provider", "toy")
    owca(*job, "--gallery", people)
    forget(people / "Ann")
    left = embeddings(cache)
    owca(*job, "--copy-to", people)
    assert (len(left - before), embeddings(cache)) == (2, left)
    assert [name for name in visible(people) if "-7" in name] == ["person-002/2-7.png"]
    Gallery(people, "toy").add("Ann", tmp_path / "later/1-7.png")
    assert group(tmp_path / "later/1-7.png", "toy", gallery=people).people[0].name == "Ann"


def test_a_look_alike_who_has_a_folder_keeps_her_new_photos(forget, cache, tmp_path):
    faces, new = tmp_path / "faces", draw(tmp_path / "new.png", "1-2")
    draw(faces / "Ann/1.png", "1-1")
    (faces / "Bea").mkdir()
    toys.photo(1, 2, side=100).save(faces / "Bea/1.png")
    group(new, "toy")
    forget(faces / "Ann")
    assert group(new, "toy", gallery=faces).people[0].name == "Bea"


def test_a_look_alike_who_stood_beside_them_stays_in_unsorted(forget, cache, tmp_path):
    photos = [draw(tmp_path / f"in/{name}.png", name) for name in ("1-1", "1-2", "1-3+1-4")]
    copy_to(group(photos, "toy"), tmp_path / "people")
    (portrait,) = (tmp_path / "people/unsorted").iterdir()
    forget(tmp_path / "people/person-001")
    assert portrait.exists()


def test_their_portrait_leaves_unsorted(forget, cache, tmp_path):
    photos = [draw(tmp_path / f"in/{name}.png", name) for name in ("1-1", "2-1")]
    copy_to(group(photos, "toy"), tmp_path / "people")
    draw(tmp_path / "people/Ann/1.png", "1-2")
    forget(tmp_path / "people/Ann")
    copy_to(group(photos, "toy"), tmp_path / "people")
    assert (visible(tmp_path / "people"), len(embeddings(cache))) == (["unsorted/2-1.jpg"], 2)


def test_a_name_that_their_folder_had_before_goes_too(owca, forget, people, tmp_path):
    photo = draw(tmp_path / "later/1.png", "1-7+2-7")
    (people / "person-002").rename(people / "Bob")
    owca("identify", photo, "--provider", "toy", "--gallery", people, "--xmp")
    (people / "Bob").rename(people / "Robert")
    forget((people / "Ann").rename(people / "Mum"))
    text = photo.with_suffix(".png.xmp").read_text()
    assert ("Ann" in text, "Bob" in text) == (False, True)


def test_identify_with_a_paid_embedder_stores_none_of_theirs(owca, people, cache, tmp_path):
    with Oracle(toys.embed, fingerprint="1", detector="toy", guide="toy") as paid:
        Gallery(people, paid, threshold=0.275).remove("Ann")
        left = embeddings(cache)
        identify(tmp_path / "in", paid, gallery=people, threshold=0.275)
    assert embeddings(cache) == left


def test_a_date_in_a_video_brings_nobody_back(owca, forget, cache, tmp_path):
    clip = film(tmp_path / "clip.mp4", [toys.photo(1, view) for view in range(8)])
    options = ("--provider", "toy", "--copy-to", tmp_path / "people")
    owca("group", clip, *options)
    forget(tmp_path / "people/person-001")
    content = bytearray(clip.read_bytes())
    content[content.index(b"tkhd") + 8] = 7
    (tmp_path / "moved.mp4").write_bytes(content + b"\0\0\0\x0cfree2019")
    assert owca("group", tmp_path / "moved.mp4", *options).status == 0
    assert (visible(tmp_path / "people"), embeddings(cache)) == ([], set())
