"""How to reach a catalog or a table. An address is pickled for the executors."""

import time
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib import import_module

from tailrace.connectors.iceberg.clients.protocol import CatalogClient, Name
from tailrace.errors import Refused, excerpt
from tailrace.spec.connectors.iceberg import IcebergCatalog, IcebergOptions, name_parts
from tailrace.spec.loader import validated_as
from tailrace.spec.storage import S3
from tailrace.storage import Storage
from tailrace.storage.credentials import s3_access

_KEYS = ("access_key_id", "secret_access_key", "session_token")
_VENDED_FRESH_S = 240.0
"""Keys that a catalog hands out last 15 minutes at least."""
_vended: dict[tuple[object, ...], tuple[float, Mapping[str, str]]] = {}


@dataclass(frozen=True)
class Address:
    options: IcebergOptions
    owner: str
    """The source, table or sink whose secrets apply."""
    storage: Storage = field(compare=False, repr=False)

    def __hash__(self) -> int:
        return hash((self.options.table, self.options.path))

    def __str__(self) -> str:
        if self.catalog.type != "hadoop":
            return f"Iceberg table {'.'.join(self.name)}"
        folder = self.storage.resolve(self.catalog.warehouse or "")
        return f"Iceberg table at {'/'.join([folder, *self.name])}"

    @cached_property
    def catalog(self) -> IcebergCatalog:
        """A table by its path is the root of a Hadoop catalog."""
        return self.options.catalog or IcebergCatalog(type="hadoop", warehouse=self.options.path)

    @property
    def name(self) -> Name:
        return name_parts(self.options.table or "")

    def of_table(self, table: str) -> "Address":
        return replace(self, options=self.options.model_copy(update={"table": table}))

    def secrets(self) -> dict[str, str]:
        return self.storage.secrets_of(self.owner, self.options)

    def client(self) -> CatalogClient:
        module = import_module(f"{__package__}.clients.{self.catalog.type}")
        made: CatalogClient = module.Client(self)
        return made

    def aws_keys(self) -> dict[str, str]:
        """Those of the catalog's own Secret or settings, if it has any."""
        secrets = self.secrets()
        return {name: secrets[name.upper()] for name in _KEYS if name.upper() in secrets}

    def note_vended(self, config: Mapping[str, str]) -> None:
        _vended[self._login] = time.monotonic(), config

    def s3_storage(self) -> Storage:
        """A REST catalog's settings for the table win over the catalog's, and those over the
        query's."""
        vended = self._vended() if self.catalog.type == "rest" else {}
        given = {**self.catalog.properties, **vended}
        keys = {k: vended[name] for k in _KEYS if (name := f"s3.{k.replace('_', '-')}") in vended}
        named = {
            "endpoint": given.get("s3.endpoint"),
            "region": given.get("s3.region") or given.get("client.region"),
        }
        if given.get("s3.sse.type", "none") != "none":
            raise Refused(f"The {self} needs s3.sse.type {excerpt(given['s3.sse.type'])}.")
        named = {name: value for name, value in named.items() if value}
        validated_as(S3, named, "The catalog's s3 properties")
        if keys := keys or self.aws_keys():
            own = self.storage.s3.settings if self.storage.s3 else self.storage.s3_settings
            access = replace(s3_access(own.model_copy(update={"anonymous": True})), carried=keys)
        else:
            access = self.storage.s3_access
        return replace(self.storage, s3=replace(access, **named))  # type: ignore[arg-type]

    @property
    def _login(self) -> tuple[object, ...]:
        return self.catalog.model_dump_json(), self.name, *self.secrets().items()

    def _vended(self) -> Mapping[str, str]:
        noted_at, _ = _vended.get(self._login, (None, None))
        if noted_at is None or time.monotonic() - noted_at > _VENDED_FRESH_S:
            with closing(self.client()) as client:
                found = client.load(self.name, None)
            self.note_vended(found.config if found else {})
        return _vended[self._login][1]
