"""A matrix or regional series in a GIFTI file, as micapipe writes them."""

import math
import re
from pathlib import Path
from xml.parsers import expat

import nibabel as nib
import numpy as np

from bids_conn.errors import DataError
from bids_conn.io.files import open_bytes, read_bytes
from bids_conn.io.images import reading_image
from bids_conn.io.tables.numeric import Numbers


def stated_shape(path: Path) -> tuple[int, ...]:
    """Return the shape of the file's table, without unpacking any of it."""
    shapes = []

    def note(tag: str, attributes: dict[str, str]) -> None:
        if tag == "DataArray":
            sides = [text for key, text in attributes.items() if re.fullmatch(r"Dim\d", key)]
            shapes.append(tuple(int(side) for side in sides if side.isdecimal() and side != "1"))

    parser = expat.ParserCreate()
    parser.StartElementHandler = note
    with open_bytes(path) as stream, reading_image(path):
        parser.ParseFile(stream)
    shape = shapes[0] if len(shapes) == 1 else (len(shapes), *max(shapes, default=()))
    if len(set(shapes)) != 1 or len(shape) != 2 or not math.prod(shape):
        raise DataError(
            f"{path} holds a surface or a map on one, and no table of regions. Give a file with "
            "one matrix, or with regional series."
        )
    return shape


def read_gifti(path: Path) -> Numbers:
    """Return the file's only array, or its arrays as rows."""
    content = read_bytes(path)
    with reading_image(path):
        try:
            arrays = nib.GiftiImage.from_bytes(content).darrays
        except (ValueError, KeyError) as error:
            raise expat.ExpatError(error) from error
    names = [each.meta.get("Name", "") for each in arrays]
    values = np.squeeze([each.data for each in arrays])
    return Numbers(values, rows=names if len(set(names)) == len(values) else None)
