"""Fisher's p for tables that are too many to enumerate. The terms are those of :mod:`.fisher`."""

import math

import numpy as np

from bids_conn.kernels.jit import inner_kernel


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
