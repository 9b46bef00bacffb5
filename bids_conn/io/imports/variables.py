"""Files of named variables: MATLAB's, of any version, and NumPy's ``.npz``."""

import math
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from bids_conn.errors import DataError, UsageError, listed, suggest
from bids_conn.io.imports.source import Source
from bids_conn.io.tables.numeric import array_header

#: An array, or the 2-D arrays of a cell array.
Values = np.ndarray | list[np.ndarray]


def stated_sizes(source: Source) -> list[tuple[tuple[int, ...], int]]:
    """Return each wanted variable's shape and its bytes in memory, from the headers alone."""
    from pymatreader import whosmat

    sizes = {}
    with _reading(source.path):
        if _is_npz(source.path):
            with zipfile.ZipFile(source.path) as archive:
                for member in archive.infolist():
                    with archive.open(member) as stream:
                        shape = array_header(stream)[0]
                    sizes[Path(member.filename).stem] = shape, member.file_size
        else:
            for name, shape, _ in whosmat(source.path):
                sizes[name] = tuple(shape), 8 * math.prod(shape)
    wanted = source.variable.partition(".")[0]
    return [sizes[wanted]] if wanted in sizes else [*sizes.values()]


def read_variables(source: Source) -> dict[str, Any]:
    """Return the variables by name, and a structure's fields as ``structure.field``.

    If the source names a variable, the file's other large arrays are left unread.
    """
    from pymatreader import read_mat, whosmat

    wanted = source.variable.partition(".")[0]
    with _reading(source.path):
        if _is_npz(source.path):
            with np.load(source.path) as archive:
                return dict(_flattened(archive))
        names = [
            name
            for name, shape, _ in (whosmat(source.path) if wanted else [])
            if name == wanted or min(shape) < 2 or math.prod(shape) < 2**20
        ]
        return dict(_flattened(read_mat(source.path, names or None)))


def choose_variable(
    source: Source, variables: dict[str, Any], fits: Callable[[Values], int], what: str
) -> str:
    """Return the variable that was named, or else the only one that ``fits`` best; 0 is no fit."""
    arrays = {name: value for name, value in variables.items() if _is_numeric(value)}
    held = listed(f"{name} ({shape_of(value)})" for name, value in arrays.items())
    if source.variable and source.variable not in arrays:
        raise UsageError(
            f"{source.path} has no array of numbers called {source.variable}. "
            + suggest(source.variable, arrays)
        )
    if source.variable:
        return source.variable
    scores = {name: fits(value) for name, value in arrays.items()}
    best = [name for name, score in scores.items() if score == max(1, *scores.values())]
    if not best:
        raise DataError(
            f"{source.path} has no variable with {what}. Its arrays of numbers are: {held}. "
            "Check that it is the right file."
        )
    if len(best) > 1:
        raise UsageError(
            f"{source.path} has several variables that could hold {what}: {listed(sorted(best))}. "
            f"Name one after the template, as in 'FILE{source.path.suffix}:{min(best)}'."
        )
    return best[0]


def texts_called(variables: dict[str, Any], pattern: str) -> list[str] | None:
    """Return the only list of text whose variable's name matches."""
    found = [
        [text.strip() for text in value]
        for name, value in variables.items()
        if re.fullmatch(pattern, name.rpartition(".")[2], re.IGNORECASE)
        and isinstance(value, list)
        and all(isinstance(text, str) for text in value)
    ]
    return found[0] if len(found) == 1 else None


def shape_of(values: Values) -> str:
    """Write an array's size as MATLAB does."""
    if isinstance(values, list):
        return f"{len(values)} cells"
    return " × ".join(map(str, values.shape))


def _flattened(structure: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in structure.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        elif not name.startswith("__"):
            yield prefix + name, _plain(value)


def _plain(value: Any) -> Any:
    """Return an array of numbers without axes of length one, and anything else as a list."""
    if hasattr(value, "toarray"):
        return value.toarray()
    if isinstance(value, np.ndarray):
        value = value.squeeze()
        return value if value.dtype.kind in "biuf" or not value.ndim else _plain(list(value))
    return [_plain(each) for each in value] if isinstance(value, list) else value


def _is_numeric(value: Any) -> bool:
    if isinstance(value, list):
        # An empty cell is someone without data.
        are_tables = (isinstance(v, np.ndarray) and (v.ndim == 2 or not v.size) for v in value)
        return all(are_tables) and any(each.size for each in value)
    return isinstance(value, np.ndarray) and value.ndim > 1 and bool(value.size)


def _is_npz(path: Path) -> bool:
    return path.suffix.lower() == ".npz"


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # of objects, which are of no use here
            yield
    except MemoryError:
        raise
    # SciPy and HDF5 raise nearly every class of exception for a damaged file.
    except Exception as error:
        kind = "NumPy arrays" if _is_npz(path) else "a MATLAB file"
        raise DataError(
            f"{path} cannot be read as {kind} ({error}). Copy it again, or save it with plain "
            "arrays of numbers."
        ) from error
