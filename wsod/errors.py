"""Errors that the user can fix. The command line prints their message without a traceback."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches

MAX_PROBLEMS_SHOWN = 50
MAX_CHOICES_SHOWN = 16


class WsodError(Exception):
    """Invalid input, settings or environment. The message names the cause."""


def suggest_closest(value: object, choices: Iterable[str], list_all: bool = True) -> str:
    """Return a "Did you mean" sentence for an error message.

    Args:
        value: The invalid value.
        choices: The valid values, of which the most similar is suggested.
        list_all: Whether to list all choices too, if there are at most `MAX_CHOICES_SHOWN`.
    """
    choices = sorted(choices)
    closest_matches = get_close_matches(str(value), choices, n=1, cutoff=0)
    if not closest_matches:
        return "There are no valid choices."
    suggestion = f"Did you mean '{closest_matches[0]}'?"
    if list_all and 1 < len(choices) <= MAX_CHOICES_SHOWN:
        return f"{suggestion} Choices: {', '.join(choices)}."
    return suggestion


def raise_if_problems(problems: Sequence[str], max_shown: int | None = MAX_PROBLEMS_SHOWN) -> None:
    """Raise one `WsodError` that lists the first `max_shown` of `problems` (all if None), if any exist."""
    if not problems:
        return
    if len(problems) == 1:
        raise WsodError(problems[0])
    shown_problems = problems[:max_shown]
    lines = [f"{len(problems)} problems:", *shown_problems]
    omitted_count = len(problems) - len(shown_problems)
    if omitted_count:
        lines.append(f"and {omitted_count} more")
    raise WsodError("\n  ".join(lines))
