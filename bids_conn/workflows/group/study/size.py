"""How large a study is, told before its matrices are read, and the memory that holds it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from bids_conn.errors import DataError

#: The interpreter, the libraries, the compiled kernels and the report's figures.
PROCESS_MEGABYTES = 450
#: One analysis's row for one edge, in all the tables and in the report.
_ROW_BYTES = 600


class TooLargeError(DataError):
    """A study needs more memory than is granted."""


class Shape(NamedTuple):
    """One connectome, before any node or participant is left out for gaps."""

    #: What each joined part holds: ``correlation``, ``morphology`` and so on.
    kinds: tuple[str, ...]
    people: int
    edges: int
    #: Whether everyone has two rows.
    is_paired: bool
    #: The matrices of covariances that the tangent space needs of each person.
    covariances: int

    @property
    def rows(self) -> int:
        """The rows of its matrix."""
        return self.people * (1 + self.is_paired)

    @property
    def megabytes(self) -> float:
        """Its matrix of participants by edges."""
        return 8e-6 * self.rows * self.edges * len(self.kinds)

    @property
    def held(self) -> float:
        """The megabytes that stay to the end: that, its scans' own levels, and tangent edges."""
        tangent = self.megabytes + 16e-6 * self.people * self.edges * self.covariances
        return self.megabytes * (1 + 2 * self.is_paired) + (tangent if self.covariances else 0)

    def tables(self, analyses: int) -> float:
        """Return the megabytes of the results of so many analyses."""
        return 1e-6 * _ROW_BYTES * self.edges * (analyses + len(self.kinds))


def admit_plainly(granted: int, shapes: Sequence[Shape]) -> None:
    """Refuse connectomes that cannot be held, adjusted and put through one linear model."""
    held = sum(shape.held + shape.tables(1) for shape in shapes)
    working = max(4 * shape.megabytes for shape in shapes)
    require_memory(granted, PROCESS_MEGABYTES + held + working, shapes[0].people)


def require_memory(granted: float, megabytes: float, people: int) -> None:
    """Refuse to need more megabytes than are granted."""
    if megabytes > granted:
        raise TooLargeError(
            f"Analysing {people:,} participants needs about {math.ceil(megabytes):,} MB of memory, "
            f"and {granted:,.0f} MB is granted. Give --mem {math.ceil(megabytes)} or more, or use "
            "fewer connectomes, fewer folds or a coarser atlas."
        )
