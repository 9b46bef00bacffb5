"""Build a formula's design matrix, with the terms that it needs beside it, or refuse it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bids_conn.analysis.study.adjustment import Adjustment, DeterminedError
from bids_conn.analysis.study.model import Model
from bids_conn.analysis.study.variable import FEWEST_PER_GROUP, Variable
from bids_conn.analysis.study.visits import MOST_NAMED_VISITS
from bids_conn.association.balance import determines_term
from bids_conn.data.design import (
    FEWEST_REPEATED,
    Design,
    Knots,
    Term,
    choose_knots,
    spline_terms,
    within_people,
)
from bids_conn.data.formula import ModelTerm, term_name
from bids_conn.data.linear_model import (
    ADDED,
    COVARIATE,
    INTERCEPT,
    OF_FORMULA,
    SPLINE,
    LinearModel,
    MatrixColumn,
)
from bids_conn.data.model_matrix import CodedPredictor, interact
from bids_conn.errors import UsageError
from bids_conn.io.phenotypes.known_columns import Role
from bids_conn.phrases import counted, joined
from bids_conn.runtime.limits import MAX_CLUSTER_SIZE, MAX_MODEL_COLUMNS

#: Of a column's size: what is left of one that others determine.
_ROUNDING = 1e-7
#: Beside a tested interaction, these covariates get a slope or a change of their own.
CROSSED_ROLES = (Role.SITE, Role.MOTION)


class CollinearError(DeterminedError, UsageError):
    """Other terms of the model determine one."""

    exit_code = UsageError.exit_code


class TooFewError(UsageError):
    """A term rests on too few people or families."""


class Block(NamedTuple):
    """One term's columns."""

    term: str
    source: str
    names: Sequence[str]
    values: np.ndarray


def build_design(
    variable: Variable, adjustment: Adjustment, roster: list[str], may_permute: bool = True
) -> Design:
    """Return the design of these rows, for a tested column or for a model."""
    if isinstance(variable, Model):
        return ModelBuilder(variable, adjustment, roster).build(may_permute)
    return adjustment.design(roster, variable)


