"""Serves the page and its data on loopback.

The token keeps out other users of the machine. It is sent in a header, because a cookie would go to
every port. Checking `Host` prevents DNS rebinding.
"""

import hmac
import json
import os
import re
import secrets
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from typing import Any
from urllib.parse import parse_qsl

from tailrace.errors import QueryError
from tailrace.spec.pod_api import UI_PORT, UI_TOKEN_VARIABLE
from tailrace.ui.overview import Overview

_STATIC = Path(__file__).with_name("static")
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?", re.IGNORECASE)
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class UiServer(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 64

    def __init__(self, overview: Overview, port: int, token: str | None) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.overview, self.token = overview, token
        self.url = f"http://127.0.0.1:{self.server_address[1]}/"

    def handle_error(self, *_: Any) -> None:
        pass  # A browser that hangs up will ask again.


def serve(overview: Overview, port: int | None = None, *, in_pod: bool = False) -> UiServer:
    """Serves on `port`, or else on the default port or a free one.

    Only port-forwarding reaches a pod's loopback, so there a token is needed only if one is set.
    """
    given = os.environ.get(UI_TOKEN_VARIABLE) or None
    made = None if given or in_pod else secrets.token_urlsafe(18)
    try:
        server = UiServer(overview, UI_PORT if port is None else port, given or made)
    except OSError as error:
        if port is None:
            return serve(overview, 0, in_pod=in_pod)
        raise QueryError(
            f"Cannot serve the web UI on port {port}: {error.strerror}. Choose another --ui-port."
        ) from None
    if made:
        server.url += f"#token={made}"
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


class _Handler(BaseHTTPRequestHandler):
    server: UiServer
    timeout = 10

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        if not _LOOPBACK.fullmatch(self.headers.get("Host", "")):
            self._send(HTTPStatus.FORBIDDEN, "text/plain", b"Open this page as localhost.")
        elif path == "/view":
            self._send_view(dict(parse_qsl(query)))
        elif file := _file(path.removeprefix("/") or "index.html"):
            self._send(HTTPStatus.OK, _TYPES[file.suffix], file.read_bytes())
        else:
            self._send(HTTPStatus.NOT_FOUND, "text/plain", b"There is no such page.")

    def _send_view(self, asked: dict[str, str]) -> None:
        given, token = self.headers.get("Authorization", ""), self.server.token
        if self.headers.get("Sec-Fetch-Site", "none") not in ("same-origin", "none"):
            self._send(HTTPStatus.FORBIDDEN, "text/plain", b"Other sites may not read this.")
        elif token and not hmac.compare_digest(given.encode(), f"Bearer {token}".encode()):
            self._send(HTTPStatus.UNAUTHORIZED, "text/plain", b"The token is missing or wrong.")
        else:
            view = self.server.overview.view(
                *(asked.get(k, "") for k in ("query", "tab", "version"))
            )
            self._send(HTTPStatus.OK, "application/json", json.dumps(view).encode())

    def _send(self, status: HTTPStatus, kind: str, body: bytes) -> None:
        self.send_response(status)
        own = {"Content-Type": f"{kind}; charset=utf-8", "Content-Length": str(len(body))}
        for header in (_HEADERS | own).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        pass


def _file(name: str) -> Path | None:
    return next((path for path in _STATIC.iterdir() if path.name == name), None)
