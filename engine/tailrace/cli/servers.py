"""The Ray cluster that a command uses, and its metrics and UI servers."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from tailrace.errors import QueryError

if TYPE_CHECKING:
    from tailrace.runtime.session import Session
    from tailrace.spec.loader import Manifest


@dataclass(frozen=True, kw_only=True)
class ServerOptions:
    ray_address: str | None = None
    metrics_host: str = "127.0.0.1"
    metrics_port: int | None = None
    ui: bool = True
    ui_port: int | None = None

    def session(self, manifest: "Manifest") -> "tuple[Session, str | None]":
        """Returns the session, and the line that gives its UI's address."""
        from tailrace.runtime.session import Session
        from tailrace.ui.overview import Overview
        from tailrace.ui.server import serve
        from tailrace.ui.sessions import WatchedSession

        is_job = manifest.spec.python is not None
        if self.ui:
            server = serve(overview := Overview(manifest.name), self.ui_port)
            session = WatchedSession(overview, self.ray_address, calls_back=is_job)
            return session, f"The web UI is at {server.url}"
        if (sink := manifest.spec.shown_sink) and sink.dashboard:
            raise QueryError("Only the web UI shows a dashboard sink. Leave out --no-ui.")
        return Session(self.ray_address, calls_back=is_job), None
