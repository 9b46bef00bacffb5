"""Read images, and long series a few volumes at a time."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.parsers.expat import ExpatError

import nibabel as nib
import numpy as np
from isal import igzip

from bids_conn.errors import DataError, MissingInputError
from bids_conn.io.files import GZIP_ERRORS, require_file

_CHUNK_BYTES = 8 * 2**20
_CIFTI_NAME = re.compile(r"\.[dp](tseries|label|scalar|conn\w*)\.nii$", re.IGNORECASE)
_CIFTI_1 = re.compile(rb'<CIFTI\s[^>]*Version="1')
_DAMAGE = (
    ExpatError,
    nib.cifti2.Cifti2HeaderError,
    *GZIP_ERRORS,
    OSError,
    nib.filebasedimages.ImageFileError,
    nib.spatialimages.HeaderDataError,
)


@contextmanager
def reading_image(path: Path) -> Iterator[None]:
    """Turn whatever reading a bad image raises into a message that names it."""
    require_file(path)
    try:
        yield
    except PermissionError as error:
        raise MissingInputError(f"{path} cannot be read. Check its permissions.") from error
    except _DAMAGE as error:
        cause = str(error).splitlines()[0] if str(error) else type(error).__name__
        raise DataError(
            f"{path} is truncated, damaged or not an image ({cause}). Copy or make it again."
        ) from error


def load_image(path: Path) -> Any:
    """Open an image, reading only its header."""
    with reading_image(path):
        return _load_cifti(path) if _CIFTI_NAME.search(path.name) else nib.load(path)


def _load_cifti(path: Path) -> Any:
    """Open a CIFTI file. ``nibabel.load`` refuses the many whose unused voxel sizes are 0."""
    with path.open("rb") as file:
        start = file.read(4096)
        if _CIFTI_1.search(start):
            raise DataError(
                f"{path} is in the old CIFTI-1 format. Upgrade it: wb_command -file-convert "
                "-cifti-version-convert OLD 2 NEW"
            )
        if not nib.Nifti2Header.may_contain_header(start):
            raise nib.filebasedimages.ImageFileError("it has no CIFTI header")
        file.seek(0)
        header = nib.Nifti2Header.from_fileobj(file, check=False)
    described = [part.get_content() for part in header.extensions if part.get_code() == 32]
    if not described:
        raise nib.filebasedimages.ImageFileError("it has no CIFTI header")
    values = nib.arrayproxy.ArrayProxy(path, header).reshape(header.get_data_shape()[4:])
    return nib.Cifti2Image(values, described[0])


def same_grid(one: Path, other: Path) -> bool:
    """Tell from their headers whether two images have the same voxels in the same places."""
    first, second = load_image(one), load_image(other)
    return first.shape[:3] == second.shape[:3] and np.allclose(first.affine, second.affine)


def read_volume(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return a 3-D image's values and its voxel-to-millimetre affine."""
    image = load_image(path)
    if len(image.shape) < 3 or np.prod(image.shape[3:]) != 1:
        raise DataError(f"{path} has the shape {image.shape}, but must be a single 3-D volume.")
    with reading_image(path):
        return np.asarray(image.dataobj).reshape(image.shape[:3]), image.affine


def stream_values(path: Path, rows: int, length: int) -> Iterator[np.ndarray]:
    """Yield a NIfTI or CIFTI file's stored values, unscaled, as (a few rows, length) arrays.

    A row is a volume of a NIfTI series, with voxels in Fortran order, or a grayordinate's
    series in a CIFTI file. Memory does not depend on ``rows``.
    """
    stored = load_image(path).dataobj
    row_bytes = length * stored.dtype.itemsize
    step = max(1, _CHUNK_BYTES // row_bytes)
    with reading_image(path), (igzip.open if path.suffix == ".gz" else open)(path, "rb") as stream:
        stream.read(stored.offset)
        for start in range(0, rows, step):
            count = min(step, rows - start)
            content = stream.read(count * row_bytes)
            if len(content) < count * row_bytes:
                raise EOFError("it ends before its last volume")
            yield np.frombuffer(content, stored.dtype).reshape(count, length)
        # Only reading past the end makes gzip compare its checksum.
        stream.read(1)
