"""An Iceberg catalog that Spark's `spark.sql.catalog.NAME.*` settings describe."""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any
from urllib.parse import parse_qsl, urlencode

import pyarrow as pa

from tailrace.catalog.catalogs import Catalog, Namespace, missing_namespace
from tailrace.catalog.definitions import TableDefinition
from tailrace.catalog.tables import Table
from tailrace.connectors.iceberg import history, procedures
from tailrace.connectors.iceberg.address import Address
from tailrace.connectors.iceberg.file_io import MissingFile
from tailrace.connectors.iceberg.table import IcebergTable
from tailrace.connectors.iceberg.table_format import NamedIcebergTable, create
from tailrace.datatypes.ddl import backticked
from tailrace.errors import Refused, excerpt
from tailrace.spec.connectors.iceberg import SECRET_PROPERTY, IcebergOptions, name_parts
from tailrace.spec.loader import validated_as
from tailrace.spec.variables import variables_for
from tailrace.storage import Storage

_TYPES = {
    "org.apache.iceberg.rest.RESTCatalog": "rest",
    "org.apache.iceberg.jdbc.JdbcCatalog": "jdbc",
    "org.apache.iceberg.aws.glue.GlueCatalog": "glue",
    "org.apache.iceberg.hadoop.HadoopCatalog": "hadoop",
}
_SECRETS = {
    "TOKEN": ["token"],
    "CREDENTIAL": ["credential"],
    "USER": ["jdbc.user", "rest.auth.basic.username"],
    "PASSWORD": ["jdbc.password", "rest.auth.basic.password"],
    "ACCESS_KEY_ID": ["s3.access-key-id", "hadoop.fs.s3a.access.key", "rest.access-key-id"],
    "SECRET_ACCESS_KEY": [
        "s3.secret-access-key",
        "hadoop.fs.s3a.secret.key",
        "rest.secret-access-key",
    ],
    "SESSION_TOKEN": ["s3.session-token", "hadoop.fs.s3a.session.token", "rest.session-token"],
}
_RENAMED = {"hadoop.fs.s3a.endpoint": "s3.endpoint", "hadoop.fs.s3a.endpoint.region": "s3.region"}
_ONLY_FOR_SPARK = ("io-impl", "cache", "table-default.", "table-override.", "header.", "hadoop.")
_OWNER = "catalog"


def _translated(name: str, given: Mapping[str, str]) -> tuple[dict[str, Any], dict[str, str]]:
    """A manifest's `catalog`, and its secrets."""
    left = {_RENAMED.get(key, key): value.strip() for key, value in given.items()}
    named = left.pop("type", "hive").lower()
    if (kind := _TYPES.get(named := left.pop("catalog-impl", named), named)) not in _TYPES.values():
        raise Refused(
            f"the catalog {name} has the type {excerpt(named)}, which is not supported. Set "
            f"spark.sql.catalog.{name}.type to one of: {', '.join(_TYPES.values())}."
        )
    if kind == "jdbc" and "?" in left.get("uri", ""):
        url, _, query = left["uri"].partition("?")
        terms = dict(parse_qsl(query))
        left |= {f"jdbc.{key}": terms.pop(key) for key in ("user", "password") if key in terms}
        left["uri"] = f"{url}?{urlencode(terms)}".rstrip("?")
    secrets = {own: left.pop(key) for own, keys in _SECRETS.items() for key in keys if key in left}
    if headers := _below("header.", left):
        secrets["HEADERS"] = json.dumps(headers)
    fields = {key: left.pop(key) for key in ("uri", "warehouse") if key in left}
    properties = {k: v for k, v in left.items() if not k.startswith(_ONLY_FOR_SPARK)}
    if odd := next(filter(SECRET_PROPERTY.search, properties), None):
        raise Refused(f"the setting spark.sql.catalog.{name}.{odd} is not supported. Remove it.")
    if not re.match(r"\w+://|$", endpoint := properties.get("s3.endpoint", "")):
        properties["s3.endpoint"] = f"https://{endpoint}"
    return {"type": kind, "name": name, "properties": properties} | fields, secrets


def _below(prefix: str, settings: Mapping[str, str]) -> dict[str, str]:
    return {key[len(prefix) :]: value for key, value in settings.items() if key.startswith(prefix)}


def _dotted(*parts: str) -> str:
    return ".".join(part if part.isidentifier() else backticked(part) for part in parts)


