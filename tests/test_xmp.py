"""Sidecars, as the real exiftool reads them back."""

import json
import re
import shutil
import subprocess

import pytest
from PIL import Image

import archives
import toys
from owca_plugin import group, identify, write_xmp
from support import ROOT

pytestmark = pytest.mark.skipif(not shutil.which("exiftool"), reason="needs exiftool")

UPRIGHT = toys.scene((toys.face(1, side=56), (16, 40)), (toys.face(2, side=84), (200, 130)))
TO_STORED = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def exiftool(*arguments):
    command = ["exiftool", "-json", "-struct", *map(str, arguments)]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def tag(folder, name="Ann"):
    """Name the smaller face of each photo."""
    result = group(folder, "toy")
    for person in result.people:
        person.name = name if person.tracks[0].faces[0].size < 70 else "person-007"
    return write_xmp(result)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tiff", "webp", "heic", "avif"])
def test_regions_lie_on_the_stored_pixels(tmp_path, suffix):
    pytest.importorskip("pillow_heif").register_heif_opener()
    expected = {}
    for turn in range(1, 9) if suffix in ("jpg", "tiff") else (6, 8):
        stored = UPRIGHT.transpose(TO_STORED[turn]) if turn > 1 else UPRIGHT.copy()
        exif = Image.Exif()
        exif[0x0112] = turn
        stored.save(tmp_path / f"{turn}.{suffix}", exif=exif.tobytes())
        box = min((found.box for found in toys.ToyDetector().detect(Stored(stored))), key=width)
        expected[f"{turn}.{suffix}.xmp"] = (*stored.size, *box)
    tag(tmp_path)
    found = {}
    for sidecar in exiftool(*tmp_path.glob("*.xmp")):
        size = sidecar["RegionInfo"]["AppliedToDimensions"]
        (region,) = sidecar["RegionInfo"]["RegionList"]
        area = region["Area"]
        assert (region["Name"], region["Type"], area["Unit"]) == ("Ann", "Face", "normalized")
        edges = [
            (area[centre] + sign * area[side] / 2) * size[side]
            for sign in (-1, 1)
            for centre, side in ("XW", "YH")
        ]
        found[sidecar["FileName"]] = pytest.approx((size["W"], size["H"], *edges), abs=2.1)
    assert found == expected


class Stored:
    def __init__(self, image):
        self.image = image


def width(box):
    return box[2] - box[0]


def test_a_name_stays_text(tmp_path):
    UPRIGHT.save(tmp_path / "a.jpg")
    (path,) = tag(tmp_path, 'Zoë <b>&amp; "O\'Neil" {0}\x07').written
    (sidecar,) = exiftool("-validate", "-all", path)
    assert sidecar["RegionInfo"]["RegionList"][0]["Name"] == 'Zoë <b>&amp; "O\'Neil" {0} '
    assert sidecar["Validate"] == "OK"
    assert b"O'Neil" in path.read_bytes()  # digiKam's reader loses an escaped apostrophe


def test_only_our_own_untouched_sidecars_are_replaced(tmp_path):
    for name in "abcd":
        UPRIGHT.save(tmp_path / f"{name}.jpg")
    (tmp_path / "a.jpg.xmp").write_text("digiKam's")
    (tmp_path / "b.xmp").write_text("Lightroom's")
    assert [path.name for path in tag(tmp_path).written] == ["c.jpg.xmp", "d.jpg.xmp"]
    rate = ["exiftool", "-q", "-overwrite_original", "-Rating=5", tmp_path / "c.jpg.xmp"]
    subprocess.run(rate, check=True)
    theirs = {name: (tmp_path / name).read_bytes() for name in ("a.jpg.xmp", "b.xmp", "c.jpg.xmp")}

    renamed = tag(tmp_path, "Anne")
    assert [entry.source for entry in renamed.left_alone] == ["a.jpg", "b.jpg", "c.jpg"]
    assert exiftool(*renamed.written)[0]["RegionInfo"]["RegionList"][0]["Name"] == "Anne"
    assert write_xmp(group(tmp_path, "toy")).removed == []
    assert tag(tmp_path, None).removed == [tmp_path / "d.jpg.xmp"]
    assert {path.name: path.read_bytes() for path in tmp_path.glob("*.xmp")} == theirs


def names_in(path):
    (found,) = exiftool(path)
    return sorted(region["Name"] for region in found["RegionInfo"]["RegionList"])


def test_the_command_in_the_docs_keeps_the_users_own_regions(tmp_path):
    (photos := tmp_path / "photos").mkdir()
    archives.draw(tmp_path / "faces/Ann/1.png", "1-1")
    Image.open(archives.draw(tmp_path / "two.png", "1-2+2-1")).save(photo := photos / "two.jpg")
    own = "{Name=Bob,Type=Face,Description=at the lake,Area={X=0.75,Y=0.5,W=0.4,H=0.7}}"
    pet = "{Name=Rex,Type=Pet,Area={X=0.1,Y=0.1,W=0.1,H=0.1}}"
    regions = f"-RegionInfo={{RegionList=[{own},{pet}]}}"
    subprocess.run(["exiftool", "-q", "-overwrite_original", regions, photo], check=True)
    (command,) = re.findall(r"^exiftool .*", (ROOT / "docs/exports.md").read_text(), re.MULTILINE)
    for _ in range(2):
        (sidecar,) = write_xmp(identify(photos, "toy", gallery=tmp_path / "faces")).written
        subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
        assert names_in(sidecar) == names_in(photo) == ["Ann", "Bob", "Rex"]
    assert b"at the lake" in photo.read_bytes()


@pytest.mark.parametrize("command", ["group", "identify"])
def test_corrections_count_and_other_galleries_keep_their_names(owca, tmp_path, command):
    archive = archives.Archive(owca, tmp_path)
    archive.add("a", "1-1", "1-2", "1-3", "1-4+2-1", "1-5")
    archive.run("a")
    (archive.out / "person-001").rename(archive.out / "Ann")
    archives.draw(tmp_path / "work/Bob/1.png", "2-2")

    def write(gallery):
        owca(command, archive.inputs, "--provider", "toy", "--gallery", gallery, "--xmp")
        texts = {path.name[:-8]: path.read_text() for path in archive.inputs.rglob("*.xmp")}
        return {photo: re.findall(r'Name[>="]+(\w+)', text) for photo, text in texts.items()}

    write(archive.out)
    assert write(tmp_path / "work")["1-4+2-1"] == ["Ann", "Bob"]
    archives.tag(archive.inputs / "a/1-2.png", "Ann")
    archives.tag(archive.inputs / "a/1-5.png", "Annie")
    (archive.out / "Ann/1-1.png").unlink()
    archive.move("Ann/1-2.png", "Twin")
    expected = {"1-2": ["Twin"], "1-3": ["Ann"], "1-4+2-1": ["Ann", "Bob"], "1-5": ["Ann"]}
    assert write(archive.out.rename(tmp_path / "moved")) == expected
