"""Where the numbers of an import are: a file, and perhaps a part of it."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from bids_conn.errors import UsageError

_SELECTED = re.compile(
    r"(?P<file>.+?)((?<=\w):(?P<variable>[^\W\d][^/:{}*]*))??(:(?P<first>\d+)-(?P<last>\d+))?"
)


@dataclass(frozen=True)
class Source:
    """One person's series or matrix."""

    path: Path
    #: The variable of a MATLAB or ``.npz`` file, or the column of an edge list.
    variable: str = ""
    #: The first and the last node to take, counted from 1.
    nodes: tuple[int, int] | None = None
    #: In a file that holds everyone: how many they are, and this person's position from 0.
    people: int = 0
    position: int = 0
    #: Its series have a row for each node.
    is_turned: bool = False

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read ``FILE[:VARIABLE][:FIRST-LAST]``."""
        match = _SELECTED.fullmatch(text)
        # A colon may also be part of a file's name, before its extension.
        if not match or "." not in Path(match["file"]).name:
            return cls(Path(text))
        nodes = (int(match["first"]), int(match["last"])) if match["first"] else None
        if nodes and not 0 < nodes[0] < nodes[1]:
            raise UsageError(f"{text} must end with the first and the last node, as in :1-116.")
        return cls(Path(match["file"]), match["variable"] or "", nodes)

    @property
    def stack(self) -> "Source":
        """Everyone in the file."""
        return Source(self.path, self.variable, people=self.people)

    def __str__(self) -> str:
        variable = f":{self.variable}" if self.variable else ""
        person = f" (number {self.position + 1} of {self.people})" if self.people else ""
        return f"{self.path}{variable}{person}"
