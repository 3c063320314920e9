"""`craft review`: the page's server, on loopback only."""

import json
import re
import secrets
import webbrowser
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from pydantic import StrictInt, TypeAdapter

from lerobot_craft import defaults
from lerobot_craft.commands.review.episodes import LabelEditor
from lerobot_craft.data.dataset import Sources
from lerobot_craft.errors import CraftError
from lerobot_craft.support.progress import say

ANY_FREE_PORT = 0
_FILES = {"": ("index.html", "text/html; charset=utf-8"), "page.js": ("page.js", "text/javascript; charset=utf-8")}
_TRANSITIONS: TypeAdapter[list[int] | None] = TypeAdapter(list[StrictInt] | None)


class ReviewServer(ThreadingHTTPServer):
    """Every address starts with a secret, which keeps out this machine's other users and the browser's other pages."""

    def __init__(self, editor: LabelEditor, port: int = ANY_FREE_PORT) -> None:
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise CraftError(f"Cannot listen on port {port}: {error.strerror}. Give another --port.") from error
        self.editor = editor
        self.prefix = f"/{secrets.token_urlsafe(12)}/"
        self.url = f"http://127.0.0.1:{self.server_port}{self.prefix}"


class _Handler(BaseHTTPRequestHandler):
    server: ReviewServer

    def do_GET(self) -> None:
        self._answer(self._read)

    def do_PUT(self) -> None:
        self._answer(self._write)

    def _read(self, route: str) -> tuple[bytes, str]:
        editor = self.server.editor
        if route in _FILES:
            name, media_type = _FILES[route]
            return Path(__file__).with_name(name).read_bytes(), media_type
        if match := re.fullmatch(r"episodes/(\d+)/video/(\d+)", route):
            episode, camera = map(int, match.groups())
            return editor.video(episode, camera), "video/mp4"
        content = editor.listing() if route == "episodes" else editor.detail(_episode_number(route))
        return json.dumps(content).encode(), "application/json"

    def _write(self, route: str) -> tuple[bytes, str]:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.editor.save(_episode_number(route), _TRANSITIONS.validate_json(body))
        return b"{}", "application/json"

    def _answer(self, action: Callable[[str], tuple[bytes, str]]) -> None:
        status = HTTPStatus.OK
        try:
            if not self.path.startswith(self.server.prefix):
                raise LookupError("Open the whole address that `craft review` printed.")
            content, media_type = action(self.path.removeprefix(self.server.prefix))
        except (LookupError, ValueError, OSError) as error:
            status = HTTPStatus.NOT_FOUND if isinstance(error, LookupError) else HTTPStatus.BAD_REQUEST
            content = str(error).encode()
            media_type = "text/plain; charset=utf-8"
        with suppress(ConnectionError):  # The page has moved on to another episode.
            self.send_response(status)
            self.send_header("Content-Type", media_type)
            self.send_header("Content-Length", str(len(content)))
            self.send_header("Cache-Control", "no-store")
            self.end_headers()
            self.wfile.write(content)

    def log_message(self, format: str, *args: object) -> None:
        """Keep requests out of the terminal."""


def _episode_number(route: str) -> int:
    match = re.fullmatch(r"episodes/(\d+)", route)
    if not match:
        raise LookupError("There is no such page.")
    return int(match[1])


def review(
    dataset: Sources,
    labels: str | Path = defaults.LABELS_FILE,
    *,
    skills: str | Path | None = None,
    port: int = defaults.REVIEW_PORT,
    browser: bool = defaults.OPEN_BROWSER,
) -> None:
    """Serve the page until interrupted. Each correction is in `labels` as soon as it is made."""
    with ReviewServer(LabelEditor(dataset, labels, skills), port) as server, suppress(KeyboardInterrupt):
        say(f"Review at {server.url}\nCorrections are saved to {labels} at once. Stop with Ctrl-C.")
        if browser:
            webbrowser.open(server.url)
        server.serve_forever()
