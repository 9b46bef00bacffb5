"""One study's series and correlations, saved as each program would."""

import hdf5storage
import nibabel as nib
import numpy as np
import pandas as pd
from scipy import sparse
from scipy.io import savemat

NAMES = [f"{side}H_{network}_{k}" for side in "LR" for network in ("Vis", "Cont") for k in (1, 2)]
#: Not in sorted order, so that a reader that ignores them is found out.
IDS = [f"P{number:02d}" for number in np.random.default_rng(0).permutation(20)]
XYZ = np.arange(24.0).reshape(8, 3)
AXES = nib.cifti2.cifti2_axes
PARCELS = AXES.ParcelsAxis.from_brain_models(
    [
        (
            name,
            AXES.BrainModelAxis.from_surface([k], 32492, f"Cortex{'Left' if k < 4 else 'Right'}"),
        )
        for k, name in enumerate(NAMES)
    ]
)


def simulate():
    """Return (people, volumes, nodes) series, in which odd ids have one strong edge."""
    rng = np.random.default_rng(1)
    series = rng.standard_normal((len(IDS), 60, len(NAMES)))
    series[:, :, 1] += series[:, :, 0] * np.array([int(name[1:]) % 2 for name in IDS])[:, None]
    return series


SERIES = simulate()
R = np.array([np.corrcoef(each.T) for each in SERIES])
with np.errstate(divide="ignore"):
    Z = np.where(np.eye(8, dtype=bool), np.nan, np.arctanh(R))


def save_v73(path, variables):
    hdf5storage.savemat(str(path), variables, store_python_metadata=False, truncate_existing=True)


def cells(items):
    array = np.empty((1, len(items)), dtype=object)
    for position, item in enumerate(items):
        array[0, position] = item
    return array


def conn_variables(z):
    """CONN's, with a further target, and the columns in another order than the rows."""
    order = [3, 0, 1, 2, 7, 6, 5, 4]
    return {
        "Z": np.concatenate([z[:, order], np.full_like(z[:, :1], 0.3)], axis=1),
        "names": cells(NAMES),
        "names2": cells([*(NAMES[k] for k in order), "Grey Matter"]),
        "xyz": cells([*XYZ[order], np.zeros(3)]),
        "SE": np.ones((1, 9)),
        "DOF": 57.0,
        "regressors": {"names": cells(NAMES), "types": cells(["roi"] * len(NAMES))},
    }


def edge_list(matrix, names, **options):
    rows, columns = np.triu_indices(len(names), 1)
    ends = {"source": np.array(names)[rows], "target": np.array(names)[columns]}
    return pd.DataFrame({**ends, "weight": matrix[rows, columns]}).to_csv(**options)


def each(template, values, save):
    def write(folder):
        for number, (name, own) in enumerate(zip(IDS, values, strict=True), 1):
            label = f"{number:03d}" if "resultsROI" in template else name
            save(folder / template.partition(":")[0].format(subject=label), own)

    return template, write


def whole(template, save):
    return template, lambda folder: save(folder / template.partition(":")[0])


def text(spell):
    return lambda path, values: path.write_text(spell(values))


def framed(values):
    return pd.DataFrame(values, columns=NAMES)


def cifti(first):
    return lambda path, values: nib.Cifti2Image(values, (first, PARCELS)).to_filename(path)


