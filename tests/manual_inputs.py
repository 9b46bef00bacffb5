"""One participant's files of every kind that the manual's examples name."""

import nibabel as nib
import numpy as np
from scipy.io import savemat

from benchmarks.simulations.phantom import write_phantom
from bids_conn.io.freesurfer.cortical_atlases import region_names
from bids_conn.simulate.datasets import write_freesurfer


def write_every_input(root):
    rng, study = np.random.default_rng(0), root / "study"
    write_phantom(study / "derivatives" / "qsiprep", moved=False, radius=50, voxel_size=8)
    recon = study / "derivatives" / "qsirecon-DSIStudio" / "sub-01" / "dwi"
    for folder in (recon, *(study / name for name in ("timeseries", "RS", "FA", "tracks"))):
        folder.mkdir(parents=True)

    series = rng.normal(size=(20, 116))
    matrix = np.corrcoef(series[:, :3].T)
    np.savetxt(study / "timeseries" / "sub-01.1D.gz", series)
    for name in ("RS", "FA"):
        np.savetxt(study / name / "01.csv.gz", matrix, delimiter=",")
    (study / "nodes.csv").write_text("a\nb\nc\n")

    arrays = {"region_ids": [1, 2, 3], "gfa_end_connectivity": np.abs(matrix)}
    named = {f"atlas_4S156Parcels_{key}": value for key, value in arrays.items()}
    savemat(recon / "sub-01_connectivity.mat", named, long_field_names=True)
    lines = nib.streamlines.Tractogram(rng.uniform(-30, 30, (50, 2, 3)), affine_to_rasmm=np.eye(4))
    nib.streamlines.save(lines, study / "tracks" / "sub-01.tck")
    np.savetxt(study / "tracks" / "sub-01_sift2.txt", rng.random(50))

    for atlas in ("aparc", "a2009s"):
        # Both parcellations must label the same vertices, so the larger one's files serve.
        values = rng.normal(2.5, 0.2, len(region_names(atlas)))
        views = {"thickness": values, "sulc": values}
        write_freesurfer(root / "freesurfer", {"sub-01": {"lh": views, "rh": views}}, atlas)
    for path in (root / "freesurfer").glob("*/label/?h.aparc.annot"):
        labels, colours, names = nib.freesurfer.read_annot(path)
        size = len(nib.freesurfer.read_morph_data(path.parents[1] / "surf" / "lh.sulc"))
        nib.freesurfer.write_annot(path, np.resize(labels, size), colours, names)
    header = ["lh.aparc.thickness", *region_names("aparc")]
    row = ["sub-02", *map(str, values[:34])]
    (root / "lh.thickness.tsv").write_text("\n".join(map("\t".join, (header, row))))
