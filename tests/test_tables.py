"""Tables as people save them."""

import csv
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from owca_plugin import InputError, Oracle, UsageError, evaluate, group, load_faces, select
from support import ORL_EMBEDDINGS

POINTS = [[0.5, 1.25], [-2.0, 3.5], [10.75, 0.0]]
NAMES = ["é", "b", "c"]


def read(tmp_path, content, provider="euclidean", name="table.csv"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    faces = load_faces(tmp_path / name, provider)
    return [face.id for face in faces], [face.vector.tolist() for face in faces]


@pytest.mark.parametrize(
    "content",
    [
        "0.5,1.25\n-2,3.5\n10.75,0\n",
        "x,y\r\n0.5,1.25\r\n-2,3.5\r\n10.75,0",
        "\ufeff0.5,1.25\r-2,3.5\r10.75,0\r",
        "0,5;1,25\n-2;3,5\n10,75;0\n",
        "x\ty\n0,5\t1,25\n\u22122\t3,5\n10,75\t0\n",
        '"x","y"\n"0,5","1,25"\n"-2","3,5"\n"10,75","0"\n',
        "Points, March\n\nx,y,\n0.5, 1.25,\n,,\n-2, 3.5,\n\n10.75, 0,\n",
        "sep=;\nx;y\n0.5;1.25\n-2;3.5\n10.75;0\n",
        "# from savetxt\n 5e-1  1.25\n-2.0e0 3.5\n10.75  0\n",
        "Survey,2024\nx,y\n0.5,1.25\n-2,3.5\n10.75,0\n",
        "# id x y\n1 0.5 1.25\n2 -2 3.5\n3 10.75 0\n",
        "PointID,x,y,note\n1,0.5,1.25,\n2,-2,3.5,odd one\n3,10.75,0,\n",
        "x,y,id\nm,m,-\n0.5,1.25,1\n-2,3.5,2\n10.75,0,3\n",
        "ID,x,y\n1,0.5,1.25\n2,-2,3.5\n3,10.75,0\n",
    ],
)
def test_unnamed_points(tmp_path, content):
    assert read(tmp_path, content) == (["1", "2", "3"], POINTS)


@pytest.mark.parametrize(
    "content",
    [
        "é,0.5,1.25\nb,-2,3.5\nc,10.75,0\n",
        "x,y,photo\n0.5,1.25,é\n-2,3.5,b\n10.75,0,c\n",
        ",0,1\né,0.5,1.25\nb,-2,3.5\nc,10.75,0\n",
        ",id,label,x,y\n0,é,7,0.5,1.25\n1,b,7,-2,3.5\n2,c,8,10.75,0\n",
        "Export 2024;;\nid;x;y\né;0,5;1,25\nb;-2;3,5\nc;10,75;0\n".encode("cp1252"),
        "id\tx\ty\né\t0.5\t1.25\nb\t-2\t3.5\nc\t10.75\t0\n".encode("utf-16"),
    ],
)
def test_named_points(tmp_path, content):
    assert read(tmp_path, content) == (NAMES, POINTS)


def test_whole_numbers_are_points(tmp_path):
    assert read(tmp_path, "0,1\n1,0\n2,2\n")[1] == [[0, 1], [1, 0], [2, 2]]


def test_repeated_ids_stay_apart(tmp_path):
    assert read(tmp_path, "a,1\na,2\na~2,3\n")[0] == ["a", "a~3", "a~2"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1,0.5,1.25\n2,-2,3.5\n3,10.75,0\n", "row 1: column 1 may be ids"),
        ("frame,x,y\n17,0.5,1.2\n4,-2,3.5\n90,10.7,0\n", "the vector may be frame or x,y"),
        ("0,1\n0.5,1.25\n-2.5,3.5\n", "row 1: it may be a header"),
        ("x,y\n1,2\n\nnan,3\n", "row 4: it has a NaN"),
        ("x,y\n1,2\n0,0\n", "row 3: it is a zero vector"),
        ("1,2\n3,4\n5\n6,7\n", "row 3: it has 1 values"),
        ("1,2,9\n3,4\n5,1\n6,7\n", "row 1: it has 3 values"),
        ("x,y\n1,2\n,4\n", "row 3: in column x, the cell is empty"),
        ("x,y\n1,2\n3,four\n", "row 3: in column y, 'four' is not a number"),
        ("x\ty\n1,234\t2\n5\t6\n", "row 2: in column x, the comma in '1,234'"),
        ("a,1,2\nb,3,4\nTotal,4,6\n", "row 3: 'Total' may sum up"),
        ("n,x,y\n1,0.5,1.2\n2,-2,3.5\n3,10.7,1\n", "may be n or x,y"),
        ("file,face,x,y\na,1,0.5,1.2\nb,2,-2,3.5\nc,3,1.7,1\n", "may be face or x,y"),
        ("image,0,1\na.jpg,0.5,1.5\nb.jpg,2.5,1.5\n", "row 1: it may be a header"),
        ("x;y\n1,5;1 200,5\n2,5;1 300,5\n", "row 2: in column y"),
        ("1.5,20%\n2.5,30%\n", "row 1: in column 2"),
        ("x;y\n1.200;350\n900;20\n", "row 2: in column x, the point in '1.200'"),
        ("1,four\n3,4\n5,6\n", "row 1: in column 2, 'four'"),
        ("1,2\nn/a,n/a\n3,4\n5,6\n", "row 2: in column 1, 'n/a'"),
        (
            "x,y,score\n0.5,1.2,0.9\n2.5,3.5,0.8\n",
            "may be x,y or score: choose with `vector_column`",
        ),
        ("a,v=[0.5,1.5,2.5]\nb,v=[1.5,2.5,2.5]\n", "row 1: in column 2, .* is not a number"),
        ('id,embedding\na,"[1, 2]"\nb,"[1, 2, 3]"\n', "row 3: .* 3 values where the first has 2"),
        ('id,embedding\na,"[1, 2]"\nb,\n', "row 3: in column embedding, the cell is empty"),
        ("id,embedding\na,[0.1 0.2 ... 0.9]\n", "row 2: in column embedding, '...' is not"),
        ("id,embedding,x,y\na,AAAB,1,2\nb,AAAC,3,4\n", "in column embedding, 'AAAB' is not"),
        ("x,y\n1.5,2\n(2.25),3\n", r"row 3: in column x, '\(2.25\)' is not"),
        ("#DIV/0!,1.5\n2.5,3\n4.5,1\n", "row 1: in column 1, '#DIV/0!' is not"),
        ('id,bbox,face\na,"[1, 2, 3, 4]",AAAB\n', "its only vector is bbox"),
        ("x,y\n", "no rows of numbers"),
        (b"\x00\x01\x81\x8d\x00", "not a text table"),
    ],
)
def test_a_fault_is_named_by_its_row(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content, "cosine")


