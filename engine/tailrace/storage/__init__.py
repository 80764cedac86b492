"""Folders on disk, in S3 and on HDFS, behind one interface."""

import os
import posixpath
from dataclasses import dataclass, field
from pathlib import Path

from tailrace.errors import QueryError, excerpt, requires_extra
from tailrace.spec.connectors.options import ConnectorOptions
from tailrace.spec.paths import is_remote, plain_path, scheme_of
from tailrace.spec.variables import variables_for
from tailrace.storage.credentials import S3Access
from tailrace.storage.local import LocalStore
from tailrace.storage.store import FileStatus, Store

__all__ = ["FileStatus", "Storage", "Store", "is_s3"]


def is_s3(path: str) -> bool:
    return scheme_of(path) == "s3"


@dataclass(frozen=True)
class Storage:
    """Opens one manifest's paths, and holds its secrets. It is sent to the executors."""

    folder: Path
    s3: S3Access | None = None
    secrets: dict[str, str] = field(default_factory=dict, repr=False)
    """Variables of the process that started the query. Empty in pods, which each have their own."""

    def secrets_of(self, owner: str, options: ConnectorOptions) -> dict[str, str]:
        """The secret settings that are set for the source, table or sink named `owner`."""
        found = {}
        for setting, secret in options.secrets().items():
            names = variables_for(options, setting, owner)
            values = (self.secrets.get(name) or os.environ.get(name) for name in names)
            if value := next(filter(None, values), None):
                # A Secret made from a file may end in a newline.
                found[setting] = value.rstrip("\r\n")
            elif secret.required or (secret.secret and not secret.optional):
                raise QueryError(
                    f"{owner} needs the variable {names[1]}. Set it, or on Kubernetes, name a "
                    f"Secret that has the key {secret.key}."
                )
        return found

    def resolve(self, path: str) -> str:
        """The path in a canonical form."""
        try:
            path = plain_path(path)
        except ValueError as error:
            # The path is not shown if it may hold a key.
            shown = "" if "@" in path or "?" in path else f" {excerpt(path)}"
            raise QueryError(f"The path{shown}: {error}") from None
        if not is_remote(path):
            return os.path.normpath(self.folder / Path(path).expanduser())
        scheme, _, server, *names = path.split("/")
        below = posixpath.normpath("/" + "/".join(filter(None, names)))
        return f"{scheme}//{server}{below.rstrip('/')}"

    def open(self, path: str) -> Store:
        url = self.resolve(path)
        if scheme_of(url) == "hdfs":
            with requires_extra("hdfs"):
                from tailrace.storage.hdfs import HdfsStore
            return HdfsStore(url)
        if not is_s3(url):
            return LocalStore(url)
        from tailrace.storage.s3 import S3Store  # Most runs never need obstore.

        assert self.s3 is not None
        return S3Store(url, self.s3)
