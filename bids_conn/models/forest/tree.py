"""Grow trees, collect their votes, and measure what each column adds out of bag."""

from typing import NamedTuple

import numpy as np

from bids_conn.kernels.jit import borrowing_kernel, inner_kernel, kernel
from bids_conn.kernels.vectors import LANES, prefetch
from bids_conn.models.forest.bins import list_entries
from bids_conn.models.forest.split import (
    COUNT_BITS,
    PREFETCHED,
    Outputs,
    Search,
    draw_below,
    draw_unused,
    find_binned_split,
    find_split,
)

LEAF = -1
#: For a score, a node of at most this many draws is a leaf.
SMALL_NODE = 5
# A participant's part in one tree.
IN_BAG, OUT_OF_BAG, HELD_OUT = range(3)
# A node's column is used again below it, or was used above it.
_IS_REPEATED, _REPEATS = 1, 2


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
    spare: np.ndarray  #: (n,) uint32 room for those who go right
    spans: np.ndarray  #: (nodes, 3, 2) where they start and stop
    parent: np.ndarray  #: (nodes,)
    verdict: np.ndarray  #: (n,) the leaf that each participant reaches
    donors: np.ndarray  #: (n,) uint32 the out-of-bag participants, shuffled
    repeats: np.ndarray  #: (nodes,) 0, _IS_REPEATED or _REPEATS
    moved: np.ndarray  #: (n, 3) uint32 the node, participant and donor of those who descend anew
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
def _divide(growth: Growth, node: int, left: int, part: int, keys: np.ndarray, most: float) -> None:
    """Hand one part of a node's participants to its children: to the left, up to some key.

    Their order is kept, so they stay class by class.
    """
    people, spare, (start, stop) = growth.people[part], growth.spare, growth.spans[node, part]
    middle, waiting = np.uint64(start), np.uint64(0)
    for i in range(np.uint64(start), np.uint64(stop)):
        person = people[middle] = spare[waiting] = people[i]
        goes_left = np.uint64(keys[person] <= most)
        middle, waiting = middle + goes_left, waiting + np.uint64(1) - goes_left
    for i in range(waiting):
        people[middle + i] = spare[i]
    growth.spans[left, part, 0], growth.spans[left, part, 1] = start, middle
    growth.spans[left + 1, part, 0], growth.spans[left + 1, part, 1] = middle, stop


