"""A small file that unpacks to a large one is read cheaply, or refused by what it states."""

import gzip
import struct
import tracemalloc

import nibabel as nib
import numpy as np
import pytest
from scipy import sparse
from scipy.io import savemat

from bids_conn.errors import DataError
from bids_conn.io.imports import formats
from bids_conn.io.imports.node_rows import Naming
from bids_conn.io.imports.source import Source
from bids_conn.runtime import limits
from tests.io.imports.by_path import import_matrix
from tests.workflows.participant.named_formats import write_gifti
from tests.workflows.participant.saved_formats import cells, save_v73

SMALL, LARGE = 1 - np.eye(3), np.zeros((1100, 1100))
WRITERS = {
    "a.npz": lambda path, variables: np.savez_compressed(path, **variables),
    "a.mat": lambda path, variables: savemat(path, variables, do_compression=True),
    "v73.mat": save_v73,
}


@pytest.fixture(autouse=True)
def low_limit(monkeypatch):
    monkeypatch.setattr(limits, "MAX_TABLE_BYTES", LARGE.nbytes // 2)


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize(("unused", "ending"), [(LARGE, ":fc"), (LARGE.ravel(), "")])
def test_a_large_variable_that_is_not_needed_is_not_read(tmp_path, name, unused, ending):
    WRITERS[name](tmp_path / name, {"fc": SMALL, "unused": unused})
    source = Source.parse(f"{tmp_path / name}{ending}")
    assert formats.checked_bytes(source) < 1000
    assert [*formats.variables.read_variables(source)] == ["fc"]


@pytest.mark.parametrize("name", ["a.mat", "v73.mat"])
@pytest.mark.parametrize("held", [{"deep": {"er": LARGE}}, cells([SMALL, LARGE])])
def test_what_a_structure_or_cell_holds_counts_before_it_is_read(tmp_path, monkeypatch, name, held):
    WRITERS[name](tmp_path / name, {"fc": SMALL, "held": held})
    monkeypatch.setattr("pymatreader.read_mat", None)
    with pytest.raises(DataError, match="the limit for a table, the most in held"):
        import_matrix(tmp_path / name, "weights")
    assert formats.checked_bytes(Source(tmp_path / name, people=2)) > LARGE.nbytes


def test_a_sparse_matrix_is_not_filled_in_past_the_limit(tmp_path):
    savemat(tmp_path / "a.mat", {"s": {"fc": SMALL, "vertices": sparse.eye_array(9000).tocsc()}})
    import_matrix(f"{tmp_path}/a.mat:s.fc", "weights")
    tracemalloc.start()
    with pytest.raises(DataError, match="has 9,000 nodes"):
        import_matrix(f"{tmp_path}/a.mat:s.vertices", "weights")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e6


def test_gifti_and_gzip_are_sized_without_their_readers(tmp_path, monkeypatch):
    write_gifti(tmp_path / "a.shape.gii", [LARGE])
    monkeypatch.setattr(nib.GiftiImage, "from_bytes", None)
    with pytest.raises(DataError, match="the limit for a table"):
        import_matrix(tmp_path / "a.shape.gii", "weights")
    with gzip.open(tmp_path / "all.npy.gz", "wb", 1) as stream:
        np.save(stream, LARGE.reshape(4, 550, 550))
    assert formats.checked_bytes(Source(tmp_path / "all.npy.gz", people=4)) > LARGE.nbytes


def test_a_surface_is_no_table(tmp_path):
    write_gifti(tmp_path / "a.shape.gii", [np.ones(50)])
    with pytest.raises(DataError, match="a surface or a map on one"):
        import_matrix(tmp_path / "a.shape.gii", "weights")


def test_names_in_a_matlab_string_are_not_passed_over(tmp_path):
    """MATLAB saves an object as its name, 'MCOS' and its class, and then a reference."""
    savemat(tmp_path / "a.mat", {"fc": SMALL})
    texts = (b"labels", b"MCOS", b"string")
    parts = [struct.pack("4I", 6, 8, 17, 0)]
    parts += [struct.pack("2I", 1, len(text)) + text.ljust(8, b"\0") for text in texts]
    content = b"".join(parts) + struct.pack("2I", 14, 0)
    with (tmp_path / "a.mat").open("ab") as file:
        file.write(struct.pack("2I", 14, len(content)) + content)
    assert import_matrix(tmp_path / "a.mat", "weights")[0] == ["1", "2", "3"]
    with pytest.raises(DataError, match="has 'labels' as a MATLAB string"):
        import_matrix(tmp_path / "a.mat", "weights", Naming(3, "the list", (*"abc",), (1, 2, 3)))
