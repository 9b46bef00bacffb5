"""What a column's header says that it holds. Every cohort has its own spellings."""

import re

from bids_conn.io.bids.names import to_label

_SITE = re.compile(
    r"\b(scan|scanning|imaging|mri|study|acquisition|recruitment)?"
    r"(sites?|cent(er|re)|institution|hospital|clinic|batch|dataset)(id|name|code|label|number|no)?\b"
    r"|scanner|device ?serial|manufacturer|\bvendor|station ?name|field ?strength|fldstreng"
    r"|\bscan(ning)? ?location"
)
#: A site in the body, or something about a visit, is not a place of scanning.
_NOT_SITE = re.compile(
    r"\b(tumou?r|lesion|onset|pain|injury|stroke|seizure|surgery|surgical|biopsy|injection|stim\w*"
    r"|age|date|time|days?|years?|minutes|duration|stay|admissions?|visits|score|anxiety|sleep\w*"
    r"|motion|mass|x|y|z)\b"
)
_MOTION = re.compile(
    r"\b(func|rest|rs)?(mean|avg|average)? ?(fd|frame ?wise ?displacement|(head ?)?motion"
    r"|rel(ative)? ?rms)(mean)?(power|jenkinson)?(mm)?\b"
)
_NOT_MEAN_MOTION = re.compile(
    r"\b(max\w*|min|sd|std|num|n|count|perc\w*|pct|thresh\w*|outliers?|censor\w*|exclu\w+|qc"
    r"|sickness|range|task|score|perception|coherence|fractal)\b"
)
_HEAD_SIZE = re.compile(r"\b((e|s|sb)? ?tiv|e?icv)\b|intra ?cranial ?vol|head ?size")
_SCAN_LENGTH = re.compile(
    r"(n|num|numberof)?(retained|usable|remaining)?(volumes|vols|frames)(retained|used|remaining)?"
    r"|scan(length|duration)"
)
_FAMILY = re.compile(
    r"(rel)?(family|fam|twinpair|sibpair|siblingpair|sibship|pedigree|household)(id|code|number|no)?"
    r"|(twin|pair|mother)id"
)
_PERSON = re.compile(
    r"(src|study|bids|anon)?(participant|subject|subj|sub|patient|person|record|file)"
    r"(id|code|number|no|label|key)?|(pt|e|r|p|s|study|bids)?id"
)
_SESSION = re.compile(r"(session|ses|visit|timepoint|wave|event)(id|name|label|code|number|no)?")
_AGE_OR_SEX = re.compile(r"(interview )?age( at)?( scan| mri| years| months)?|sex|gender")
_CODINGS = {"group", "band", "bin", "binary", "category", "cat", "code", "num", "label", "log", "z"}
_FREE_TEXT = re.compile(
    r"\b(notes?|comments?|remarks?|text|description|details?|reason|history|findings?|name"
    r"|surname|initials|address|email|phone|dob|birth\w*)\b"
)


def names_site(header: str) -> bool:
    """Tell whether it names where, on which scanner or in which batch people were scanned."""
    return bool(_SITE.search(_words(header)) and not _NOT_SITE.search(_words(header)))


def names_motion(header: str) -> bool:
    """Tell whether it names mean head motion."""
    return bool(_MOTION.search(_words(header)) and not _NOT_MEAN_MOTION.search(_words(header)))


def names_head_size(header: str) -> bool:
    """Tell whether it names intracranial volume."""
    return bool(_HEAD_SIZE.search(_words(header))) and "ratio" not in _words(header)


def names_scan_length(header: str) -> bool:
    """Tell whether it names how many volumes a scan has, or how long it took."""
    return _SCAN_LENGTH.fullmatch(_letters(header)) is not None


def names_age_or_sex(header: str) -> bool:
    """Tell whether it names one of the two things that every reviewer asks about."""
    return bool(_AGE_OR_SEX.fullmatch(_words(header)))


def derives_from(header: str, other: str) -> bool:
    """Tell whether one names a coding of the other, as ``age_group`` does of ``age``."""
    first, second = (set(_words(each).split()) - _CODINGS for each in (header, other))
    return bool(first) and first == second and _words(header) != _words(other)


def names_family(header: str) -> bool:
    """Tell whether it may name each participant's family."""
    return _FAMILY.fullmatch(_letters(header)) is not None


def names_person(header: str) -> bool:
    """Tell whether it may hold the participants' ids."""
    return _PERSON.fullmatch(_letters(header)) is not None


def names_session(header: str) -> bool:
    """Tell whether it says which session a row is about."""
    return _SESSION.fullmatch(_letters(header)) is not None


def names_task(header: str) -> bool:
    """Tell whether it says which task a row is about."""
    return re.fullmatch(r"(task|condition)(id|name|label)?", _letters(header)) is not None


def names_free_text(header: str) -> bool:
    """Tell whether it invites remarks or personal details."""
    return bool(_FREE_TEXT.search(_words(header))) and not names_site(header)


def _words(header: str) -> str:
    """Return "site id l" for ``site_id_l``, ``SiteID-l`` and the like."""
    return " ".join(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header).casefold()))


def _letters(header: str) -> str:
    return to_label(header.casefold())
