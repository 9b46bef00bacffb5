"""Grow trees, collect their votes, and measure what each column adds out of bag."""

from typing import NamedTuple

import numpy as np

from bids_conn.kernels.jit import borrowing_kernel, inner_kernel, kernel
from bids_conn.kernels.vectors import LANES, prefetch
from bids_conn.models.forest.draws import draw_below, draw_unused
from bids_conn.models.forest.split import COUNT_BITS, PREFETCHED, Outputs, Search, find_split

LEAF = -1
#: For a score, a node of at most this many draws is a leaf.
SMALL_NODE = 5
# A participant's part in one tree.
IN_BAG, OUT_OF_BAG, HELD_OUT = range(3)


class Nodes(NamedTuple):
    """Trees, one after another. A value above the threshold leads to the node after ``left``."""

    column: np.ndarray  #: int32, or LEAF
    threshold: np.ndarray  #: float32; for a leaf, its mean score
    left: np.ndarray  #: int32; for a leaf, its class


class Truth(NamedTuple):
    """What a forest learns. For a score, everyone is in one class."""

    labels: np.ndarray  #: (n,) int8
    people: np.ndarray  #: uint32 the training participants, class by class
    starts: np.ndarray  #: (classes + 1,) where each class starts among them
    values: np.ndarray  #: (d, n) int32: a score, several classes' indicators, or none for two


class Growth(NamedTuple):
    """The tree that is being grown. Its nodes are numbered from its root."""

    counts: np.ndarray  #: (n,) int32 bootstrap counts, negative for the first of two classes
    people: np.ndarray  #: (3, n) uint32 for each part; those who reach a node are together
    spans: np.ndarray  #: (nodes, 3, 2) where they start and stop
    parent: np.ndarray  #: (nodes,)
    verdict: np.ndarray  #: (n,) the leaf that each participant reaches
    donors: np.ndarray  #: (n,) uint32 the out-of-bag participants, shuffled
    by_class: np.ndarray  #: (2, classes) the worth of an out-of-bag participant, and a loss
    outputs: Outputs


class Tally(NamedTuple):
    """Sums over trees."""

    #: (n, classes) from the trees that did not train on a participant; for a score, their sum.
    votes: np.ndarray
    importance: np.ndarray  #: (p,)


@inner_kernel
def _draw_bag(truth: Truth, held_out: np.ndarray, growth: Growth, state: np.ndarray) -> None:
    """Draw the smallest class's size from each class, with replacement, and fill the root."""
    counts, people, starts, inside, outside = growth.counts, growth.people, truth.starts, 0, 0
    classes, draws = len(starts) - 1, len(truth.people)
    for label in range(classes):
        draws = min(draws, starts[label + 1] - starts[label])
    for label in range(classes):
        group = truth.people[starts[label] : starts[label + 1]]
        for person in group:
            counts[person] = 0
        for _ in range(draws):
            counts[group[draw_below(state, len(group))]] += 2 * label - 1 if classes == 2 else 1
        for person in group:
            people[IN_BAG, inside] = people[OUT_OF_BAG, outside] = person
            inside += counts[person] != 0
            outside += counts[person] == 0
    for output in range(len(truth.values)):
        for person in truth.people:
            entry = truth.values[output, person] << COUNT_BITS | counts[person]
            growth.outputs.entries[output, person] = entry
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
def _is_mixed(truth: Truth, members: np.ndarray, weight: int, growth: Growth) -> bool:
    """Set a node's mean outputs, and tell whether it is large and varied enough to be split."""
    varies = False
    for output in range(len(truth.values)):
        values, total = truth.values[output], 0
        for person in members:
            total += np.int64(values[person]) * growth.counts[person]
            varies |= values[person] != values[members[0]]
        growth.outputs.means[output] = total / weight
    return varies and (len(truth.values) > 1 or weight > SMALL_NODE)


@inner_kernel
def _commonest(shares: np.ndarray, state: np.ndarray) -> int:
    """Return the class with the largest share, or of equal ones any."""
    best, equals = 0, 1
    for label in range(1, len(shares)):
        if shares[label] > shares[best]:
            best, equals = label, 1
        elif shares[label] == shares[best] and shares[best] > 0:
            equals += 1
            best = label if draw_below(state, np.int64(equals)) == 0 else best
    return best


