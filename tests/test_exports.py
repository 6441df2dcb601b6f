"""Results as tables, and embeddings that are saved and read back."""

import csv
import json
import shutil

import numpy as np
import pandas as pd
import pytest

import toys
from films import film
from owca_plugin import (
    BudgetSpent,
    InputError,
    NoFace,
    Oracle,
    Thresholds,
    UsageError,
    audit,
    calibrate,
    embed,
    evaluate,
    group,
    identify,
    load_faces,
    select,
    write_csv,
    write_embeddings,
)
from support import blank


@pytest.fixture
def album(tmp_path):
    return toys.album(tmp_path / "album", people=3, each=3)


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """Photos, twins in one photo, a tiny face, a faceless picture, and a long video of two."""
    folder = toys.album(tmp_path_factory.mktemp("mixed"), people=3, each=3)
    twins = [(toys.face(7, view), (10 + 150 * view, 40)) for view in (0, 1)]
    toys.scene(*twins).save(folder / "twins.png")
    toys.photo(1, 9, side=14).save(folder / "s1/tiny.png")
    blank().save(folder / "wall.png")
    frames = (
        toys.scene((toys.face(2, n // 4), (10 + n // 2, 20)), (toys.face(8), (190, 100)))
        for n in range(80)
    )
    film(folder / "clip.mp4", frames)
    return folder


class Choosy(toys.ToyProvider):
    """A model with thresholds of its own, which doubts some vectors."""

    name = "choosy"
    thresholds = Thresholds(0.055, 0.2)

    def trusts(self, vector):
        return vector[0] < vector[:5].max()


def decided(result):
    unrelated = ("provider", "guide", "ledger")
    return {key: value for key, value in result.to_dict().items() if key not in unrelated}


def test_a_selection_has_a_row_for_each_face():
    result = select([[0], [1], [2], [9]], "euclidean", threshold=1)
    table = pd.DataFrame(result.rows()).set_index("id").sort_index()
    assert table.cluster.tolist() == [1, 1, 1, 2]
    assert table.kept.tolist() == [False, True, False, True]
    assert table.behind.fillna("").tolist() == ["2", "", "2", ""]
    assert table.distance.tolist() == [1, 0, 1, 0]


def test_a_grouping_has_a_row_for_each_face_of_each_frame(mixed):
    result = group(mixed, "toy")
    table = pd.DataFrame(result.rows())
    assert len(table) == table.id.nunique() == result.to_dict()["counts"]["faces"] == 12 + 160
    still = table[(table.source == "clip.mp4") & (table.left > 150)]
    assert still.time.tolist() == pytest.approx([n / 5 for n in range(80)])
    assert table.best.sum() == sum(len(person.best) for person in result.people)
    photo = table.set_index("id").loc["s2/1.png"]
    assert photo[["left", "top", "right", "bottom"]].tolist() == [24, 24, 136, 136]
    assert set(table[table.person == photo.person].source) == {
        "clip.mp4",
        *(f"s2/{n}.png" for n in (1, 2, 3)),
    }


def test_a_calibration_has_a_row_for_each_face(tmp_path):
    (tmp_path / "points.csv").write_text("a/1,0\na/2,1\na/3,3\nb/1,13\n")
    rows = calibrate(tmp_path / "points.csv", "euclidean").rows()
    columns = ("id", "label", "pairs", "farthest_same", "nearest_stranger", "nearest_stranger_id")
    assert [tuple(map(row.get, columns)) for row in rows[2:]] == [
        ("a/3", "a", 3, 3, 10, "b/1"),
        ("b/1", "b", 3, None, 10, "a/3"),
    ]


def test_an_audit_has_a_row_for_each_face(album):
    toys.photo(2, 7).save(album / "s1/stray.png")
    (album / "twin").mkdir()
    for view in (7, 8):
        toys.photo(3, view).save(album / f"twin/{view}.png")
    table = pd.DataFrame(audit(album, "toy").rows()).set_index("id")
    assert len(table) == 12
    assert table.finding.dropna().to_dict() == {"s1/stray.png": "misfiled"}
    assert table.likely["s1/stray.png"] == "s2"
    assert table.groupby("name").same_as.first().dropna().to_dict() == {"s3": "twin", "twin": "s3"}


@pytest.mark.parametrize("command", ["identify", "group"])
def test_names_reach_the_table_and_the_sidecars(owca, album, tmp_path, command):
    shutil.copytree(album / "s1", tmp_path / "gallery/=Ann")
    shutil.copytree(album / "s2", tmp_path / "gallery/person-007")
    (photos := tmp_path / "photos").mkdir()
    for name, person in zip("abcd", (1, 1, 2, 3), strict=True):
        toys.photo(person, ord(name)).save(photos / f"{name}.png")
    (photos / "b.xmp").write_text("theirs")
    outputs = ("--xmp", "--json", "--csv", tmp_path / "names.csv")
    done = owca(command, photos, "--provider", "toy", "--gallery", tmp_path / "gallery", *outputs)
    assert done.json["kind"] == command
    assert "no sidecar for b.png: b.xmp was written or changed by another program" in done.err
    assert sorted(path.name for path in photos.glob("*.xmp")) == ["a.png.xmp", "b.xmp"]
    assert ">=Ann<" in (photos / "a.png.xmp").read_text()
    names = pd.read_csv(tmp_path / "names.csv", index_col="id").name
    assert names[["a.png", "b.png", "c.png"]].tolist() == ["'=Ann", "'=Ann", "person-007"]


def test_sidecars_need_names(owca, album):
    assert owca("group", album, "--provider", "toy", "--xmp").refused(2, "--gallery")


def test_saved_embeddings_can_be_a_gallery(album, mixed, tmp_path):
    write_embeddings(embed(album, "toy"), known := tmp_path / "known.npz")
    write_embeddings(embed(mixed, "toy"), faces := tmp_path / "faces.npz")
    assert identify(faces, gallery=known).rows() == identify(mixed, "toy", gallery=album).rows()


@pytest.mark.parametrize("run", [select, group, calibrate, load_faces])
def test_saved_embeddings_are_refused_by_a_provider_of_pictures(album, tmp_path, run):
    write_embeddings(embed(album, "toy"), saved := tmp_path / "faces.npz")
    with pytest.raises(InputError, match=r"faces\.npz holds vectors, and toy compares pictures"):
        run(saved, "toy")


@pytest.mark.parametrize("run", [select, group, audit, calibrate, embed])
def test_the_csv_of_each_command_has_its_rows(owca, album, tmp_path, run):
    out = [tmp_path / "faces.npz"] if run is embed else []
    write_csv(select([[0]], "euclidean", threshold=1), path := tmp_path / "new/faces.csv")
    assert owca(run.__name__, album, *out, "--provider", "toy", "--csv", path, "--json").json
    with path.open(newline="") as file:
        assert list(csv.DictReader(file)) == [
            {key: "" if cell is None else str(cell) for key, cell in row.items()}
            for row in run(album, "toy").rows()
        ]


def test_names_stay_text_in_a_spreadsheet(tmp_path):
    names = ["=1+1", "+cmd", "-2", "@SUM(A1)", "\t=1", " =1", 'Zoë, "Z"\r\n=1']
    result = group(pd.Series(range(7), names), "euclidean", threshold=0.1)
    result.people[0].name = '=HYPERLINK("x")'
    write_csv(result, path := tmp_path / "faces.csv")
    assert path.read_bytes().startswith(b"\xef\xbb\xbf")  # or Excel would show ZoÃ«
    table = pd.read_csv(path)
    assert set(table.id) == {"'" + name for name in names[:-1]} | {names[-1]}
    assert table.name[0] == '\'=HYPERLINK("x")'
    assert {row["id"] for row in result.rows()} == set(names)


def test_our_csv_is_a_table_of_labels(tmp_path):
    result = group(pd.Series([0, 1, 9], ["=a", "-b", "c"]), "euclidean", threshold=2)
    write_csv(result, tmp_path / "people.csv")
    labels = {"=a": "x", "-b": "x", "c": "y"}
    assert evaluate(result, tmp_path / "people.csv") == evaluate(result, labels)


def test_nothing_but_our_own_output_is_overwritten(owca, album, tmp_path):
    write_csv(embed(album, "toy"), ours := tmp_path / "ours.csv")
    write_embeddings(embed(album, "toy"), saved := tmp_path / "ours.npz")
    (theirs := tmp_path / "labels.csv").write_text("id,source,label\n")
    (noted := tmp_path / "noted.csv").write_text(ours.read_text().replace("\n", ",notes\n"))
    np.savez(arrays := tmp_path / "theirs.npz", embeddings=np.eye(2))
    files = {path: path.read_bytes() for path in (ours, saved, theirs, noted, arrays)}
    same = tmp_path / "same"
    for words, *command in [
        ("didn't write", "select", album, "--csv", theirs),
        ("may have been edited", "group", album, "--csv", noted),
        ("didn't write", "calibrate", album, "--csv", album / "s1/1.png"),
        ("didn't write", "embed", album, arrays),
        ("this run uses", "select", ours, "--csv", ours),
        ("this run uses", "embed", saved, saved),
        ("this run uses", "select", album, "--csv", same, "--report", same),
        ("this run uses", "select", album, "--csv", same, "--record", same),
        ("can't write", "select", album, "--csv", theirs / "faces.csv"),
        ("ends in .npz", "embed", album / "s1/1.png", album / "s1/2.png"),
    ]:
        # A provider that doesn't exist would be the next fault, before any call.
        assert owca(*command, "--provider", "unknown").refused(2, words), command
    assert {path: path.read_bytes() for path in files} == files


def test_a_table_is_replaced_only_while_it_is_as_we_wrote_it(owca, album, tmp_path):
    path, checksum = tmp_path / "faces.csv", tmp_path / ".faces.csv.owca-checksum"
    command = ("group", album, "--provider", "toy", "--csv", path)
    assert owca(*command).status == 0
    toys.photo(9).save(album / "new.png")
    assert (owca(*command).status, len(pd.read_csv(path))) == (0, 10)
    named = path.read_bytes().replace(b",1,,", b",1,Ann,")
    path.write_bytes(named)
    assert "Ann" in set(pd.read_csv(path).name)
    assert owca(*command).refused(2, "was changed after owca wrote it")
    checksum.unlink()  # as for a copy, or a table from 0.2.0
    assert owca(*command).refused(2, "may have been edited")
    with pytest.raises(UsageError, match="may have been edited"):
        write_csv(group(album, "toy"), path)
    assert path.read_bytes() == named
    path.unlink()
    assert owca(*command).status == 0


def test_one_embedding():
    calls = []

    def paid(crop):
        calls.append(crop)
        return toys.embed(crop)

    oracle = Oracle(paid, detector="toy", guide="none", max_calls=2)
    first, second = oracle.embed(toys.photo(1)), oracle.embed(toys.photo(1, 1))
    cosine = first @ second / np.linalg.norm(first) / np.linalg.norm(second)
    assert oracle.compare(toys.photo(1), toys.photo(1, 1)) == pytest.approx((1 - cosine) / 2, 1e-4)
    assert len(calls) == oracle.ledger.paid_calls == 2
    with pytest.raises(BudgetSpent):
        oracle.embed(toys.photo(2))
    with pytest.raises(NoFace):
        oracle.embed(blank())
    with pytest.raises(UsageError, match="only compares pairs"):
        Oracle(toys.distance).embed(toys.photo(1))


def test_the_ledger_of_embed_adds_up(mixed):
    calls = []

    def paid(crop):
        calls.append(crop)
        return toys.embed(crop)

    oracle = Oracle(paid, detector="toy", guide="toy")
    result = embed(mixed, oracle)
    assert result.ledger.paid_calls == oracle.ledger.paid_calls == len(calls) >= len(result.faces)


def test_numpy_opens_the_file(owca, album, tmp_path):
    done = owca("embed", album, tmp_path / "faces.npz", "--provider", "toy")
    assert "Saved 9 faces" in done.out
    with np.load(tmp_path / "faces.npz") as file:
        assert file["ids"].tolist() == [face.id for face in load_faces(album, "toy")]
        assert file["boxes"].tolist() == [[24, 24, 136, 136]] * 9
        assert (file["embeddings"][4] == Oracle("toy").embed(album / "s2/2.png")).all()


@pytest.mark.parametrize(
    ("run", "settings"),
    [
        (select, {}),
        (select, {"per_folder": True}),
        (select, {"strategy": "paper"}),
        (group, {}),
        (group, {"folder_tracks": True}),
        (group, {"people": 4}),
    ],
)
def test_saved_embeddings_give_the_same_result(mixed, tmp_path, run, settings):
    saved = embed(mixed, Choosy)
    assert {face.trusted for face in saved.faces} == {True, False}
    write_embeddings(saved, path := tmp_path / "faces.npz")
    expected = run(mixed, Choosy, **settings)
    for oracle in (None, "cosine", Oracle("cosine")):
        result = run(path, oracle, **settings)
        assert decided(result) == decided(expected)
        assert result.rows() == expected.rows()


def test_saved_embeddings_on_the_command_line(owca, mixed, tmp_path):
    owca("embed", mixed, path := tmp_path / "faces.npz", "--provider", "toy")
    for command, field in [("select", "clusters"), ("group", "people")]:
        found = owca(command, path, "--json", "--report", tmp_path / "report.html")
        assert found.json[field] == owca(command, mixed, "--provider", "toy", "--json").json[field]
        assert found.err == ""


def test_real_faces_give_the_same_result(data, tmp_path):
    inputs = [*sorted(data.glob("wild/*/*.jpg"))[:12], *sorted(data.glob("video/signers/*"))[:2]]
    write_embeddings(embed(inputs, Oracle(cache=False)), path := tmp_path / "faces.npz")
    for run in (select, group):
        assert decided(run(path)) == decided(run(inputs, Oracle(cache=False)))


def test_files_that_dont_fit_are_refused(album, tmp_path):
    write_embeddings(embed(album, "toy"), first := tmp_path / "first.npz")
    write_embeddings(embed(album, Choosy), second := tmp_path / "second.npz")
    with pytest.raises(InputError, match="different models"):
        group([first, second])
    arrays = dict(np.load(first))
    np.savez(second, **arrays | {"embeddings": arrays["embeddings"][:3]})
    with pytest.raises(InputError, match="changed after owca wrote it"):
        group(second)
    np.savez(second, **arrays | {"owca": json.dumps({"format": 2})})
    with pytest.raises(InputError, match="newer owca"):
        group(second)