class SparkCatalog(Catalog):
    default_format = "iceberg"

    def __init__(self, name: str, given: Mapping[str, str], storage: Storage) -> None:
        self._name, self._given = name, given
        self._fields, self.secrets = _translated(name, given)
        place = f"spark.sql.catalog.{name}"
        options = validated_as(IcebergOptions, {"table": "t", "catalog": self._fields}, place)
        own = {variables_for(options, key, _OWNER)[0]: v for key, v in self.secrets.items()}
        self._address = Address(options, _OWNER, replace(storage, secrets=storage.secrets | own))
        self._client = self._address.client()
        self._tables: dict[Namespace, IcebergTable] = {}
        usual = "default" if name == "spark_catalog" else ""
        self.default_namespace = name_parts(given.get("default-namespace", usual))

    def manifest_fields(self, namespace: Namespace, name: str) -> dict[str, Any]:
        return {"table": _dotted(*namespace, name), "catalog": self._fields}

    def opened(self, namespace: Namespace, name: str) -> IcebergTable:
        """It is not loaded. Its cache of manifests lasts from one statement to the next."""
        table = IcebergTable(self._address.of_table(_dotted(*namespace, name)), self._client)
        if known := self._tables.get(key := (*namespace, name)):
            table.manifests = known.manifests
            if hasattr(known, "metadata"):
                table.metadata = known.metadata
        self._tables = dict([*self._tables.items()][-16:]) | {key: table}
        return table

    def namespaces(self, parent: Namespace) -> list[Namespace]:
        return self._client.namespaces(parent)

    def namespace_properties(self, namespace: Namespace) -> Mapping[str, str] | None:
        found = self._client.namespace_properties(namespace) if namespace else {}
        is_implied = self._name == "spark_catalog" and namespace == self.default_namespace
        return {} if found is None and is_implied else found

    def create_namespace(self, namespace: Namespace, properties: Mapping[str, str]) -> None:
        self._client.create_namespace(namespace, properties)

    def alter_namespace(self, namespace: Namespace, properties: Mapping[str, str]) -> None:
        self._client.alter_namespace(namespace, properties)

    def drop_namespace(self, namespace: Namespace) -> None:
        self._client.drop_namespace(namespace)

    def table_names(self, namespace: Namespace) -> list[str]:
        return self._client.table_names(namespace) if self._may_hold(namespace) else []

    def table(self, namespace: Namespace, name: str) -> Table | None:
        if not (self._may_hold(namespace) and (table := self.opened(namespace, name)).load()):
            return None
        return NamedIcebergTable(table, _dotted(self._name, *namespace, name))

    def create_table(
        self, namespace: Namespace, name: str, definition: TableDefinition, *, replace: bool
    ) -> Table:
        if definition.format not in ("iceberg", "parquet"):
            raise Refused(f"the catalog {self._name} cannot have a {definition.format} table.")
        if self._fields["type"] == "glue" and self.namespace_properties(namespace) is None:
            raise missing_namespace(namespace)
        table = self.opened(namespace, name)
        create(table, self._with_defaults(definition), replaces=replace)
        return NamedIcebergTable(table, _dotted(self._name, *namespace, name))

    def drop_table(self, namespace: Namespace, name: str, *, purge: bool) -> None:
        if not (table := self.opened(namespace, name)).load():
            return
        if purge and not history.may_delete(table.metadata):
            raise Refused(f"The {table.address} has gc.enabled false. Drop it without PURGE.")
        if not self._client.drop(table.address.name, purge=purge) and purge:
            _delete_files(table)

    def rename_table(
        self, namespace: Namespace, name: str, new_namespace: Namespace, new_name: str
    ) -> None:
        self._client.rename((*namespace, name), (*new_namespace, new_name))

    def call(self, procedure: str, positional: list[Any], named: dict[str, Any]) -> pa.Table:
        def open_table(text: str) -> IcebergTable:
            *namespace, name = name_parts(text) or [""]
            namespace = namespace[namespace[:1] == [self._name] :]
            (table := self.opened(tuple(namespace) or self.default_namespace, name)).refresh()
            return table

        return procedures.call(open_table, procedure, positional, named)

    def _may_hold(self, namespace: Namespace) -> bool:
        kind = self._fields["type"]
        return len(namespace) == 1 if kind == "glue" else bool(namespace) or kind != "rest"

    def _with_defaults(self, definition: TableDefinition) -> TableDefinition:
        usual, forced = (_below(f"table-{each}.", self._given) for each in ("default", "override"))
        return replace(definition, properties={**usual, **definition.properties, **forced})


def _delete_files(table: IcebergTable) -> None:
    """Only those that the table names, since another one may share its folder."""
    metadata, paths = table.metadata, {table.metadata.file}
    paths |= {entry["metadata-file"] for entry in metadata.content["metadata-log"]}
    snapshots = [*metadata.snapshots.values(), *history.lineage(table, metadata, metadata.head_id)]
    for snapshot in {each["snapshot-id"]: each for each in snapshots}.values():
        with suppress(MissingFile):
            new = [m for m in table.manifests.of(snapshot) if m["manifest_path"] not in paths]
            paths |= {snapshot["manifest-list"], *(manifest["manifest_path"] for manifest in new)}
            paths |= {entry.path for entry in table.manifests.live(metadata, new)}
    table.io.delete(filter(metadata.owns, paths))


def open_catalog(
    name: str, properties: Mapping[str, str], storage_at: Callable[[str], Storage]
) -> SparkCatalog:
    return SparkCatalog(name, properties, storage_at("."))
