"""The tables about pairs of networks."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from bids_conn.workflows.group.outputs.effects import Described, with_survival
from bids_conn.workflows.group.result import GroupResult


def network_tables(run: GroupResult) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield each connectome's part of ``networks``, and of ``percentiles`` for people's means."""
    design = run.study.design
    for planned, result in run.results.items():
        connectome, pairs, tests = planned.connectome, planned.analysis.networks, result.networks
        if pairs is None or tests.empty:
            continue
        # The tests of the means come first. The others have no direction and no effect size.
        names = tests[["network_a", "network_b"]].head(len(pairs.names)).assign(**connectome.key)
        means = pairs.means(run.edge_values[connectome])
        described = Described.create(names, means, connectome, design)
        table = tests.assign(**connectome.key).join(described.effects.drop(columns=names.columns))
        table = with_survival(table, run.survival.get((connectome, "pairs")))
        size = table[design.target.words.effect].abs()
        yield "networks", table.iloc[np.lexsort((-size, table["p_fwer"]))]
        yield "percentiles", described.percentiles(design.target, np.arange(len(names)))
