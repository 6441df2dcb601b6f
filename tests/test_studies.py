"""`evaluate`, `calibrate` and `reproduce`."""

import json
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import toys
from owca_plugin import InputError, UsageError, calibrate, evaluate, group, select
from support import ORL_EMBEDDINGS, blank, some_of_orl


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


POINTS = [[0], [10], [1], [11], [20], [3]]
PEOPLE = ["a", "b", "a", "b", "b", "a"]
FRAME = pd.DataFrame({"x": np.ravel(POINTS), "target": [7, 8, 7, 8, 8, 7]}, list("uvwxyz"))
LABELLED = {
    "list": (POINTS, PEOPLE),
    "array": (np.array(POINTS), np.array([0, 1, 0, 1, 1, 0])),
    "column": (FRAME, "target"),
    "series": (FRAME[["x"]].reset_index(drop=True), pd.Series(PEOPLE, range(6, 0, -1))),
    "series by id": (FRAME, FRAME.target.sort_values()),
    "mapping": (POINTS, dict(enumerate(PEOPLE, 1))),
}


@pytest.mark.parametrize(("inputs", "labels"), LABELLED.values(), ids=LABELLED)
def test_labels_come_in_input_order_or_by_name(inputs, labels):
    for job in (select, group):
        scores = evaluate(job(inputs, "euclidean", threshold=4), labels)
        assert (scores["P"], scores["mixed_groups"], scores["split_people"]) == (2, 0, 1)
    found = calibrate(inputs, "euclidean", labels=labels)
    assert (sorted(found.same), found.safe_threshold) == ([1, 1, 2, 3, 9, 10], 0.9 * 7)


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (PEOPLE[1:], "5 labels for 6 faces"),
        (np.zeros((6, 2)), "6 by 2 labels"),
        ("persn", "neither a file nor a column"),
        ("x", "part of the vector"),
        (set(PEOPLE), "not set"),
        (3, "not int"),
    ],
)
def test_faulty_labels_get_a_clear_error(labels, cause):
    with pytest.raises(UsageError, match=cause):
        evaluate(select(FRAME, "euclidean", threshold=4), labels)
    with pytest.raises(UsageError, match=cause):
        calibrate(FRAME, "euclidean", labels=labels)


def test_a_gap_or_a_second_spelling_among_the_labels():
    frame = FRAME.assign(target=["Ann", "Bo", "Ann", "Bo", None, "Ann"])
    assert calibrate(frame, "euclidean", labels="target").skipped == [("y", "it has no label")]
    result = select(frame, "euclidean", threshold=4)
    with pytest.raises(InputError, match="y has no label"):
        evaluate(result, "target")
    with pytest.raises(UsageError, match="neither the order"):
        evaluate(result.to_dict(), PEOPLE)
    with pytest.raises(InputError, match="'bo' may be 'Bo'"):
        calibrate(frame.fillna("bo"), "euclidean", labels="target")


def test_pictures_take_one_label_each_however_many_faces_they_show():
    pair = toys.scene((toys.face(2, 1), (10, 40)), (toys.face(9, side=80), (190, 40)))
    pictures = [blank(), toys.photo(1), toys.photo(2), pair, toys.photo(1, 1)]
    found = calibrate(pictures, "toy", labels=["c", "a", "b", "b", "a"])
    assert (len(found.same), len(found.different)) == (2, 4)
    assert max(found.same) < 0.15 < 0.3 < min(found.different)


def test_the_safe_threshold_stands_a_few_wrong_labels(owca, tmp_path):
    table = pd.read_csv(ORL_EMBEDDINGS).copy()
    table["person"] = [id.split("/")[0] for id in table.id]
    clean = calibrate(table, labels="person")
    assert clean.wrong_labels == []
    rows = [7, 123, 250, 391]
    truth = dict(zip(table.id[rows], table.person[rows], strict=True))
    table.loc[rows, "person"] = ["s20", "s20", "s3", "nobody"]
    table.to_csv(path := tmp_path / "faces.csv", index=False)
    command = ("calibrate", path, "--labels", "person", "--csv", tmp_path / "out.csv")
    found = owca(*command, "--json").json
    assert {each["id"]: each["likely"] for each in found["wrong_labels"]} == truth
    assert found["safe_threshold"] == clean.safe_threshold
    assert found["same_within_safe"] > 0.95
    assert pd.read_csv(tmp_path / "out.csv", index_col="id").likely.dropna().to_dict() == truth
    assert f"{table.id[7]} is labelled s20, and looks like s1" in owca(*command).out