def test_npy_is_read_but_never_unpickled(tmp_path):
    np.save(tmp_path / "good.npy", np.asfortranarray(POINTS))
    assert [
        face.vector.tolist() for face in load_faces(tmp_path / "good.npy", "euclidean")
    ] == POINTS
    np.save(tmp_path / "objects.npy", np.array([{}], dtype=object))
    with pytest.raises(InputError, match="plain numbers"):
        load_faces(tmp_path / "objects.npy", "euclidean")


IDS = ["ann/1.jpg", "bo, b [2].jpg", "007"]
VECTORS = np.random.default_rng(0).normal(0, 0.1, (3, 32)).round(5)
LISTS = VECTORS.tolist()
BOXES = [[850, 636, 192, 139], [307, 40, 96, 83], [12, 700, 55, 61]]
RECORDS = [
    {"embedding": vector, "box": box, "score": 0.99, "file": name, "area": {"w": box[2]}}
    for name, vector, box in zip(IDS, LISTS, BOXES, strict=True)
]
FRAME = pd.DataFrame(RECORDS)
WIDE = pd.concat(
    [
        pd.DataFrame(BOXES, IDS, ["x", "y", "w", "h"]).assign(confidence=0.99),
        pd.DataFrame(VECTORS, IDS).add_prefix("v"),
    ],
    axis=1,
)


def ids_and_vectors(table):
    faces = load_faces(table, "cosine")
    return [face.id for face in faces], [face.vector.tolist() for face in faces]


def as_text(text):
    return lambda path: path.write_text(text)


def as_json(document):
    return as_text(json.dumps(document))


def as_lines(form, header=""):
    rows = zip(IDS, LISTS, strict=True)
    return as_text(header + "".join(form(name, vector) + "\n" for name, vector in rows))


def with_cells(spell):
    return FRAME.assign(embedding=list(map(spell, VECTORS))).to_csv


