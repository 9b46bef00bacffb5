"""Run as a Brainlife app: read ``config.json`` here, and write ``output/`` and ``product.json``."""

import html
import logging
import os
import re
import shutil
import sys
from collections.abc import Mapping
from contextlib import suppress
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

from bids_conn import option_types
from bids_conn.cli.main import run_level
from bids_conn.cli.parser import options_of
from bids_conn.cli.terminal import run_command
from bids_conn.errors import UsageError, closest
from bids_conn.io.files import read_json, write_json
from bids_conn.settings import ENTITIES
from bids_conn.workflows.options import OPTIONS

logger = logging.getLogger("bids_conn")

_OUTPUT, _WORK = Path("output"), Path("work")
_STAGED = _WORK / "inputs"
#: Brainlife allows ``product.json`` a few kilobytes.
_MESSAGES, _CHARACTERS = 8, 500


def run_app() -> list[str]:
    """Run the participant level on the inputs, and the group level if there is a question.

    Returns
    -------
    list of str
        What was found, line by line.
    """
    from bids_conn.cli.platforms import brainlife_inputs
    from bids_conn.data.formula import columns_in, parse_formula
    from bids_conn.io.phenotypes.request import parse_condition

    config = read_json(Path("config.json"))
    inputs = brainlife_inputs.read_inputs(config)
    if not inputs:
        raise UsageError(
            f"config.json names no input. Give {' or '.join(brainlife_inputs.INPUT_KEYS)}."
        )
    options: dict[str, Any] = {"work_dir": _WORK, "analysis_name": "analysis", **_options(config)}
    shutil.rmtree(_STAGED, ignore_errors=True)
    brainlife_inputs.merge_outputs(inputs, _OUTPUT)
    brainlife_inputs.stage_images(inputs, _STAGED, options.get("space"))
    if any(item.key in ("bold", "freesurfer") for item in inputs):
        _run("participant", options | {"matrix_kind": None})
    of_model = parse_formula(str(options["model"])).columns if "model" in options else []
    # A model takes every session that there is.
    entities = [*options.get("within", ())[:1], *of_model, *(["session"] if of_model else [])]
    entities = [key for key in ENTITIES if key in (str(name).casefold() for name in entities)]
    by_task = "task" in entities
    if matrices := brainlife_inputs.stage_matrices(inputs, _STAGED, _OUTPUT, by_task):
        # They bring their own nodes, and are denoised if need be.
        options |= dict.fromkeys(("atlas", "denoise", "space", "task_label"))
        _run("participant", options | {"matrices": matrices})
    if options.get("dry_run"):
        return ["This was a dry run."]
    if not any(map(options.get, ("target", "within", "model", "apply_model", "replicate"))):
        return ["The connectomes are built. Each participant has a page of checks in the output."]
    if not options.get("participants_file"):
        named = [parse_condition(str(text)).column for text in options.get("where", ())]
        for option in OPTIONS:
            if option.usage.startswith("COLUMN") and (value := options.get(option.field)):
                named += value if option.takes_many else [value]
        named += [column for text in named for column in columns_in(str(text))]
        named += [name for name in of_model if name not in entities]
        brainlife_inputs.stage_participants(inputs, _STAGED, named, entities)
    _run("group", options)
    verdict = _OUTPUT / "group" / options["analysis_name"] / "verdict.txt"
    return [line for line in verdict.read_text(encoding="utf-8").splitlines() if line]


def _options(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options that are set. A form sends an empty field as "" and a list as text."""
    from bids_conn.cli.platforms.brainlife_inputs import INPUT_KEYS

    known = {option.field: option for option in OPTIONS}
    input_keys = {key for entry in config.get("_inputs", []) for key in entry.get("keys", ())}
    options = {}
    for key, value in config.items():
        # An option's file, such as the participants table, may be registered as an input too.
        is_input = key in {*input_keys, *INPUT_KEYS} and key not in known
        if key.startswith("_") or is_input or value in (None, "", []):
            continue
        if key not in known:
            raise UsageError(
                f"config.json: '{key}' is not an option. {closest(key, known)}Keys are the long "
                "options of bids-conn --help, with underscores."
            )
        if not known[key].usage and not isinstance(value, bool):
            raise UsageError(f"config.json: '{key}' must be true or false.")
        if known[key].takes_many and not isinstance(value, list):
            value = _split(str(value), known[key])
        elif not known[key].takes_many and isinstance(value, list):
            if len(value) > 1:
                raise UsageError(f"config.json: '{key}' takes one value, not {len(value)}.")
            (value,) = value
        options[key] = value
    return options


def _split(text: str, option: option_types.Option) -> list[str]:
    """Split text at commas or else at spaces, unless it is one file's name."""
    if option.field == "target":  # a name may hold spaces, and only the table can tell
        return [text]
    outside = r"(?![^()]*\))"  # of brackets, as in poly(age, 2)
    parts = re.split(f",{outside}", text)
    words = [
        word.strip() for word in (parts if parts[1:] else re.split(rf"\s+{outside}", text.strip()))
    ]
    are_no_files = option.read is option_types.path and not all(map(os.path.exists, words))
    return [text] if are_no_files or os.path.lexists(text) else words


def _run(level: str, options: Mapping[str, Any]) -> None:
    taken = options_of(level)
    arguments = [str(_STAGED), str(_OUTPUT), level]
    for option in OPTIONS:
        value = options.get(option.field) if option.field in taken else None
        if value is None:
            continue
        if not option.usage:
            arguments += [option.flag] if value else []
        elif option.takes_many:
            arguments += [option.flag, *map(str, value)]
        else:
            arguments.append(f"{option.flag}={value}")
    run_level(arguments)


def main() -> int:
    """Run the app, and return its exit code. ``product.json`` tells how it went either way."""
    faults, found = BufferingHandler(capacity=sys.maxsize), list[str]()
    faults.setLevel(logging.WARNING)
    logger.addHandler(faults)
    try:
        code = run_command(lambda: found.extend(run_app()))
    finally:
        logger.removeHandler(faults)
    kept = [(record.levelname.lower(), record.getMessage()) for record in faults.buffer]
    messages = [("info", line) for line in found] + sorted(kept, key=lambda message: message[0])
    if len(messages) > _MESSAGES:
        messages[_MESSAGES:] = [("info", "More is in the task's log and in the report.")]
    items = [{"type": kind, "msg": _shown(text)} for kind, text in messages]
    with suppress(OSError):  # a full disk has been reported already
        write_json(Path("product.json"), {"brainlife": items})
    return code


def _shown(text: str) -> str:
    """Shorten a message, and keep it text on Brainlife's page."""
    return html.escape(text if len(text) <= _CHARACTERS else f"{text[:_CHARACTERS]}…", quote=False)


if __name__ == "__main__":
    raise SystemExit(main())