@inner_kernel
def _midpoint(values: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.float32:
    """Return a threshold halfway between two sets of participants, and under the upper one."""
    lower, upper = values[left[0]], values[right[0]]
    for person in left:
        lower = values[person] if values[person] > lower else lower
    for person in right:
        upper = values[person] if values[person] < upper else upper
    middle = np.float32((np.float64(lower) + np.float64(upper)) / 2)
    return middle if middle < upper else lower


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
def _branch(
    values: np.ndarray, ranks: np.ndarray, growth: Growth, tree: Nodes, node: int, below: int
) -> None:
    """Give a node its threshold, just above a rank, and its children their participants."""
    column, left, bag = tree.column[node], np.int64(tree.left[node]), np.int64(IN_BAG)
    _divide(growth, node, left, bag, ranks[column], below)
    sides = _reaching(growth, left, bag), _reaching(growth, left + 1, bag)
    threshold = _midpoint(values[column], growth.people[sides[0]], growth.people[sides[1]])
    for part in range(OUT_OF_BAG, HELD_OUT + 1):
        _divide(growth, node, left, part, values[column], threshold)
    tree.threshold[node] = threshold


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
    # A node branches only after the next has been searched, so that its column has arrived.
    waiting, its_rank = np.int64(-1), np.int64(0)
    while node < size:
        if waiting >= 0 and node >= tree.left[waiting]:
            _branch(values, search.ranks, growth, tree, waiting, its_rank)
            waiting = np.int64(-1)
        members = growth.people[_reaching(growth, node, np.int64(IN_BAG))]
        weight = balance = np.int64(0)
        for person in members:
            weight += abs(growth.counts[person])
            balance += growth.counts[person]
        column, below = LEAF, 0
        if abs(balance) < weight if is_binary else _is_mixed(truth, members, weight, growth):
            if len(members) > search.most_sorted:
                entries = list_entries(
                    search.histogram,
                    members,
                    growth.counts,
                    truth.labels,
                    truth.values,
                    outputs.means,
                    weight,
                    balance,
                )
                column, below = find_binned_split(search, members, entries, weight, is_score, state)
            # Where no bin separates the members, their ranks may.
            if column == LEAF:
                column, below = find_split(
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
            for at in range(0, min(values.shape[1], 4 * PREFETCHED), 4 * LANES):
                prefetch(search.ranks, (column, at))
                for quarter in range(4):
                    prefetch(values, (column, at + quarter * LANES))
            if waiting >= 0:
                _branch(values, search.ranks, growth, tree, waiting, its_rank)
            tree.left[node], waiting, its_rank = size, node, np.int64(below)
            growth.parent[size] = growth.parent[size + 1] = node
            size += 2
        node += 1
    return size


@inner_kernel
def _descend(values: np.ndarray, tree: Nodes, moved: np.ndarray, count: int, swapped: int) -> None:
    """Take some participants to their leaves, each with a donor's value in one column.

    They go a level at a time, so that one's wait for memory overlaps with the others'.
    """
    while count:
        going = 0
        for i in range(count):
            node, person, donor = moved[i, 0], moved[i, 1], moved[i, 2]
            column = tree.column[node]
            value = values[column, donor if column == swapped else person]
            node = tree.left[node] + (value > tree.threshold[node])
            # Those who go on gather at the front.
            for part in range(3):
                moved[i, part] = moved[going, part]
            moved[going, 0], moved[going, 1], moved[going, 2] = node, person, donor
            going += tree.column[node] != LEAF
        count = going


@inner_kernel
def _loss(truth: Truth, tree: Nodes, leaf: int, person: int) -> float:
    """Return a leaf's squared error for a score, and otherwise 1 if its class is wrong."""
    if len(truth.values) == 1:
        return (np.float64(tree.threshold[leaf]) - truth.values[0, person]) ** 2
    return np.float64(tree.left[leaf] != truth.labels[person])


@inner_kernel
def _find_repeats(tree: Nodes, growth: Growth, size: int) -> None:
    """Mark the nodes that use an ancestor's column, and the first such ancestor."""
    for node in range(size):
        growth.repeats[node], above = 0, node
        while above > 0 and tree.column[node] != LEAF:
            above = growth.parent[above]
            if tree.column[above] == tree.column[node]:
                growth.repeats[node] = _REPEATS
                growth.repeats[above] = max(growth.repeats[above], _IS_REPEATED)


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

    Only those who reach the first node that uses the column can change leaf, so only they draw a
    donor.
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
    _find_repeats(tree, growth, size)
    for node in range(size):
        column, moved, count = tree.column[node], growth.moved, 0
        if column == LEAF or growth.repeats[node] == _REPEATS:
            continue
        own, threshold = values[column], tree.threshold[node]
        for used, person in enumerate(growth.people[_reaching(growth, node, np.int64(OUT_OF_BAG))]):
            donor = draw_unused(state, growth.donors, used, outside)
            moved[count, 0], moved[count, 1], moved[count, 2] = node, person, donor
            # Whoever goes the same way here reaches the same leaf, unless the column comes again.
            turns = (own[donor] > threshold) != (own[person] > threshold)
            count += turns | (growth.repeats[node] == _IS_REPEATED)
        _descend(values, tree, moved, count, column)
        for i in range(count):
            leaf, person = moved[i, 0], moved[i, 1]
            before = _loss(truth, tree, growth.verdict[person], person)
            lost[labels[person]] += _loss(truth, tree, leaf, person) - before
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
    root: int,
) -> int:
    """Grow a tree for each entry of ``roots``, from node ``root`` on. Return the next free one.

    ``values`` is (p, n) float32. Unless ``keep`` is set, each tree overwrites the last.
    """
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
            leaf = 0
            while tree.column[leaf] != LEAF:
                leaf = tree.left[leaf] + (values[tree.column[leaf], person] > tree.threshold[leaf])
            votes[person, tree.left[leaf]] += tree.threshold[leaf] if votes.shape[1] == 1 else 1
