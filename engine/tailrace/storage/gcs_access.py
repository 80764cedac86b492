"""How to log in to Google Cloud Storage: from a job's settings, the manifest, or a key's file.

A client is always told its login. With none it would ask the metadata server, and take on the
service account of the whole machine.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tailrace.errors import QueryError
from tailrace.spec.storage import Gcs
from tailrace.spec.variables import GCS_KEY
from tailrace.storage import hadoop_logins
from tailrace.storage.environment import variables

_GCLOUDS_FILE = "~/.config/gcloud/application_default_credentials.json"
# Even with skip_signature, a write looks for a token. This key ends the search.
_NO_KEY = '{"disable_oauth": true, "client_email": "", "private_key": "", "private_key_id": ""}'


@dataclass(frozen=True, kw_only=True)
class GcsAccess:
    settings: Gcs = field(default_factory=Gcs)
    in_pod: bool = False
    carried: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The login that was found. Empty in pods, so that no key crosses the network."""
    hadoop: Mapping[str, str] = field(default_factory=dict, repr=False)
    """A job's `fs.*` settings."""

    def config(self) -> dict[str, Any]:
        """All of obstore's settings."""
        login = hadoop_logins.gcs(self.hadoop)
        if login and (path := login.get("application_credentials")):
            login = _login_in(Path(path))
        endpoint = self.hadoop.get("fs.gs.storage.root.url") or self.settings.endpoint
        own = {"base_url": (endpoint or "https://storage.googleapis.com").rstrip("/")}
        chosen = self._login() if login is None else login
        if chosen.get("skip_signature"):
            chosen = chosen | {"service_account_key": _NO_KEY}
        return {f"google_{name}": value for name, value in (own | chosen).items()}

    def _login(self) -> dict[str, Any]:
        settings = self.settings
        if settings.anonymous:
            return {"skip_signature": True}
        if settings.attached_service_account or (settings.workload_identity and self.in_pod):
            return {}
        if login := dict(self.carried) or _default_login():
            return login
        ways = (
            "Set spec.storage.gcs.credentialsSecret or workloadIdentity"
            if self.in_pod
            else "Set GOOGLE_APPLICATION_CREDENTIALS to a service account's key file, run `gcloud "
            "auth application-default login`"
        )
        raise QueryError(
            f"The query uses gs:// but no key was found. {ways}, or set "
            "spec.storage.gcs.anonymous for a public bucket."
        )


def gcs_access(settings: Gcs, *, in_pod: bool, is_used: bool) -> GcsAccess:
    carried: dict[str, str] = {}
    with suppress(QueryError):  # A job may bring its own key. Otherwise, opening a path says it.
        carried = _default_login() if is_used and not in_pod else {}
    return GcsAccess(settings=settings, in_pod=in_pod, carried=carried)


def _default_login() -> dict[str, str]:
    given = variables()
    if key := given.get(GCS_KEY):
        return {"service_account_key": key}
    if named := given.get("GOOGLE_APPLICATION_CREDENTIALS"):
        return _login_in(Path(named))
    return _login_in(path) if (path := Path(_GCLOUDS_FILE).expanduser()).is_file() else {}


def _login_in(path: Path) -> dict[str, str]:
    try:
        kind = json.loads(text := path.expanduser().read_text("utf-8-sig"))["type"]
    except OSError as error:
        raise QueryError(f"Cannot read the Google key file {path}: {error.strerror}.") from None
    except (ValueError, KeyError, TypeError):
        raise QueryError(f"{path} is not a Google key in JSON. Download one.") from None
    if kind == "service_account":
        return {"service_account_key": text}
    if kind == "authorized_user":  # obstore takes this kind only as a file.
        return {"application_credentials": str(path.expanduser().resolve())}
    raise QueryError(
        f"{path} holds a kind of login that is not supported. Use a service account's key, or a "
        "user's login from `gcloud auth application-default login`."
    )
