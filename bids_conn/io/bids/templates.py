"""Find the files that a template such as ``timeseries/sub-{subject}.1D.gz`` stands for."""

import glob
import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from bids_conn.errors import MissingInputError, NothingSelectedError, UsageError, listed, suggest
from bids_conn.io.bids.names import (
    SCAN_KEYS,
    Entities,
    Found,
    Match,
    format_entities,
    select_by_labels,
    to_label,
    unpadded,
)
from bids_conn.settings import Scope

logger = logging.getLogger(__name__)

_FIELD = re.compile(r"(\{[^{}]*\}|\*)")
#: DPABI saves its z beside its r, under a name that the template of the r fits.
_DPABI_Z = "ROICorrelation_FisherZ_"


def match_template(template: str, settings: Scope) -> list[Match]:
    """Return the entities and path of each file of the selected participants and sessions.

    The template is absolute or relative to ``BIDS_DIR``. It holds ``{subject}``, and may hold
    ``{session}``, ``{task}``, ``{run}`` and ``*``.
    """
    if "{subject}" not in check_fields(template):
        raise UsageError(
            f"The template {template} must hold {{subject}} where a participant's label goes, "
            "as in 'timeseries/sub-{subject}.tsv'."
        )
    labels = settings.participant_label
    # Asking for a few participants by name spares listing all the others.
    found = (match for label in labels for match in _search(template, settings, label))
    matches = list({path: (entities, path) for entities, path in found}.values())
    if not labels or {entities["sub"] for entities, _ in matches} != set(labels):
        matches = match_all(template, settings)
    return _distinct(select_matches(matches, template, settings))


def match_all(template: str, settings: Scope) -> list[Match]:
    """Return every file of a template, which need not hold ``{subject}``."""
    if matches := _search(check_fields(template), settings, None):
        return matches
    raise MissingInputError(
        f"No file matches {settings.bids_dir / template}. A template is absolute or relative "
        "to BIDS_DIR; check its folder, prefix and extension."
    )


def select_matches(
    matches: Sequence[tuple[Entities, Found]], template: str, settings: Scope
) -> list[tuple[Entities, Found]]:
    """Keep the participants, sessions and tasks that were asked for, and refuse if none is."""
    selected = select_by_labels(
        matches,
        sub=settings.participant_label,
        ses=settings.session_label,
        task=settings.task_label,
    )
    if not selected:
        names = sorted({format_entities(entities) for entities, _ in matches})
        raise NothingSelectedError(
            f"No file of {template} has the participant, session and task labels asked for. "
            f"There are: {listed(names)}."
        )
    return selected


def check_fields(template: str) -> str:
    """Return the template, unless it has a field of an unknown name."""
    for field in _FIELD.findall(template):
        if field != "*" and field[1:-1] not in SCAN_KEYS:
            known = [f"{{{name}}}" for name in SCAN_KEYS]
            raise UsageError(f"The template {template} holds {field}. {suggest(field, known)}")
    return template


def _search(template: str, settings: Scope, label: str | None) -> list[Match]:
    wildcard = expression = ""
    for part in _FIELD.split(str(Path(template).expanduser())):
        key = SCAN_KEYS.get(part[1:-1]) if part.startswith("{") else None
        if key:
            wildcard += glob.escape(label) if key == "sub" and label else "*"
            expression += f"(?P={key})" if f"<{key}>" in expression else f"(?P<{key}>[^/]+?)"
        else:
            wildcard += part if part == "*" else glob.escape(part)
            expression += "[^/]*" if part == "*" else re.escape(part)
    matches, people = [], {}
    for name in sorted(glob.glob(wildcard, root_dir=settings.bids_dir)):  # noqa: PTH207
        path, found = settings.bids_dir / name, re.fullmatch(expression, name)
        if not found or path.is_dir():
            continue
        fields = found.groupdict()
        subject = fields.get("sub", "")
        if subject in ("participants", "nodes") or _is_companion(path, template, subject):
            continue
        people[subject] = path
        entities = {key: to_label(text.removeprefix(f"{key}-")) for key, text in fields.items()}
        if all(entities.values()):
            matches.append((entities, path))
        else:
            logger.warning("%s is left out: a label needs ASCII letters or digits.", path)
    _check_twins(people, template)
    return matches


def _is_companion(path: Path, template: str, subject: str) -> bool:
    """Tell a file that lies beside a scan's own, and that its template fits by accident."""
    is_sidecar = path.suffix.lower() == ".json" and not template.lower().endswith(".json")
    return is_sidecar or (path.name.startswith(_DPABI_Z) and subject.startswith("FisherZ_"))


def _check_twins(people: dict[str, Path], template: str) -> None:
    """Refuse a template that finds everyone again, with the same word added to their label."""
    twins = defaultdict(list)
    for label in people:
        for mark in re.finditer(r"[_. -]", label):
            head, tail = label[: mark.start()], label[mark.end() :]
            for own, added in ((head, f"{{}}{mark[0]}{tail}"), (tail, f"{head}{mark[0]}{{}}")):
                if own in people:
                    twins[added].append((own, label))
    plain = people.keys() - {label for pairs in twins.values() for _, label in pairs}
    for pairs in twins.values():
        if len(plain) > 1 and plain <= {own for own, _ in pairs}:
            raise UsageError(
                f"{template} fits both {people[pairs[0][0]]} and {people[pairs[0][1]]}, and so for "
                "everyone, who would each count as two people. Move the other files away, or "
                "rename the first so that a template tells them apart."
            )


def _distinct(matches: list[Match]) -> list[Match]:
    seen: dict[str, Path] = {}
    for entities, path in matches:
        name = format_entities(unpadded(entities))
        if (other := seen.setdefault(name, path)) != path:
            raise UsageError(
                f"{other} and {path} would both be {name} (a label keeps only letters and "
                "digits). Rename one, or tell them apart with {session}, {task} or {run}."
            )
    return matches