WRITERS = {
    "lists.csv": FRAME.to_csv,
    "semicolons.csv": lambda path: FRAME.to_csv(path, sep=";"),
    "numpy.csv": with_cells(str),
    "repr.csv": with_cells(repr),
    "scalars.csv": with_cells(lambda vector: str(list(vector))),
    "batch.csv": with_cells(lambda vector: str([vector.tolist()])),
    "postgres.csv": with_cells(lambda vector: "{" + ",".join(map(str, vector)) + "}"),
    "spaces.csv": with_cells(lambda vector: " ".join(map(str, vector))),
    "commas.csv": with_cells(lambda vector: ",".join(map(str, vector))),
    "wide.csv": WIDE.to_csv,
    "wide-and-box.csv": WIDE.assign(box=BOXES).to_csv,
    "unnamed.csv": WIDE.rename(columns=lambda title: title.removeprefix("v")).to_csv,
    "series.csv": pd.Series(LISTS, IDS).to_csv,
    "unquoted.csv": as_lines(lambda name, vector: f'"{name}",{vector}'),
    "tabs.tsv": as_lines(lambda name, vector: f"{name}\t0.99\t{vector}"),
    "psql.txt": as_lines(
        lambda name, vector: f" {name} | {vector}" + "\n(3 rows)" * (name == "007"),
        " id | face\n----+-----\n",
    ),
    "records.json": as_json(RECORDS),
    "wrapped.json": as_json({"model": "sface", "faces": RECORDS}),
    "nested.json": as_json([{"id": record["file"], "face": record} for record in RECORDS]),
    "pairs.json": as_json(list(zip(IDS, LISTS, strict=True))),
    "photos.json": as_json([{"id": r["file"], "w": 9, "faces": [r]} for r in RECORDS]),
    "faces-by-id.json": as_json({record["file"]: [record] for record in RECORDS}),
    "by-id.json": as_json(dict(zip(IDS, LISTS, strict=True))),
    "records-by-id.json": as_json({r["file"]: {**r, "file": "other"} for r in RECORDS}),
    "columns.json": as_json({"ids": IDS, "embeddings": LISTS, "metadatas": [{"a": 1}] * 3}),
    "pandas.json": FRAME.to_json,
    "lines.jsonl": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "named.npz": lambda path: np.savez(path, boxes=BOXES, X=VECTORS, names=IDS, model="sface"),
    "bytes.npz": lambda path: np.savez_compressed(path, VECTORS[:, None], np.array(IDS, "S")),
    "by-id.npz": lambda path: np.savez(path, **dict(zip(IDS, VECTORS, strict=True))),
    "lists.parquet": FRAME.to_parquet,
    "wide.parquet": WIDE.to_parquet,
}


@pytest.mark.parametrize("name", WRITERS)
def test_embeddings_as_other_tools_save_them(tmp_path, name):
    WRITERS[name](tmp_path / name)
    assert ids_and_vectors(tmp_path / name) == (IDS, LISTS)


@pytest.mark.parametrize(
    "table",
    [FRAME, WIDE, RECORDS, pd.DataFrame(VECTORS, IDS), pd.Series(list(VECTORS), IDS)],
    ids=["lists", "wide", "records", "unnamed", "series"],
)
def test_tables_in_memory(table):
    assert ids_and_vectors(table) == (IDS, LISTS)


def test_an_index_of_numbers_names_the_rows():
    assert ids_and_vectors(pd.DataFrame(VECTORS).iloc[[2, 0]])[0] == ["2", "0"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("lists.txt", "\n".join(map(str, LISTS))),
        ("printed.txt", "\n".join(map(str, VECTORS))),
        ("lists.json", str(LISTS)),
        ("lists.jsonl", "\n".join(map(str, LISTS))),
    ],
)
def test_bare_lists(tmp_path, name, text):
    assert read(tmp_path, text, name=name) == (["1", "2", "3"], LISTS)


def test_numbers_before_lists_are_ids_and_no_header(tmp_path):
    text = "\n".join(f"{number}|{vector}" for number, vector in enumerate(LISTS))
    assert read(tmp_path, text) == (["0", "1", "2"], LISTS)


def test_a_spoilt_first_list_is_no_title(tmp_path):
    text = "\n".join(map(str, LISTS)).replace(" ", "")
    with pytest.raises(InputError, match="row 1"):
        read(tmp_path, text.replace(",", ",about ", 1))


