"""What an analysis is given: matrices, stored or in memory, and the tables about their owners."""

import hashlib
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from bids_conn.data.features import Features
from bids_conn.errors import DataError, MissingInputError, UsageError, listed, suggest
from bids_conn.io.atlases.nodes import NODE_COLUMNS, check_distinct, describe_nodes
from bids_conn.io.bids.names import Entities
from bids_conn.io.imports.importers import undirected
from bids_conn.io.phenotypes.known_columns import Role, is_named_for
from bids_conn.io.phenotypes.participant_ids import match_ids
from bids_conn.io.phenotypes.reading import FRAME, TableSource, frame_rows
from bids_conn.io.store.matrices import (
    IMPORTED_ATLAS,
    StoredMatrix,
    find_matrices,
    normalisation,
    read_exclusions,
)
from bids_conn.io.store.node_tables import read_nodes
from bids_conn.io.store.results import is_free_name
from bids_conn.io.tables.cells import is_missing
from bids_conn.runtime.limits import check_node_count
from bids_conn.settings import MATRIX_KINDS

if TYPE_CHECKING:
    from bids_conn.analysis.study.connectome import Connectome

_NO_FAILURES = pd.DataFrame(columns=["participant", "kind", "id", "reason"])


@dataclass(frozen=True)
class ArrayMatrix(StoredMatrix):
    """One scan of an array. Its ``path`` only names it."""

    values: np.ndarray
    nodes: pd.DataFrame

    def read(self) -> tuple[list[str], np.ndarray]:
        matrix = np.array(self.values, dtype=np.float64)
        return list(self.nodes["name"]), undirected(self.path, matrix, self.kind).values

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(self.values.astype(np.float64).tobytes()).hexdigest()


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """A study's connectomes, and the table that describes its participants.

    Make one with :meth:`from_arrays` or :meth:`from_output`.

    Attributes
    ----------
    matrices : list
        One for each scan and connectome, with its ``participant`` and ``entities``.
    tables : list of paths and DataFrames
    folder, bids_dir : Path or None
        Where the participant level wrote, and the dataset whose other tables may be read.
    failures : DataFrame
        ``participant kind id reason``: what the participant level left out.
    derived : dict
        For each further kind of feature, the function that computes it from a connectome.
    """

    matrices: Sequence[StoredMatrix]
    tables: Sequence[TableSource]
    folder: Path | None = None
    bids_dir: Path | None = None
    failures: pd.DataFrame = field(default_factory=_NO_FAILURES.copy)
    derived: Mapping[str, Callable[["Connectome"], Features]] = field(default_factory=dict)

    @classmethod
    def from_output(
        cls,
        output_dir: str | os.PathLike[str],
        table: Any = None,
        *,
        bids_dir: str | os.PathLike[str] | None = None,
    ) -> Self:
        """Find the matrices that the participant level wrote.

        Parameters
        ----------
        output_dir : str or path
        table : DataFrame, path, or list of them, optional
            As for ``--participants-file``. The default is the ``participants.tsv`` of ``bids_dir``.
        bids_dir : str or path, optional
            The dataset whose sessions, scans and phenotype tables are read too.

        Returns
        -------
        Dataset
        """
        folder = Path(output_dir).absolute()
        root = Path(bids_dir or folder).absolute()
        if not (matrices := find_matrices(folder)):
            raise MissingInputError(
                f"{folder} holds no connectome. Run the participant level first: "
                f"bids-conn {bids_dir or 'BIDS_DIR'} {folder} participant"
            )
        given = table if isinstance(table, list | tuple) else [] if table is None else [table]
        frames = [each for each in given if isinstance(each, pd.DataFrame)]
        paths = [Path(each).absolute() for each in given if not isinstance(each, pd.DataFrame)]
        own = root / "participants.tsv"
        tables = [*dict.fromkeys(paths), *map(_with_named_index, frames)]
        return cls(
            matrices, tables or [own] * os.path.lexists(own), folder, root, read_exclusions(folder)
        )

    @classmethod
    def from_arrays(
        cls,
        matrices: Mapping[str, Any],
        table: pd.DataFrame,
        *,
        kinds: Mapping[str, str] | None = None,
        nodes: Any = None,
    ) -> Self:
        """Take connectivity matrices that are in memory.

        Parameters
        ----------
        matrices : dict of (scans, nodes, nodes) arrays
            By the connectome's name. Each matrix is symmetric or triangular, with NaN for a missing
            value. A scan that a connectome lacks is all NaN.
        table : DataFrame
            A row for each scan, in the arrays' order. Where people have several, ``participant_id``
            and ``session`` or ``task`` say whose and which each is.
        kinds : dict of {"weights", "correlation", "counts"}, optional
            As for ``--matrix-kind``. Weights, the default, are analysed as they are.
        nodes : list of str or DataFrame, or a dict of them by connectome, optional
            The rows' names; or ``name`` with any of ``x y z hemisphere network``.

        Returns
        -------
        Dataset

        Examples
        --------
        >>> dataset = Dataset.from_arrays({"func": matrices}, table, kinds={"func": "correlation"})
        """
        if not isinstance(matrices, Mapping) or not isinstance(table, pd.DataFrame):
            raise UsageError('Give matrices by name and a DataFrame: ({"func": matrices}, table).')
        kinds, found = dict(kinds or {}), []
        for name in {*kinds, *(nodes if isinstance(nodes, Mapping) else ())} - set(matrices):
            raise UsageError(f"There are no matrices called '{name}'. {suggest(name, matrices)}")
        table, scans = _identified(_with_named_index(table))
        for name, stack in matrices.items():
            own = nodes.get(name) if isinstance(nodes, Mapping) else nodes
            found += _matrices(name, np.asarray(stack), kinds.get(name, "weights"), own, scans)
        return cls(sorted(found, key=lambda matrix: matrix.participant), [table])

    @property
    def participants(self) -> set[str]:
        """Everyone who has a matrix, or for whom the participant level failed to make one."""
        return {*(matrix.participant for matrix in self.matrices), *self.failures["participant"]}

    def subset(self, participants: Collection[str]) -> Self:
        """Return the dataset with the matrices of some participants alone.

        Parameters
        ----------
        participants : collection of str
            Their ids, with ``sub-``.
        """
        members = set(participants)
        matrices = [matrix for matrix in self.matrices if matrix.participant in members]
        failures = self.failures[self.failures["participant"].isin(members)]
        return replace(self, matrices=matrices, failures=failures)

    def with_features(self, kind: str, derive: Callable[["Connectome"], Features]) -> Self:
        """Return the dataset with a further kind of feature, which is tested as edges are.

        Parameters
        ----------
        kind : str
            The name of its table, and of its family in the overall test.
        derive : callable
            From a connectome to :class:`Features` with ``columns``, one row a scan. It must not use
            the tested variable.
        """
        if not is_free_name(kind):
            raise UsageError(f"'{kind}' cannot name a new table. Choose another lower-case word.")
        return replace(self, derived={**self.derived, kind: derive})

    def nodes_of(self, matrix: StoredMatrix) -> pd.DataFrame:
        """Return ``name x y z hemisphere network`` in the order of a matrix's rows.

        Parameters
        ----------
        matrix : one of ``matrices``
        """
        if isinstance(matrix, ArrayMatrix):
            return matrix.nodes
        assert self.folder
        return read_nodes(self.folder, matrix)

    def __repr__(self) -> str:
        names = listed(sorted({matrix.connectome for matrix in self.matrices}))
        return f"Dataset({names} of {len(self.participants)} participants)"