class ModelBuilder:
    """A model, what is adjusted for, and the rows that are analysed."""

    def __init__(self, model: Model, adjustment: Adjustment, roster: list[str]) -> None:
        self.model, self.adjustment, self.roster = model, adjustment, roster
        coded = {predictor: model.code(predictor, roster) for predictor in model.variables}
        # Where two terms overlap, as age and poly(age,2) do, one that is reported must stay whole.
        terms = sorted(model.terms, key=lambda term: not self._is_reported(term))
        self.terms = {term: tuple(coded[p] for p in model.in_order(term, roster)) for term in terms}
        self.owners = pd.factorize(pd.Index(roster).map(model.owner_of))[0]
        self.clusters = self._find_clusters()

    def check_formula(self) -> None:
        """Refuse what the formula alone makes untestable. It needs no covariate and no matrix."""
        for term, predictors in self.terms.items():
            self._require_cells(term, predictors)
        blocks = [self._intercept(), *map(self._block, self.terms)]
        self._require_room(blocks)
        for position, (term, kept) in enumerate(
            zip(self.terms, _independent(blocks)[1:], strict=True), 1
        ):
            if kept.values.shape != blocks[position].values.shape:
                others = _explaining(blocks[position], blocks[:position])
                own = {p.column for p in term}
                is_overlap = all(
                    {p.column for p in t} == own for t in self.terms if term_name(t) in others
                )
                if not (is_overlap and kept.names):
                    raise self._collinear(term_name(term), others)

    def build(self, may_permute: bool = True) -> LinearModel:
        """Return the design, with the resampling that suits it."""
        self.check_formula()
        tested = [term_name(term) for term in self.model.tested]
        own = [t for t in self.terms if t[0].column not in self.model.covariates]
        formula = [*map(self._block, own)]
        covariates, sites = self._covariates(self.adjustment.confounds), self._sites()
        added = [*self._squares(own), *self._products([*covariates, *sites])]
        untested = [block for block in (*formula, *added) if block.term not in tested]
        blocks = [self._intercept(), *formula, *covariates, *sites, *added]
        self._require_room(_independent(blocks))
        self._require_estimable(blocks, tested)
        permuted = self._permutable(covariates, untested) if may_permute else None
        knots = self._knots(covariates, _independent(blocks), permuted)
        splines = [_spline(block, knots[block.term]) for block in covariates if block.term in knots]
        if splines:
            self._require_estimable(blocks + splines, tested)
        blocks = _independent(blocks + splines)
        nuisance = _side_by_side([*covariates, *untested, *splines], len(self.roster))
        site = self.adjustment.site
        design = LinearModel(
            self.model.design(self.roster).term,
            nuisance,
            np.zeros(len(self.roster), int)
            if site is None
            else pd.factorize(site[self.roster], sort=True)[0],
            self.clusters,
            straight=tuple(range(nuisance.shape[1])),
            matrix=np.hstack([_centred(block) for block in blocks]),
            columns=tuple(MatrixColumn(n, b.term, b.source) for b in blocks for n in b.names),
            predictors={term_name(t): own for t, own in self.terms.items() if self._is_reported(t)},
            tested=tuple(tested),
            has_joint_test=any(len(b.names) > 1 for b in formula if b.term in tested),
            splines=knots,
            owners=self.owners,
            permuted=permuted,
            attendance=dict(self._attendance(blocks)),
        )
        for term in () if permuted else tested:
            self._require_clusters(design.only(term))
        return design

    def _is_reported(self, term: ModelTerm) -> bool:
        return any(set(term) <= set(tested) for tested in self.model.tested)

    def _find_clusters(self) -> np.ndarray:
        """Join each person's scans, and relatives."""
        clusters, family = self.owners, self.adjustment.family
        if family is not None:
            names, people = pd.factorize(family[self.roster])[0], self.owners.max() + 1
            links = self.owners[names >= 0], people + names[names >= 0]
            graph = sparse.coo_array((np.ones(len(links[0])), links), (people + len(names),) * 2)
            clusters = pd.factorize(connected_components(graph, directed=False)[1][self.owners])[0]
        if (largest := np.bincount(clusters).max()) > MAX_CLUSTER_SIZE:
            raise UsageError(
                f"One person or family has {largest} scans, and the limit is {MAX_CLUSTER_SIZE}. "
                "Check --family, or choose sessions with --session-label."
            )
        return clusters

    def _intercept(self) -> Block:
        return Block(INTERCEPT, OF_FORMULA, [INTERCEPT], np.ones((len(self.roster), 1)))

    def _block(self, term: ModelTerm) -> Block:
        predictors = self.terms[term]
        names = [*map(":".join, product(*(coded.names for coded in predictors)))]
        return Block(term_name(term), OF_FORMULA, names, interact(c.columns for c in predictors))

    def _covariates(self, columns: dict[str, pd.Series]) -> list[Block]:
        blocks, plain = [], self.model.design(self.roster)
        for name, values in columns.items():
            alone = Adjustment({name: values}, roles=self.adjustment.roles)
            (entry,) = alone.coding(self.roster)
            names = [f"{name}[{level}]" for level in entry["Levels"] or ()]
            names = names or [f"1/{name}" if entry.get("Reciprocal") else name]
            blocks.append(Block(name, COVARIATE, names, alone.covariates(self.roster, plain)))
        return blocks

    def _sites(self) -> list[Block]:
        site = self.adjustment.site
        return self._covariates({} if site is None else {str(site.name): site})

    def _squares(self, terms: Sequence[ModelTerm]) -> Iterator[Block]:
        """Where groups differ in age, a curve that they share would pass for two slopes."""
        numbers = {
            c.predictor: c for t in terms if t[1:] for c in self.terms[t] if not c.variable.levels
        }
        for predictor, coded in numbers.items():
            if len(coded.names) == 1:
                yield Block(f"{predictor}²", ADDED, [f"{predictor}²"], coded.columns**2)

    def _products(self, covariates: Sequence[Block]) -> Iterator[Block]:
        """A covariate that goes with the groups is allowed for only by its own slope or change."""
        roles, site = self.adjustment.roles, getattr(self.adjustment.site, "name", None)
        crossed = [
            block
            for block in covariates
            if roles.get(block.term) in CROSSED_ROLES
            or block.term in (site, *self.adjustment.crossed)
        ]
        for coded, block in product(self.moderated(), crossed):
            names = [*map(":".join, product(coded.names, block.names))]
            values = interact([coded.columns, _centred(block)])
            yield Block(f"{coded.predictor}:{block.term}", ADDED, names, values)

    def moderated(self) -> list[CodedPredictor]:
        """Return the predictors whose effect a tested interaction lets differ between groups."""
        found: dict[object, CodedPredictor] = {}
        for term in (term for term in self.model.tested if term[1:]):
            own = [
                c for c in self.terms[term] if not c.variable.levels or self._is_within(c.columns)
            ]
            found |= {coded.predictor: coded for coded in own or self.terms[term]}
        return list(found.values())

    def _attendance(self, blocks: list[Block]) -> Iterator[tuple[str, np.ndarray]]:
        """Yield, for each term within people, columns that set those who missed visits apart."""
        sizes = np.bincount(self.owners)[self.owners]
        if sizes.max() == 1:
            return
        visits = pd.factorize(pd.Index([self.model.visits[name][1:] for name in self.roster]))[0]
        shares = sizes[:, None].astype(float)
        if visits.max() < MOST_NAMED_VISITS:
            at = np.eye(visits.max() + 1)[visits]
            shares = (at - within_people(at, self.owners)).round(12)
        shares = (shares - shares.mean(axis=0))[:, np.ptp(shares, axis=0) > 0]
        for term in self.model.tested if shares.size else ():
            groups = [c.columns for c in self.terms[term] if not self._is_within(c.columns)]
            if len(groups) < len(term):
                ones = np.ones((len(sizes), 1))
                values = interact([shares, *(np.hstack([ones, own]) for own in groups)])
                further = Block("", ADDED, [""] * values.shape[1], values)
                tested = next(block for block in blocks if block.term == term_name(term))
                *_, kept, left = _independent(
                    [*(b for b in blocks if b is not tested), further, tested]
                )
                if kept.names and len(left.names) == len(tested.names):
                    yield term_name(term), _centred(kept)

    def _is_within(self, columns: np.ndarray) -> bool:
        return bool(within_people(columns, self.owners).any())

    def _permutable(self, covariates: list[Block], untested: list[Block]) -> Design | None:
        """Return the design of one column between people, or of two complete scans of each."""
        (term, *others), n = self.model.tested, len(self.roster)
        coded = self.terms[term][0]
        is_alone = not others and sum(term[0] in other for other in self.terms) == 1
        if not is_alone or len(coded.names) > 1:
            return None
        levels, name = coded.variable.levels, term_name(term)
        formula = _side_by_side(untested, n)
        if self.owners.max() + 1 == n:
            values = coded.variable.named(coded.variable.values) if levels else coded.columns[:, 0]
            alone = Variable(
                name, pd.Series(values, self.roster), tuple(levels) if levels else None
            )
            return self.adjustment.design(self.roster, alone, formula)
        scans = np.bincount(2 * self.owners + coded.variable.values) if levels else np.zeros(1)
        if len(scans) % 2 or (scans != 1).any():
            return None
        tested = Term(coded.variable.values.astype(np.int8), levels)
        plain = Design.create(tested, people=self.owners)
        if any(
            determines_term(plain, own[self.roster]) for own in self.adjustment.columns.values()
        ):
            return None  # such as age, whose own effect only the differences between people show
        columns = _side_by_side([*covariates, *untested, *self._sites()], n)
        is_straight = np.ptp(within_people(columns, self.owners), axis=0) == 0
        is_straight[_side_by_side(covariates, n).shape[1] :] = True
        design = Design.create(tested, columns, None, self.clusters, self.owners)
        return replace(design, straight=tuple(np.flatnonzero(is_straight)))

    def _knots(
        self, covariates: list[Block], blocks: list[Block], permuted: Design | None
    ) -> dict[str, Knots]:
        columns = _side_by_side(covariates, len(self.roster))
        used = sum(len(block.names) for block in blocks)
        knots = permuted.knots if permuted else choose_knots(columns, self.owners.max() + 1, used)
        terms = [block.term for block in covariates for _ in block.names]
        return {term: own for term, own in zip(terms, knots, strict=False) if own}

    def _require_cells(self, term: ModelTerm, predictors: Sequence[CodedPredictor]) -> None:
        """Refuse a cell without anyone and, of a tested term, one with too few."""
        factors = [coded for coded in predictors if coded.variable.levels]
        if term not in self.model.tested and not factors[1:]:
            return
        shape = [len(coded.variable.names) for coded in factors]
        cells = np.ravel_multi_index([c.variable.values for c in factors], shape) if factors else 0
        members = (
            pd.Series(self.clusters).groupby(cells + np.zeros(len(self.roster), int)).nunique()
        )
        counts = members.reindex(range(int(np.prod(shape))), fill_value=0).to_numpy()
        fewest = FEWEST_PER_GROUP if factors else 2 * FEWEST_PER_GROUP
        if counts.min() >= (fewest if term in self.model.tested else 1):
            return
        levels = zip(
            factors, np.unravel_index(counts.argmin(), shape) if factors else (), strict=True
        )
        cell = joined(f"{c.predictor.column} = {c.variable.names[k]}" for c, k in levels)
        remedy = "Merge that level with another, or leave it out with --where or --session-label."
        if not counts.min():
            raise TooFewError(f"{term_name(term)} has an empty cell: no one has {cell}. {remedy}")
        raise TooFewError(
            f"Too few clusters to test {term_name(term)}: {self._counted(counts.min())}"
            + (
                f" with {cell}, and each cell needs {fewest}. {remedy}"
                if cell
                else f", and that takes {fewest}. Add participants."
            )
        )

    def _counted(self, clusters: int) -> str:
        if self.clusters.max() < self.owners.max():
            return counted(clusters, "family", "families")
        return counted(clusters, "participant")

    def _require_room(self, blocks: Sequence[Block]) -> None:
        widths = pd.Series({block.term: len(block.names) for block in blocks})
        most = min(len(self.roster) // 2, MAX_MODEL_COLUMNS)
        if widths.sum() > most:
            largest = joined(f"{term} has {n}" for term, n in widths.nlargest(3).items())
            raise UsageError(
                f"The model needs {widths.sum()} columns ({largest}), and {len(self.roster)} scans "
                f"allow {most}. Take terms out, merge rare categories, or add participants."
            )

    def _require_estimable(self, blocks: list[Block], tested: Sequence[str]) -> None:
        for block in (
            block for block in blocks if block.term in tested and block.source == OF_FORMULA
        ):
            others = [other for other in blocks if other is not block]
            if len(_independent([*others, block])[-1].names) < len(block.names):
                raise self._collinear(block.term, _explaining(block, others))

    def _collinear(self, term: str, others: list[str]) -> CollinearError:
        adjusted = [c for c in self.adjustment.columns if any(c in o.split(":") for o in others)]
        automatic = [name for name in adjusted if name in self.adjustment.automatic]
        remedy = "Take one of them out of the model"
        if automatic:
            remedy = f"Add participants who overlap, or {self.adjustment.remedy(automatic)}"
        return CollinearError(
            f"{term} is collinear with {joined(others) or 'the intercept'}, so no analysis can "
            f"tell their effects apart. {remedy}.",
            next(iter(adjusted or others), INTERCEPT),
        )

    def _require_clusters(self, design: LinearModel) -> None:
        """Refuse a term that rests on so few clusters that their signs allow no small p."""
        if design.clusters.sizes.size < FEWEST_REPEATED:
            raise TooFewError(
                f"Too few clusters to test {design.tested[0]}: "
                f"{self._counted(design.clusters.sizes.size)}, and that takes {FEWEST_REPEATED}. "
                "Add participants."
            )


def _spline(covariate: Block, knots: Knots) -> Block:
    names = [f"spline({covariate.names[0]})[{k}]" for k in range(2, len(knots))]
    return Block(covariate.term, SPLINE, names, spline_terms(covariate.values, [knots]))


def _side_by_side(blocks: Sequence[Block], n: int) -> np.ndarray:
    return np.hstack([np.empty((n, 0)), *(block.values for block in blocks)])


def _centred(block: Block) -> np.ndarray:
    return block.values - (0 if block.source == OF_FORMULA else block.values.mean(axis=0))


def _independent(blocks: Sequence[Block]) -> list[Block]:
    """Drop each column that earlier ones determine. Of a covariate's levels, that is the last."""
    basis, kept = np.empty((len(blocks[0].values), 0)), []
    for block in blocks:
        centred = block.values - (block.values.mean(axis=0) if basis.size else 0)
        left, chosen = centred - basis @ (basis.T @ centred), []
        for position, size in enumerate(np.linalg.norm(centred, axis=0)):
            if (length := np.linalg.norm(left[:, position])) > _ROUNDING * size > 0:
                axis = left[:, [position]] / length
                left, basis = left - axis @ (axis.T @ left), np.hstack([basis, axis])
                chosen.append(position)
        kept.append(
            block._replace(names=[block.names[k] for k in chosen], values=block.values[:, chosen])
        )
    return kept


def _explaining(block: Block, others: Sequence[Block]) -> list[str]:
    """Return the fewest other terms that determine some of a block's columns."""

    def is_determined(given: Sequence[Block]) -> bool:
        return len(_independent([*given, block])[-1].names) < len(block.names)

    needed = list(others)
    for other in reversed(others[1:]):
        if is_determined(fewer := [own for own in needed if own is not other]):
            needed = fewer
    return list(dict.fromkeys(own.term for own in needed[1:]))
