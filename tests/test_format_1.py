"""What the first release wrote still works. See fixtures/README.md."""

import json
import shutil
from pathlib import Path

import pytest

import toys
from archives import annotate
from owca_plugin import Oracle, evaluate, select, write_report
from support import ROOT, clusters_of, visible


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "fixtures/format-1", tmp_path / "old"))
    for manifest in Path().rglob(".owca-*.json"):
        manifest.write_text(manifest.read_text().replace("FOLDER", str(Path.cwd())))


def stored(name):
    return json.loads(Path(name).read_text())


def test_a_recording_of_compare():
    oracle = Oracle(toys.distance, fingerprint="1", replay="compare.jsonl")
    assert oracle.compare("photos/s1/1.png", "photos/s1/2.png") == stored("compare.json")


@pytest.mark.parametrize("guide", ["toy", "none"])
@pytest.mark.parametrize("store", ["cache", "replay", "record"])
def test_a_cache_or_a_recording_answers_a_paid_selection(guide, store):
    stores = (
        {"cache": "cache"} if store == "cache" else {"cache": False, store: f"select-{guide}.jsonl"}
    )
    settings = {"fingerprint": "1", "detector": "toy", "guide": guide, "max_calls": 0}
    with Oracle(toys.distance, **settings, **stores) as oracle:
        result = select("photos", oracle, threshold=0.12, block_size=4)
    assert not result.partial
    clusters = result.to_dict()["clusters"]
    for member in (member for cluster in clusters for member in cluster["members"]):
        del member["checked"]  # a later field
    assert clusters == stored(f"select-{guide}.json")["clusters"]


def test_a_cache_and_a_recording_hold_embeddings(owca):
    job = ("select", "photos", "--provider", "toy", "--json")
    cached = owca(*job, "--cache", "cache").json
    assert (cached["ledger"]["calls"], cached["counts"]["kept"]) == (0, 3)
    assert clusters_of(owca(*job, "--replay", "select-local.jsonl").json) == clusters_of(cached)


@pytest.mark.parametrize("name", ["select-toy.json", "group.json"])
def test_a_result(name):
    people = {path: path[:2] for path in visible(Path("photos"))}
    labels = {**people, "two.png#1": "s1", "two.png#2": "s2"}
    del labels["two.png"]
    assert evaluate(name, labels)["adjusted_rand_index"] == 1


def test_a_report_is_known_as_ours():
    write_report(select([0, 5, 9], "euclidean", threshold=2), "report.html")
    assert "3 of 3 faces kept" in Path("report.html").read_text()


def test_a_folder_of_kept_pictures(owca):
    result = owca("select", "photos", "--provider", "toy", "--copy-to", "kept", "--json").json
    assert visible(Path("kept")) == sorted({name.partition("#")[0] for name in clusters_of(result)})


def test_a_folder_of_people(owca):
    Path("people/person-001").rename("people/Ann")
    Path("people/person-002/s2/1.png").unlink()
    Path("people/person-002/two.png").rename("people/person-003/two.png")
    before = visible(Path("people"))
    toys.photo(1, 9).save("photos/new.png")
    owca("group", "photos", "--provider", "toy", "--copy-to", "people")
    assert visible(Path("people")) == sorted([*before, "Ann/new.png"])
    for photo in Path("photos").rglob("*.png"):
        annotate(photo)
    owca("group", "photos", "--provider", "toy", "--copy-to", "people")
    assert visible(Path("people")) == sorted([*before, "Ann/new.png"])
