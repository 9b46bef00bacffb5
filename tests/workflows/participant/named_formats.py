"""Writers of one person's values, and of everyone's, in every format that holds names or ids."""

import nibabel as nib
import numpy as np
import pandas as pd
from scipy.io import savemat

from tests.workflows.participant.saved_formats import AXES, cells, edge_list, save_v73


def frame(values, names):
    return pd.DataFrame(values, names if len(values) == len(names) else None, names)


def parcels(names):
    models = (AXES.BrainModelAxis.from_surface([k], 32492, "CortexLeft") for k in range(len(names)))
    return AXES.ParcelsAxis.from_brain_models([*zip(names, models, strict=True)])


def write_netcc(path, blocks, names, labels):
    """As 3dNetCorr does: padded cells between tabs, and a title above each matrix."""
    lines = [f"# {len(names)}  # Number of network ROIs"]
    lines += [f"# {len(blocks)}  # Number of netcc matrices", "# WITH_ROI_LABELS"]
    lines += ["\t".join(f" {cell:>10} " for cell in row) for row in (names, labels)]
    for title, block in blocks.items():
        lines += [f"# {title}", *("\t".join(f"{value:12.4f}" for value in row) for row in block)]
    path.write_text("\n".join(lines) + "\n")


def write_dsi_studio(path, values, names):
    text = np.frombuffer("".join(f"{name}\n" for name in names).encode(), np.uint8)
    savemat(path, {"connectivity": values.astype("f4"), "name": text}, format="4")


def write_connectogram(path, values, names):
    totals = [max(1, int(2 * total)) for total in values.sum(axis=1)]
    rows = [["data", "data", *totals], ["data", "data", *names]]
    rows += [[*lead, *row] for *lead, row in zip(totals, names, values, strict=True)]
    path.write_text("".join("".join(f"{cell}\t" for cell in row) + "\n" for row in rows))


def write_gifti(path, rows, names=None):
    metas = [{"Name": name} for name in names] if names else [None] * len(rows)
    arrays = [
        nib.gifti.GiftiDataArray(row.astype("f4"), "NIFTI_INTENT_SHAPE", meta=meta)
        for row, meta in zip(rows, metas, strict=True)
    ]
    nib.GiftiImage(darrays=arrays).to_filename(path)


def write_conn(path, values, names):
    targets = np.concatenate([values[:, ::-1], np.ones_like(values[:, :1])], axis=1)
    lists = {"names": cells(names), "names2": cells([*names[::-1], "Grey Matter"])}
    savemat(path, {"Z": targets, **lists, "regressors": {"names": cells(names)}, "DOF": 31.0})


#: A file's ending, and its writer of ``(path, values, names)``.
NAMED_MATRICES = {
    "header": (".csv", lambda p, v, n: frame(v, n).to_csv(p, index=False)),
    "index": (".tsv", lambda p, v, n: frame(v, n).to_csv(p, sep="\t", header=False)),
    "rows in another order": (".csv", lambda p, v, n: frame(v, n)[::-1].to_csv(p)),
    "xlsx": (".xlsx", lambda p, v, n: frame(v, n).to_excel(p)),
    "npz": (".npz", lambda p, v, n: np.savez(p, fc=v, roi_names=n)),
    "mat": (".mat", lambda p, v, n: savemat(p, {"fc": v, "parcel_labels": n})),
    "structure": (".mat", lambda p, v, n: save_v73(p, {"s": {"fc": v, "names": cells(n)}})),
    "CONN": (".mat", write_conn),
    "DSI Studio": (".mat", write_dsi_studio),
    "connectogram": (".connectogram.txt", write_connectogram),
    "netcc": (".netcc", lambda p, v, n: write_netcc(p, {"CC": v}, n, range(1, len(n) + 1))),
    "pconn": (".pconn.nii", lambda p, v, n: nib.Cifti2Image(v, [parcels(n)] * 2).to_filename(p)),
    "GIFTI rows": (".func.gii", write_gifti),
    "edge list": (".csv", lambda p, v, n: p.write_text(edge_list(v, n, index=False))),
}
NAMED_SERIES = {
    "header": (".tsv", lambda p, v, n: frame(v, n).to_csv(p, sep="\t", index=False)),
    "rows": (".csv", lambda p, v, n: frame(v, n).add_prefix("tr", axis=0).T.to_csv(p)),
    "npz": (".npz", lambda p, v, n: np.savez(p, series=v, labels=n)),
    "mat, time across": (".mat", lambda p, v, n: savemat(p, {"ts": v.T, "regions": cells(n)})),
    "ptseries": (
        ".ptseries.nii",
        lambda p, v, n: nib.Cifti2Image(v, (AXES.SeriesAxis(0, 1, len(v)), parcels(n))).to_filename(
            p
        ),
    ),
}
UNNAMED = {
    "text": (".txt", lambda p, v, _: np.savetxt(p, v)),
    "npy": (".npy", lambda p, v, _: np.save(p, v)),
    "GIFTI": (".shape.gii", lambda p, v, _: write_gifti(p, [v])),
}


def structure_array(values, names, ids):
    people = np.empty(len(ids), [("id", object), ("fc", object), ("labels", object)])
    for position, person in enumerate(ids):
        # Each has the nodes in an order of their own.
        order = np.roll(np.arange(len(names)), position)
        people[position] = (
            person,
            values[position][np.ix_(order, order)],
            cells([*np.array(names)[order]]),
        )
    return people


def flattened(values, names, ids):
    edges = [f"{one} to {other}" for one in names for other in names]
    return pd.DataFrame(values.reshape(len(ids), -1), ids, edges)


#: Writers of ``(path, everyone's values, names, ids)``.
STACKS_WITH_IDS = {
    "mat": (
        ".mat",
        lambda p, v, n, i: savemat(p, {"m": v.T, "names": cells(n), "subjects": cells(i)}),
    ),
    "npz": (".npz", lambda p, v, n, i: np.savez(p, m=v, nodes=n, subject_list=i, ids=i)),
    "cells": (
        ".mat",
        lambda p, v, n, i: save_v73(p, {"m": cells(v), "info": {"rois": cells(n), "ID": cells(i)}}),
    ),
    "structure array": (".mat", lambda p, v, n, i: savemat(p, {"d": structure_array(v, n, i)})),
    "a row each": (".csv", lambda p, v, n, i: flattened(v, n, i).to_csv(p)),
    "a column each": (".csv", lambda p, v, n, i: flattened(v, n, i).T.to_csv(p)),
}
