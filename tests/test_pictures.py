"""Pictures as cameras and people really save them."""

import io
import json
import pickle
import struct
import subprocess
import sys
import zlib

import numpy as np
import PIL
import pillow_heif
import pytest
from PIL import Image, ImageFilter
from PIL.JpegImagePlugin import JpegImageFile

import toys
from films import film
from owca_plugin import Oracle, group, load_faces, select
from owca_plugin.face import digest
from owca_plugin.inputs.origins import holding_pixels
from owca_plugin.inputs.pictures import limits
from support import blank, central, collage, encoded, peak_megabytes, put, visible

pillow_heif.register_heif_opener()

PILLOW_IS_OLD = tuple(map(int, PIL.__version__.split(".")[:2])) < (11, 3)
UNDOING = {2: 0, 3: 3, 4: 1, 5: 5, 6: 2, 7: 6, 8: 4}  # EXIF orientation to Pillow's transpose


def oriented(orientation, format="JPEG"):
    exif = Image.Exif()
    exif[274] = orientation
    return lambda photo: encoded(photo.transpose(UNDOING[orientation]), format, exif=exif)


def deep(white, format):
    return lambda photo: encoded(
        Image.fromarray((np.asarray(photo.convert("L")) * (white / 255)).astype(np.uint16)), format
    )


VARIANTS = {
    **{f"exif {number}": oriented(number) for number in UNDOING},
    **{f"exif 6 {format}": oriented(6, format) for format in ("PNG", "TIFF", "WEBP")},
    **{mode: lambda p, m=mode: encoded(p.convert(m), "PNG") for mode in ("L", "LA", "RGBA")},
    "palette": lambda photo: encoded(photo.quantize(), "PNG"),
    "CMYK": lambda photo: encoded(photo.convert("CMYK")),
    "16-bit": deep(65535, "PNG"),
    "12-bit": deep(4095, "TIFF"),
    "16-bit PGM": deep(65535, "PPM"),
    **{f: lambda p, f=f: encoded(p, f) for f in ("WEBP", "BMP", "AVIF", "HEIF", "GIF")},
}


@pytest.fixture(scope="module")
def photos(data):
    return [Image.open(path).convert("RGB") for path in sorted(data.glob("wild/*/1.jpg"))[:20]]


def as_read(picture):
    """The grey pixels that owca sees, or None if it skips the picture."""
    faces = load_faces(picture, Oracle("pixels", detector="none", cache=False))
    return np.asarray(faces[0].cutout().portrait().convert("L"), float) if faces else None


def shows(picture, original):
    return np.abs(as_read(picture) - np.asarray(original.convert("L"))).mean() < 2


def grainy(size=(400, 300)):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (*size[::-1], 3), np.uint8))


@pytest.mark.parametrize("variant", VARIANTS)
def test_any_format_mode_and_orientation_gives_the_same_pixels(variant):
    if PILLOW_IS_OLD and variant in ("AVIF", "16-bit PGM"):
        pytest.skip("this Pillow can't write the file")
    original = toys.scene((toys.face(1), (16, 32)))
    assert shows(VARIANTS[variant](original), original)


@pytest.mark.parametrize("angle", [90, 180, 270])
def test_a_photo_on_its_side_without_a_tag_joins_its_upright_copy(photos, angle):
    joined = 0
    for photo in photos:
        result = select([photo, encoded(photo.rotate(angle))])
        (clean,) = central(m.face for m in result.members if m.face.source == "1")
        (cluster,) = (c for c in result.clusters if clean in [m.face for m in c.members])
        joined += {member.face.source for member in cluster.members} == {"1", "2"}
    assert joined >= 19


@pytest.mark.parametrize("orientation", UNDOING)
def test_boxes_are_those_of_the_upright_picture(orientation):
    scene = toys.scene((toys.face(1, side=280), (900, 100)), size=(1300, 700))
    (face,) = load_faces(oriented(orientation)(scene), "toy")
    assert face.box == pytest.approx((900, 100, 1180, 380), abs=1)


