"""Log progress as plain lines, which stay readable in a log file and when several jobs share a terminal."""

import logging
import time
from collections.abc import Callable, Collection, Iterator
from datetime import timedelta
from typing import TypeVar

T = TypeVar("T")
LOG_INTERVAL_SECONDS = 15
INITIAL_DELAY_SECONDS = 5
log = logging.getLogger("wsod")
# Each is called with the completed fraction of a tracked loop and its estimated seconds left.
progress_listeners: list[Callable[[float, float], None]] = []


def track_progress(
    items: Collection[T], unit: str, detail: Callable[[], str] = str, quiet_if_quick: bool = False
) -> Iterator[T]:
    """Yield each item, logging the estimated remaining time periodically and the total time at the end.

    Args:
        items: The items to iterate over.
        unit: The text that follows the count, such as "images".
        detail: Returns a suffix for each line, such as the current loss.
        quiet_if_quick: Whether to omit the final line if iteration took at most `INITIAL_DELAY_SECONDS`.
    """
    start_time = first_item_time = next_log_time = time.monotonic()
    for completed_count, item in enumerate(items, 1):
        yield item
        now = time.monotonic()
        if completed_count == 1:
            # The first item includes model loading, so the estimate excludes it.
            first_item_time = now
            next_log_time = now + INITIAL_DELAY_SECONDS
        elif completed_count < len(items):
            seconds_left = (now - first_item_time) / (completed_count - 1) * (len(items) - completed_count)
            for listener in progress_listeners:
                listener(completed_count / len(items), seconds_left)
            if now >= next_log_time:
                remaining = timedelta(seconds=round(seconds_left))
                log.info(f"{completed_count}/{len(items)} {unit}, {remaining} left {detail()}".rstrip())
                next_log_time = now + LOG_INTERVAL_SECONDS
    elapsed_seconds = round(time.monotonic() - start_time)
    if not quiet_if_quick or elapsed_seconds > INITIAL_DELAY_SECONDS:
        log.info(f"{len(items)} {unit} in {timedelta(seconds=elapsed_seconds)} {detail()}".rstrip())


def log_to_terminal() -> None:
    """Send log messages to standard error.

    An existing handler is kept, since `wsod run` later redirects standard error to the scheduler's log file.
    """
    log.handlers = log.handlers or [logging.StreamHandler()]
    log.setLevel(logging.INFO)
    log.propagate = False


def ensure_logging() -> None:
    """Send log messages to standard error, unless the program has configured logging."""
    if not log.hasHandlers():
        log_to_terminal()
