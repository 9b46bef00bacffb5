"""The variables of a MATLAB or ``.npz`` file and their sizes, without unpacking any."""

import math
import struct
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

from bids_conn.io.tables.numeric import array_header
from bids_conn.runtime import limits

#: What an element of a cell array takes in Python, beyond its numbers.
_ELEMENT_BYTES = 300
#: MATLAB's codes for a compressed element, and for some classes of array.
_COMPRESSED, _CELL, _STRUCTURE, _OBJECT, _SPARSE, _OPAQUE = 15, 1, 2, 3, 5, 17


class StoredVariable(NamedTuple):
    """What a header says of a variable. An ``object``, such as a table, cannot be read."""

    name: str
    shape: tuple[int, ...]
    #: Bytes in memory, with all that it contains.
    size: int
    kind: Literal["array", "sparse", "cell", "structure", "object"] = "array"


def stored_variables(path: Path) -> list[StoredVariable]:
    """List a file's variables."""
    from scipy.io import whosmat
    from scipy.io.matlab import matfile_version

    if path.suffix.lower() == ".npz":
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
                is_cell = item.dtype.kind == "O"
                yield StoredVariable(
                    name, item.shape[::-1], size(item), "cell" if is_cell else "array"
                )
            else:
                is_sparse = "MATLAB_sparse" in item.attrs
                yield StoredVariable(
                    name, (1, 1), size(item), "sparse" if is_sparse else "structure"
                )
