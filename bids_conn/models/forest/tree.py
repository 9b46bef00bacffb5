"""Grow trees, collect their votes, and measure what each column adds out of bag."""

from typing import NamedTuple

import numpy as np

from bids_conn.kernels.jit import borrowing_kernel, inner_kernel, kernel
from bids_conn.kernels.vectors import LANES, prefetch
from bids_conn.models.forest.draws import draw_below, draw_unused
from bids_conn.models.forest.split import PREFETCHED, Search, find_split

LEAF = -1
# A participant's part in one tree.
IN_BAG, OUT_OF_BAG, HELD_OUT = range(3)


class Nodes(NamedTuple):
    """Trees, one after another. A value above the threshold leads to the node after ``left``."""

    column: np.ndarray  #: int32, or LEAF
    threshold: np.ndarray  #: float32
    left: np.ndarray  #: int32; for a leaf, its class


class Growth(NamedTuple):
    """The tree that is being grown. Its nodes are numbered from its root."""

    counts: np.ndarray  #: (n,) int32 bootstrap counts, negative for class 0
    people: np.ndarray  #: (3, n) uint32 for each part; those who reach a node are together
    spans: np.ndarray  #: (nodes, 3, 2) where they start and stop
    parent: np.ndarray  #: (nodes,)
    verdict: np.ndarray  #: (n,) the class that the tree gives each participant
    donors: np.ndarray  #: (n,) uint32 the out-of-bag participants, shuffled


class Tally(NamedTuple):
    """Sums over trees."""

    votes: np.ndarray  #: (n, 2) for each class, from trees that did not train on the participant
    importance: np.ndarray  #: (p,)


@inner_kernel
def _draw_bag(classes: tuple, held_out: np.ndarray, growth: Growth, state: np.ndarray) -> None:
    """Draw the smaller class's size from each class, with replacement, and fill the root."""
    counts, people, inside, outside = growth.counts, growth.people, 0, 0
    for label in range(2):
        group = classes[label]
        for person in group:
            counts[person] = 0
        for _ in range(min(len(classes[0]), len(classes[1]))):
            counts[group[draw_below(state, len(group))]] += 2 * label - 1
        for person in group:
            people[IN_BAG, inside] = people[OUT_OF_BAG, outside] = person
            inside += counts[person] != 0
            outside += counts[person] == 0
    for i in range(len(held_out)):
        people[HELD_OUT, i] = held_out[i]
    for part, size in enumerate((inside, outside, len(held_out))):
        growth.spans[0, part, 0], growth.spans[0, part, 1] = 0, size


@inner_kernel
def _midpoint(
    values: np.ndarray, ranks: np.ndarray, members: np.ndarray, below: int, above: int
) -> np.float32:
    """Return a threshold halfway between the members of two ranks, and under the upper one."""
    lower = upper = members[0]
    for person in members:
        lower = person if ranks[person] == below else lower
        upper = person if ranks[person] == above else upper
    middle = np.float32((np.float64(values[lower]) + np.float64(values[upper])) / 2)
    return middle if middle < values[upper] else values[lower]


@inner_kernel
def _divide(growth: Growth, node: int, left: int, values: np.ndarray, threshold: float) -> None:
    """Hand a node's participants to its two children."""
    for part in range(3):
        people, (start, stop) = growth.people[part], growth.spans[node, part]
        middle = np.uint64(start)
        for i in range(np.uint64(start), np.uint64(stop)):
            person = people[i]
            people[i], people[middle] = people[middle], person
            middle += np.uint64(values[person] <= threshold)
        growth.spans[left, part, 0], growth.spans[left, part, 1] = start, middle
        growth.spans[left + 1, part, 0], growth.spans[left + 1, part, 1] = middle, stop
    growth.parent[left] = growth.parent[left + 1] = node


@inner_kernel
def _reaching(growth: Growth, node: int, part: int) -> tuple[int, slice]:
    """Return the index into ``people`` of one part's participants who reach a node."""
    return part, slice(growth.spans[node, part, 0], growth.spans[node, part, 1])


