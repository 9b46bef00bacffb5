"""Random draws for kernels, from SplitMix64 (Steele, Lea and Flood 2014)."""

import numpy as np

from bids_conn.kernels.jit import inner_kernel


@inner_kernel
def draw_below(state: np.ndarray, bound: int) -> np.int64:
    """Return an integer from 0 to ``bound`` − 1, and advance the (1,) uint64 state."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    mixed = (state[0] ^ (state[0] >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    mixed ^= mixed >> np.uint64(31)
    # 40 random bits leave 24 for the bound.
    return np.int64(((mixed >> np.uint64(24)) * np.uint64(bound)) >> np.uint64(40))


@inner_kernel
def draw_unused(state: np.ndarray, pool: np.ndarray, used: int, size: int) -> int:
    """Draw from ``pool[used:size]``, and move the draw to position ``used``."""
    place, front = np.uint64(used + draw_below(state, size - used)), np.uint64(used)
    pool[front], pool[place] = pool[place], pool[front]
    return pool[front]
