"""Read a model formula in R's notation. It is parsed, and never run as code.

Columns and calls are read here, by a closed grammar. formulaic gets a placeholder for each, so all
that it sees is the operators between them.
"""

import re
from collections.abc import Iterable
from itertools import combinations
from typing import Any, NamedTuple

from bids_conn.errors import UsageError, closest, listed
from bids_conn.runtime.limits import MAX_FORMULA_LENGTH, MAX_INTERACTION_ORDER, MAX_TERMS

#: Each call's whole-number arguments, in R's order, with their defaults.
CALLS: dict[str, dict[str, int]] = {
    "poly": {"degree": 1},
    "bs": {"df": 3, "degree": 3},
    "ns": {"df": 1},
    "log": {},
    "scale": {},
    "factor": {},
}
#: Of two sessions. With its brackets, each is the name of a column.
_SUMMARIES = ("change", "baseline", "mean")
_MOST_DEGREES = 10
_NAME = r"`[^`]+`|[\w.]+"
_OPENING = re.compile(r"\s*([\w.]+)\s*\(")
_COLUMN = re.compile(rf"\s*({_NAME})")
_ARGUMENT = re.compile(r"\s*,\s*(?:(\w+)\s*=\s*)?(\w+)")
_CLOSING = re.compile(r"\s*\)")
_OPERATOR = re.compile(r"\s*(\^\s*[1-9]|[-+*:()]|[01](?![\w.]))")
_RANDOM_EFFECT = re.compile(rf"\+?\s*\([^()|]*\|\|?\s*({_NAME})\s*\)")


class Call(NamedTuple):
    """One of ``CALLS``, with a value for each of its arguments."""

    function: str
    arguments: tuple[int, ...] = ()


class Predictor(NamedTuple):
    """A column, and the calls that are applied to it, the innermost first."""

    column: str
    calls: tuple[Call, ...] = ()

    def __str__(self) -> str:
        text = self.column
        for function, arguments in self.calls:
            shown = [f",{value}" for value in arguments[:1]]
            shown += [f",degree={value}" for value in arguments[1:] if value != 3]
            text = f"{function}({text}{''.join(shown)})"
        return text


#: A main effect, or an interaction of several predictors.
ModelTerm = tuple[Predictor, ...]


class Formula(NamedTuple):
    """The right-hand side of a linear model, which always has an intercept."""

    terms: tuple[ModelTerm, ...]
    #: The columns after the bar, in terms such as ``(1|participant)``.
    clusters: tuple[str, ...] = ()

    @property
    def columns(self) -> list[str]:
        """Those that its terms name."""
        return list(dict.fromkeys(predictor.column for term in self.terms for predictor in term))


def term_name(term: ModelTerm) -> str:
    """Write a term as R does, such as ``group:poly(age,2)``."""
    return ":".join(map(str, term))


def is_term(confound: str) -> bool:
    """Tell a formula's term, such as ``age:sex`` or ``poly(age,2)``, from the name of a column."""
    call = _OPENING.match(confound)
    return bool(re.search("[:*]", confound) or (call and call[1].casefold() in CALLS))


def columns_in(confound: str) -> list[str]:
    """Return the columns of a term; none of what is no term, since it may be a column's name."""
    try:
        return parse_formula(confound).columns if is_term(confound) else []
    except UsageError:
        return []


def with_lower_terms(terms: Iterable[ModelTerm]) -> tuple[ModelTerm, ...]:
    """Return the terms with all that their interactions contain, each once, main effects first."""
    found: dict[frozenset[Predictor], ModelTerm] = {}
    given = list(terms)
    parts = (part for term in given for k in range(1, len(term)) for part in combinations(term, k))
    for term in (*given, *parts):
        found.setdefault(frozenset(term), term)
    return tuple(sorted(found.values(), key=len))


def parse_formula(text: str, option: str = "--model") -> Formula:
    """Return a formula's terms in the order in which they are written, or refuse it."""
    try:
        if len(text) > MAX_FORMULA_LENGTH:
            raise ValueError(f"it is over the limit of {MAX_FORMULA_LENGTH:,} characters")
        clusters = tuple(name.strip("`") for name in _RANDOM_EFFECT.findall(text))
        skeleton, predictors = _with_placeholders(_RANDOM_EFFECT.sub("", text.strip()).lstrip("~ "))
        terms = tuple(tuple(predictors[k] for k in term) for term in _expand(skeleton))
        if not terms:
            raise ValueError("it names no column. Write, for example, 'group*age + sex'")
        if max(map(len, terms)) > MAX_INTERACTION_ORDER:
            raise ValueError(f"an interaction may join {MAX_INTERACTION_ORDER} columns at most")
    except ValueError as error:
        raise UsageError(f"{option} '{text[:200]}': {error}.") from None
    return Formula(terms, clusters)


