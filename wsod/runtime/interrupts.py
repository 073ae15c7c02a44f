"""Handle SIGINT and SIGTERM only at points where no finished work is lost."""

import signal
import threading
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from typing import TypeVar

T = TypeVar("T")


class DeferredInterrupt:
    """Records a signal, which raises `KeyboardInterrupt` only within `iterate`."""

    def __init__(self) -> None:
        self.is_requested = False
        self._is_interruptible = False

    @contextmanager
    def handle_signals(self) -> Iterator[None]:
        """Handle SIGINT and SIGTERM within the block. Only the main thread can, so others change nothing."""
        is_main_thread = threading.current_thread() is threading.main_thread()
        signal_numbers = (signal.SIGINT, signal.SIGTERM) if is_main_thread else ()
        previous_handlers = {number: signal.signal(number, self._handle_signal) for number in signal_numbers}
        try:
            yield
        finally:
            for number, handler in previous_handlers.items():
                signal.signal(number, handler)

    def iterate(self, items: Generator[T]) -> Iterator[T]:
        """Yield from `items`. A signal interrupts computing an item, but never the code that consumes one."""
        with closing(items):
            while True:
                try:
                    self._is_interruptible = True
                    if self.is_requested:
                        raise KeyboardInterrupt
                    item = next(items)
                except StopIteration:
                    return
                finally:
                    self._is_interruptible = False
                yield item

    def _handle_signal(self, _number: int, _frame: object) -> None:
        self.is_requested = True
        if self._is_interruptible:
            self._is_interruptible = False
            raise KeyboardInterrupt
