"""`--report`, as a browser shows it."""

import base64
import html
import io
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image

import toys
from films import film
from owca_plugin import Oracle, group, select, write_report
from owca_plugin.output import tiles
from support import put

TILE = r'<figure(?: class="(\w+)")?><img [^>]*alt="([^"]*)"'
HOSTILE = '<img src=x onerror="alert(1)">.png'


@pytest.fixture
def page_of(tmp_path):
    def written(result):
        write_report(result, tmp_path / "report.html")
        return (tmp_path / "report.html").read_text()

    return written


def headings(page):
    return re.findall("<h2>([^<]*[^< ])", page)


def cards(page):
    """For each card, its faces' names and marks."""
    return [
        {html.unescape(name): mark for mark, name in re.findall(TILE, card)}
        for card in re.findall("<article.*?</article>", page, re.DOTALL)
    ]


def test_a_selection_in_a_real_browser(owca, tmp_path):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    folder, page = toys.album(tmp_path / "in"), tmp_path / "report.html"
    toys.photo(9).save(folder / HOSTILE)
    put(folder / "<b>broken.jpg", b"")
    owca("select", folder, "--provider", "toy", "--report", page)
    flags = ["--headless", "--disable-background-networking", "--disable-component-update"]
    flags += ["--disable-gpu", "--disable-quic", "--disable-sync", "--no-first-run"]
    flags += [f"--user-data-dir={tmp_path / 'profile'}", *["--no-sandbox"] * (os.geteuid() == 0)]
    dom = subprocess.check_output(
        [chromium, *flags, "--dump-dom", page.as_uri()], text=True, timeout=120
    )
    assert "<h1>5 of 41 faces kept</h1>" in dom
    assert headings(dom) == [
        "Kept faces, and those they stand for",
        "Worth a second look",
        "Unlike any other",
        "Skipped",
        "What it took",
    ]
    sources = re.findall('<img src="([^"]*)"', dom)
    assert len(set(sources)) == 41
    assert all(source.startswith("data:image/jpeg") for source in sources)
    assert "<li>&lt;b&gt;broken.jpg</li>" in dom
    assert "<script" not in dom


def test_a_grouping_opens_with_every_face_and_marks_the_least_sure(page_of, tmp_path):
    folder = toys.album(tmp_path / "in", people=2, each=12)
    toys.scene((toys.face(1, 13, spread=1.65), (24, 24))).save(folder / "s1/far.png")
    toys.photo(3).save(folder / "once.png")
    toys.photo(4, side=16).save(folder / "tiny.png")
    page = page_of(group(folder, "toy", threshold=0.275))
    assert "<h1>4 people in 27 photos</h1>" in page
    assert headings(page)[:4] == ["People", "Seen once", "Too small or blurred", "What it took"]
    first, second = cards(page)
    assert first == {"s1/far.png": "unsure"} | {f"s1/{n}.png": "" for n in range(1, 13)}
    assert list(first)[1] == "s1/far.png"
    assert second == {f"s2/{n}.png": "" for n in range(1, 13)}
    assert page.count("<img") == 27 + 1  # and the matrix


def test_each_picture_shows_its_own_face_of_a_group_photo(page_of):
    photo = toys.scene(*[(toys.face(n), (20 + 170 * n, 60)) for n in range(3)], size=(520, 240))
    page = page_of(group([photo], "toy"))
    shown = re.findall(r'src="data:image/jpeg;base64,([^"]*)" alt="1#(\d)"', page)
    assert len(shown) == 3
    for data, number in shown:
        picture = Image.open(io.BytesIO(base64.b64decode(data)))
        assert Oracle("toy").compare(picture, toys.photo(int(number) - 1)) < 0.05


def test_a_video_gets_a_timeline_and_the_papers_method_its_codebook(page_of, tmp_path):
    clips = [film(tmp_path / f"{n}.mp4", [toys.photo(n % 2)] * 6) for n in range(4)]
    page = page_of(group(clips, "toy", proximity="paper"))
    assert "<h1>2 people in 4 videos</h1>" in page
    assert page.count('class="timeline"') == 4
    assert headings(page) == ["People", "What it took", "Who looks like whom", "Shared views"]


def test_paid_calls_and_money_come_before_the_faces_and_the_bound_after(page_of, tmp_path):
    oracle = Oracle(toys.distance, detector="toy", guide="toy", options={"price": 0.25})
    result = select(toys.album(tmp_path / "in", 1, 5), oracle, threshold=0.12)
    before, _, after = page_of(result).partition("<article")
    assert "<dt>paid calls</dt><dd>4</dd>" in before
    assert "you gave</dt><dd>1</dd>" in before
    assert "bound" not in before
    assert f"4 comparisons of the {result.ledger.bound} that the bound allows" in after


def test_without_room_for_all_the_largest_people_lose_their_surest_faces(
    page_of, tmp_path, monkeypatch
):
    monkeypatch.setattr(tiles, "MOST_FACES", 13)
    photos = [toys.photo(n, view) for n, views in [(1, 9), (2, 7), (3, 3)] for view in range(views)]
    page = page_of(group(photos, "toy"))
    assert [len(card) for card in cards(page)] == [5, 5, 3]
    assert re.findall(r"no room here for (\d+) more", page) == ["4", "2"]


def test_a_face_whose_file_has_gone_is_shown_by_name(page_of, tmp_path):
    result = group(toys.album(tmp_path / "in", 1, 3), "toy")
    (tmp_path / "in/s1/2.png").unlink()
    page = page_of(result)
    assert sorted(cards(page)[0]) == ["s1/1.png", "s1/3.png"]
    assert "<figcaption>s1/2.png</figcaption>" in page


def test_2d_points_get_a_scatter_plot(page_of):
    page = page_of(select([[0, 0], [1, 0], [5, 5]], "euclidean", threshold=2))
    assert len(re.findall(r"M[\d. ]+L", page)) == 3


def test_a_page_of_40000_rows_shows_at_most_20000(page_of):
    points = np.random.default_rng(0).uniform(0, 100, (40_000, 3))
    shown = page_of(select(points, "euclidean", threshold=15)).count("<figcaption>")
    assert 19_000 < shown <= 20_000 + 2 * 12  # and the pairs that are worth a second look
