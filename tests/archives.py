"""An archive of drawn photos with its gallery, and the things that people do to them."""

import base64
import shutil
import sqlite3
import zlib

import toys
from support import visible

_REGIONS = """<x:xmpmeta xmlns:x="adobe:ns:meta/">
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><rdf:Description rdf:about=""
 xmlns:m="http://www.metadataworkinggroup.com/schemas/regions/"
 xmlns:a="http://ns.adobe.com/xmp/sType/Area#"><m:Regions rdf:parseType="Resource">
<m:RegionList><rdf:Bag>{}</rdf:Bag></m:RegionList></m:Regions></rdf:Description></rdf:RDF>
</x:xmpmeta>"""
_REGION = """<rdf:li><rdf:Description m:Name="{}" m:Type="Face">
<m:Area a:x="{}" a:y="0.5" a:w="{}" a:h="0.8" a:unit="normalized"/></rdf:Description></rdf:li>"""


class Archive:
    """Drawn photos named `PERSON-VIEW.png`, and the gallery that they are grouped into."""

    def __init__(self, owca, folder):
        self.owca, self.inputs, self.out = owca, folder / "in", folder / "people"

    def add(self, week, *names):
        for name in names:
            draw(self.inputs / week / f"{name}.png", name)

    def job(self, week, *more):
        job = ("group", self.inputs / week, "--provider", "toy", "--copy-to", self.out, *more)
        return [str(each) for each in job]

    def run(self, week, *more):
        run = self.owca(*self.job(week, *more))
        assert (run.status, run.err) == (0, "")
        return run

    def names(self, week, *more):
        return names_in(self.run(week, "--json", *more).json)

    def move(self, picture, folder):
        (self.out / folder).mkdir(exist_ok=True)
        shutil.move(self.out / picture, self.out / folder)

    def folders(self):
        return {
            path.name: " ".join(name.rpartition("/")[2][:-4] for name in visible(path))
            for path in self.out.glob("[!.]*")
        }


def draw(path, name):
    """A name such as `1-1+2-1` is a photo of two people."""
    faces = [toys.face(*map(int, each.split("-"))) for each in name.split("+")]
    placed = [(face, (20 + 150 * n, 30)) for n, face in enumerate(faces)]
    path.parent.mkdir(parents=True, exist_ok=True)
    toys.scene(*placed, size=(150 * len(faces), 170)).save(path, compress_level=1)
    return path


def names_in(document):
    return {track["id"]: p["name"] for p in document["people"] for track in p["tracks"]}


def regions(*names):
    """XMP as digiKam lays it out, with a name or None for each face of a photo from `draw`."""
    width = 1 / len(names)
    items = (_REGION.format(name, (n + 0.5) * width, width) for n, name in enumerate(names) if name)
    return _REGIONS.format("".join(items))


def annotate(png, text="five stars", keyword="Comment"):
    """Write metadata into a PNG, and leave its pixels alone."""
    chunk, data = b"iTXt" + keyword.encode() + bytes(5) + text.encode(), png.read_bytes()
    framed = (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4)
    png.write_bytes(data[:33] + framed + data[33:])


def tag(png, *names):
    annotate(png, regions(*names), "XML:com.adobe.xmp")


def embeddings(cache):
    """Each is known by a stretch of its text, which must not be found in the files afterwards."""
    found = set()
    for file in cache.glob("*/cache.db"):
        database = sqlite3.connect(file)
        found |= {
            value[1:65]
            for (value,) in database.execute("SELECT value FROM Cache WHERE value GLOB '[+-]*'")
        }
        database.close()
    assert all(base64.b64decode(text) for text in found)
    return found
