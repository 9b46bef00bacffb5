"""Match the rows of pandas objects by their index, which scikit-learn ignores."""

from typing import Any

import pandas as pd
from pandas.api.types import is_numeric_dtype


def in_order_of(reference: Any, values: Any, name: str) -> Any:
    """Return ``values`` with the rows of ``reference``, if both have an index of ids.

    Raises
    ------
    ValueError
        If the two indexes are of different people, or could be read in two ways.
    """
    if not all(isinstance(each, pd.Series | pd.DataFrame) for each in (reference, values)):
        return values
    wanted, own = reference.index, values.index
    if own.equals(wanted):
        return values
    has_everyone = own.is_unique and wanted.isin(own).all()
    # Row numbers that were shuffled may be ids, or only what sorting the table left behind.
    only_counts = len(own) == len(wanted) and any(
        index.equals(pd.RangeIndex(len(index))) for index in (wanted, own)
    )
    if has_everyone and not only_counts:
        return values.loc[wanted]
    if not has_everyone and (only_counts or is_numeric_dtype(own) != is_numeric_dtype(wanted)):
        return values
    cause = "is in another order" if has_everyone else "lacks some of the ids, or repeats one"
    raise ValueError(
        f"The index of {name} {cause}, so its rows cannot be matched to the participants. Give "
        f"{name}.loc[X.index] to match them by index, or {name}.to_numpy() to match by position."
    )
