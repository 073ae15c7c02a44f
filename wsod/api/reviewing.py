"""Serve the review page, and report on the annotations when it closes."""

import sys
import webbrowser
from contextlib import suppress
from threading import Thread
from typing import TYPE_CHECKING

from wsod.errors import WsodError
from wsod.evaluation.descriptions import describe_estimates
from wsod.review.server import ReviewServer
from wsod.review.session import ReviewSession
from wsod.runtime.shell import format_command

if TYPE_CHECKING:
    from wsod.api.run import Run

DEFAULT_PORT = 8731  # Constant, so that an open page reconnects after a restart.


def review_run(run: "Run", test: bool, port: int | None, browser: bool) -> None:
    """Serve the page for `run` until interrupted. `Run.review` describes `test`, `port` and `browser`."""
    session = ReviewSession(run, test=test)
    with _create_server(session, port) as server, suppress(KeyboardInterrupt):
        print(f"Review at {server.url}")
        print(f"Each change is saved to {session.corrections.path}. Stop with Ctrl-C.", flush=True)
        for warning in session.corrections.get_warnings():
            print(f"Warning: {warning}", file=sys.stderr)
        if browser:
            Thread(target=webbrowser.open, args=[server.url], daemon=True).start()
        server.serve_forever()
    annotated_count = len(session.corrections.read_boxes())
    print(f"\nImages annotated: {annotated_count:,}." if annotated_count else "\nNo image was annotated.")
    if session.corrections.path.exists():
        _print_scores(run, test)
    if annotated_count and not test:
        print(f"Train on them with:\n\n{session.retraining_command}\n")


def _print_scores(run: "Run", test: bool) -> None:
    try:
        metrics = run.evaluate()
    except WsodError as error:  # as when the run is being trained again
        command = format_command(["wsod", "evaluate", str(run.directory)])
        print(f"They are saved, and not yet scored: {error} Score them with: {command}")
        return
    print(metrics if test else "\n".join(describe_estimates(metrics.get("before_training", []))))


def _create_server(session: ReviewSession, port: int | None) -> ReviewServer:
    if port is None:
        with suppress(OSError):  # Another run's review has the port.
            return ReviewServer(session, DEFAULT_PORT)
    try:
        return ReviewServer(session, port or 0)
    except OSError as error:
        raise WsodError(f"the page cannot be served{f' on port {port}' if port else ''}: {error}") from None