@inner_kernel
def _grow(
    values: np.ndarray,
    search: Search,
    growth: Growth,
    tree: Nodes,
    votes: np.ndarray,
    state: np.ndarray,
) -> int:
    """Split until nodes are pure or their candidates constant. Return the number of nodes."""
    node, size = np.int64(0), 1
    while node < size:
        members, weight, balance = growth.people[_reaching(growth, node, np.int64(IN_BAG))], 0, 0
        for person in members:
            weight += abs(growth.counts[person])
            balance += growth.counts[person]
        column, below, above = LEAF, 0, 0
        if abs(balance) < weight:
            column, below, above = find_split(
                search, members, growth.counts, np.int64(weight), np.int64(balance), state
            )
        tree.column[node] = column
        if column == LEAF:
            label = draw_below(state, np.int64(2)) if balance == 0 else np.int64(balance > 0)
            tree.left[node], tree.threshold[node] = label, 0
            for part in range(OUT_OF_BAG, HELD_OUT + 1):
                for person in growth.people[_reaching(growth, node, part)]:
                    growth.verdict[person] = label
                    votes[person, label] += 1
        else:
            for at in range(0, min(values.shape[1], PREFETCHED), LANES):
                prefetch(values, (column, at))
            threshold = _midpoint(values[column], search.ranks[column], members, below, above)
            tree.left[node], tree.threshold[node] = size, threshold
            _divide(growth, node, size, values[column], threshold)
            size += 2
        node += 1
    return size


@inner_kernel
def _descend(
    values: np.ndarray, tree: Nodes, node: int, person: int, swapped: int, donor: int
) -> int:
    """Return the class of a participant who has the donor's value in one column."""
    while tree.column[node] != LEAF:
        column = tree.column[node]
        value = values[column, donor if column == swapped else person]
        node = tree.left[node] + (value > tree.threshold[node])
    return tree.left[node]


@inner_kernel
def _add_importance(
    values: np.ndarray,
    labels: np.ndarray,
    growth: Growth,
    tree: Nodes,
    size: int,
    importance: np.ndarray,
    state: np.ndarray,
) -> None:
    """Add the balanced out-of-bag accuracy that is lost when each column is permuted.

    Only those who reach a node that uses the column can change class, so only they draw a donor.
    """
    outside, positives = growth.spans[0, OUT_OF_BAG, 1], 0
    for i in range(outside):
        growth.donors[i] = growth.people[OUT_OF_BAG, i]
        positives += labels[growth.donors[i]]
    present = (positives > 0) + (positives < outside)
    worth = 1 / max(present * (outside - positives), 1), 1 / max(present * positives, 1)
    for node in range(size):
        column, above = tree.column[node], node
        if column == LEAF:
            continue
        while above > 0 and tree.column[growth.parent[above]] != column:
            above = growth.parent[above]
        if above > 0:  # an ancestor has the same column, and has counted these participants
            continue
        lost_negatives = lost_positives = 0
        for used, person in enumerate(growth.people[_reaching(growth, node, np.int64(OUT_OF_BAG))]):
            donor = draw_unused(state, growth.donors, used, outside)
            change = _descend(values, tree, node, person, column, donor) - growth.verdict[person]
            lost_negatives += change * (1 - labels[person])
            lost_positives -= change * labels[person]
        importance[column] += lost_negatives * worth[0] + lost_positives * worth[1]


@borrowing_kernel
def grow_forest(
    values: np.ndarray,
    labels: np.ndarray,
    classes: tuple,
    held_out: np.ndarray,
    search: Search,
    growth: Growth,
    nodes: Nodes,
    roots: np.ndarray,
    tally: Tally,
    state: np.ndarray,
    keep: bool,
) -> int:
    """Grow a tree for each entry of ``roots``, and return how many nodes are kept.

    ``values`` is (p, n) float32, and ``classes`` lists the training participants of each class.
    Unless ``keep`` is set, each tree overwrites the last.
    """
    root = 0
    for number in range(len(roots)):
        roots[number] = root
        tree = Nodes(nodes.column[root:], nodes.threshold[root:], nodes.left[root:])
        _draw_bag(classes, held_out, growth, state)
        size = _grow(values, search, growth, tree, tally.votes, state)
        _add_importance(values, labels, growth, tree, size, tally.importance, state)
        root += size if keep else 0
    return root


@kernel
def count_votes(values: np.ndarray, nodes: Nodes, roots: np.ndarray, votes: np.ndarray) -> None:
    """Add each tree's vote for class 1 to ``votes``, for (p, n) float32 values."""
    for root in roots:
        tree = Nodes(nodes.column[root:], nodes.threshold[root:], nodes.left[root:])
        for person in range(len(votes)):
            who = np.uint32(person)
            votes[person] += _descend(values, tree, np.int64(0), who, np.int32(LEAF), who)
