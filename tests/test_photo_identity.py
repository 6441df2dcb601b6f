"""A photo is known by its pixels, so that editing its metadata loses nothing."""

import io
import shutil
import subprocess

import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import toys
from films import encode
from owca_plugin import Oracle, embed, group, identify, load_faces, select
from owca_plugin.face import Retention, digest
from owca_plugin.inputs.origins import face_key
from owca_plugin.inputs.pictures.identity import pixel_key
from owca_plugin.inputs.reader import Reading
from support import encoded, put

pillow_heif.register_heif_opener()

FORMATS = {"JPEG": "jpg", "PNG": "png", "TIFF": "tif", "WEBP": "webp", "HEIF": "heic"}
FILES = {format: encoded(toys.photo(1), format) for format in FORMATS}


def exiftool(*arguments):
    if not shutil.which("exiftool"):
        pytest.skip("needs exiftool")
    subprocess.run(["exiftool", "-q", "-m", "-overwrite_original", *arguments], check=True)


def captioned(jpeg, caption=b"at the lake"):
    return jpeg[:2] + b"\xff\xfe" + (len(caption) + 2).to_bytes(2) + caption + jpeg[2:]


def caption_all(folder, caption=b"at the lake"):
    for path in folder.iterdir():
        path.write_bytes(captioned(path.read_bytes(), caption))


def paid(cache, **options):
    options = {"detector": "toy", "guide": "toy"} | options
    return Oracle(toys.distance, fingerprint="1", cache=cache, **options)


def grouped(photos, oracle):
    with oracle:
        result = group(photos, oracle, threshold=0.275)
    return [sorted(track.id for track in person.tracks) for person in result.people]


@pytest.fixture
def photos(tmp_path):
    for number in range(6):
        put(tmp_path / f"photos/{number}.jpg", encoded(toys.photo(number % 2, number)))
    return tmp_path / "photos"


def test_only_pixels_and_orientation_make_another_picture(tmp_path):
    paths = [put(tmp_path / f"1.{suffix}", FILES[format]) for format, suffix in FORMATS.items()]
    before = [pixel_key(path.read_bytes()) for path in paths]
    exiftool("-Rating=5", "-AllDates=2020:01:01 10:00:00", "-Description=Ann", tmp_path)
    assert not {path.read_bytes() for path in paths} & set(FILES.values())
    assert [pixel_key(path.read_bytes()) for path in paths] == before
    exiftool("-n", "-Orientation=6", *paths[:-1])
    exif = Image.Exif()
    exif[274] = 6
    paths[-1].write_bytes(encoded(toys.photo(1), "HEIF", exif=exif.tobytes()))
    turned = [pixel_key(path.read_bytes()) for path in paths]
    others = [pixel_key(encoded(toys.photo(1, 1), format)) for format in FORMATS]
    assert len({*before, *turned, *others}) == 3 * len(FORMATS)


def test_a_phones_heic_keeps_its_key(data, tmp_path):
    originals = [path.read_bytes() for path in sorted(data.glob("formats/heic/*.heic"))]
    paths = [put(tmp_path / f"{n}.heic", original) for n, original in enumerate(originals)]
    exiftool("-Rating=5", "-GPSLatitude=10", tmp_path)
    for path, original in zip(paths, originals, strict=True):
        assert path.read_bytes() != original
        assert pixel_key(path.read_bytes()) == pixel_key(original)


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")
@pytest.mark.parametrize("format", FORMATS)
@given(st.integers(0, 600), st.binary(max_size=4), st.booleans())
def test_a_damaged_file_has_a_key_too(format, start, junk, is_cut):
    whole = FILES[format]
    rest = b"" if is_cut else whole[start + len(junk) :]
    assert len(pixel_key(whole[:start] + junk + rest)) == 32


@pytest.mark.parametrize("clears_free_answers", [False, True])
def test_an_edit_buys_nothing_again(owca, photos, tmp_path, clears_free_answers):
    people = grouped(photos, first := paid(tmp_path / "cache"))
    caption_all(photos)
    if clears_free_answers:
        assert owca("cache", "clear", "--cache", tmp_path / "cache").status == 0
    assert grouped(photos, again := paid(tmp_path / "cache")) == people
    assert (first.ledger.calls > 0, again.ledger.calls) == (True, 0)


def test_faces_keep_the_keys_that_earlier_releases_gave_them_and_nothing_is_decoded(
    photos, tmp_path, monkeypatch
):
    files = [path.read_bytes() for path in sorted(photos.iterdir())]
    faces = load_faces(photos, Oracle("toy", cache=tmp_path / "cache"))
    keys = [face_key(digest(file), face.box) for file, face in zip(files, faces, strict=True)]
    caption_all(photos)
    assert faces[0].cutout().aligned().any()
    monkeypatch.delattr(Image.Image, "load")
    assert [f.key for f in load_faces(photos, Oracle("toy", cache=tmp_path / "cache"))] == keys


