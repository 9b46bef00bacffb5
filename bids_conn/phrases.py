"""Counts and lists in words, for messages and reports alike."""

from collections.abc import Iterable


def counted(count: int, singular: str, plural: str = "") -> str:
    """Write "1 edge" or "1,200 edges"."""
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"


def joined(items: Iterable[str], most: int | None = None) -> str:
    """Write "a, b and c", or "a, b and 7 more"."""
    names = list(items)
    if most is not None and len(names) > most:
        names = [*names[:most], f"{len(names) - most:,} more"]
    return " and ".join([", ".join(names[:-1]), names[-1]] if len(names) > 1 else names)


def with_article(noun: str) -> str:
    """Write "a change" or "an association"."""
    return f"{'an' if noun[0] in 'aeiou' else 'a'} {noun}"