def _with_named_index(table: pd.DataFrame) -> pd.DataFrame:
    """Make columns of an index that holds ids or sessions."""
    named = [name for name in table.index.names if name is not None and name not in table]
    return table.reset_index(named) if named else table


def _identified(table: pd.DataFrame) -> tuple[pd.DataFrame, list[Entities]]:
    """Return the table with ids, which are the rows' numbers if it has none, and each scan."""
    header, rows = frame_rows(table)
    roles, scans = {"sub": Role.ID, "ses": Role.SESSION, "task": Role.TASK}, pd.DataFrame()
    for key, role in roles.items():
        names = [name for name in header if is_named_for(name, role)]
        if len(names := [name for name in names if name == "participant_id"] or names) > 1:
            raise DataError(f"{listed(names)} could each name the {role} in {FRAME}. Keep one.")
        for name in names:
            scans[key] = [row[header.index(name)].removeprefix(f"{key}-") for row in rows]
    if "sub" not in scans:
        if len(scans.columns) and scans.nunique().max() > 1:
            raise DataError(f"{FRAME} has sessions or tasks. Add participant_id, to say whose.")
        scans["sub"] = [f"{row + 1:0{len(str(len(rows)))}}" for row in range(len(rows))]
        table = table.assign(participant_id=scans["sub"].to_numpy())
    if scans["sub"].map(is_missing).any():
        raise DataError(f"Some rows of {FRAME} have no id. Give every scan one.")
    scans["sub"] = [each.removeprefix("sub-") for each in match_ids(FRAME, scans["sub"], ())]
    if scans.duplicated().any():
        scans["run"] = (scans.groupby(list(scans)).cumcount() + 1).astype(str)
    labels = scans.sort_index(axis=1, key=lambda keys: keys != "sub", kind="stable")
    return table, [
        {key: label for key, label in scan.items() if not is_missing(label)}
        for scan in labels.to_dict("records")
    ]


