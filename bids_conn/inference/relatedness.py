"""Whether the members of small sets, such as families, have more alike connectomes than others."""

import numpy as np
import pandas as pd

#: In standard deviations under no effect. Of 200 idle columns, one passes in under 1% of studies.
LEAST_Z = 4.0
#: Each person is compared with so many of those who follow them.
_NEIGHBOURS = 8


class Relatedness:
    """The (people, edges) values of one connectome, less each site's mean."""

    def __init__(self, values: np.ndarray, sites: np.ndarray) -> None:
        centred = values.astype(np.float32)
        for site in np.unique(sites):
            centred[sites == site] -= centred[sites == site].mean(axis=0)
        centred /= np.maximum(centred.std(axis=0), 1e-12)
        centred -= centred.mean(axis=1, keepdims=True)
        centred /= np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-12)
        self._patterns, self._sites = centred, sites

    def z_score(self, sets: pd.Series) -> float:
        """Return the rank-sum z of the correlations within sets, against those between sets.

        Ranks are taken within each site (van Elteren's test). Only sets that are next to each other
        in sorted order are compared. So an age in months is no family: people of one age are no
        more alike than those a month apart.
        """
        codes = pd.factorize(sets, sort=True)[0]
        order = np.lexsort((codes, self._sites))
        order = order[codes[order] >= 0]
        patterns, codes, sites = self._patterns[order], codes[order], self._sites[order]
        lags = range(1, 1 + _NEIGHBOURS)
        pairs = pd.DataFrame(
            {
                "alike": np.concatenate([np.vecdot(patterns[k:], patterns[:-k]) for k in lags]),
                "is_related": np.concatenate([codes[k:] == codes[:-k] for k in lags]),
                "site": np.concatenate(
                    [np.where(sites[k:] == sites[:-k], sites[k:], np.nan) for k in lags]
                ),
            }
        ).dropna()
        by_site = pairs.groupby("site")
        ranks = by_site["alike"].rank() / (by_site["alike"].transform("size") + 1)
        share = by_site["is_related"].transform("mean")
        spread = np.sqrt((share * (1 - share)).sum() / 12)
        return float(((pairs["is_related"] - share) * ranks).sum() / spread) if spread else 0.0
