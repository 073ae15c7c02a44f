"""Report expected errors without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager

from wsod.errors import WsodError
from wsod.runtime.progress import log


@contextmanager
def exit_on_error() -> Iterator[None]:
    """Log a `WsodError` or `OSError` raised within the block, and exit with status 2."""
    try:
        yield
    except (WsodError, OSError) as error:
        log.error(f"wsod: {error}")
        raise SystemExit(2) from None
