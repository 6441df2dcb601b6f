import itertools
import os
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest

import toys
from owca_plugin import load_faces, select, write_report
from support import some_of_orl

HOSTILE = '<img src=x onerror="alert(1)">.pgm'


def test_a_selection_in_a_real_browser(data, owca, tmp_path):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    folder, page = some_of_orl(data, tmp_path / "in"), tmp_path / "report.html"
    (folder / "s1/1.pgm").rename(folder / HOSTILE)
    (folder / "<b>broken.jpg").write_bytes(b"")
    kept = owca("select", folder, "--threshold", 0.06, "--report", page, "--json").json["counts"][
        "kept"
    ]
    flags = ["--headless", "--disable-background-networking", "--disable-component-update"]
    flags += ["--disable-gpu", "--disable-quic", "--disable-sync", "--no-first-run"]
    flags += [f"--user-data-dir={tmp_path / 'profile'}", *["--no-sandbox"] * (os.geteuid() == 0)]
    dom = subprocess.check_output(
        [chromium, *flags, "--dump-dom", page.as_uri()], text=True, timeout=120
    )
    assert f"<h1>{kept} of 40 faces kept</h1>" in dom
    assert re.findall("<h2>([^<]*[^< ])", dom) == [
        "Distances asked in each block",
        "Kept faces, and those they stand for",
        "Special faces",
        "Worth a second look",
        "Skipped",
    ]
    sources = re.findall('<img src="([^"]*)"', dom)
    assert len(set(sources)) == 40
    assert all(source.startswith("data:image/jpeg") for source in sources)
    assert "<td>&lt;b&gt;broken.jpg</td>" in dom
    assert "<script" not in dom


def test_a_grouping_has_timelines_and_the_matrix(data, owca, tmp_path):
    owca("group", data / "video/signers", data / "orl/s1", "--report", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert page.count('class="timeline"') >= 20
    assert all(part in page for part in ('class="matrix"', "Person 5"))


def test_a_grouping_that_used_a_codebook_shows_it(owca, tmp_path):
    options = ("--provider", "toy", "--guide", "none", "--report", tmp_path / "report.html")
    owca("group", toys.album(tmp_path / "in", people=2, each=3), *options)
    assert (tmp_path / "report.html").read_text().count('class="prototype"') == 2


def test_2d_points_get_a_scatter_plot(tmp_path):
    write_report(
        select([[0, 0], [1, 0], [5, 5]], "euclidean", threshold=2), tmp_path / "report.html"
    )
    assert len(re.findall(r"M[\d. ]+L", (tmp_path / "report.html").read_text())) == 3


def test_a_report_of_10000_faces_stays_small(orl_faces, tmp_path):
    faces = load_faces(np.random.default_rng(0).uniform(0, 100, (10_000, 3)), "euclidean")
    faces = [
        replace(face, origin=real.origin, landmarks=real.landmarks)
        for face, real in zip(faces, itertools.cycle(orl_faces))
    ]
    write_report(select(faces, "euclidean", threshold=9), tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert 2000 < page.count("<img") < 2600
    assert len(page) < 12_000_000