def test_embeddings_are_calibrated_by_their_cosine_unless_a_provider_is_named():
    vectors = np.random.default_rng(0).normal(size=(6, 32))
    assert calibrate(vectors, labels=PEOPLE).provider == "cosine"


def test_a_look_alike_is_no_wrong_label():
    """The last of a is as near to the first of b as to its own, and sets the threshold."""
    points = [0, 1, 2, 3, 4, 6, 7, 8, 9, 10, *range(100, 105), *range(200, 205)]
    found = calibrate(points, "euclidean", labels=np.repeat(list("abcd"), 5))
    assert (found.wrong_labels, found.closest_strangers) == ([], ("5", "6"))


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


def test_a_sweep_takes_points_of_your_own_in_their_order(owca, tmp_path):
    points = np.random.default_rng(0).uniform(0, 10, (30, 2)).round(2)
    table = pd.DataFrame(points, columns=["x", "y"]).assign(label=points[:, 0] > 5)
    table.to_csv(path := tmp_path / "points.csv", index=False)
    command = ("reproduce", "owca", path, "--provider", "euclidean")
    runs = owca(*command, "--threshold", 2, "--threshold", 4, "--json").json["runs"]
    for run in runs:
        alone = select(points, "euclidean", threshold=run["threshold"], strategy=run["strategy"])
        assert (run["asked"], run["faces_out"]) == (alone.ledger.asked, len(alone.kept))
    assert [run["misclassified"] for run in runs] == [None] * 4
    assert "published" not in owca(*command, "--threshold", 2).out
    assert owca(*command).refused(1, "--threshold")
    assert owca(*command, "--labels", "label", "--json").json["runs"][0]["people_in"] == 2


def test_a_sweep_marks_a_threshold_that_is_out_of_range(owca, tmp_path):
    command = ("reproduce", "owca", ORL_EMBEDDINGS, "--threshold", 0.9)
    assert owca(*command).refused(2, "at most 0.4")
    command += ("--threshold", 0.1, "--plot", tmp_path / "sweep.svg")
    runs = owca(*command, "--json").json["runs"]
    assert ["at most 0.4" in run.get("problem", "") for run in runs] == [True, True, False, False]
    assert [run["people_out"] for run in runs] == [None, None, 40, 40]
    assert owca(*command).out.count("out of range") == 2


def test_points_show_each_failure_of_k_means(owca, tmp_path):
    found = owca("reproduce", "points", "--json", "--plot", tmp_path / "points.svg").json
    ours, lucky, too_few, poor_start, no_outlier = found["panels"]
    assert (len(found["points"]), ours["kept"], too_few["kept"]) == (23, 4, 2)
    assert ours["distance_sum"] < lucky["distance_sum"] < poor_start["distance_sum"]
    assert ours["centres"][22] == 22 != no_outlier["centres"][22]
    assert len(ElementTree.parse(tmp_path / "points.svg").findall("{*}svg")) == 5


def test_vq_faces_table_1(data, owca):
    others = [word for n in range(4, 11) for word in ("--exclude", data / f"poses/p{n:02}")]
    run = owca("reproduce", "vq-faces", data / "poses", *others, "--json")
    pixels, literal, no_repulsion, default = run.json["runs"]
    assert (pixels["N"], pixels["S"] < 30, "best R and σ" in pixels["method"]) == (42, True, True)
    for each in (no_repulsion, literal):
        assert pixels["adjusted_rand_index"] < 0.6 < each["adjusted_rand_index"]
        assert each["adjusted_rand_index"] <= default["adjusted_rand_index"]
    assert default["rho"] >= 99
