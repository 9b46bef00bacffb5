"""Files of named variables, MATLAB's of any version and NumPy's ``.npz``, sized before reading."""

import math
import struct
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from bids_conn.errors import DataError, UsageError, listed, suggest
from bids_conn.io.files import reading_as
from bids_conn.io.imports.source import Source
from bids_conn.io.tables.numeric import array_header
from bids_conn.runtime import limits

#: What an element of a cell array takes in Python, beyond its numbers.
_ELEMENT_BYTES = 300
#: MATLAB's codes for a compressed element, and for some classes of array.
_COMPRESSED, _CELL, _STRUCTURE, _OBJECT, _SPARSE, _OPAQUE = 15, 1, 2, 3, 5, 17
#: An array, or the 2-D arrays of a cell array. A matrix may be sparse.
Values = Any
#: No list of names or ids takes more bytes.
_LONGEST_LIST = 2**23
_Kind = Literal["array", "sparse", "cell", "structure", "object"]


class StoredVariable(NamedTuple):
    """What a header says of a variable. An ``object``, such as a table, cannot be read."""

    name: str
    shape: tuple[int, ...]
    #: Bytes in memory, with all that it contains.
    size: int
    kind: _Kind = "array"


def stored_variables(path: Path) -> list[StoredVariable]:
    """List a file's variables."""
    from scipy.io import whosmat
    from scipy.io.matlab import matfile_version

    if _is_npz(path):
        return [*_of_npz(path)]
    if version := matfile_version(path)[0]:
        return [*(_of_version_5 if version == 1 else _of_hdf5)(path)]
    return [StoredVariable(name, shape, 8 * math.prod(shape)) for name, shape, _ in whosmat(path)]


def _of_npz(path: Path) -> Iterator[StoredVariable]:
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            with archive.open(member) as stream:
                shape = array_header(stream)[0]
            yield StoredVariable(member.filename.removesuffix(".npy"), shape, member.file_size)


def _of_version_5(path: Path) -> Iterator[StoredVariable]:
    """SciPy's listing omits the unpacked length, which alone tells what a structure holds."""
    with path.open("rb") as file:
        order = "<" if file.read(128).endswith(b"IM") else ">"
        while tag := file.read(8):
            code, length = struct.unpack(f"{order}2I", tag)
            end, start = file.tell() + length, file.read(min(length, 2**12))
            if code == _COMPRESSED:
                start = zlib.decompressobj().decompress(start, 2**10)
            yield _described(start if code == _COMPRESSED else tag + start, order)
            file.seek(end)


def _described(start: bytes, order: str) -> StoredVariable:
    """Read the length, class, shape and name that a variable of version 5 begins with."""
    length, flags = struct.unpack_from(f"{order}4xI8xI", start)
    first, second = _element(start[24:], order)
    if (code := flags & 0xFF) == _OPAQUE:
        return StoredVariable(first.decode("latin1"), (1, 1), 0, "object")
    shape = struct.unpack(f"{order}{len(first) // 4}i", first)
    name = _element(second, order)[0].decode("latin1")
    if code in (_CELL, _STRUCTURE, _OBJECT):
        size = length + _ELEMENT_BYTES * math.prod(shape)
        return StoredVariable(name, shape, size, "cell" if code == _CELL else "structure")
    return StoredVariable(name, shape, length, "sparse" if code == _SPARSE else "array")


def _element(data: bytes, order: str) -> tuple[bytes, bytes]:
    """Return the content of the first element, and what follows it. A short one is in its tag."""
    code, length = struct.unpack_from(f"{order}2I", data)
    if short := code >> 16:
        return data[4 : 4 + short], data[8:]
    return data[8 : 8 + length], data[8 + 8 * math.ceil(length / 8) :]