@inner_kernel
def _grow(
    values: np.ndarray,
    truth: Truth,
    search: Search,
    growth: Growth,
    tree: Nodes,
    votes: np.ndarray,
    state: np.ndarray,
) -> int:
    """Split until nodes are pure or their candidates constant. Return the number of nodes."""
    node, size, outputs = np.int64(0), 1, growth.outputs
    is_binary, is_score = len(truth.values) == 0, len(truth.values) == 1
    while node < size:
        members = growth.people[_reaching(growth, node, np.int64(IN_BAG))]
        weight = balance = np.int64(0)
        for person in members:
            weight += abs(growth.counts[person])
            balance += growth.counts[person]
        column, below, above = LEAF, 0, 0
        if abs(balance) < weight if is_binary else _is_mixed(truth, members, weight, growth):
            column, below, above = find_split(
                search, members, growth.counts, weight, balance, outputs, state
            )
        tree.column[node] = column
        if column == LEAF:
            if is_binary:
                label = draw_below(state, np.int64(2)) if balance == 0 else np.int64(balance > 0)
            else:
                label = _commonest(outputs.means, state)
            tree.left[node], tree.threshold[node] = label, outputs.means[0] if is_score else 0
            for part in range(OUT_OF_BAG, HELD_OUT + 1):
                for person in growth.people[_reaching(growth, node, part)]:
                    growth.verdict[person] = node
                    votes[person, label] += tree.threshold[node] if is_score else 1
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
    """Return the leaf of a participant who has the donor's value in one column."""
    while tree.column[node] != LEAF:
        column = tree.column[node]
        value = values[column, donor if column == swapped else person]
        node = tree.left[node] + (value > tree.threshold[node])
    return node


@inner_kernel
def _loss(truth: Truth, tree: Nodes, leaf: int, person: int) -> float:
    """Return a leaf's squared error for a score, and otherwise 1 if its class is wrong."""
    if len(truth.values) == 1:
        return (np.float64(tree.threshold[leaf]) - truth.values[0, person]) ** 2
    return np.float64(tree.left[leaf] != truth.labels[person])


@inner_kernel
def _add_importance(
    values: np.ndarray,
    truth: Truth,
    growth: Growth,
    tree: Nodes,
    size: int,
    importance: np.ndarray,
    state: np.ndarray,
) -> None:
    """Add the out-of-bag loss, with all classes weighing equally, of permuting each column.

    Only those who reach a node that uses the column can change leaf, so only they draw a donor.
    """
    outside, labels, present = growth.spans[0, OUT_OF_BAG, 1], truth.labels, 0
    worth, lost = growth.by_class[0], growth.by_class[1]
    for label in range(len(worth)):
        worth[label] = 0
    for i in range(outside):
        person = growth.donors[i] = growth.people[OUT_OF_BAG, i]
        present += worth[labels[person]] == 0
        worth[labels[person]] += 1
    for label in range(len(worth)):
        worth[label] = 1 / max(present * worth[label], 1)
    for node in range(size):
        column, above = tree.column[node], node
        if column == LEAF:
            continue
        while above > 0 and tree.column[growth.parent[above]] != column:
            above = growth.parent[above]
        if above > 0:  # an ancestor has the same column, and has counted these participants
            continue
        for used, person in enumerate(growth.people[_reaching(growth, node, np.int64(OUT_OF_BAG))]):
            donor = draw_unused(state, growth.donors, used, outside)
            leaf, before = (
                _descend(values, tree, node, person, column, donor),
                growth.verdict[person],
            )
            change = _loss(truth, tree, leaf, person) - _loss(truth, tree, before, person)
            lost[labels[person]] += change
        total = 0.0
        for label in range(len(worth)):
            total += lost[label] * worth[label]
            lost[label] = 0
        importance[column] += total


@borrowing_kernel
def grow_forest(
    values: np.ndarray,
    truth: Truth,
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

    ``values`` is (p, n) float32. Unless ``keep`` is set, each tree overwrites the last.
    """
    root = 0
    for number in range(len(roots)):
        roots[number] = root
        tree = Nodes(nodes.column[root:], nodes.threshold[root:], nodes.left[root:])
        _draw_bag(truth, held_out, growth, state)
        size = _grow(values, truth, search, growth, tree, tally.votes, state)
        _add_importance(values, truth, growth, tree, size, tally.importance, state)
        root += size if keep else 0
    return root


@kernel
def count_votes(values: np.ndarray, nodes: Nodes, roots: np.ndarray, votes: np.ndarray) -> None:
    """Add each tree's vote to ``votes``, as in :class:`Tally`, for (p, n) float32 values."""
    for root in roots:
        tree = Nodes(nodes.column[root:], nodes.threshold[root:], nodes.left[root:])
        for person in range(len(votes)):
            who = np.uint32(person)
            leaf = _descend(values, tree, np.int64(0), who, np.int32(LEAF), who)
            votes[person, tree.left[leaf]] += tree.threshold[leaf] if votes.shape[1] == 1 else 1