def test_one_record_is_one_face(tmp_path):
    assert read(tmp_path, json.dumps(RECORDS[0]), name="one.jsonl") == (IDS[:1], LISTS[:1])


@pytest.mark.parametrize(
    ("table", "header", "message"),
    [
        (WIDE, False, "column 2:6 may be ids, a box or a score"),
        (WIDE.iloc[:, 4:], False, "column 2 may be"),
        (WIDE.iloc[:, :4] + 0.5, True, "may be x,y or w,h"),
        (WIDE.join(WIDE.iloc[:, 5:].add_prefix("clip_")), True, "be v0:v31 or clip_v0:clip_v31"),
        (FRAME.assign(normed_embedding=LISTS), True, "may be embedding or normed_embedding"),
    ],
)
def test_doubt_names_the_columns(tmp_path, table, header, message):
    with pytest.raises(InputError, match=f"{message}.*vector_column"):
        read(tmp_path, table.to_csv(header=header))


@pytest.mark.parametrize(
    ("header", "vector_column", "id_column"),
    [(True, "V0:v31", "file"), (True, "v*", "file"), (False, "7:38", "1")],
)
def test_named_columns_settle_the_doubt(owca, tmp_path, header, vector_column, id_column):
    table = WIDE.join(WIDE.iloc[:, 5:].add_prefix("clip_")).assign(id=["p", "q", "r"])
    table.to_csv(path := tmp_path / "faces.csv", header=header, index_label="file")
    columns = {"vector_column": vector_column, "id_column": id_column}
    for faces in (
        load_faces(path, "cosine", **columns),
        select(path, "cosine", **columns).kept,
        [person.best[0] for person in group(path, "cosine", **columns).people],
    ):
        assert {face.id: face.vector.tolist() for face in faces} == dict(
            zip(IDS, LISTS, strict=True)
        )
    command = ("select", path, "--provider", "cosine", "--json")
    assert "choose with --vector-column and --id-column" in owca(*command).err
    chosen = owca(*command, "--vector-column", vector_column, "--id-column", id_column)
    assert [cluster["kept"] for cluster in json.loads(chosen.out)["clusters"]] == IDS


def test_a_wrong_column_is_answered_with_the_right_ones():
    with pytest.raises(InputError, match=r"no column emb, only .*x,y,w,h,confidence,v0:v31"):
        load_faces(WIDE, "cosine", vector_column="emb")


def test_real_embeddings_are_not_in_doubt(tmp_path):
    rows = [row[1:] for row in csv.reader(ORL_EMBEDDINGS.read_text().splitlines()[1:])]
    for start in range(0, 400, 10):
        some = rows[start : start + 1 + start // 10 % 10]
        assert len(read(tmp_path, "\n".join(map(",".join, some)))[0]) == len(some)


@pytest.mark.parametrize("ending", ["", "\n\n", "\n,,\n"])
def test_a_long_table_reads_as_a_short_one(tmp_path, ending):
    rows = "\n".join(f'{n:03}.10, "a, {n}",{n}.5,-{n}.25' for n in range(300))
    text = f"Title\nid,note,x,y\n{rows}{ending}"
    expected = [f"{n:03}.10" for n in range(300)], [[n + 0.5, -n - 0.25] for n in range(300)]
    assert read(tmp_path, text) == read(tmp_path, text.replace(', "a,', ',"a,')) == expected
    for fault, message in [("nan", "it has a NaN"), ("?", "in column x"), ("1,2", "it has 5")]:
        with pytest.raises(InputError, match=f"row 253: {message}"):
            read(tmp_path, text.replace(', "a,', ',"a,').replace("250.5", fault))


def test_keys_are_hashes_of_the_values_in_their_own_type(tmp_path):
    """Paid answers are cached under these keys, so they must never change."""
    np.save(tmp_path / "single.npy", np.float32(POINTS))
    (tmp_path / "double.csv").write_text("x,y\n0.5,1.25\n")
    single = [tmp_path / "single.npy", pd.DataFrame(np.float32(POINTS))]
    assert {load_faces(table, "euclidean")[0].key for table in single} == {
        "b7bc18a9ac0b68e6ef0e41c6a026de67"
    }
    assert (
        load_faces(tmp_path / "double.csv", "euclidean")[0].key
        == "a5b5692b0b89faca349e357f548607b6"
    )


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("faces.pkl", b"\x80\x04N.", "faces.pkl is in a format that isn't read: save it as CSV"),
        ("faces.npz", b"PK\x03\x04 cut short", "faces.npz is not arrays"),
        ("faces.parquet", b"PAR1", "can't be read as Parquet"),
        ("faces.json", '[{"embedding": [1, 2]', "not valid JSON .*line 1"),
        ("faces.json", "[]", "has no list of records or of vectors"),
        ("faces.json", '[{"embedding": [1, 2]}, {"embedding": null}]', "row 2: .* is empty"),
        ("faces.json", '[{"embedding": [1, 2]}, {"embedding": [1, NaN]}]', "row 2: it has a NaN"),
        ("faces.json", '{"ids": ["a"], "embeddings": [[1, 2], [3, 4]]}', "1 ids for 2 vectors"),
    ],
)
def test_faulty_files(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content, name=name)