def _of_hdf5(path: Path) -> Iterator[StoredVariable]:
    import h5py

    def size(item: Any) -> int:
        if isinstance(item, h5py.Group):
            return sum(map(size, item.values()))
        if item.dtype.kind != "O":
            return item.nbytes
        own = _ELEMENT_BYTES * item.size
        if own > limits.MAX_TABLE_BYTES:
            return own
        return own + sum(size(file[reference]) for reference in item[()].flat)

    with h5py.File(path, "r") as file:
        for name, item in file.items():
            if name.startswith("#"):
                continue
            if isinstance(item, h5py.Dataset):
                kind: _Kind = "cell" if item.dtype.kind == "O" else "array"
                yield StoredVariable(name, item.shape[::-1], size(item), kind)
            else:
                kind = "sparse" if "MATLAB_sparse" in item.attrs else "structure"
                yield StoredVariable(name, (1, 1), size(item), kind)


def needed_variables(source: Source) -> list[StoredVariable]:
    """Return the variables that may hold the source's numbers, or name its nodes or people.

    They are refused if one scan's are past the limit for a table.
    """
    with _reading(source.path):
        stored = [variable for variable in stored_variables(source.path) if variable.name]
    wanted = source.variable.partition(".")[0]

    def is_needed(variable: StoredVariable) -> bool:
        is_vector = variable.kind == "array" and sum(side > 1 for side in variable.shape) < 2
        may_hold_numbers = variable.name == wanted if wanted else not is_vector
        return may_hold_numbers or variable.size < _LONGEST_LIST or variable.kind == "structure"

    needed = list(filter(is_needed, stored))
    if not source.people and bytes_of(needed, source) > limits.MAX_TABLE_BYTES:
        raise DataError(
            f"{source.path} holds more than {limits.MAX_TABLE_BYTES // 2**20} MiB, the limit for a "
            f"table, the most in {max(needed, key=lambda variable: variable.size).name}. Name the "
            "variable that you want after the template, or save it in a file of its own."
        )
    return needed


def bytes_of(variables: list[StoredVariable], source: Source) -> int:
    """Return what variables take in memory. One scan's whole numbers become floats at once."""
    total = 0
    for _, shape, size, kind in variables:
        total += max(size, 8 * math.prod(shape) if kind == "array" and not source.people else 0)
    return total


def read_variables(source: Source) -> dict[str, Any]:
    """Return the needed variables by name, and a structure's fields as ``structure.field``.

    One that cannot be read, as MATLAB's ``string``, is None.
    """
    from pymatreader import read_mat

    needed = needed_variables(source)
    names = [variable.name for variable in needed if variable.kind != "object"]
    with _reading(source.path):
        if _is_npz(source.path):
            with np.load(source.path) as archive:
                return {name: _plain(archive[name]) for name in names}
        held = dict(_flattened(read_mat(source.path, names))) if names else {}
    return dict.fromkeys(variable.name for variable in needed if variable.kind == "object") | held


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
    if value is None or (isinstance(value, list) and any(entry is None for entry in value)):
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
    if None not in (texts := [_as_text(entry) for entry in value]):
        return texts
    # Someone without data has no names either.
    nested = [
        [] if text == "" else as_texts(entry) for entry, text in zip(value, texts, strict=True)
    ]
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
    return [_plain(entry) for entry in value] if isinstance(value, list) else value


def _is_numeric(value: Any) -> bool:
    if isinstance(value, list):
        # An empty cell is someone without data.
        are_tables = (_is_array(v) and (v.ndim == 2 or not v.size) for v in value)
        return all(are_tables) and any(entry.size for entry in value)
    return _is_array(value) and value.ndim > 1 and 0 not in value.shape


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or _is_sparse(value)


def _is_sparse(value: Any) -> bool:
    return hasattr(value, "toarray")


def _is_npz(path: Path) -> bool:
    return path.suffix.lower() == ".npz"


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    kind = "NumPy arrays" if _is_npz(path) else "a MATLAB file"
    remedy = "Copy it again, or save it with plain arrays of numbers."
    # The warnings are of objects, which are of no use here.
    with reading_as(path, kind, remedy), warnings.catch_warnings(action="ignore"):
        yield