MATRICES = {
    "text": each("{subject}.csv", R, lambda p, r: np.savetxt(p, r, delimiter=",")),
    "v4": each("{subject}.mat", R, lambda p, r: savemat(p, {"fc": r}, format="4")),
    "v5": each("{subject}.mat", R, lambda p, r: savemat(p, {"fc": r, "xyz": XYZ, "tr": 2})),
    "v7.3": each("{subject}.mat", R, lambda p, r: save_v73(p, {"fc": r, "labels": cells(NAMES)})),
    "sparse": each("{subject}.mat", R, lambda p, r: savemat(p, {"fc": sparse.csc_array(r)})),
    "GraphVar": each(
        "{subject}.mat:CorrMatrix", R, lambda p, r: savemat(p, {"CorrMatrix": r, "PVal": r * r})
    ),
    "field": each("{subject}.mat:s.r", R, lambda p, r: save_v73(p, {"s": {"r": r, "p": r * r}})),
    "npz": each("{subject}.npz", R, lambda p, r: np.savez_compressed(p, r=r, nodes=NAMES)),
    "DPABI's z": each(
        "{subject}.txt", Z, lambda p, z: np.savetxt(p, np.nan_to_num(z, nan=np.inf), delimiter="\t")
    ),
    "pconn": each("{subject}.pconn.nii", R, cifti(PARCELS)),
    "named edges": each("{subject}.csv", R, text(lambda r: edge_list(r, NAMES))),
    "edges from 0": each(
        "{subject}.txt", R, text(lambda r: edge_list(r, range(8), sep=" ", header=0, index=False))
    ),
    "edges from 1": each(
        "{subject}.csv", R, text(lambda r: edge_list(r, range(1, 9), sep=";", decimal=",", index=0))
    ),
    "names last": each(
        "{subject}.csv", R, text(lambda r: framed(r).assign(name=NAMES).to_csv(index=False))
    ),
    "names last, no header": each(
        "{subject}.csv", R, text(lambda r: framed(r).assign(n=NAMES).to_csv(header=0, index=False))
    ),
    "CONN, each": each(
        "resultsROI_Subject{subject}_Condition001.mat",
        Z,
        lambda p, z: savemat(p, conn_variables(z)),
    ),
    "CONN, all": whole("all.mat", lambda p: savemat(p, conn_variables(Z.transpose(1, 2, 0)))),
    "CONN, all, v7.3": whole(
        "all.mat", lambda p: save_v73(p, conn_variables(Z.transpose(1, 2, 0)))
    ),
    "people last": whole("all.mat", lambda p: savemat(p, {"m": R.T, "age": np.ones((20, 4))})),
    "people last, v7.3": whole("all.mat", lambda p: save_v73(p, {"m": R.T})),
    "people first": whole("all.npy", lambda p: np.save(p, R)),
    "cell array": whole("all.mat", lambda p: savemat(p, {"m": cells(R), "ids": cells(IDS)})),
    "HCP": whole("netmats1.txt", lambda p: np.savetxt(p, R.reshape(20, -1))),
    "a column each": whole("all.mat", lambda p: savemat(p, {"edges": R.reshape(20, -1).T})),
    "rows with ids": whole("all.csv", lambda p: pd.DataFrame(R.reshape(20, -1), IDS).to_csv(p)),
}
TIMESERIES = {
    "text": each("{subject}.tsv", SERIES, text(lambda s: framed(s).to_csv(sep="\t", index=False))),
    "DPABI": each("ROISignals_{subject}.mat", SERIES, lambda p, s: savemat(p, {"ROISignals": s})),
    "DPABI, several atlases": each(
        "ROISignals_{subject}.txt:9-16",
        SERIES,
        lambda p, s: np.savetxt(p, np.hstack([s * s, s, s**3]), delimiter="\t", newline="\t\n"),
    ),
    "nodes by time": each("{subject}.mat", SERIES, lambda p, s: save_v73(p, {"ts": s.T})),
    "ptseries": each("{subject}.ptseries.nii", SERIES, cifti(AXES.SeriesAxis(0, 2, 60))),
    "people first": whole("all.npy", lambda p: np.save(p, SERIES)),
    "people last": whole("all.mat", lambda p: savemat(p, {"ts": SERIES.transpose(1, 2, 0)})),
    "people last, time across": whole("all.mat", lambda p: save_v73(p, {"ts": SERIES.T})),
    "cell array": whole("all.mat", lambda p: save_v73(p, {"ts": cells(SERIES)})),
}


def write_study(folder, form):
    """Write a study in one format, and return the options that say who is who."""
    template, write = form
    folder.mkdir(parents=True, exist_ok=True)
    write(folder)
    groups = [("control", "patient")[int(name[1:]) % 2] for name in sorted(IDS)]
    table = pd.DataFrame({"participant_id": sorted(IDS), "group": groups})
    table.to_csv(folder / "participants.tsv", sep="\t", index=False)
    (folder.parent / "nodes.txt").write_text("\n".join(NAMES))
    (folder.parent / "ids.txt").write_text("\n".join(IDS))
    is_named = "{subject}" in template and "resultsROI" not in template
    return {} if is_named else {"stack_ids": folder.parent / "ids.txt"}
