"""``--replicate``: test the first study's findings, apply its models, and make the tables."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bids_conn.analysis import analyse
from bids_conn.analysis.applying import evaluate_models
from bids_conn.analysis.balance_table import balance_table
from bids_conn.analysis.battery.running import flips_of, study_of
from bids_conn.analysis.dataset import Dataset
from bids_conn.analysis.engine import Engine
from bids_conn.analysis.findings import Key
from bids_conn.analysis.prediction_tables import prediction_tables, stack
from bids_conn.analysis.provenance import describe_run
from bids_conn.analysis.replication.matching import EdgeFinder, with_connectomes
from bids_conn.analysis.replication.question import FirstStudy, pair_terms, read_as_before
from bids_conn.analysis.replication.record import FINDINGS, read_findings
from bids_conn.analysis.replication.tables import Tested, replication_tables
from bids_conn.analysis.results import GroupResult, Results
from bids_conn.analysis.sample_tables import quality_tables
from bids_conn.analysis.study.inclusion import require_memory_to_read
from bids_conn.analysis.study.loading import Study, load_study, outline_study
from bids_conn.analysis.study.model import Model
from bids_conn.analysis.study.scores import Scores
from bids_conn.association.directed import DirectedTest
from bids_conn.association.effects import EFFECT_SIZES
from bids_conn.association.score_test import fit_null_model
from bids_conn.data.design import Design
from bids_conn.data.linear_model import LinearModel, as_linear_model
from bids_conn.data.model_matrix import interact
from bids_conn.errors import BidsConnError, NothingSelectedError, UsageError
from bids_conn.io.store.model_files import analysis_of
from bids_conn.io.store.results import MODELS, REPLICATION
from bids_conn.models.description import SEVERAL_GROUPS
from bids_conn.phrases import counted, joined
from bids_conn.prediction.steps.sequence import steps_for
from bids_conn.resampling.batches import digest
from bids_conn.resampling.sign_flips import draw_flips
from bids_conn.runtime.processes import one_thread
from bids_conn.settings import AnalysisSettings, StudySettings


class ReplicationPlan(NamedTuple):
    """A new study, read in the first one's terms."""

    settings: AnalysisSettings
    first: FirstStudy
    #: By the target's name here, if there is one.
    questions: Mapping[str | None, Key]
    study: Study


def plan_replication(dataset: Dataset, settings: AnalysisSettings, source: Path) -> ReplicationPlan:
    """Read the first study's findings, and those of the new study who were not in it."""
    folder = analysis_of(source.parent if source.name == FINDINGS else source)
    first = FirstStudy(folder, read_findings(folder))
    questions, connectomes = first.questions(settings), first.record["Connectomes"]
    entries = [entry for own in questions.values() for entry in own["Findings"]]
    if not entries and not any(own["Models"] for own in questions.values()):
        raise NothingSelectedError(
            f"{folder} has no significant edge, network or region, and no model. There is nothing "
            "to replicate; to test anew, leave out --replicate."
        )
    used = [connectomes[k] for k in sorted({own["Connectome"] for own in entries})] or connectomes
    settings = first.settings_for(settings, dataset)
    narrowed, alike = with_connectomes(settings, dataset, used)
    own, needs_site = (
        narrowed.only(StudySettings),
        "--harmonise combat" * (settings.harmonise == "combat"),
    )
    hooks = partial(read_as_before, questions), partial(first.eligible, own)
    outline = outline_study(alike, own, False, needs_site, *hooks)
    require_memory_to_read(settings.mem, outline.chosen.shapes)
    study = load_study(outline)
    analyse.introduce(study, [{**c.key, "method": "the findings"} for c in study.connectomes])
    for question in questions.values():
        if others := [f"{count:,} {name}" for name, count in question["Others"].items()]:
            study.ledger.note(
                f"The first study also found {joined(others)}, which a replication does not test."
            )
    return ReplicationPlan(settings, first, questions, study)


def replicate(dataset: Dataset, settings: AnalysisSettings, source: Path) -> Results:
    """Test the findings of the analysis in a folder, and apply its models."""
    plan = plan_replication(dataset, settings, source)
    settings, first, questions, study = plan
    variable, tested, untested = study.variable, list[Tested](), 0
    flips = draw_flips(study.design.families, settings.permutations, settings.seed)
    for position, question in enumerate(questions.values()):
        own = (
            study_of(study, variable.scores[position])[0] if isinstance(variable, Scores) else study
        )
        with one_thread(), study.adjustment.explaining_immobility(own.variable):
            for found, lacking in _test(plan, question, own, flips_of(study, flips, own)):
                tested, untested = tested + [found] * bool(found), untested + lacking
    if untested:
        study.ledger.note(
            f"{counted(untested, 'finding')} of the first study cannot be tested here, for want of "
            "their nodes or their connectome."
        )
    applied = [*_apply_models(plan, dataset, has_findings=bool(tested))]
    if not tested and not applied:
        raise NothingSelectedError(
            f"None of the findings of {first.folder} can be tested: this study lacks their nodes. "
            "If they are missing in only some participants, raise --max-missing."
        )
    tables = {
        name: stack([own[name] for own in applied]) for name in (applied[0] if applied else ())
    }
    tables |= replication_tables(tested, tables, study.design.kind, study.design.n_people)
    tables |= quality_tables(study) | (
        {} if variable.battery else {"balance": balance_table(study)}
    )
    results = analyse.tabulate(GroupResult(study, _provenance(plan), {}, tables=tables))
    for score in variable.scores if isinstance(variable, Scores) else ():
        results.tables["sample"][score.column] = score.values[study.roster].to_numpy()
    return results


