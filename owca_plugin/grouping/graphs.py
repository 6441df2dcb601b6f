"""Graphs as arrays, with a row of two nodes for each edge."""

from __future__ import annotations

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order, connected_components, minimum_spanning_tree

from owca_plugin.face import Ints


def components(edges: Ints, count: int) -> Ints:
    """For each of `count` nodes, the first node that these edges connect it to."""
    graph = sparse.csr_array((np.ones(len(edges)), edges.T), (count, count))
    _, labels = connected_components(graph, directed=False)
    return np.asarray(np.unique(labels, return_index=True)[1][labels])


def spanning_forest(edges: Ints, count: int) -> Ints:
    """The indices of the fewest edges that connect what all of them do. Earlier edges go first."""
    a, b = np.minimum(*edges.T), np.maximum(*edges.T)
    distinct = np.unique(a * count + b, return_index=True)[1]
    distinct = distinct[a[distinct] != b[distinct]]
    graph = sparse.csr_array((distinct + 1.0, (a[distinct], b[distinct])), (count, count))
    # SciPy's spanning tree takes only 32-bit indices.
    graph.indices, graph.indptr = sparse.safely_cast_index_arrays(graph)
    return np.sort(np.asarray(minimum_spanning_tree(graph).data - 1, int))


def children(edges: Ints, count: int) -> Ints:
    """For each edge of a forest, the end that is farther from its tree's first node.

    That track is the one being decided, so its block pays, and no track pays for two links.
    """
    (a, b), roots = edges.T, np.flatnonzero(components(edges, count) == np.arange(count))
    ends = np.r_[a, roots], np.r_[b, np.full(len(roots), count)]  # one more node ties the trees
    graph = sparse.csr_array((np.ones(len(ends[0])), ends), (count + 1, count + 1))
    _, parents = breadth_first_order(graph, count, directed=False)
    return np.asarray(np.where(parents[a] == b, a, b))
