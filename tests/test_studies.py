"""`evaluate`, `calibrate` and `reproduce`."""

import json
from xml.etree import ElementTree

import pytest

from owca_plugin import InputError, evaluate, select
from support import ORL_EMBEDDINGS, some_of_orl


def grouping(groups):
    people = [
        {"tracks": [{"id": f"{g}.{n}", "source": f"{label}/{n}"} for n, label in enumerate(labels)]}
        for g, labels in enumerate(groups)
    ]
    return {"format": 1, "kind": "group", "people": people}


@pytest.mark.parametrize(
    ("n", "p", "k", "s", "e_ab", "e_o", "rho"),
    [(98, 14, 17, 27, 4, 0, 95.9), (552, 33, 58, 64, 8, 52, 89.1), (275, 17, 30, 47, 6, 0, 97.8)],
)
def test_the_rows_of_vq_faces_table_1(n, p, k, s, e_ab, e_o, rho):
    mixed = [[0, 1] * (e_o // 2)] if e_o else []
    groups = mixed + [[number % p] for number in range(s)] + [[0, 0]] * (k - len(mixed) - 1)
    groups.append([1] * e_ab + [0] * (n - e_ab - sum(map(len, groups))))
    scores = evaluate(grouping(groups))
    assert [scores[name] for name in ("N", "P", "K", "S", "E_AB", "E_O")] == [n, p, k, s, e_ab, e_o]
    assert round(scores["rho"], 1) == rho


@pytest.mark.parametrize(
    ("groups", "index"),
    [(["aa", "bb"], 1), (["ab", "ab"], -0.5), (["aa", "b", "b"], 4 / 7), (["aabb"], 0), (["a"], 1)],
)
def test_the_adjusted_rand_index(groups, index):
    assert evaluate(grouping(groups))["adjusted_rand_index"] == pytest.approx(index)


def test_owca_table_2_on_a_case_worked_by_hand(owca, tmp_path):
    (tmp_path / "points.csv").write_text("a/1,0\na/2,1\nb/1,2\nc/1,10\nc/2,20\n")
    options = ("--provider", "euclidean", "--threshold", 2, "--strategy", "paper", "--json")
    (tmp_path / "result.json").write_text(owca("select", tmp_path / "points.csv", *options).out)
    (tmp_path / "special.txt").write_text("c/2\na/1\nb/1\n")
    command = ("evaluate", tmp_path / "result.json", "--special", tmp_path / "special.txt")
    expected = {
        "faces_in": 5,
        "faces_out": 3,
        "people_in": 3,
        "people_out": 2,
        "bound": 52,
        "asked": 8,
        "special_in": 3,
        "special_out": 2,
        "special_hit_ratio": 50,
        "misclassified": 1,
    }
    assert owca(*command, "--json").json.items() >= expected.items()
    assert "52 / 8" in owca(*command).out


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("nope", "not JSON"),
        ("[]", "not the result"),
        (json.dumps({"kind": "select"}), "not a whole"),
        (json.dumps({"kind": "group", "format": 2}), "newer"),
    ],
)
def test_what_is_not_a_result_is_named(owca, tmp_path, text, cause):
    (tmp_path / "result.json").write_text(text)
    assert owca("evaluate", tmp_path / "result.json").refused(1, cause)


def test_sources_without_folders_have_no_labels():
    with pytest.raises(InputError, match="give `labels`"):
        evaluate(select([0, 1], "euclidean", threshold=1))


def test_calibrate_on_a_case_worked_by_hand(owca, tmp_path):
    (tmp_path / "points.csv").write_text("a/1,0\na/2,1\na/3,3\nb/1,13\n")
    command = ("calibrate", tmp_path / "points.csv", "--provider", "euclidean")
    found = owca(*command, "--json").json
    assert (found["paper_threshold"], found["safe_threshold"]) == (2, 9)
    assert (found["same"]["pairs"], found["different"]["pairs"]) == (3, 3)
    assert "a/3 and b/1" in owca(*command).out


def test_calibrate_keeps_within_max_calls(data, facepp, owca, tmp_path):
    folder = some_of_orl(data, tmp_path / "in")
    run = owca("calibrate", folder, "--provider", "facepp", "--max-calls", 60, "--json")
    assert (run.status, facepp.requests) == (0, 60)
    assert run.json["paper_threshold"] < run.json["safe_threshold"] < run.json["different"]["min"]


def test_table_4_from_the_fixture(owca):
    found = owca("reproduce", "owca", ORL_EMBEDDINGS, "--json").json
    paper, frugal = found["runs"]
    assert found["derived_threshold"] == pytest.approx(0.096, abs=0.005)
    assert (paper["special_in"], paper["people_out"], paper["misclassified"]) == (80, 40, 0)
    assert paper["special_hit_ratio"] > 35  # in natural order it is at chance, about 22
    assert paper["asked"] > 6 * frugal["asked"]
    assert "4180 / 2172" in owca("reproduce", "owca", ORL_EMBEDDINGS).out
    paper, frugal = owca("reproduce", "owca", ORL_EMBEDDINGS, "--shuffle", 1, "--json").json["runs"]
    assert paper["faces_out"] > 2.5 * frugal["faces_out"]


def test_a_sweep_prints_and_plots_a_row_for_each_setting(owca, tmp_path):
    settings = ("--block-size", 10, "--block-size", 40, "--threshold", 0.08, "--threshold", 0.1)
    run = owca("reproduce", "owca", ORL_EMBEDDINGS, *settings, "--plot", tmp_path / "sweep.svg")
    assert [line.split()[4] for line in run.out.splitlines()[2:10]] == ["2160"] * 4 + ["8190"] * 4
    assert "B 40, 0.08" in ElementTree.parse(tmp_path / "sweep.svg").getroot().itertext()


def test_points_show_each_failure_of_k_means(owca, tmp_path):
    found = owca("reproduce", "points", "--json", "--plot", tmp_path / "points.svg").json
    ours, lucky, too_few, poor_start, no_outlier = found["panels"]
    assert (len(found["points"]), ours["kept"], too_few["kept"]) == (23, 4, 2)
    assert ours["distance_sum"] < lucky["distance_sum"] < poor_start["distance_sum"]
    assert ours["centres"][22] == 22 != no_outlier["centres"][22]
    assert len(ElementTree.parse(tmp_path / "points.svg").findall("{*}svg")) == 5


def test_vq_faces_table_1(data, owca):
    pixels, literal, no_repulsion, default = owca(
        "reproduce", "vq-faces", data / "poses", "--json"
    ).json["runs"]
    assert (pixels["N"], pixels["S"] < 70, "best R and σ" in pixels["method"]) == (140, True, True)
    for run in (no_repulsion, literal):
        assert 0.6 < run["adjusted_rand_index"] < default["adjusted_rand_index"]
    assert default["rho"] >= 99
