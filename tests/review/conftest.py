from contextlib import ExitStack, contextmanager
from threading import Thread

import pytest

from tests.browser import forbid_script_errors, open_browser_context
from tests.review.page_actions import FIRST_ID, wait_for_image
from tests.synthetic_run import write_synthetic_run
from wsod.errors import WsodError
from wsod.review.server import ReviewServer
from wsod.review.session import ReviewSession


@contextmanager
def serve_run(run, port=0, test=False):
    with ReviewServer(ReviewSession(run, test), port) as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture(autouse=True)
def segmenter(monkeypatch):
    """No segmenter, so that no test downloads weights. A module may override this."""

    def raise_load_error(run):
        raise WsodError("there are no weights.")

    monkeypatch.setattr("wsod.review.segmenter.load_run_segmenter", raise_load_error)


@pytest.fixture
def run(tmp_path):
    return write_synthetic_run(tmp_path)


@pytest.fixture
def server(run):
    with serve_run(run) as server:
        yield server


@pytest.fixture(scope="module")
def tabs():
    """Two tabs that all tests reuse, since opening one takes longer than most tests."""
    with open_browser_context() as context:
        yield [context.new_page(), context.new_page()]


@pytest.fixture
def open_tab(tabs):
    with ExitStack() as stack:
        unused_tabs = iter(tabs)

        def open_url(url, image_id=FIRST_ID):
            page = next(unused_tabs)
            stack.enter_context(forbid_script_errors(page))
            page.goto(url)
            wait_for_image(page, image_id)
            return page

        yield open_url


@pytest.fixture
def page(server, open_tab):
    return open_tab(server.url)
