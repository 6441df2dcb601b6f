"""Runs the docs' snippets, in a folder laid out as they suppose."""

import math
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from owca_plugin.oracle.eq5_bound import eq5_bound
from support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NUMBER = r"\d+(?:,\d{3})*(?:\.\d+)?"
# A model's last digits differ between processors, and can move these. Other figures are exact.
MOVED_BY_A_MODEL = (
    rf"((?:(?<=Kept )|(?<=Paid calls: )|(?<=costing )|(?<=Distances: )|(?<=\"distance\": )){NUMBER}"
    r'|(?<="box": \[)[\d, ]+)'
)


def snippets(language, pages):
    return [
        pytest.param(code, id=f"{page.stem}-{number}")
        for page in pages
        for number, code in enumerate(
            re.findall(f"(?<!-->\n)```{language}\n(.*?)```", page.read_text(), re.DOTALL)
        )
    ]


@pytest.fixture
def workplace(data, facepp, tmp_path, monkeypatch):
    for name, person in [("ann", "s2"), ("bob", "s1")]:
        (tmp_path / "photos" / name).mkdir(parents=True)
        for number in (1, 2, 3):
            Image.open(data / f"orl/{person}/{number}.pgm").save(
                tmp_path / f"photos/{name}/{number}.jpg"
            )
    shutil.copytree(tmp_path / "photos", tmp_path / "faces")
    shutil.copytree(tmp_path / "photos/ann", tmp_path / "faces/train")
    (tmp_path / "points.csv").write_text("0,0\n1,1\n")
    (tmp_path / "clips").symlink_to(data / "video/signers")
    (tmp_path / "shoots").symlink_to(data / "poses/p01")
    (tmp_path / "fixtures").symlink_to(ROOT / "fixtures")
    (tmp_path / "w600k_r50.onnx").symlink_to(data.parent / "models/arcface/recognizer.onnx")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    return tmp_path


@pytest.mark.parametrize("code", snippets("python", PAGES))
def test_python(workplace, code):
    if "insightface" in code:
        pytest.importorskip("insightface", reason="needs insightface, which .ci/run installs")
    (workplace / "test_snippet.py").write_text(code)
    as_tests = [["-m", "pytest", "--owca-record"], ["-m", "pytest"]]
    for arguments in as_tests if "def test_" in code else [[]]:
        assert subprocess.run([sys.executable, *arguments, "test_snippet.py"]).returncode == 0


@pytest.mark.parametrize(
    "code", [s for s in snippets("sh", PAGES) if re.match("owca (?!serve)", s.values[0])]
)
def test_commands(workplace, code):
    assert subprocess.run(["bash", "-ec", code]).returncode == 0
    assert not (workplace / "thinned/train").exists()


def is_arithmetic(command):
    """Whether it reads only a table, and so runs no model."""
    return bool(re.search(r"--provider (cosine|euclidean)", command))


def shows(shown, printed, *, is_exact):
    """Whether `shown` is what was printed, where ... stands for any text."""
    shown, printed = (re.sub(r'"at": "[^"]*"', '"at": ""', text) for text in (shown, printed))
    parts = [shown] if is_exact else re.split(MOVED_BY_A_MODEL, shown)
    pattern = "([\\d,. ]+)".join(re.escape(part) for part in parts[::2])
    if not (match := re.fullmatch(pattern.replace(re.escape("..."), ".*?"), printed, re.DOTALL)):
        return False
    wanted, got = (
        [float(number.replace(",", "")) for number in re.findall(NUMBER, " ".join(figures))]
        for figures in (parts[1::2], match.groups())
    )
    return got == pytest.approx(wanted, rel=0.05)


def test_the_readme_shows_what_its_commands_print(workplace, data):
    (workplace / "orl").symlink_to(data / "orl")
    sessions = "".join(snippet.values[0] for snippet in snippets("console", PAGES[:1]))
    steps = re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", sessions, re.MULTILINE)
    assert steps
    for command, shown in steps:
        printed = subprocess.check_output(command, shell=True, text=True, stderr=subprocess.STDOUT)
        assert shows(shown, printed, is_exact=is_arithmetic(command)), printed


def test_a_wrong_figure_in_the_readme_would_be_noticed():
    shown = "Kept 73 of 400 faces.\n...\nPaid calls: 350 to facepp, costing 0.35.\n"
    printed = shown.replace("...", "Two\nmore lines")
    assert shows(shown, printed, is_exact=True)
    assert not shows(shown, printed.replace("73", "74"), is_exact=True)
    assert shows(shown, printed.replace("73", "74"), is_exact=False)
    for right, wrong in [("73", "90"), ("400", "401"), ("0.35", "0.7")]:
        assert not shows(shown, printed.replace(right, wrong), is_exact=False)


def test_the_readmes_sums():
    text = " ".join(PAGES[0].read_text().split())

    def figures(pattern):
        return [int(number.replace(",", "")) for number in re.search(pattern, text).groups()]

    faces, pairs = figures(f"every pair of ({NUMBER}) faces takes ({NUMBER})")
    bound, size = figures(f"allows ({NUMBER}) for each block of ({NUMBER})")
    assert (pairs, bound) == (math.comb(faces, 2), eq5_bound(size, size))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall("^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [
                heading.replace("`", "").lower().replace(" ", "-") for heading in headings
            ]
