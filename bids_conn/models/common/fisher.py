"""Fisher's exact test of each edge's colouring against the class.

A 2 × k table has colour totals m_j, of which a_j are in one class. Given the margins, its
probability is proportional to its weight, the product of the binomial coefficients C(m_j, a_j).
p is the probability of all tables that weigh no more than the observed one.

Tables are enumerated as a tree, one colour a level, and a branch whose heaviest table is light
enough is added whole (Mehta and Patel 1983). A tree that could have more than ``EXACT_BRANCHES``
branches is not walked: see :mod:`.fisher_saddlepoint`.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from bids_conn.kernels.jit import borrowing_kernel, inner_kernel
from bids_conn.models.common.fisher_saddlepoint import approximate_p, log_choose

#: p is exact if all colours but the two commonest can be filled in at most this many ways.
EXACT_BRANCHES = 20_000
_TIE = 1e-7  # log weights closer than this are equal


class _Tree(NamedTuple):
    """Scratch space for one table's enumeration, with one entry a level."""

    #: The colours' totals in rising order, and a table's a_j.
    totals: np.ndarray
    table: np.ndarray
    #: (colours, n + 1): the largest log weight of colours j onwards, by their sum of a.
    heaviest: np.ndarray
    #: The participants of colours j onwards, and how many of them are in the class.
    people: np.ndarray
    members: np.ndarray
    #: The log weight of the colours before j.
    weight: np.ndarray
    #: The next and the last a_j whose branch must be opened.
    next: np.ndarray
    last: np.ndarray


