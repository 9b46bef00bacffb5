"""Under a model, each of a person's sessions or tasks is a row of its own.

Such a scan gets a name, as ``sub-01_ses-pre``, by which the table, the matrices and the rules of
inclusion then know it. So a person loses only the scans that fail a rule.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from bids_conn.analysis.dataset import Dataset
from bids_conn.analysis.study.ledger import Ledger
from bids_conn.errors import NothingSelectedError, UsageError, listed, suggest
from bids_conn.io.phenotypes.participants import Visit
from bids_conn.io.store.matrices import StoredMatrix
from bids_conn.settings import ENTITIES, StudySettings

#: Where there are more labels, as of dates, visits are only counted.
MOST_NAMED_VISITS = 12
#: The words by which labels say when a visit was. Any other label lies in between.
_PHASES = [
    (r"sc|screen(ing)?", -3),
    (r"bl|base(line)?(year1.*)?|pre.*|before|test|rest", -2),
    (r"mid.*|during", -1),
    (r"post.*|after|end|retest", 1),
    (r"(fu|follow).*", 2),
]


def find_visits(
    settings: StudySettings, named: Collection[str], dataset: Dataset, ledger: Ledger
) -> dict[str, Visit]:
    """Return each scan by its name; none if a row is a person, as where no one came twice.

    ``named`` holds ``session`` or ``task``, if the formula does.
    """
    if settings.session_contrast:
        return {}
    stored = _with_labels(
        settings, [m for m in dataset.matrices if settings.asks_for(m.connectome)]
    )
    sessions = {(m.participant, m.connectome, m.entities.get("ses")) for m in stored}
    is_repeated = len(sessions) > len({scan[:2] for scan in sessions})
    entities = [
        entity
        for entity, key in ENTITIES.items()
        if entity in named or (entity == "session" and is_repeated)
        if any(key in matrix.entities for matrix in stored)
    ]
    for entity in entities:
        having = [matrix for matrix in stored if ENTITIES[entity] in matrix.entities]
        lacking = sorted({m.connectome for m in stored} - {m.connectome for m in having})
        if lacking and settings.connectome:
            raise UsageError(
                f"The matrices of {listed(lacking)} name no {entity}, and the model has a row for "
                f"each {entity}. Leave them out of --connectome."
            )
        for name in lacking:
            ledger.note(f"The connectome {name} is not analysed, since it names no {entity}.")
        stored = [matrix for matrix in stored if matrix.connectome not in lacking]
    visits = {_visit_of(matrix, entities) for matrix in stored} if entities else set()
    return {visit.name: visit for visit in sorted(visits)}


def _with_labels(settings: StudySettings, stored: list[StoredMatrix]) -> list[StoredMatrix]:
    """Keep the sessions and tasks that were asked for. A misspelt one must not pass unseen."""
    for entity, key in ENTITIES.items():
        present = sorted({matrix.entities[key] for matrix in stored if key in matrix.entities})
        asked = [label.casefold() for label in settings.labels_of(entity)]
        for label in settings.labels_of(entity):
            if label.casefold() not in map(str.casefold, present) and (present or settings.within):
                raise NothingSelectedError(
                    f"No matrix is of the {entity} '{label}'. {suggest(label, present)}"
                )
        if asked:
            stored = [m for m in stored if m.entities.get(key, asked[0]).casefold() in asked]
    return stored


def _visit_of(matrix: StoredMatrix, entities: Sequence[str]) -> Visit:
    labels = {entity: matrix.entities.get(ENTITIES[entity], "") for entity in entities}
    return Visit(matrix.participant, **labels)


def by_visit(dataset: Dataset, visits: Mapping[str, Visit]) -> Dataset:
    """Return the dataset in which each of these scans stands as a participant."""
    entities = [entity for entity in ENTITIES if any(getattr(v, entity) for v in visits.values())]
    keys, matrices = [ENTITIES[entity] for entity in entities], []
    for matrix in dataset.matrices:
        if (name := _visit_of(matrix, entities).name) in visits:
            others = {key: label for key, label in matrix.entities.items() if key not in keys}
            matrices.append(replace(matrix, participant=name, entities=others))
    return replace(dataset, matrices=matrices)


def in_order(labels: Iterable[str], asked: Sequence[str]) -> list[str]:
    """Sort sessions or tasks as they were asked for, or else as they most likely took place."""
    given = [label.casefold() for label in asked]

    def place(label: str) -> tuple[int, list[int], str]:
        folded = label.casefold()
        phase = next((rank for words, rank in _PHASES if re.fullmatch(words, folded)), 0)
        numbers = [*map(int, re.findall(r"\d+", label))]
        return given.index(folded) if given else phase, numbers, folded

    return sorted(set(labels), key=place)
