"""Fisher's exact test of each edge's categories against the class.

A 2 × k table has colour totals m_j, of which a_j are in one class. Given the margins, its
probability is proportional to its weight, the product of the binomial coefficients C(m_j, a_j).
p is the probability of all tables that weigh no more than the observed one.

Tables are enumerated as a tree, one colour a level, and a branch whose heaviest table is light
enough is added whole (Mehta and Patel 1983). A tree that could have more than ``EXACT_BRANCHES``
branches is not walked: see :func:`approximate_p`.
"""

import math

import numpy as np
from scipy.special import gammaln

from bids_conn.kernels.jit import inner_kernel, kernel

#: p is exact if all colours but the two commonest can be filled in at most this many ways.
EXACT_BRANCHES = 20_000
_TIE = 1e-7  # log weights closer than this are equal


@inner_kernel
def log_choose(log_factorial: np.ndarray, total: int, chosen: int) -> float:
    """Return ln C(total, chosen), given ln 0!, ln 1! and so on."""
    return log_factorial[total] - log_factorial[chosen] - log_factorial[total - chosen]


@inner_kernel
def _tilted(
    totals: np.ndarray, power: float, log_odds: float, log_factorial: np.ndarray
) -> tuple[float, float, float, float, float, float]:
    """Give each a_j, independently, the weight C(m_j, a_j)^power · exp(log_odds · a_j).

    Returns the log of the total weight; then, for the table's log weight w and the sum a of the
    a_j, the means of w and a, var w, cov(w, a) and var a.
    """
    log_total = mean_w = mean_a = var_w = cov = var_a = 0.0
    for total in totals:
        peak = -np.inf
        for a in range(total + 1):
            peak = max(peak, power * log_choose(log_factorial, total, a) + log_odds * a)
        mass = sum_w = sum_a = sum_ww = sum_wa = sum_aa = 0.0
        for a in range(total + 1):
            w = log_choose(log_factorial, total, a)
            exponent = power * w + log_odds * a - peak
            if exponent > -25:
                share = math.exp(exponent)
                mass += share
                sum_w += share * w
                sum_a += share * a
                sum_ww += share * w * w
                sum_wa += share * w * a
                sum_aa += share * a * a
        log_total += peak + math.log(mass)
        mean_w += sum_w / mass
        mean_a += sum_a / mass
        var_w += (sum_ww - sum_w * sum_w / mass) / mass
        cov += (sum_wa - sum_w * sum_a / mass) / mass
        var_a += (sum_aa - sum_a * sum_a / mass) / mass
    return log_total, mean_w, mean_a, var_w, cov, var_a


@inner_kernel
def p_at_least(totals: np.ndarray, members: int, deviance: float) -> float:
    """Return a quick floor under p.

    The deviance, twice the log weight lost against the heaviest table, is roughly chi-square. The
    floor is under that p by a wide margin, and leaves out rare colours, which add less freedom.
    """
    n, common = totals.sum(), 0
    for total in totals:
        common += total * members * (n - members) >= n * n
    if common < 2:
        return 0.0
    spread = 2 / (9 * (common - 1))
    normal = ((deviance / (common - 1)) ** (1 / 3) - 1 + spread) / math.sqrt(spread)
    return (0.5 * math.erfc(normal / math.sqrt(2)) - 0.05) / 2


@inner_kernel
def approximate_p(
    totals: np.ndarray, members: int, observed: float, deviance: float, log_factorial: np.ndarray
) -> float:
    """Approximate p, in time linear in the number of participants.

    This is the double saddlepoint of the log weight given the class's size (Skovgaard 1987), which
    holds for rare colours and far in the tail.
    """
    n, floor = len(log_factorial) - 1, p_at_least(totals, members, deviance)
    freedom = len(totals) - 1
    null_odds = math.log(members / (n - members))
    null_height = n * math.log(n / (n - members)) - null_odds * members - observed
    power = freedom / deviance
    log_odds = power * null_odds
    lowest, curvature, step_power, step_odds = np.inf, 1.0, 0.0, 0.0
    for _ in range(60):  # Newton's method on a convex function, halving steps that overshoot
        log_total, w, a, var_w, cov, var_a = _tilted(
            totals, power + step_power, log_odds + step_odds, log_factorial
        )
        height = log_total - (power + step_power) * observed - (log_odds + step_odds) * members
        if not (height < lowest and var_w * var_a - cov * cov > 1e-6):
            step_power, step_odds = step_power / 2, step_odds / 2
            continue
        power, log_odds, lowest = power + step_power, log_odds + step_odds, height
        curvature = var_w * var_a - cov * cov
        step_power = (var_a * (observed - w) - cov * (members - a)) / curvature
        step_odds = (var_w * (members - a) - cov * (observed - w)) / curvature
        if step_power * (observed - w) + step_odds * (members - a) < 1e-9:
            break
    root = math.copysign(math.sqrt(2 * max(null_height - lowest, 0.0)), 1 - power)
    wald = (1 - power) * math.sqrt(curvature * n / (members * (n - members)))
    # The correction is 0/0 at the centre of the null distribution, where chi-square's serves.
    correction = math.log(wald / root) / root if abs(root) > 0.003 else math.sqrt(2 / (9 * freedom))
    p = 0.5 * math.erfc((root + correction) / math.sqrt(2))
    return max(p, floor, math.exp(observed - log_choose(log_factorial, n, members)))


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
    """Return p where it is below ``enough``, and elsewhere some value that is not."""
    colours = np.ascontiguousarray(colours, dtype=np.int8)
    in_class = np.asarray(labels) != 0
    if len(colours) != len(in_class) or colours.min(initial=0) < 0:
        raise ValueError("Colours must be numbered from 0, with one row for each label.")
    if 2 * in_class.sum() > len(in_class):
        in_class = ~in_class
    counts = np.zeros((2, int(colours.max(initial=0)) + 1, colours.shape[1]), dtype=np.int32)
    _count(colours, in_class.view(np.uint8), counts)
    return _test_edges(counts, gammaln(np.arange(len(in_class) + 1) + 1.0), float(enough))