@pytest.mark.parametrize("table", [VECTORS, FRAME])
def test_vectors_are_not_taken_for_a_picture(table):
    with pytest.raises(
        UsageError, match="holds vectors, and not pictures: use the provider cosine"
    ):
        group(table, "pixels")


def test_json_beside_named_pictures_is_a_sidecar(tmp_path):
    Image.new("L", (40, 40), 99).save(tmp_path / "a.png")
    (tmp_path / "a.png.json").write_text('{"title": "a.png"}')
    faces = load_faces(sorted(tmp_path.glob("a.*")), Oracle("pixels", detector="none"))
    assert ([face.id for face in faces], faces.skipped, faces.ignored) == (["a.png"], [], 1)


def test_plain_tables_import_no_table_library(tmp_path):
    np.save(tmp_path / "rows.npy", VECTORS)
    code = (
        "import sys, owca_plugin; [owca_plugin.select(f, 'cosine') for f in sys.argv[1:]];"
        "assert not {'pandas', 'pyarrow'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path / "rows.npy", ORL_EMBEDDINGS], check=True)


@pytest.fixture
def result(tmp_path):
    (tmp_path / "points.csv").write_text("a/1.jpg,0\na/2.jpg,0.5\nb/1.jpg,9\n")
    return select(tmp_path / "points.csv", "euclidean", threshold=1)


@pytest.mark.parametrize(
    "content",
    [
        "a/1.jpg,Ann\na/2.jpg,Ann\nb/1.jpg,Bo\n",
        "\ufeffMy labels\r\nwho;file\r\n\r\nAnn;a\\1.jpg\r\nAnn ;a\\2.jpg\r\nBo;b\\1.jpg\r\n",
        ",source,camera,label\n0,a/1.jpg,x,1\n1,a/2.jpg,y,1\n2,b/1.jpg,x,2\n3,other.jpg,x,2\n",
    ],
)
def test_labels(result, tmp_path, content):
    (tmp_path / "labels.csv").write_text(content)
    assert evaluate(result, tmp_path / "labels.csv") == evaluate(result, "folders")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a/1.jpg,Ann\na/2.jpg,Ann\n", "b/1.jpg has no label"),
        ("a/1.jpg,Ann\na/1.jpg,Bo\n", "row 2: a/1.jpg is labelled both"),
        ("a/1.jpg,x,Ann\na/2.jpg,y,Ann\n", "which column is the label"),
        ("a/1.jpg,Ann\na/2.jpg,ann.\n", "row 2: 'ann.' may be 'Ann'"),
        ("1.jpg,Ann\n", "names a face of the result"),
    ],
)
def test_faulty_labels(result, tmp_path, content, message):
    (tmp_path / "labels.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        evaluate(result, tmp_path / "labels.csv")


def test_select_refuses_a_default_that_would_drop_strangers():
    chance = np.random.default_rng(0)
    people = chance.normal(size=(10, 128)).repeat(10, axis=0) + 2.8  # as alike as dlib's are
    rows = people + chance.normal(0, 0.5, people.shape)
    with pytest.raises(InputError, match="can't fit") as refusal:
        select(rows, "cosine")
    advice = float(str(refusal.value).split("such as ")[1].split(",")[0])
    assert len(select(rows, "cosine", threshold=advice).kept) == 10
    assert len(select(people[0] + chance.normal(0, 0.5, people.shape), "cosine").kept) == 1
    poses = people[[0, 10]].repeat(15, axis=0) + chance.normal(0, 0.2, (30, 128))
    assert len(select(poses, "cosine").kept) == 1
