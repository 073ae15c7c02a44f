"""The HTTP server of the review page.

It listens on loopback only. Every URL starts with the run's secret token, which excludes other local users.
Cross-site requests lack the token too, and are also rejected by their Host, Origin and Sec-Fetch headers.
"""

import json
import os
import secrets
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from pydantic import ValidationError

from wsod.errors import WsodError
from wsod.review.prompts import ClickRequest, EmbeddingRequest, PromptHandler, SplitRequest
from wsod.review.session import BoxUpdate, ConflictError, RequestError, ReviewSession

LOOPBACK = "127.0.0.1"
ALLOWED_HOSTS = (LOOPBACK, "localhost")
TOKEN_FILE = ".review-key"
MAX_BODY_BYTES = 1 << 20
STATIC_DIRECTORY = Path(__file__).parent / "page"
CONTENT_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
STATIC_FILES = {path.name: path for path in STATIC_DIRECTORY.iterdir() if path.suffix in CONTENT_TYPES}
RESPONSE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data: blob:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class ReviewServer(ThreadingHTTPServer):
    """Serves `review` on the loopback `port`. Port 0 selects a free one."""

    request_queue_size = 64  # A browser requests all of the page's modules at once.

    def __init__(self, review: ReviewSession, port: int) -> None:
        self.review = review
        self.prompts = PromptHandler(review.run)
        self.token = _read_or_create_token(review.run.directory / TOKEN_FILE)
        super().__init__((LOOPBACK, port), _RequestHandler)

    @property
    def url(self) -> str:
        return f"http://{LOOPBACK}:{self.server_port}/{self.token}/"


def _read_or_create_token(path: Path) -> str:
    """The token is stored at `path`, so that an open page can still save after the server restarts."""
    with os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+", encoding="utf-8") as file:
        token = file.read()
        if not token:
            token = secrets.token_hex(12)
            file.write(token)
    return token


class _RequestHandler(BaseHTTPRequestHandler):
    server: ReviewServer
    timeout = 30

    def do_GET(self) -> None:
        self._handle_request()

    def do_PUT(self) -> None:
        self._handle_request()

    def do_POST(self) -> None:
        self._handle_request()

    def log_message(self, format: str, *args: object) -> None:
        pass

    def _handle_request(self) -> None:
        url = urlsplit(self.path)
        token, _, route = url.path.removeprefix("/").partition("/")
        has_token = secrets.compare_digest(token.encode(), self.server.token.encode())
        if not (has_token and self._is_same_origin()):
            self._send_error_text(HTTPStatus.FORBIDDEN, "Open the address that `wsod review` printed.")
            return
        try:
            self._dispatch_route(route or "index.html", parse_qs(url.query).get("id", [""])[0])
        except ConnectionError:  # The tab was closed or reloaded.
            pass
        except ConflictError as error:
            self._send_error_text(HTTPStatus.CONFLICT, str(error))
        except ValidationError as error:
            self._send_error_text(HTTPStatus.BAD_REQUEST, error.errors()[0]["msg"])
        except RequestError as error:
            self._send_error_text(HTTPStatus.BAD_REQUEST, str(error))
        except (WsodError, OSError) as error:  # corrections.csv is invalid or unwritable; the page retries.
            message = f"{error}\nKeep this page open: it continues once that is fixed."
            self._send_error_text(HTTPStatus.SERVICE_UNAVAILABLE, message)

    def _is_same_origin(self) -> bool:
        """Any port is allowed, since an SSH tunnel may change it."""
        host = self.headers.get("Host", "")
        is_navigation = self.headers.get("Sec-Fetch-Mode") == "navigate"
        return (
            host.partition(":")[0] in ALLOWED_HOSTS
            and self.headers.get("Origin") in (None, f"http://{host}")
            and (is_navigation or self.headers.get("Sec-Fetch-Site") in (None, "same-origin"))
        )

    def _dispatch_route(self, route: str, image_id: str) -> None:
        review = self.server.review
        match self.command, route:
            case "GET", _ if route in STATIC_FILES:
                path = STATIC_FILES[route]
                self._send_body(path.read_bytes(), f"{CONTENT_TYPES[path.suffix]}; charset=utf-8")
            case "GET", "overview":
                self._send_json(review.get_overview())
            case "GET", "score" if review.is_test:
                self._send_json(review.describe_test_score())
            case "GET", "image" if review.has_image(image_id):
                self._send_json(review.get_image(image_id))
            case "GET", "image.jpg" if review.has_image(image_id):
                self._send_body(review.encode_image(image_id), "image/jpeg")
            case "PUT", "image" if review.has_image(image_id):
                change = BoxUpdate.model_validate_json(self._read_body())
                self._send_json(review.apply_change(image_id, change))
            case "POST", _ if review.has_image(image_id):
                self._send_json(self._answer_prompt(route, image_id, self._read_body()))
            case _:
                self._send_error_text(HTTPStatus.NOT_FOUND, "The run has no such image. Reload the page.")

    def _answer_prompt(self, route: str, image_id: str, body: bytes) -> object:
        prompts = self.server.prompts
        try:
            match route:
                case "embedding":
                    return prompts.prepare_embedding(image_id, EmbeddingRequest.model_validate_json(body))
                case "extents":
                    return prompts.find_extents(image_id, ClickRequest.model_validate_json(body))
                case "instances":
                    return prompts.find_instances(image_id, SplitRequest.model_validate_json(body))
        except (WsodError, OSError) as error:
            raise RequestError(str(error)) from None
        raise RequestError(f"'{route}' is not a route of the segmenter.")

    def _read_body(self) -> bytes:
        length = self.headers.get("Content-Length", "")
        if not length.isdecimal() or int(length) > MAX_BODY_BYTES:
            raise RequestError(f"Content-Length is required, and must be at most {MAX_BODY_BYTES:,}.")
        return self.rfile.read(int(length))

    def _send_error_text(self, status: HTTPStatus, message: str) -> None:
        self._send_body(message.encode(), "text/plain; charset=utf-8", status)

    def _send_json(self, content: object) -> None:
        self._send_body(json.dumps(content).encode(), "application/json")

    def _send_body(self, body: bytes, content_type: str, status: HTTPStatus = HTTPStatus.OK) -> None:
        self.send_response(status)
        headers = {**RESPONSE_HEADERS, "Content-Type": content_type, "Content-Length": str(len(body))}
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