@kernel
def _count(colours: np.ndarray, classes: np.ndarray, counts: np.ndarray) -> None:
    for row in range(len(colours)):
        for colour in range(counts.shape[1]):
            for edge in range(colours.shape[1]):
                counts[classes[row], colour, edge] += colours[row, edge] == colour


@kernel
def _test_edges(counts: np.ndarray, log_factorial: np.ndarray, enough: float) -> np.ndarray:
    """Test (2, colours, edges) counts."""
    p, members = np.ones(counts.shape[2]), counts[1, :, :1].sum()
    rising, table = np.zeros(counts.shape[1], np.int64), np.zeros(counts.shape[1], np.int64)
    for edge in range(len(p)):
        k, weight = 0, 0.0
        for colour in range(counts.shape[1]):
            total = counts[0, colour, edge] + counts[1, colour, edge]
            if total > 0:
                weight += log_choose(log_factorial, total, np.int64(counts[1, colour, edge]))
                place = k
                while place > 0 and rising[place - 1] > total:
                    rising[place] = rising[place - 1]
                    place -= 1
                rising[place] = total
                k += 1
        totals = rising[:k]
        deviance = 2 * (_heaviest(totals, members, log_factorial, table) - weight)
        if deviance <= 2 * _TIE or p_at_least(totals, members, deviance) >= enough:
            continue
        if _branches(totals, members) > EXACT_BRANCHES:
            p[edge] = approximate_p(totals, members, weight, deviance, log_factorial)
        else:
            p[edge] = _exact_p(totals, members, weight + _TIE, log_factorial, enough, table)
    return np.minimum(p, 1)


@inner_kernel
def _heaviest(
    totals: np.ndarray, members: int, log_factorial: np.ndarray, table: np.ndarray
) -> float:
    """Return the largest log weight: round shares down, then add members where they gain most."""
    room, left, weight = totals.sum() + len(totals), members, 0.0
    for colour, total in enumerate(totals):
        table[colour] = (total + 1) * members // room
        left -= table[colour]
        weight += log_choose(log_factorial, total, table[colour])
    for _ in range(left):
        weight += _add_member(totals, log_factorial, table)
    return weight


@inner_kernel
def _add_member(totals: np.ndarray, log_factorial: np.ndarray, table: np.ndarray) -> float:
    """Add a member to the colour where that gains most log weight, and return the gain."""
    best = 0
    for colour in range(1, len(totals)):
        if (totals[colour] + 1) * (table[best] + 1) > (totals[best] + 1) * (table[colour] + 1):
            best = colour
    table[best] += 1
    total, a = totals[best], table[best]
    return log_choose(log_factorial, total, a) - log_choose(log_factorial, total, a - 1)


@inner_kernel
def _branches(totals: np.ndarray, members: int) -> float:
    """Bound the ways to fill all colours but the last two, by their sizes and by the class's."""
    by_size, by_class = 1.0, 1.0
    for level in range(len(totals) - 2):
        by_size *= totals[level] + 1
        by_class *= (members + level + 1) / (level + 1)
    return min(by_size, by_class)


@inner_kernel
def _tail(
    log_factorial: np.ndarray, own: int, rest: int, members: int, first: int, offset: float
) -> float:
    """Return exp(offset) times the sum of C(own, a) C(rest, members - a) over a ≥ first."""
    last = min(own, members)
    if first > last:
        return 0.0
    offset += log_choose(log_factorial, own, first)
    total = term = math.exp(offset + log_choose(log_factorial, rest, members - first))
    for a in range(first, last):
        term *= ((own - a) * (members - a)) / ((a + 1) * (rest - members + a + 1))
        total += term
        if term <= 1e-13 * total:
            break
    return total


@kernel
def _exact_p(
    totals: np.ndarray,
    members: int,
    limit: float,
    log_factorial: np.ndarray,
    enough: float,
    table: np.ndarray,
) -> float:
    """Sum the probability of tables with log weight ≤ ``limit``, stopping at ``enough``."""
    heaviest = np.zeros((len(totals), members + 1))  # of the colours after each, by their members
    for level in range(len(totals) - 1):
        later, table[:] = totals[level + 1 :], 0
        for left in range(min(members, later.sum())):
            gain = _add_member(later, log_factorial, table)
            heaviest[level, left + 1] = heaviest[level, left] + gain
    p, branches = 0.0, [(0, members, 0.0)]
    log_all = log_choose(log_factorial, totals.sum(), members)
    while branches and p < enough:
        level, left, before = branches.pop()
        own, rest, room = totals[level], totals[level + 1 :].sum(), limit - before
        # The branches that hold a heavier table form one run of a, from low to high.
        low, high = max(0, left - rest), min(own, left)
        later = heaviest[level]
        while low < high and log_choose(log_factorial, own, low) + later[left - low] <= room:
            low += 1
        while high > low and log_choose(log_factorial, own, high) + later[left - high] <= room:
            high -= 1
        p += _tail(log_factorial, own, rest, left, high + 1, before - log_all)
        p += _tail(log_factorial, rest, own, left, left - low + 1, before - log_all)
        if level + 2 < len(totals):
            for a in range(low, high + 1):
                branches.append((level + 1, left - a, before + log_choose(log_factorial, own, a)))
    return p
