"""Read ``.tck``, ``.tck.gz``, ``.trk``, ``.trk.gz`` and ``.trx`` files a batch at a time."""

import itertools
import struct
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from io import BufferedIOBase
from pathlib import Path
from typing import cast

import numpy as np
from isal import igzip
from nibabel.streamlines import TrkFile, tractogram_file

from bids_conn.connectomes.structural import Streamlines
from bids_conn.errors import DataError
from bids_conn.io.files import GZIP_ERRORS, require_file

EXTENSIONS = (".tck", ".tck.gz", ".trk", ".trk.gz", ".trx")

_POINTS_A_BATCH = 2**17
_STREAMLINES_A_BATCH = 4096
_TCK_TYPES = {"float32le": "<f4", "float32be": ">f4", "float64le": "<f8", "float64be": ">f8"}
_DAMAGE: tuple[type[Exception], ...] = (
    *GZIP_ERRORS,
    ValueError,
    TypeError,
    OSError,
    struct.error,
    zipfile.BadZipFile,
    tractogram_file.HeaderError,
    tractogram_file.DataError,
)


def read_streamlines(path: Path) -> Iterator[Streamlines]:
    """Yield a tractogram's streamlines in RAS millimetres, in the order of the file."""
    name = path.name.lower()
    if not name.endswith(EXTENSIONS):
        raise DataError(
            f"{path} is not named as a tractogram ({', '.join(EXTENSIONS)}). Convert it, as with "
            "MRtrix's tckconvert."
        )
    if not (name.endswith(".trx") and path.is_dir()):
        require_file(path)
    try:
        if name.endswith(".trx"):
            yield from _read_trx(path)
        else:
            with igzip.open(path) if name.endswith(".gz") else path.open("rb") as stream:
                is_tck = name.removesuffix(".gz").endswith(".tck")
                yield from (_read_tck if is_tck else _read_trk)(cast(BufferedIOBase, stream))
    except _DAMAGE as error:
        raise DataError(
            f"{path} cannot be read as a tractogram ({error}). Copy or make it again."
        ) from error


def _read_tck(stream: BufferedIOBase) -> Iterator[Streamlines]:
    """Split whole blocks at once, where nibabel would yield each streamline through Python."""
    if stream.readline(64).strip() != b"mrtrix tracks":
        raise ValueError("it does not start with 'mrtrix tracks'")
    header = {}
    for line in itertools.takewhile(lambda line: line.strip() != b"END", stream):
        key, _, value = line.decode("latin-1").lower().partition(":")
        header[key.strip()] = value.strip()
    if header.get("datatype") not in _TCK_TYPES or not header.get("file", "").startswith(". "):
        raise ValueError("its header does not give the type and the place of the points")
    dtype = np.dtype(_TCK_TYPES[header["datatype"]])
    stream.seek(int(header["file"][2:]))

    rest = np.empty((0, 3), dtype=dtype)
    while True:
        block = np.empty((len(rest) + _POINTS_A_BATCH, 3), dtype)
        block[: len(rest)] = rest
        fresh = stream.readinto(block[len(rest) :].view(np.uint8).data) // (3 * dtype.itemsize)
        if not fresh:
            raise EOFError("it is cut short")
        points = block[: len(rest) + fresh].astype(np.float32, copy=False)
        # A row of NaN ends a streamline, and a row of infinities ends the file.
        marks = np.flatnonzero(~np.isfinite(points[:, 0]))
        ends = marks[np.isinf(points[marks, 0])]
        stops = marks[marks < ends[0]] if len(ends) else marks
        starts = np.concatenate([[0], stops + 1])
        yield Streamlines(points, starts[:-1], stops)
        if len(ends):
            return
        rest = points[starts[-1] :]


def _read_trk(stream: BufferedIOBase) -> Iterator[Streamlines]:
    trk = TrkFile.load(stream, lazy_load=True)
    promised, seen = int(trk.header["nb_streamlines"]), 0
    lines = iter(trk.streamlines)
    while batch := list(itertools.islice(lines, _STREAMLINES_A_BATCH)):
        seen += len(batch)
        yield Streamlines.pack(batch)
    if seen < promised:
        raise EOFError(f"it is cut short, after {seen:,} of {promised:,} streamlines")


def _read_trx(path: Path) -> Iterator[Streamlines]:
    """Read the two arrays directly: trx-python opens its input for writing, and unpacks it."""
    with ExitStack() as stack:
        root = path if path.is_dir() else zipfile.Path(stack.enter_context(zipfile.ZipFile(path)))
        members = {member.name.split(".")[0]: member for member in root.iterdir()}
        if not {"offsets", "positions"} <= members.keys():
            raise ValueError("it holds no streamlines")
        offset_type, point_type = (
            np.dtype(members[name].name.rpartition(".")[2]).newbyteorder("<")
            for name in ("offsets", "positions")
        )
        starts = np.frombuffer(members["offsets"].read_bytes(), offset_type).astype(np.int64)
        stream = stack.enter_context(members["positions"].open("rb"))
        for first in range(0, len(starts) - 1, _STREAMLINES_A_BATCH):
            bounds = starts[first : first + _STREAMLINES_A_BATCH + 1] - starts[first]
            if (np.diff(bounds) < 0).any():
                raise ValueError("its offsets are out of order")
            block = stream.read(int(bounds[-1]) * 3 * point_type.itemsize)
            points = np.frombuffer(block, point_type).reshape(-1, 3).astype(np.float32)
            if len(points) < bounds[-1]:
                raise EOFError("it is cut short")
            yield Streamlines(points, bounds[:-1], bounds[1:])
        # Some writers list only where each streamline starts, and not where the last one ends.
        if block := stream.read():
            yield Streamlines.pack([np.frombuffer(block, point_type).reshape(-1, 3)])
