"""The head pod's control endpoint, which takes the query's token, and the client for it."""

import hmac
import os
import socket
import threading
from collections.abc import Callable
from http import HTTPStatus
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from tailrace.errors import QueryError
from tailrace.spec.pod_api import (
    CONTROL_PATH,
    CONTROL_PORT,
    POD_IP_VARIABLE,
    TOKEN_VARIABLE,
    ControlRequest,
    DriverReport,
)

_MOST_BYTES = 1 << 20
_TIMEOUT_S = 5


def _authorization() -> str:
    return f"Bearer {os.environ[TOKEN_VARIABLE]}"


def serve_control(answer: Callable[[ControlRequest], DriverReport]) -> None:
    address = os.environ[POD_IP_VARIABLE]

    class Handler(BaseHTTPRequestHandler):
        timeout = _TIMEOUT_S

        def do_POST(self) -> None:
            given = self.headers.get("Authorization", "")
            if not hmac.compare_digest(given.encode(), _authorization().encode()):
                return self.send_error(HTTPStatus.UNAUTHORIZED)
            try:
                length = int(self.headers.get("Content-Length", 0))
                if self.path != CONTROL_PATH or not 0 < length <= _MOST_BYTES:
                    return self.send_error(HTTPStatus.BAD_REQUEST)
                report = answer(ControlRequest.model_validate_json(self.rfile.read(length)))
            except ValueError:
                return self.send_error(HTTPStatus.BAD_REQUEST)
            except QueryError:
                return self.send_error(HTTPStatus.SERVICE_UNAVAILABLE)
            self.send_response(HTTPStatus.OK)
            self.send_header("Content-Length", str(len(body := report.model_dump_json().encode())))
            self.end_headers()
            self.wfile.write(body)
            return None

        def log_message(self, *_: Any) -> None:
            pass

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
        request_queue_size = 512  # Every worker asks at once when the query is deleted.

        def handle_error(self, *_: Any) -> None:
            pass  # A caller that hangs up will ask again.

    server = Server((address, CONTROL_PORT), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()


def send_control(head_ip: str, control: ControlRequest) -> DriverReport | None:
    connection = HTTPConnection(head_ip, CONTROL_PORT, timeout=_TIMEOUT_S)
    try:
        headers = {"Authorization": _authorization()}
        connection.request("POST", CONTROL_PATH, control.as_json(), headers)
        return DriverReport.model_validate_json(connection.getresponse().read())
    except (OSError, ValueError):
        return None
    finally:
        connection.close()
