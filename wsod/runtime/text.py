"""Format lists and counts for messages."""

from collections.abc import Collection
from itertools import islice


def format_truncated_list(names: Collection[object], max_shown: int = 3) -> str:
    """Join the first `max_shown` of `names` and count the rest: `a, b, c and 4 more`."""
    shown_names = ", ".join(map(str, islice(names, max_shown)))
    omitted_count = len(names) - max_shown
    return f"{shown_names} and {omitted_count:,} more" if omitted_count > 0 else shown_names


def format_quoted_list(names: Collection[str], max_shown: int = 3) -> str:
    """Quote and join the first `max_shown` of `names` and count the rest: `'a', 'b' and 4 more`."""
    return format_truncated_list([f"'{name}'" for name in names], max_shown)


def pluralize(count: int, noun: str) -> str:
    """Return `count` and the matching form of the regular `noun`: `1 box`, `1,200 boxes`."""
    if count == 1:
        return f"{count} {noun}"
    suffix = "es" if noun.endswith(("s", "x")) else "s"
    return f"{count:,} {noun}{suffix}"
