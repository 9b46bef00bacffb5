"""The verdict, in plain words."""

from dataclasses import dataclass

from bids_conn.analysis.claims import Claim, Conclusion, Tone
from bids_conn.reports.group.findings import WordedFindings
from bids_conn.reports.templating import render, tidy


@dataclass(frozen=True, repr=False)
class Verdict:
    """A headline that can stand alone, the statements behind it by topic, and what to mind."""

    headline: str
    statements: dict[str, str]
    cautions: list[str]
    #: The same, as data.
    conclusion: Conclusion
    #: The clauses of the headline that cast doubt on it.
    caveats: list[str]

    @property
    def tone(self) -> Tone:
        """``found``, ``qualified``, ``null`` or ``untested``."""
        return self.conclusion.tone

    @property
    def claims(self) -> list[Claim]:
        """The results that were checked, each with its figures in every check."""
        return self.conclusion.claims

    def text(self) -> str:
        """Return the headline, then one line for each statement and caution."""
        topics = [f"{topic}: {text}" for topic, text in self.statements.items()]
        return "\n".join([self.headline, *topics, *(f"Note: {c}" for c in self.cautions)])

    __repr__ = text

    def _repr_html_(self) -> str:
        return render("group", "notebook.html", verdict=self, picture=None)


def write_verdict(
    findings: WordedFindings, template: str = "verdict.txt", **context: object
) -> Verdict:
    """Put an analysis's conclusion into words."""
    written = findings.fill(template, **context)
    statements = {topic: tidy(text) for topic, text in written.statements.items() if tidy(text)}
    cautions = list(filter(None, map(tidy, written.cautions)))
    caveats = list(filter(None, map(tidy, written.caveats)))
    return Verdict(tidy(written.headline), statements, cautions, findings.conclusion, caveats)
