"""Tables as people save them."""

import numpy as np
import pytest

from owca_plugin import InputError, evaluate, load_faces, select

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
        ("frame,x,y\n17,0.5,1.2\n4,-2,3.5\n90,10.7,0\n", "row 2: column 1 may be ids"),
        ("0,1\n0.5,1.25\n-2.5,3.5\n", "row 1: it may be a header"),
        ("x,y\n1,2\n\nnan,3\n", "row 4: it has a NaN"),
        ("x,y\n1,2\n0,0\n", "row 3: it is a zero vector"),
        ("1,2\n3,4\n5\n6,7\n", "row 3: it has 1 values"),
        ("1,2,9\n3,4\n5,1\n6,7\n", "row 1: it has 3 values"),
        ("x,y\n1,2\n,4\n", "row 3: in column 1, the cell is empty"),
        ("x,y\n1,2\n3,four\n", "row 3: in column 2, 'four' is not a number"),
        ("x\ty\n1,234\t2\n5\t6\n", "row 2: the comma in '1,234'"),
        ("a,1,2\nb,3,4\nTotal,4,6\n", "row 3: 'Total' may sum up"),
        ("n,x,y\n1,0.5,1.2\n2,-2,3.5\n3,10.7,1\n", "column 1 may be ids"),
        ("file,face,x,y\na,1,0.5,1.2\nb,2,-2,3.5\nc,3,1.7,1\n", "column 2 may be ids"),
        ("image,0,1\na.jpg,0.5,1.5\nb.jpg,2.5,1.5\n", "row 1: it may be a header"),
        ("x;y\n1,5;1 200,5\n2,5;1 300,5\n", "row 2: in column 2"),
        ("1.5,20%\n2.5,30%\n", "row 1: in column 2"),
        ("x;y\n1.200;350\n900;20\n", "row 2: the point in '1.200'"),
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
