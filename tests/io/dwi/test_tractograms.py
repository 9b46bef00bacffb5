import gzip
import zipfile

import h5py
import nibabel as nib
import numpy as np
import pytest
from trx import trx_file_memmap

from bids_conn.errors import DataError
from bids_conn.io.dwi import tractograms
from bids_conn.io.dwi.placement import map_points
from bids_conn.io.tables.numeric import read_streamline_weights

RANDOM = np.random.default_rng(0)
LINES = [RANDOM.uniform(-40, 40, (n, 3)).astype("f4") for n in RANDOM.integers(1, 30, 60)]
GRID = nib.Nifti1Image(np.zeros((50, 50, 50), "u1"), np.diag([-2.0, 2, 3, 1]))


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(tractograms, "_POINTS_A_BATCH", 17)
    monkeypatch.setattr(tractograms, "_STREAMLINES_A_BATCH", 7)


def save(path, compression=zipfile.ZIP_STORED):
    tractogram = nib.streamlines.Tractogram(LINES, affine_to_rasmm=np.eye(4))
    if path.suffix == ".gz":
        path.write_bytes(gzip.compress(save(path.with_suffix("")).read_bytes()))
    elif path.suffix == ".trx":
        trx = trx_file_memmap.TrxFile.from_tractogram(tractogram, GRID)
        trx_file_memmap.save(trx, str(path), compression)
        trx.close()
    else:
        header = {"voxel_to_rasmm": GRID.affine, "voxel_sizes": (2, 2, 3), "voxel_order": "LAS"}
        nib.streamlines.save(tractogram, path, header=header if path.suffix == ".trk" else None)
    return path


def assert_holds_lines(path):
    found = [
        batch.points[start:stop]
        for batch in tractograms.read_streamlines(path)
        for start, stop in zip(batch.starts, batch.stops, strict=True)
    ]
    assert [len(line) for line in found] == [len(line) for line in LINES]
    np.testing.assert_allclose(np.concatenate(found), np.concatenate(LINES), atol=1e-4)


@pytest.mark.parametrize("extension", tractograms.EXTENSIONS)
def test_every_format_gives_the_same_millimetres(tmp_path, extension):
    assert_holds_lines(save(tmp_path / f"lines{extension}"))


def test_trx_compressed_unpacked_and_without_a_last_offset(tmp_path):
    packed = save(tmp_path / "packed.trx", zipfile.ZIP_DEFLATED)
    assert_holds_lines(packed)
    with zipfile.ZipFile(packed) as archive:
        archive.extractall(tmp_path / "folder.trx")
    assert_holds_lines(tmp_path / "folder.trx")
    offsets = next((tmp_path / "folder.trx").glob("offsets.*"))
    np.fromfile(offsets, offsets.suffix[1:])[:-1].tofile(offsets)
    assert_holds_lines(tmp_path / "folder.trx")


def test_big_endian_double_tck(tmp_path):
    rows = [row for line in LINES for row in (*line, [np.nan] * 3)] + [[np.inf] * 3]
    header = b"mrtrix tracks\ndatatype: Float64BE\nfile: . 64\nEND\n".ljust(64, b"\0")
    (tmp_path / "lines.tck").write_bytes(header + np.array(rows, ">f8").tobytes())
    assert_holds_lines(tmp_path / "lines.tck")


@pytest.mark.parametrize("extension", tractograms.EXTENSIONS)
@pytest.mark.parametrize("kept", [0, 40, 5000, -(4 + 12 * len(LINES[-1]))])
def test_a_file_cut_short_is_refused(tmp_path, extension, kept):
    path = save(tmp_path / f"lines{extension}")
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(DataError, match=f"lines{extension} cannot be read"):
        list(tractograms.read_streamlines(path))


def test_real_trk_with_wrong_dimensions(real_data):
    path = real_data / "samples/structural/trk/tracks300.trk"
    points = np.concatenate([batch.points for batch in tractograms.read_streamlines(path)])
    np.testing.assert_allclose(points, nib.streamlines.load(path).streamlines.get_data(), atol=1e-4)


@pytest.mark.parametrize(
    "text",
    ["# command_history: tcksift2 a,b\n0.5,2,1e-1\n", "0.5 2 0.1 ", "\ufeff0.5\r\n2\r\n\r\n0.1"],
)
def test_weights_in_a_row_or_a_column(tmp_path, text):
    (tmp_path / "weights.csv").write_text(text, encoding="utf-8")
    assert read_streamline_weights(tmp_path / "weights.csv").tolist() == [0.5, 2, 0.1]


@pytest.mark.parametrize("text", ["", "1 x 2", "1 -1", "1 nan", "1 2\n3 4", "0,5\n1,5\n2"])
def test_bad_weights_are_refused(tmp_path, text):
    (tmp_path / "weights.csv").write_text(text)
    with pytest.raises(DataError, match=r"weights\.csv must"):
        read_streamline_weights(tmp_path / "weights.csv")


def write_composite(path, *steps):
    with h5py.File(path, "w") as file:
        for index, (kind, fixed, free) in enumerate([("CompositeTransform", [], []), *steps]):
            group = file.create_group(f"TransformGroup/{index}")
            group["TransformType"] = [f"{kind}_double_3_3".encode()]
            group["TransformFixedParameters"] = np.array(fixed, float)
            group["TransformParameters"] = np.array(free, float)
    return path


def test_composite_steps_are_in_lps_and_the_last_comes_first(tmp_path):
    # A field on 0..10 mm that moves a point at L = x up by x, after a doubling about L = 1.
    field = np.zeros((2, 2, 2, 3))
    field[:, :, 1, 2] = 10
    grid = [2, 2, 2, 0, 0, 0, 10, 10, 10, *np.eye(3).ravel()]
    path = write_composite(
        tmp_path / "xfm.h5",
        ("DisplacementFieldTransform", grid, field.ravel()),
        ("AffineTransform", [1, 0, 0], [*np.diag([2, 1, 1]).ravel(), 0, 3, 0]),
    )
    mapped = map_points(path, np.array([[-3.0, 0, 1], [-30, 0, 1]]))
    np.testing.assert_allclose(mapped, [[-5, -3, 6], [-59, -3, 1]])


def test_a_transform_without_steps_is_not_taken_for_the_identity(tmp_path):
    with pytest.raises(DataError, match="no step"):
        map_points(write_composite(tmp_path / "xfm.h5"), np.zeros((1, 3)))
