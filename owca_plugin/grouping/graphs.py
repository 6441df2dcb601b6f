"""Graphs as arrays, with a row of two nodes for each edge.

SciPy has all of this, but importing it would add a fifth to the time that 20,000 faces take.
"""

from __future__ import annotations

import numpy as np

from owca_plugin.face import Ints


def components(edges: Ints, count: int) -> Ints:
    """For each of `count` nodes, the first node that these edges connect it to."""
    _, firsts, labels = np.unique(_boruvka(edges, count)[1], return_index=True, return_inverse=True)
    return np.asarray(firsts[labels])


def spanning_forest(edges: Ints, count: int) -> Ints:
    """The indices of the fewest edges that connect what all of them do. Earlier edges go first."""
    return np.flatnonzero(_boruvka(edges, count)[0])


def children(edges: Ints, count: int) -> Ints:
    """For each edge of a forest, the end that is farther from its tree's first node.

    That track is the one being decided, so its block pays, and no track pays for two links.
    """
    is_root, found = components(edges, count) == np.arange(count), np.empty(len(edges), int)
    degrees, sums = np.bincount(edges.ravel(), minlength=count), np.zeros(count, int)
    np.add.at(sums, edges.ravel(), np.arange(len(edges)).repeat(2))
    nodes = np.arange(count)
    # Leaves are cut off in rounds. A leaf has one edge left, so its sum of indices names that.
    while len(leaves := nodes[(degrees[nodes] == 1) & ~is_root[nodes]]):
        cut = sums[leaves]
        found[cut], parents = leaves, edges[cut].sum(axis=1) - leaves
        np.subtract.at(sums, parents, cut)
        np.subtract.at(degrees, parents, 1)
        nodes = np.unique(parents)
    return found


def _boruvka(edges: Ints, count: int) -> tuple[Ints, Ints]:
    """Borůvka's algorithm: which edges are in the forest, and a label for each node's tree."""
    trees, is_chosen = np.arange(count), np.zeros(len(edges), bool)
    left = np.flatnonzero(edges[:, 0] != edges[:, 1])
    while len(left):
        earliest = np.full(count, len(edges))
        np.minimum.at(earliest, trees[edges[left]].ravel(), left.repeat(2))
        own = np.flatnonzero(earliest < len(edges))
        is_chosen[earliest[own]] = True
        parents = np.arange(count)
        parents[own] = other = trees[edges[earliest[own]]].sum(axis=1) - own
        roots = own[(parents[other] == own) & (own < other)]  # two trees chose each other
        parents[roots] = roots
        while (parents[parents[own]] != parents[own]).any():
            parents[own] = parents[parents[own]]
        trees = parents[trees]
        left = left[trees[edges[left, 0]] != trees[edges[left, 1]]]
    return is_chosen, trees