def test_a_video_is_known_by_its_samples_and_which_way_is_up(tmp_path):
    content = encode([toys.photo(1, view) for view in range(4)])

    def calls_after_changing(box, offset):
        edited = bytearray(content)
        edited[content.index(box) + offset] ^= 1
        (path := tmp_path / "clip.mp4").write_bytes(edited)
        paid = Oracle(toys.embed, fingerprint="1", detector="toy", guide="toy", cache=tmp_path)
        return embed(path, paid).ledger.paid_calls

    date, later_date, matrix = (b"tkhd", 8), (b"mvhd", 8), (b"tkhd", 47)
    calls = [calls_after_changing(*each) for each in (date, later_date, matrix)]
    assert [count > 0 for count in calls] == [True, False, True]


def test_whole_pictures_are_compared_once_whatever_their_metadata(tmp_path):
    a, b = (encoded(toys.photo(1, view)) for view in range(2))
    distance = paid(tmp_path, detector=None).compare(a, b)
    oracle = paid(tmp_path, detector=None)
    assert (oracle.compare(captioned(a), captioned(b)), oracle.ledger.calls) == (distance, 0)


def test_a_retagged_copy_costs_no_call_even_without_a_cache():
    result = select([FILES["JPEG"], captioned(FILES["JPEG"])], paid(False), threshold=0.12)
    assert (len(result.clusters), result.ledger.calls) == (1, 0)


def test_a_recording_replays_after_edits_before_and_after_it_was_made(photos, tmp_path):
    people = grouped(photos, paid(tmp_path / "cache"))
    caption_all(photos, b"before")
    grouped(photos, paid(tmp_path / "cache", record=tmp_path / "job.jsonl"))
    assert grouped(photos, paid(False, replay=tmp_path / "job.jsonl")) == people
    caption_all(photos, b"after")
    assert grouped(photos, paid(tmp_path / "other", replay=tmp_path / "job.jsonl")) == people


def test_copies_that_an_earlier_release_told_apart_keep_their_own_keys(tmp_path):
    copies, recording = [FILES["JPEG"], captioned(FILES["JPEG"])], tmp_path / "old.jsonl"
    keys, lines = [], {'{"owca_recording": 1}': None}
    for number, copy in enumerate(copies):
        with Oracle("toy", cache=False, record=tmp_path / f"{number}.jsonl") as oracle:
            keys += [face.key for face in load_faces(copy, oracle)]
        lines |= dict.fromkeys((tmp_path / f"{number}.jsonl").read_text().splitlines())
    recording.write_text("".join(f"{line}\n" for line in lines if '["photos"' not in line))
    assert [face.key for face in load_faces(copies, Oracle("toy", replay=recording))] == keys


def test_a_forgotten_face_is_not_stored_and_not_embedded_again(tmp_path):

    couple = encoded(toys.scene((toys.face(1), (0, 0)), (toys.face(2), (200, 0))))
    reading, calls = Reading(withheld=lambda face: face.box[0] > 100), []
    for each in (reading, reading, Reading()):
        oracle = Oracle("toy", cache=tmp_path)
        faces = oracle.reader.faces(io.BytesIO(couple), each)
        assert (faces[1].retention is Retention.NOTHING) == (each is reading)
        calls.append(oracle.ledger.calls)
    assert calls == [2, 0, 2]


def test_identify_reads_what_group_stored_and_stores_nothing_new(photos, tmp_path):
    put(tmp_path / "gallery/ann/1.jpg", encoded(toys.photo(1, 9)))
    new = put(tmp_path / "new.jpg", encoded(toys.photo(1, 8)))
    grouped([photos, tmp_path / "gallery"], Oracle("toy", cache=tmp_path / "cache"))
    calls = []
    for queries in (photos, new, new):
        oracle = Oracle("toy", cache=tmp_path / "cache")
        identify(queries, gallery=tmp_path / "gallery", oracle=oracle)
        calls.append(oracle.ledger.calls)
    assert calls == [0, 1, 1]
    hashes = [digest(new.read_bytes()), pixel_key(new.read_bytes())]
    assert not oracle.stores.cache.answers_about(hashes)


@pytest.mark.parametrize("damage", ["[[[1,2\n", "{}\n", '[[["a"],null,0]]\n', "[7]\n", 0.5])
def test_damaged_detections_are_found_again(tmp_path, damage):
    oracle = Oracle("toy", cache=tmp_path)
    oracle.stores.answers(oracle.detector).put(digest(FILES["PNG"]), damage)
    assert [face.box for face in load_faces(FILES["PNG"], oracle)] == [(24, 24, 136, 136)]


@pytest.mark.parametrize("ending", ["/quick", ""], ids=["today's", "an earlier release's"])
def test_a_recording_of_a_large_photo_replays(tmp_path, ending):
    photo = encoded(toys.scene((toys.face(1, side=280), (900, 100)), size=(2600, 700)))
    with Oracle("toy", cache=False, record=(path := tmp_path / "job.jsonl")) as oracle:
        (face,) = load_faces(photo, oracle)
    assert "/quick" in path.read_text()
    path.write_text(path.read_text().replace("/quick", ending))
    assert [each.key for each in load_faces(photo, Oracle("toy", replay=path))] == [face.key]