@pytest.mark.parametrize(
    "options",
    [{}, {"progressive": True}, {"restart_marker_blocks": 2}, {"subsampling": 0}],
    ids=str,
)
class TestCutJpeg:
    @pytest.mark.parametrize(
        ("lacks", "trailer"),
        [
            (0, bytes(9)),
            (2, b""),
            (1, b""),
            (40, b""),
            (40, bytes(40)),
            (2, b"\0\0\1\nSEFT"),
            (2, b"\xff\xd8\xff"),
        ],
    )
    def test_one_that_lacks_only_its_end_is_read(self, options, lacks, trailer):
        whole = encoded(grainy(), **options)
        assert shows(whole[: len(whole) - lacks] + trailer, Image.open(io.BytesIO(whole)))

    @pytest.mark.parametrize("padded", [False, True])
    @pytest.mark.parametrize("share", [0.05, 0.5])
    def test_one_that_is_half_gone_is_skipped(self, options, share, padded):
        whole = encoded(grainy(), **options)
        cut = whole[: int(share * len(whole))].ljust(padded * len(whole), b"\0")
        (skipped,) = load_faces(cut, "toy").skipped
        assert skipped.reason.startswith("truncated picture")


@pytest.mark.parametrize("provider", ["sface", "arcface"])
class TestHardToFind:
    @pytest.mark.parametrize("side", [112, 1400])
    def test_a_tight_crop(self, portraits, provider, side):
        oracle = Oracle(provider)
        for path, *_ in portraits:
            crop = (
                Image.open(path).crop(load_faces(path, oracle)[0].box).resize((side * 4 // 5, side))
            )
            assert oracle.compare(crop, path) < 0.2

    def test_40_pixels_in_a_1080p_frame(self, portraits, provider):
        oracle = Oracle(provider)
        for path, *_ in portraits:
            frame = collage((1920, 1080), (Image.open(path).resize((84, 84)), (1203, 411)))
            assert oracle.compare(frame, path) < 0.2

    def test_every_face_of_a_group_photo(self, portraits, provider):
        paths = [path for person in portraits for path in person]
        corners = [(480 * (n % 8) + 100, 700 * (n // 8) + 200) for n in range(len(paths))]
        sized = [Image.open(p).resize((130 + 30 * (n % 8),) * 2) for n, p in enumerate(paths)]
        faces = load_faces(
            encoded(collage((4000, 3000), *zip(sized, corners, strict=True))), provider
        )
        cells = {(face.box[0] // 480, face.box[1] // 700) for face in faces}
        assert cells == {(x // 480, y // 700) for x, y in corners}
        assert len(faces) <= len(corners) + 2  # a closer look can find a bystander

    @pytest.mark.parametrize(
        "spoil",
        [
            lambda photo: photo.resize((32, 32), Image.Resampling.LANCZOS),
            lambda photo: photo.resize((22, 22)).resize((250, 250)),
            lambda photo: photo.filter(ImageFilter.GaussianBlur(7)),
        ],
        ids=["tiny", "enlarged", "blurred"],
    )
    def test_poor_faces_are_marked_and_never_joined(self, photos, provider, spoil):
        result = select([*map(spoil, photos), *photos], provider)
        spoilt = [member for member in result.members if int(member.face.source) <= len(photos)]
        assert len(spoilt) >= 15
        assert all(member.poor and not member.behind for member in spoilt)
        assert not any(member.behind for member in result.members)


def test_a_leaning_head_matches_itself(portraits):
    oracle = Oracle()
    distances = [oracle.compare(Image.open(path).rotate(35), path) for path, *_ in portraits]
    assert np.median(distances) < 0.15


def test_paths_bytes_arrays_and_images_give_the_same_face(tmp_path):
    toys.photo(1).save(path := tmp_path / "1.png")
    array = np.asarray(Image.open(path))
    forms = [path, str(path), path.read_bytes(), Image.open(path), array, array / 255]
    assert {load_faces(form, "toy")[0].box for form in forms} == {(24, 24, 136, 136)}


@pytest.mark.parametrize("rotation", [90, -90, 180])
def test_a_phone_video_is_turned_upright(portraits, tmp_path, rotation):
    scene = collage((360, 640), (portraits[0][0], (50, 300)))
    video = film(
        tmp_path / "phone.mp4",
        [scene.rotate(-rotation, expand=True)] * 3,
        prepare=lambda container, stream: stream.set_display_rotation(rotation),
    )
    (cluster,) = select([scene, video]).clusters
    assert [m.face.box for m in cluster.members] == [pytest.approx(cluster.kept.box, abs=8)] * 4


def test_48_megapixel_photos_are_read_in_under_1_gb(portraits, tmp_path):
    scene = collage((8000, 6000), (Image.open(portraits[0][0]).resize((900, 900)), (5000, 2000)))
    for number in range(4):
        scene.putpixel((0, 0), (60 * number, 0, 0))
        scene.save(tmp_path / f"{number}.jpg")
        scene.save(tmp_path / f"{number}.png", compress_level=1)
    assert peak_megabytes("select", tmp_path, "--workers", 8) < 1000
    assert [len(c.members) for c in select([tmp_path, portraits[0][0]]).clusters] == [9]


def tiff_of(*pages, kinds=(), **options):
    """`kinds` gives each page's NewSubfileType, where 1 is a preview."""
    pages = [page.copy() for page in pages]
    for page, kind in zip(pages, kinds, strict=False):
        page.encoderinfo = {"tiffinfo": {254: kind}}
    first = {"tiffinfo": {254: kinds[0]}} if kinds else {}
    file = io.BytesIO()
    pages[0].save(file, "TIFF", save_all=True, append_images=pages[1:], **first, **options)
    return file.getvalue()


@pytest.mark.skipif(PILLOW_IS_OLD, reason="this Pillow can't give each page its own tags")
@pytest.mark.parametrize("options", [{}, {"compression": "tiff_lzw"}, {"big_tiff": True}], ids=str)
def test_every_full_size_page_of_a_tiff_is_read(tmp_path, options):
    pages = toys.photo(1, side=20), toys.photo(1), blank(), toys.photo(2), toys.photo(1, 1)
    album = tiff_of(*pages, kinds=[1, 0, 0, 0, 0], **options)
    for name in ("a.tif", "b.tif"):
        put(tmp_path / name, album)
    result = group(tmp_path, "toy")
    assert [sorted(track.id for track in person.tracks) for person in result.people] == [
        ["a.tif@page1", "a.tif@page4", "b.tif@page1", "b.tif@page4"],
        ["a.tif@page3", "b.tif@page3"],
    ]
    assert result.skipped == []
    assert len(load_faces(album, "toy")) == 3
    assert Oracle("toy").compare(album, toys.photo(1)) == pytest.approx(0, abs=1e-6)


def test_a_tiff_that_lost_its_last_page_gives_the_others():
    faces = load_faces(tiff_of(*map(toys.photo, range(3)))[:-30_000], "toy")
    assert [face.id for face in faces] == ["1@page1", "1@page2"]
    assert [entry.reason[:17] for entry in faces.skipped] == ["page 3: truncated"]


def test_a_page_is_copied_as_a_picture_and_a_photo_with_a_preview_as_it_is(owca, tmp_path):
    put(tmp_path / "in/album.tif", tiff_of(toys.photo(1), toys.photo(2)))
    scan = put(
        tmp_path / "in/scan.tif", tiff_of(toys.photo(3, side=20), toys.photo(3), kinds=[1, 0])
    )
    out = tmp_path / "out"
    owca("select", tmp_path / "in", "--provider", "toy", "--copy-to", out)
    assert visible(out) == ["album.tif@page1.jpg", "album.tif@page2.jpg", "scan.tif"]
    assert (out / "scan.tif").read_bytes() == scan.read_bytes()
    assert Oracle("toy").compare(out / "album.tif@page2.jpg", toys.photo(2)) < 0.02


@pytest.mark.parametrize(("folder", "count"), [("tiff_pages", 4), ("jpeg_ends", 4), ("deleted", 2)])
def test_files_from_real_tools(data, folder, count):
    faces = load_faces(data / "awkward" / folder)
    assert (sum(not face.poor for face in faces), faces.skipped) == (count, [])


def test_compare_takes_the_subject_and_not_a_half_face_at_the_edge():
    half = toys.face(2, side=150).crop((80, 0, 150, 150))
    picture = toys.scene((half, (0, 40)), (toys.face(1, side=98), (110, 70)))
    assert Oracle("toy").compare(picture, toys.photo(1)) < 0.02


def test_a_much_larger_face_is_the_subject_wherever_it_is():
    picture = toys.scene((toys.face(2, side=126), (0, 0)), (toys.face(1, side=56), (132, 92)))
    assert Oracle("toy").compare(picture, toys.photo(2)) < 0.02


@pytest.mark.parametrize("provider", ["sface", "arcface"])
def test_the_subject_of_a_news_photo_is_the_person_that_it_is_filed_under(data, provider):
    oracle = Oracle(provider)
    for path in (data / "wild/p043/3.jpg", data / "wild/p061/1.jpg"):
        (face,) = central(load_faces(path, oracle))
        assert oracle.compare(path, face) == 0


@pytest.mark.parametrize(("size", "found"), [((320, 240), 1), ((640, 480), 2)])
def test_an_older_cache_does_not_keep_a_face_of_a_large_photo_hidden(tmp_path, size, found):
    picture = encoded(
        toys.scene((toys.face(1), (0, 0)), (toys.face(2), (200, 0)), size=size), "PNG"
    )
    with Oracle("toy", cache=tmp_path) as oracle:
        first, _ = load_faces(picture, oracle)
        store = oracle.stores.answers(oracle.detector)
        store.put(digest(picture), json.dumps(json.loads(store.get(digest(picture)))[:1]))
    faces = load_faces(picture, Oracle("toy", cache=tmp_path))
    assert (len(faces), faces[0].key) == (found, first.key)


def test_a_crowd_of_2000_is_read_in_little_memory(photos, tmp_path):
    heads = [photo.crop((60, 50, 190, 200)).resize((40, 46)) for photo in photos]
    placed = [(heads[n % 20], (n % 50 * 40, n // 50 * 46)) for n in range(2000)]
    collage((2000, 1840), *placed).save(tmp_path / "crowd.jpg", quality=92)
    assert peak_megabytes("select", tmp_path, "--provider", "pixels", "--threshold", 0) < 600


def claiming(size):
    """A PNG whose header claims a size."""
    small = encoded(blank(), "PNG")
    header = b"IHDR" + struct.pack(">II", *size) + small[24:29]
    return small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:]


@pytest.mark.parametrize(
    ("size", "reason"),
    [
        ((16_320, 12_240), "truncated picture"),  # a phone's 200 megapixels: past Pillow's default
        ((30_000, 30_000), "250 megapixels"),
        ((20_000_000, 1), "100,000 pixels a side"),
    ],
)
def test_only_a_picture_past_our_limits_is_refused_from_its_header(monkeypatch, size, reason):
    monkeypatch.setattr(limits, "may_raise_pillows_limit", True)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100_000)
    assert reason in load_faces(claiming(size), "toy").skipped[0].reason


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF"])
def test_a_host_programs_size_limit_stays_and_the_reason_names_it(monkeypatch, format):
    picture = encoded(toys.scene((toys.face(1), (16, 32)), size=(800, 600)), format)
    monkeypatch.setattr(limits, "may_raise_pillows_limit", False)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100_000)
    (skipped,) = load_faces(picture, Oracle("toy", cache=False)).skipped
    assert "PIL.Image.MAX_IMAGE_PIXELS" in skipped.reason
    assert Image.MAX_IMAGE_PIXELS == 100_000


@pytest.mark.parametrize(
    ("module", "file", "extra"),
    [("pillow_heif", "formats/heic/arrow.heic", "heic"), ("av", "video/classroom.gif", "video")],
)
def test_without_its_extra_a_file_is_skipped_with_the_install_line(data, module, file, extra):
    script = f"import sys; sys.modules['{module}'] = None; from owca_plugin.cli import main; main()"
    command = [sys.executable, "-c", script, "select", data / file, data / "orl/s1", "--no-cache"]
    assert f'pip install ".[{extra}]"' in subprocess.check_output(command, text=True)


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_damaged_metadata_does_not_lose_the_picture(format):
    assert len(load_faces(encoded(toys.photo(1), format, exif=b"Exif\0\0junk"), "toy")) == 1


@pytest.mark.parametrize("provider", ["sface", "arcface"])
class TestWhoElseIsThere:
    def test_a_crowd_behind_a_large_face(self, data, provider):
        folder = data / "awkward/crowd"
        alone, behind = (
            load_faces(folder / n, provider) for n in ("rows.jpg", "rows-and-front.jpg")
        )
        assert len(behind) == len(alone) + 1 >= 60

    @pytest.mark.parametrize("size", [(4000, 3000), (6000, 4000)])
    def test_a_few_far_faces_behind_a_large_one(self, photos, provider, size):
        far = [
            (p.resize((66, 66)), (2000 + 301 * n, 900 + 7 * n)) for n, p in enumerate(photos[1:6])
        ]
        scenes = collage(size, *far), collage(size, *far, (photos[0].resize((1500, 1500)), (0, 0)))
        alone, behind = (
            [face.box for face in load_faces(encoded(scene), provider) if face.box[0] > 1900]
            for scene in scenes
        )
        assert len(behind) == len(alone) >= 5

    def test_a_close_up_beside_a_small_face(self, portraits, provider):
        large, small = (Image.open(photos[0]) for photos in portraits[:2])
        close_up = large.crop((55, 55, 195, 195)).resize((650, 650))
        scene = collage((640, 600), (close_up, (0, 0)), (small.resize((100, 100)), (540, 500)))
        assert len(load_faces(scene, provider)) == 2


@pytest.mark.parametrize(
    ("size", "side"), [((2100, 1400), 84), ((8000, 6000), 180), ((9000, 1500), 200)]
)
def test_small_faces_beside_a_large_one(portraits, size, side):
    large, *small = (Image.open(photos[0]) for photos in portraits)
    placed = [(photo.resize((side, side)), (50 + 250 * n, 1100)) for n, photo in enumerate(small)]
    assert len(load_faces(collage(size, (large.resize((800, 800)), (0, 0)), *placed))) >= 8


def test_a_video_whose_tags_are_not_utf_8(portraits, tmp_path):
    video = film(tmp_path / "old.mp4", [Image.open(portraits[0][0])] * 2)
    video.write_bytes(video.read_bytes().replace(b"VideoHandler", b"Vid\xe9oHandler"))
    assert len(load_faces(video)) == 2


@pytest.mark.parametrize("detector", [None, "none"])
def test_a_face_that_holds_its_pixels_gives_the_same_ones_without_its_file(tmp_path, detector):
    scene = toys.scene((toys.face(1, side=280), (900, 100)), size=(1300, 700))
    (face,) = load_faces(put(tmp_path / "1.jpg", encoded(scene)), Oracle("toy", detector=detector))
    before, held = face.cutout(), holding_pixels(face)
    (tmp_path / "1.jpg").unlink()
    assert held.key == face.key
    assert np.array_equal(held.cutout().portrait(), before.portrait())
    assert np.array_equal(held.cutout().aligned(), before.aligned())
    assert len(pickle.dumps(held)) < 200_000


@pytest.fixture(scope="module")
def camera_photo(portraits):
    sides = {(200, 300): 330, (1500, 1200): 500, (2900, 1900): 800}
    placed = [
        (Image.open(photos[0]).resize((side, side)), corner)
        for photos, (corner, side) in zip(portraits, sides.items(), strict=False)
    ]
    return encoded(collage((4000, 3000), *placed))


@pytest.mark.parametrize("provider", ["sface", "arcface"])
def test_a_large_photo_is_decoded_once(camera_photo, monkeypatch, provider):
    decoded, load = set(), JpegImageFile.load
    monkeypatch.setattr(JpegImageFile, "load", lambda image: decoded.add(image.size) or load(image))
    assert len(load_faces(camera_photo, Oracle(provider, cache=False))) == 3
    assert decoded == {(2000, 1500)}


@pytest.mark.parametrize("provider", ["sface", "arcface"])
def test_the_quick_search_finds_faces_that_score_low_in_the_reduced_photo(data, photos, provider):
    hard = {"p178/5.jpg": (900, 1000), "p163/4.jpg": (1400, 1000)}
    placed = [(Image.open(data / "wild" / n).resize((220, 220)), at) for n, at in hard.items()]
    scene = collage((3000, 4000), (photos[0].resize((800, 800)), (0, 0)), *placed)
    faces = load_faces(encoded(scene, progressive=True), Oracle(provider, cache=False))
    boxes = [face.box for face in faces]
    for x, y in hard.values():
        assert any(a < x + 110 < c and b < y + 110 < d for a, b, c, d in boxes)


def test_a_detector_without_a_quick_search_gives_the_same_pixels_to_any_provider():
    photo = encoded(toys.scene((toys.face(1, side=180), (900, 100)), size=(2600, 400)))
    free, paid = (
        load_faces(photo + bytes(200_000) + b"trailer", Oracle(each, detector="toy", cache=False))
        for each in ("toy", toys.distance)
    )
    assert np.array_equal(free[0].cutout().aligned(), paid[0].cutout().aligned())


def test_a_paid_provider_gets_the_boxes_of_0_2_0_whatever_the_cache_holds(camera_photo, tmp_path):
    def boxes(provider, cache):
        return [face.box for face in load_faces(camera_photo, Oracle(provider, cache=cache))]

    boxes_of_0_2_0 = [(321, 393, 442, 554), (1642, 1314, 1847, 1594), (3139, 2105, 3446, 2523)]
    quick = boxes("sface", tmp_path)
    assert boxes(toys.distance, tmp_path) == boxes_of_0_2_0
    assert boxes("sface", tmp_path) == quick != boxes_of_0_2_0