def _test(
    plan: ReplicationPlan, question: Key, study: Study, flips: np.ndarray
) -> Iterator[tuple[Any, int]]:
    """Yield the test of each term's findings at each level, and how many it had to leave out."""
    settings, design = plan.settings, study.design
    if not question["Findings"]:
        return
    # Directions among several groups are contrasts, which the score test can take.
    design = replace(design, flips_signs=True) if design.kind == SEVERAL_GROUPS else design
    engine = Engine(
        design, settings.permutations, settings.seed, flips=flips if design.flips_signs else None
    )
    steps = steps_for(harmonise=settings.harmonise)
    values = {c: engine.tested_features(c.features(), steps).values for c in study.connectomes}
    finder = EdgeFinder(plan.first.record["Connectomes"], values, study.ledger)
    for level, term in dict.fromkeys((own["Level"], own["Term"]) for own in question["Findings"]):
        entries = [
            own for own in question["Findings"] if (own["Level"], own["Term"]) == (level, term)
        ]
        located, lacking = finder.locate(entries)
        if not located:
            yield None, lacking
            continue
        name, model, columns = _term_here(question, term, study, design)
        if isinstance(model, LinearModel):
            model = fit_null_model(model, located.values)
        test = DirectedTest(model, *located[1:], columns)
        findings = located.findings.assign(level=level, term=name)
        findings = findings if columns is None else findings.assign(sign=1.0)
        yield Tested(level, findings, test.run(engine.resamples)), lacking


def _term_here(
    question: Key, term: str, study: Study, design: Design
) -> tuple[str, Design, np.ndarray | None]:
    """Return a term's name, the design that tests it and, if it has no sign, its columns."""
    variable, has_sign = study.variable, EFFECT_SIZES[question["Kind"]].column != "eta_squared"
    if not isinstance(variable, Model) or not isinstance(design, LinearModel):
        model = as_linear_model(design) if design.flips_signs else design
        return variable.column, model, None if has_sign else design.term.columns[:, 1:]
    name, predictors = pair_terms(question, variable, study.roster)[term]
    coded = [variable.code(predictor, study.roster) for predictor in predictors]
    if any(own.variable.levels is None and own.names[1:] for own in coded):
        raise UsageError(
            f"{name} is a curve, whose shape cannot be carried to another sample. Test it anew on "
            "the first study's edges: give --edges its top_edges.tsv in place of --replicate."
        )
    if design.kind != question["Kind"]:
        raise UsageError(
            f"{name} is not coded as {term} was in the first study. Leave out --model."
        )
    return name, design.only(name), None if has_sign else interact(own.columns for own in coded)


def _apply_models(
    plan: ReplicationPlan, dataset: Dataset, has_findings: bool
) -> Iterator[dict[str, pd.DataFrame]]:
    """Yield each target's tables of predictions, among those whose findings were tested."""
    settings, first, questions, study = plan
    for name, question in ((name, own) for name, own in questions.items() if own["Models"]):
        if not (first.folder / MODELS).is_dir():
            study.ledger.note("The first study's models were not passed on, so none is applied.")
            continue
        own = replace(settings, target=name, scores=())
        try:
            run = evaluate_models(
                dataset.subset(study.roster), own, first.folder, question["Target"], are_new=True
            )
        except BidsConnError as error:
            if not has_findings:
                raise
            study.ledger.note(f"The first study's models could not be applied. {error}")
            continue
        study.ledger.notes += [n for n in run.study.ledger.notes if n not in study.ledger.notes]
        lost = set(study.roster) - set(run.study.roster)
        for _, person, reason in (row for row in run.study.ledger.rows if row[1] in lost):
            study.ledger.exclude("prediction", [person], reason)
        tables = prediction_tables(run)
        tables["performance"]["first_study"] = _first_metric(question, tables["performance"])
        target = {"target": run.study.variable.column} if study.variable.battery else {}
        yield {key: table.assign(**target) for key, table in tables.items()}


def _first_metric(question: Key, performance: pd.DataFrame) -> Sequence[float]:
    """Return each model's cross-validated metric in the first study."""
    first = pd.DataFrame(question["Models"]).drop(columns=["atlas", "cv", "significant"])
    metrics = first.groupby(["connectome", "method"]).mean().iloc[:, 0]
    return [
        metrics.get(key, np.nan) for key in performance[["connectome", "method"]].itertuples(False)
    ]


def _provenance(plan: ReplicationPlan) -> dict[str, Any]:
    first, provenance = plan.first, describe_run(plan.settings, plan.study)
    provenance["Inputs"]["The first study's findings"] = digest(json.dumps(first.record))
    provenance[REPLICATION] = {
        "Name": first.record["Name"],
        "Participants": first.record["Participants"],
        "IsOverlapChecked": first.knows_its_people,
    }
    return provenance
