"""Files of named variables: MATLAB's, of any version, and NumPy's ``.npz``."""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from bids_conn.errors import DataError, UsageError, listed, suggest
from bids_conn.io.imports.source import Source
from bids_conn.io.imports.variable_sizes import StoredVariable, stored_variables
from bids_conn.runtime import limits

#: An array, or the 2-D arrays of a cell array. A matrix may be sparse.
Values = Any
#: No list of names or ids takes more bytes.
_LONGEST_LIST = 2**23


def needed_variables(source: Source) -> list[StoredVariable]:
    """Return the variables that may hold the source's numbers, or name its nodes or people.

    They are refused if one scan's are past the limit for a table.
    """
    with _reading(source.path):
        stored = [each for each in stored_variables(source.path) if each.name]
    wanted = source.variable.partition(".")[0]

    def may_hold_numbers(variable: StoredVariable) -> bool:
        is_vector = variable.kind == "array" and sum(side > 1 for side in variable.shape) < 2
        return variable.name == wanted if wanted else not is_vector

    needed = [
        each
        for each in stored
        if each.size < _LONGEST_LIST or each.kind == "structure" or may_hold_numbers(each)
    ]
    if not source.people and bytes_of(needed, source) > limits.MAX_TABLE_BYTES:
        raise DataError(
            f"{source.path} holds more than {limits.MAX_TABLE_BYTES // 2**20} MiB, the limit for a "
            f"table, the most in {max(needed, key=lambda each: each.size).name}. Name the variable "
            "that you want after the template, or save it in a file of its own."
        )
    return needed


def bytes_of(variables: list[StoredVariable], source: Source) -> int:
    """Return what variables take in memory. One scan's whole numbers become floats at once."""
    return sum(
        max(each.size, 8 * math.prod(each.shape) * (each.kind == "array" and not source.people))
        for each in variables
    )


def read_variables(source: Source) -> dict[str, Any]:
    """Return the needed variables by name, and a structure's fields as ``structure.field``.

    One that cannot be read, as MATLAB's ``string``, is None.
    """
    from pymatreader import read_mat

    needed = needed_variables(source)
    names = [each.name for each in needed if each.kind != "object"]
    with _reading(source.path):
        if _is_npz(source.path):
            with np.load(source.path) as archive:
                return {name: _plain(archive[name]) for name in names}
        held = dict(_flattened(read_mat(source.path, names))) if names else {}
    return dict.fromkeys(each.name for each in needed if each.kind == "object") | held


def as_floats(values: Any, source: Source) -> np.ndarray:
    """Return a copy of one scan's numbers, with the zeros of a sparse matrix filled in."""
    if not _is_sparse(values):
        return np.array(values, dtype=float)
    limits.check_node_count(max(values.shape), str(source))
    return values.toarray().astype(float, copy=False)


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


def lists_beside(variables: dict[str, Any], chosen: str) -> dict[str, list]:
    """Return the lists of text or whole numbers, as text, led by those of the chosen structure.

    One that cannot be read is empty.
    """
    structure, _, field = chosen.rpartition(".")
    lists = {}
    for name in sorted(variables, key=lambda name: (name.rpartition(".")[0] != structure, name)):
        # Another structure with the same field, such as the other group's, has lists of its own.
        twin = f"{name.rpartition('.')[0]}.{field}"
        texts = as_texts(variables[name])
        if texts is not None and (twin == chosen or twin not in variables):
            lists[name] = texts
    return lists


def as_texts(value: Any) -> list | None:
    """Return a list's entries as text, or a list of such lists; None for anything else.

    What could not be read gives an empty list.
    """
    if value is None or (isinstance(value, list) and any(each is None for each in value)):
        return []
    if isinstance(value, np.ndarray) and value.ndim == 1 and value.size < _LONGEST_LIST // 8:
        # DSI Studio saves its names as the bytes of their lines.
        is_text = value.dtype == np.uint8 and value.tobytes().rstrip(b"\0").endswith(b"\n")
        is_text = is_text and bool(
            np.isin(value[value < 32], (0, 10, 13)).all() and value.max() > 47
        )
        value = value.tobytes().decode(errors="replace") if is_text else value.tolist()
    if isinstance(value, str):
        return [line.strip() for line in value.rstrip("\0").splitlines()] if "\n" in value else None
    if not isinstance(value, list) or not value:
        return None
    if None not in (texts := [_as_text(each) for each in value]):
        return texts
    # Someone without data has no names either.
    nested = [[] if text == "" else as_texts(each) for each, text in zip(value, texts, strict=True)]
    return None if None in nested else nested


def _as_text(entry: Any) -> str | None:
    if isinstance(entry, np.ndarray | np.generic) and entry.size < 2:
        entry = entry.item() if entry.size else ""
    if isinstance(entry, bytes):
        entry = entry.decode(errors="replace")
    if isinstance(entry, int | float):
        return str(int(entry)) if entry % 1 == 0 else "n/a" if math.isnan(entry) else None
    return entry.strip() if isinstance(entry, str) else None


def unreadable(source: Source, name: str) -> DataError:
    """Return the refusal of a file whose names or ids are in a class that only MATLAB reads."""
    return DataError(
        f"{source.path} has '{name}' as a MATLAB string or table, which cannot be read, so the "
        "order cannot be checked. Save it as a cell array of text, with cellstr()."
    )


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
    if isinstance(value, np.ndarray):
        value = value.squeeze()
        return value if value.dtype.kind in "biuf" or not value.ndim else _plain(list(value))
    return [_plain(each) for each in value] if isinstance(value, list) else value


def _is_numeric(value: Any) -> bool:
    if isinstance(value, list):
        # An empty cell is someone without data.
        are_tables = (_is_array(v) and (v.ndim == 2 or not v.size) for v in value)
        return all(are_tables) and any(each.size for each in value)
    return _is_array(value) and value.ndim > 1 and 0 not in value.shape


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or _is_sparse(value)


def _is_sparse(value: Any) -> bool:
    return hasattr(value, "toarray")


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
