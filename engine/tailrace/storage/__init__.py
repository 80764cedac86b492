"""Folders on disk, in S3, Azure or Google Cloud Storage, and on HDFS, behind one interface."""

import os
import posixpath
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from tailrace.errors import QueryError, excerpt, requires_extra
from tailrace.spec import storage as spec
from tailrace.spec.connectors.options import ConnectorOptions
from tailrace.spec.paths import is_remote, plain_path, scheme_of
from tailrace.spec.variables import variables_for
from tailrace.storage.azure_access import AzureAccess, azure_access
from tailrace.storage.credentials import S3Access, s3_access
from tailrace.storage.gcs_access import GcsAccess, gcs_access
from tailrace.storage.local import LocalStore
from tailrace.storage.store import FileStatus, Store

__all__ = ["FileStatus", "Storage", "Store"]


@dataclass(frozen=True)
class Storage:
    """Opens one manifest's paths, and holds its secrets. It is sent to the executors."""

    folder: Path
    s3: S3Access | None = None
    secrets: dict[str, str] = field(default_factory=dict, repr=False)
    """Variables of the process that started the query. Empty in pods, which each have their own."""
    s3_settings: spec.S3 = field(default_factory=spec.S3)
    in_pod: bool = False
    azure: AzureAccess = field(default_factory=AzureAccess)
    gcs: GcsAccess = field(default_factory=GcsAccess)

    @classmethod
    def for_paths(
        cls, paths: Iterable[str], settings: spec.Storage, folder: Path, *, in_pod: bool
    ) -> Self:
        """Outside pods, it carries this process's keys for the clouds that the paths are in."""
        schemes = set(map(scheme_of, paths))
        return cls(
            folder,
            s3_access(settings.s3, in_pod=in_pod) if "s3" in schemes else None,
            s3_settings=settings.s3,
            in_pod=in_pod,
            azure=azure_access(settings.azure, in_pod=in_pod, is_used="abfss" in schemes),
            gcs=gcs_access(settings.gcs, in_pod=in_pod, is_used="gs" in schemes),
        )

    @property
    def s3_access(self) -> S3Access:
        """A path may turn up later, as that of a catalog's table does."""
        return self.s3 or s3_access(self.s3_settings, in_pod=self.in_pod)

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
        # Most runs never need obstore, so each kind is imported when it is used.
        match scheme_of(url := self.resolve(path)):
            case "hdfs":
                with requires_extra("hdfs"):
                    from tailrace.storage.hdfs import HdfsStore
                return HdfsStore(url)
            case "s3":
                from tailrace.storage.s3 import S3Store

                return S3Store(url, self.s3_access)
            case "abfss":
                from tailrace.storage.azure import AzureStore

                return AzureStore(url, self.azure)
            case "gs":
                from tailrace.storage.gcs import GcsStore

                return GcsStore(url, self.gcs)
        return LocalStore(url)
