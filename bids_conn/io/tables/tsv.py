"""The TSV files that bids-conn writes, in which no text can pass for a formula."""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from bids_conn.errors import DataError
from bids_conn.io.files import require_file, write_text
from bids_conn.io.tables.cells import is_number

# Apostrophes that already lead a formula count as part of it, which makes escaping reversible.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def escape_formula(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run."""
    return f"'{text}" if _FORMULA.match(text) and not is_number(text) else text


def unescape_formula(text: str) -> str:
    """Undo :func:`escape_formula`."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def _format_cells(texts: Iterable[str]) -> list[str]:
    """Return text as cells of a TSV file: no formulas, and quoted where it must be."""
    cells = map(escape_formula, texts)
    return ['"' + c.replace('"', '""') + '"' if re.search(r'["\t\r\n]', c) else c for c in cells]


def write_table(path: Path, frame: pd.DataFrame) -> None:
    """Write a TSV file without the index, with ``n/a`` for missing values and no formulas."""
    safe = _map_text(frame, escape_formula)
    write_text(path, safe.to_csv(sep="\t", index=False, na_rep="n/a", lineterminator="\n"))


def read_table(path: Path, text_columns: Sequence[str] = ()) -> pd.DataFrame:
    """Read what :func:`write_table` wrote. ``text_columns`` stay text, so "01" and "NA" survive."""
    require_file(path)
    try:
        frame = pd.read_csv(
            path,
            sep="\t",
            dtype={escape_formula(column): str for column in text_columns},
            keep_default_na=False,
            na_values=["n/a"],
            low_memory=False,
        )
    except ValueError as error:
        raise DataError(f"{path} is damaged ({error}). Run the step that wrote it.") from error
    return _map_text(frame, unescape_formula)


def _map_text(frame: pd.DataFrame, change: Callable[[str], str]) -> pd.DataFrame:
    """Apply ``change`` to the header and to every text cell."""
    result = frame.copy()
    for column in frame.select_dtypes(exclude=["number", "bool"]):
        texts = [value for value in frame[column].unique() if isinstance(value, str)]
        changes = {text: new for text in texts if (new := change(text)) != text}
        if changes:
            result[column] = [changes.get(value, value) for value in frame[column]]
    return result.rename(columns=lambda name: change(str(name)))


def format_numbers(names: Sequence[str], values: np.ndarray, *, labelled: bool) -> str:
    """Return numbers under a header of node names, which also lead the rows if ``labelled``."""
    header = _format_cells(names)
    # One format call a row is several times quicker than pandas.
    pattern = "\t".join(["%.10g"] * len(names))
    lines = [(pattern % tuple(row)).replace("nan", "n/a") for row in values.tolist()]
    if labelled:
        lines = [f"{name}\t{line}" for name, line in zip(header, lines, strict=True)]
        header = ["Node", *header]
    return "\n".join(["\t".join(header), *lines, ""])
