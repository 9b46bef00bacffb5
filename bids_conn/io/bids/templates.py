"""Find the files that a template such as ``timeseries/sub-{subject}.1D.gz`` stands for."""

import glob
import logging
import re
from pathlib import Path

from bids_conn.errors import MissingInputError, NothingSelectedError, UsageError, listed, suggest
from bids_conn.io.bids.names import Match, format_entities, to_label, unpadded
from bids_conn.settings import Scope

logger = logging.getLogger(__name__)

_KEYS = {"subject": "sub", "session": "ses", "task": "task", "run": "run"}
_FIELD = re.compile(r"(\{[^{}]*\}|\*)")


def match_template(template: str, settings: Scope) -> list[Match]:
    """Return the entities and path of each file of the selected participants and sessions.

    The template is absolute or relative to ``BIDS_DIR``. It holds ``{subject}``, and may hold
    ``{session}``, ``{task}``, ``{run}`` and ``*``.
    """
    _check_fields(template)
    labels = settings.participant_label
    # Asking for a few participants by name spares listing all the others.
    matches = [match for label in labels for match in _search(template, settings, label)]
    if not labels or {entities["sub"] for entities, _ in matches} != set(labels):
        matches = _search(template, settings, None)
    if not matches:
        raise MissingInputError(
            f"No file matches {settings.bids_dir / template}. A template is absolute or relative "
            "to BIDS_DIR; check its folder, prefix and extension."
        )
    wanted = {"sub": set(map(to_label, labels)), "ses": set(settings.session_label)}
    wanted["task"] = set(settings.task_label)
    selected = {
        path: entities
        for entities, path in matches
        if all(
            not values or key not in entities or entities[key] in values
            for key, values in wanted.items()
        )
    }
    if not selected:
        found = sorted({format_entities(entities) for entities, _ in matches})
        raise NothingSelectedError(
            f"No file of {template} has the participant, session and task labels asked for. "
            f"There are: {listed(found)}."
        )
    return _distinct([(entities, path) for path, entities in selected.items()])


def _check_fields(template: str) -> None:
    for field in _FIELD.findall(template):
        if field != "*" and field[1:-1] not in _KEYS:
            known = [f"{{{name}}}" for name in _KEYS]
            raise UsageError(f"The template {template} holds {field}. {suggest(field, known)}")
    if "{subject}" not in template:
        raise UsageError(
            f"The template {template} must hold {{subject}} where a participant's label goes, "
            "as in 'timeseries/sub-{subject}.tsv'."
        )


def _search(template: str, settings: Scope, label: str | None) -> list[Match]:
    wildcard = expression = ""
    for part in _FIELD.split(str(Path(template).expanduser())):
        key = _KEYS.get(part[1:-1]) if part.startswith("{") else None
        if key:
            wildcard += glob.escape(label) if key == "sub" and label else "*"
            expression += f"(?P={key})" if f"<{key}>" in expression else f"(?P<{key}>[^/]+?)"
        else:
            wildcard += part if part == "*" else glob.escape(part)
            expression += "[^/]*" if part == "*" else re.escape(part)
    matches = []
    for name in sorted(glob.glob(wildcard, root_dir=settings.bids_dir)):  # noqa: PTH207
        path, found = settings.bids_dir / name, re.fullmatch(expression, name)
        if not found or path.is_dir() or found["sub"] in ("participants", "nodes"):
            continue
        fields = found.groupdict().items()
        entities = {key: to_label(text.removeprefix(f"{key}-")) for key, text in fields}
        if all(entities.values()):
            matches.append((entities, path))
        else:
            logger.warning("%s is left out: a label needs ASCII letters or digits.", path)
    return matches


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