def _matrices(
    name: str, stack: np.ndarray, kind: str, nodes: Any, scans: Sequence[Entities]
) -> list[ArrayMatrix]:
    if kind not in MATRIX_KINDS:
        raise UsageError(f"'{kind}' is no kind of matrix. {suggest(kind, MATRIX_KINDS)}")
    if not str(name).replace("-", "").isalnum():
        raise UsageError(f"'{name}' cannot name a connectome. Use letters, digits and hyphens.")
    size = stack.shape[-1] if stack.ndim else 0
    if stack.shape != (len(scans), size, size) or stack.dtype.kind not in "fiub":
        raise DataError(
            f"{name} has the shape {stack.shape} and the type {stack.dtype}. It must be numbers of "
            f"the shape ({len(scans)}, nodes, nodes): a matrix for each row of {FRAME}."
        )
    check_node_count(size, Path(name))
    described = _described(name, size, nodes)
    # Only nodes with coordinates have an anatomy against which their order can be checked.
    order = "position" if described["x"].notna().any() else "names"
    sidecar = {"Connectome": name, "Kind": kind, "Atlas": IMPORTED_ATLAS, "NodeOrder": order}
    sidecar["Normalisation"] = normalisation([])
    found = []
    for scan, values in zip(scans, stack, strict=True):
        path = Path("_".join([*(f"{key}-{label}" for key, label in scan.items()), name]))
        if not np.isnan(values).all():
            found.append(ArrayMatrix(path, f"sub-{scan['sub']}", scan, sidecar, values, described))
    return found


def _described(name: str, size: int, nodes: Any) -> pd.DataFrame:
    given = [str(row + 1) for row in range(size)] if nodes is None else nodes
    table = given if isinstance(given, pd.DataFrame) else pd.DataFrame({"name": list(given)})
    if "name" not in table or len(table) != size:
        raise DataError(f"nodes must give a name to each of the {size} rows of {name}.")
    check_distinct(names := [*map(str, table["name"])], "nodes")
    stated = {key: table[key].to_numpy() for key in NODE_COLUMNS if key in table and key != "name"}
    return describe_nodes(names).assign(**stated)[NODE_COLUMNS].astype(dict.fromkeys("xyz", float))