def _with_placeholders(text: str) -> tuple[str, list[Predictor]]:
    """Return the operators with ``v0``, ``v1``… between them, and what each of those stands for."""
    pieces, numbers, position = [], dict[Predictor, int](), 0
    while text[position:].strip():
        if operator := _OPERATOR.match(text, position):
            pieces.append(operator[1])
            position = operator.end()
        else:
            predictor, position = _read_predictor(text, position)
            pieces.append(f"v{numbers.setdefault(predictor, len(numbers))}")
    if re.search(r"v\d+ \^", " ".join(pieces)):  # R would silently read x^2 as x
        raise ValueError("^ crosses terms, and is no power. For a square, write poly(x,2)")
    if len(pieces) > 2 * MAX_TERMS:
        raise ValueError(f"it is over the limit of {MAX_TERMS} terms")
    return " ".join(pieces), list(numbers)


def _read_predictor(text: str, position: int, depth: int = 0) -> tuple[Predictor, int]:
    """Return the column or call that starts here, and where it ends."""
    if not (opening := _OPENING.match(text, position)):
        if not (column := _COLUMN.match(text, position)):
            raise ValueError(_explain_symbol(text[position:].strip()[:1]))
        return Predictor(column[1].strip("`")), column.end()
    function = opening[1].casefold()
    if function not in (*CALLS, *_SUMMARIES):
        hint = "For a square, write poly(x,2). " if function == "i" else closest(function, CALLS)
        raise ValueError(f"{opening[1]}() is not allowed. {hint}The calls are {listed(CALLS)}")
    if depth > 2:
        raise ValueError("its calls are nested too deeply")
    inner, position = _read_predictor(text, opening.end(), depth + 1)
    given = []
    while argument := _ARGUMENT.match(text, position):
        given.append((argument[1], argument[2]))
        position = argument.end()
    closing, arguments = _CLOSING.match(text, position), _read_arguments(function, given)
    if not closing or arguments is None or (inner.calls and function in (*_SUMMARIES, "factor")):
        usage = "".join(f", {name}=N" for name in CALLS.get(function, ()))
        limit = f", with N from 1 to {_MOST_DEGREES}" if usage else ""
        limit += " and df no less than degree" if function == "bs" else ""
        raise ValueError(f"write {function}(COLUMN{usage}){limit}")
    if function in _SUMMARIES:
        return Predictor(f"{function}({inner.column})"), closing.end()
    if inner.calls and inner.calls[-1].function not in ("log", "scale"):
        raise ValueError(f"{function}() cannot take {inner}")
    return Predictor(inner.column, (*inner.calls, Call(function, arguments))), closing.end()


def _read_arguments(function: str, given: list[tuple[str | None, str]]) -> tuple[int, ...] | None:
    """Return the values of a call's arguments, or None if they are not its own."""
    defaults, values = CALLS.get(function, {}), {}
    for position, (name, value) in enumerate(given):
        if (function, name) == ("poly", "raw"):  # raw and orthogonal powers are one model
            continue
        name = name or (next(iter(defaults), "") if position == 0 else "")
        if name not in defaults or not value.isdecimal() or not 1 <= int(value) <= _MOST_DEGREES:
            return None
        values[name] = int(value)
    if function == "bs":
        degree = values.get("degree", defaults["degree"])
        return None if values.setdefault("df", degree) < degree else (values["df"], degree)
    return tuple((defaults | values).values())


def _explain_symbol(symbol: str) -> str:
    if symbol == "~":
        return "give only what follows the ~, since the outcome is each edge"
    if symbol == "|":
        return "write a random effect in brackets, as in (1|participant)"
    found = f"'{symbol}' is not allowed there" if symbol else "it ends too soon"
    return f"{found}. Join columns with + * : - and ^, and put an odd name in `backticks`"


def _expand(skeleton: str) -> list[list[int]]:
    """Return each term as the numbers of its placeholders."""
    from formulaic.errors import FormulaicError
    from formulaic.parser import DefaultFormulaParser

    parser = DefaultFormulaParser(feature_flags=set())
    try:
        if _most_terms(parser.get_ast(skeleton)) > MAX_TERMS**2:
            raise ValueError(f"it is over the limit of {MAX_TERMS} terms")
        terms = [
            [factor.expr for factor in term.factors] for term in parser.get_terms(skeleton).root
        ]
    except (FormulaicError, AttributeError):
        raise ValueError("an operator or a bracket is missing or out of place") from None
    if ["1"] not in terms:
        raise ValueError("the model always has an intercept. Leave out the 0 or the -1")
    if len(terms) > MAX_TERMS:
        raise ValueError(f"it is over the limit of {MAX_TERMS} terms")
    return [[int(name[1:]) for name in term if name != "1"] for term in terms if term != ["1"]]


def _most_terms(node: Any) -> float:
    """Return a bound on the work of expanding a parsed formula, which can grow exponentially."""
    if not hasattr(node, "operator"):
        return 1
    first, last = _most_terms(node.args[0]), sum(map(_most_terms, node.args[1:]))
    if node.operator.symbol == "^":
        return min(first, MAX_TERMS**2) ** int(node.args[1].token) + 1
    return {"*": first * last + first + last, ":": first * last}.get(
        node.operator.symbol, first + last
    )
