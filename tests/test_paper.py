"""`--strategy paper` against the paper."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from owca_plugin import Selector, evaluate, select
from support import clusters_of


@st.composite
def distance_tables(draw):
    """Symmetric, with many ties and no triangle inequality."""
    count = draw(st.integers(1, 24))
    chance = draw(st.randoms(use_true_random=False))
    table = [[0.0] * count for _ in range(count)]
    for i in range(count):
        for j in range(i):
            table[i][j] = table[j][i] = chance.randint(0, 8) / 8
    return table


def looked_up_in(table):
    return lambda a, b: table[int(a[0])][int(b[0])]


def table_1(dist, block_size, mu):
    """The paper's workflow, line by line. Gives (centre, members, weights), and the count."""
    output, clusters, m, calculations = [], [], 0, 0
    for x in range(len(dist)):
        to_centres = [dist[x][s["center"]] for s in clusters]
        calculations += len(clusters)
        if to_centres and min(to_centres) <= mu:
            s = clusters[to_centres.index(min(to_centres))]
        else:
            s = {"samples": [], "w": []}
            clusters.append(s)
        m += 1
        d = [dist[x][sample] for sample in s["samples"]]
        calculations += len(d)
        s["w"] = [w + d_i for w, d_i in zip(s["w"], d, strict=True)] + [sum(d)]
        s["samples"].append(x)
        s["center"] = s["samples"][s["w"].index(min(s["w"]))]
        if m >= block_size or x == len(dist) - 1:
            output += [(s["center"], s["samples"], s["w"]) for s in clusters]
            clusters, m = [], 0
    return output, calculations


def described(result):
    return [
        (int(c.kept.id) - 1, [int(m.face.id) - 1 for m in c.members], [m.weight for m in c.members])
        for c in result.clusters
    ], result.ledger.asked


@given(distance_tables(), st.integers(2, 12), st.sampled_from([0, 0.25, 0.5, 1]))
def test_select_and_selector_equal_table_1(table, block_size, mu):
    settings = {"threshold": mu, "strategy": "paper", "block_size": block_size}
    result = select(range(len(table)), looked_up_in(table), **settings)
    stream = Selector(looked_up_in(table), history=True, **settings)
    for number in range(len(table)):
        stream.add(number)
    stream.flush()
    assert described(result) == described(stream.result()) == table_1(table, block_size, mu)
    assert all(block.asked <= block.bound for block in result.blocks)


@given(st.integers(2, 25), st.integers(1, 3))
def test_the_worst_case_reaches_eq_5_exactly(size, blocks):
    result = select(
        range(size * blocks), lambda a, b: 0.1, threshold=1, strategy="paper", block_size=size
    )
    assert result.ledger.asked == result.ledger.bound == (size - 1) * (size + 2) // 2 * blocks


def test_weights_representativeness_and_special_faces():
    near, far = select([0, 1, 3, 50], "euclidean", threshold=3, strategy="paper").to_dict()[
        "clusters"
    ]
    assert near["kept"] == "2"
    assert [m["weight"] for m in near["members"]] == [4, 3, 5]
    assert [m["representativeness"] for m in near["members"]] == [1 / 4, 1 / 3, 1 / 5]
    assert [m["distance"] for m in near["members"]] == [1, 0, 2]
    assert (near["special"], far["special"]) == (False, True)


def test_the_papers_experiment_on_real_pictures(data, owca):
    options = ("--provider", "arcface", "--strategy", "paper", "--threshold", 0.092, "--json")
    document = owca("select", data / "orl", *options).json
    scores = evaluate(document)
    assert (scores["faces_in"], scores["people_out"], scores["misclassified"]) == (400, 40, 0)
    assert scores["faces_out"] == pytest.approx(88, rel=0.05)
    assert (scores["asked"], scores["bound"]) == (pytest.approx(2174, rel=0.05), 4180)
    alone = owca("select", data / "orl", *options, "--no-cache", "--workers", 1).json
    assert clusters_of(alone) == clusters_of(document)