def fisher_p(colours: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return each edge's two-sided p. An edge of one colour has p = 1.

    Parameters
    ----------
    colours : (participants, edges) non-negative int
    labels : (participants,) array of 0 and 1

    Returns
    -------
    (edges,) float64
    """
    return _p_up_to(colours, labels, np.inf)


def fisher_passes(colours: np.ndarray, labels: np.ndarray, level: float) -> np.ndarray:
    """Return ``fisher_p(colours, labels) < level``, leaving each sum once it reaches ``level``."""
    return _p_up_to(colours, labels, level) < level


def _p_up_to(colours: np.ndarray, labels: np.ndarray, enough: float) -> np.ndarray:
    """Return p where it is below ``enough``, and elsewhere some value between the two."""
    colours = np.ascontiguousarray(colours, dtype=np.int8)
    in_class = np.asarray(labels) != 0
    n = len(in_class)
    if colours.shape[0] != n or colours.min(initial=0) < 0:
        raise ValueError("Colours must be numbered from 0, with one row for each label.")
    if 2 * in_class.sum() > n:
        in_class = ~in_class
    k = int(colours.max(initial=0)) + 1
    counts = np.zeros((2, k, colours.shape[1]), dtype=np.int32)
    _count(colours, in_class.view(np.uint8), counts)
    totals, table, people, members, following, last = np.zeros((6, k + 1), dtype=np.int64)
    tree = _Tree(totals, table, np.empty((k, n + 1)), people, members, np.zeros(k), following, last)
    p = np.ones(colours.shape[1])
    _test_edges(counts, gammaln(np.arange(n + 1) + 1.0), float(enough), tree, p)
    return p


@borrowing_kernel
def _count(colours: np.ndarray, classes: np.ndarray, counts: np.ndarray) -> None:
    for row in range(len(colours)):
        for colour in range(counts.shape[1]):
            for edge in range(colours.shape[1]):
                counts[classes[row], colour, edge] += colours[row, edge] == colour


@borrowing_kernel
def _test_edges(
    counts: np.ndarray, log_factorial: np.ndarray, enough: float, tree: _Tree, p: np.ndarray
) -> None:
    totals = tree.totals
    for edge in range(len(p)):
        k, members, observed = 0, 0, 0.0
        for colour in range(counts.shape[1]):
            total = counts[0, colour, edge] + counts[1, colour, edge]
            if total > 0:
                members += counts[1, colour, edge]
                observed += log_choose(log_factorial, total, np.int64(counts[1, colour, edge]))
                place = k
                while place > 0 and totals[place - 1] > total:
                    totals[place] = totals[place - 1]
                    place -= 1
                totals[place] = total
                k += 1
        if k > 1 and members > 0:
            p[edge] = min(
                _test_table(totals[:k], members, observed, log_factorial, enough, tree), 1
            )


@inner_kernel
def _test_table(
    totals: np.ndarray,
    members: int,
    observed: float,
    log_factorial: np.ndarray,
    enough: float,
    tree: _Tree,
) -> float:
    deviance = 2 * (_heaviest(totals, members, log_factorial, tree.table) - observed)
    if deviance <= 2 * _TIE:
        return 1.0
    if _branches(totals, members) > EXACT_BRANCHES:
        return approximate_p(totals, members, observed, deviance, log_factorial, enough)
    floor = _one_tail(totals, members, observed, deviance, log_factorial, tree.table)
    if floor >= enough:
        return floor
    _fill_heaviest(totals, members, log_factorial, tree)
    return max(floor, _exact_p(totals, members, observed + _TIE, log_factorial, enough, tree))


@inner_kernel
def _heaviest(
    totals: np.ndarray, members: int, log_factorial: np.ndarray, table: np.ndarray
) -> float:
    """Return the largest log weight: round shares down, then add members where they gain most."""
    k, room, left = len(totals), 0, members
    for total in totals:
        room += total + 1
    for colour in range(k):
        table[colour] = (totals[colour] + 1) * members // room
        left -= table[colour]
    for _ in range(left):
        best = 0
        for colour in range(1, k):
            if (totals[colour] + 1) * (table[best] + 1) > (totals[best] + 1) * (table[colour] + 1):
                best = colour
        table[best] += 1
    weight = 0.0
    for colour in range(k):
        weight += log_choose(log_factorial, totals[colour], table[colour])
    return weight


@inner_kernel
def _one_tail(
    totals: np.ndarray,
    members: int,
    observed: float,
    deviance: float,
    log_factorial: np.ndarray,
    table: np.ndarray,
) -> float:
    """Bound p from below: past some a_j of the commonest colour, every table is light enough."""
    n, own = len(log_factorial) - 1, totals[-1]
    mean = own * members / n
    first = int(mean + math.sqrt(deviance * mean * (1 - own / n) * (1 - members / n))) + 2
    if first > min(own, members):
        return 0.0
    rest = _heaviest(totals[:-1], members - first, log_factorial, table)
    before = _heaviest(totals[:-1], members - first + 1, log_factorial, table)
    weight = log_choose(log_factorial, own, first) + rest
    if weight > min(observed, log_choose(log_factorial, own, first - 1) + before):
        return 0.0
    offset = -log_choose(log_factorial, n, members)
    return _tail(log_factorial, own, n - own, members, first, offset)


@inner_kernel
def _branches(totals: np.ndarray, members: int) -> float:
    """Bound the ways to fill all colours but the last two, by their sizes and by the class's."""
    by_size, by_class = 1.0, 1.0
    for level in range(len(totals) - 2):
        by_size *= totals[level] + 1
        by_class *= (members + level + 1) / (level + 1)
    return min(by_size, by_class)


@inner_kernel
def _fill_heaviest(
    totals: np.ndarray, members: int, log_factorial: np.ndarray, tree: _Tree
) -> None:
    """Log weights are concave, so the heaviest table gives each member to whoever gains most."""
    heaviest, people = tree.heaviest, tree.people
    k = len(totals)
    people[k - 1] = totals[k - 1]
    for count in range(min(members, totals[k - 1]) + 1):
        heaviest[k - 1, count] = log_choose(log_factorial, totals[k - 1], count)
    for level in range(k - 2, -1, -1):
        people[level] = people[level + 1] + totals[level]
        heaviest[level, 0] = 0.0
        here = 0
        for count in range(1, min(members, people[level]) + 1):
            stay, take = -np.inf, -np.inf
            if count - here <= people[level + 1]:
                stay = log_choose(log_factorial, totals[level], here)
                stay += heaviest[level + 1, count - here]
            if here < totals[level]:
                take = log_choose(log_factorial, totals[level], here + 1)
                take += heaviest[level + 1, count - here - 1]
            here += take > stay
            heaviest[level, count] = max(stay, take)


@inner_kernel
def _tail(
    log_factorial: np.ndarray, own: int, rest: int, members: int, first: int, offset: float
) -> float:
    """Return exp(offset) times the sum of C(own, a) C(rest, members - a) over a ≥ first."""
    last = min(own, members)
    if first > last:
        return 0.0
    offset += log_choose(log_factorial, own, first)
    term = math.exp(offset + log_choose(log_factorial, rest, members - first))
    total = term
    for a in range(first, last):
        term *= ((own - a) * (members - a)) / ((a + 1) * (rest - members + a + 1))
        total += term
        if term <= 1e-13 * total:
            break
    return total


@inner_kernel
def _exact_p(
    totals: np.ndarray,
    members: int,
    limit: float,
    log_factorial: np.ndarray,
    enough: float,
    tree: _Tree,
) -> float:
    """Sum the probability of tables with log weight ≤ ``limit``, stopping at ``enough``."""
    _, _, heaviest, people, left, weight, following, last = tree
    log_all = log_choose(log_factorial, people[0], members)
    left[0] = members
    p, level = 0.0, 0
    while True:
        own, rest, count = totals[level], people[level + 1], left[level]
        room = limit - weight[level]
        # The branches that hold a heavier table form one run of a, from low to high.
        low, high = max(0, count - rest), min(own, count)
        while low < high and (
            log_choose(log_factorial, own, low) + heaviest[level + 1, count - low] <= room
        ):
            low += 1
        while high > low and (
            log_choose(log_factorial, own, high) + heaviest[level + 1, count - high] <= room
        ):
            high -= 1
        p += _tail(log_factorial, own, rest, count, high + 1, weight[level] - log_all)
        p += _tail(log_factorial, rest, own, count, count - low + 1, weight[level] - log_all)
        following[level], last[level] = low, high
        level = min(level, len(totals) - 3)
        while level >= 0 and following[level] > last[level]:
            level -= 1
        if level < 0 or p >= enough:
            return p
        a = following[level]
        following[level] += 1
        left[level + 1] = left[level] - a
        weight[level + 1] = weight[level] + log_choose(log_factorial, totals[level], a)
        level += 1
